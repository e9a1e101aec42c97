//! A rollout's minions. Each has its batch and its master from the start.

use super::CHUNK;
use crate::model::{CheckState, MinionProgress, Outcome};
use crate::store::database::Transaction;
use crate::store::sql::{Sql, sql};
use crate::store::{Store, StoreError};

/// Outcomes come from the job's current results, so a late return shows up.
const COLUMNS: &str = "SELECT planned.minion, planned.fingerprint, planned.master, planned.batch,
    planned.group_value, planned.jid, coalesce(results.outcome, planned.outcome) AS outcome,
    CASE WHEN results.outcome IS NULL THEN planned.reason ELSE results.reason END AS reason,
    planned.unconfirmed AND results.outcome IS NULL AS unconfirmed,
    check_state, check_reason, check_jid, retried_in";
pub(super) const WITH_RESULTS: &str =
    " FROM rollout_minions AS planned LEFT JOIN results USING (jid, minion) WHERE";
/// The minions that were sent the job and are not known to be well, as in the index
/// `rollout_minions_unsettled`. A success that the job cache overrides is corrected here too.
pub(super) const UNSETTLED: &str = " AND planned.jid IS NOT NULL
    AND (coalesce(planned.outcome, '') <> 'succeeded' OR coalesce(planned.check_state, 'passed') <> 'passed')";
/// Those of them for which [`MinionProgress::failure`] gives one.
const FAILED: &str =
    " AND (coalesce(results.outcome, planned.outcome) IN ('failed', 'lost', 'unresponsive', 'offline')
        OR check_state = 'failed'
        OR (check_state = 'skipped' AND coalesce(results.outcome, planned.outcome) = 'succeeded'))";

#[derive(Clone, Default, sqlx::FromRow)]
pub(crate) struct PlannedMinion {
    pub minion: String,
    /// Empty if its key is not known.
    pub fingerprint: String,
    /// Empty in a rollout that an earlier version stored.
    pub master: String,
    pub batch: i64,
    pub group_value: Option<String>,
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct RolloutMinionRow {
    #[sqlx(flatten)]
    pub planned: PlannedMinion,
    pub jid: Option<String>,
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub unconfirmed: bool,
    pub check_state: Option<CheckState>,
    pub check_reason: Option<String>,
    pub check_jid: Option<String>,
    pub retried_in: Option<String>,
}

impl RolloutMinionRow {
    pub fn progress(&self) -> MinionProgress {
        MinionProgress {
            is_sent: self.jid.is_some(),
            outcome: self.outcome.unwrap_or(Outcome::Pending),
            is_unconfirmed: self.unconfirmed,
            check: self.check_state,
        }
    }
}

/// Which of a rollout's minions to read. By default, all.
#[derive(Clone, Default)]
pub(crate) struct MinionSelection {
    /// An id and a fingerprint.
    pub after: Option<(String, String)>,
    pub failed_only: bool,
    pub limit: Option<u32>,
}

/// The part of a batch that goes to one master, as one job.
#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct NextJob {
    pub batch: i64,
    pub master: String,
}

fn of_rollout(columns: &'static str, id: &str) -> Sql {
    sql(columns).then(WITH_RESULTS).then_if(" rollout = ?", Some(id))
}

pub(super) async fn add(
    transaction: &mut Transaction,
    id: &str,
    minions: &[PlannedMinion],
) -> Result<(), StoreError> {
    write(transaction, id, minions, " ON CONFLICT DO NOTHING").await
}

/// An upsert, since that gives many rows each its own value in one statement.
pub(super) async fn set_batches(
    transaction: &mut Transaction,
    id: &str,
    minions: &[PlannedMinion],
) -> Result<(), StoreError> {
    let on_conflict = " ON CONFLICT (rollout, minion, fingerprint)
        DO UPDATE SET batch = excluded.batch WHERE rollout_minions.jid IS NULL";
    write(transaction, id, minions, on_conflict).await
}

async fn write(
    transaction: &mut Transaction,
    id: &str,
    minions: &[PlannedMinion],
    on_conflict: &str,
) -> Result<(), StoreError> {
    for chunk in minions.chunks(CHUNK) {
        let rows = chunk.iter().map(
            |PlannedMinion { minion, fingerprint, master, batch, group_value }| {
                vec![
                    id.into(),
                    minion.into(),
                    fingerprint.into(),
                    master.into(),
                    (*batch).into(),
                    group_value.into(),
                ]
            },
        );
        let insert = sql(
            "INSERT INTO rollout_minions (rollout, minion, fingerprint, master, batch, group_value) VALUES",
        );
        insert.then_rows(rows).then(on_conflict).run(&mut *transaction).await?;
    }
    Ok(())
}

