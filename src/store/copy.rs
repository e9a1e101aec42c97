//! Copies one database into another: a backup, a restore, or the move to PostgreSQL.
//!
//! A copy only adds the rows that its target lacks, in one transaction.

use std::fs;
use std::path::Path;

use serde_json::Value;
use sqlx::{Column, Row, TypeInfo};

use super::clock_spans::infer_spans;
use super::database::{Database, Transaction};
use super::job_data::without_arguments;
use super::job_tasks::without_inputs;
use super::outbox::{OUTBOX_TABLES, recount_queues};
use super::rollouts::{RESTORED, check_without_data};
use super::sql::{Param, RawRow, per_statement, sql};
use super::users::revoke_keys_of_revoked_users;
use super::{FILE, Store, StoreError, at};
use crate::json;
use crate::model::status::RunCall;

/// Few, since a row may hold a large return.
const PAGE: u32 = 64;

/// Each table with its primary key, but for `master_requests`, which no copy may hold, and the
/// registry of masters, which their gateways write anew.
/// A table comes before those that refer to it.
pub(super) const TABLES: [(&str, &[&str]); 37] = [
    ("signing_keys", &["id"]),
    ("issuer_keys", &["issuer"]),
    ("sessions", &["id"]),
    ("revoked_salt_tokens", &["sha256"]),
    ("revoked_users", &["eauth", "name"]),
    ("sign_ons", &["eauth", "name"]),
    ("api_keys", &["id"]),
    ("job_owners", &["jid"]),
    ("job_tasks", &["jid"]),
    ("jobs", &["jid"]),
    ("return_dictionaries", &["id"]),
    ("results", &["jid", "minion"]),
    ("state_runs", &["minion", "jid", "part"]),
    ("minion_status", &["minion"]),
    ("state_findings", &["minion", "status", "place"]),
    ("state_changes", &["at", "id"]),
    ("state_change_names", &["at", "id", "name"]),
    ("status_watches", &["id"]),
    ("job_parts", &["jid", "master"]),
    ("job_progress", &["jid", "minion"]),
    ("job_steps", &["jid", "step"]),
    ("cancel_requests", &["jid", "minion"]),
    ("syndic_minions", &["minion"]),
    ("idempotency_keys", &["eauth", "name", "key"]),
    ("rollouts", &["id"]),
    ("rollout_secrets", &["rollout"]),
    ("rollout_minions", &["rollout", "minion", "fingerprint"]),
    ("rollout_jobs", &["jid"]),
    ("notify_destinations", &["name"]),
    ("notify_masters", &["master"]),
    ("notice_queues", &["destination", "topic"]),
    ("notices", &["destination", "topic", "position"]),
    ("call_runs", &["call_sha256"]),
    ("pending_keys", &["master", "minion"]),
    ("audit", &["id"]),
    ("hook_deliveries", &["id"]),
    ("clock_spans", &["id"]),
];

/// Whether a backup holds the arguments and returns of jobs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JobData {
    Included,
    LeftOut,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Into a store that is in use.
    Move,
    Backup(JobData),
}

impl Purpose {
    fn copies(self, table: &str) -> bool {
        match table {
            "rollout_secrets" => self == Self::Move,
            _ if OUTBOX_TABLES.contains(&table) => self == Self::Move,
            "return_dictionaries" | "state_change_names" | "job_steps" => {
                self != Self::Backup(JobData::LeftOut)
            }
            _ => true,
        }
    }

    /// Takes out of a cell what the copy must not hold.
    fn edit(self, table: &str, column: &str, cell: &mut Param) -> Result<(), StoreError> {
        if self == Self::Backup(JobData::LeftOut) && table == "results" {
            match column {
                "return_bytes" | "return_digest" | "return_dictionary" => {
                    *cell = Param::Whole(None)
                }
                "return_compressed" => *cell = Param::Bytes(None),
                "return_json" => *cell = Param::Text(None),
                _ => {}
            }
        }
        let (Self::Backup(job_data), Param::Text(text)) = (self, cell) else { return Ok(()) };
        match (table, column) {
            // An identity provider's tokens are usable outside the gateway, so no backup holds
            // them.
            ("sign_ons", "grant_json") => *text = None,
            _ if job_data == JobData::Included => {}
            ("jobs" | "rollouts", "call_json") => {
                *text = text.as_deref().map(without_arguments).transpose()?
            }
            ("rollouts", "check_json") => {
                *text = text.as_deref().map(check_without_data).transpose()?
            }
            ("state_runs" | "minion_status" | "state_findings" | "state_changes", "call_json") => {
                let call = text.as_deref().map(RunCall::from_json);
                *text = call.map(|call| call.without_arguments().to_json())
            }
            ("state_runs", "states_json")
            | ("state_findings" | "state_changes", "text_json" | "changes_json") => *text = None,
            ("job_tasks", "run_json") => *text = text.as_deref().map(without_inputs).transpose()?,
            ("job_progress", "last_state") => *text = None,
            ("audit", "json") => *text = text.as_deref().map(record_without_arguments),
            _ => {}
        }
        Ok(())
    }
}

