//! Typed access to one map of settings. A wrong value is reported with its place, and skipped.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use secrecy::SecretString;
use serde_json::Value;

use super::Problem;
use super::files::Files;
use super::reference::Setting;
use crate::model::{self, Map};
use crate::python;
use crate::yaml;

pub(super) struct Section<'a> {
    files: &'a Files,
    path: Vec<String>,
    map: Option<&'a Map>,
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Section<'a> {
    pub fn top(files: &'a Files) -> Self {
        Self { files, path: Vec::new(), map: Some(&files.merged), asked: RefCell::default() }
    }

    fn below(&self, names: &[&str], map: Option<&'a Map>) -> Self {
        let path = self.path.iter().cloned().chain(names.iter().map(|name| (*name).into()));
        Self { files: self.files, path: path.collect(), map, asked: RefCell::default() }
    }

    pub fn child(&self, name: &'static str) -> Self {
        self.below(&[name], self.map(name))
    }

    /// The sections under `key`, whose names are the site's own.
    pub fn named_children(&self, key: &'static str) -> Vec<(&'a str, Self)> {
        let all_maps = |value: &'a Value| {
            value.as_object().filter(|named| named.values().all(Value::is_object))
        };
        let named = self.parsed(key, "a map of names, each to a map of settings", all_maps);
        let child = |(name, map): (&'a String, &'a Value)| {
            (name.as_str(), self.below(&[key, name], map.as_object()))
        };
        named.into_iter().flatten().map(child).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.map.is_none_or(Map::is_empty)
    }

    pub fn report(&self, key: &str, message: &str) {
        self.below(&[key], None).report_self(message);
    }

    /// Reports each of these keys that is set.
    pub fn refuse(&self, keys: &[&'static str], message: &str) {
        let set = keys.iter().filter(|key| self.value(key).is_some());
        set.for_each(|key| self.report(key, message));
    }

    pub fn require(&self, key: &'static str) {
        if self.value(key).is_none() {
            self.report(key, "is missing");
        }
    }

    /// For a mistake in the section as a whole, or in its name.
    pub fn report_self(&self, message: &str) {
        let path = &self.path;
        let place = (1..=path.len()).rev().find_map(|depth| self.files.places.get(&path[..depth]));
        self.files.problems.borrow_mut().push(Problem {
            file: place.map_or(&self.files.main, |(file, _)| file).clone(),
            line: place.map(|(_, line)| *line),
            message: format!("`{}` {message}", path.join(".")),
        });
    }

    /// The keys that nothing has asked for, each with the known key nearest to it.
    pub fn unknown_keys(&self) -> Vec<(&'a str, Option<&'static str>)> {
        let asked = self.asked.borrow();
        let nearest = |key: &str| {
            let distances = asked.iter().map(|known| (strsim::osa_distance(key, known), *known));
            distances.min().filter(|(distance, _)| *distance <= 3).map(|(_, known)| known)
        };
        let keys = self.map.into_iter().flat_map(Map::keys).map(String::as_str);
        keys.filter(|key| !asked.contains(key)).map(|key| (key, nearest(key))).collect()
    }

    /// For a section of our own, where a typo must not pass. Each key read must be in `reference`.
    pub fn refuse_unknown_keys(&self, reference: &[Setting]) {
        let asked = self.asked.borrow();
        let listed = || reference.iter().map(|(key, ..)| key);
        debug_assert!(
            asked.iter().all(|key| listed().any(|known| known == key))
                && listed().all(|key| asked.contains(key)),
            "the reference of `{}` is out of date",
            self.path.join(".")
        );
        for (key, nearest) in self.unknown_keys() {
            let hint =
                nearest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
            self.report(key, &format!("is not a setting{hint}"));
        }
    }

    /// A secret that is written under `key`, or is in the owner-only file that `file_key` names.
    pub fn secret(&self, key: &'static str, file_key: &'static str) -> Option<SecretString> {
        let read = |path: &PathBuf| {
            if fs::metadata(path)?.mode() & 0o077 != 0 {
                return Err(io::Error::other(
                    "other users have access to it; run `chmod 600` on it",
                ));
            }
            Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.trim().to_owned())
        };
        let (named_by, secret) = match (self.text(key), self.path(file_key)) {
            (None, None) => return None,
            (Some(_), Some(_)) => (file_key, Err(format!("cannot be given together with `{key}`"))),
            (Some(text), None) => (key, Ok(text)),
            // The secret itself, by mistake, which the next arm's error would quote.
            (None, Some(path))
                if ["://", "whsec_"].iter().any(|sign| path.to_string_lossy().contains(sign)) =>
            {
                (file_key, Err(format!("must name a file; the secret itself goes in `{key}`")))
            }
            (None, Some(path)) => (
                file_key,
                read(&path).map_err(|error| format!("names {}: {error}", path.display())),
            ),
        };
        match secret {
            Ok(secret) if secret.is_empty() => self.report(named_by, "gives an empty secret"),
            Ok(secret) => return Some(secret.into()),
            Err(problem) => self.report(named_by, &problem),
        }
        None
    }

    /// The value as written; null counts as unset.
    pub fn value(&self, key: &'static str) -> Option<&'a Value> {
        self.asked.borrow_mut().push(key);
        self.map?.get(key).filter(|value| !value.is_null())
    }

    /// Whether it is set to anything that Python counts as true.
    pub fn is_set(&self, key: &'static str) -> bool {
        self.value(key).is_some_and(python::truthy)
    }

    pub fn parsed<T>(
        &self,
        key: &'static str,
        expected: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.value(key)?;
        if value.as_str().is_some_and(|text| text.starts_with("sdb://")) {
            self.report(
                key,
                "is an sdb:// value, which only Salt can look up; write the value itself",
            );
            return None;
        }
        parse(value).or_else(|| {
            // The value is left out of the message: it may be a secret.
            self.report(key, &format!("must be {expected}"));
            None
        })
    }

    pub fn text(&self, key: &'static str) -> Option<String> {
        self.parsed(key, "text", scalar_text)
    }

    pub fn path(&self, key: &'static str) -> Option<PathBuf> {
        self.parsed(key, "a path", |value| value.as_str().map(PathBuf::from))
    }

    pub fn flag(&self, key: &'static str) -> Option<bool> {
        self.parsed(key, "true or false", |value| match value {
            Value::String(text) => yaml::parse(text).ok()?.as_bool(),
            Value::Bool(_) | Value::Number(_) => Some(python::truthy(value)),
            _ => None,
        })
    }

    pub fn count(&self, key: &'static str) -> Option<usize> {
        self.parsed(key, "a whole number", |value| scalar_text(value)?.parse().ok())
    }

    pub fn port(&self, key: &'static str) -> Option<u16> {
        self.parsed(key, "a port number up to 65535", |value| scalar_text(value)?.parse().ok())
    }

    pub fn seconds(&self, key: &'static str) -> Option<Duration> {
        self.parsed(key, "a number of seconds", model::seconds)
    }

    pub fn map(&self, key: &'static str) -> Option<&'a Map> {
        self.parsed(key, "a map", Value::as_object)
    }

    pub fn texts(&self, key: &'static str) -> Option<Vec<String>> {
        self.parsed(key, "a list of texts", texts)
    }

    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        self.parsed(key, &format!("one of {}", names.join(", ")), |value| {
            choices.iter().find(|(name, _)| value == name).map(|(_, choice)| *choice)
        })
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    (value.is_string() || value.is_number()).then(|| python::text(value).into_owned())
}

/// A list of texts; one text stands for a list of one.
pub(super) fn texts(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) => items.iter().map(scalar_text).collect(),
        single => scalar_text(single).map(|text| vec![text]),
    }
}
