//! Parses rules. Anything that Salt would skip or fail on grants nothing, and is reported as a
//! `Flaw`.

use serde_json::Value;

use super::{Condition, FunctionRule, List, MasterRule, MinionRule, Rules, admit_everything};
use crate::model::{Family, Matcher, Nodegroups, as_list, is_name};
use crate::python::{self, PyRegex};

/// What a task's name follows in a rule.
pub(crate) const TASK_RULE: &str = "@task:";
const TASK_REMEDY: &str = "write `- '@task:NAME'` for each task, with its whole name";

pub(crate) struct Flaw {
    pub what: String,
    pub remedy: &'static str,
}

pub(crate) fn flaws(list: &[Value], groups: &Nodegroups) -> Vec<Flaw> {
    Reader::of(list, groups).flaws
}

/// The names of the tasks that the list grants by a rule.
pub(crate) fn granted_tasks(list: &[Value]) -> Vec<String> {
    Reader::of(list, &Nodegroups::default()).tasks
}

impl Rules {
    pub fn compile(list: &[Value], groups: &Nodegroups) -> Self {
        let Reader { minions, master, tasks, .. } = Reader::of(list, groups);
        let whole_family = |family| {
            master.iter().any(|rule: &MasterRule| {
                rule.is_family(family) && rule.functions.as_deref().is_none_or(admit_everything)
            })
        };
        let is_full = minions.iter().any(MinionRule::is_everything)
            && whole_family(Family::Runner)
            && whole_family(Family::Wheel);
        let has_only_tasks = !tasks.is_empty() && minions.is_empty() && master.is_empty();
        Self { minions, lists: vec![List { master, tasks, is_full, has_only_tasks }] }
    }
}

#[derive(Default)]
struct Reader {
    minions: Vec<MinionRule>,
    master: Vec<MasterRule>,
    tasks: Vec<String>,
    flaws: Vec<Flaw>,
}

impl Reader {
    fn of(list: &[Value], groups: &Nodegroups) -> Self {
        let mut reader = Self::default();
        for source in list.iter().filter(|source| !source.is_null()) {
            reader.rule(source, groups);
        }
        reader
    }

    fn skip<T>(&mut self, what: String, remedy: &'static str) -> Option<T> {
        self.flaws.push(Flaw { what, remedy });
        None
    }

    fn rule(&mut self, source: &Value, groups: &Nodegroups) -> Option<()> {
        let (scope, functions) = match source.as_str() {
            Some(word) if word.starts_with('@') => (word, None),
            Some(_) => ("*", Some(source)),
            None => self.only_entry(source).map(|(scope, functions)| (scope, Some(functions)))?,
        };
        if let Some(name) = scope.strip_prefix(TASK_RULE) {
            return self.task(name, functions);
        }
        let functions = functions.map(|list| self.beneath(scope, list, Self::function));
        if let Some(word) = scope.strip_prefix('@') {
            self.master.push(MasterRule { word: word.into(), functions });
            return Some(());
        }
        match groups.expand(&python::words(scope)).and_then(|words| Matcher::compound(&words)) {
            Ok(matcher) => self.minions.push(MinionRule {
                source: source.clone(),
                is_as_written: true,
                target: (scope != "*").then_some(matcher),
                functions: vec![functions.unwrap_or_default().into()],
            }),
            Err(error) => self.skip(
                format!("the target `{scope}` matches nobody: {error}"),
                "correct the target",
            )?,
        }
        Some(())
    }

    /// The rule is plain text, or a key with nothing beneath it.
    fn task(&mut self, name: &str, beneath: Option<&Value>) -> Option<()> {
        if !is_name(name) {
            return self.skip(format!("`{TASK_RULE}{name}` names no task"), TASK_REMEDY);
        } else if beneath.is_some_and(python::truthy) {
            return self.skip(format!("`{TASK_RULE}{name}` has a list beneath it"), TASK_REMEDY);
        }
        self.tasks.push(name.into());
        Some(())
    }

    fn only_entry<'a>(&mut self, value: &'a Value) -> Option<(&'a str, &'a Value)> {
        match value.as_object().map(|map| (map.len(), map.iter().next())) {
            Some((1, Some((key, inner)))) => Some((key, inner)),
            Some((count, _)) => self.skip(
                format!("`{value}` is a map with {count} keys"),
                "make each key an item of its own, after `- `, and indent what belongs beneath it",
            ),
            None => {
                self.skip(format!("`{value}` is neither text nor a map"), "quote it, or remove it")
            }
        }
    }

    fn beneath<T>(
        &mut self,
        key: &str,
        list: &Value,
        read: fn(&mut Self, &Value) -> Option<T>,
    ) -> Vec<T> {
        if list.is_null() || as_list(list).is_empty() {
            let what = format!("`{key}` has nothing beneath it");
            return self.skip(what, "indent its list, or remove the colon").unwrap_or_default();
        }
        as_list(list).iter().filter_map(|item| read(self, item)).collect()
    }

    fn function(&mut self, source: &Value) -> Option<FunctionRule> {
        let (name, conditions) = match source.as_str() {
            Some(name) => (name, None),
            None => self.only_entry(source).map(|(name, list)| (name, Some(list)))?,
        };
        if name.starts_with(TASK_RULE) {
            return self.skip(format!("`{name}` is beneath another rule"), TASK_REMEDY);
        }
        let pattern = self.pattern(name);
        let conditions = conditions.map(|list| self.beneath(name, list, Self::condition));
        let is_everything = matches!(name, ".*" | "^.*" | ".*$" | "^.*$");
        Some(FunctionRule { name: pattern?, is_everything, conditions })
    }

    fn condition(&mut self, source: &Value) -> Option<Condition> {
        let (args, kwargs) = (source.get("args"), source.get("kwargs"));
        if !(source.is_object()
            && args.is_none_or(Value::is_array)
            && kwargs.is_none_or(Value::is_object))
        {
            return self.skip(
                format!("`{source}` is not a condition on arguments"),
                "write `args` as a list and `kwargs` as a map; functions belong right beneath a target",
            );
        }
        // All patterns are read before failing, so that every flaw is reported.
        let positional: Vec<_> = args
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .map(|value| self.argument(value))
            .collect();
        let keywords: Vec<_> = (kwargs.and_then(Value::as_object).into_iter().flatten())
            .map(|(name, value)| Some((name.clone(), self.argument(value)?)))
            .collect();
        Some(Condition {
            positional: positional.into_iter().collect::<Option<_>>()?,
            keywords: keywords.into_iter().collect::<Option<_>>()?,
        })
    }

    /// `Some(None)` accepts any value.
    fn argument(&mut self, value: &Value) -> Option<Option<PyRegex>> {
        match value {
            Value::Null => Some(None),
            Value::String(text) => self.pattern(text).map(Some),
            _ => self.skip(format!("the pattern `{value}` is not text"), "quote it"),
        }
    }

    fn pattern(&mut self, text: &str) -> Option<PyRegex> {
        PyRegex::new(text).or_else(|| {
            let remedy = match text.starts_with('*') {
                true => "patterns are regular expressions here: write `.*` for `*`",
                false => "correct it, and put `\\` before a bracket that stands for itself",
            };
            self.skip(format!("`{text}` is not a regular expression"), remedy)
        })
    }
}
