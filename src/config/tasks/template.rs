//! A task's function and arguments, with the slots that its inputs fill.
//!
//! An input fills a whole JSON value. What is left to guard against is a value that Salt itself
//! would read as more than a value: see [`CallTemplate::misreading`].

use serde_json::{Value, json};

use super::input::{Input, InputError};
use crate::config::section::Section;
use crate::model::secrets::{MASK, has_mask};
use crate::model::{
    Arguments, Family, JobKind, KEYWORD_MARK, Map, SecretArguments, StateFunction, TEST, as_list,
    fingerprint, is_name,
};
use crate::python;

/// `{$input: NAME}` stands for the value of that input.
const INPUT_MARK: &str = "$input";
/// The parameter that names the SLS files of a state run.
const MODS: &str = "mods";

pub(crate) struct CallTemplate {
    pub kind: JobKind,
    pub function: String,
    /// `{"args": [...], "kwargs": {...}}`, as written.
    written: Value,
    slots: Vec<Slot>,
}

struct Slot {
    /// A JSON pointer into `written`.
    pointer: String,
    input: String,
    /// Whether it is in a list of arguments: the call's own, or one that the function passes on.
    is_positional: bool,
}

fn as_value(arguments: &Arguments) -> Value {
    json!({"args": arguments.positional, "kwargs": arguments.keywords})
}

fn as_arguments(mut value: Value) -> Arguments {
    match (value["args"].take(), value["kwargs"].take()) {
        (Value::Array(positional), Value::Object(keywords)) => Arguments { positional, keywords },
        _ => Arguments::default(),
    }
}

fn is_read_as_keyword(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_read_as_keyword),
        Value::String(_) => Arguments::is_read_as_keyword(value),
        _ => false,
    }
}

/// Adds the slots at and below `value`.
fn find_slots(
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
                find_slots(field, pointer, matches!(key.as_str(), "arg" | "args"), slots)?;
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_slots(item, format!("{pointer}/{index}"), is_positional, slots)?;
            }
        }
        text if has_mask(text) => return Err(format!("cannot hold `{MASK}`")),
        _ => {}
    }
    Ok(())
}

impl CallTemplate {
    /// Reads `function`, `args` and `kwargs`. `names` has every input that the task declares.
    pub(super) fn read(section: &Section, kind: JobKind, names: &[&str]) -> Option<Self> {
        let function = section.parsed("function", "one name, such as `state.apply`", function_name);
        section.require("function");
        let args = section.parsed("args", "a list", Value::as_array).cloned().unwrap_or_default();
        let kwargs = section.map("kwargs").cloned().unwrap_or_default();
        if let Some(at) = args.iter().position(|it| it.is_string() && is_read_as_keyword(it)) {
            let remedy = "write it under `kwargs`, by its parameter's name";
            section.report("args", &format!("has `name=value` as item [{at}]; {remedy}"));
        }
        let written = json!({"args": args, "kwargs": kwargs});
        let mut slots = Vec::new();
        for key in ["args", "kwargs"] {
            let mut found = Vec::new();
            if written[key].get(INPUT_MARK).is_some() {
                section.report(key, "cannot be an input as a whole; give each keyword its own");
            } else if let Err(problem) =
                find_slots(&written[key], format!("/{key}"), key == "args", &mut found)
            {
                section.report(key, &problem);
            }
            for slot in found.iter().filter(|slot| !names.contains(&slot.input.as_str())) {
                let name = &slot.input;
                section.report(key, &format!("uses the input `{name}`, which is not in `inputs`"));
            }
            slots.extend(found);
        }
        let template = Self { kind, function: function?, written, slots };
        if let Some(slot) = template.slots.iter().find(|slot| template.fills(slot, TEST)) {
            let key = if slot.pointer.starts_with("/args") { "args" } else { "kwargs" };
            section.report(key, "lets an input set `test`; a caller asks for that by `dry_run`");
        }
        Some(template)
    }

