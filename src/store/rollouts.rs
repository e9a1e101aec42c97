//! Rollouts. Each step that a driver takes is one transaction, fenced by its lease.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::ages::Dates;
use super::database::Transaction;
use super::sql::{Sql, sql};
use super::{KeyClaim, Rebuild, Store, StoreError, now};
use crate::model::{
    CallSpec, Counts, Identity, JobKind, JobSpec, Notice, NoticeKind, Outcome, Owner, RolloutState,
    SavedLogin, Source,
};

/// Minions in one statement.
const CHUNK: usize = 500;
/// Outcomes come from the job's current results, so a late return shows up.
const MINIONS: &str =
    "SELECT planned.minion, planned.jid, coalesce(results.outcome, planned.outcome) AS outcome,
         CASE WHEN results.outcome IS NULL THEN planned.reason ELSE results.reason END AS reason,
         planned.unconfirmed AND results.outcome IS NULL AS unconfirmed
     FROM rollout_minions AS planned LEFT JOIN results USING (jid, minion) WHERE rollout = $1";
/// The minions that were sent the job and whose outcome may still change, as in the index
/// `rollout_minions_unsettled`. A success that the job cache overrides is corrected here too.
const UNSETTLED: &str = " FROM rollout_minions AS planned LEFT JOIN results USING (jid, minion)
     WHERE planned.jid IS NOT NULL AND coalesce(planned.outcome, '') <> 'succeeded' AND rollout";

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
    pub state: RolloutState,
    pub reason: Option<String>,
    pub batch_jid: Option<String>,
    pub next_batch_at: f64,
    pub created_at: f64,
    pub api_key: Option<String>,
    pub home: String,
}

impl RolloutRow {
    /// With masks in place of its secret arguments.
    pub fn spec(&self) -> Result<JobSpec, StoreError> {
        let call = CallSpec::from_json(&self.call_json)?;
        Ok(JobSpec { kind: JobKind::Minion, call, user: self.owner_name.clone() })
    }

    pub fn started_by(&self) -> Owner {
        Owner { identity: self.owner(), api_key: self.api_key.clone() }
    }

    /// Its owner's login, by which each batch is approved.
    pub fn login(&self) -> SavedLogin {
        SavedLogin {
            owner: self.started_by(),
            groups_json: self.groups_json.clone(),
            rules_json: self.rules_json.clone(),
            saved_at: self.created_at,
        }
    }

    /// A paused rollout goes on only when a person resumes it. One that is `running` and cannot go
    /// on tries again by itself.
    fn notice_of(&self, new_state: RolloutState) -> Option<Notice> {
        let kind = match new_state {
            _ if new_state == self.state => return None,
            RolloutState::Halted => NoticeKind::RolloutHalted,
            RolloutState::Paused => NoticeKind::RolloutWaiting,
            RolloutState::Running | RolloutState::Done | RolloutState::Cancelled => return None,
        };
        let function = self.spec().ok().map(|spec| spec.function_name());
        Some(Notice { function, source: Some(Source::Api), ..Notice::new(kind, &self.id) })
    }

