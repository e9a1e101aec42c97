//! The gateway's own state: a database, SQLite or PostgreSQL, and an event journal on local disk.

mod address;
mod ages;
mod api_keys;
mod audit;
mod call_runs;
mod cancel_requests;
mod classifying;
mod clock;
mod clock_spans;
mod copy;
mod countdown;
mod database;
mod destinations;
mod dictionaries;
mod enums;
mod eviction;
#[cfg(test)]
mod faults;
mod function_filter;
mod history;
mod hook_deliveries;
mod idempotency;
mod issuer_keys;
mod job_data;
mod job_listing;
mod job_ok;
mod job_parts;
mod job_tasks;
mod journal;
mod master_minions;
mod master_requests;
mod masters;
mod notice_queues;
mod outbox;
mod owners;
mod pending_keys;
mod postgres;
mod progress;
mod prompts;
mod renaming;
mod result_keys;
mod results;
mod retention;
mod rewriting;
mod rollouts;
mod sessions;
mod sign_ons;
mod signing_keys;
mod sql;
mod sqlite;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod text_set;
mod trend;
mod users;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use ages::Ages;
pub(crate) use api_keys::ApiKeyRow;
use arc_swap::ArcSwap;
pub(crate) use audit::{AuditFilter, AuditJson, AuditKeys, AuditRow};
pub(crate) use cancel_requests::{CancelRow, UnfinishedMinion};
pub(crate) use clock::{clock_jump, now};
pub(crate) use copy::JobData;
pub(crate) use countdown::Countdown;
use database::Database;
use dictionaries::DictionaryCache;
#[cfg(test)]
pub(crate) use faults::{Fault, SharedFile};
pub(crate) use history::{BehindSyndic, JobFilter, JobRow, MinionOutcome, Saved};
pub(crate) use idempotency::{KeyClaim, KeyProgress};
pub(crate) use job_listing::{JobGroup, OutcomeGroup};
pub(crate) use journal::{EventRow, Journal};
pub(crate) use master_minions::{InventoryChanges, KeyEntry};
pub(crate) use master_requests::{NewRequest, RequestState, WaitingRequest};
pub(crate) use masters::{GatewayRow, MasterRow};
pub(crate) use notice_queues::{Gathered, Message, QueueRow, QueuedNotice};
pub(crate) use outbox::{QueueKey, Subscriber};
pub(crate) use prompts::{Prompt, Subject};
pub(crate) use renaming::RenameProgress;
pub(crate) use result_keys::{OLDEST_SERIAL, ResultHead, minion_of, minion_of_any};
pub(crate) use results::{DigestLookup, Precedence, ResultRow};
pub(crate) use retention::SizeCuts;
pub(crate) use rollouts::{
    CheckVerdict, Lease, MinionSelection, NextJob, PlannedMinion, RolloutCalls, RolloutMinionRow,
    RolloutRow, RolloutTally, RolloutWithWork,
};
use secrecy::{ExposeSecret, SecretString};
pub(crate) use sessions::SessionRow;
use sha2::{Digest, Sha256};
pub(crate) use sign_ons::SignOnRow;
pub(crate) use sqlite::Rebuild;
use sqlx::migrate::MigrateError;
pub(crate) use status::{
    ChangeFilter, ChangeHead, ChangeKey, ChangeRow, ChangeScope, FindingGroup, FindingRow,
    MinionRuns, StatusGroup, StatusRow, now_in_micros,
};
pub(crate) use steps::StepRow;
use tokio::time::error::Elapsed;
pub(crate) use users::ActiveUser;

use crate::config::OwnSettings;
use crate::model::{CallSpecError, MasterName};

const FILE: &str = "saltgate.db";

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("the gateway's database failed: {0}")]
    Database(sqlx::Error),
    #[error(
        "PostgreSQL's certificate cannot be checked: {0}; add `sslrootcert=FILE` to `saltgate.database` for a private certificate authority, or `sslmode=prefer` to go without the check"
    )]
    Certificate(sqlx::Error),
    #[error("the gateway's database does not answer")]
    Timeout,
    #[error("a reader, such as a backup, keeps SQLite from erasing what has been deleted")]
    StillRead,
    #[error(transparent)]
    Call(#[from] CallSpecError),
    #[error("a stored return cannot be compressed or read back: {0}")]
    Return(io::Error),
    #[error("the audit record cannot be written")]
    Audit,
    #[error("a repeat of the request has taken over its `Idempotency-Key`")]
    KeyTakenOver,
    #[error("its gateway did not get to it in time")]
    PastDeadline,
    #[error("`saltgate.database` is not a PostgreSQL address that can be used")]
    Address,
    #[error("the gateway's database cannot be brought to this version's format: {0}")]
    Migration(#[from] MigrateError),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        if postgres::is_distrust(&error) { Self::Certificate(error) } else { Self::Database(error) }
    }
}

