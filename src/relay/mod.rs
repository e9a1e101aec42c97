//! Requests between the gateways of different masters. The shared database is their only link.
//!
//! 1. [`Relay::ask`] stores the request with its caller and a deadline, by the database's clock.
//! 2. One gateway beside that master claims it, looks up the caller's rights there, and runs the
//!    handler that [`Relay::serve`] was given for its type.
//! 3. The asking gateway reads the answer and removes the row.
//!
//! A request that is not claimed within [`CLAIM_WAIT`] is withdrawn. One that was claimed is never
//! given to another gateway, even if the first has died.

mod asking;
mod error;
mod serving;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use error::{ErrorKind, RemoteError};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::audit::Audit;
use crate::auth::{Auth, Principal};
use crate::background::Tasks;
use crate::model::MasterName;
use crate::store::{Store, StoreError};

const CLAIM_WAIT: Duration = Duration::from_secs(3);
/// How long after its deadline an answer is still awaited, for work that began just before it.
pub(crate) const ANSWER_GRACE: Duration = Duration::from_secs(5);
/// The polling behind the database's prompts.
pub(crate) const POLL: Duration = Duration::from_millis(250);
/// The limit on a request, and on an answer.
pub(crate) const LARGEST_BODY: usize = 16 << 20;

/// Something that one gateway can ask of another master's.
///
/// Carry users' and minions' JSON as text. In a `Value` field it would be read unsafely: see `json`.
pub(crate) trait Request: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Unique among the types.
    const KIND: &'static str;
    /// Whether it changes anything, so that a missing answer is [`ErrorKind::Unknown`].
    const CHANGES: bool = false;
    /// Whether it is audited if the master knows no rules for the caller.
    const AUDITS_REFUSAL: bool = Self::CHANGES;
    /// From the ask to its deadline.
    const TIME_LIMIT: Duration = Duration::from_secs(20);

    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// The jid of a runner, if only the gateway that runs it can answer.
    fn runner(&self) -> Option<&str> {
        None
    }
}

/// A request's deadline on this gateway's monotonic clock. It is never later than the stored one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(pub Instant);

impl Deadline {
    /// Call it right before a change. A call that is approved for [`Asked::who`] checks it by itself.
    pub fn check(self) -> Result<(), RemoteError> {
        match Instant::now() < self.0 {
            true => Ok(()),
            false => Err(RemoteError::unavailable(StoreError::PastDeadline)),
        }
    }
}

/// What a handler gets besides the request.
pub(crate) struct Asked {
    /// With the rights that this master gives them, and the id and address of their request.
    pub who: Principal,
    pub deadline: Deadline,
}

pub(crate) struct Relay {
    own_name: MasterName,
    store: Store,
    auth: Arc<Auth>,
    audit: Arc<Audit>,
    /// Work that a shutdown waits for.
    tasks: Tasks,
    /// By kind, each with its [`Request::AUDITS_REFUSAL`].
    handlers: RwLock<HashMap<&'static str, (serving::Handler, bool)>>,
}

impl Relay {
    pub fn new(
        own_name: MasterName,
        store: Store,
        auth: Arc<Auth>,
        audit: Arc<Audit>,
        tasks: Tasks,
    ) -> Self {
        Self { own_name, store, auth, audit, tasks, handlers: RwLock::default() }
    }

    pub fn own_name(&self) -> &str {
        self.own_name.as_str()
    }
}

fn encode(value: &impl Serialize) -> Result<String, RemoteError> {
    serde_json::to_string(value).map_err(|error| RemoteError::new(ErrorKind::Invalid, error))
}
