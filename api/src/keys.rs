//! Minion keys.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use utoipa::{IntoParams, ToSchema};

use crate::masters::{ListPart, MasterChoice};

/// `denied` is another key offered under a known id, and can stand beside that id's own.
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
#[schema(as = KeyState)]
pub enum KeyStatus {
    Accepted,
    Pending,
    Rejected,
    Denied,
}

/// A minion's public key.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    #[schema(example = "web1")]
    pub id: String,
    pub state: KeyStatus,
    /// As `salt-key -f` shows it. With `masters` it is the SHA-256 one that `salt-key -f` shows
    /// before 3008, whatever the master's release. A change takes either.
    #[schema(example = "5a:1c:09:e4")]
    pub fingerprint: String,
    /// Only with `masters`: those on which this key is in this state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<String>>,
}

/// The key as the caller last saw it. If it is no longer so, the answer is a 409.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExpectedKey {
    /// Change the key only if it is in this state.
    pub state: Option<KeyStatus>,
    /// Change the key only if it has this fingerprint.
    pub fingerprint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyList {
    pub items: Vec<Key>,
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// Only with `search`: how many keys match, on all pages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub total: Option<u64>,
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
pub struct AcceptRequest {
    /// Accept the key only if it has this fingerprint; else 409.
    pub fingerprint: Option<String>,
    /// Accept the key only if it is in this state; else 409.
    pub state: Option<KeyStatus>,
    /// Unless given, this gateway's master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectRequest {
    /// Reject the key only if it has this fingerprint; else 409.
    pub fingerprint: Option<String>,
    /// Reject the key only if it is in this state; else 409.
    pub state: Option<KeyStatus>,
    /// Unless given, this gateway's master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyChangeOutcome {
    /// Or it was in the wanted state already.
    Changed,
    /// The master has no key under this id.
    NoKey,
    Refused,
    /// Nothing was changed there, and nothing will be.
    NotReached,
    /// It may have been changed.
    Unknown,
}

/// What one master did with a key.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyChangePart {
    #[schema(example = "east")]
    pub name: String,
    pub outcome: KeyChangeOutcome,
    #[schema(required)]
    pub reason: Option<String>,
}

/// A master that still has the same key in another state.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RemainingKey {
    #[schema(example = "west")]
    pub master: String,
    pub state: KeyStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyChangeReport {
    /// The masters that were asked.
    pub masters: Vec<KeyChangePart>,
    pub remains: Vec<RemainingKey>,
    pub warnings: Vec<String>,
}

/// A key after a change. It has the last three fields if the request had `masters`, or if another
/// master may have the key in another state.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangedKey {
    #[schema(example = "web1")]
    pub id: String,
    pub state: KeyStatus,
    /// As `salt-key -f` shows it.
    #[schema(example = "5a:1c:09:e4")]
    pub fingerprint: String,
    /// The masters that were asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub masters: Option<Vec<KeyChangePart>>,
    /// The masters that have it in another state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub remains: Option<Vec<RemainingKey>>,
    /// The same in words, and what is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub warnings: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyToAccept {
    #[schema(example = "web1")]
    pub id: String,
    #[schema(example = "5a:1c:09:e4")]
    pub fingerprint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptKeysRequest {
    #[schema(min_items = 1, max_items = 500)]
    pub keys: Vec<KeyToAccept>,
    /// Unless given, this gateway's master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyAcceptance {
    pub id: String,
    pub fingerprint: String,
    /// With `masters`, on at least one of them.
    pub accepted: bool,
    /// Why it was not.
    #[schema(required)]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AcceptedKeys {
    /// In the order of the request.
    pub items: Vec<KeyAcceptance>,
    /// The masters on which an accepted key is still in another state.
    pub warnings: Vec<String>,
}
