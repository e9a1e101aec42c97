//! What a call has returned, in a form that need not be in memory as a whole.
//!
//! A highstate of 10,000 minions is a gigabyte of JSON, and ten as a `Value`. Such a part is
//! [`Lazy`]: it holds only its keys, and each value is read when its turn comes to be written.

mod lazy;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

pub(crate) use lazy::Lazy;
use serde_json::Value;
pub(crate) use writer::{AnswerWriter, Syntax};

use super::Map;
use crate::json;

#[derive(Clone, Debug)]
pub(crate) enum Returned {
    Value(Value),
    /// Spaced as by [`crate::python::json`]. It takes a tenth of a `Value`'s memory.
    Json(String),
    Map(Vec<(String, Returned)>),
    List(Vec<Returned>),
    Lazy(Lazy),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it is too large to hold in memory")]
    TooLarge,
    #[error(transparent)]
    Files(#[from] io::Error),
}

/// The entries of a map, or the items of a list under empty keys. Taking one may block.
pub(crate) type Entries = Box<dyn Iterator<Item = io::Result<(String, Returned)>> + Send>;

impl From<Value> for Returned {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Lazy> for Returned {
    fn from(lazy: Lazy) -> Self {
        Self::Lazy(lazy)
    }
}

impl Returned {
    pub fn map<K: Into<String>, V: Into<Self>>(fields: impl IntoIterator<Item = (K, V)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn has_part(&self, is_it: &impl Fn(&Lazy) -> bool) -> bool {
        match self {
            Self::Value(_) | Self::Json(_) => false,
            Self::Map(fields) => fields.iter().any(|(_, value)| value.has_part(is_it)),
            Self::List(items) => items.iter().any(|item| item.has_part(is_it)),
            Self::Lazy(lazy) => is_it(lazy),
        }
    }

    /// Whether reading it may block, and so needs a blocking thread.
    pub fn is_lazy(&self) -> bool {
        self.has_part(&|_| true)
    }

    /// Whether a later call could change what it has yet to read.
    pub fn may_change(&self) -> bool {
        self.has_part(&|lazy| lazy.may_change)
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Value(value) => weight_of(value),
            Self::Json(text) => size_of::<Self>() + text.len(),
            Self::Map(fields) => fields.iter().map(|(key, value)| key.len() + value.weight()).sum(),
            Self::List(items) => items.iter().map(Self::weight).sum(),
            Self::Lazy(lazy) => lazy.weight,
        }
    }

    /// A field of a map that is not itself lazy.
    pub fn field(&self, name: &str) -> Option<Self> {
        match self {
            Self::Value(value) => value.get(name).cloned().map(Self::Value),
            Self::Json(text) => parse(text).get_mut(name).map(|value| value.take().into()),
            Self::Map(fields) => fields.iter().find(|(key, _)| key == name).map(|it| it.1.clone()),
            Self::List(_) | Self::Lazy(_) => None,
        }
    }

    /// Replaces a field's value where it stands. Anything without that field is left as it is.
    pub fn with_field(self, name: &str, value: Self) -> Self {
        let mut fields = match self {
            Self::Value(Value::Object(map)) => return Self::map(map).with_field(name, value),
            Self::Map(fields) => fields,
            other => return other,
        };
        if let Some((_, old)) = fields.iter_mut().find(|(key, _)| key == name) {
            *old = value;
        }
        Self::Map(fields)
    }

    /// Changes each value of a map, now or when it is read. `None` if this is no map.
    pub fn map_values(self, change: impl Fn(Self) -> Self + Send + Sync + 'static) -> Option<Self> {
        match self {
            Self::Value(Value::Object(map)) => Self::map(map).map_values(change),
            Self::Json(text) => Self::Value(parse(&text)).map_values(change),
            Self::Map(fields) => Some(Self::map(fields.into_iter().map(|(k, v)| (k, change(v))))),
            Self::Lazy(lazy) if lazy.is_map => {
                Some(lazy.then(move |_, value| Ok(change(value))).into())
            }
            _ => None,
        }
    }

    /// Whether it is a map, with its entries. The error is a value that is not kept in parts.
    pub fn into_entries(self) -> Result<(bool, Entries), Self> {
        match self {
            Self::Map(fields) => Ok((true, Box::new(fields.into_iter().map(Ok)))),
            Self::List(items) => {
                Ok((false, Box::new(items.into_iter().map(|item| Ok((String::new(), item))))))
            }
            Self::Lazy(lazy) => Ok((lazy.is_map, lazy.entries())),
            whole => Err(whole),
        }
    }

    /// Reads every lazy part now, and takes the weight out of `room`. It blocks.
    pub fn read_within(self, room: &mut usize) -> Result<Self, ReadError> {
        let (is_map, entries) = match self.into_entries() {
            Ok(parts) => parts,
            Err(whole) => return take(room, whole.weight()).map(|()| whole),
        };
        let read = entries.map(|entry| {
            let (key, value) = entry?;
            Ok((key, value.read_within(room)?))
        });
        match is_map {
            true => read.collect::<Result<_, _>>().map(Self::Map),
            false => read.map(|entry| Ok(entry?.1)).collect::<Result<_, _>>().map(Self::List),
        }
    }

    /// As one `Value`, whose weight is taken out of `room`. It blocks if [`Self::is_lazy`].
    pub fn value_within(self, room: &mut usize) -> Result<Value, ReadError> {
        let (is_map, entries) = match self.into_entries() {
            Ok(parts) => parts,
            Err(whole) => {
                let value = whole.into_leaf();
                return take(room, weight_of(&value)).map(|()| value);
            }
        };
        let read = entries.map(|entry| {
            let (key, value) = entry?;
            Ok((key, value.value_within(room)?))
        });
        match is_map {
            true => read.collect::<Result<Map, _>>().map(Value::Object),
            false => read.map(|entry| Ok(entry?.1)).collect(),
        }
    }

    /// As one `Value`, with `marker` for each value that would have to be read.
    pub fn unread_as(self, marker: &Value) -> Value {
        match self {
            Self::Map(fields) => {
                fields.into_iter().map(|(key, value)| (key, value.unread_as(marker))).collect()
            }
            Self::List(items) => items.into_iter().map(|item| item.unread_as(marker)).collect(),
            Self::Lazy(lazy) if lazy.is_map => {
                lazy.keys().map(|key| (key, marker.clone())).collect()
            }
            Self::Lazy(_) => marker.clone(),
            whole => whole.into_leaf(),
        }
    }

    /// As one `Value`, for what is known not to be lazy.
    pub fn into_value(self) -> Value {
        debug_assert!(!self.is_lazy());
        self.unread_as(&Value::Null)
    }

    fn into_leaf(self) -> Value {
        match self {
            Self::Value(value) => value,
            Self::Json(text) => parse(&text),
            parts => parts.into_value(),
        }
    }
}

fn parse(text: &str) -> Value {
    json::parse(text).unwrap_or_default()
}

fn take(room: &mut usize, weight: usize) -> Result<(), ReadError> {
    *room = room.checked_sub(weight).ok_or(ReadError::TooLarge)?;
    Ok(())
}

/// Roughly the bytes of memory that a value holds.
pub(crate) fn weight_of(value: &Value) -> usize {
    /// A key's `String`, its hash and its index.
    const ENTRY: usize = 48;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight_of).sum(),
            Value::Object(map) => map.iter().map(|(k, v)| ENTRY + k.len() + weight_of(v)).sum(),
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        }
}
