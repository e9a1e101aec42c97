//! Writes block-style YAML that reads back the same in YAML 1.1 and 1.2.

use libyaml_safer::{Emitter, Encoding, Error, Event, MappingStyle, ScalarStyle, SequenceStyle};
use serde_json::Value;

use super::scalar;

pub(crate) fn to_string(value: &Value) -> String {
    let mut bytes = Vec::new();
    let mut emitter = Emitter::new();
    emitter.set_output_string(&mut bytes);
    emitter.set_unicode(true);
    emitter.set_width(-1);
    document(&mut emitter, value).expect("well-formed events are written to memory");
    drop(emitter);
    String::from_utf8_lossy(&bytes).into_owned()
}

fn document(emitter: &mut Emitter, value: &Value) -> Result<(), Error> {
    emitter.emit(Event::stream_start(Encoding::Utf8))?;
    emitter.emit(Event::document_start(None, &[], true))?;
    node(emitter, value)?;
    emitter.emit(Event::document_end(true))?;
    emitter.emit(Event::stream_end())
}

fn node(emitter: &mut Emitter, value: &Value) -> Result<(), Error> {
    match value {
        Value::String(text) => emitter.emit(string(text)),
        Value::Array(items) => {
            emitter.emit(Event::sequence_start(None, None, true, SequenceStyle::Block))?;
            items.iter().try_for_each(|item| node(emitter, item))?;
            emitter.emit(Event::sequence_end())
        }
        Value::Object(map) => {
            emitter.emit(Event::mapping_start(None, None, true, MappingStyle::Block))?;
            for (key, item) in map {
                emitter.emit(string(key))?;
                node(emitter, item)?;
            }
            emitter.emit(Event::mapping_end())
        }
        other => {
            emitter.emit(Event::scalar(None, None, &plain(other), true, false, ScalarStyle::Plain))
        }
    }
}

fn string(text: &str) -> Event {
    let style = if text.chars().any(|c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
        ScalarStyle::DoubleQuoted
    } else if scalar::needs_quotes(text) {
        ScalarStyle::SingleQuoted
    } else {
        ScalarStyle::Any
    };
    Event::scalar(None, None, text, true, true, style)
}

/// YAML 1.1 reads an exponent as a number only after a dot, and with a sign.
fn plain(value: &Value) -> String {
    let text = value.to_string();
    match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) if value.is_number() => {
            let dot = if mantissa.contains('.') { "" } else { ".0" };
            let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
            format!("{mantissa}{dot}e{sign}{exponent}")
        }
        _ => text,
    }
}
