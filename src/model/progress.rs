//! How far a state run has come on one minion.

use serde::Serialize;
use utoipa::ToSchema;

use super::StateCounts;

/// The keyword that makes a minion fire an event after each state.
pub(crate) const STATE_EVENTS: &str = "state_events";

/// How far a state run has come on one minion. A minion reports a state once it has ended, so this
/// never says what is running now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub(crate) struct Progress {
    /// How many states have ended.
    #[schema(example = 37)]
    pub done: u32,
    /// How many states the run has. Null until the first has ended.
    #[schema(required, example = 120)]
    pub total: Option<u32>,
    /// How many of `done` failed.
    pub failed: u32,
    /// The id of the state that ended last. Null before the first, and where the job's returns are
    /// not kept.
    #[schema(required, example = "nginx-config")]
    pub last: Option<String>,
}

impl Progress {
    /// Corrects it by the run's return, which also has the states that fired no event.
    pub fn completed_by(self, states: StateCounts) -> Self {
        // Under `terse` a return lacks its unchanged states.
        let done = self.done.max(states.total);
        let total = Some(self.total.unwrap_or(0).max(done));
        Self { done, total, failed: states.failed, last: self.last }
    }
}
