//! msgpack to JSON values and back.
//!
//! JSON lacks some of msgpack's types. Bytes become text, with U+FFFD for what is not UTF-8;
//! NaN and the infinities become null; Salt's datetimes become ISO 8601 text; and a key that is
//! not text becomes its JSON spelling. The other way, an integer past 64 bits becomes its digits,
//! as in Salt.

use jiff::civil::DateTime;
use rmpv::ValueRef;
use serde::{Serialize, Serializer};
use serde_json::{Number, Value};

use super::frames::skip_value;

/// Deeper than any real return, and shallow enough for recursive code on a worker thread's stack.
/// rmpv counts each level of nesting twice.
const MAX_DEPTH: usize = 2 * 120;
const EXT_DATETIME: i8 = 78;
const EXT_CONSTANT: i8 = 79;

#[derive(Debug, thiserror::Error)]
#[error("not valid msgpack: {0}")]
pub(crate) struct PackError(#[from] rmpv::decode::Error);

pub(crate) fn decode(bytes: &[u8]) -> Result<Value, PackError> {
    Ok(to_json(&decode_exact(bytes)?))
}

/// A map without one of its fields, which costs little however large it is. Like [`decode`] for
/// anything but a whole map.
pub(crate) fn decode_without(bytes: &[u8], left_out: &str) -> Result<Value, PackError> {
    let fields = |mut rest: &[u8]| {
        let mut fields = serde_json::Map::new();
        for _ in 0..rmp::decode::read_map_len(&mut rest).ok()? {
            let name = key_text(&decode_exact(rest).ok()?);
            rest = skip_value(rest)?;
            if name != left_out {
                fields.insert(name, decode(rest).ok()?);
            }
            rest = skip_value(rest)?;
        }
        Some(Value::Object(fields))
    };
    fields(bytes).map_or_else(|| decode(bytes), Ok)
}

/// Keeps every msgpack type, for code that rewrites a file of Salt's.
pub(crate) fn decode_exact(mut bytes: &[u8]) -> Result<ValueRef<'_>, PackError> {
    Ok(rmpv::decode::read_value_ref_with_max_depth(&mut bytes, MAX_DEPTH)?)
}

pub(crate) fn encode(value: &Value) -> Vec<u8> {
    encode_exact(&from_json(value))
}

pub(crate) fn encode_exact(value: &ValueRef) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value_ref(&mut bytes, value).expect("writing to memory cannot fail");
    bytes
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

fn holds_a_map(value: &ValueRef) -> bool {
    match value {
        ValueRef::Array(items) => items.iter().any(holds_a_map),
        other => matches!(other, ValueRef::Map(_)),
    }
}

fn key_text(key: &ValueRef) -> String {
    // Python has no such key. Spelled as JSON, keys within keys would double their escapes each time.
    if holds_a_map(key) {
        return "{…}".into();
    }
    match to_json(key) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub(crate) fn to_json(value: &ValueRef) -> Value {
    match value {
        ValueRef::Nil => Value::Null,
        ValueRef::Boolean(flag) => (*flag).into(),
        ValueRef::Integer(number) => {
            number.as_i64().map_or_else(|| number.as_u64().into(), Value::from)
        }
        ValueRef::F32(number) => f64::from(*number).into(),
        ValueRef::F64(number) => (*number).into(),
        ValueRef::String(string) => text(string.as_bytes()),
        ValueRef::Binary(bytes) => text(bytes),
        ValueRef::Array(items) => items.iter().map(to_json).collect(),
        ValueRef::Map(pairs) => {
            pairs.iter().map(|(key, item)| (key_text(key), to_json(item))).collect()
        }
        ValueRef::Ext(EXT_DATETIME, bytes) => DateTime::strptime("%Y%m%dT%H:%M:%S%.f", bytes)
            .map_or_else(|_| text(bytes), |time| time.to_string().into()),
        ValueRef::Ext(EXT_CONSTANT, bytes) => {
            // A pair of name and value. Only the name is read, so constants cannot nest.
            let name = rmp::decode::read_str_from_slice(bytes.get(1..).unwrap_or_default());
            name.map_or(Value::Null, |(name, _)| name.into())
        }
        ValueRef::Ext(_, bytes) => text(bytes),
    }
}

fn as_text<'a>(value: &'a ValueRef) -> Option<&'a str> {
    if let ValueRef::String(text) = value { text.as_str() } else { None }
}

