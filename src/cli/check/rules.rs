//! Finds the parts of an `external_auth` rule that Salt and the gateway both pass over in silence.

use serde_json::Value;

use crate::call::{Matcher, Nodegroups, PyRegex};

/// What is wrong, and the remedy.
type Flaw = (String, &'static str);

pub(super) fn flaws(rule: &Value, groups: &Nodegroups) -> Vec<Flaw> {
    match rule {
        Value::Null => Vec::new(),
        Value::String(word) if word.starts_with('@') => Vec::new(),
        Value::String(_) => pattern(rule).into_iter().collect(),
        _ => with_only_entry(rule, |scope, functions| {
            let words: Vec<_> = scope.split_whitespace().map(String::from).collect();
            let target = groups.expand(&words).and_then(|words| Matcher::compound(&words));
            let of_target = target.err().filter(|_| !scope.starts_with('@')).map(|error| {
                (format!("the target `{scope}` matches nobody: {error}"), "correct the target")
            });
            of_target.into_iter().chain(beneath(scope, functions, function)).collect()
        }),
    }
}

fn with_only_entry(value: &Value, judge: impl FnOnce(&str, &Value) -> Vec<Flaw>) -> Vec<Flaw> {
    match value.as_object().map(|map| (map.len(), map.iter().next())) {
        Some((1, Some((key, inner)))) => judge(key, inner),
        Some((count, _)) => vec![(
            format!("`{value}` is a map with {count} keys"),
            "make each key an item of its own, after `- `, and indent what belongs beneath it",
        )],
        None => vec![(format!("`{value}` is neither text nor a map"), "quote it, or remove it")],
    }
}

/// The flaws of a key's list, for which one item may stand.
fn beneath(key: &str, list: &Value, judge: fn(&Value) -> Vec<Flaw>) -> Vec<Flaw> {
    match list {
        Value::Array(items) if !items.is_empty() => items.iter().flat_map(judge).collect(),
        Value::Array(_) | Value::Null => {
            vec![(
                format!("`{key}` has nothing beneath it"),
                "indent its list, or remove the colon",
            )]
        }
        single => judge(single),
    }
}

fn function(rule: &Value) -> Vec<Flaw> {
    if rule.is_string() {
        return pattern(rule).into_iter().collect();
    }
    with_only_entry(rule, |name, conditions| {
        pattern(&name.into()).into_iter().chain(beneath(name, conditions, condition)).collect()
    })
}

fn condition(condition: &Value) -> Vec<Flaw> {
    let (args, kwargs) = (condition.get("args"), condition.get("kwargs"));
    if !(condition.is_object()
        && args.is_none_or(Value::is_array)
        && kwargs.is_none_or(Value::is_object))
    {
        return vec![(
            format!("`{condition}` is no condition on arguments"),
            "write `args` as a list and `kwargs` as a map; functions belong right beneath a target",
        )];
    }
    let positional = args.and_then(Value::as_array).into_iter().flatten();
    let named = kwargs.and_then(Value::as_object).into_iter().flat_map(|map| map.values());
    positional.chain(named).filter(|value| !value.is_null()).filter_map(pattern).collect()
}

fn pattern(value: &Value) -> Option<Flaw> {
    match value.as_str() {
        None => Some((format!("the pattern `{value}` is not text"), "quote it")),
        Some(text) => PyRegex::new(text).is_none().then(|| {
            let remedy = match text.starts_with('*') {
                true => "patterns are regular expressions here: write `.*` for `*`",
                false => "correct it, and put `\\` before a bracket that stands for itself",
            };
            (format!("`{text}` is not a regular expression"), remedy)
        }),
    }
}
