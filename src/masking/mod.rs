//! Finds the secrets in a call's arguments, and masks each value alone.
//!
//! A secret is known by its name ([`names`]), by the function that takes it ([`functions`]), by its
//! form or what stands before it ([`text`]), or by its place in a command line ([`commands`]).
//! The work is linear in the size of the arguments.

mod call;
mod commands;
mod functions;
mod names;
mod shell;
mod tasks;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::ops::Range;

pub(crate) use call::CallSecrets;
use names::Names;
use serde_json::Value;
pub(crate) use tasks::{masked_inputs, without_task_secrets};
use text::Syntax;

use crate::config::MaskSettings;
use crate::model::Map;
use crate::model::secrets::MASK;

/// Bytes of a text.
type Span = Range<usize>;

#[derive(Debug, PartialEq)]
pub(crate) enum ArgumentPlace {
    Positional(usize),
    Keyword(String),
}

/// An argument that is a secret, or holds one.
pub(crate) struct SecretArgument {
    pub place: ArgumentPlace,
    /// The argument with its secrets masked, and all else as it was.
    pub masked: Value,
}

/// The arguments that hold a secret; none if the call can be kept as it is.
///
/// The functions of a list are joined by commas, and `args` then has one list for each. Keywords
/// may also be among `args`, as `name=value` or in a map.
pub(crate) fn secret_arguments(
    settings: &MaskSettings,
    functions: &str,
    args: &[Value],
    kwargs: &Map,
) -> Vec<SecretArgument> {
    let (mut masked_args, mut masked_kwargs) = (args.to_vec(), kwargs.clone());
    let functions = functions.to_lowercase();
    let listed: Vec<_> = functions.split(',').collect();
    let is_one_list_each = listed.len() > 1
        && listed.len() == args.len()
        && args.iter().all(Value::is_array)
        && kwargs.is_empty();
    if is_one_list_each {
        let lists = masked_args.iter_mut().filter_map(Value::as_array_mut);
        for (function, list) in listed.iter().zip(lists) {
            mask_call(settings, &[function], list, &mut Map::new());
        }
    } else {
        mask_call(settings, &listed, &mut masked_args, &mut masked_kwargs);
    }
    let positional = (masked_args.into_iter().enumerate())
        .filter(|(index, masked)| *masked != args[*index])
        .map(|(index, masked)| (ArgumentPlace::Positional(index), masked));
    let keywords = (masked_kwargs.into_iter())
        .filter(|(name, masked)| kwargs.get(name) != Some(masked))
        .map(|(name, masked)| (ArgumentPlace::Keyword(name), masked));
    positional.chain(keywords).map(|(place, masked)| SecretArgument { place, masked }).collect()
}

/// Masks a text that is no argument, such as a target or a reason.
pub(crate) fn masked_label(settings: &MaskSettings, label: &str) -> String {
    replaced(label, text::secrets_in(label, Names::new(settings), Syntax::Label))
}

fn mask_call(settings: &MaskSettings, called: &[&str], args: &mut [Value], kwargs: &mut Map) {
    functions::mask_by_position(settings, called, args, kwargs);
    functions::mask_positional_pillar(called, args);
    let mut names = Names::new(settings);
    if !called.iter().all(|function| functions::takes_only_names(function)) {
        // As in `grains.setval db_password X`. A path names a secret only where it is written to.
        let with_paths = called.iter().any(|function| functions::writes_a_value(function));
        let mut is_named = false;
        for argument in args.iter_mut() {
            let word = argument.as_str().unwrap_or_default();
            let name = ["key=", "name="].iter().find_map(|keyword| word.strip_prefix(keyword));
            let names_secret = names.is_name_of_secret(name.unwrap_or(word), with_paths);
            if is_named && argument.as_str().is_none_or(|word| !is_keyword(word)) {
                mask_whole(argument);
            }
            is_named = names_secret;
            names.value_is_secret |= names_secret;
        }
    }
    let is_shell = called.iter().any(|function| function.starts_with("cmd."));
    let masker = Masker { names, syntax: if is_shell { Syntax::Shell } else { Syntax::Any } };
    masker.list(args, false);
    masker.map(kwargs);
}

/// Whether it is one of the usual keywords beside a name and its value.
fn is_keyword(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        names::VALUE_FIELDS.contains(&name) || ["test", "saltenv", "force"].contains(&name)
    })
}

/// A switch, or nothing at all, is no secret.
fn mask_whole(value: &mut Value) {
    if !(value.is_boolean() || value.is_null()) {
        *value = MASK.into();
    }
}

#[derive(Clone, Copy)]
struct Masker<'a> {
    names: Names<'a>,
    syntax: Syntax,
}

impl Masker<'_> {
    fn value(self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text, Vec::new()),
            Value::Array(items) => self.list(items, true),
            Value::Object(map) => self.map(map),
            _ => {}
        }
    }

    fn text(self, text: &mut String, mut spans: Vec<Span>) {
        spans.extend(text::secrets_in(text, self.names, self.syntax));
        if !spans.is_empty() {
            *text = replaced(text, spans);
        }
    }

    /// A list may be a command line whose words are apart. With `with_pairs`, it may also hold a
    /// name and then its value.
    fn list(self, items: &mut [Value], with_pairs: bool) {
        let words: Vec<_> = items.iter().map(|item| item.as_str().unwrap_or("0")).collect();
        let mut spans = vec![Vec::new(); items.len()];
        for (index, span) in commands::secrets_among(&words, self.names, with_pairs) {
            spans[index].push(span);
        }
        for (item, spans) in items.iter_mut().zip(spans) {
            match item {
                Value::String(text) => self.text(text, spans),
                Value::Number(_) if !spans.is_empty() => mask_whole(item),
                _ => self.value(item),
            }
        }
    }

    fn map(mut self, map: &mut Map) {
        // As in `{name: DB_PASSWORD, value: X}`.
        let mut named = ["key", "name"].iter().filter_map(|field| map.get(*field)?.as_str());
        self.names.value_is_secret |= named.any(|name| self.names.is_name_of_secret(name, true));
        for (name, value) in map {
            if self.names.is_secret(name) {
                mask_whole(value);
            } else if names::is_environment(name) {
                Self { names: self.names.of_environment(), ..self }.value(value);
            } else {
                self.value(value);
            }
        }
    }
}

/// The text with one mask for each run of spans.
fn replaced(text: &str, mut spans: Vec<Span>) -> String {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    let mut masked = String::new();
    let mut done = 0;
    for (index, span) in spans.into_iter().enumerate() {
        if index == 0 || span.start > done {
            masked.extend([&text[done..span.start], MASK]);
        }
        done = done.max(span.end);
    }
    masked + &text[done..]
}
