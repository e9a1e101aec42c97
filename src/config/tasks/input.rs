//! A task's input, and the values that it takes.

use serde_json::{Value, json};

use crate::config::reference;
use crate::config::section::Section;
use crate::model::secrets::{MASK, has_mask};
use crate::python::PyRegex;

/// In bytes. It bounds the work of matching a pattern.
const LONGEST_TEXT: usize = 16 << 10;
const USUAL_MAX_ITEMS: usize = 100;
const MOST_ITEMS: usize = 1000;

/// The type of an input, or of each item of a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScalarType {
    String,
    Integer,
    Boolean,
}

const TYPES: [(&str, Option<ScalarType>); 4] = [
    ("string", Some(ScalarType::String)),
    ("integer", Some(ScalarType::Integer)),
    ("boolean", Some(ScalarType::Boolean)),
    ("list", None),
];

pub(crate) struct Input {
    pub name: String,
    pub description: Option<String>,
    /// For the value, or for each of its items.
    pub scalar: Scalar,
    /// Set for a list: the least and the most items.
    pub length: Option<(usize, usize)>,
    /// Without one, the input is required.
    pub default: Option<Value>,
    pub is_secret: bool,
}

pub(crate) struct Scalar {
    pub kind: ScalarType,
    pub choices: Option<Vec<Value>>,
    pub pattern: Option<String>,
    regex: Option<PyRegex>,
    pub minimum: Option<i64>,
    pub maximum: Option<i64>,
}

/// Why a caller's inputs are refused. It never holds a value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("the input `{name}` {problem}")]
pub(crate) struct InputError {
    pub name: String,
    pub problem: String,
}

impl Input {
    pub(super) fn read(name: &str, section: &Section) -> Option<Self> {
        let kind = section.choice("type", &TYPES);
        section.require("type");
        let items = section.child("items");
        let own = Scalar::read(section, kind.flatten().unwrap_or(ScalarType::Boolean));
        let item_kind = items.choice("type", &TYPES[..2]).flatten().unwrap_or(ScalarType::String);
        let of_items = Scalar::read(&items, item_kind);
        let default = section.value("default").cloned();
        let least = if default == Some(json!([])) { 0 } else { 1 };
        let length = (
            section.count("min_items").unwrap_or(least),
            section.count("max_items").unwrap_or(USUAL_MAX_ITEMS),
        );
        let description = section.text("description");
        let is_secret = section.flag("secret").unwrap_or(false);
        section.refuse_unknown_keys(reference::TASK_INPUT);
        items.refuse_unknown_keys(reference::TASK_INPUT_ITEMS);

        let is_list = kind?.is_none();
        if is_list {
            section.refuse(&["enum", "pattern", "minimum", "maximum"], "belongs under `items`");
            of_items.report_flaws(&items);
            if length.0 > length.1 || !(1..=MOST_ITEMS).contains(&length.1) {
                section.report("max_items", &format!("must be from `min_items` to {MOST_ITEMS}"));
            }
        } else {
            section.refuse(&["items", "min_items", "max_items"], "is only for a list");
            own.report_flaws(section);
        }
        let scalar = if is_list { of_items } else { own };
        if is_secret && scalar.kind == ScalarType::Boolean {
            section.report("secret", "is not for a boolean");
        }
        let length = is_list.then_some(length);
        let input = Self { name: name.into(), description, scalar, length, default, is_secret };
        if let Some(Err(error)) = input.default.as_ref().map(|value| input.check(value)) {
            section.report("default", &error.problem);
        }
        Some(input)
    }

    pub fn error(&self, problem: impl Into<String>) -> InputError {
        InputError { name: self.name.clone(), problem: problem.into() }
    }

    pub fn check(&self, value: &Value) -> Result<(), InputError> {
        let Some((least, most)) = self.length else {
            return self.scalar.check(value, self.is_secret).map_err(|problem| self.error(problem));
        };
        let items = value.as_array().ok_or_else(|| self.error("must be a list"))?;
        if !(least..=most).contains(&items.len()) {
            return Err(self.error(format!("must have from {least} to {most} items")));
        }
        items.iter().enumerate().try_for_each(|(index, item)| {
            let problem = |problem| self.error(format!("has an item, [{index}], that {problem}"));
            self.scalar.check(item, self.is_secret).map_err(problem)
        })
    }

