//! The intersection of an API key's rules and its owner's, as one `external_auth` list. It is only
//! for display: calls are decided by the compiled rules.

use serde_json::{Value, json};

use super::Policy;
use super::rules::{Rules, TASK_RULE, flaws, granted_tasks};
use crate::auth::{Principal, Rights};
use crate::model::{Map, Nodegroups, as_list};
use crate::python::Glob;

/// `@word` rules that grant a right in the gateway, and do not name a Salt module.
const GATEWAY_WORDS: [&str; 2] = ["events", "metrics"];
const HOOKS: &str = "@hooks";
/// Intersecting lists multiplies their rules, and a key can create further keys. Rules past this
/// size are left out of the display, but still apply.
const MAX_BYTES: usize = 256 << 10;

impl Policy {
    /// The user's rules, cut to those of their API key. `None` where the master decides.
    pub fn effective_rules(&self, who: &Principal) -> Option<Vec<Value>> {
        let Rights::Rules { rules, .. } = &who.rights else { return None };
        let Some(key) = who.narrowed_key() else { return Some(rules.clone()) };
        let groups = &self.master.settings().nodegroups;
        let lists: Vec<_> = [rules].into_iter().chain(&key.limits).map(Vec::as_slice).collect();
        let mut both = intersect(&lists, groups);
        // Nearly every login may fire hooks without a rule, so the owner's list need not have one.
        let may_fire_hooks = key.limits.iter().all(|limit| limit.iter().any(|rule| rule == HOOKS))
            && !self.rules(who).is_some_and(|rules| rules.owner_has_only_tasks());
        both.retain(|rule| may_fire_hooks || rule != HOOKS);
        if may_fire_hooks && !both.iter().any(|rule| rule == HOOKS) {
            both.push(HOOKS.into());
        }
        Some(both)
    }
}

/// The rules that allow what all the lists allow. A rule that the other lists fully cover keeps its
/// original form.
fn intersect(lists: &[&[Value]], groups: &Nodegroups) -> Vec<Value> {
    let compiled: Vec<_> = lists.iter().map(|list| Rules::compile(list, groups)).collect();
    let narrowing = lists.iter().zip(&compiled).filter(|(_, rules)| !rules.are_full());
    let narrowing: Vec<_> = narrowing.map(|(list, _)| *list).collect();
    let [first, rest @ ..] = &narrowing[..] else {
        return lists.last().map(|list| list.to_vec()).unwrap_or_default();
    };
    if rest.is_empty() {
        return first.to_vec();
    }
    let mut rules = rest.iter().fold(first.to_vec(), |own, limit| cross_lists(&own, limit));
    // A target that cannot be read matches nobody.
    rules.retain(|rule| {
        entry(rule).is_none_or(|(scope, _)| flaws(&[json!({scope: ["a"]})], groups).is_empty())
    });
    let words =
        GATEWAY_WORDS.iter().filter(|word| compiled.iter().all(|list| list.grant_word(word)));
    rules.extend(words.map(|word| Value::from(format!("@{word}"))));
    let mut tasks = granted_tasks(first);
    tasks.retain(|name| compiled.iter().all(|list| list.grant_task(name)));
    rules.extend(tasks.iter().map(|name| Value::from(format!("{TASK_RULE}{name}"))));
    rules
}

fn cross_lists(own: &[Value], limit: &[Value]) -> Vec<Value> {
    let [own, limit] =
        [own, limit].map(|list| list.iter().filter_map(Rule::read).collect::<Vec<_>>());
    distinct(limit.iter().flat_map(|second| own.iter().filter_map(|first| first.cross(second))))
}

/// Without repeats, and only as many as fit in [`MAX_BYTES`].
fn distinct(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut bytes = 0;
    let fitting = values.take_while(|value| {
        bytes += value.to_string().len();
        bytes <= MAX_BYTES
    });
    fitting.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// The only entry of a map.
fn entry(value: &Value) -> Option<(&str, &Value)> {
    let map = value.as_object().filter(|map| map.len() == 1)?;
    map.iter().next().map(|(key, inner)| (key.as_str(), inner))
}

struct Rule<'a> {
    source: &'a Value,
    /// A target, or `@word`.
    scope: &'a str,
    functions: Vec<Value>,
}

