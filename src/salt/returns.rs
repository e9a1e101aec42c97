//! A minion's return, as the bus and the job cache each have it.

use serde_json::Value;

use super::wire::markers::TRIMMED;
use crate::model::{Map, STATE_KEY_SEPARATOR};

/// What the job cache keeps of a return.
const STORED: [&str; 3] = ["return", "retcode", "success"];
/// The master writes these into the states of a failed run after it has fired the return, and
/// before it stores it.
const ADDED_TO_STATES: [&str; 8] =
    ["retcode", "_stamp", "jid", "id", "success", "return", "fun", "user"];

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Agreement {
    Same,
    /// The same, but for values that the master cut out of the event.
    Trimmed,
    Different,
}

/// Whether Salt cut the value down to `max_event_size`.
pub(crate) fn is_trimmed(value: &Value) -> bool {
    value == TRIMMED || value.as_object().is_some_and(|map| map.values().any(is_trimmed))
}

/// Whether this is a state run, or what Salt has left of one, in which a state failed.
pub(crate) fn has_failed_state(value: &Value) -> bool {
    let mut states = value.as_object().into_iter().flatten();
    states.any(|(key, state)| state["result"] == false && key.contains(STATE_KEY_SEPARATOR))
}

/// Whether this is what a state function returns in place of a run: text or a list if its states do
/// not render, or the note that highstates are disabled, whose `result` is text.
pub(crate) fn is_state_error(value: &Value) -> bool {
    (value.is_string() && value != TRIMMED)
        || value.as_array().is_some_and(|it| !it.is_empty())
        || value["result"] == "False"
}

/// The state run in what an orchestration returned, which has it under the master's id.
pub(crate) fn orchestration_run(value: &Value) -> Option<&Value> {
    let by_master = if value.get("outputter").is_some() { &value["data"] } else { value };
    by_master.as_object()?.values().next()
}

/// Whether this only says that a state run was queued. A minion keeps that to itself, unless the
/// run is one of a list of functions.
pub(crate) fn is_queue_notice(value: &Value) -> bool {
    let is_notice = |value: &Value| value["__no_return__"] == true && value["queued"] == true;
    match value {
        Value::Object(by_function) => by_function.values().any(is_notice),
        Value::Array(in_order) => in_order.iter().any(is_notice),
        _ => false,
    }
}

/// Whether a stored return says how the job went. Some returners keep only the value.
pub(crate) fn has_verdict(cached: &Value) -> bool {
    cached.get("retcode").is_some() || cached.get("success").is_some()
}

/// Takes out of a cached value what the master added to its failed states after firing it.
pub(crate) fn remove_additions(value: &mut Value) {
    let states = value.as_object_mut().into_iter().flat_map(Map::values_mut);
    for state in states.filter(|state| state["result"] == false).filter_map(Value::as_object_mut) {
        state.retain(|name, _| !ADDED_TO_STATES.contains(&name.as_str()));
    }
}

/// A returner's entry in the shape of the local job cache's. Some give the value alone, and some
/// the minion's whole message as the value.
pub(crate) fn from_returner(mut entry: Value) -> Value {
    let is_message =
        |value: &Value| ["id", "jid", "return"].iter().all(|it| value.get(it).is_some());
    if entry.get("return").is_none() {
        Map::from_iter([("return".to_owned(), entry)]).into()
    } else if !has_verdict(&entry) && is_message(&entry["return"]) {
        entry["return"].take()
    } else {
        entry
    }
}

pub(crate) fn compare(event: &Value, cached: &Value) -> Agreement {
    let stored = STORED.iter().filter(|field| has_verdict(cached) || **field == "return");
    worst(stored.map(|field| compare_values(&event[field], &cached[field])))
}

/// The event with the cached return in place of its own. Only the event says what was called.
pub(crate) fn overlay(event: &Value, mut cached: Value) -> Value {
    let is_replaced =
        |name: &str| name == "return" || (has_verdict(&cached) && STORED.contains(&name));
    let fields = event.as_object().into_iter().flatten().filter(|(name, _)| !is_replaced(name));
    let mut whole: Map = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    for field in STORED {
        whole.extend(cached.get_mut(field).map(|value| (field.to_owned(), value.take())));
    }
    whole.into()
}

