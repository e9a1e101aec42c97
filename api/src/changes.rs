//! What state runs have changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::jobs::Source;
use crate::masters::ListPart;
use crate::status::StateLabel;

/// Who or what started a run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StartedBy {
    #[schema(example = "state.apply")]
    pub function: String,
    pub source: Source,
    /// Empty for a run that the minion started.
    pub user: String,
    /// The name of the minion's schedule.
    #[schema(required)]
    pub schedule: Option<String>,
}

/// A state that changed something on one minion.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub minion: String,
    /// The time of its run.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub jid: String,
    pub started_by: StartedBy,
    #[serde(flatten)]
    pub label: StateLabel,
    /// The state failed, though it changed something.
    pub failed: bool,
    /// As Salt reported them. Null if they are hidden, or the run's return is not stored.
    pub changes: Value,
    /// You may not see the run's return.
    pub changes_hidden: bool,
    /// They were cut to about 8 kB. The job has them whole.
    pub changes_truncated: bool,
    /// On this minion, the state changed in each of the last three real runs.
    pub changes_every_run: bool,
    /// Only with `masters`: those that have this minion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangeList {
    pub items: Vec<Change>,
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// Only with `masters`: each one's part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<ListPart>>,
    /// Only with `masters`: why a part is old or missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}