impl<'a> Rule<'a> {
    fn read(source: &'a Value) -> Option<Self> {
        let (scope, functions) = match source.as_str() {
            Some(word) if word.starts_with('@') => (word, vec![".*".into()]),
            Some(_) => ("*", vec![source.clone()]),
            None => entry(source).map(|(scope, list)| (scope, as_list(list).to_vec()))?,
        };
        let is_gateways = scope == HOOKS
            || scope.starts_with(TASK_RULE)
            || scope.strip_prefix('@').is_some_and(|word| GATEWAY_WORDS.contains(&word));
        (!is_gateways).then_some(Self { source, scope, functions })
    }

    /// `@runner` or `@wheel`, however it is spelled.
    fn family(&self) -> Option<&'static str> {
        let singular = self.scope.strip_suffix('s').unwrap_or(self.scope);
        ["@runner", "@wheel"].into_iter().find(|family| *family == singular)
    }

    /// The functions of `@module`, under the names that a rule for a whole family has for them.
    fn qualified_functions(&self) -> Vec<Value> {
        let module = &self.scope[1..];
        let qualify = |name: &str| match name.strip_prefix('^').unwrap_or(name) {
            name if name.contains('|') => format!(r"{module}\.(?:{name})"),
            name => format!(r"{module}\.{name}"),
        };
        let functions = self.functions.iter().filter_map(|function| match function.as_str() {
            Some(name) => Some(qualify(name).into()),
            None => entry(function).map(|(name, conditions)| json!({qualify(name): conditions})),
        });
        functions.collect()
    }

    fn cross(&self, other: &Self) -> Option<Value> {
        let on_master = [self, other].map(|rule| rule.scope.starts_with('@'));
        let (mut first, mut second) = (self.functions.clone(), other.functions.clone());
        let scope = match (on_master, self.family(), other.family()) {
            ([false, false], ..) => cross_targets(self.scope, other.scope)?,
            ([true, true], Some(_), None) => {
                second = other.qualified_functions();
                self.scope.into()
            }
            ([true, true], None, Some(_)) => {
                first = self.qualified_functions();
                other.scope.into()
            }
            ([true, true], Some(one), Some(two)) if one == two => other.scope.into(),
            ([true, true], None, None) if self.scope == other.scope => other.scope.into(),
            _ => return None,
        };
        let pairs = second.iter().flat_map(|two| first.iter().map(move |one| (one, two)));
        let functions = distinct(pairs.filter_map(|(one, two)| cross_functions(one, two)));
        let unchanged = [other, self]
            .into_iter()
            .find(|rule| rule.scope == scope && rule.functions == functions);
        (!functions.is_empty()).then(|| {
            unchanged.map_or_else(|| json!({scope: functions}), |rule| rule.source.clone())
        })
    }
}

fn cross_targets(first: &str, second: &str) -> Option<String> {
    let is_glob = |target: &str| !target.contains(|c: char| c == '@' || c.is_whitespace());
    let is_id = |target: &str| is_glob(target) && !target.contains(['*', '?', '[']);
    for (wide, narrow) in [(first, second), (second, first)] {
        if wide == "*" || wide == narrow {
            return Some(narrow.into());
        } else if is_glob(wide) && is_id(narrow) {
            return Glob::new(wide).matches(narrow).then(|| narrow.into());
        }
    }
    let prefixes =
        [first, second].map(|target| target.strip_suffix('*').filter(|rest| is_id(rest)));
    match prefixes {
        [Some(one), Some(two)] if two.starts_with(one) => Some(second.into()),
        [Some(one), Some(two)] => one.starts_with(two).then(|| first.into()),
        _ => Some(format!("( {first} ) and ( {second} )")),
    }
}

/// Each is a pattern, alone or with conditions on the arguments.
fn cross_functions(first: &Value, second: &Value) -> Option<Value> {
    fn parts(function: &Value) -> Option<(&str, Option<&[Value]>)> {
        match function.as_str() {
            Some(name) => Some((name, None)),
            None => entry(function).map(|(name, conditions)| (name, Some(as_list(conditions)))),
        }
    }
    let (first, second) = (parts(first)?, parts(second)?);
    let name = cross_patterns(first.0, second.0)?;
    let conditions = match (first.1, second.1) {
        (None, None) => return Some(name.into()),
        (Some(only), None) | (None, Some(only)) => only.to_vec(),
        (Some(first), Some(second)) => distinct(
            second.iter().flat_map(|two| first.iter().filter_map(|one| cross_conditions(one, two))),
        ),
    };
    (!conditions.is_empty()).then(|| json!({name: conditions}))
}