/// The value under this name, if `map` is one.
pub(in crate::salt) fn field<'a>(map: &'a ValueRef, name: &str) -> Option<&'a ValueRef<'a>> {
    let ValueRef::Map(pairs) = map else { return None };
    pairs.iter().rev().find(|(key, _)| as_text(key) == Some(name)).map(|(_, value)| value)
}

/// Serializes like the result of [`to_json`], without building it first.
pub(in crate::salt) struct AsJson<'a>(pub &'a ValueRef<'a>);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            ValueRef::Array(items) => serializer.collect_seq(items.iter().map(AsJson)),
            // Only if all keys are strings: keys of other types may collide once they are
            // converted.
            ValueRef::Map(pairs) if pairs.iter().all(|(key, _)| as_text(key).is_some()) => {
                let pairs =
                    pairs.iter().filter_map(|(key, item)| Some((as_text(key)?, AsJson(item))));
                serializer.collect_map(pairs)
            }
            other => match as_text(other) {
                Some(text) => serializer.serialize_str(text),
                None => to_json(other).serialize(serializer),
            },
        }
    }
}

pub(crate) fn from_json(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Nil,
        Value::Bool(flag) => ValueRef::Boolean(*flag),
        Value::Number(number) => from_number(number),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => ValueRef::Array(items.iter().map(from_json).collect()),
        Value::Object(map) => ValueRef::Map(
            map.iter().map(|(key, item)| (key.as_str().into(), from_json(item))).collect(),
        ),
    }
}

fn from_number(number: &Number) -> ValueRef<'_> {
    (number.as_i64().map(ValueRef::from))
        .or_else(|| number.as_u64().map(ValueRef::from))
        .or_else(|| number.as_f64().filter(|_| number.is_f64()).map(ValueRef::F64))
        .unwrap_or_else(|| number.as_str().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_json_lacks_gets_a_spelling() {
        let odd = ValueRef::Array(vec![
            ValueRef::Binary(b"\xff\xfeA"),
            ValueRef::F64(f64::NAN),
            ValueRef::Ext(EXT_DATETIME, b"20261224T21:02:43.142170"),
            ValueRef::Ext(EXT_CONSTANT, b"\x92\xa7NOT_SET\xc0"),
            ValueRef::Map(vec![(80.into(), ValueRef::Nil), (ValueRef::Nil, u64::MAX.into())]),
        ]);
        let spelled = json!(["\u{fffd}\u{fffd}A", null, "2026-12-24T21:02:43.14217", "NOT_SET", {"80": null, "null": u64::MAX}]);
        assert_eq!(decode(&encode_exact(&odd)).unwrap(), spelled);
        let named = ValueRef::Map(vec![("a\n".into(), odd), ("b".into(), "\"".into())]);
        let written = serde_json::to_string(&AsJson(&named)).unwrap();
        assert_eq!(written, json!({"a\n": spelled, "b": "\""}).to_string());
    }

    #[test]
    fn a_jid_sent_as_a_number_keeps_its_digits() {
        let sent = serde_json::from_str("[20261224210243142170, 1.5, -1]").unwrap();
        assert_eq!(decode(&encode(&sent)).unwrap(), json!(["20261224210243142170", 1.5, -1]));
    }

    #[test]
    fn a_field_is_skipped_and_a_cut_map_is_still_an_error() {
        let load = encode(&json!({"fun": "a.b", "return": {"k": [1, {"x": "y"}]}, "jid": "1"}));
        assert_eq!(decode_without(&load, "return").unwrap(), json!({"fun": "a.b", "jid": "1"}));
        assert!((0..load.len()).all(|end| decode_without(&load[..end], "return").is_err()));
    }

    #[test]
    fn keys_within_keys_do_not_multiply() {
        let nested = [vec![0x81; 20], vec![0xc0; 21]].concat();
        assert_eq!(decode(&nested).unwrap(), json!({"{…}": null}));
    }

    #[test]
    fn depth_is_bounded_and_a_claimed_length_costs_nothing() {
        let nested = |depth| [vec![0x91; depth], vec![0xc0]].concat();
        assert!(decode(&nested(100)).is_ok());
        assert!(decode(&nested(100_000)).is_err());
        assert!(decode(b"\xdd\xff\xff\xff\xff").is_err());
    }
}
