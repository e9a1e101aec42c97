//! The gateway's own state: an owner-only folder with a signing key and a SQLite database.

mod owners;
mod sessions;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretSlice;
pub(crate) use sessions::SessionRow;
use sqlx::SqlitePool;
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

const PATIENCE: Duration = Duration::from_secs(5);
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
    pool: SqlitePool,
}

/// The present time in Unix seconds, as the store keeps times.
pub(crate) fn now() -> f64 {
    jiff::Timestamp::now().as_microsecond() as f64 / 1e6
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |source| StoreError::File { path: path.into(), source }
}

/// Opens a SQLite file that only its owner can read. SQLite gives its side files the same mode.
async fn open_database(path: &Path) -> Result<SqlitePool, StoreError> {
    File::options().append(true).create(true).mode(0o600).open(path).map_err(at(path))?;
    let options = SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Normal)
        .busy_timeout(PATIENCE);
    let pool = SqlitePoolOptions::new()
        .max_connections(4)
        .acquire_timeout(PATIENCE)
        .test_before_acquire(false);
    Ok(pool.connect_with(options).await?)
}

impl Store {
    pub async fn open(dir: &Path) -> Result<Self, StoreError> {
        dir.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(dir))?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700)).map_err(at(dir))?;
        let pool = open_database(&dir.join("saltgate.db")).await?;
        sqlx::migrate!("src/store/migrations").run(&pool).await?;
        Ok(Self { dir: dir.into(), pool })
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
    pub async fn sweep(&self) -> Result<(), StoreError> {
        self.sweep_sessions().await?;
        self.sweep_owners().await
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
