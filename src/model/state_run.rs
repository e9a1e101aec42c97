//! The return of a state run: a map from each state's key to its result.

use serde_json::Value;

use super::StateCounts;
use crate::python;

/// The keyword that makes a minion fire an event after each state.
pub(crate) const STATE_EVENTS: &str = "state_events";

/// Separates the module, id, name and function in a state's key.
pub(crate) const STATE_KEY_SEPARATOR: &str = "_|-";

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StateResult {
    Unchanged,
    Changed,
    WouldChange,
    Failed,
}

pub(super) struct State<'a> {
    pub key: &'a str,
    pub result: StateResult,
    pub fields: &'a Value,
}

/// A state's comment for those who may not see its name, where the two differ. That of a `cmd`
/// state quotes the name, which is the whole command line.
pub(crate) fn comment_without_name(state: &Value) -> Option<String> {
    let (name, comment) = state["name"].as_str().zip(state["comment"].as_str())?;
    (state["__id__"] != name).then(|| comment.replace(&format!("Command \"{name}\""), "Command"))
}

pub(crate) struct StateRun<'a> {
    states: Vec<State<'a>>,
}

impl<'a> StateRun<'a> {
    /// `None` for any other return, such as the list or text of a render error.
    pub fn parse(value: &'a Value) -> Option<Self> {
        let states = value.as_object()?.iter().map(|(key, fields)| {
            let result = match fields.get("result").filter(|_| key.contains(STATE_KEY_SEPARATOR))? {
                Value::Null => StateResult::WouldChange,
                result if !python::truthy(result) => StateResult::Failed,
                _ if python::truthy(&fields["changes"]) => StateResult::Changed,
                _ => StateResult::Unchanged,
            };
            Some(State { key, result, fields })
        });
        let states: Vec<_> = states.collect::<Option<_>>()?;
        (!states.is_empty()).then_some(Self { states })
    }

    pub(super) fn states(&self) -> &[State<'a>] {
        &self.states
    }

    pub fn counts(&self) -> StateCounts {
        let count = |result| self.states.iter().filter(|it| it.result == result).count() as u32;
        StateCounts {
            total: self.states.len() as u32,
            failed: count(StateResult::Failed),
            changed: count(StateResult::Changed),
            would_change: count(StateResult::WouldChange),
        }
    }

    /// The run without its unchanged states.
    pub fn thinned(&self) -> Value {
        let kept = self.states.iter().filter(|state| state.result != StateResult::Unchanged);
        kept.map(|state| (state.key, state.fields.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_state_counts_once_and_only_the_unchanged_are_thinned_out() {
        let kept = json!({
            "a_|-1_|-1_|-f": {"result": false, "changes": {"pid": 1}},
            "a_|-2_|-2_|-f": {"result": true, "changes": {"diff": "x"}},
            "a_|-3_|-3_|-f": {"result": null, "changes": {}},
        });
        let mut value = kept.clone();
        value["a_|-4_|-4_|-f"] = json!({"result": true, "changes": {}});
        value["a_|-5_|-5_|-f"] = json!({"result": true});
        let run = StateRun::parse(&value).unwrap();
        assert_eq!(run.counts(), StateCounts { total: 5, failed: 1, changed: 1, would_change: 1 });
        assert_eq!(run.thinned(), kept);
    }

    #[test]
    fn other_returns_are_no_state_run() {
        let others = json!([
            ["Rendering SLS 'base:app' failed"], "already running", {}, null,
            {"nginx": {"result": true}},
            {"a_|-1_|-1_|-f": {"state": "a"}},
            {"a_|-1_|-1_|-f": {"result": true}, "note": "thinning would lose this"},
        ]);
        for value in others.as_array().unwrap() {
            assert!(StateRun::parse(value).is_none(), "{value}");
        }
    }
}
