//! Rollouts. Each step that a driver takes is one transaction, fenced by its lease.

mod batches;
mod checks;
mod leases;
mod minions;
mod secrets;
mod tally;

pub(crate) use checks::CheckVerdict;
pub(crate) use leases::{Lease, RolloutWithWork};
pub(crate) use minions::{MinionSelection, NextJob, PlannedMinion, RolloutMinionRow};
pub(crate) use secrets::RolloutCalls;
pub(super) use secrets::check_without_data;
pub(crate) use tally::RolloutTally;

use super::ages::Dates;
use super::database::Transaction;
use super::sql::sql;
use super::{KeyClaim, Store, StoreError};
use crate::model::{
    CallSpec, CheckSpec, Identity, JobKind, JobSpec, Notice, NoticeKind, Owner, RolloutState,
    SavedLogin, Source, StoredPlan,
};

/// Minions in one statement.
const CHUNK: usize = 500;
/// The reason of a rollout that was unfinished in a backup. A retry knows it by this wording.
pub(super) const RESTORED: &str = "It was restored from a backup, and may have gone further.";

#[derive(Clone, Default, sqlx::FromRow)]
pub(crate) struct RolloutRow {
    pub id: String,
    pub owner_eauth: String,
    pub owner_name: String,
    pub groups_json: String,
    pub rules_json: Option<String>,
    /// The master that issued `rules_json`.
    pub rules_master: Option<String>,
    pub call_json: String,
    pub check_json: Option<String>,
    #[sqlx(rename = "plan_json", try_from = "String")]
    pub plan: StoredPlan,
    /// That of its last stage.
    pub batch_size: i64,
    pub batch_wait: f64,
    pub max_failures: i64,
    pub state: RolloutState,
    pub reason: Option<String>,
    pub created_at: f64,
    pub api_key: Option<String>,
    pub home: String,
    pub retry_of: Option<String>,
    /// The number of the last batch that was begun.
    pub batch: i64,
    /// The job that is out, or whose minions are being checked.
    pub batch_jid: Option<String>,
    pub batch_master: String,
    pub next_batch_at: f64,
    /// Set during a check: the seconds that it had used at its last try.
    pub check_spent: Option<f64>,
    pub check_until: Option<f64>,
    pub held_after: i64,
    pub held: bool,
}

impl TryFrom<String> for StoredPlan {
    type Error = serde_json::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        serde_json::from_str(&text)
    }
}

impl RolloutRow {
    /// With masks in place of its secret arguments.
    pub fn spec(&self) -> Result<JobSpec, StoreError> {
        let call = CallSpec::from_json(&self.call_json)?;
        Ok(JobSpec { kind: JobKind::Minion, call, user: self.owner_name.clone() })
    }

