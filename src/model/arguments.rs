//! Salt's ways of finding keywords and types in a list of arguments.

use std::collections::HashSet;

use serde_json::Value;

use super::{Map, weight_of};
use crate::yaml;

/// Marks a map in an argument list as keywords.
pub(crate) const KEYWORD_MARK: &str = "__kwarg__";
const JID_LENGTH: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Arguments {
    pub positional: Vec<Value>,
    pub keywords: Map,
}

impl Arguments {
    /// As a minion reads a job: `name=value` and marked maps are keywords, and the rest is kept.
    pub fn as_minion_reads(arg: &[Value]) -> Self {
        Self::split(arg, |text| text.into())
    }

    /// As a runner's are read: positional text is typed too.
    pub fn as_runner_reads(arg: &[Value]) -> Self {
        Self::split(arg, typed)
    }

    /// As the `salt` command reads its words. `None` if the values would take more than `room`
    /// bytes of memory.
    pub fn as_salt_command_reads(
        words: &[String],
        no_parse: &HashSet<&str>,
        mut room: usize,
    ) -> Option<Self> {
        let mut read = Self::default();
        for word in words {
            let (name, value) = match keyword(word) {
                Some((name, text)) if no_parse.contains(name) => (Some(name), text.into()),
                Some((name, text)) => (Some(name), typed(text)),
                None => (None, typed(word)),
            };
            room = room.checked_sub(weight_of(&value))?;
            let is_integer = value.is_i64() || value.is_u64();
            match name {
                Some(name) => drop(read.keywords.insert(name.into(), value)),
                // Salt takes such a number for a jid, and sends it as text.
                None if is_integer && value.to_string().len() == JID_LENGTH => {
                    read.positional.push(value.to_string().into());
                }
                None => read.positional.push(value),
            }
        }
        Some(read)
    }

    /// As Salt's rule checker reads a job: only a final marked map holds keywords.
    pub fn as_checker_reads(arg: &[Value]) -> Self {
        match arg {
            [positional @ .., Value::Object(last)] if last.contains_key(KEYWORD_MARK) => {
                Self { positional: positional.to_vec(), keywords: last.clone() }
            }
            _ => Self { positional: arg.to_vec(), keywords: Map::new() },
        }
    }

    /// Whether a minion would take this positional argument for a keyword, or alter it.
    pub fn is_read_as_keyword(argument: &Value) -> bool {
        let alone = std::slice::from_ref(argument);
        Self::as_minion_reads(alone).positional != alone
    }

    fn split(arg: &[Value], positional_text: fn(&str) -> Value) -> Self {
        let mut split = Self::default();
        for item in arg {
            match item {
                Value::String(text) => match keyword(text) {
                    Some((name, value)) => drop(split.keywords.insert(name.into(), typed(value))),
                    None => split.positional.push(positional_text(text)),
                },
                Value::Object(map) => {
                    let mut map = map.clone();
                    if map.shift_remove(KEYWORD_MARK) == Some(Value::Bool(true)) {
                        split.keywords.extend(map);
                    } else {
                        split.positional.push(map.into());
                    }
                }
                other => split.positional.push(other.clone()),
            }
        }
        split
    }

    /// The `arg` list of a minion job.
    pub fn into_wire(mut self) -> Vec<Value> {
        if !self.keywords.is_empty() {
            let mut marked = Map::from_iter([(KEYWORD_MARK.to_owned(), true.into())]);
            marked.extend(self.keywords);
            self.positional.push(marked.into());
        }
        self.positional
    }

    /// Reads `fun_args`, in which a final map is taken for the keywords.
    pub fn from_fun_args(list: &[Value]) -> Self {
        match list {
            [positional @ .., Value::Object(keywords)] => {
                Self { positional: positional.to_vec(), keywords: keywords.clone() }
            }
            positional => Self { positional: positional.to_vec(), keywords: Map::new() },
        }
    }

    /// Reads the `fun_args` of a scheduled job. The scheduler passes its arguments as they are, and
    /// lists its keywords last, unmarked. So a final map cannot be told from keywords, and is taken for them.
    pub fn as_scheduler_reports(list: &[Value]) -> Self {
        let mut read = Self::from_fun_args(list);
        read.keywords.shift_remove(KEYWORD_MARK);
        read
    }

    /// Without the keywords in which Salt tells a function about its job.
    pub fn without_job_data(mut self) -> Self {
        self.keywords.retain(|name, _| !name.starts_with("__pub_"));
        self
    }

    /// The `fun_args` of a runner's or wheel's events.
    pub fn to_fun_args(&self) -> Value {
        let keywords = (!self.keywords.is_empty()).then(|| self.keywords.clone().into());
        self.positional.iter().cloned().chain(keywords).collect()
    }
}

/// Splits `name=value`. The value ends at a final newline and may hold no other.
fn keyword(text: &str) -> Option<(&str, &str)> {
    let (name, value) = text.split_once('=')?;
    let value = value.strip_suffix('\n').unwrap_or(value);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_name = name.starts_with(|c: char| is_word(c) && !c.is_ascii_digit())
        && name.chars().all(|c| is_word(c) || c == '.' || c == '-');
    (is_name && !value.starts_with('=') && !value.contains('\n')).then_some((name, value))
}

/// Reads text as YAML where Salt's command line would, and leaves it alone otherwise.
pub(crate) fn typed(text: &str) -> Value {
    let trimmed = text.trim();
    let stays_text = matches!(trimmed, "" | "---" | "...")
        || matches!(text, "|" | "!")
        || (text.contains('_') && trimmed.chars().all(|c| c.is_ascii_digit() || c == '_'))
        || text.contains(['\t', '\r', '\n']);
    if stays_text {
        return text.into();
    }
    if text == "None" {
        return Value::Null;
    }
    match yaml::parse(text) {
        Ok(Value::String(_) | Value::Null) if text.contains('#') => text.into(),
        Ok(value) if text.contains('#') => value,
        Ok(Value::Object(_)) if !text.starts_with('{') => text.into(),
        Ok(Value::Array(_)) if !text.starts_with('[') => text.into(),
        Ok(value) => value,
        Err(_) => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_typed_as_on_the_command_line() {
        let cases = json!([
            ["1.10", 1.1], ["no", false], ["12:30", 750], ["\"42\"", "42"], ["None", null],
            ["[1, two]", [1, "two"]], ["{a: 1}", {"a": 1}], ["1 # one", 1]
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(typed(case[0].as_str().unwrap()), case[1]);
        }
        for text in
            ["", " ", "---", "|", "1_000", "a\tb", "x # y", "a: b", "- a", "*", "[", "2026-01-02"]
        {
            assert_eq!(typed(text), text);
        }
    }

    #[test]
    fn a_minion_splits_off_keywords_and_the_last_wins() {
        let arg = json!(["1", "n=1", "a==b", "1x=2", {"__kwarg__": true, "n": "2"}, "m=a\nb"]);
        let read = Arguments::as_minion_reads(arg.as_array().unwrap());
        assert_eq!(read.to_fun_args(), json!(["1", "a==b", "1x=2", "m=a\nb", {"n": "2"}]));
    }
}
