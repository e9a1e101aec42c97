//! Shows a function's return as nested text.

use serde_json::Value;

use super::{Text, Tone};

pub fn add_value(text: &mut Text, indent: usize, value: &Value) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(name, it)| add_entry(text, indent, &format!("{name}:"), it));
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| add_entry(text, indent, "-", item));
        }
        Value::String(lines) if !lines.is_empty() => {
            text.block(indent, lines);
        }
        other => {
            text.block(indent, &other.to_string());
        }
    }
}

fn add_entry(text: &mut Text, indent: usize, label: &str, value: &Value) {
    text.spaces(indent).add(Tone::Faint, label);
    let on_one_line = match value {
        Value::Object(fields) if !fields.is_empty() => None,
        Value::Array(items) if !items.is_empty() => None,
        Value::String(lines) if lines.contains('\n') => None,
        Value::String(line) if !line.is_empty() => Some(line.clone()),
        other => Some(other.to_string()),
    };
    match on_one_line {
        Some(line) => {
            text.spaces(1).add(Tone::Plain, line).end_line();
        }
        None => add_value(text.end_line(), indent + 2, value),
    }
}
