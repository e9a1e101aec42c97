//! Who started a job or a rollout.

use super::Identity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub identity: Identity,
    /// The id of the API key that started it, if one did.
    pub api_key: Option<String>,
}

impl Owner {
    /// Whether a caller has the owner's rights. A key with rules of its own, whose id is
    /// `narrowed_key`, has them only over what it started itself.
    pub fn is(&self, identity: &Identity, narrowed_key: Option<&str>) -> bool {
        self.identity == *identity
            && narrowed_key.is_none_or(|id| self.api_key.as_deref() == Some(id))
    }
}

/// What is stored of a login for work that outlives it, such as a rollout.
pub(crate) struct SavedLogin {
    pub owner: Owner,
    pub groups_json: String,
    /// The rules that the master kept at login, under `keep_acl_in_token`.
    pub rules_json: Option<String>,
    /// The master that kept them. They count on no other.
    pub rules_master: Option<String>,
    /// A revocation of the user after this time ends it.
    pub saved_at: f64,
}
