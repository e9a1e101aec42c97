//! Who is calling: passwords, our own tokens, and Salt's.

mod decider;
mod jwt;
mod login;
mod pam;
mod session;

use std::sync::Arc;

pub(crate) use decider::Decider;
pub(crate) use pam::shadow_problem;
use secrecy::SecretString;
use serde_json::Value;
pub(crate) use session::Session;
use tokio::sync::broadcast;

use crate::call::Identity;
use crate::salt::{Master, RequestError};
use crate::store::{Store, StoreError};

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
    #[error("the token is not valid: it is unknown, expired or logged out")]
    BadToken,
    #[error("too many logins are in progress, or PAM does not answer")]
    Busy,
    #[error(transparent)]
    Master(#[from] RequestError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl AuthError {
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
            remove_token(master, &self.secret);
        }
    }
}

fn remove_token(master: &Master, token: &SecretString) {
    if let Err(error) = master.remove_token(token) {
        tracing::warn!(%error, "a token of Salt's could not be removed, and stays until it expires");
    }
}

pub(crate) struct Auth {
    master: Arc<Master>,
    store: Store,
    decider: Decider,
    signer: jwt::Signer,
    pam: pam::Pam,
    /// Carries the key of each session that is logged out, for its open streams.
    logouts: broadcast::Sender<Arc<str>>,
}

impl Auth {
    pub fn new(master: Arc<Master>, store: Store) -> Result<Self, StoreError> {
        Ok(Self {
            decider: Decider::new(Arc::clone(&master.config)),
            signer: jwt::Signer::new(&store.signing_key()?),
            pam: pam::Pam::new(&master.config.access.pam_service),
            logouts: broadcast::Sender::new(256),
            master,
            store,
        })
    }
}
