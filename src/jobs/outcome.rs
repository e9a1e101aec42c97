//! A job's result on one minion: its outcome, with the return or the reason.

use std::sync::Arc;

use serde_json::Value;

use super::answer::Answer;
use crate::model::{Jid, NOTHING_YET, Outcome};
use crate::salt::minion_queue::Queue;
use crate::salt::returns;
use crate::store::Precedence;

#[derive(Clone, Debug)]
pub(crate) struct MinionResult {
    pub outcome: Outcome,
    /// The evidence, in plain words, for any outcome without a return.
    pub reason: Option<String>,
    pub answer: Option<Arc<Answer>>,
    /// The job's process, if a probe has seen one.
    pub pid: Option<u64>,
    /// Whether this is a listed name that has no accepted key.
    pub keyless: bool,
    /// Whether the value, if it is from a state function, says that a state failed or none ran.
    pub(super) is_failed_run: bool,
    pub(super) precedence: Precedence,
}

pub(super) const NO_KEY: &str = "The master has no accepted key of this name.";

impl MinionResult {
    pub(super) fn without_return(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: Some(reason.into()),
            answer: None,
            pid: None,
            keyless: false,
            is_failed_run: false,
            precedence: Precedence::Normal,
        }
    }

    pub(super) fn pending() -> Self {
        Self {
            precedence: Precedence::Placeholder,
            ..Self::without_return(Outcome::Pending, NOTHING_YET)
        }
    }

    pub(super) fn queued(queue: Queue, behind: Option<&Jid>) -> Self {
        let awaited = match (queue, behind) {
            (Queue::State, Some(jid)) => format!("the state run {jid} to end"),
            (Queue::State, None) => "the state runs before it to end".into(),
            (Queue::Job, _) => {
                "a free process: the minion is at `process_count_max`, or short of memory or descriptors".into()
            }
        };
        Self::without_return(
            Outcome::Pending,
            format!("It is queued on the minion, and waits for {awaited}."),
        )
    }

    /// `other_home` says where the minion may be alive, if another master has it.
    pub(super) fn keyless(other_home: Option<&str>) -> Self {
        let result = match other_home {
            Some(home) => Self::without_return(Outcome::Unresponsive, format!("{NO_KEY} {home}")),
            None => Self::without_return(Outcome::Offline, NO_KEY),
        };
        Self { keyless: true, ..result }
    }

    pub(super) fn returned(answer: Value) -> Self {
        if returns::is_queue_notice(&answer["return"]) {
            return Self::queued(Queue::State, None);
        }
        let value = &answer["return"];
        let is_failed_run = returns::has_failed_state(value) || returns::is_state_error(value);
        let answer = Answer::new(answer);
        let outcome = if answer.facts.has_failed { Outcome::Failed } else { Outcome::Succeeded };
        let answer = Some(answer.into());
        Self { reason: None, answer, is_failed_run, ..Self::without_return(outcome, "") }
    }

    /// For the result of a function that runs states: it has failed if a state failed or they did
    /// not render. A scheduled run may report `success` and the retcode 0 all the same.
    /// A return in the job cache does not name its function, so this is a step of its own.
    pub(super) fn of_state_run(mut self) -> Self {
        if self.is_failed_run {
            self.outcome = Outcome::Failed;
        }
        self
    }

    /// Marks a result as coming from the job cache, so that it replaces even an earlier return.
    pub(super) fn overriding(self) -> Self {
        Self { precedence: Precedence::Override, ..self }
    }

    /// Whether nothing at all is known of the job on this minion.
    pub(super) fn is_placeholder(&self) -> bool {
        self.precedence == Precedence::Placeholder
    }

    /// The function's value. Each call decompresses and parses it.
    pub fn value(&self) -> Option<Value> {
        self.answer.as_ref()?.value()
    }

    /// The bytes that its return takes in memory.
    pub fn weight(&self) -> usize {
        self.answer.as_ref().map_or(0, |answer| answer.held_bytes())
    }

    pub fn retcode(&self) -> Option<i64> {
        self.answer.as_ref()?.facts.retcode
    }

    /// Whether it is a return that came with a `retcode` or `success`.
    pub(super) fn has_verdict(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.facts.has_verdict)
    }

    /// Whether it is a return that Salt cut down.
    pub(super) fn is_trimmed(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.facts.is_trimmed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_of_functions_fails_with_any_of_them() {
        for (retcode, success, outcome, code) in [
            (json!({"a": 0, "b": 0}), json!({"a": true, "b": true}), Outcome::Succeeded, 0),
            (json!({"a": 0}), json!({"a": true, "b": false}), Outcome::Failed, 1),
            (json!({}), json!({"a": false, "b": false}), Outcome::Failed, 1),
            (json!({"b": 3}), json!({"a": false, "b": false}), Outcome::Failed, 3),
            (json!([0, null]), json!([true, false]), Outcome::Failed, 1),
            (json!([0, 2]), json!([true, true]), Outcome::Failed, 2),
            (json!([0, 0]), json!([true, true]), Outcome::Succeeded, 0),
        ] {
            let answer = json!({"return": {}, "retcode": retcode, "success": success});
            let result = MinionResult::returned(answer);
            assert_eq!((result.outcome, result.retcode()), (outcome, Some(code)), "{success}");
        }
    }

    #[test]
    fn without_a_retcode_a_state_run_is_judged_by_its_states() {
        for (result, outcome) in [(false, Outcome::Failed), (true, Outcome::Succeeded)] {
            let answer = json!({"return": {"pkg_|-a_|-a_|-installed": {"result": result}}});
            assert_eq!(MinionResult::returned(answer).outcome, outcome);
        }
    }

    #[test]
    fn only_a_state_function_is_judged_by_its_states_against_its_retcode() {
        let states = json!({"pkg_|-a_|-a_|-installed": {"result": false}});
        let result = MinionResult::returned(json!({"return": states, "retcode": 0}));
        assert_eq!(result.outcome, Outcome::Succeeded);
        assert_eq!(result.of_state_run().outcome, Outcome::Failed);
    }

    #[test]
    fn a_list_that_only_queued_its_state_run_has_not_returned() {
        let notice = json!({"result": true, "queued": true, "__no_return__": true});
        for value in [json!({"state.apply": notice, "test.ping": true}), json!([true, notice])] {
            assert_eq!(MinionResult::returned(json!({"return": value})).outcome, Outcome::Pending);
        }
    }
}
