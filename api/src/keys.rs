//! Minion keys.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// `denied` is another key offered under a known id, and can stand beside that id's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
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
    /// As `salt-key -f` shows it.
    #[schema(example = "5a:1c:09:e4")]
    pub fingerprint: String,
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
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptRequest {
    /// Accept the key only if it has this fingerprint; else 409.
    pub fingerprint: Option<String>,
    /// Accept the key only if it is in this state; else 409.
    pub state: Option<KeyStatus>,
}
