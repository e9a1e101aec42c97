//! The type that an unquoted scalar has.

use std::sync::LazyLock;

use fancy_regex::Regex;
use serde_json::{Number, Value};

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("^(?:{source})$")).expect("a constant pattern compiles")
}

static INTEGER: LazyLock<Regex> = LazyLock::new(|| {
    pattern("[-+]?(?:0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(?::[0-5]?[0-9])*)")
});
static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:[-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+\.[0-9_]*",
    )
});
static TYPED_ELSEWHERE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[-+]?\.(?:inf|Inf|INF|nan|NaN|NAN)|[-+]?[0-9.][-+0-9_.:eEoOxXtTzZ ]*|<<|=|[yYnN]")
});

fn fits(regex: &Regex, text: &str) -> bool {
    regex.is_match(text).unwrap_or(false)
}

/// The value of a plain scalar. Dates, and numbers that JSON or msgpack cannot hold, stay text.
pub(super) fn resolve(text: &str) -> Value {
    let typed = match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ if fits(&INTEGER, text) => integer(text),
        _ if fits(&FLOAT, text) => float(text),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

/// Whether Salt, PyYAML or a YAML 1.2 reader would take this text for something else.
pub(super) fn needs_quotes(text: &str) -> bool {
    !resolve(text).is_string() || fits(&INTEGER, text) || fits(&TYPED_ELSEWHERE, text)
}

fn split_sign(text: &str) -> (i8, String) {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (sign, text.trim_start_matches(['-', '+']).replace('_', ""))
}

pub(super) fn integer(text: &str) -> Option<Value> {
    let (sign, digits) = split_sign(text);
    let magnitude = if let Some(binary) = digits.strip_prefix("0b") {
        i128::from_str_radix(binary, 2).ok()?
    } else if let Some(hex) = digits.strip_prefix("0x") {
        i128::from_str_radix(hex, 16).ok()?
    } else if digits.starts_with('0') && text.starts_with(['-', '+']) {
        // Salt drops leading zeros so that 0644 is decimal, but a sign hides them from it.
        i128::from_str_radix(&digits, 8).ok()?
    } else {
        digits
            .split(':')
            .try_fold(0_i128, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))?
    };
    let value = magnitude * i128::from(sign);
    (i64::try_from(value).map(Value::from)).or_else(|_| u64::try_from(value).map(Value::from)).ok()
}

pub(super) fn float(text: &str) -> Option<Value> {
    let (sign, digits) = split_sign(text);
    let magnitude = (digits.split(':'))
        .try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
    Number::from_f64(magnitude * f64::from(sign)).map(Value::Number)
}
