//! Salt's search of a minion's grains or pillar for `path:pattern`.

use std::collections::HashMap;

use serde_json::Value;

use super::budget::{Meter, OverBudget};
use crate::model::{DataTest, Map, Style, typed};
use crate::python::{self, Glob, PyRegex, TooManySteps};

type Found = Result<bool, OverBudget>;

enum Pattern {
    Exact(String),
    Glob(Glob),
    /// `None` if it does not compile.
    Regex(Option<Box<PyRegex>>),
}

impl Pattern {
    fn new(style: Style, text: &str) -> Self {
        let lower = text.to_lowercase();
        match style {
            Style::Exact => Self::Exact(lower),
            Style::Glob => Self::Glob(Glob::new(&lower)),
            Style::Regex => Self::Regex(PyRegex::new(&lower).map(Box::new)),
        }
    }

    fn fits(&self, text: &str) -> Result<bool, TooManySteps> {
        let text = text.to_lowercase();
        match self {
            Self::Exact(wanted) => Ok(text == *wanted),
            Self::Glob(glob) => Ok(glob.matches(&text)),
            Self::Regex(regex) => regex.as_ref().map_or(Ok(false), |regex| regex.try_match(&text)),
        }
    }
}

/// Keeps its compiled patterns from one minion to the next.
pub(super) struct DataSearch {
    style: Style,
    patterns: HashMap<String, Pattern>,
}

impl DataSearch {
    pub fn new(style: Style) -> Self {
        Self { style, patterns: HashMap::new() }
    }

    pub fn matches(&mut self, test: &DataTest, data: &Value, meter: &mut Meter) -> Found {
        Search { compiled: self, meter }.path_matches(data, &test.expression, &test.delimiter)
    }
}

struct Search<'s, 'm> {
    compiled: &'s mut DataSearch,
    meter: &'s mut Meter<'m>,
}

fn any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Found) -> Found {
    items.into_iter().map(&mut test).find(|found| *found != Ok(false)).unwrap_or(Ok(false))
}

impl Search<'_, '_> {
    /// Either side may hold the delimiter, so every split is tried.
    fn path_matches(&mut self, data: &Value, expression: &str, delimiter: &str) -> Found {
        let splits: Vec<_> = expression.match_indices(delimiter).map(|(at, _)| at).collect();
        any(splits.into_iter().rev(), |at| {
            self.meter.count(expression.len())?;
            match (&expression[..at], &expression[at + delimiter.len()..]) {
                ("*", _) => self.found(data, expression),
                (path, pattern) => path
                    .split(delimiter)
                    .try_fold(data, step)
                    .map_or(Ok(false), |node| self.found(node, pattern)),
            }
        })
    }

    fn found(&mut self, node: &Value, pattern: &str) -> Found {
        match node {
            Value::Object(map) => Ok(!map.is_empty() && self.in_map(node, map, pattern)?),
            Value::Array(items) => any(items, |item| {
                Ok(item.as_object().map_or(Ok(false), |map| self.in_map(item, map, pattern))?
                    || self.fits(&python::text(item), pattern)?)
            }),
            scalar => self.fits(&python::text(scalar), pattern),
        }
    }

    fn in_map(&mut self, node: &Value, map: &Map, pattern: &str) -> Found {
        let (any_key, pattern) =
            pattern.strip_prefix("*:").map_or((false, pattern), |rest| (true, rest));
        Ok(pattern == "*"
            || any(map.keys(), |key| Ok(key == pattern || self.fits(key, pattern)?))?
            || self.path_matches(node, pattern, ":")?
            || (any_key
                && any(map.values(), |value| match value {
                    Value::Object(inner) => self.in_map(value, inner, pattern),
                    Value::Array(items) => {
                        any(items, |item| self.fits(&python::text(item), pattern))
                    }
                    scalar => self.fits(&python::text(scalar), pattern),
                })?))
    }

    fn fits(&mut self, text: &str, pattern: &str) -> Found {
        let DataSearch { style, patterns } = self.compiled;
        let fits = match patterns.get(pattern) {
            Some(compiled) => compiled.fits(text),
            None => {
                patterns.entry(pattern.into()).or_insert(Pattern::new(*style, pattern)).fits(text)
            }
        };
        match style {
            Style::Regex => self.meter.check()?,
            _ => self.meter.count(pattern.len() + text.len())?,
        }
        Ok(fits?)
    }
}

/// One step of a path: a key, a key of a map in a list, or an index.
fn step<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    match node {
        Value::Object(map) => map.get(key).or_else(|| map.get(&typed(key).to_string())),
        Value::Array(items) => items.iter().find_map(|item| item.get(key)).or_else(|| {
            let index = key.parse::<isize>().ok()?;
            items.get(if index < 0 {
                items.len().checked_add_signed(index)?
            } else {
                index.unsigned_abs()
            })
        }),
        _ => None,
    }
}
