//! The fleet's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use crate::masters::ListPart;

/// The worst that is known of a minion, from worst to best.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MinionStatus {
    /// A state failed, or its states did not render.
    Failed,
    /// It used to run highstates regularly, and has missed several.
    Stale,
    /// A dry run would change something.
    Drifted,
    /// The last real run changed something.
    Changed,
    /// The last real run changed nothing.
    Clean,
    /// No state run was seen.
    Unknown,
}

/// What is the matter with one state on one minion.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StateStatus {
    Failed,
    /// A dry run would change it.
    Drifted,
    /// It changes something on every run.
    Changed,
}

/// What an entry among a minion's states stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StateKind {
    #[default]
    State,
    /// The states did not render. `id` names what was to be run.
    RenderError,
    /// States of which nothing more is known, since they were too many or their return is gone.
    Unlisted,
}

/// Which state it is. All but `kind` is null where the run's return is not stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StateLabel {
    pub kind: StateKind,
    #[schema(required, example = "file.managed")]
    pub function: Option<String>,
    #[schema(required, example = "nginx-config")]
    pub id: Option<String>,
    #[schema(required, example = "nginx")]
    pub sls: Option<String>,
    /// Null unless you may see the run's return.
    #[schema(required, example = "/etc/nginx/nginx.conf")]
    pub name: Option<String>,
    /// Cut after 1,000 bytes. That of a render error is null unless you may see the run's return.
    #[schema(required)]
    pub comment: Option<String>,
}

/// A state that fails or drifts on one minion.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MinionState {
    /// For `GET /status/states/{key}`.
    pub key: String,
    #[serde(flatten)]
    pub label: StateLabel,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// The latest run that shows it.
    pub jid: String,
    /// It failed only because a state that it requires did.
    pub by_requisite: bool,
    /// Only dry runs have shown it.
    pub dry_run: bool,
    pub changes_every_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MinionStatusItem {
    #[schema(example = "web1")]
    pub minion: String,
    pub status: MinionStatus,
    /// When it got this status.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub since: Option<Timestamp>,
    /// The latest run that shows the status; for `stale`, the last highstate. The history may have
    /// dropped that job.
    #[schema(required)]
    pub jid: Option<String>,
    /// The status is `unknown` only because you may not see the run that shows it.
    pub hidden: bool,
    /// Causes first. In a list of minions, at most 10.
    pub failed_states: Vec<MinionState>,
    pub failed_count: u64,
    /// In a list of minions, at most 10.
    pub drifted_states: Vec<MinionState>,
    pub drifted_count: u64,
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub last_highstate: Option<Timestamp>,
    /// The usual time between its highstates, if they are regular.
    #[schema(required)]
    pub highstate_interval_seconds: Option<f64>,
    /// Only with `masters`: those that have this minion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<String>>,
    /// Only for one minion with `masters`: why a master's part is old or missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}

/// How many of the minions that you see have each status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatusCounts {
    pub total: u64,
    pub failed: u64,
    pub stale: u64,
    pub drifted: u64,
    pub changed: u64,
    pub clean: u64,
    pub unknown: u64,
    /// Those among `unknown` whose runs you may not see.
    pub hidden: u64,
    /// Older jobs are still being read, so the status may yet change without a new run.
    pub building: bool,
    /// Only with `masters`: each one's part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<ListPart>>,
    /// Only with `masters`: why a part is old or missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}

/// One state across the fleet. Its name and comment are those on the minion that has had it longest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetState {
    #[schema(example = "failed-5f1c0e7a9b3d2c41")]
    pub key: String,
    pub status: StateStatus,
    #[serde(flatten)]
    pub label: StateLabel,
    /// On how many minions.
    pub count: u64,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// On every minion, it failed only because a state that it requires did.
    pub by_requisite: bool,
    /// On some minion, it changed in each of the last three real runs.
    pub changes_every_run: bool,
}

/// The minion that has had a state's trouble longest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FirstMinion {
    pub minion: String,
    /// The first run that showed it, and the last before that in which the state did not fail. Null
    /// if there is none that you may see.
    #[schema(required)]
    pub jid: Option<String>,
    #[schema(required)]
    pub last_good_jid: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub last_good_at: Option<Timestamp>,
}

/// The minions on which a state has the same comment.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StateMessage {
    #[schema(required)]
    pub comment: Option<String>,
    /// By id.
    pub minions: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// The latest run of the first of `minions`.
    pub jid: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetStateDetail {
    #[serde(flatten)]
    pub state: FleetState,
    pub first: FirstMinion,
    /// All of them, by id.
    pub minions: Vec<String>,
    /// The most common first; at most 100.
    pub messages: Vec<StateMessage>,
    /// Only with `masters`: each one's part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<ListPart>>,
    /// Only with `masters`: why a part is old or missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MinionStatusList {
    pub items: Vec<MinionStatusItem>,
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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetStateList {
    pub items: Vec<FleetState>,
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
