//! Shows a state run: failures first, then changes. Times are left out, so that the same run on two
//! minions reads the same, and can be grouped.

use serde_json::Value;

use super::value::add_value;
use super::{Text, Tone};

const SEPARATOR: &str = "_|-";

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Failed,
    WouldChange,
    Changed,
    Unchanged,
}

impl Ending {
    fn of(state: &Value) -> Self {
        match &state["result"] {
            Value::Null => Self::WouldChange,
            Value::Bool(true) if has_content(&state["changes"]) => Self::Changed,
            Value::Bool(true) => Self::Unchanged,
            _ => Self::Failed,
        }
    }

    fn label(self) -> (Tone, &'static str) {
        match self {
            Self::Failed => (Tone::Bad, "failed"),
            Self::WouldChange => (Tone::Doubtful, "would change"),
            Self::Changed => (Tone::Changed, "changed"),
            Self::Unchanged => (Tone::Faint, "unchanged"),
        }
    }
}

fn has_content(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::String(text) => !text.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

fn is_state_run(value: &Value) -> bool {
    let is_state =
        |(key, it): (&String, &Value)| key.contains(SEPARATOR) && it.get("result").is_some();
    value.as_object().is_some_and(|states| !states.is_empty() && states.iter().all(is_state))
}

/// Shows any return: a state run, an orchestration, or a plain value.
pub fn add_return(text: &mut Text, value: &Value, with_unchanged: bool) {
    // An orchestration has its run under the master's id.
    let runs = value["data"].as_object().filter(|_| value["outputter"] == "highstate");
    let run = runs.filter(|runs| runs.len() == 1).and_then(|runs| runs.values().next());
    let value = run.filter(|run| is_state_run(run)).unwrap_or(value);
    let Some(states) = value.as_object().filter(|_| is_state_run(value)) else {
        return add_value(text, 2, value);
    };
    let mut states: Vec<_> = states.iter().map(|(key, it)| (Ending::of(it), key, it)).collect();
    states.sort_by_key(|(ending, _, state)| (*ending, state["__run_num__"].as_u64()));
    for (ending, key, state) in states {
        if with_unchanged || ending != Ending::Unchanged {
            add_state(text, ending, key, state);
        }
    }
}

fn add_state(text: &mut Text, ending: Ending, key: &str, state: &Value) {
    // The key is the module, the id, the name and the function.
    let parts: Vec<_> = key.split(SEPARATOR).collect();
    let (module, function) = (parts[0], parts[parts.len() - 1]);
    let id = state["__id__"].as_str().unwrap_or(parts[1]);
    let name = state["name"].as_str().filter(|name| *name != id && !name.contains('\n'));
    let (tone, label) = ending.label();
    text.spaces(2).add(tone, label).spaces(1).add(Tone::Strong, id);
    text.add(Tone::Faint, format!(" ({module}.{function}"));
    text.add(Tone::Faint, name.map_or(")".into(), |name| format!(" {name})"))).end_line();
    if has_content(&state["comment"]) && ending != Ending::Unchanged {
        add_value(text, 4, &state["comment"]);
    }
    let mut changes = state["changes"].clone();
    if let Some(fields) = changes.as_object_mut().filter(|_| module == "cmd") {
        fields.retain(|name, value| name != "pid" && has_content(value));
    }
    for detail in [&changes, &state["warnings"]].into_iter().filter(|it| has_content(it)) {
        add_value(text, 4, detail);
    }
}
