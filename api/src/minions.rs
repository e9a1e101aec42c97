//! The list of minions, and previews of a target.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Map;
use crate::keys::KeyStatus;
use crate::masters::{ListPart, MasterChoice};
use crate::targets::{Target, TargetType};

/// Whether the master has a connection from one of the minion's cached addresses. It is a guess:
/// NAT hides a connection, and minions that share an address stand in for one another.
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
pub enum Presence {
    Connected,
    Disconnected,
    Unknown,
}

/// A minion as the master's files have it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Minion {
    #[schema(example = "web1")]
    pub id: String,
    pub key_state: KeyStatus,
    pub presence: Presence,
    /// The start of the newest job that it returned, or its last pillar refresh if that is later.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub last_seen: Option<Timestamp>,
    /// The chosen grains. Empty if none are cached, or if you may not call `grains.items` there.
    #[schema(value_type = std::collections::BTreeMap<String, Value>, example = json!({"os": "Debian"}))]
    pub grains: Map,
    /// Only with `masters`: that of its minion key, which tells two hosts with one id apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub fingerprint: Option<String>,
    /// Only with `masters`: those on which its minion key is in `key_state`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<String>>,
    /// Only with `masters`: those to which it is connected. In a hot pair that is both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub connected_to: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MinionList {
    pub items: Vec<Minion>,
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
#[serde(deny_unknown_fields)]
#[schema(example = json!({"target": "role:web", "target_type": "grain", "function": "test.ping"}))]
pub struct PreviewRequest {
    pub target: Target,
    /// Unless given, `glob` for text and `list` for a list.
    pub target_type: Option<TargetType>,
    /// Without it there is no verdict, only the minions.
    pub function: Option<String>,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub kwargs: Map,
    /// The masters to ask; this gateway's own unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
}

/// A forecast from the master's files. Its lists are cut to the minions that you may target.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// The minions that match, by their ids and cached data.
    #[schema(example = json!(["web1", "web2"]))]
    pub minions: Vec<String>,
    /// Minions that may match: their data is not cached, or you may not read it.
    pub undecided: Vec<String>,
    /// False if the job may reach more than these lists: behind a syndic, on a master with
    /// resources, or where only the master can read your rules.
    #[serde(default)]
    #[schema(required)]
    pub complete: bool,
    /// Null without a `function`, where only the master can decide, and where data that you may
    /// not read would.
    #[schema(required)]
    pub allowed: Option<bool>,
    /// Why it is refused, or why there is no verdict.
    #[schema(required)]
    pub reason: Option<String>,
    /// The rules of `external_auth` that allow it, as they are written.
    #[schema(example = json!([{"web*": ["test.*"]}]))]
    pub rules: Vec<Value>,
    /// With `masters`, each one's own answer. The fields above then cover them all, and `allowed` is
    /// true only if it is on each. An id then appears once for each host that has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masters: Vec<MasterPreview>,
    /// What makes the lists less than the whole truth, such as a master that does not answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MasterPreviewState {
    Answered,
    /// It does not admit you at all, or cannot match the target.
    Refused,
    NotReached,
}

/// One master's forecast and verdict. Its fields are those of a preview.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MasterPreview {
    pub master: String,
    pub state: MasterPreviewState,
    #[schema(required)]
    pub allowed: Option<bool>,
    #[schema(required)]
    pub reason: Option<String>,
    pub minions: Vec<String>,
    pub undecided: Vec<String>,
    pub rules: Vec<Value>,
}
