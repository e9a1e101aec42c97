//! The data of the gateway's own events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::results::{Counts, Outcome, Progress};
use crate::rollouts::RolloutState;

/// The data of `saltgate/job/<jid>/outcome/<minion>`. The value itself is in Salt's `ret` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OutcomeEventData {
    pub jid: String,
    pub minion: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub retcode: Option<i64>,
    /// Its master. Left out unless the database is PostgreSQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<String>,
}

/// The data of `saltgate/job/<jid>/done`. One who sees only part of the job gets only the jid.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DoneEventData {
    pub jid: String,
    #[schema(value_type = std::collections::BTreeMap<String, u64>, required = false)]
    pub counts: Counts,
    #[schema(required = false)]
    pub warnings: Vec<String>,
}

/// The data of `saltgate/job/<jid>/progress/<minion>`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProgressEventData {
    pub jid: String,
    pub minion: String,
    /// Its master. Only on the stream of a job of another master, or of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}

/// The data of `saltgate/rollout/<id>/state`, `…/batch` and `…/check`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutEventData {
    pub id: String,
    pub state: RolloutState,
    pub reason: Option<String>,
    /// For a batch, or a try of its check, the job that has been sent.
    pub jid: Option<String>,
}

/// One message of the stream. The gateway writes it as ready-made text, and describes it by hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    pub time: Option<jiff::Timestamp>,
    pub tag: String,
    pub data: Box<serde_json::value::RawValue>,
}