impl From<Elapsed> for StoreError {
    fn from(_: Elapsed) -> Self {
        Self::Timeout
    }
}

impl StoreError {
    /// Whether the error is temporary, unlike a wrong password or a newer schema.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Timeout => true,
            Self::Database(error)
            | Self::Migration(
                MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _),
            ) => postgres::is_temporary(error),
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    dir: PathBuf,
    database: Database,
    /// Written on each new job, result, job owner and audit record.
    master: Option<MasterName>,
    dictionaries: Arc<DictionaryCache>,
    /// The destinations of notices: this gateway's, and those of the others on this store.
    subscribers: Arc<ArcSwap<Vec<Subscriber>>>,
    is_shared: bool,
    has_several_masters: Arc<AtomicBool>,
    prompts: Arc<prompts::Prompts>,
    #[cfg(test)]
    faults: Arc<faults::Faults>,
}

/// Converts the store's Unix seconds to a timestamp.
pub(crate) fn timestamp(seconds: f64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond((seconds * 1e6).round() as i64)
        .unwrap_or(jiff::Timestamp::MAX)
}

/// What is stored in place of a random secret.
pub(crate) fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::File { path: path.into(), source }
}

impl Store {
    /// Opens the database at `url`, or else the one in `dir`. If the server is down, it connects
    /// later.
    pub async fn open(dir: &Path, url: Option<&SecretString>) -> Result<Self, StoreError> {
        dir.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(dir))?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700)).map_err(at(dir))?;
        let database = match url {
            Some(url) => Database::on_server(url)?,
            None => Database::in_file(&dir.join(FILE)).await?,
        };
        let store = Self {
            dir: dir.into(),
            database,
            master: None,
            dictionaries: Arc::default(),
            subscribers: Arc::default(),
            is_shared: url.is_some(),
            has_several_masters: Arc::default(),
            prompts: Arc::default(),
            #[cfg(test)]
            faults: Arc::default(),
        };
        // Unlike a ping, this waits for the migrations.
        match store.history_floor().await {
            Err(error) if error.is_outage() => {
                tracing::warn!(%error, "starting without the database")
            }
            Err(error) => return Err(error),
            // Save the clock before any record is dated, since other gateways' sweeps rely on it.
            // Our own sweep retries, and logs a failure.
            Ok(_) => drop(store.save_clock().await),
        }
        Ok(store)
    }

    /// Returns the store, set to mark what it adds as this master's.
    pub fn for_master(self, master: MasterName) -> Self {
        Self { master: Some(master), ..self }
    }

    pub fn master(&self) -> Option<&str> {
        self.master.as_ref().map(MasterName::as_str)
    }

    /// Logs in at the server, and changes nothing there.
    pub async fn reach(url: &SecretString) -> Result<(), StoreError> {
        let connections = postgres::Connections::new(url.expose_secret())?;
        let found = connections.find_primary().await;
        connections.pool.close().await;
        found
    }

    /// Moves to another of PostgreSQL's servers when that becomes the primary. Ends when the store
    /// is closed, or at once if there is no other server.
    pub async fn follow_primary(self) {
        if let Database::Postgres(server) = &self.database {
            server.connections.follow_primary().await;
        }
    }

    /// Whether gateways beside other masters may be using it.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub async fn ping(&self) -> Result<(), StoreError> {
        self.revocations().await.map(drop)
    }

    /// Makes all commits survive a power cut.
    pub async fn sync(&self) -> Result<(), StoreError> {
        self.database.sync().await
    }

    /// Drops what has expired, apart from jobs.
    pub async fn sweep(&self, settings: &OwnSettings, ages: &Ages) -> Result<(), StoreError> {
        self.sweep_rollouts(&ages.older_than(settings.history.age.as_secs_f64())).await?;
        let old_records = ages.older_than(settings.audit.age.as_secs_f64());
        self.sweep_audit(&old_records, audit::ROWS_PER_CLASS, ages).await?;
        self.sweep_syndic_minions(ages).await?;
        self.sweep_keys(ages).await?;
        self.sweep_sessions(ages).await?;
        self.sweep_api_keys(ages).await?;
        self.sweep_sign_ons(ages).await?;
        self.sweep_signing_keys(ages).await?;
        self.sweep_owners(ages).await?;
        self.sweep_job_tasks(ages).await?;
        self.sweep_destinations(ages).await?;
        self.sweep_call_runs(ages).await?;
        if self.is_shared {
            self.sweep_requests().await?;
            self.end_overdue_parts().await?;
        }
        self.forget_rollout_secrets().await
    }

    /// Gives free space back to the file system. PostgreSQL leaves that to its own vacuum.
    pub async fn shrink(&self) -> Result<(), StoreError> {
        match &self.database {
            // A file that is still being converted would be rebuilt at its largest.
            Database::Sqlite(file) if self.is_converted().await? => file.shrink().await,
            _ => Ok(()),
        }
    }

    pub async fn close(&self) {
        self.database.close().await;
    }
}