fn record_without_arguments(record_json: &str) -> String {
    let mut record = json::parse(record_json).unwrap_or_default();
    for field in ["args", "kwargs", "task_inputs"] {
        if let Some(value) = record.get_mut(field) {
            *value = Value::Null;
        }
    }
    record.to_string()
}

/// What a restore did.
pub(crate) struct Restored {
    pub rows: u64,
    pub api_keys_left_out: u64,
}

/// A row's values by their columns' names.
fn cells(row: &RawRow) -> Result<Vec<(String, Param)>, sqlx::Error> {
    macro_rules! cells_of {
        ($row:expr) => {
            ($row.columns().iter())
                .map(|column| {
                    let at = column.ordinal();
                    let value = match column.type_info().name() {
                        "TEXT" => (&$row.try_get::<Option<String>, _>(at)?).into(),
                        "INTEGER" | "INT8" => Param::Whole($row.try_get(at)?),
                        "BOOLEAN" | "BOOL" => Param::Flag($row.try_get(at)?),
                        "BLOB" | "BYTEA" => Param::Bytes($row.try_get(at)?),
                        _ => Param::Real($row.try_get(at)?),
                    };
                    Ok((column.name().to_owned(), value))
                })
                .collect()
        };
    }
    match row {
        RawRow::Sqlite(row) => cells_of!(row),
        RawRow::Postgres(row) => cells_of!(row),
    }
}

fn row_bytes(row: &[(String, Param)]) -> usize {
    row.iter().map(|(_, value)| value.bytes()).sum()
}

async fn copy_table(
    from: &mut Transaction,
    to: &mut Transaction,
    (table, key): (&str, &[&str]),
    purpose: Purpose,
) -> Result<u64, StoreError> {
    let order = key.join(", ");
    let mut last = None;
    let mut added = 0;
    loop {
        let mut select = sql(format!("SELECT * FROM {table}"));
        if let Some(last) = last {
            select = select.then(&format!(" WHERE ({order}) >")).then_rows([last]);
        }
        let select = select.then(&format!(" ORDER BY {order} LIMIT {PAGE}"));
        let rows = select.raw_rows(from.into()).await?;
        let mut rows = rows.iter().map(cells).collect::<Result<Vec<_>, _>>()?;
        for (column, cell) in rows.iter_mut().flatten() {
            purpose.edit(table, column, cell)?;
        }
        let Some(newest) = rows.last() else { return Ok(added) };
        let in_key = newest.iter().filter(|(name, _)| key.contains(&name.as_str()));
        last = Some(in_key.map(|(_, value)| value.clone()).collect());
        let columns: Vec<_> = newest.iter().map(|(name, _)| &**name).collect();
        for part in per_statement(&rows, PAGE as usize, |row| row_bytes(row)) {
            let values =
                (part.iter()).map(|row| row.iter().map(|(_, value)| value.clone()).collect());
            let insert = sql(format!("INSERT INTO {table} ({}) VALUES", columns.join(", ")));
            let insert = insert.then_rows(values).then(" ON CONFLICT DO NOTHING");
            added += insert.run(&mut *to).await?;
        }
    }
}

