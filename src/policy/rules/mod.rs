//! One user's list from `external_auth`, compiled.

mod loose;
mod reading;

use std::sync::Arc;

pub(crate) use loose::loose_argument_rules;
pub(crate) use reading::{TASK_RULE, flaws, granted_tasks};
use serde_json::Value;

use crate::model::{Arguments, Family, Invocation, Matcher};
use crate::python::{self, PyRegex};

pub(super) struct Rules {
    pub minions: Vec<MinionRule>,
    /// The user's own, then those of an API key. Each of them must admit a call on the master.
    lists: Vec<List>,
}

struct List {
    master: Vec<MasterRule>,
    /// Apart from `master`, so that `@task:NAME` is never taken for the name of a runner module.
    tasks: Vec<String>,
    is_full: bool,
    has_only_tasks: bool,
}

#[derive(Clone)]
pub(super) struct MinionRule {
    /// The rule as written. For an intersection of two rules, the narrower one, or else the key's.
    pub source: Value,
    /// Whether `source` expresses the whole rule, so that a syndic's master can apply it too.
    pub is_as_written: bool,
    /// `None` for every minion.
    pub target: Option<Matcher>,
    /// One list for each rule in the intersection. Each must admit the function.
    functions: Vec<Arc<Vec<FunctionRule>>>,
}

/// `@word`, alone or with a list of functions.
struct MasterRule {
    word: String,
    functions: Option<Vec<FunctionRule>>,
}

#[derive(Clone)]
struct FunctionRule {
    name: PyRegex,
    is_everything: bool,
    /// Any one of them will do; `None` admits all arguments.
    conditions: Option<Vec<Condition>>,
}

/// A pattern of `None` accepts any value, but the value must be there.
#[derive(Clone)]
struct Condition {
    positional: Vec<Option<PyRegex>>,
    keywords: Vec<(String, Option<PyRegex>)>,
}

impl Rules {
    /// The intersection of these rules and `limit`.
    pub fn within(mut self, limit: Self) -> Self {
        let crossed =
            self.minions.iter().flat_map(|own| limit.minions.iter().map(|other| own.within(other)));
        self.minions = crossed.collect();
        self.lists.extend(limit.lists);
        self
    }

    /// Without the functions that it admits only with certain arguments.
    pub fn without_conditional_functions(mut self) -> Self {
        for functions in self.function_lists() {
            functions.retain(|function| function.conditions.is_none());
        }
        self
    }

    /// With regexes that give up, and so admit nothing, after backtracking this often.
    pub fn limiting_steps(mut self, steps: usize) -> Self {
        for target in self.minions.iter_mut().filter_map(|rule| rule.target.as_mut()) {
            target.each_word_mut(&mut |word| {
                if let Matcher::Regex(regex) = word {
                    regex.limit_steps(steps);
                }
            });
        }
        for function in self.function_lists().flatten() {
            let conditions = function.conditions.iter_mut().flatten();
            let arguments = conditions.flat_map(|Condition { positional, keywords }| {
                positional.iter_mut().chain(keywords.iter_mut().map(|(_, pattern)| pattern))
            });
            for regex in arguments.flatten().chain([&mut function.name]) {
                regex.limit_steps(steps);
            }
        }
        self
    }

    fn function_lists(&mut self) -> impl Iterator<Item = &mut Vec<FunctionRule>> {
        let on_minions = self.minions.iter_mut().flat_map(|rule| &mut rule.functions);
        let on_master = self.lists.iter_mut().flat_map(|list| &mut list.master);
        on_minions.map(Arc::make_mut).chain(on_master.filter_map(|rule| rule.functions.as_mut()))
    }

    pub fn are_full(&self) -> bool {
        self.lists.iter().all(|list| list.is_full)
    }