fn cross_conditions(first: &Value, second: &Value) -> Option<Value> {
    // Null accepts any value.
    let cross = |one: &Value, two: &Value| match (one, two) {
        (Value::Null, only) | (only, Value::Null) => Some(only.clone()),
        _ => cross_patterns(one.as_str()?, two.as_str()?).map(Value::from),
    };
    let both = [first.as_object()?, second.as_object()?];
    let mut crossed = Map::new();
    let positions = both.iter().filter_map(|one| one.get("args")?.as_array()).map(Vec::len).max();
    if let Some(count) = positions {
        let args = (0..count).map(|at| cross(&first["args"][at], &second["args"][at]));
        crossed.insert("args".into(), args.collect::<Option<_>>()?);
    }
    let names = both.iter().filter_map(|one| one.get("kwargs")?.as_object()).flat_map(Map::keys);
    let kwargs = names
        .map(|name| Some((name.clone(), cross(&first["kwargs"][name], &second["kwargs"][name])?)))
        .collect::<Option<Map>>()?;
    if !kwargs.is_empty() {
        crossed.insert("kwargs".into(), kwargs.into());
    }
    Some(crossed.into())
}

/// A regular expression for the texts that both match from their start; `None` if there is none.
fn cross_patterns(first: &str, second: &str) -> Option<String> {
    if first == second || first == ".*" {
        return Some(second.into());
    } else if second == ".*" {
        return Some(first.into());
    }
    if let Some((one, two)) = PlainPattern::read(first).zip(PlainPattern::read(second)) {
        if one.covers(&two) {
            return Some(second.into());
        } else if two.covers(&one) {
            return Some(first.into());
        } else if one.excludes(&two) || two.excludes(&one) {
            return None;
        }
    }
    // Flags such as `(?i)` are allowed only at the very start, or on a group.
    let grouped = |pattern: &str| {
        let flagged = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        match flagged.filter(|(flags, _)| flags.chars().all(|c| c.is_ascii_lowercase())) {
            Some((flags, rest)) => format!("(?{flags}:{rest})"),
            None => format!("(?:{pattern})"),
        }
    };
    Some(format!("(?={}){}", grouped(first), grouped(second)))
}

/// The common form of pattern: a literal name, in which `.` matches any character, optionally
/// ending in `.*` or `$`.
struct PlainPattern {
    /// `None` is any character.
    characters: Vec<Option<char>>,
    is_whole: bool,
}

impl PlainPattern {
    fn read(pattern: &str) -> Option<Self> {
        let mut rest = pattern.strip_prefix('^').unwrap_or(pattern);
        let mut characters = Vec::new();
        while !matches!(rest, "" | ".*" | "$") {
            let mut chars = rest.chars();
            characters.push(match chars.next()? {
                '.' => None,
                '\\' => Some(chars.next().filter(char::is_ascii_punctuation)?),
                c if c.is_alphanumeric() || "_-/ ".contains(c) => Some(c),
                _ => return None,
            });
            rest = chars.as_str();
        }
        Some(Self { characters, is_whole: rest == "$" })
    }

    fn covers(&self, other: &Self) -> bool {
        let (own, others) = (&self.characters, &other.characters);
        let fits_length = match self.is_whole {
            true => other.is_whole && own.len() == others.len(),
            false => own.len() <= others.len(),
        };
        fits_length && own.iter().zip(others).all(|(one, two)| one.is_none() || one == two)
    }

