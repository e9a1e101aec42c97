//! Records a rollout's job before it is published, and its outcomes after it has ended.

use std::collections::BTreeMap;

use super::{CHUNK, Lease, NextJob, PlannedMinion, RolloutMinionRow};
use crate::model::{CheckState, Outcome, StoredPlan};
use crate::store::database::Transaction;
use crate::store::sql::sql;
use crate::store::{Store, StoreError, now};

impl Store {
    /// Gives `jid` to the minions of the next job, unless the lease is lost or the rollout no longer
    /// runs. They belong to this store's master from then on.
    pub async fn begin_batch(
        &self,
        lease: &Lease,
        jid: &str,
        next: &NextJob,
    ) -> Result<bool, StoreError> {
        let master = self.master().unwrap_or_default();
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET batch_jid = $3, batch = $4, batch_master = $5
             WHERE id = $1 AND lease = $2 AND state = 'running' AND batch_jid IS NULL",
        );
        if update.bind(jid).bind(next.batch).bind(master).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        let assign = sql("UPDATE rollout_minions SET jid = $1, master = $2
            WHERE jid IS NULL AND rollout = $3 AND batch = $4 AND master = $5");
        let assign = assign.bind(jid).bind(master).bind(&lease.rollout);
        if assign.bind(next.batch).bind(&next.master).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        let insert = sql("INSERT INTO rollout_jobs (jid, rollout, batch) VALUES ($1, $2, $3)");
        insert.bind(jid).bind(&lease.rollout).bind(next.batch).run(&mut transaction).await?;
        transaction.commit().await?;
        // A power cut must not undo this record of a batch that is about to go out.
        self.database.sync().await?;
        Ok(true)
    }

    /// Replaces the plan, and the batches of these unsent minions. False if the lease is lost, or the
    /// rollout has ended.
    pub async fn replan_rollout(
        &self,
        lease: &Lease,
        plan: &StoredPlan,
        moved: &[PlannedMinion],
    ) -> Result<bool, StoreError> {
        let plan_json = serde_json::json!(plan).to_string();
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET plan_json = $3
             WHERE id = $1 AND lease = $2 AND state IN ('running', 'paused') AND batch_jid IS NULL",
        );
        if update.bind(&plan_json).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        super::minions::set_batches(&mut transaction, &lease.rollout, moved).await?;
        transaction.commit().await.map(|()| true)
    }

    /// Undoes [`Self::begin_batch`] for a job that is known not to have been sent.
    pub async fn undo_batch(
        &self,
        lease: &Lease,
        jid: &str,
        next: &NextJob,
    ) -> Result<(), StoreError> {
        let Some(mut transaction) = self.close_batch(lease, jid, 0.0).await? else { return Ok(()) };
        let update = sql(
            "UPDATE rollout_minions SET jid = NULL, master = $3 WHERE rollout = $1 AND jid = $2",
        );
        update.bind(&lease.rollout).bind(jid).bind(&next.master).run(&mut transaction).await?;
        sql("DELETE FROM rollout_jobs WHERE jid = $1").bind(jid).run(&mut transaction).await?;
        let rewind = sql("UPDATE rollouts
            SET batch = coalesce((SELECT max(batch) FROM rollout_jobs WHERE rollout = $1), 0) WHERE id = $1");
        rewind.bind(&lease.rollout).run(&mut transaction).await?;
        transaction.commit().await
    }

    /// Copies a job's outcomes to the rollout, so that they remain after the job is swept. If a
    /// minion's check is `pending`, the batch stays open for that check. Else the wait begins.
    pub async fn end_job(
        &self,
        lease: &Lease,
        jid: &str,
        minions: &[RolloutMinionRow],
        wait: f64,
    ) -> Result<(), StoreError> {
        let opened = match minions.iter().any(|row| row.check_state == Some(CheckState::Pending)) {
            true => self.open_check(lease, jid).await?,
            false => self.close_batch(lease, jid, wait).await?,
        };
        let Some(mut transaction) = opened else { return Ok(()) };
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for row in minions {
            let key =
                (row.outcome, &row.reason, row.unconfirmed, row.check_state, &row.check_reason);
            alike.entry(key).or_default().push(&row.planned.minion);
        }
        for ((outcome, reason, unconfirmed, check_state, check_reason), ids) in alike {
            for chunk in ids.chunks(CHUNK) {
                let update = sql("UPDATE rollout_minions
                    SET outcome = $1, reason = $2, unconfirmed = $3, check_state = $4, check_reason = $5
                    WHERE rollout = $6 AND jid = $7 AND minion IN");
                let update = update.bind(outcome.map(Outcome::name)).bind(reason).bind(unconfirmed);
                let update = update.bind(check_state.map(<&str>::from)).bind(check_reason);
                let ids = chunk.iter().map(|id| (*id).into()).collect();
                update
                    .bind(&lease.rollout)
                    .bind(jid)
                    .then_rows([ids])
                    .run(&mut transaction)
                    .await?;
            }
        }
        transaction.commit().await
    }

    async fn open_check(
        &self,
        lease: &Lease,
        jid: &str,
    ) -> Result<Option<Transaction>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET check_spent = 0
             WHERE id = $1 AND lease = $2 AND batch_jid = $3 AND check_spent IS NULL",
        );
        Ok((update.bind(jid).run(&mut transaction).await? == 1).then_some(transaction))
    }

    pub(super) async fn close_batch(
        &self,
        lease: &Lease,
        jid: &str,
        wait: f64,
    ) -> Result<Option<Transaction>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET batch_jid = NULL, check_spent = NULL, check_until = NULL, next_batch_at = $4
             WHERE id = $1 AND lease = $2 AND batch_jid = $3",
        );
        let closed = update.bind(jid).bind(now() + wait).run(&mut transaction).await?;
        Ok((closed == 1).then_some(transaction))
    }

    /// The newest job of the rollout's batches, or else of its check.
    pub async fn last_rollout_job(
        &self,
        id: &str,
        of_check: bool,
    ) -> Result<Option<String>, StoreError> {
        let select =
            sql("SELECT jid FROM rollout_jobs WHERE rollout = $1 AND (check_of IS NOT NULL) = $2
            ORDER BY batch DESC, jid DESC LIMIT 1");
        select.bind(id).bind(of_check).value(&self.database).await
    }
}