    /// Whether the rules grant anything besides `@events`, `@hooks` and `@metrics`.
    pub fn grant_any_call(&self) -> bool {
        let is_call = |rule: &MasterRule| !matches!(&*rule.word, "events" | "hooks" | "metrics");
        self.minions.iter().any(MinionRule::grants_anything)
            || self.lists.iter().all(|list| list.master.iter().any(is_call))
    }

    /// Whether the rules hold `@task:NAME`, or full rights.
    pub fn grant_task(&self, name: &str) -> bool {
        self.lists.iter().all(|list| list.is_full || list.tasks.iter().any(|task| task == name))
    }

    /// Whether the user's own list, or that of an API key, has tasks and nothing else.
    pub fn are_only_tasks(&self) -> bool {
        self.lists.iter().any(|list| list.has_only_tasks)
    }

    pub fn owner_has_only_tasks(&self) -> bool {
        self.lists.first().is_some_and(|list| list.has_only_tasks)
    }

    /// Whether the rules hold exactly `@word`, or full rights.
    pub fn grant_word(&self, word: &str) -> bool {
        let is_word = |rule: &MasterRule| rule.word == word && rule.functions.is_none();
        self.lists.iter().all(|list| list.is_full || list.master.iter().any(is_word))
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
        let admits = |rule: &MasterRule| {
            let names = [(rule.word == module, short), (rule.is_family(family), function)];
            names.into_iter().filter(|(applies, _)| *applies).any(|(_, name)| {
                rule.functions
                    .as_ref()
                    .is_none_or(|list| list.iter().any(|one| one.name.admits(name) && test(one)))
            })
        };
        self.lists.iter().all(|list| list.master.iter().any(admits))
    }
}

fn admit_everything(functions: &[FunctionRule]) -> bool {
    functions.iter().any(|rule| rule.is_everything && rule.conditions.is_none())
}

impl MasterRule {
    fn is_family(&self, family: Family) -> bool {
        self.word.strip_prefix(family.name()).is_some_and(|rest| matches!(rest, "" | "s"))
    }
}

impl MinionRule {
    /// Whether it admits the function and its arguments, wherever they are to run.
    pub fn admits(&self, invocation: &Invocation) -> bool {
        self.has_in_each(|rule| {
            // `test=True` is a position to Salt's checker, and a keyword to the minion.
            let readings = || {
                [
                    Arguments::as_checker_reads(&invocation.arg),
                    Arguments::as_minion_reads(&invocation.arg),
                ]
            };
            rule.name.admits(&invocation.function)
                && (rule.conditions.is_none() || rule.admits(&readings().each_ref()))
        })
    }

    /// Whether some arguments could make it admit the function.
    pub fn names(&self, function: &str) -> bool {
        self.has_in_each(|rule| rule.name.admits(function))
    }

    pub fn grants_anything(&self) -> bool {
        self.has_in_each(|_| true)
    }

    fn has_in_each(&self, test: impl Fn(&FunctionRule) -> bool) -> bool {
        self.functions.iter().all(|list| list.iter().any(&test))
    }

    fn is_everything(&self) -> bool {
        self.target.is_none() && self.functions.iter().all(|list| admit_everything(list))
    }

    fn within(&self, limit: &Self) -> Self {
        if self.is_everything() {
            return limit.clone();
        } else if limit.is_everything() {
            return self.clone();
        }
        let target = match (self.target.clone(), limit.target.clone()) {
            (Some(own), Some(other)) => Some(Matcher::All(vec![own, other])),
            (own, other) => own.or(other),
        };
        let functions = [self.functions.as_slice(), &limit.functions].concat();
        Self { source: limit.source.clone(), is_as_written: false, target, functions }
    }
}

impl FunctionRule {
    fn admits(&self, readings: &[&Arguments]) -> bool {
        let holds =
            |condition: &Condition| readings.iter().all(|arguments| condition.holds(arguments));
        self.conditions.as_ref().is_none_or(|conditions| conditions.iter().any(holds))
    }
}

impl Condition {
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