fn worst(parts: impl Iterator<Item = Agreement>) -> Agreement {
    parts.max().unwrap_or(Agreement::Same)
}

fn compare_values(event: &Value, cached: &Value) -> Agreement {
    match (event, cached) {
        (Value::Object(event), Value::Object(cached)) => {
            let is_state = event.contains_key("result") && cached.contains_key("result");
            let counts = |name: &&String| !(is_state && ADDED_TO_STATES.contains(&name.as_str()));
            if cached.keys().filter(counts).count() != event.keys().filter(counts).count() {
                return Agreement::Different;
            }
            worst(event.iter().filter(|(name, _)| counts(name)).map(|(name, value)| {
                cached.get(name).map_or(Agreement::Different, |other| compare_values(value, other))
            }))
        }
        (Value::Array(event), Value::Array(cached)) if event.len() == cached.len() => {
            worst(event.iter().zip(cached).map(|(one, other)| compare_values(one, other)))
        }
        _ if event == cached => Agreement::Same,
        _ if event == TRIMMED => Agreement::Trimmed,
        _ => Agreement::Different,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(state: Value, retcode: i64) -> Value {
        json!({"return": {"file_|-a_|-a_|-managed": state}, "retcode": retcode, "success": true})
    }

    #[test]
    fn what_the_master_adds_to_a_failed_run_is_no_difference() {
        let event = run(json!({"result": false, "comment": "no"}), 2);
        let added =
            json!({"result": false, "comment": "no", "retcode": 2, "id": "web1", "_stamp": ""});
        assert_eq!(compare(&event, &run(added, 2)), Agreement::Same);
    }

    #[test]
    fn any_other_change_is_one() {
        let cached = run(json!({"result": false, "comment": "no"}), 2);
        for event in [
            run(json!({"result": true, "comment": "no"}), 2),
            run(json!({"result": false, "comment": "no"}), 0),
            run(json!({"result": false}), 2),
            run(json!({"result": false, "remark": "no"}), 2),
            run(json!({"result": false, "comment": "no", "changes": {}}), 2),
            run(json!({"result": false, "comment": TRIMMED}), 0),
            json!({"return": cached["return"]}),
        ] {
            assert_eq!(compare(&event, &cached), Agreement::Different, "{event}");
        }
        let [event, cached] = ["a", "b"].map(|user| json!({"return": {"user": user}}));
        assert_eq!(compare(&event, &cached), Agreement::Different);
    }

    #[test]
    fn a_trimmed_event_is_completed_and_keeps_its_call() {
        let cached = run(json!({"result": true, "comment": "long"}), 0);
        let mut event = run(json!({"result": true, "comment": TRIMMED}), 0);
        event["fun"] = "state.apply".into();
        assert_eq!(compare(&event, &cached), Agreement::Trimmed);
        let whole = overlay(&event, cached.clone());
        assert_eq!((&whole["return"], &whole["fun"]), (&cached["return"], &event["fun"]));
    }

    #[test]
    fn each_returners_shape_is_read() {
        let message = json!({"id": "web1", "jid": "1", "return": "no", "retcode": 2});
        assert_eq!(from_returner(message.clone()), message);
        assert_eq!(from_returner(json!({"return": message})), message);
        assert_eq!(from_returner(json!("no")), json!({"return": "no"}));
        let runner = json!({"return": {"fun": "runner.test.arg", "jid": "1", "return": 1}});
        assert_eq!(from_returner(runner.clone()), runner);
    }

    #[test]
    fn a_cache_that_keeps_only_the_value_leaves_the_verdict_to_the_event() {
        let event = json!({"return": TRIMMED, "retcode": 3});
        let cached = json!({"return": "long"});
        assert_eq!(compare(&event, &cached), Agreement::Trimmed);
        assert_eq!(overlay(&event, cached), json!({"return": "long", "retcode": 3}));
    }
}
