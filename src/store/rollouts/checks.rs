//! Records the tries of a batch's check, and its verdict on each minion.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{CHUNK, Lease};
use crate::model::CheckState;
use crate::store::sql::sql;
use crate::store::{Store, StoreError, now};

/// What one try showed on one minion.
pub(crate) struct CheckVerdict {
    pub minion: String,
    pub jid: String,
    /// Why it did not pass; `None` if it did.
    pub objection: Option<String>,
}

impl Store {
    /// The tries of the check that follows the job `batch_jid`, oldest first.
    pub async fn check_tries(
        &self,
        id: &str,
        batch: i64,
        batch_jid: &str,
    ) -> Result<Vec<String>, StoreError> {
        let select =
            sql("SELECT jid FROM rollout_jobs WHERE rollout = $1 AND batch = $2 AND check_of = $3");
        let mut jids = select.bind(id).bind(batch).bind(batch_jid).column(&self.database).await?;
        jids.sort_unstable();
        Ok(jids)
    }

    /// Records a try that is about to be published. False if the lease is lost, or the rollout has
    /// ended.
    pub async fn begin_check_try(
        &self,
        lease: &Lease,
        batch_jid: &str,
        jid: &str,
        spent: Duration,
        left: Duration,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET check_spent = $4, check_until = $5
             WHERE id = $1 AND lease = $2 AND batch_jid = $3 AND state IN ('running', 'paused') RETURNING batch",
        );
        let update =
            update.bind(batch_jid).bind(spent.as_secs_f64()).bind(now() + left.as_secs_f64());
        let Some(batch) = update.value::<i64>(&mut transaction).await? else { return Ok(false) };
        let insert =
            sql("INSERT INTO rollout_jobs (jid, rollout, batch, check_of) VALUES ($1, $2, $3, $4)");
        insert
            .bind(jid)
            .bind(&lease.rollout)
            .bind(batch)
            .bind(batch_jid)
            .run(&mut transaction)
            .await?;
        transaction.commit().await.map(|()| true)
    }

    /// For a try that is known not to have been sent.
    pub async fn forget_check_try(&self, jid: &str) -> Result<(), StoreError> {
        sql("DELETE FROM rollout_jobs WHERE jid = $1").bind(jid).run(&self.database).await.map(drop)
    }

    /// A minion that has passed stays so. False if the lease is lost.
    pub async fn save_check_verdicts(
        &self,
        lease: &Lease,
        batch_jid: &str,
        verdicts: &[CheckVerdict],
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let lock = lease.fencing(
            "UPDATE rollouts SET state = state WHERE id = $1 AND lease = $2 AND batch_jid = $3",
        );
        if lock.bind(batch_jid).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        // In the order of the tries, so that the last one's reason stays.
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for verdict in verdicts {
            alike
                .entry((&verdict.jid, verdict.objection.as_deref()))
                .or_default()
                .push(&verdict.minion);
        }
        for ((jid, objection), ids) in alike {
            let state = if objection.is_some() { CheckState::Pending } else { CheckState::Passed };
            for chunk in ids.chunks(CHUNK) {
                let update = sql(
                    "UPDATE rollout_minions SET check_state = $1, check_reason = $2, check_jid = $3
                    WHERE rollout = $4 AND jid = $5 AND check_state = 'pending' AND minion IN",
                );
                let update = update.bind(state).bind(objection).bind(jid);
                let update = update.bind(&lease.rollout).bind(batch_jid);
                let ids = chunk.iter().map(|id| (*id).into()).collect();
                update.then_rows([ids]).run(&mut transaction).await?;
            }
        }
        transaction.commit().await.map(|()| true)
    }

    /// Closes the batch. Each check that is still pending gets `state`, and `reason` before the
    /// reason of its last try.
    pub async fn end_check(
        &self,
        lease: &Lease,
        batch_jid: &str,
        state: CheckState,
        reason: &str,
        wait: f64,
    ) -> Result<(), StoreError> {
        let Some(mut transaction) = self.close_batch(lease, batch_jid, wait).await? else {
            return Ok(());
        };
        let update = sql("UPDATE rollout_minions
            SET check_state = $1, check_reason = $2 || coalesce(' ' || check_reason, '')
            WHERE rollout = $3 AND jid = $4 AND check_state = 'pending'");
        let update = update.bind(state).bind(reason).bind(&lease.rollout).bind(batch_jid);
        update.run(&mut transaction).await?;
        transaction.commit().await
    }
}
