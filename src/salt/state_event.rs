//! The event that a minion fires after each state, under `state_events`.

use serde_json::Value;

use crate::model::StepState;

/// What Salt reports of a `parallel` state as it starts. Its end fires no event.
const NOT_ENDED: [&str; 2] =
    ["Started in a separate process", "Waiting to be started in a separate process"];

pub(crate) struct StateEvent<'a> {
    /// Its `__run_num__`. A retry or a `watch` takes a number too, so this is no count of states.
    pub run_number: u64,
    pub total: u32,
    pub has_failed: bool,
    pub id: Option<&'a str>,
}

impl<'a> StateEvent<'a> {
    /// `None` unless it tells of a state that has ended, and comes from the minion in its tag. The
    /// master checks `id` against the sender of a single event.
    pub fn parse(jid: &str, minion: &str, event: &'a Value) -> Option<Self> {
        if event["id"] != minion || event["jid"] != jid {
            return None;
        }
        let state = &event["data"]["ret"];
        let result = StepState::of_result(state.get("result")?);
        let comment = state["comment"].as_str().unwrap_or_default();
        if result == StepState::WouldChange && NOT_ENDED.iter().any(|it| comment.starts_with(it)) {
            return None;
        }
        Some(Self {
            run_number: state["__run_num__"].as_u64()?,
            total: event["data"]["len"].as_u64()?.try_into().ok()?,
            has_failed: result == StepState::Failed,
            id: state["__id__"].as_str(),
        })
    }
}
