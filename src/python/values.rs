//! How Python sees a value. Access rules and grain matches test its text form.

use std::borrow::Cow;
use std::fmt::Write;
use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Number, Value};

use crate::large;

pub(crate) fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

/// Python's `str()`.
pub(crate) fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| repr(value).into(), Cow::from)
}

/// Python's `split()`, which also splits at the four separator controls.
pub(crate) fn words(text: &str) -> Vec<String> {
    let is_space = |c: char| c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c);
    text.split(is_space).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// Python's `repr()`.
pub(crate) fn repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number_repr(number),
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(repr).collect::<Vec<_>>().join(", "))
        }
        Value::Object(map) => {
            let pairs = map.iter().map(|(key, item)| format!("{}: {}", quoted(key), repr(item)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}

/// JSON with Python's spaces after `,` and `:`, which scripts that search Salt's output rely on.
pub(crate) fn json(value: &impl Serialize) -> String {
    large::json(|out| write_json(out, value))
}

pub(crate) fn write_json(
    out: &mut impl io::Write,
    value: &impl Serialize,
) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(out, Spaced))
}

/// What [`json`] gives for the value of this compact JSON.
pub(crate) fn respaced(compact: &str) -> String {
    let mut spaced = String::with_capacity(compact.len() + compact.len() / 8);
    let mut done = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (at, byte) in compact.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' | b':' if !is_in_string => {
                spaced.push_str(&compact[done..=at]);
                spaced.push(' ');
                done = at + 1;
            }
            _ => {}
        }
    }
    spaced + &compact[done..]
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

fn number_repr(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    // Rust's debug form turns to an exponent at the same sizes, but spells it more briefly.
    let text = format!("{float:?}");
    match text.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>())) {
        Some((mantissa, Ok(exponent))) => format!("{mantissa}e{exponent:+03}"),
        _ => text,
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for c in text.chars() {
        let code = u32::from(c);
        let _ = match c {
            '\n' => write!(out, "\\n"),
            '\r' => write!(out, "\\r"),
            '\t' => write!(out, "\\t"),
            _ if c == quote || c == '\\' => write!(out, "\\{c}"),
            _ if c == ' ' || !(c.is_control() || c.is_whitespace()) => write!(out, "{c}"),
            _ if code < 0x100 => write!(out, "\\x{code:02x}"),
            _ => write!(out, "\\u{code:04x}"),
        };
    }
    out.push(quote);
    out
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn compact_json_gets_its_spaces_outside_of_strings() {
        let value = json!({"a,b:\"": [1, "\\", {}, [], {"é:": "\\\",:"}], "": null});
        assert_eq!(super::respaced(&value.to_string()), super::json(&value));
    }

    #[test]
    fn values_read_as_in_python() {
        let value = json!([null, true, 1, 1.0, 1e16, 1e-5, "it's", "a\n\\\u{1}", {"k": []}]);
        let python = r#"[None, True, 1, 1.0, 1e+16, 1e-05, "it's", 'a\n\\\x01', {'k': []}]"#;
        assert_eq!(super::text(&value), python);
    }
}
