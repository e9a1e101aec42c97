//! Jobs that run in batches.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Map;
use crate::jobs::Call;
use crate::masters::MasterChoice;
use crate::results::{Counts, Outcome};
use crate::rollout_plans::{
    Check, CheckRequest, CheckResult, CheckState, Failure, HoldAfter, NextBatch, OnResume, Phase,
    PlannedStage, Retryable, RolloutMaster,
};
use crate::targets::{Target, TargetType};

/// `halted` is a stop by the failure budget, or by the owner's rights.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RolloutState {
    #[default]
    Running,
    Paused,
    Done,
    Halted,
    Cancelled,
}

impl RolloutState {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A count, or a share such as `25%`, which is rounded down but is at least one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a count, or a share such as \"25%\"")]
pub enum BatchSize {
    Count(u32),
    Share(String),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"target": "web*", "function": "state.apply", "batch_size": "25%", "max_failures": 1}))]
pub struct RolloutRequest {
    pub target: Target,
    /// Unless given, `glob` for text and `list` for a list.
    pub target_type: Option<TargetType>,
    #[schema(min_length = 1)]
    pub function: String,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// Has each batch's job show its `progress`, as for a job.
    #[serde(default)]
    pub progress: bool,
    /// The size of every batch. Give this or `stages`; with `group_by`, neither is needed.
    pub batch_size: Option<BatchSize>,
    /// The size of each batch in turn, as in `[1, "10%"]`. The last repeats.
    #[schema(min_items = 1, max_items = 100)]
    pub stages: Option<Vec<BatchSize>>,
    /// After these stages the rollout is paused, until someone resumes it.
    pub hold_after: Option<HoldAfter>,
    /// A grain, or a path such as `site:rack`. A batch has only minions with the same value. It needs
    /// the right to `grains.items` on them.
    pub group_by: Option<String>,
    pub check: Option<CheckRequest>,
    /// The masters to run it on; this gateway's own unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
    /// The pause after each batch.
    #[serde(default)]
    #[schema(minimum = 0, maximum = 604_800)]
    pub batch_wait_seconds: f64,
    /// It halts once more minions than this have failed, stayed silent or failed the check; 0 unless given.
    #[serde(default)]
    pub max_failures: u32,
    /// How long to wait for the rollout to stop running before answering. It goes on either way.
    #[schema(minimum = 0, maximum = 300)]
    pub wait_seconds: Option<f64>,
}

/// A rollout without its minions.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutSummary {
    #[schema(example = "r20261224210243142170")]
    pub id: String,
    pub state: RolloutState,
    /// Why it is paused, halted or cancelled; or, while it is running, what keeps it from going on.
    #[schema(required)]
    pub reason: Option<String>,
    #[serde(flatten)]
    pub call: Call,
    /// Null while it is running or paused. True only if it is done, a minion succeeded, none counts
    /// as a failure, and no master is missing.
    #[schema(required)]
    pub ok: Option<bool>,
    /// Whether its batches' jobs show their `progress`.
    pub progress: bool,
    /// That of the last stage, in minions.
    pub batch_size: i64,
    /// As they were given; `batch_size` is one stage.
    pub stages: Vec<BatchSize>,
    #[schema(required)]
    pub hold_after: Option<HoldAfter>,
    #[schema(required)]
    pub group_by: Option<String>,
    #[schema(required)]
    pub check: Option<Check>,
    /// The planned batches, by stage.
    pub plan: Vec<PlannedStage>,
    /// How many batches are planned.
    pub batches: u64,
    /// The number of the last batch that was sent, from 1; 0 before the first.
    pub batch: u64,
    /// That batch's stage.
    #[schema(required)]
    pub stage: Option<u32>,
    /// Null if it is not running and has no batch out.
    #[schema(required)]
    pub phase: Option<Phase>,
    /// The job that is out, or whose minions are being checked.
    #[schema(required)]
    pub batch_jid: Option<String>,
    /// When the time of the check that is being tried is up.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub check_until: Option<Timestamp>,
    /// Null if none is left, or the rollout has ended.
    #[schema(required)]
    pub next_batch: Option<NextBatch>,
    /// Whether it is paused by `hold_after`, and not by a person.
    pub held: bool,
    /// Null unless it is paused.
    #[schema(required)]
    pub on_resume: Option<OnResume>,
    #[serde(deserialize_with = "crate::float")]
    pub batch_wait_seconds: f64,
    pub max_failures: i64,
    pub user: String,
    pub eauth: String,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// How many minions have each outcome. Those not yet sent the job are `pending`.
    #[schema(value_type = std::collections::BTreeMap<String, u64>, example = json!({"succeeded": 2, "pending": 6}))]
    pub counts: Counts,
    /// Minions whose batch was recorded, but of whose publish nothing is known. They count as
    /// `failed`, may have run the job, and are not sent it again.
    pub unconfirmed: Vec<String>,
    /// How many minions have not been sent the job.
    pub unsent: u64,
    /// How many minions count against `max_failures`. `failed=true` lists them.
    pub failures: u64,
    /// The same, by each one's `failure`.
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"check_failed": 1}))]
    pub failure_counts: BTreeMap<Failure, u64>,
    /// How many minions' checks have each state.
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"passed": 2}))]
    pub check_counts: BTreeMap<CheckState, u64>,
    /// The rollout that it retries.
    #[schema(required)]
    pub retry_of: Option<String>,
    /// Its own retries, oldest first.
    pub retried_by: Vec<String>,
    pub retryable: Retryable,
    /// Empty unless the request had `masters`.
    pub masters: Vec<RolloutMaster>,
    /// What it leaves out, or does otherwise than it may seem.
    pub warnings: Vec<String>,
}

/// A rollout with one page of its minions.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    #[serde(flatten)]
    pub summary: RolloutSummary,
    pub results: Vec<RolloutResult>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// One minion of a rollout. Its return is in the job of its batch.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutResult {
    pub minion: String,
    pub outcome: Outcome,
    #[schema(required)]
    pub reason: Option<String>,
    /// Its batch's job; null until that is sent.
    #[schema(required)]
    pub jid: Option<String>,
    /// The number of its batch, whether or not that has been sent.
    pub batch: u64,
    pub stage: u32,
    /// Its value of the grain of `group_by`. Null also if you may not read its grains.
    #[schema(required)]
    pub group: Option<String>,
    /// The master through which it gets the job. Null unless the request had `masters`.
    #[schema(required)]
    pub master: Option<String>,
    /// Set if it counts against `max_failures`. `outcome` is only that of the job.
    #[schema(required)]
    pub failure: Option<Failure>,
    /// Null without a check, and until its batch's job has ended.
    #[schema(required)]
    pub check: Option<CheckResult>,
    /// The retry that has taken it.
    #[schema(required)]
    pub retried_in: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutList {
    pub items: Vec<RolloutSummary>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}
