//! The gateway's own state: an owner-only folder with a signing key, a SQLite database
//! and the event journal.

mod database;
mod history;
mod idempotency;
mod journal;
mod owners;
mod rollouts;
mod sessions;
mod trend;

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use database::Database;
pub(crate) use history::{JobFilter, JobRow, ResultRow};
pub(crate) use journal::{EventRow, Journal};
pub(crate) use rollouts::{Lease, RolloutMinionRow, RolloutRow};
use secrecy::SecretSlice;
pub(crate) use sessions::SessionRow;
use sqlx::migrate::MigrateError;

use crate::call::Jid;
use crate::config::Retention;

const KEY_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("the gateway's database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the gateway's database cannot be brought to this version's format: {0}")]
    Migration(#[from] MigrateError),
}

#[derive(Clone)]
pub(crate) struct Store {
    dir: PathBuf,
    database: Database,
}

/// The present time in Unix seconds, as the store keeps times.
pub(crate) fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::File { path: path.into(), source }
}

impl Store {
    pub async fn open(dir: &Path) -> Result<Self, StoreError> {
        dir.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(dir))?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700)).map_err(at(dir))?;
        let database = Database::open(&dir.join("saltgate.db")).await?;
        sqlx::migrate!("src/store/migrations").run(&database.writer).await?;
        Ok(Self { dir: dir.into(), database })
    }

    /// The key that signs login tokens, made on first use.
    pub fn signing_key(&self) -> Result<SecretSlice<u8>, StoreError> {
        let path = self.dir.join("signing.key");
        let read_or_make = || {
            if !path.exists() {
                let mut fresh = tempfile::NamedTempFile::new_in(&self.dir)?;
                fresh.write_all(&rand::random::<[u8; KEY_BYTES]>())?;
                fresh.as_file().sync_all()?;
                fresh.persist_noclobber(&path)?;
            }
            let key = fs::read(&path)?;
            if key.len() < KEY_BYTES {
                return Err(io::Error::other(
                    "the key is too short; remove the file, which logs everyone out",
                ));
            }
            Ok(key.into())
        };
        read_or_make().map_err(at(&path))
    }

    /// Drops what has expired.
    pub async fn sweep(&self, history: Retention) -> Result<(), StoreError> {
        self.sweep_history(history, Jid::generate().as_str()).await?;
        self.sweep_rollouts(now() - history.age.as_secs_f64()).await?;
        self.sweep_keys().await?;
        self.sweep_sessions().await?;
        self.sweep_owners().await
    }

    pub async fn close(&self) {
        self.database.close().await;
    }
}