    fn state_function(&self) -> Option<&'static StateFunction> {
        StateFunction::named(self.kind, &self.function)
    }

    /// Whether the slot is this parameter of a function that runs states, or is inside it.
    fn fills(&self, slot: &Slot, parameter: &str) -> bool {
        let Some(function) = self.state_function() else { return false };
        let mut steps = slot.pointer.split('/').skip(1);
        match (steps.next(), steps.next()) {
            (Some("args"), Some(index)) => index.parse().ok() == function.position_of(parameter),
            (_, name) => name.is_some_and(|name| name.eq_ignore_ascii_case(parameter)),
        }
    }

    pub fn uses(&self, input: &str) -> bool {
        self.slots.iter().any(|slot| slot.input == input)
    }

    /// Each input's name, with the JSON pointer of a place that it fills.
    pub fn slots(&self) -> impl Iterator<Item = (&str, &str)> {
        self.slots.iter().map(|slot| (slot.input.as_str(), slot.pointer.as_str()))
    }

    /// Refuses a value of the right type that would change what the call means.
    pub(super) fn check_value(&self, input: &Input, value: &Value) -> Result<(), InputError> {
        let mut slots = self.slots.iter().filter(|slot| slot.input == input.name);
        slots
            .find_map(|slot| self.misreading(slot, input, value))
            .map_or(Ok(()), |problem| Err(input.error(problem)))
    }

    fn misreading(&self, slot: &Slot, input: &Input, value: &Value) -> Option<&'static str> {
        if slot.is_positional && is_read_as_keyword(value) {
            return Some("must not look like `name=value`, which Salt would read as a keyword");
        }
        if !self.fills(slot, MODS) {
            return None;
        }
        let texts = || as_list(value).iter().filter_map(Value::as_str);
        if !python::truthy(value) || texts().any(|text| text.trim().is_empty()) {
            return Some("must not be empty: a state run without an SLS name is a highstate");
        }
        // The values of an `enum` are the site's own, commas and all.
        (input.scalar.choices.is_none() && texts().any(|text| text.contains(',')))
            .then_some("must not hold a comma, which Salt would read as the start of another SLS")
    }

    /// `values` has a checked value for each input.
    pub fn fill(&self, values: &Map) -> Arguments {
        let mut filled = self.written.clone();
        for Slot { pointer, input, .. } in &self.slots {
            if let Some(place) = filled.pointer_mut(pointer) {
                *place = values.get(input).cloned().unwrap_or_default();
            }
        }
        as_arguments(filled)
    }

    /// `None` if the function has no dry run, or the definition rules it out.
    pub fn as_dry_run(&self, mut arguments: Arguments) -> Option<Arguments> {
        let function = self.state_function().filter(|function| function.has_dry_run())?;
        if function.argument(TEST, &arguments).is_none() {
            arguments.keywords.insert(TEST.into(), true.into());
        }
        (function.asks_for_test(&arguments) == Some(true)).then_some(arguments)
    }

    pub fn has_dry_run(&self) -> bool {
        self.as_dry_run(self.fill(&Map::new())).is_some()
    }

    /// The values of the inputs, if filling in some values gives exactly these arguments.
    pub(super) fn values_in(&self, arguments: &Arguments) -> Option<Map> {
        let given = as_value(arguments);
        let values =
            self.slots().map(|(input, at)| Some((input.into(), given.pointer(at)?.clone())));
        let values = values.collect::<Option<Map>>()?;
        let filled = self.fill(&values);
        (filled == *arguments || self.as_dry_run(filled).as_ref() == Some(arguments))
            .then_some(values)
    }

    pub(super) fn secret_arguments(&self, inputs: &[Input]) -> Option<SecretArguments> {
        let is_secret = |name: &str| inputs.iter().any(|it| it.name == name && it.is_secret);
        let secret = self.slots().filter(|(input, _)| is_secret(input));
        let pointers: Vec<_> = secret.map(|(_, pointer)| pointer.to_owned()).collect();
        (!pointers.is_empty()).then(|| SecretArguments {
            function: match Family::of(self.kind) {
                Some(family) => format!("{}.{}", family.name(), self.function),
                None => self.function.clone(),
            },
            positional_count: as_list(&self.written["args"]).len(),
            first: self.written["args"][0].as_str().map(fingerprint),
            pointers,
        })
    }

    pub(super) fn for_digest(&self) -> Value {
        json!([self.kind, self.function, self.written])
    }
}

fn function_name(value: &Value) -> Option<String> {
    let name = value.as_str()?;
    let (module, function) = name.split_once('.')?;
    [module, function].into_iter().all(is_name).then(|| name.into())
}