    pub fn owner(&self) -> Identity {
        Identity { eauth: self.owner_eauth.clone(), name: self.owner_name.clone() }
    }
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct RolloutMinionRow {
    pub minion: String,
    pub jid: Option<String>,
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub unconfirmed: bool,
}

/// What is shown of all of a rollout's minions together.
#[derive(Default)]
pub(crate) struct RolloutTally {
    /// Those not yet sent the job are `pending`.
    pub counts: Counts,
    /// Ordered by id.
    pub unconfirmed: Vec<String>,
}

/// A rollout that is running, or has a batch out.
#[derive(sqlx::FromRow)]
pub(crate) struct RolloutWithWork {
    pub id: String,
    pub home: String,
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
    fn fencing(&self, text: &'static str) -> Sql {
        sql(text).bind(&self.rollout).bind(&self.token)
    }
}

impl Store {
    /// Binds the request's `Idempotency-Key` in the same transaction, so that both exist or neither.
    ///
    /// `secret_call` is the whole call, if that of `row` is masked.
    pub async fn add_rollout(
        &self,
        row: &RolloutRow,
        secret_call: Option<&str>,
        minions: &[String],
        claim: Option<&KeyClaim>,
    ) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        if let Some(claim) = claim {
            claim.set(&row.id, (&mut transaction).into()).await?;
        }
        let insert = sql(
            "INSERT INTO rollouts (id, owner_eauth, owner_name, groups_json, rules_json, call_json, batch_size,
                 batch_wait, max_failures, state, created_at, api_key, home, next_batch_at, lease_until)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, 0, 0)",
        );
        let insert = insert.bind(&row.id).bind(&row.owner_eauth).bind(&row.owner_name);
        let insert = insert.bind(&row.groups_json).bind(&row.rules_json).bind(&row.call_json);
        let insert = insert.bind(row.batch_size).bind(row.batch_wait).bind(row.max_failures);
        let insert = insert.bind(row.state).bind(row.created_at).bind(&row.api_key);
        insert.bind(&row.home).run(&mut transaction).await?;
        if let Some(call) = secret_call {
            let insert = sql("INSERT INTO rollout_secrets (rollout, call_json) VALUES ($1, $2)");
            insert.bind(&row.id).bind(call).run(&mut transaction).await?;
        }
        for chunk in minions.chunks(CHUNK) {
            let rows = chunk.iter().map(|minion| vec![(&row.id).into(), minion.into()]);
            let insert =
                sql("INSERT INTO rollout_minions (rollout, minion) VALUES").then_rows(rows);
            insert.then(" ON CONFLICT DO NOTHING").run(&mut transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn rollout(&self, id: &str) -> Result<Option<RolloutRow>, StoreError> {
        sql("SELECT * FROM rollouts WHERE id = $1").bind(id).first(&self.database).await
    }

    /// Counts those that are running or paused, under every spelling of the owner's name.
    pub async fn unfinished_rollouts(&self, owner: &Identity) -> Result<usize, StoreError> {
        let select = sql("SELECT owner_name FROM rollouts
            WHERE owner_eauth = $1 AND state IN ('running', 'paused')");
        let names: Vec<String> = select.bind(&owner.eauth).column(&self.database).await?;
        let wanted = owner.name.to_lowercase();
        Ok(names.iter().filter(|name| name.to_lowercase() == wanted).count())
    }

    /// The unmasked call of a rollout that has secret arguments. It is stored until the rollout ends.
    pub async fn rollout_secrets(&self, id: &str) -> Result<Option<CallSpec>, StoreError> {
        let select = sql("SELECT call_json FROM rollout_secrets WHERE rollout = $1");
        let call_json: Option<String> = select.bind(id).value(&self.database).await?;
        Ok(call_json.as_deref().map(CallSpec::from_json).transpose()?)
    }

    /// Replaces a rollout's call with a masked one. If the rollout has not ended, the original
    /// moves to `rollout_secrets`.
    pub async fn mask_rollout(&self, id: &str, masked_call: &str) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        Self::mask_rollout_in(&mut transaction, id, masked_call).await?;
        transaction.commit().await
    }

    pub(super) async fn mask_rollout_in(
        transaction: &mut Transaction,
        id: &str,
        masked_call: &str,
    ) -> Result<(), StoreError> {
        let keep = sql(
            "INSERT INTO rollout_secrets (rollout, call_json) SELECT id, call_json FROM rollouts
            WHERE id = $1 AND state IN ('running', 'paused') ON CONFLICT DO NOTHING",
        );
        keep.bind(id).run(&mut *transaction).await?;
        let update = sql("UPDATE rollouts SET call_json = $2 WHERE id = $1");
        update.bind(id).bind(masked_call).run(transaction).await.map(drop)
    }

    /// Deletes the secret arguments of the rollouts that have ended.
    pub async fn forget_rollout_secrets(&self) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM rollout_secrets WHERE NOT EXISTS
            (SELECT 1 FROM rollouts WHERE id = rollout AND state IN ('running', 'paused'))");
        if delete.run(&self.database).await? > 0 {
            self.erase_deleted(Rebuild::Never).await
        } else {
            Ok(())
        }
    }

    /// Newest first; with an `owner`, only theirs; with an `api_key`, only those that it started.
    pub async fn rollouts(
        &self,
        owner: Option<&Identity>,
        api_key: Option<&str>,
        before: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RolloutRow>, StoreError> {
        sql("SELECT * FROM rollouts WHERE TRUE")
            .then_if(" AND owner_eauth = ?", owner.map(|owner| &owner.eauth))
            .then_if(" AND owner_name = ?", owner.map(|owner| &owner.name))
            .then_if(" AND api_key = ?", api_key)
            .then_if(" AND id < ?", before)
            .then_if(" ORDER BY id DESC LIMIT ?", Some(limit))
            .all(&self.database)
            .await
    }

    /// Up to `limit` of the rollout's minions, ordered by id.
    pub async fn rollout_minions(
        &self,
        id: &str,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RolloutMinionRow>, StoreError> {
        let select = sql(MINIONS).bind(id).then_if(" AND planned.minion > ?", after);
        select.then_if(" ORDER BY planned.minion LIMIT ?", Some(limit)).all(&self.database).await
    }

    /// The minions of one batch, in no order.
    pub async fn batch_minions(
        &self,
        id: &str,
        jid: &str,
    ) -> Result<Vec<RolloutMinionRow>, StoreError> {
        sql(MINIONS).bind(id).then_if(" AND planned.jid = ?", Some(jid)).all(&self.database).await
    }

    /// The first minions that have not been sent the job, ordered by id.
    pub async fn next_batch(&self, id: &str, size: i64) -> Result<Vec<String>, StoreError> {
        // `jid` is in the order only so that PostgreSQL reads the index in its order too.
        let select = sql("SELECT minion FROM rollout_minions WHERE rollout = $1 AND jid IS NULL
            ORDER BY jid, minion LIMIT $2");
        select.bind(id).bind(size).column(&self.database).await
    }

    pub async fn last_batch(&self, id: &str) -> Result<Option<String>, StoreError> {
        let select = sql("SELECT max(jid) FROM rollout_minions WHERE rollout = $1").bind(id);
        Ok(select.value::<Option<String>>(&self.database).await?.flatten())
    }

    /// On how many minions the job has failed or stayed silent. Its cost grows only with those.
    pub async fn rollout_failures(&self, id: &str) -> Result<i64, StoreError> {
        let select = sql("SELECT coalesce(results.outcome, planned.outcome, 'pending'), count(*)");
        let select = select.then(UNSETTLED).then(" = $1 GROUP BY 1").bind(id);
        let counts: Vec<(Outcome, i64)> = select.all(&self.database).await?;
        Ok(counts.iter().filter(|(outcome, _)| outcome.is_failure()).map(|(_, count)| count).sum())
    }

    /// By rollout. It is one statement, so that the counts add up while a rollout runs.
    pub async fn rollout_tallies(
        &self,
        ids: &[&str],
    ) -> Result<HashMap<String, RolloutTally>, StoreError> {
        // A row without an outcome counts all minions, and those that have not been sent the job.
        let select = sql("SELECT rollout, CAST(NULL AS TEXT), CAST(NULL AS TEXT), count(*),
                (SELECT count(*) FROM rollout_minions WHERE jid IS NULL AND rollout = planned.rollout)
            FROM rollout_minions AS planned WHERE rollout")
            .then_in(ids)
            .then(" GROUP BY rollout UNION ALL
                SELECT rollout, coalesce(results.outcome, planned.outcome, 'pending'),
                    CASE WHEN planned.unconfirmed AND results.outcome IS NULL THEN planned.minion END,
                    count(*), count(*)")
            .then(UNSETTLED)
            .then_in(ids)
            .then(" GROUP BY 1, 2, 3");
        type Row = (String, Option<Outcome>, Option<String>, i64, i64);
        let mut rows: Vec<Row> = select.all(&self.database).await?;
        // The totals come first, and the unconfirmed minions in their order.
        rows.sort_unstable_by_key(|(_, outcome, minion, ..)| (outcome.is_some(), minion.clone()));
        let mut tallies = HashMap::<_, RolloutTally>::new();
        for (id, outcome, unconfirmed, count, waiting) in rows {
            let RolloutTally { counts, unconfirmed: list } = tallies.entry(id).or_default();
            let (count, waiting) = (count.unsigned_abs(), waiting.unsigned_abs());
            let Some(outcome) = outcome else {
                counts.extend([(Outcome::Pending, waiting), (Outcome::Succeeded, count - waiting)]);
                continue;
            };
            counts.entry(Outcome::Succeeded).and_modify(|rest| *rest -= count);
            *counts.entry(outcome).or_default() += count;
            list.extend(unconfirmed);
        }
        for tally in tallies.values_mut() {
            tally.counts.retain(|_, count| *count > 0);
        }
        Ok(tallies)
    }

    /// The minions on which the job has failed or stayed silent, by id.
    pub async fn failed_rollout_minions(&self, id: &str) -> Result<Vec<String>, StoreError> {
        let select =
            sql("SELECT planned.minion, coalesce(results.outcome, planned.outcome, 'pending')");
        let select = select.then(UNSETTLED).then(" = $1 ORDER BY 1").bind(id);
        let rows: Vec<(String, Outcome)> = select.all(&self.database).await?;
        Ok(rows.into_iter().filter(|(_, outcome)| outcome.is_failure()).map(|(id, _)| id).collect())
    }

    /// Changes the state if it is one of `from`, and tells whether it was.
    pub async fn set_rollout_state(
        &self,
        id: &str,
        from: [RolloutState; 2],
        to: RolloutState,
        reason: Option<&str>,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        // This locks the row, so that of two like changes only the first is news.
        let lock = sql(
            "UPDATE rollouts SET state = state WHERE id = $1 AND state IN ($2, $3) RETURNING *",
        );
        let lock = lock.bind(id).bind(from[0]).bind(from[1]);
        let Some(row) = lock.first::<RolloutRow>(&mut transaction).await? else { return Ok(false) };
        let update = sql("UPDATE rollouts SET state = $2, reason = $3 WHERE id = $1");
        update.bind(id).bind(to).bind(reason).run(&mut transaction).await?;
        self.add_notices(&mut transaction, row.notice_of(to).as_slice()).await?;
        transaction.commit().await.map(|()| true)
    }

    /// Changes the reason of a rollout that is running, and tells whether it was.
    pub async fn set_running_reason(
        &self,
        id: &str,
        reason: Option<&str>,
    ) -> Result<bool, StoreError> {
        let update = sql("UPDATE rollouts SET reason = $2 WHERE id = $1 AND state = 'running'");
        Ok(update.bind(id).bind(reason).run(&self.database).await? == 1)
    }

    pub async fn rollouts_with_work(&self) -> Result<Vec<RolloutWithWork>, StoreError> {
        let select = sql(
            "SELECT id, home, lease_until FROM rollouts WHERE state = 'running' OR batch_jid IS NOT NULL",
        );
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

    /// Gives `jid` to these minions, unless the lease is lost or the rollout no longer runs.
    pub async fn begin_batch(
        &self,
        lease: &Lease,
        jid: &str,
        minions: &[String],
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET batch_jid = $3 WHERE id = $1 AND lease = $2 AND state = 'running' AND batch_jid IS NULL",
        );
        if update.bind(jid).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        for chunk in minions.chunks(CHUNK) {
            let assign = sql(
                "UPDATE rollout_minions SET jid = $1 WHERE rollout = $2 AND jid IS NULL AND minion IN",
            );
            let assign = assign.bind(jid).bind(&lease.rollout);
            let assign = assign.then_rows([chunk.iter().map(Into::into).collect()]);
            if assign.run(&mut transaction).await? != chunk.len() as u64 {
                return Ok(false);
            }
        }
        transaction.commit().await?;
        // A power cut must not undo this record of a batch that is about to go out.
        self.database.sync().await?;
        Ok(true)
    }

    /// Undoes a batch that is known not to have been sent.
    pub async fn undo_batch(&self, lease: &Lease, jid: &str) -> Result<(), StoreError> {
        let Some(mut transaction) = self.close_batch(lease, jid, 0.0).await? else { return Ok(()) };
        let update = sql("UPDATE rollout_minions SET jid = NULL WHERE rollout = $1 AND jid = $2");
        update.bind(&lease.rollout).bind(jid).run(&mut transaction).await?;
        transaction.commit().await
    }

    /// Copies a batch's outcomes to the rollout, so that they remain after its job is swept.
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
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for row in minions {
            alike.entry((row.outcome, &row.reason, row.unconfirmed)).or_default().push(&row.minion);
        }
        for ((outcome, reason, unconfirmed), ids) in alike {
            for chunk in ids.chunks(CHUNK) {
                let update = sql(
                    "UPDATE rollout_minions SET outcome = $1, reason = $2, unconfirmed = $3 WHERE rollout = $4 AND minion IN",
                );
                let update = update.bind(outcome.map(Outcome::name)).bind(reason).bind(unconfirmed);
                let ids = chunk.iter().map(|id| (*id).into()).collect();
                update.bind(&lease.rollout).then_rows([ids]).run(&mut transaction).await?;
            }
        }
        transaction.commit().await
    }

    async fn close_batch(
        &self,
        lease: &Lease,
        jid: &str,
        wait: f64,
    ) -> Result<Option<Transaction>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let update = lease.fencing(
            "UPDATE rollouts SET batch_jid = NULL, next_batch_at = $4 WHERE id = $1 AND lease = $2 AND batch_jid = $3",
        );
        let closed = update.bind(jid).bind(now() + wait).run(&mut transaction).await?;
        Ok((closed == 1).then_some(transaction))
    }

    pub(super) async fn sweep_rollouts(&self, old: &Dates) -> Result<(), StoreError> {
        let delete = sql(
            "DELETE FROM rollouts WHERE state NOT IN ('running', 'paused') AND batch_jid IS NULL AND",
        );
        let delete = delete.then_among("created_at", old).then(" AND");
        // When its last batch ended.
        delete.then_among("next_batch_at - batch_wait", old).run(&self.database).await.map(drop)
    }
}
