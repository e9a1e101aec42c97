//! A JSON value with slots, each of which an input fills whole.

use serde_json::Value;

use crate::config::section::Section;
use crate::model::secrets::{MASK, has_mask};
use crate::model::{KEYWORD_MARK, Map};

/// `{$input: NAME}` stands for the value of that input.
pub(super) const INPUT_MARK: &str = "$input";

pub(crate) struct ValueTemplate {
    pub(super) written: Value,
    pub(super) slots: Vec<Slot>,
}

pub(super) struct Slot {
    /// A JSON pointer into `written`.
    pub pointer: String,
    pub input: String,
    /// Whether it is in a list of arguments: the call's own, or one that the function passes on.
    pub is_positional: bool,
}

/// Adds the slots at and below `value`.
fn find(
    value: &Value,
    pointer: String,
    is_positional: bool,
    slots: &mut Vec<Slot>,
) -> Result<(), String> {
    match value {
        Value::Object(fields) if fields.contains_key(INPUT_MARK) => {
            let name = value[INPUT_MARK].as_str().filter(|_| fields.len() == 1);
            let name = name.ok_or("must write an input as `{$input: NAME}`, with no other key")?;
            slots.push(Slot { pointer, input: name.into(), is_positional });
        }
        Value::Object(fields) if fields.contains_key(KEYWORD_MARK) => {
            return Err(format!("cannot hold `{KEYWORD_MARK}`; write keywords under `kwargs`"));
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                find(field, pointer, matches!(key.as_str(), "arg" | "args"), slots)?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find(item, format!("{pointer}/{index}"), is_positional, slots)?;
            }
        }
        text if has_mask(text) => return Err(format!("cannot hold `{MASK}`")),
        _ => {}
    }
    Ok(())
}

/// The slots in the value of the setting `key`, with pointers that begin with `prefix`. `names` has
/// every input that the task declares.
pub(super) fn read_slots(
    section: &Section,
    key: &str,
    value: &Value,
    prefix: &str,
    names: &[&str],
) -> Vec<Slot> {
    let mut slots = Vec::new();
    if let Err(problem) = find(value, prefix.into(), key == "args", &mut slots) {
        section.report(key, &problem);
    }
    for Slot { input, .. } in slots.iter().filter(|slot| !names.contains(&slot.input.as_str())) {
        section.report(key, &format!("uses the input `{input}`, which is not in `inputs`"));
    }
    slots
}

impl ValueTemplate {
    pub(super) fn uses(&self, input: &str) -> bool {
        self.slots.iter().any(|slot| slot.input == input)
    }

    /// `values` has a checked value for each input.
    pub fn fill(&self, values: &Map) -> Value {
        let mut filled = self.written.clone();
        for Slot { pointer, input, .. } in &self.slots {
            if let Some(place) = filled.pointer_mut(pointer) {
                *place = values.get(input).cloned().unwrap_or_default();
            }
        }
        filled
    }
}
