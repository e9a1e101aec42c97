//! A task's function and arguments, with the slots that its inputs fill.
//!
//! An input fills a whole JSON value. What is left to guard against is a value that Salt itself
//! would read as more than that, which `misreading` finds.

use serde_json::{Value, json};

use super::input::{Input, InputError};
use super::slots::{INPUT_MARK, Slot, ValueTemplate, read_slots};
use crate::config::section::Section;
use crate::model::{
    Arguments, Family, JobKind, Map, SecretArguments, StateFunction, TEST, as_list, fingerprint,
    is_name,
};
use crate::python;

/// The parameter that names the SLS files of a state run.
const MODS: &str = "mods";

pub(crate) struct CallTemplate {
    pub kind: JobKind,
    pub function: String,
    /// `{"args": [...], "kwargs": {...}}`.
    arguments: ValueTemplate,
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
            if written[key].get(INPUT_MARK).is_some() {
                section.report(key, "cannot be an input as a whole; give each keyword its own");
            }
            slots.extend(read_slots(section, key, &written[key], &format!("/{key}"), names));
        }
        let template =
            Self { kind, function: function?, arguments: ValueTemplate { written, slots } };
        if let Some(slot) = template.arguments.slots.iter().find(|slot| template.fills(slot, TEST))
        {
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
        self.arguments.uses(input)
    }

    /// Each input's name, with the JSON pointer of a place that it fills.
    pub fn slots(&self) -> impl Iterator<Item = (&str, &str)> {
        self.arguments.slots.iter().map(|slot| (slot.input.as_str(), slot.pointer.as_str()))
    }

    /// Refuses a value of the right type that would change what the call means.
    pub(super) fn check_value(&self, input: &Input, value: &Value) -> Result<(), InputError> {
        let mut slots = self.arguments.slots.iter().filter(|slot| slot.input == input.name);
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
        (input.scalar.choices.is_none() && texts().any(|text| text.contains([',', '*', '?', '['])))
            .then_some(
                "must not hold `,`, `*`, `?` or `[`, by which Salt would find further SLS files",
            )
    }

    /// `values` has a checked value for each input.
    pub fn fill(&self, values: &Map) -> Arguments {
        as_arguments(self.arguments.fill(values))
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

    /// What these arguments have in the slots. `None` if they lack one.
    pub fn values_at(&self, arguments: &Arguments) -> Option<Map> {
        let given = as_value(arguments);
        self.slots().map(|(input, at)| Some((input.into(), given.pointer(at)?.clone()))).collect()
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
            positional_count: as_list(&self.arguments.written["args"]).len(),
            first: self.arguments.written["args"][0].as_str().map(fingerprint),
            pointers,
        })
    }

    pub(super) fn for_digest(&self) -> Value {
        json!([self.kind, self.function, self.arguments.written])
    }
}

fn function_name(value: &Value) -> Option<String> {
    let name = value.as_str()?;
    let (module, function) = name.split_once('.')?;
    [module, function].into_iter().all(is_name).then(|| name.into())
}