/// Counts the rows that it added.
async fn copy(from: &Database, to: &Database, purpose: Purpose) -> Result<u64, StoreError> {
    let mut from = from.snapshot().await?;
    let mut to = to.begin().await?;
    let mut added = 0;
    for table in TABLES.into_iter().filter(|(name, _)| purpose.copies(name)) {
        added += copy_table(&mut from, &mut to, table, purpose).await?;
    }
    // A gateway that started on an empty store has imported the job cache, which names no owner.
    let adopt = sql("UPDATE jobs SET owner_eauth = owners.eauth, owner_name = owners.name,
        owner_api_key = owners.api_key, source = CASE WHEN parent IS NULL THEN 'api' ELSE source END
        FROM job_owners AS owners WHERE owners.jid = jobs.jid AND owner_eauth IS NULL");
    adopt.run(&mut to).await?;
    // The copy may be older than a user's revocation.
    revoke_keys_of_revoked_users(&mut to).await?;
    // It may also be older than the deletion of a job's data.
    let retire = "UPDATE return_dictionaries SET retired = TRUE WHERE jid IN (SELECT jid FROM jobs WHERE data_deleted)";
    sql(retire).run(&mut to).await?;
    if purpose == Purpose::Move {
        Store::revise_status_after_copy(&mut to).await?;
    }
    for column in ["jid", "routine_jid"] {
        let floor = sql(format!("SELECT {column} FROM history_floor"));
        let floor: Option<String> = floor.value(&mut from).await?;
        let raise = sql(format!("UPDATE history_floor SET {column} = $1 WHERE {column} < $1"));
        raise.bind(&floor).run(&mut to).await?;
    }
    recount_queues(&mut to).await?;
    to.commit().await.map(|()| added)
}

impl Store {
    /// Writes the store as it is at one moment to a new SQLite file.
    pub async fn back_up(&self, file: &Path, job_data: JobData) -> Result<u64, StoreError> {
        // A retired dictionary holds data that has been deleted.
        self.replace_retired_dictionaries().await?;
        let beside =
            file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let scratch = tempfile::tempdir_in(beside).map_err(at(beside))?;
        let draft = scratch.path().join(FILE);
        let backup = Database::in_file(&draft).await?;
        let rows = copy(&self.database, &backup, Purpose::Backup(job_data)).await?;
        // Only the main file is kept.
        sql("PRAGMA wal_checkpoint(TRUNCATE)").run(&backup).await?;
        backup.close().await;
        // A link, unlike a rename, never replaces a file.
        fs::hard_link(&draft, file).map_err(at(file)).map(|()| rows)
    }

    /// Adds what a backup has and the store lacks. Much may have happened since it was made, so
    /// it brings back no login, no API key unless asked, and sends no further batch of a rollout.
    pub async fn restore(&self, file: &Path, with_api_keys: bool) -> Result<Restored, StoreError> {
        // Opening migrates, so it is done on a copy.
        let scratch = tempfile::tempdir_in(&self.dir).map_err(at(&self.dir))?;
        let draft = scratch.path().join(FILE);
        if fs::copy(file, &draft).map_err(at(file))? == 0 {
            return Err(at(file)(std::io::Error::other("it is empty")));
        }
        let backup = Database::in_file(&draft).await?;
        infer_spans(&backup).await?;
        for change in [
            "DELETE FROM sessions",
            "DELETE FROM signing_keys",
            "DELETE FROM rollout_secrets",
            "UPDATE job_parts SET state = 'sending' WHERE state = 'waiting'",
        ] {
            sql(change).run(&backup).await?;
        }
        let halt = "UPDATE rollouts SET state = 'halted', reason = $1 WHERE state IN ('running', 'paused')";
        sql(halt).bind(RESTORED).run(&backup).await?;
        for table in OUTBOX_TABLES {
            sql(format!("DELETE FROM {table}")).run(&backup).await?;
        }
        let mut api_keys_left_out = 0;
        if !with_api_keys {
            api_keys_left_out = sql("DELETE FROM api_keys WHERE NOT revoked").run(&backup).await?;
        }
        Ok(Restored {
            rows: copy(&backup, &self.database, Purpose::Move).await?,
            api_keys_left_out,
        })
    }

    /// Copies the state folder's SQLite store into this one, with its logins and rollouts
    /// unchanged.
    pub async fn import_local(&self) -> Result<u64, StoreError> {
        let file = self.dir.join(FILE);
        fs::metadata(&file).map_err(at(&file))?;
        let local = Database::in_file(&file).await?;
        // A second copy would bring back each key and login that has been revoked since.
        for table in ["signing_keys", "audit"] {
            let newest: Option<String> =
                sql(format!("SELECT max(id) FROM {table}")).value(&local).await?.flatten();
            let copied = sql(format!("SELECT id FROM {table} WHERE id = $1")).bind(&newest);
            if copied.value::<String>(&self.database).await?.is_some() {
                let why = "it has been copied into this database before; copy it into an empty one";
                return Err(at(&file)(std::io::Error::other(why)));
            }
        }
        infer_spans(&local).await?;
        copy(&local, &self.database, Purpose::Move).await
    }
}
