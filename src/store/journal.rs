//! The events on this gateway's own disk, for subscribers who fall behind or come back.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, UNIX_EPOCH};

use sqlx::QueryBuilder;

use super::sqlite::SqliteFile;
use super::{Ages, Rebuild, Store, StoreError, at};
use crate::background::boxed;
use crate::config::Retention;

/// Gateways that share a state folder each take a journal of their own.
const JOURNALS: usize = 16;
const NUMBERS_PER_RUN: i64 = 1 << 40;
/// A stalled subscriber holds its page, so a page ends with the event that passes these bytes.
const PAGE_BYTES: i64 = 32 << 10;
const PAGE_EVENTS: i64 = 64;
const SWEEP_CHUNK: i64 = 500;
/// Few, since an event may be a megabyte.
const REWRITE_CHUNK: i64 = 64;

#[derive(sqlx::FromRow)]
pub(crate) struct EventRow {
    pub number: i64,
    pub at: f64,
    pub tag: String,
    pub jid: Option<String>,
    pub owner_eauth: Option<String>,
    pub owner_name: Option<String>,
    pub json: String,
}

pub(crate) struct Journal {
    pub name: String,
    /// The number of this run's first event.
    pub first: i64,
    database: SqliteFile,
    _lock: File,
}

fn lock_file(dir: &std::path::Path, index: usize) -> std::path::PathBuf {
    dir.join(format!("journal-{index}.lock"))
}

async fn open(path: &std::path::Path) -> Result<SqliteFile, StoreError> {
    boxed(async move {
        let database = SqliteFile::open(path).await?;
        sqlx::migrate!("src/store/journal_migrations").run(&database.writer).await?;
        Ok(database)
    })
    .await
}

/// Goes through the events of one job, or all, in order, and counts those that `edit` replaced.
async fn rewrite(
    database: &SqliteFile,
    jid: Option<&str>,
    edit: &mut impl FnMut(EventRow) -> Option<EventRow>,
) -> Result<u64, StoreError> {
    let mut after = -1;
    let mut changed = 0;
    loop {
        let mut select = QueryBuilder::new("SELECT * FROM events WHERE number > ");
        select.push_bind(after);
        if let Some(jid) = jid {
            select.push(" AND jid = ").push_bind(jid);
        }
        select.push(" ORDER BY number LIMIT ").push_bind(REWRITE_CHUNK);
        let rows: Vec<EventRow> = select.build_query_as().fetch_all(&database.readers).await?;
        let Some(last) = rows.last() else { return Ok(changed) };
        after = last.number;
        let edited: Vec<_> = rows.into_iter().filter_map(&mut *edit).collect();
        let mut transaction = database.begin().await?;
        for row in edited {
            let update = sqlx::query("UPDATE events SET jid = $2, json = $3 WHERE number = $1");
            update.bind(row.number).bind(row.jid).bind(row.json).execute(&mut *transaction).await?;
            changed += 1;
        }
        transaction.commit().await?;
    }
}

impl Store {
    /// Rewrites the events of these jobs, or all events, in every journal of the state folder, and
    /// erases the old versions from the files. Returns how many `edit` replaced.
    pub async fn rewrite_events(
        &self,
        jids: Option<&[String]>,
        mut edit: impl FnMut(EventRow) -> Option<EventRow>,
    ) -> Result<u64, StoreError> {
        #[cfg(test)]
        let _clock = crate::testing::hold_clock();
        let rebuild = if jids.is_some() { Rebuild::IfSmall } else { Rebuild::Always };
        let jids: Vec<_> = match jids {
            Some(jids) => jids.iter().map(|jid| Some(jid.as_str())).collect(),
            None => vec![None],
        };
        let mut changed = 0;
        for index in 1..=JOURNALS {
            let path = lock_file(&self.dir, index).with_extension("db");
            if path.exists() {
                let database = open(&path).await?;
                for jid in &jids {
                    changed += rewrite(&database, *jid, &mut edit).await?;
                }
                database.erase_deleted(rebuild).await?;
                database.close().await;
            }
        }
        Ok(changed)
    }

    /// Whether a running gateway holds one of the journals in this state folder.
    pub fn is_folder_in_use(&self) -> bool {
        let locks = (1..=JOURNALS).filter_map(|index| File::open(lock_file(&self.dir, index)).ok());
        locks.into_iter().any(|lock| lock.try_lock_shared().is_err())
    }

    /// Removes each journal that no gateway has written to for this long, and none holds.
    pub fn sweep_spare_journals(&self, age: Duration, ages: &Ages) -> Result<(), StoreError> {
        for path in (1..=JOURNALS).map(|index| lock_file(&self.dir, index)) {
            let files = ["db-wal", "db-shm", "db"].map(|ending| path.with_extension(ending));
            let written = files.iter().filter_map(|file| file.metadata().ok()?.modified().ok());
            let written = written.max().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            if written.is_some_and(|date| ages.is_older(date.as_secs_f64(), age.as_secs_f64()))
                && let Ok(lock) = File::open(&path)
                && lock.try_lock().is_ok()
            {
                for file in files.iter().filter(|file| file.exists()) {
                    fs::remove_file(file).map_err(at(file))?;
                }
            }
        }
        Ok(())
    }

