//! Resident processes of Salt's own Python, for the runners that need it and for salt-ssh.
//!
//! A call has two steps. An error from [`Workers::reserve`] means that nothing ran. Once a
//! [`Reserved`] worker has the call it may have run, and is never tried again.

mod pool;
mod process;
mod signatures;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use self::pool::{Lease, Pool};
use self::signatures::Signatures;
use crate::call::Signature;
use crate::salt::install::Install;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// The master's config file, as an absolute path. A worker reads it when it starts.
    pub config_file: PathBuf,
    /// The master's account, which workers become when the gateway is root.
    pub user: String,
    /// How many calls may run at once. Listing the runners may take one process more.
    pub max_workers: usize,
    /// How many calls may wait for a worker.
    pub queue: usize,
    pub queue_wait: Duration,
    /// A call that runs longer is killed.
    pub call_limit: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WorkerError {
    #[error("every Python worker is busy")]
    Full,
    #[error("a Python worker could not start: {0}")]
    CouldNotStart(String),
    #[error("the Python worker ended during the call ({0})")]
    Crashed(String),
    #[error("the call was cancelled, and its Python worker killed")]
    Cancelled,
    #[error("the call ran past the limit of {0:?}, and its Python worker was killed")]
    OverLimit(Duration),
    /// Raised around the function. What a runner itself raises is part of its result.
    #[error("Salt raised {0}")]
    Salt(String),
    #[error("the Python worker's reply cannot be read: {0}")]
    Unreadable(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stats {
    pub idle: usize,
    pub busy: usize,
    pub queued: usize,
}

/// The pool. Dropping it ends idle workers; busy ones finish their calls first.
pub(crate) struct Workers {
    pool: Arc<Pool>,
    signatures: Signatures,
}

impl Workers {
    /// Starts nothing: each process starts on first need.
    pub(crate) fn new(settings: Settings) -> Self {
        Self { pool: Arc::new(Pool::new(settings)), signatures: Signatures::default() }
    }

    /// A runner's parameters, or `None` if Salt has no such runner now. Never queues.
    pub(crate) async fn signature(
        &self,
        install: &Install,
        fun: &str,
    ) -> Result<Option<Signature>, WorkerError> {
        self.signatures.get(&self.pool, install, fun).await
    }

    /// Makes the next look-up list the runners again.
    pub(crate) fn forget_signatures(&self) {
        self.signatures.forget();
    }

    /// Waits in the queue for a worker that is ready.
    pub(crate) async fn reserve(&self, install: &Install) -> Result<Reserved, WorkerError> {
        self.pool.lease(install).await.map(Reserved)
    }

    /// Kills the call and its process group. False if no worker is running that job.
    pub(crate) fn cancel(&self, jid: &str) -> bool {
        self.pool.cancel(jid)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.pool.stats()
    }
}

/// A worker held for one call. Dropped unused, it goes back to the pool.
pub(crate) struct Reserved(Lease);

impl Reserved {
    /// Runs a runner with bound arguments, and returns the data of its `ret` event. Salt fires
    /// the events and stores the job; after an error there may have been a `new` but no `ret`.
    pub(crate) async fn run_runner(
        self,
        jid: &str,
        user: &str,
        fun: &str,
        args: Vec<Value>,
        kwargs: Map<String, Value>,
    ) -> Result<Value, WorkerError> {
        let args = json!({"jid": jid, "user": user, "fun": fun, "args": args, "kwargs": kwargs});
        self.0.call(Some(jid), "runner", args).await
    }

    /// The sorted ids in the salt-ssh roster that match a lowstate's `tgt` and `tgt_type`,
    /// under its roster options.
    pub(crate) async fn roster(self, low: &Map<String, Value>) -> Result<Vec<String>, WorkerError> {
        process::parse(self.0.call(None, "roster", json!({"low": low})).await?)
    }

    /// Whether salt-ssh runs this function on the master, in a wrapper of Salt's or of the site's.
    pub(crate) async fn is_wrapped(self, fun: &str) -> Result<bool, WorkerError> {
        process::parse(self.0.call(None, "is_wrapped", json!({"fun": fun})).await?)
    }

    /// Runs a lowstate as salt-api's `ssh` client does, and returns the results by host.
    ///
    /// With `only`, it reaches just those of the ids that [`Self::roster`] would give. Without,
    /// a target that matches nothing is taken as `[user@]host`, and so reaches any host at all.
    /// Every option that Salt honours is passed on: the caller vets them.
    pub(crate) async fn ssh(
        self,
        jid: &str,
        user: &str,
        low: &Map<String, Value>,
        only: Option<&[String]>,
    ) -> Result<Value, WorkerError> {
        let args = json!({"jid": jid, "user": user, "low": low, "only": only});
        self.0.call(Some(jid), "ssh", args).await
    }
}
