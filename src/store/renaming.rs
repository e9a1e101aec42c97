//! Gives a renamed master all that is stored under its former name.
//!
//! What is under way moves at once. The history may be too large for that, and moves a page at a
//! time. The former name stays registered until the end, so that its rules still guard the rest.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::database::Transaction;
use super::result_keys::longer_key;
use super::sql::{Sql, sql};
use super::{MasterRow, Store, StoreError};
use crate::background::boxed;

const PAGE_ROWS: u32 = if cfg!(test) { 2 } else { 2000 };
/// Short, since the gateway's start or its next heartbeat waits for it.
const TURN: Duration = Duration::from_secs(2);
/// The tables that grow with the history, each with an indexed column to page by.
const HISTORY: [(&str, &str); 5] = [
    ("jobs", "jid"),
    ("audit", "id"),
    ("state_runs", "minion"),
    ("state_changes", "jid"),
    ("job_owners", "jid"),
];
/// In all statements here, `$1` is the new name and `$2` the former.
const CURRENT: [&str; 11] = [
    "UPDATE minion_status SET master = $1 WHERE master = $2",
    "UPDATE status_watches SET master = $1 WHERE master = $2",
    "UPDATE rollout_minions SET master = $1 WHERE master = $2",
    "UPDATE rollouts SET batch_master = $1 WHERE batch_master = $2",
    "UPDATE rollouts SET rules_master = $1 WHERE rules_master = $2",
    "UPDATE sessions SET rules_master = $1 WHERE rules_master = $2",
    "UPDATE notices SET master = $1 WHERE master = $2",
    "DELETE FROM notify_masters WHERE master = $1
        AND EXISTS (SELECT 1 FROM notify_masters WHERE master = $2)",
    "UPDATE notify_masters SET master = $1 WHERE master = $2",
    "DELETE FROM pending_keys WHERE master = $1
        AND minion IN (SELECT minion FROM pending_keys WHERE master = $2)",
    "UPDATE pending_keys SET master = $1 WHERE master = $2",
];

/// How far the history has been moved. If this is lost, the pages are only read again.
#[derive(Default)]
pub(crate) struct RenameProgress {
    table: usize,
    before: Option<String>,
}

/// Takes the place of a former name's marker, so that a rename goes on after any restart.
fn renamed_to(name: &str) -> String {
    format!("renamed to {name}")
}

impl MasterRow {
    pub fn is_being_renamed_to(&self, name: &str) -> bool {
        self.marker == renamed_to(name)
    }
}

impl Store {
    /// Works on the rename for a moment, and removes the former name once nothing is left. It stops
    /// if that name has been heard since `former` was read.
    pub async fn replace_former_name(
        &self,
        former: &MasterRow,
        progress: &mut RenameProgress,
    ) -> Result<(), StoreError> {
        boxed(async move {
            let started = Instant::now();
            if !former.is_being_renamed_to(self.master().unwrap_or_default()) {
                *progress = RenameProgress::default();
                let Some(mut transaction) = self.lock_former(former).await? else { return Ok(()) };
                self.move_current(&mut transaction, &former.name).await?;
                transaction.commit().await?;
            }
            while started.elapsed() < TURN {
                let Some(mut transaction) = self.lock_former(former).await? else { break };
                if progress.table == HISTORY.len() {
                    // Again, for what was started while both names were registered.
                    self.move_current(&mut transaction, &former.name).await?;
                    let delete = sql("DELETE FROM masters WHERE name = $1").bind(&former.name);
                    delete.run(&mut transaction).await?;
                    return transaction.commit().await;
                }
                let before = self.move_page(&mut transaction, &former.name, progress).await?;
                transaction.commit().await?;
                progress.table += usize::from(before.is_none());
                progress.before = before;
            }
            Ok::<_, StoreError>(())
        })
        .await
    }