    pub async fn open_journal(&self) -> Result<Journal, StoreError> {
        for index in 1..=JOURNALS {
            let path = lock_file(&self.dir, index);
            let lock = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)
                .map_err(at(&path))?;
            if lock.try_lock().is_ok() {
                let database = open(&path.with_extension("db")).await?;
                let counted =
                    sqlx::query_as("UPDATE journal SET run = run + 1 RETURNING name, run");
                let (name, run): (String, i64) = counted
                    .fetch_all(&database.writer)
                    .await?
                    .pop()
                    .ok_or(sqlx::Error::RowNotFound)?;
                // Sync, so that event numbers are not reused even after a power cut.
                database.sync().await?;
                return Ok(Journal { name, first: run * NUMBERS_PER_RUN, database, _lock: lock });
            }
        }
        Err(at(&self.dir)(io::Error::other("too many gateways use this folder")))
    }
}

impl Journal {
    pub async fn append(&self, rows: &[EventRow]) -> Result<(), StoreError> {
        let mut insert = QueryBuilder::new(
            "INSERT OR IGNORE INTO events (number, at, tag, jid, owner_eauth, owner_name, json) ",
        );
        insert.push_values(rows, |mut values, row| {
            values.push_bind(row.number).push_bind(row.at).push_bind(&row.tag).push_bind(&row.jid);
            values.push_bind(&row.owner_eauth).push_bind(&row.owner_name).push_bind(&row.json);
        });
        insert.build().persistent(false).execute(&self.database.writer).await?;
        Ok(())
    }

    /// A page of events from `from` on and before `until`, of one job if `jid` is given; and the
    /// number below which events had been dropped by then.
    pub async fn read(
        &self,
        from: i64,
        until: i64,
        jid: Option<&str>,
    ) -> Result<(Vec<EventRow>, i64), StoreError> {
        let mut select = QueryBuilder::new(
            "SELECT * FROM events WHERE number IN (SELECT number FROM (
                 SELECT number, sum(bytes) OVER (ORDER BY number) - bytes AS earlier
                 FROM (SELECT number, octet_length(json) AS bytes FROM events WHERE number >= ",
        );
        select.push_bind(from).push(" AND number < ").push_bind(until);
        if let Some(jid) = jid {
            select.push(" AND jid IN ('', ").push_bind(jid).push(")");
        }
        select.push(" ORDER BY number LIMIT ").push_bind(PAGE_EVENTS);
        select.push(")) WHERE earlier < ").push_bind(PAGE_BYTES).push(") ORDER BY number");
        let rows = select.build_query_as().fetch_all(&self.database.readers).await?;
        Ok((
            rows,
            sqlx::query_scalar("SELECT floor FROM journal")
                .fetch_one(&self.database.readers)
                .await?,
        ))
    }

    /// The numbers of a job's first event, and of its last one with this tag.
    pub async fn span_of(
        &self,
        jid: &str,
        tag: &str,
    ) -> Result<(Option<i64>, Option<i64>), StoreError> {
        let select = sqlx::query_as(
            "SELECT min(number), max(number) FILTER (WHERE tag = $2) FROM events WHERE jid = $1",
        );
        Ok(select.bind(jid).bind(tag).fetch_one(&self.database.readers).await?)
    }

    /// The job's `new` event, which says what it ran.
    pub async fn opening_of(&self, jid: &str) -> Result<Option<EventRow>, StoreError> {
        let select = sqlx::query_as(
            "SELECT * FROM events WHERE jid = $1 AND tag LIKE 'salt/%/new' ORDER BY number LIMIT 1",
        );
        Ok(select.bind(jid).fetch_optional(&self.database.readers).await?)
    }

    /// When the oldest event was written, in Unix seconds.
    pub async fn oldest_date(&self) -> Result<Option<f64>, StoreError> {
        let select = sqlx::query_scalar("SELECT at FROM events ORDER BY number LIMIT 1");
        Ok(select.fetch_optional(&self.database.readers).await?)
    }

    /// Drops the oldest events, a few at a time so that appending goes on meanwhile. Counts those
    /// that went for lack of room, before their time.
    pub async fn sweep(&self, retention: Retention, ages: &Ages) -> Result<u64, StoreError> {
        let mut cut = 0;
        loop {
            let is_full = self.database.used_bytes().await? > retention.bytes;
            let oldest = sqlx::query_as("SELECT number, at FROM events ORDER BY number LIMIT $1");
            let oldest: Vec<(i64, f64)> =
                oldest.bind(SWEEP_CHUNK).fetch_all(&self.database.readers).await?;
            let is_old = |date| ages.is_older(date, retention.age.as_secs_f64());
            let Some(&(last, _)) = oldest.iter().rfind(|(_, date)| is_full || is_old(*date)) else {
                self.database.shrink().await?;
                return Ok(cut);
            };
            cut += oldest.iter().filter(|(_, date)| is_full && !is_old(*date)).count() as u64;
            let mut transaction = self.database.begin().await?;
            for sql in
                ["UPDATE journal SET floor = $1 + 1", "DELETE FROM events WHERE number <= $1"]
            {
                sqlx::query(sql).bind(last).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
    }

    pub async fn close(&self) {
        self.database.close().await;
    }
}
