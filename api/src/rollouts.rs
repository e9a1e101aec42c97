//! Jobs that run in batches.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Map;
use crate::jobs::Call;
use crate::results::{Counts, Outcome};
use crate::targets::{Target, TargetType};

/// `halted` is a stop by the failure budget, or by the owner's rights.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RolloutState {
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
    pub batch_size: BatchSize,
    /// The pause after each batch.
    #[serde(default)]
    #[schema(minimum = 0, maximum = 604_800)]
    pub batch_wait_seconds: f64,
    /// It halts once more minions than this have failed or stayed silent; 0 unless given.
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
    /// In minions.
    pub batch_size: i64,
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
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutList {
    pub items: Vec<RolloutSummary>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}
