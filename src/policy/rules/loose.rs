//! Says what a rule on arguments admits besides what it shows. Such rules keep Salt's meaning.

use serde_json::Value;

use crate::model::{as_list, runs_states};
use crate::python::PyRegex;

const REMEDY: &str = "To allow one call and nothing else, define a task and grant `@task:NAME`";

/// A sentence for each function that the list admits only with certain arguments.
pub(crate) fn loose_argument_rules(list: &[Value]) -> Vec<String> {
    let beneath = list.iter().filter_map(Value::as_object).flat_map(|rule| rule.values());
    let conditional = beneath.flat_map(as_list).filter_map(Value::as_object).flatten();
    let mut sentences: Vec<_> =
        conditional.filter_map(|(function, conditions)| describe(function, conditions)).collect();
    sentences.dedup();
    sentences
}

fn describe(function: &str, conditions: &Value) -> Option<String> {
    let conditions: Vec<_> = as_list(conditions).iter().filter(|it| it.is_object()).collect();
    let checks_nothing = |it: &&Value| it.get("args").or(it.get("kwargs")).is_none();
    let mut parts = Vec::new();
    if conditions.is_empty() {
        return None;
    } else if conditions.iter().any(checks_nothing) {
        parts.push("a condition without `args` or `kwargs` admits any arguments".into());
    } else {
        let patterns = conditions.iter().flat_map(|condition| {
            let keywords = condition["kwargs"].as_object().into_iter().flat_map(|it| it.values());
            as_list(&condition["args"]).iter().chain(keywords).filter_map(Value::as_str)
        });
        parts.extend(patterns.filter(|it| PyRegex::admits_longer_text(it)).map(prefix_sentence));
        parts.dedup();
        let name = function.trim_matches(['^', '$']).replace('\\', "");
        parts.push(match runs_states(&name) || name.starts_with("state.*") {
            true => "any other argument is let through, such as `mock=True`, `saltenv` and `localconfig`",
            false => "any other argument is let through",
        }.into());
    }
    let function = function.escape_debug().to_string().replace(r"\\", r"\");
    Some(format!(
        "the rule for `{function}` admits more than it seems to: {}. {REMEDY}",
        parts.join("; ")
    ))
}

fn prefix_sentence(pattern: &str) -> String {
    let is_literal = pattern.chars().all(|c| c.is_alphanumeric() || "_-/. ".contains(c));
    let example = if is_literal { format!(", such as `{pattern},other`") } else { String::new() };
    let pattern = pattern.replace(char::is_control, " ");
    format!("`{pattern}` also admits any text that begins with a match{example}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn warning(function: &str, condition: Value) -> String {
        loose_argument_rules(&[json!({"web*": [{function: condition}]})]).concat()
    }

    #[test]
    fn a_pattern_that_is_open_at_its_end_is_named() {
        for (pattern, is_named) in [
            ("app", true),
            ("app|db$", true),
            (r"app\$", true),
            ("[a-z]+", true),
            ("app$", false),
            (r"(app|db)\Z", false),
            ("app$|db$", false),
            ("app.*", false),
        ] {
            let text = warning("cmd.run", json!({"args": [null, pattern]}));
            assert_eq!(text.contains(&format!("`{pattern}` also admits")), is_named, "{text}");
            assert!(text.contains("any other argument") && text.contains("@task:NAME"), "{text}");
        }
    }

    #[test]
    fn each_kind_of_looseness_has_its_words() {
        let text = warning("state.apply", json!([{"kwargs": {"mods": "app"}}]));
        assert!(text.contains("`app,other`") && text.contains("`mock=True`"), "{text}");
        assert!(warning("cmd.run", json!({"arg": ["id$"]})).contains("admits any arguments"));
        let plain = json!([".*", "@task:a", {"web*": ["test.*"]}, {"@jobs": ["active"]}]);
        assert_eq!(loose_argument_rules(as_list(&plain)), [""; 0]);
    }
}
