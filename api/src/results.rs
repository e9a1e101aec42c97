//! What became of a job on each minion.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

/// How many minions have each outcome. An outcome that none has is left out.
pub type Counts = std::collections::BTreeMap<Outcome, u64>;

/// What became of a job on one minion. Under `unresponsive` and `offline` the job may still run,
/// and a late return replaces any outcome.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Nothing is known yet, or the job waits in a queue of the minion.
    Pending,
    /// A probe found the job's process.
    Running,
    Succeeded,
    Failed,
    /// The minion answers, but has neither the job nor its return.
    Lost,
    /// It answers no probe, but may be connected. The job may still run.
    Unresponsive,
    /// It answers no probe and is not connected, or has no key. The job may still run.
    Offline,
    /// The master expected it, but it does not match the target.
    NotTargeted,
}

impl Outcome {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A failure, or a silence where an answer was due.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Lost | Self::Unresponsive | Self::Offline)
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn is_return(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    pub fn may_still_run(self) -> bool {
        self.is_open() || matches!(self, Self::Unresponsive | Self::Offline)
    }
}

/// A job on one minion.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MinionResult {
    #[schema(example = "web1")]
    pub minion: String,
    /// Its master, which tells apart two hosts with one id. Left out unless the database is PostgreSQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<String>,
    pub outcome: Outcome,
    /// The evidence for any outcome without a return.
    #[schema(required)]
    pub reason: Option<String>,
    #[schema(required)]
    pub retcode: Option<i64>,
    /// Whether the return is hidden, since this is someone else's job. `return` is then null, or
    /// for a state run has the states without their names and changes.
    pub return_hidden: bool,
    /// Whether the minion returned a value that is not stored: the master stores no returns, it was
    /// a secret and has left Salt's job cache, or it was deleted.
    pub return_gone: bool,
    /// The function's value. Null without a return, and if it is gone.
    #[schema(value_type = Value, example = true)]
    pub r#return: Option<Returned>,
    /// Whether Salt cut the value down to `max_event_size`, and the job cache has no more of it.
    pub truncated: bool,
    /// For a state run, how many of its states ended in each way.
    #[schema(required)]
    pub states: Option<StateCounts>,
    /// How far its state run has come, if the job was started with `progress`. A minion that goes
    /// silent keeps its last. Null also for someone else's job whose states are hidden.
    #[schema(required)]
    pub progress: Option<Progress>,
    /// Whether `return` lacks the run's unchanged states, which were dropped to keep the history
    /// within `history_megabytes`. `states` still counts them.
    pub thinned: bool,
    /// The job's process, if a probe has seen one.
    #[schema(required)]
    pub pid: Option<i64>,
    /// How long ago the job started, while it is `running`.
    #[schema(required)]
    pub age_seconds: Option<f64>,
}

/// A function's value. It is passed on as text, since a large one costs much more once parsed.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Returned {
    Verbatim(Box<RawValue>),
    /// serde_json does not pass on text that holds its own reserved key.
    Parsed(serde_json::Value),
}

impl<'de> Deserialize<'de> for Returned {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::Verbatim)
    }
}

/// How many of a run's states ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StateCounts {
    pub total: u32,
    pub failed: u32,
    /// States that succeeded and changed something.
    pub changed: u32,
    /// States of a dry run that would change something.
    pub would_change: u32,
}

impl StateCounts {
    pub fn unchanged(self) -> u32 {
        self.total.saturating_sub(self.failed + self.changed + self.would_change)
    }

    /// Whether nothing failed, changed or would change.
    pub fn is_clean(self) -> bool {
        self.unchanged() == self.total
    }
}

/// How far a state run has come on one minion. A minion reports a state once it has ended, so this
/// never says what is running now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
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
