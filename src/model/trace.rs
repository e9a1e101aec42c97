//! A caller's W3C trace context, which Salt 3008 continues if its `tracing` is on.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The length that the standard asks every system to pass on.
const LONGEST_STATE: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TraceContext {
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    /// From the headers `traceparent` and `tracestate`. By the standard, a malformed one is dropped.
    pub fn parse(parent: &str, state: Option<&str>) -> Option<Self> {
        let is_hex = |part: &str, digits: usize| {
            part.len() == digits
                && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id =
            |part: &str, digits| is_hex(part, digits) && part.bytes().any(|byte| byte != b'0');
        let parts: Vec<_> = parent.splitn(5, '-').collect();
        let [version, trace, span, flags, ref further @ ..] = parts[..] else { return None };
        let is_known =
            is_hex(version, 2) && version != "ff" && (version != "00" || further.is_empty());
        (is_known && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)).then(|| Self {
            parent: format!("00-{trace}-{span}-{flags}"),
            state: state.filter(|state| state.len() <= LONGEST_STATE).map(String::from),
        })
    }

    /// Adds it to the top level of a load or an event, where Salt looks for it.
    pub fn inject(&self, fields: &mut Value) {
        fields["traceparent"] = self.parent.as_str().into();
        if let Some(state) = &self.state {
            fields["tracestate"] = state.as_str().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::TraceContext;

    const IDS: &str = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7";

    #[test]
    fn only_a_well_formed_trace_context_is_passed_on() {
        let injected = |parent: &str, state: &str| {
            let mut fields = json!({});
            TraceContext::parse(parent, Some(state))?.inject(&mut fields);
            Some(fields)
        };
        let parent = format!("00-{IDS}-01");
        assert_eq!(
            injected(&parent, "a=b"),
            Some(json!({"traceparent": parent, "tracestate": "a=b"}))
        );
        let later_version = format!("01-{IDS}-01-more");
        assert_eq!(
            injected(&later_version, &"a".repeat(513)),
            Some(json!({"traceparent": parent}))
        );
        for malformed in [
            String::new(),
            format!("00-{IDS}"),
            format!("00-{IDS}-01-more"),
            format!("ff-{IDS}-01"),
            parent.to_uppercase(),
            format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32)),
        ] {
            assert_eq!(injected(&malformed, ""), None, "{malformed}");
        }
    }
}
