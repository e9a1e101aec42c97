//! A rollout's check: when it passes, and the form in which it is stored.

use std::time::Duration;

use serde_json::{Value, json};

use super::secrets::{MASK, has_mask};
use super::{CallSpec, CallSpecError, seconds};
use crate::json;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CheckSpec {
    pub call: CallSpec,
    pub expect: Option<Value>,
    pub timeout: Duration,
}

/// As in Python, `1` equals `1.0`. Unlike there, it does not equal `true`.
fn is_equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_equal(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(name, a)| other.get(name).is_some_and(|b| is_equal(a, b)))
        }
        _ => one == other,
    }
}

impl CheckSpec {
    /// Whether a call that succeeded with this return passes. Only `false` itself is false, since
    /// `cmd.retcode` returns 0 when all is well.
    pub fn accepts(&self, value: &Value) -> bool {
        self.expect.as_ref().map_or(*value != false, |expect| is_equal(expect, value))
    }

    pub fn is_masked(&self) -> bool {
        has_mask(&self.call.arguments) || self.expect.as_ref().is_some_and(has_mask)
    }

    /// With a mask in place of its arguments and of `expect`.
    pub fn without_data(self) -> Self {
        Self { call: self.call.without_data(), expect: self.expect.map(|_| MASK.into()), ..self }
    }

    pub fn to_json(&self) -> String {
        let mut fields =
            json!({"call": self.call.to_json(), "timeout": self.timeout.as_secs_f64()});
        if let Some(expect) = &self.expect {
            fields["expect"] = expect.clone();
        }
        fields.to_string()
    }

    pub fn from_json(text: &str) -> Result<Self, CallSpecError> {
        let fields = json::parse(text).map_err(|_| CallSpecError::Damaged)?;
        Ok(Self {
            call: CallSpec::from_json(fields["call"].as_str().ok_or(CallSpecError::Damaged)?)?,
            expect: fields.get("expect").cloned(),
            timeout: seconds(&fields["timeout"]).ok_or(CallSpecError::Damaged)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_passes_unless_it_is_false_or_differs_from_expect() {
        // Each case has the return, whether it passes, and `expect` if there is one.
        let cases = json!([
            [true, true], [0, true], ["", true], [null, true], [false, false],
            [false, true, false], [true, false, null], [null, true, null],
            [1, true, 1.0], [true, false, 1], ["1", false, 1],
            [9_007_199_254_740_993_u64, false, 9_007_199_254_740_992_u64],
            [{"a": [1], "b": 2}, true, {"b": 2.0, "a": [1]}],
            [{"a": 1, "b": 2}, false, {"a": 1}], [[1, 2], false, [1]],
        ]);
        for case in cases.as_array().unwrap() {
            let call = CallSpec::new(json!("a.b"), json!([]));
            let check = CheckSpec { call, expect: case.get(2).cloned(), timeout: Duration::ZERO };
            let stored = CheckSpec::from_json(&check.to_json()).unwrap();
            assert_eq!(stored.accepts(&case[0]), case[1], "{case}");
        }
    }
}
