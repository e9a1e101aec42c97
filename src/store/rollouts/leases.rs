//! The leases by which one gateway at a time drives a rollout.

use std::time::Duration;

use crate::store::sql::{Sql, sql};
use crate::store::{Store, StoreError, now};

/// A rollout that is running, or has a batch out.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct RolloutWithWork {
    pub id: String,
    pub home: String,
    pub batch: i64,
    /// The master of the job that is out, or else of the next. `None` if no job is left.
    pub master: Option<String>,
    /// Changes at each renewal, and is 0 while the lease is free.
    pub lease_until: f64,
}

/// The right to drive one rollout, for as long as it is renewed.
#[derive(Clone)]
pub(crate) struct Lease {
    pub rollout: String,
    token: String,
}

impl Lease {
    /// A statement whose `$1` is the rollout, and `$2` this holder's token.
    pub(super) fn fencing(&self, text: &'static str) -> Sql {
        sql(text).bind(&self.rollout).bind(&self.token)
    }
}

impl Store {
    pub async fn rollouts_with_work(&self) -> Result<Vec<RolloutWithWork>, StoreError> {
        let select = sql("SELECT id, home, batch, lease_until,
                CASE WHEN batch_jid IS NOT NULL THEN batch_master ELSE (SELECT master FROM rollout_minions AS planned
                    WHERE jid IS NULL AND rollout = rollouts.id ORDER BY jid, planned.batch, master LIMIT 1) END AS master
            FROM rollouts WHERE state = 'running' OR batch_jid IS NOT NULL");
        select.all(&self.database).await
    }

    /// `None` if the lease has been taken or renewed since it was `seen`.
    pub async fn lease(
        &self,
        seen: &RolloutWithWork,
        length: Duration,
    ) -> Result<Option<Lease>, StoreError> {
        let lease =
            Lease { rollout: seen.id.clone(), token: hex::encode(rand::random::<[u8; 16]>()) };
        let take = lease.fencing(
            "UPDATE rollouts SET lease = $2, lease_until = $3 WHERE id = $1 AND lease_until = $4",
        );
        let take = take.bind(now() + length.as_secs_f64()).bind(seen.lease_until);
        Ok((take.run(&self.database).await? == 1).then_some(lease))
    }

    /// Extends the lease. False if another driver has taken it.
    pub async fn renew(&self, lease: &Lease, length: Duration) -> Result<bool, StoreError> {
        let update =
            lease.fencing("UPDATE rollouts SET lease_until = $3 WHERE id = $1 AND lease = $2");
        Ok(update.bind(now() + length.as_secs_f64()).run(&self.database).await? == 1)
    }

    pub async fn release(&self, lease: &Lease) -> Result<(), StoreError> {
        let update =
            lease.fencing("UPDATE rollouts SET lease_until = 0 WHERE id = $1 AND lease = $2");
        update.run(&self.database).await.map(drop)
    }
}