    /// Makes this master's gateways take turns. `None` if the name is gone, or in use again.
    async fn lock_former(&self, former: &MasterRow) -> Result<Option<Transaction>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let mark = sql("UPDATE masters SET marker = $1 WHERE name = $2 AND heard_at = $3");
        let mark = mark.bind(&renamed_to(self.master().unwrap_or_default())).bind(&former.name);
        let is_marked = mark.bind(former.heard_at).run(&mut transaction).await? == 1;
        Ok(is_marked.then_some(transaction))
    }

    fn with_names(&self, text: &str, former: &str) -> Sql {
        sql(text.to_owned()).bind(self.master()).bind(former)
    }

    async fn move_current(
        &self,
        transaction: &mut Transaction,
        former: &str,
    ) -> Result<(), StoreError> {
        let name = self.master().unwrap_or_default();
        for update in self.job_updates(former) {
            let update = update.then(" AND jid IN (SELECT jid FROM jobs WHERE NOT done)");
            update.run(&mut *transaction).await?;
        }
        for text in CURRENT {
            self.with_names(text, former).run(&mut *transaction).await?;
        }
        // Finds `master` and `only_master`, but no part of a text, whose quotes would be escaped.
        let in_plan = |name: &str| format!("master\":{}", json!(name));
        let plans = sql("UPDATE rollouts SET plan_json = replace(plan_json, $2, $1)
            WHERE replace(plan_json, $2, $1) <> plan_json");
        plans.bind(&in_plan(name)).bind(&in_plan(former)).run(&mut *transaction).await?;
        let earlier = sql("UPDATE masters SET marker = $1 WHERE marker = $2");
        earlier.bind(&renamed_to(name)).bind(&renamed_to(former)).run(transaction).await.map(drop)
    }

    /// Moves the next page, newest first, and gives its lowest key. `None` after a table's last.
    async fn move_page(
        &self,
        transaction: &mut Transaction,
        former: &str,
        progress: &RenameProgress,
    ) -> Result<Option<String>, StoreError> {
        let (table, key) = HISTORY[progress.table];
        let (tables, updates) = if table == "jobs" {
            (vec![table, "results"], self.job_updates(former))
        } else {
            let update = format!("UPDATE {table} SET master = $1 WHERE master = $2");
            (vec![table], vec![self.with_names(&update, former)])
        };
        let below = |sql: Sql| sql.then_if(&format!(" AND {key} < ?"), progress.before.as_ref());
        let mut lowest: Option<String> = None;
        for table in tables {
            let select = below(sql(format!("SELECT {key} FROM {table} WHERE TRUE")));
            let order = format!(" ORDER BY {key} DESC LIMIT 1 OFFSET ?");
            let select = select.then_if(&order, Some(PAGE_ROWS));
            lowest = lowest.max(select.value::<String>(&mut *transaction).await?);
        }
        for update in updates {
            let update = below(update).then_if(&format!(" AND {key} >= ?"), lowest.as_ref());
            update.run(&mut *transaction).await?;
        }
        Ok(lowest)
    }

    /// These move a job as a whole. Each takes a further condition on `jid`.
    fn job_updates(&self, former: &str) -> Vec<Sql> {
        let separator = longer_key("", "");
        let (new, old) = (format!("'{separator}' || $1"), format!("'{separator}' || $2"));
        let has_longer_key = format!("substr(minion, length(minion) - length($2)) = {old}");
        // A job that went to both names keeps both parts. An open one needs its results to be ended.
        let is_free = |table: &str| {
            format!(
                "NOT EXISTS (SELECT 1 FROM job_parts AS part
                    WHERE part.jid = {table}.jid AND part.master = $2 AND NOT part.done)"
            )
        };
        let mut texts = vec![
            "UPDATE jobs SET master = $1 WHERE master = $2".to_owned(),
            "UPDATE job_parts SET master = $1 WHERE master = $2 AND NOT EXISTS
                (SELECT 1 FROM job_parts AS part WHERE part.jid = job_parts.jid AND part.master = $1)"
                .to_owned(),
            format!("UPDATE results SET master = $1 WHERE master = $2 AND {}", is_free("results")),
        ];
        texts.extend(["results", "job_progress", "cancel_requests"].map(|table| {
            format!(
                "UPDATE {table} SET minion = replace(minion, {old}, {new})
                 WHERE {has_longer_key} AND {}",
                is_free(table)
            )
        }));
        texts.iter().map(|text| self.with_names(text, former)).collect()
    }
}