    fn excludes(&self, other: &Self) -> bool {
        let mut pairs = self.characters.iter().zip(&other.characters);
        (self.is_whole && self.characters.len() < other.characters.len())
            || pairs.any(|(one, two)| one.is_some() && two.is_some() && one != two)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::invariants::nodegroups;
    use crate::model::{Arguments, Family, Invocation, Matcher};

    fn crossed(own: &Value, limit: &Value) -> Vec<Value> {
        intersect(&[as_list(own), as_list(limit)], &nodegroups())
    }

    #[test]
    fn the_narrower_of_two_rules_is_shown_as_it_is_written() {
        let (full, web) = (json!([".*", "@runner", "@wheel"]), json!([{"web*": ["test.*"]}]));
        for (own, limit, shown) in [
            (&full, web.clone(), web.clone()),
            (&web, full.clone(), web.clone()),
            (&web, json!([".*", "@runner"]), web.clone()),
            (&web, json!(["test.ping", "cmd.run"]), json!([{"web*": ["test.ping"]}])),
            (&web, json!([{"web1": ".*"}, {"db*": [".*"]}]), json!([{"web1": ["test.*"]}])),
            (&web, json!(["cmd.run", "@events"]), json!([])),
            (
                &web,
                json!([{"G@os:a": ["test.*"]}]),
                json!([{"( web* ) and ( G@os:a )": ["test.*"]}]),
            ),
            (
                &json!(["@runner", "@events"]),
                json!(["@jobs", "@events"]),
                json!([{"@runner": [r"jobs\..*"]}, "@events"]),
            ),
        ] {
            assert_eq!(Value::from(crossed(own, &limit)), shown, "{own} and {limit}");
        }
    }

    #[test]
    fn a_long_chain_of_keys_does_not_multiply_without_end() {
        let list = |key: usize| {
            [json!({"*": (0..20).map(|name| format!("a{key}|b{name}")).collect::<Value>()})]
        };
        let lists: Vec<_> = (0..10).map(list).collect();
        let lists: Vec<_> = lists.iter().map(|list| &list[..]).collect();
        assert!(Value::from(intersect(&lists, &nodegroups())).to_string().len() <= 2 * MAX_BYTES);
    }

    fn reaches(matcher: &Matcher, id: &str) -> bool {
        match matcher {
            Matcher::Glob(glob, _) => glob.matches(id),
            Matcher::List(ids) => ids.contains(id),
            Matcher::All(parts) => parts.iter().all(|part| reaches(part, id)),
            Matcher::Any(parts) => parts.iter().any(|part| reaches(part, id)),
            _ => unreachable!("the lists below match by id"),
        }
    }

    fn verdicts(rules: &Rules) -> Vec<bool> {
        let mut verdicts =
            vec![rules.grant_word("events"), rules.grant_task("a"), rules.grant_task("b")];
        for function in
            ["test.ping", "test.echo", "cmd.run", "cmd.run_all", "jobs.active", "key.list"]
        {
            for arg in [vec![], vec!["up"], vec!["uptime"], vec!["uptime", "cwd=/tmp"], vec!["id"]]
            {
                let call = Invocation {
                    function: function.into(),
                    arg: arg.into_iter().map(Value::from).collect(),
                };
                verdicts.extend(["web1", "web22", "db1"].map(|id| {
                    let mut admitting = rules.minions.iter().filter(|rule| rule.admits(&call));
                    admitting
                        .any(|rule| rule.target.as_ref().is_none_or(|target| reaches(target, id)))
                }));
                let arguments = Arguments::as_runner_reads(&call.arg);
                verdicts.extend(
                    [Family::Runner, Family::Wheel]
                        .map(|family| rules.admits_function(family, function, Some(&arguments))),
                );
            }
        }
        verdicts
    }

    #[test]
    fn the_rules_that_are_shown_allow_what_is_enforced() {
        let lists = [
            json!([".*", "@runner", "@wheel"]),
            json!([".*", "@jobs", "@events"]),
            json!(["@task:a", {"@task:b": []}]),
            json!(["@task:b", "@runner"]),
            json!([{"web*": ["test.*", "cmd.run$"]}, "@runners"]),
            json!([{"*1": ["test.ping|cmd.*"]}, {"@jobs": ["act.*|list"]}, "@key"]),
            json!([{"L@web1,db1 or web2*": ["(?i)TEST.e"]}, {"@wheel": [r"key\.list"]}]),
            json!([{"web2*": [{"cmd.run": [{"args": ["up"]}, {"args": ["id"]}]}]}, "@events"]),
            json!([{"*": [{"cmd.*": {"args": [".*time"], "kwargs": {"cwd": null}}}]}, {"db1": "test.*"}]),
            json!([{"@runner": [{"jobs.*": [{"args": ["up"]}]}]}, {"N@nosuch": [".*"]}]),
        ];
        let compile = |list: &[Value]| Rules::compile(list, &nodegroups());
        for own in &lists {
            for limit in &lists {
                let enforced = compile(as_list(own)).within(compile(as_list(limit)));
                let shown = crossed(own, limit);
                assert_eq!(
                    verdicts(&compile(&shown)),
                    verdicts(&enforced),
                    "{own} and {limit}: {shown:?}"
                );
            }
        }
    }
}
