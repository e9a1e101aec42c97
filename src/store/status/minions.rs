//! Each minion's status: reading it, marking it stale, and removing it with the minion's key.

use std::collections::BTreeMap;

use super::deriving::Cause;
use super::{CHUNK, SEPARATOR, micros};
use crate::model::status::{Micros, MinionStatus};
use crate::store::sql::sql;
use crate::store::{Ages, Store, StoreError};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct StatusRow {
    pub minion: String,
    pub status: MinionStatus,
    pub since: Option<Micros>,
    pub jid: Option<String>,
    pub call_json: Option<String>,
    pub(super) last_run_at: Option<Micros>,
    pub highstate_at: Option<Micros>,
    pub heard_at: Option<Micros>,
    pub usual_interval: Option<Micros>,
    pub(super) allowance: Option<Micros>,
    pub(super) stale_at: Option<Micros>,
    pub(super) resumed_at: Option<Micros>,
    pub(super) has_findings: bool,
    pub(super) master: Option<String>,
    pub(super) outdated: bool,
    pub alerts_json: Option<String>,
}

/// The minions that have one status, shown by runs of the same call.
#[derive(sqlx::FromRow)]
pub(crate) struct StatusGroup {
    pub status: MinionStatus,
    pub call_json: Option<String>,
    /// The master through which they last reported.
    pub master: Option<String>,
    /// False if they last reported through another master.
    pub is_ours: bool,
    /// Whether they may be another master's, since they are known only from a shared history.
    pub may_be_others: bool,
    /// Whether their key has been seen. That is noted only on a master of syndics.
    pub had_key: bool,
    joined: String,
}

impl StatusGroup {
    pub fn minions(&self) -> impl Iterator<Item = &str> {
        self.joined.split(SEPARATOR)
    }
}

/// A minion whose last highstate is too long ago by the calendar, and that is not stale yet.
#[derive(sqlx::FromRow)]
pub(crate) struct Overdue {
    pub minion: String,
    /// When that highstate arrived.
    pub heard_at: Micros,
    pub allowance: Micros,
}

/// In SQL, the time that a minion may go without a highstate. `$1` is the setting.
const ALLOWANCE: &str = "nullif(coalesce($1, allowance), 0)";

impl Store {
    pub async fn status_groups(&self) -> Result<Vec<StatusGroup>, StoreError> {
        let select = sql(
            "SELECT status, call_json, master, NOT $1 OR coalesce(master = $2, TRUE) AS is_ours, had_key,
                 $1 AND master IS NULL AS may_be_others, string_agg(minion, '/') AS joined
             FROM minion_status GROUP BY status, call_json, master, had_key",
        );
        select.bind(self.is_shared()).bind(self.master()).all(&self.database).await
    }

    pub async fn statuses_of(&self, minions: &[&str]) -> Result<Vec<StatusRow>, StoreError> {
        sql("SELECT * FROM minion_status WHERE minion").then_in(minions).all(&self.database).await
    }

    /// `setting` replaces each minion's own allowance, and 0 makes nobody stale.
    pub async fn overdue_minions(
        &self,
        setting: Option<Micros>,
        now: Micros,
    ) -> Result<Vec<Overdue>, StoreError> {
        let select = format!(
            "SELECT minion, heard_at, {ALLOWANCE} AS allowance FROM minion_status
             WHERE stale_at IS NULL AND heard_at + {ALLOWANCE} < $2"
        );
        sql(select).bind(setting).bind(now).all(&self.database).await
    }

    /// Makes each stale since the time beside it, unless it has run a highstate meanwhile.
    pub async fn mark_stale(&self, minions: &[(Overdue, Micros)]) -> Result<(), StoreError> {
        let by_id: BTreeMap<_, _> = minions.iter().map(|it| (it.0.minion.as_str(), it)).collect();
        let ids: Vec<_> = by_id.keys().copied().collect();
        for ids in ids.chunks(CHUNK) {
            let mut transaction = self.database.begin().await?;
            let mut rows = Self::lock_minions(&mut transaction, ids).await?;
            rows.retain_mut(|row| {
                let Some((overdue, since)) = by_id.get(row.minion.as_str()) else { return false };
                row.master = self.master().map(String::from);
                let is_due = row.heard_at == Some(overdue.heard_at);
                is_due && row.stale_at.replace(*since).is_none()
            });
            let notices = self.derive(&mut transaction, rows, Cause::Upkeep).await?;
            self.add_notices(&mut transaction, &notices).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Derives anew the rows that a restore has left outdated, and those that a changed setting no
    /// longer makes stale. That is no news of a minion, so nobody is notified.
    pub async fn revise_statuses(
        &self,
        setting: Option<Micros>,
        now: Micros,
    ) -> Result<(), StoreError> {
        let select = format!(
            "SELECT minion FROM minion_status WHERE outdated
             OR (stale_at IS NOT NULL AND coalesce(heard_at + {ALLOWANCE} >= $2, TRUE)
                 AND (NOT $3 OR master = $4)) ORDER BY minion"
        );
        let select = sql(select).bind(setting).bind(now).bind(self.is_shared()).bind(self.master());
        let ids: Vec<String> = select.column(&self.database).await?;
        for ids in Vec::from_iter(ids.iter().map(String::as_str)).chunks(CHUNK) {
            let mut transaction = self.database.begin().await?;
            let mut rows = Self::lock_minions(&mut transaction, ids).await?;
            // Another master's gateways may have another setting.
            let is_ours =
                |row: &&mut StatusRow| !self.is_shared() || row.master.as_deref() == self.master();
            for row in rows.iter_mut().filter(is_ours) {
                let allowance = setting.or(row.allowance).filter(|it| *it > 0);
                if row.heard_at.zip(allowance).is_none_or(|(at, more)| at + more >= now) {
                    row.stale_at = None;
                }
            }
            self.derive(&mut transaction, rows, Cause::Upkeep).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    pub async fn note_keys(&self, minions: Vec<&str>) -> Result<(), StoreError> {
        self.for_minions(minions, &["UPDATE minion_status SET had_key = TRUE"]).await
    }

    /// Their changes stay, as their jobs do.
    pub async fn remove_statuses(&self, minions: Vec<&str>) -> Result<(), StoreError> {
        let deletes =
            ["DELETE FROM state_runs", "DELETE FROM state_findings", "DELETE FROM minion_status"];
        self.for_minions(minions, &deletes).await
    }

    /// The minions whose last run is older than `age` seconds.
    pub async fn idle_minions(&self, age: f64, ages: &Ages) -> Result<Vec<String>, StoreError> {
        let mut select = sql("SELECT minion FROM minion_status WHERE last_run_at IS NULL");
        for dates in &ages.older_than(age).0 {
            select = select.then_if(" OR last_run_at >= ?", Some(micros(dates.start)));
            select = select.then_if(" AND last_run_at < ?", Some(micros(dates.end)));
        }
        select.column(&self.database).await
    }

    async fn for_minions(
        &self,
        mut minions: Vec<&str>,
        statements: &[&'static str],
    ) -> Result<(), StoreError> {
        minions.sort_unstable();
        for ids in minions.chunks(CHUNK) {
            let mut transaction = self.database.begin().await?;
            Self::lock_minions(&mut transaction, ids).await?;
            for statement in statements {
                let statement = sql(*statement).then(" WHERE minion").then_in(ids);
                statement.run(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}
