//! One SQLite file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqlitePool, Transaction};

use super::{StoreError, at};
use crate::salt::files::disk;

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// The largest file that `Rebuild::IfSmall` rebuilds. A rebuild blocks all writers, but only
/// briefly at this size.
const REBUILT_AT_ONCE: u64 = 64 << 20;

/// The largest file of 0.1.0 that is rebuilt unasked. Writers wait for it, well within their timeout.
const REBUILT_WHILE_SERVING: u64 = 256 << 20;
/// What the write-ahead log is cut back to after a burst.
const KEPT_LOG_BYTES: u64 = 8 << 20;
/// A file is shrunk once a tenth of it is free, and at least this many pages: 1 MiB.
const FEWEST_FREED_PAGES: i64 = 256;
/// The value of `PRAGMA auto_vacuum` for a file that can be shrunk a little at a time.
const INCREMENTAL: i64 = 2;

/// Whether to `VACUUM` the file. SQLite can leave a copy of a moved row in the unused part of a
/// page, and only a `VACUUM` removes it.
#[derive(Clone, Copy)]
pub(crate) enum Rebuild {
    Never,
    IfSmall,
    Always,
}

#[derive(Clone)]
pub(super) struct SqliteFile {
    /// One connection, so that writers queue in turn and do not poll for SQLite's lock.
    pub writer: SqlitePool,
    pub readers: SqlitePool,
    log: PathBuf,
    /// Set once a rebuild has been tried, since one that fails is costly to repeat.
    has_tried_rebuild: Arc<AtomicBool>,
}

impl SqliteFile {
    /// Opens the file, creating it with mode 0600. SQLite gives its side files the same mode.
    pub async fn open(path: &Path) -> Result<Self, StoreError> {
        // Closing any descriptor of the file would drop the locks that this process has on it.
        if !path.exists() {
            disk::open_to_append(path, 0o600).map_err(at(path))?;
        }
        let options = SqliteConnectOptions::new()
            .filename(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Normal)
            .pragma("secure_delete", "ON")
            .pragma("journal_size_limit", KEPT_LOG_BYTES.to_string())
            .busy_timeout(BUSY_TIMEOUT);
        let pool = |size| {
            SqlitePoolOptions::new()
                .max_connections(size)
                .acquire_timeout(BUSY_TIMEOUT)
                .test_before_acquire(false)
        };
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        let file = Self {
            log: log.into(),
            has_tried_rebuild: Arc::default(),
            writer: pool(1).connect_with(options.clone()).await?,
            // Any commit empties a reader's cache, so a large one only holds memory.
            readers: pool(4).connect_lazy_with(options.pragma("cache_size", "-256")),
        };
        // A large file waits for `shrink`, so that the start does not.
        if file.used_bytes().await? <= REBUILT_AT_ONCE {
            file.rebuild_once().await;
        }
        Ok(file)
    }

    /// Turns on `auto_vacuum`, without which a file cannot shrink. For a file of 0.1.0, this also
    /// clears the free pages that were written without `secure_delete`.
    async fn rebuild_once(&self) {
        if self.has_tried_rebuild.swap(true, Ordering::Relaxed) {
            return;
        }
        let rebuilding = async {
            let mode: i64 =
                sqlx::query_scalar("PRAGMA auto_vacuum").fetch_one(&self.writer).await?;
            if mode != INCREMENTAL {
                let rebuild =
                    "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
                sqlx::raw_sql(rebuild).execute(&self.writer).await?;
            }
            Ok::<_, sqlx::Error>(())
        };
        if let Err(error) = rebuilding.await {
            tracing::warn!(log = %self.log.display(), %error, "until a later start, this database's file cannot shrink, and deleted data may stay in its free pages");
        }
    }

    /// Gives free pages back to the file system, a few at a time so that writers get their turn.
    pub async fn shrink(&self) -> Result<(), StoreError> {
        if self.used_bytes().await? <= REBUILT_WHILE_SERVING {
            self.rebuild_once().await;
        }
        let pages =
            "SELECT page_count, freelist_count FROM pragma_page_count, pragma_freelist_count";
        let (all, free): (i64, i64) = sqlx::query_as(pages).fetch_one(&self.writer).await?;
        if free < FEWEST_FREED_PAGES.max(all / 10) {
            return Ok(());
        }
        for _ in 0..=free / 1024 {
            sqlx::raw_sql("PRAGMA incremental_vacuum(1024)").execute(&self.writer).await?;
        }
        // The file is cut at a checkpoint. A passive one waits for no reader.
        sqlx::raw_sql("PRAGMA wal_checkpoint(PASSIVE)").execute(&self.writer).await?;
        Ok(())
    }

    /// Erases deleted rows from disk. `secure_delete` overwrites a row, but the WAL and the main
    /// file still hold earlier versions of its page.
    pub async fn erase_deleted(&self, rebuild: Rebuild) -> Result<(), StoreError> {
        #[cfg(test)]
        let _clock = crate::testing::hold_clock();
        let is_rebuilt = match rebuild {
            Rebuild::Never => false,
            Rebuild::IfSmall => self.used_bytes().await? <= REBUILT_AT_ONCE,
            Rebuild::Always => true,
        };
        if is_rebuilt {
            sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").execute(&self.writer).await?;
        }
        let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
        let is_blocked: bool = checkpoint.fetch_one(&self.writer).await?;
        if is_blocked { Err(StoreError::StillRead) } else { Ok(()) }
    }

    /// Does not open the file yet.
    pub fn read_only(path: &Path) -> Self {
        let options = SqliteConnectOptions::new().filename(path).read_only(true);
        let pool =
            SqlitePoolOptions::new().acquire_timeout(BUSY_TIMEOUT).connect_lazy_with(options);
        Self {
            writer: pool.clone(),
            readers: pool,
            log: PathBuf::new(),
            has_tried_rebuild: Arc::default(),
        }
    }

    pub async fn begin(&self) -> Result<Transaction<'static, Sqlite>, StoreError> {
        Ok(self.writer.begin_with("BEGIN IMMEDIATE").await?)
    }

    /// Syncs the WAL to disk, which a commit does not. A checkpoint is no substitute, since any
    /// reader can block it.
    pub async fn sync(&self) -> Result<(), StoreError> {
        let syncing = async { tokio::fs::File::open(&self.log).await?.sync_data().await };
        tokio::time::timeout(BUSY_TIMEOUT, syncing).await?.map_err(at(&self.log))
    }

    pub async fn used_bytes(&self) -> Result<u64, StoreError> {
        let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(sqlx::query_scalar(used).fetch_one(&self.writer).await?)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}
