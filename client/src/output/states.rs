//! Shows a state run: failures first, then changes. Times are left out, so that the same run on two
//! minions reads the same, and can be grouped.

use saltgate_api::Map;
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

/// Shows any return: a state run, the runs of several minions, or a plain value.
pub fn add_return(text: &mut Text, indent: usize, value: &Value, with_unchanged: bool) {
    if let Some(runs) = runs_by_minion(value) {
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_cached_key(|(_, run)| worst_of(run));
        for (minion, run) in runs {
            text.spaces(indent).add(Tone::Strong, format!("{minion}:")).end_line();
            add_return(text, indent + 2, run, with_unchanged);
        }
        return;
    }
    let Some(states) = value.as_object().filter(|_| is_state_run(value)) else {
        return add_value(text, indent, value);
    };
    let mut states: Vec<_> = states.iter().map(|(key, it)| (Ending::of(it), key, it)).collect();
    states.sort_by_key(|(ending, _, state)| (*ending, state["__run_num__"].as_u64()));
    for (ending, key, state) in states {
        if with_unchanged || ending != Ending::Unchanged {
            add_state(text, indent, key, state, with_unchanged);
        }
    }
}

/// As an orchestration, one of its steps, or `jobs.lookup_jid` gives them.
fn runs_by_minion(value: &Value) -> Option<&Map> {
    match (value["outputter"].as_str(), value["out"].as_str()) {
        (Some("highstate"), _) => value["data"].as_object(),
        (_, Some("highstate")) => value["ret"].as_object(),
        _ => value.as_object().filter(|runs| runs.values().any(is_state_run)),
    }
}

/// What is no state run in such a place is an error, such as one of rendering.
fn worst_of(run: &Value) -> Ending {
    let states = run.as_object().filter(|_| is_state_run(run));
    states.and_then(|states| states.values().map(Ending::of).min()).unwrap_or(Ending::Failed)
}

fn add_state(text: &mut Text, indent: usize, key: &str, state: &Value, with_unchanged: bool) {
    let ending = Ending::of(state);
    // The key is the module, the id, the name and the function.
    let parts: Vec<_> = key.split(SEPARATOR).collect();
    let (module, function) = (parts[0], parts[parts.len() - 1]);
    let id = state["__id__"].as_str().unwrap_or(parts[1]);
    let name = state["name"].as_str().filter(|name| *name != id && !name.contains('\n'));
    let (tone, label) = ending.label();
    text.spaces(indent).add(tone, label).spaces(1).add(Tone::Strong, id);
    text.add(Tone::Faint, format!(" ({module}.{function}"));
    text.add(Tone::Faint, name.map_or(")".into(), |name| format!(" {name})"))).end_line();
    if has_content(&state["comment"]) && ending != Ending::Unchanged {
        add_value(text, indent + 2, &state["comment"]);
    }
    let mut changes = state["changes"].clone();
    if let Some(fields) = changes.as_object_mut().filter(|_| module == "cmd") {
        fields.retain(|name, value| name != "pid" && has_content(value));
    }
    for detail in [&changes, &state["warnings"]].into_iter().filter(|it| has_content(it)) {
        add_return(text, indent + 2, detail, with_unchanged);
    }
}
