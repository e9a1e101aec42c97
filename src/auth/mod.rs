//! Who is calling: passwords, our own tokens and API keys, OIDC's tokens, and Salt's.

mod accounts;
mod api_keys;
mod browser_login;
mod claims;
mod decider;
mod faillock;
mod jwt;
mod login;
mod oauth_client;
mod oidc;
mod pam;
mod provider;
mod rate;
mod recheck;
mod relayed;
mod revocation;
mod session;
mod session_rows;
mod stream_rights;
#[cfg(test)]
mod tests;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use accounts::{Password, host_groups};
pub(crate) use api_keys::{API_KEY_PREFIX, KeyRequest, Keyholder};
pub(crate) use browser_login::{BrowserLogin, LOWEST_LOOPBACK_PORT, loopback_port};
pub(crate) use decider::RightsResolver;
pub(crate) use faillock::{locks_accounts, service_file};
pub(crate) use pam::shadow_problem;
pub(crate) use rate::Rate;
pub(crate) use relayed::RelayedCaller;
use secrecy::SecretString;
use serde_json::Value;
pub(crate) use session::Session;

use crate::audit::Audit;
use crate::model::{Actor, Identity, Origin, Owner};
use crate::salt::{Master, RequestError};
use crate::store::{self, Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("no credentials were given")]
    Missing,
    #[error("the login lacks `{0}`, which must be text")]
    Incomplete(&'static str),
    #[error("`token_expire` must be a number of seconds")]
    Lifetime,
    /// One answer for every cause, so that it tells nothing about the account.
    #[error("Could not authenticate using provided credentials")]
    Refused,
    /// The credentials were right. The cause is for the log and the audit trail alone.
    #[error("{0}")]
    NotAdmitted(String),
    #[error("the token is not valid: it is unknown, expired or logged out")]
    BadToken,
    #[error("too many logins are in progress, or PAM or its directory does not answer")]
    Busy,
    #[error("too many wrong passwords came from this address; try again later")]
    Throttled(Duration),
    #[error("this user has sent more requests than `user_requests_per_minute` allows")]
    TooMany(Duration),
    #[error("the identity provider is not available")]
    IssuerUnavailable,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("there is no such {0}")]
    Unknown(&'static str),
    #[error(transparent)]
    Master(#[from] RequestError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl AuthError {
    fn no_rules(user: &Identity) -> Self {
        Self::NotAdmitted(format!("`{}` has no rules in `external_auth.{}`", user.name, user.eauth))
    }

    /// Counts incomplete credentials as wrong ones.
    pub fn into_refusal(self) -> Self {
        if matches!(self, Self::Incomplete(_)) { Self::Refused } else { self }
    }
}

/// Someone who has proved who they are.
#[derive(Clone)]
pub(crate) struct Principal {
    pub identity: Identity,
    pub groups: Vec<String>,
    pub rights: Rights,
    /// Set if they proved it with an API key.
    pub key: Option<KeyInUse>,
    pub origin: Origin,
    /// Set for a request from another gateway. After this, nothing may be sent for it.
    pub send_by: Option<tokio::time::Instant>,
    /// `None` for a password.
    proof: Option<session::Proof>,
    /// When the proof was checked, in Unix seconds.
    proved_at: f64,
}

#[derive(Clone)]
pub(crate) struct KeyInUse {
    pub id: String,
    /// Lists of rules. A call must pass each of them, and the owner's too.
    pub limits: Vec<Vec<Value>>,
}

impl Principal {
    pub fn new(identity: Identity, groups: Vec<String>, rights: Rights) -> Self {
        let origin = Origin::default();
        let proved_at = store::now();
        Self { identity, groups, rights, key: None, origin, send_by: None, proof: None, proved_at }
    }

    pub fn actor(&self) -> Actor {
        let api_key = self.key.as_ref().map(|key| key.id.clone());
        Actor { identity: self.identity.clone(), api_key, origin: self.origin.clone() }
    }

    /// Their rules, if this gateway's master kept those at login.
    pub fn kept_rules_json(&self) -> Option<String> {
        match &self.rights {
            Rights::Rules { rules, kept: true } => Some(Value::from(rules.clone()).to_string()),
            _ => None,
        }
    }

    /// The key, if it has rules of its own.
    pub fn narrowed_key(&self) -> Option<&KeyInUse> {
        self.key.as_ref().filter(|key| !key.limits.is_empty())
    }

    /// Whether they have an owner's rights over what `owner` started.
    pub fn owns(&self, owner: Option<&Owner>) -> bool {
        let narrowed_key = self.narrowed_key().map(|key| key.id.as_str());
        owner.is_some_and(|owner| owner.is(&self.identity, narrowed_key))
    }
}

#[derive(Clone)]
pub(crate) enum Rights {
    /// Their list from `external_auth`, or the one that the master kept at login.
    Rules { rules: Vec<Value>, kept: bool },
    /// Only the master can tell, so each call goes to it with this token.
    Master(Arc<MasterToken>),
}

pub(crate) struct MasterToken {
    pub secret: SecretString,
    /// Set for a token made for one request, which is removed once nothing holds it.
    remove_from: Option<Arc<Master>>,
}

impl MasterToken {
    /// Whether the request came with a password, in whose place this token goes to the master.
    pub fn stands_for_password(&self) -> bool {
        self.remove_from.is_some()
    }
}

impl Drop for MasterToken {
    fn drop(&mut self) {
        if let Some(master) = &self.remove_from {
            warn_unless_removed(master.remove_token_blocking(&self.secret));
        }
    }
}

async fn remove_token(master: &Arc<Master>, token: &SecretString) {
    warn_unless_removed(master.remove_token(token).await);
}

fn warn_unless_removed(removal: std::io::Result<bool>) {
    if let Err(error) = removal {
        tracing::warn!(%error, "a token of Salt's could not be removed, and stays until it expires");
    }
}

pub(crate) struct Auth {
    master: Arc<Master>,
    store: Store,
    audit: Arc<Audit>,
    signer: jwt::Signer,
    session_rows: session_rows::SharedReads<Option<store::SessionRow>>,
    pam: pam::Pam,
    throttle: throttle::Throttle,
    user_rate: Rate<Identity>,
    providers: provider::Providers,
    stream_rights: stream_rights::StreamRights,
}

impl Auth {
    pub fn new(master: Arc<Master>, store: Store, audit: Arc<Audit>) -> Self {
        Self {
            signer: jwt::Signer::new(store.clone()),
            session_rows: session_rows::SharedReads::new(),
            pam: pam::Pam::new(),
            throttle: Default::default(),
            user_rate: Rate::default(),
            providers: provider::Providers::new(store.clone()),
            stream_rights: Default::default(),
            master,
            store,
            audit,
        }
    }

    fn decider(&self) -> RightsResolver {
        RightsResolver::new(self.master.config())
    }

    /// Links the principal to the request, and counts the request against the user's rate limit.
    fn admit(&self, who: &mut Principal, origin: &Origin) -> Result<(), AuthError> {
        who.origin = origin.clone();
        if origin.identify(&who.identity, who.key.as_ref().map(|key| key.id.as_str())) {
            let limit = self.master.config().own.user_rate;
            self.user_rate.take(limit, &who.identity).map_err(AuthError::TooMany)?;
        }
        Ok(())
    }

    /// Runs for ever: keeps open streams' rights, issuers' keys and the master's tokens current.
    pub async fn keep_current(self: Arc<Self>) {
        tokio::join!(
            self.follow_stream_rights(),
            self.follow_issuers(),
            self.follow_revoked_users()
        );
    }
}
