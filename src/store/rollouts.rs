//! Rollouts. Each step that a driver takes is one transaction, fenced by its lease.

use sqlx::{Sqlite, Transaction};

use super::{Store, StoreError, now};
use crate::call::Identity;

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct RolloutRow {
    pub id: String,
    pub owner_eauth: String,
    pub owner_name: String,
    pub groups_json: String,
    pub rules_json: Option<String>,
    pub call_json: String,
    pub batch_size: i64,
    pub batch_wait: f64,
    pub max_failures: i64,
    pub state: String,
    pub reason: Option<String>,
    pub batch_jid: Option<String>,
    pub next_batch_at: f64,
    pub created_at: f64,
}

impl RolloutRow {
    pub fn owner(&self) -> Identity {
        Identity { eauth: self.owner_eauth.clone(), name: self.owner_name.clone() }
    }
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct RolloutMinionRow {
    pub minion: String,
    pub jid: Option<String>,
    pub outcome: Option<String>,
    pub reason: Option<String>,
    pub unconfirmed: bool,
}

/// The right to drive one rollout, for as long as it is renewed.
#[derive(Clone)]
pub(crate) struct Lease {
    pub rollout: String,
    token: String,
}

impl Store {
    pub async fn add_rollout(
        &self,
        row: &RolloutRow,
        minions: &[String],
    ) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        sqlx::query("INSERT INTO rollouts VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, NULL, 0, NULL, 0, $11)")
            .bind(&row.id).bind(&row.owner_eauth).bind(&row.owner_name).bind(&row.groups_json).bind(&row.rules_json).bind(&row.call_json)
            .bind(row.batch_size).bind(row.batch_wait).bind(row.max_failures).bind(&row.state).bind(row.created_at)
            .execute(&mut *transaction)
            .await?;
        for minion in minions {
            let insert = sqlx::query(
                "INSERT INTO rollout_minions (rollout, minion) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            );
            insert.bind(&row.id).bind(minion).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn rollout(&self, id: &str) -> Result<Option<RolloutRow>, StoreError> {
        Ok(sqlx::query_as("SELECT * FROM rollouts WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.database.readers)
            .await?)
    }

    /// Newest first; with an `owner`, only theirs.
    pub async fn rollouts(
        &self,
        owner: Option<&Identity>,
        before: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RolloutRow>, StoreError> {
        let select = sqlx::query_as(
            "SELECT * FROM rollouts WHERE ($1 IS NULL OR (owner_eauth = $1 AND owner_name = $2)) AND ($3 IS NULL OR id < $3) ORDER BY id DESC LIMIT $4",
        );
        let select = select
            .bind(owner.map(|owner| &owner.eauth))
            .bind(owner.map(|owner| &owner.name))
            .bind(before)
            .bind(limit);
        Ok(select.fetch_all(&self.database.readers).await?)
    }

    /// By id, each with the outcome that its job has now: a late return replaces a silence.
    pub async fn rollout_minions(&self, id: &str) -> Result<Vec<RolloutMinionRow>, StoreError> {
        let select = sqlx::query_as(
            "SELECT planned.minion, planned.jid, coalesce(results.outcome, planned.outcome) AS outcome,
                 CASE WHEN results.outcome IS NULL THEN planned.reason ELSE results.reason END AS reason,
                 planned.unconfirmed AND results.outcome IS NULL AS unconfirmed
             FROM rollout_minions AS planned LEFT JOIN results USING (jid, minion)
             WHERE rollout = $1 ORDER BY planned.minion",
        );
        Ok(select.bind(id).fetch_all(&self.database.readers).await?)
    }

    /// Changes the state if it is one of `from`, and tells whether it was.
    pub async fn set_rollout_state(
        &self,
        id: &str,
        from: [&str; 2],
        to: &str,
        reason: Option<&str>,
    ) -> Result<bool, StoreError> {
        let update = sqlx::query(
            "UPDATE rollouts SET state = $4, reason = $5 WHERE id = $1 AND state IN ($2, $3)",
        );
        Ok(update
            .bind(id)
            .bind(from[0])
            .bind(from[1])
            .bind(to)
            .bind(reason)
            .execute(&self.database.writer)
            .await?
            .rows_affected()
            == 1)
    }

    /// Leases the rollouts that have work to do and no living driver.
    pub async fn lease_rollouts(&self, seconds: f64) -> Result<Vec<Lease>, StoreError> {
        let free = sqlx::query_scalar(
            "SELECT id FROM rollouts WHERE (state = 'running' OR batch_jid IS NOT NULL) AND lease_until < $1",
        );
        let mut leases = Vec::new();
        for rollout in free.bind(now()).fetch_all(&self.database.readers).await? {
            let lease = Lease { rollout, token: hex::encode(rand::random::<[u8; 16]>()) };
            let take = sqlx::query(
                "UPDATE rollouts SET lease = $2, lease_until = $3 + $4 WHERE id = $1 AND lease_until < $3",
            );
            let taken = take
                .bind(&lease.rollout)
                .bind(&lease.token)
                .bind(now())
                .bind(seconds)
                .execute(&self.database.writer)
                .await?;
            leases.extend((taken.rows_affected() == 1).then_some(lease));
        }
        Ok(leases)
    }

    /// Makes the lease last `seconds` from now; false if another has it.
    pub async fn renew(&self, lease: &Lease, seconds: f64) -> Result<bool, StoreError> {
        let update =
            sqlx::query("UPDATE rollouts SET lease_until = $3 WHERE id = $1 AND lease = $2");
        Ok(update
            .bind(&lease.rollout)
            .bind(&lease.token)
            .bind(now() + seconds)
            .execute(&self.database.writer)
            .await?
            .rows_affected()
            == 1)
    }

    /// Gives `jid` to these minions, unless the lease is lost or the rollout no longer runs.
    pub async fn begin_batch(
        &self,
        lease: &Lease,
        jid: &str,
        minions: &[String],
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = sqlx::query(
            "UPDATE rollouts SET batch_jid = $3 WHERE id = $1 AND lease = $2 AND state = 'running' AND batch_jid IS NULL",
        );
        if update
            .bind(&lease.rollout)
            .bind(&lease.token)
            .bind(jid)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(false);
        }
        for minion in minions {
            let assign = sqlx::query(
                "UPDATE rollout_minions SET jid = $3 WHERE rollout = $1 AND minion = $2 AND jid IS NULL",
            );
            if assign
                .bind(&lease.rollout)
                .bind(minion)
                .bind(jid)
                .execute(&mut *transaction)
                .await?
                .rows_affected()
                == 0
            {
                return Ok(false);
            }
        }
        transaction.commit().await?;
        // A power cut must not undo this record of a batch that is about to go out.
        sqlx::query("PRAGMA wal_checkpoint(FULL)").execute(&self.database.writer).await?;
        Ok(true)
    }

    /// Takes back a batch of which no byte was sent.
    pub async fn undo_batch(&self, lease: &Lease, jid: &str) -> Result<(), StoreError> {
        let Some(mut transaction) = self.close_batch(lease, jid, 0.0).await? else { return Ok(()) };
        sqlx::query("UPDATE rollout_minions SET jid = NULL WHERE rollout = $1 AND jid = $2")
            .bind(&lease.rollout)
            .bind(jid)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Records a batch's outcomes, which then outlast its job's place in the history.
    pub async fn end_batch(
        &self,
        lease: &Lease,
        jid: &str,
        minions: &[RolloutMinionRow],
        wait: f64,
    ) -> Result<(), StoreError> {
        let Some(mut transaction) = self.close_batch(lease, jid, wait).await? else {
            return Ok(());
        };
        for row in minions {
            let update = sqlx::query(
                "UPDATE rollout_minions SET outcome = $3, reason = $4, unconfirmed = $5 WHERE rollout = $1 AND minion = $2",
            );
            update
                .bind(&lease.rollout)
                .bind(&row.minion)
                .bind(&row.outcome)
                .bind(&row.reason)
                .bind(row.unconfirmed)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn close_batch(
        &self,
        lease: &Lease,
        jid: &str,
        wait: f64,
    ) -> Result<Option<Transaction<'static, Sqlite>>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = sqlx::query(
            "UPDATE rollouts SET batch_jid = NULL, next_batch_at = $4 WHERE id = $1 AND lease = $2 AND batch_jid = $3",
        );
        let closed = update
            .bind(&lease.rollout)
            .bind(&lease.token)
            .bind(jid)
            .bind(now() + wait)
            .execute(&mut *transaction)
            .await?;
        Ok((closed.rows_affected() == 1).then_some(transaction))
    }

    pub(super) async fn sweep_rollouts(&self, before: f64) -> Result<(), StoreError> {
        let delete = sqlx::query(
            "DELETE FROM rollouts WHERE state NOT IN ('running', 'paused') AND batch_jid IS NULL AND max(created_at, next_batch_at) < $1",
        );
        delete.bind(before).execute(&self.database.writer).await?;
        Ok(())
    }
}