/// Marks the minions as taken by this retry. False if another has taken one of them.
pub(super) async fn mark_retried(
    transaction: &mut Transaction,
    origin: &str,
    retry: &str,
    minions: &[PlannedMinion],
) -> Result<bool, StoreError> {
    // Two retries take turns, since they could deadlock on the minions' rows.
    let lock = sql("UPDATE rollouts SET state = state WHERE id = $1");
    lock.bind(origin).run(&mut *transaction).await?;
    for chunk in minions.chunks(CHUNK) {
        let mark = sql("UPDATE rollout_minions SET retried_in = $1
            WHERE rollout = $2 AND retried_in IS NULL AND minion");
        let keys = chunk.iter().map(|it| format!("{}/{}", it.minion, it.fingerprint));
        let mark = mark.bind(retry).bind(origin).then_in(chunk.iter().map(|it| &it.minion));
        let mark = mark.then(" AND").then_is_among("(minion || '/' || fingerprint)", keys);
        if mark.run(&mut *transaction).await? != chunk.len() as u64 {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Store {
    /// Ordered by id and fingerprint.
    pub async fn rollout_minions(
        &self,
        id: &str,
        selection: &MinionSelection,
    ) -> Result<Vec<RolloutMinionRow>, StoreError> {
        let mut select = of_rollout(COLUMNS, id);
        if selection.failed_only {
            select = select.then(UNSETTLED).then(FAILED);
        }
        if let Some((minion, fingerprint)) = &selection.after {
            select = select.then(" AND (planned.minion, planned.fingerprint) >");
            select = select.then_rows([vec![minion.into(), fingerprint.into()]]);
        }
        let select = select.then(" ORDER BY planned.minion, planned.fingerprint");
        select.then_if(" LIMIT ?", selection.limit).all(&self.database).await
    }

    /// Leaves a rollout as version 0.1.0 stored it at `home`: without masters and minion keys.
    #[cfg(test)]
    pub async fn make_rollout_old(&self, id: &str, home: &str) {
        let mut plan = self.rollout(id).await.unwrap().unwrap().plan;
        plan.only_master = None;
        let plan_json = serde_json::json!(plan).to_string();
        let update = sql("UPDATE rollouts SET home = $2, plan_json = $3, batch_master = '',
            rules_master = NULL WHERE id = $1");
        update.bind(id).bind(home).bind(&plan_json).run(&self.database).await.unwrap();
        let update =
            sql("UPDATE rollout_minions SET master = '', fingerprint = '' WHERE rollout = $1");
        update.bind(id).run(&self.database).await.unwrap();
    }

    /// The minions of one job, in no order.
    pub async fn batch_minions(
        &self,
        id: &str,
        jid: &str,
    ) -> Result<Vec<RolloutMinionRow>, StoreError> {
        of_rollout(COLUMNS, id).then_if(" AND planned.jid = ?", Some(jid)).all(&self.database).await
    }

    /// `None` if every minion has been sent the job.
    pub async fn next_job(&self, id: &str) -> Result<Option<NextJob>, StoreError> {
        // `jid` is in the order only so that PostgreSQL reads the index in its order too.
        let select =
            sql("SELECT batch, master FROM rollout_minions WHERE jid IS NULL AND rollout = $1
            ORDER BY jid, batch, master LIMIT 1");
        select.bind(id).first(&self.database).await
    }

    /// The minions that have not been sent the job: those of one job, or else all.
    pub async fn unsent_minions(
        &self,
        id: &str,
        job: Option<&NextJob>,
    ) -> Result<Vec<PlannedMinion>, StoreError> {
        sql("SELECT minion, fingerprint, master, batch, group_value FROM rollout_minions
            WHERE jid IS NULL AND rollout = $1")
        .bind(id)
        .then_if(" AND batch = ?", job.map(|job| job.batch))
        .then_if(" AND master = ?", job.map(|job| &job.master))
        .then(" ORDER BY jid, batch, master, minion")
        .all(&self.database)
        .await
    }

    /// The first of all [`Self::unsent_minions`].
    pub async fn first_unsent_minions(
        &self,
        id: &str,
        limit: usize,
    ) -> Result<Vec<PlannedMinion>, StoreError> {
        sql("SELECT minion, fingerprint, master, batch, group_value FROM rollout_minions
            WHERE jid IS NULL AND rollout = $1 ORDER BY jid, batch, master, minion LIMIT $2")
        .bind(id)
        .bind(limit as i64)
        .all(&self.database)
        .await
    }

    /// Whether any minion of this batch is known to have run the job.
    pub async fn has_batch_run(&self, id: &str, batch: i64) -> Result<bool, StoreError> {
        let select =
            of_rollout("SELECT planned.minion", id).then_if(" AND planned.batch = ?", Some(batch));
        let select = select.then(
            " AND coalesce(results.outcome, planned.outcome) IN ('succeeded', 'failed', 'lost')
            AND NOT (planned.unconfirmed AND results.outcome IS NULL) LIMIT 1",
        );
        let found: Vec<String> = select.column(&self.database).await?;
        Ok(!found.is_empty())
    }

    /// How many minions count against `max_failures`. Its cost grows only with those.
    pub async fn rollout_failures(&self, id: &str) -> Result<i64, StoreError> {
        let select = of_rollout("SELECT count(*)", id).then(UNSETTLED).then(FAILED);
        Ok(select.value(&self.database).await?.unwrap_or_default())
    }

    /// The ids of those minions, in order.
    pub async fn failed_rollout_minions(&self, id: &str) -> Result<Vec<String>, StoreError> {
        let select = of_rollout("SELECT planned.minion", id).then(UNSETTLED).then(FAILED);
        select.then(" ORDER BY 1").column(&self.database).await
    }
}
