//! One user's list from `external_auth`, compiled. What Salt would skip or choke on grants nothing.

use serde_json::Value;

use crate::call::{Arguments, Family, Invocation, Matcher, Nodegroups, PyRegex, python};

pub(super) struct Rules {
    pub minions: Vec<MinionRule>,
    master: Vec<MasterRule>,
}

pub(super) struct MinionRule {
    /// As written, for a syndic's master to apply again.
    pub source: Value,
    /// `None` for every minion.
    pub target: Option<Matcher>,
    functions: Vec<FunctionRule>,
}

/// `@word`, alone or with a list of functions.
struct MasterRule {
    word: String,
    functions: Option<Vec<FunctionRule>>,
}

struct FunctionRule {
    name: PyRegex,
    is_everything: bool,
    /// Any one of them will do; `None` admits all arguments.
    conditions: Option<Vec<Condition>>,
}

/// A pattern of `None` accepts any value, but the value must be there.
struct Condition {
    positional: Vec<Option<PyRegex>>,
    keywords: Vec<(String, Option<PyRegex>)>,
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn only_entry(value: &Value) -> Option<(&String, &Value)> {
    value.as_object().filter(|map| map.len() == 1)?.iter().next()
}

impl Rules {
    pub fn compile(list: &[Value], groups: &Nodegroups) -> Self {
        let mut rules = Self { minions: Vec::new(), master: Vec::new() };
        for source in list {
            let (scope, functions) = match (source.as_str(), only_entry(source)) {
                (Some(word), _) if word.starts_with('@') => (word, None),
                (Some(_), _) => ("*", Some(source)),
                (_, Some((scope, functions))) => (scope.as_str(), Some(functions)),
                _ => continue,
            };
            let functions = functions
                .map(|list| as_list(list).iter().filter_map(FunctionRule::compile).collect());
            if let Some(word) = scope.strip_prefix('@') {
                rules.master.push(MasterRule { word: word.into(), functions });
                continue;
            }
            let words: Vec<_> = scope.split_whitespace().map(String::from).collect();
            if let Ok(matcher) = groups.expand(&words).and_then(|words| Matcher::compound(&words)) {
                let target = (scope != "*").then_some(matcher);
                rules.minions.push(MinionRule {
                    source: source.clone(),
                    target,
                    functions: functions.unwrap_or_default(),
                });
            }
        }
        rules
    }

    pub fn are_full(&self) -> bool {
        let all_of = |functions: &[FunctionRule]| {
            functions.iter().any(|rule| rule.is_everything && rule.conditions.is_none())
        };
        let whole_family = |family| {
            self.master
                .iter()
                .any(|rule| rule.is_family(family) && rule.functions.as_deref().is_none_or(all_of))
        };
        self.minions.iter().any(|rule| rule.target.is_none() && all_of(&rule.functions))
            && whole_family(Family::Runner)
            && whole_family(Family::Wheel)
    }

    /// Whether the list holds exactly `@word`.
    pub fn has_word(&self, word: &str) -> bool {
        self.master.iter().any(|rule| rule.word == word && rule.functions.is_none())
    }

    /// Whether some arguments could make this runner or wheel call pass.
    pub fn names_function(&self, family: Family, function: &str) -> bool {
        self.any_function_rule(family, function, |_| true)
    }

    /// With no `arguments`, only a rule without conditions will do.
    pub fn admits_function(
        &self,
        family: Family,
        function: &str,
        arguments: Option<&Arguments>,
    ) -> bool {
        self.any_function_rule(family, function, |rule| {
            arguments.map_or(rule.conditions.is_none(), |arguments| rule.admits(&[arguments]))
        })
    }

    fn any_function_rule(
        &self,
        family: Family,
        function: &str,
        test: impl Fn(&FunctionRule) -> bool,
    ) -> bool {
        let Some((module, short)) =
            function.split_once('.').filter(|(_, short)| !short.contains('.'))
        else {
            return false;
        };
        self.master.iter().any(|rule| {
            let names = [(rule.word == module, short), (rule.is_family(family), function)];
            names.into_iter().filter(|(applies, _)| *applies).any(|(_, name)| {
                rule.functions
                    .as_ref()
                    .is_none_or(|list| list.iter().any(|one| one.name.admits(name) && test(one)))
            })
        })
    }
}

impl MasterRule {
    fn is_family(&self, family: Family) -> bool {
        self.word.strip_prefix(family.name()).is_some_and(|rest| matches!(rest, "" | "s"))
    }
}

impl MinionRule {
    /// Whether it admits the function and its arguments, wherever they are to run.
    pub fn admits(&self, invocation: &Invocation) -> bool {
        self.functions.iter().filter(|rule| rule.name.admits(&invocation.function)).any(|rule| {
            // `test=True` is a position to Salt's checker, and a keyword to the minion.
            let readings = || {
                [
                    Arguments::as_checker_reads(&invocation.arg),
                    Arguments::as_minion_reads(&invocation.arg),
                ]
            };
            rule.conditions.is_none() || rule.admits(&readings().each_ref())
        })
    }

    /// Whether some arguments could make it admit the function.
    pub fn names(&self, function: &str) -> bool {
        self.functions.iter().any(|rule| rule.name.admits(function))
    }

    pub fn grants_anything(&self) -> bool {
        !self.functions.is_empty()
    }
}

impl FunctionRule {
    fn compile(source: &Value) -> Option<Self> {
        let (name, conditions) = match source.as_str() {
            Some(name) => (name, None),
            None => only_entry(source).map(|(name, list)| (name.as_str(), Some(as_list(list))))?,
        };
        Some(Self {
            name: PyRegex::new(name)?,
            is_everything: matches!(name, ".*" | "^.*" | ".*$" | "^.*$"),
            conditions: conditions.map(|list| list.iter().filter_map(Condition::compile).collect()),
        })
    }

    fn admits(&self, readings: &[&Arguments]) -> bool {
        let holds =
            |condition: &Condition| readings.iter().all(|arguments| condition.holds(arguments));
        self.conditions.as_ref().is_none_or(|conditions| conditions.iter().any(holds))
    }
}

impl Condition {
    /// `None` if it can never hold.
    fn compile(source: &Value) -> Option<Self> {
        let pattern = |value: &Value| match value {
            Value::Null => Some(None),
            other => PyRegex::new(other.as_str()?).map(Some),
        };
        let source = source.as_object()?;
        let positional = match source.get("args") {
            Some(list) => list.as_array()?.iter().map(pattern).collect::<Option<_>>()?,
            None => Vec::new(),
        };
        let keywords = match source.get("kwargs") {
            Some(map) => map
                .as_object()?
                .iter()
                .map(|(name, value)| Some((name.clone(), pattern(value)?)))
                .collect::<Option<_>>()?,
            None => Vec::new(),
        };
        Some(Self { positional, keywords })
    }

    fn holds(&self, arguments: &Arguments) -> bool {
        let fits = |pattern: &Option<PyRegex>, value: Option<&Value>| {
            value.is_some_and(|value| {
                pattern.as_ref().is_none_or(|pattern| pattern.admits(&python::text(value)))
            })
        };
        self.positional
            .iter()
            .enumerate()
            .all(|(at, pattern)| fits(pattern, arguments.positional.get(at)))
            && self
                .keywords
                .iter()
                .all(|(name, pattern)| fits(pattern, arguments.keywords.get(name)))
    }
}
