//! A rollout's stages, holds and check, and how far it has come through them.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Map;

/// Tells a field that is null from one that is absent.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// The number of a stage, counted from 1, or a list of them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected the number of a stage, or a list of them")]
pub enum HoldAfter {
    One(u32),
    Several(Vec<u32>),
}

impl HoldAfter {
    pub fn stages(&self) -> &[u32] {
        match self {
            Self::One(stage) => std::slice::from_ref(stage),
            Self::Several(stages) => stages,
        }
    }
}

/// A call that must pass on each minion after its job has succeeded. It is tried until it passes or
/// its time is up, so it must be safe to repeat.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    #[schema(min_length = 1, example = "service.status")]
    pub function: String,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// The return with which it passes. Unless given, any return but `false` does.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub expect: Option<Value>,
    /// How long each batch has to pass it; 60 unless given.
    #[schema(minimum = 1, maximum = 86_400)]
    pub timeout_seconds: Option<f64>,
}

/// A rollout's check.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = RolloutCheck)]
pub struct Check {
    pub function: String,
    pub args: Vec<Value>,
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// Absent if any return but `false` passes.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub expect: Option<Value>,
    #[serde(deserialize_with = "crate::float")]
    pub timeout_seconds: f64,
    /// Whether `<redacted>` stands in `args`, `kwargs` or `expect` for what is no longer stored.
    pub arguments_gone: bool,
}

/// How a check stands on one minion. `skipped` means that it has no verdict and gets none: the job
/// had not succeeded when the check began, or the rollout ended first.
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
pub enum CheckState {
    Pending,
    Passed,
    Failed,
    Skipped,
}

/// A rollout's check on one minion.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub state: CheckState,
    /// Why it has not passed. It never quotes a return.
    #[schema(required)]
    pub reason: Option<String>,
    /// The job of its last try, which has the return.
    #[schema(required)]
    pub jid: Option<String>,
}

/// Why a minion counts against `max_failures`. The job `failed` or was `lost` on it; it was `silent`
/// (unresponsive or offline); its batch is `unconfirmed`; its check failed; or it is `unchecked`,
/// since its job succeeded too late for the check, or the rollout ended first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RolloutFailure)]
pub enum Failure {
    Failed,
    Lost,
    Silent,
    Unconfirmed,
    CheckFailed,
    Unchecked,
}

/// The batches that are planned for one stage. Only the last stage has more than one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PlannedStage {
    pub stage: u32,
    /// The most minions in one of its batches.
    pub batch_size: u64,
    pub batches: u64,
    pub minions: u64,
    /// Whether the rollout holds after each of its batches, unless that is the final one.
    pub hold: bool,
}

/// A batch's `job` is out, its `check` is being tried, or the rollout is in the `wait` before the
/// next batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RolloutPhase)]
pub enum Phase {
    Job,
    Check,
    Wait,
}

/// The batch that a rollout sends next.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NextBatch {
    pub batch: u64,
    pub stage: u32,
    pub minions: u64,
    /// Null unless the phase is `wait`.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub due_at: Option<Timestamp>,
}

/// What a paused rollout would do if it were resumed now: wait for the batch that is out, send the
/// next, `hold` as `hold_after` asks, `halt` since the budget is spent, or `finish` as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnResume {
    FinishBatch,
    SendBatch,
    Hold,
    Halt,
    Finish,
}

/// What a retry would take now. Both are 0 until the rollout has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Retryable {
    /// Those that failed, or were never sent the job.
    pub minions: u64,
    /// Further ones, which it takes only with `include_may_still_run`.
    pub may_still_run: u64,
}

/// Whether a master's minions are in the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutMasterState {
    Planned,
    Refused,
    NotReached,
}

/// One of the masters that a rollout was asked to run on.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutMaster {
    pub master: String,
    pub state: RolloutMasterState,
    #[schema(required)]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// Refuses with a 409 unless this is the rollout's `batch`, so that it cannot release a later hold.
    pub expected_batch: Option<u64>,
}

/// All is optional. The retry keeps the rollout's stages, holds, groups, check and masters.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"max_failures": 2}))]
pub struct RetryRequest {
    /// Also takes the minions that may still run the first job: the silent, the unconfirmed and the
    /// running. They may then run it twice.
    #[serde(default)]
    pub include_may_still_run: bool,
    /// The job's arguments again, if they are gone. They may differ only where `<redacted>` stands.
    pub args: Option<Vec<Value>>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, Value>>)]
    pub kwargs: Option<Map>,
    pub check: Option<RetryCheck>,
    /// For a task's rollout, in place of the three above: the inputs that are gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, Value>>)]
    pub inputs: Option<Map>,
    /// That of the rollout unless given.
    pub max_failures: Option<u32>,
    /// Refuses the retry with a 409 unless it takes this many minions.
    pub expected_minions: Option<u64>,
    /// How long to wait for the retry to stop running before answering. It goes on either way.
    #[schema(minimum = 0, maximum = 300)]
    pub wait_seconds: Option<f64>,
}

/// The check's arguments again, if they are gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryCheck {
    pub args: Option<Vec<Value>>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, Value>>)]
    pub kwargs: Option<Map>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value, required = false)]
    pub expect: Option<Value>,
}