    /// With masks in place of its secrets.
    pub fn check(&self) -> Result<Option<CheckSpec>, StoreError> {
        Ok(self.check_json.as_deref().map(CheckSpec::from_json).transpose()?)
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state, RolloutState::Running | RolloutState::Paused)
    }

    pub fn is_restored(&self) -> bool {
        self.reason.as_deref() == Some(RESTORED)
    }

    /// Whether it must hold before it sends the batch with this number.
    pub fn must_hold_before(&self, batch: i64) -> bool {
        batch > self.batch && self.held_after < self.batch && self.plan.holds_after(self.batch)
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
            rules_master: self.rules_master.clone(),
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

impl Store {
    /// Binds the request's `Idempotency-Key` in the same transaction, so that both exist or neither.
    /// `secrets` has the whole calls, if those of `row` are masked.
    ///
    /// False, with nothing stored, for a retry one of whose minions another retry has taken.
    pub async fn add_rollout(
        &self,
        row: &RolloutRow,
        secrets: Option<&RolloutCalls>,
        minions: &[PlannedMinion],
        claim: Option<&KeyClaim>,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        if let Some(claim) = claim {
            claim.set(&row.id, (&mut transaction).into()).await?;
        }
        if let Some(origin) = &row.retry_of
            && !minions::mark_retried(&mut transaction, origin, &row.id, minions).await?
        {
            return Ok(false);
        }
        let insert = sql(
            "INSERT INTO rollouts (id, owner_eauth, owner_name, groups_json, rules_json, call_json, batch_size,
                 batch_wait, max_failures, state, created_at, api_key, home, check_json, plan_json, retry_of,
                 rules_master, next_batch_at, lease_until)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, 0, 0)",
        );
        let insert = insert.bind(&row.id).bind(&row.owner_eauth).bind(&row.owner_name);
        let insert = insert.bind(&row.groups_json).bind(&row.rules_json).bind(&row.call_json);
        let insert = insert.bind(row.batch_size).bind(row.batch_wait).bind(row.max_failures);
        let insert = insert.bind(row.state).bind(row.created_at).bind(&row.api_key);
        let insert = insert.bind(&row.home).bind(&row.check_json);
        let insert = insert.bind(&serde_json::json!(row.plan).to_string()).bind(&row.retry_of);
        insert.bind(&row.rules_master).run(&mut transaction).await?;
        if let Some(calls) = secrets {
            secrets::add(&mut transaction, &row.id, calls).await?;
        }
        minions::add(&mut transaction, &row.id, minions).await?;
        transaction.commit().await.map(|()| true)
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

    /// Newest first; with an `owner`, only theirs; with an `api_key`, only those that it started.
    pub async fn rollouts(
        &self,
        owner: Option<&Identity>,
        api_key: Option<&str>,
        task: Option<&str>,
        before: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RolloutRow>, StoreError> {
        sql("SELECT * FROM rollouts WHERE TRUE")
            .then_if(" AND owner_eauth = ?", owner.map(|owner| &owner.eauth))
            .then_if(" AND owner_name = ?", owner.map(|owner| &owner.name))
            .then_if(" AND api_key = ?", api_key)
            .then_if(" AND id IN (SELECT jid FROM job_tasks WHERE task = ?)", task)
            .then_if(" AND id < ?", before)
            .then_if(" ORDER BY id DESC LIMIT ?", Some(limit))
            .all(&self.database)
            .await
    }

    /// Each retry of these rollouts, as the ids of its origin and of itself. Oldest first.
    pub async fn retries_of(&self, ids: &[&str]) -> Result<Vec<(String, String)>, StoreError> {
        let select =
            sql("SELECT retry_of, id FROM rollouts WHERE retry_of IS NOT NULL AND retry_of");
        let mut retries: Vec<(String, String)> = select.then_in(ids).all(&self.database).await?;
        retries.sort_unstable();
        Ok(retries)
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
        self.change_state(transaction, &row, to, reason).await.map(|()| true)
    }

    /// Pauses a running rollout after this batch, unless it has held there before.
    pub async fn hold_rollout(
        &self,
        lease: &Lease,
        batch: i64,
        reason: &str,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.database.begin().await?;
        let hold = lease.fencing(
            "UPDATE rollouts SET held = TRUE, held_after = $3
             WHERE id = $1 AND lease = $2 AND state = 'running' AND held_after < $3 RETURNING *",
        );
        let row = hold.bind(batch).first::<RolloutRow>(&mut transaction).await?;
        let Some(row) = row else { return Ok(false) };
        self.change_state(transaction, &row, RolloutState::Paused, Some(reason)).await?;
        Ok(true)
    }

    /// `row` must be locked.
    async fn change_state(
        &self,
        mut transaction: Transaction,
        row: &RolloutRow,
        to: RolloutState,
        reason: Option<&str>,
    ) -> Result<(), StoreError> {
        let update = sql("UPDATE rollouts SET state = $2, reason = $3, held = $4 WHERE id = $1");
        let is_held = row.held && to == RolloutState::Paused;
        update.bind(&row.id).bind(to).bind(reason).bind(is_held).run(&mut transaction).await?;
        self.add_notices(&mut transaction, row.notice_of(to).as_slice()).await?;
        transaction.commit().await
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

    pub(super) async fn sweep_rollouts(&self, old: &Dates) -> Result<(), StoreError> {
        let delete = sql(
            "DELETE FROM rollouts WHERE state NOT IN ('running', 'paused') AND batch_jid IS NULL AND",
        );
        let delete = delete.then_among("created_at", old).then(" AND");
        // When its last batch ended.
        delete.then_among("next_batch_at - batch_wait", old).run(&self.database).await.map(drop)
    }
}
