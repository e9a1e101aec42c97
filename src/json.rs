//! Reads JSON with every key taken as text.
//!
//! `serde_json::Value` reads the text under [`EMBEDDING_KEY`] as a further document, with a fresh
//! limit on depth, so a few nested ones overflow the stack. JSON that holds anybody else's values
//! is read here instead.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(crate) const EMBEDDING_KEY: &str = "$serde_json::private::RawValue";
/// How the parser hands over a number that is no 64-bit integer.
const NUMBER_KEY: &str = "$serde_json::private::Number";

pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).map(|Literal(value)| value)
}

/// About the size of the value's JSON, without writing it.
pub(crate) fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => 1 + text.len(),
        Value::Object(fields) => fields.iter().map(|(name, it)| name.len() + text_bytes(it)).sum(),
        Value::Array(items) => 1 + items.iter().map(text_bytes).sum::<usize>(),
        _ => 1,
    }
}

struct Literal(Value);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder).map(Self)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Literal(item)) = access.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Literal(value))) = access.next_entry()? {
            map.insert(key, value);
        }
        let digits = (map.len() == 1).then(|| map.get(NUMBER_KEY)?.as_str()).flatten();
        Ok(digits.and_then(|digits| digits.parse().ok()).map_or(Value::Object(map), Value::Number))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_document_reads_back_as_it_was_written() {
        let text = r#"[null,true,-1,2,1.5,-0.0,20261224210243142170,"a\n",{"$serde_json::private::RawValue":"[1]"}]"#;
        assert_eq!(super::parse(text).unwrap().to_string(), text);
    }
}