    /// All that decides which values it takes. The digest is shown, so it has no secret value.
    pub(super) fn for_digest(&self) -> Value {
        let Scalar { kind, choices, pattern, regex: _, minimum, maximum } = &self.scalar;
        let values = (!self.is_secret).then_some((choices, &self.default));
        json!([format!("{kind:?}"), pattern, minimum, maximum, self.length, self.is_secret, values])
    }
}

impl Scalar {
    fn read(section: &Section, kind: ScalarType) -> Self {
        let pattern = section.parsed("pattern", "text; quote it", Value::as_str);
        let filled = |value: &Value| value.as_array().filter(|list| !list.is_empty()).cloned();
        Self {
            kind,
            choices: section.parsed("enum", "a list of values", filled),
            pattern: pattern.map(String::from),
            regex: pattern.and_then(PyRegex::whole),
            minimum: section.parsed("minimum", "an integer", Value::as_i64),
            maximum: section.parsed("maximum", "an integer", Value::as_i64),
        }
    }

    fn report_flaws(&self, section: &Section) {
        match self.kind {
            ScalarType::String => section.refuse(&["minimum", "maximum"], "is only for an integer"),
            ScalarType::Integer => section.refuse(&["pattern"], "is only for a string"),
            ScalarType::Boolean => {
                section.refuse(&["enum", "pattern", "minimum", "maximum"], "is not for a boolean")
            }
        }
        let is_open = section.value("enum").or(section.value("pattern")).is_none();
        if self.kind == ScalarType::String && is_open {
            section.report("pattern", "is missing: a string needs a `pattern` or an `enum`");
        }
        if self.pattern.is_some() && self.regex.is_none() {
            section.report("pattern", "is not a regular expression, or is too large a one");
        }
        if self.minimum.zip(self.maximum).is_some_and(|(least, most)| least > most) {
            section.report("maximum", "is less than `minimum`");
        }
        for (index, choice) in self.choices.iter().flatten().enumerate() {
            if let Err(problem) = self.check(choice, true) {
                section.report("enum", &format!("has an item, [{index}], that {problem}"));
            }
        }
    }

    fn check(&self, value: &Value, is_secret: bool) -> Result<(), String> {
        match self.kind {
            ScalarType::String => self.check_text(value.as_str().ok_or("must be a string")?)?,
            ScalarType::Integer => {
                let number = value.as_i64().ok_or("must be an integer of at most 64 bits")?;
                if let Some(least) = self.minimum.filter(|least| number < *least) {
                    return Err(format!("must be at least {least}"));
                }
                if let Some(most) = self.maximum.filter(|most| number > *most) {
                    return Err(format!("must be at most {most}"));
                }
            }
            ScalarType::Boolean => drop(value.as_bool().ok_or("must be true or false")?),
        }
        match self.choices.as_ref().filter(|choices| !choices.contains(value)) {
            Some(_) if is_secret => Err("must be one of the values in its `enum`".into()),
            Some(choices) => Err(format!("must be one of {}", json!(choices))),
            None => Ok(()),
        }
    }

    fn check_text(&self, text: &str) -> Result<(), String> {
        if text.len() > LONGEST_TEXT {
            return Err(format!("must be at most {LONGEST_TEXT} bytes long"));
        }
        if text.contains('\0') {
            return Err("must not hold a NUL character".into());
        }
        if has_mask(&text.into()) {
            return Err(format!("must not hold `{MASK}`, which stands for a hidden value"));
        }
        match self.pattern.as_ref().zip(self.regex.as_ref()) {
            Some((pattern, regex)) if !regex.matches(text) => {
                Err(format!("must match `{pattern}` as a whole"))
            }
            _ => Ok(()),
        }
    }
}
