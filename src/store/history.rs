//! Jobs, and the outcome on each minion.

use sqlx::QueryBuilder;

use super::{Store, StoreError, now};
use crate::call::Identity;
use crate::config::Retention;

const SWEEP_CHUNK: i64 = 20;
/// How long a minion counts as last known behind a syndic.
const SYNDIC_MEMORY_SECONDS: f64 = 30.0 * 86_400.0;

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct JobRow {
    pub jid: String,
    pub kind: String,
    pub function: String,
    pub call_json: String,
    pub user_name: String,
    pub owner_eauth: Option<String>,
    pub owner_name: Option<String>,
    pub done: bool,
    pub confirmed: bool,
    pub warnings_json: String,
}

impl JobRow {
    pub fn owner(&self) -> Option<Identity> {
        Some(Identity { eauth: self.owner_eauth.clone()?, name: self.owner_name.clone()? })
    }
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct ResultRow {
    pub minion: String,
    pub outcome: String,
    pub reason: Option<String>,
    pub retcode: Option<i64>,
    pub pid: Option<i64>,
    pub truncated: bool,
    pub return_json: Option<String>,
}

/// What a save changed.
pub(crate) struct Saved {
    /// Indexes into the results that were given.
    pub results: Vec<usize>,
    pub became_done: bool,
}

#[derive(Default)]
pub(crate) struct JobFilter {
    pub outcome: Option<String>,
    pub function: Option<String>,
    pub minion: Option<String>,
    pub user: Option<String>,
    /// The first jid to include.
    pub from: Option<String>,
    /// The first jid to leave out.
    pub before: Option<String>,
    pub running_only: bool,
}

impl Store {
    /// Adds the job if it is new, and its results. A stored return is never replaced.
    ///
    /// Only a caller that `follows` the whole job may change the state of one that exists.
    pub async fn save_job(
        &self,
        job: &JobRow,
        follows: bool,
        results: &[ResultRow],
    ) -> Result<Saved, StoreError> {
        let mut transaction = self.database.begin().await?;
        let was_done = sqlx::query_scalar("SELECT done FROM jobs WHERE jid = $1").bind(&job.jid);
        let was_done: Option<bool> = was_done.fetch_optional(&mut *transaction).await?;
        sqlx::query(
            "INSERT INTO jobs VALUES ($1, $2, $3, $4, $5,
                 (SELECT eauth FROM job_owners WHERE jid = $1), (SELECT name FROM job_owners WHERE jid = $1), $6, $7, $8, $9)
             ON CONFLICT DO UPDATE SET
                 owner_eauth = coalesce(owner_eauth, excluded.owner_eauth), owner_name = coalesce(owner_name, excluded.owner_name),
                 confirmed = confirmed OR $7,
                 done = CASE WHEN $10 THEN $6 OR (done AND kind <> 'minion') ELSE done END,
                 warnings_json = CASE WHEN $10 THEN $8 ELSE warnings_json END",
        )
        .bind(&job.jid).bind(&job.kind).bind(&job.function).bind(&job.call_json).bind(&job.user_name)
        .bind(job.done).bind(job.confirmed).bind(&job.warnings_json).bind(now()).bind(follows)
        .execute(&mut *transaction)
        .await?;
        let mut changed = Vec::new();
        for (index, result) in results.iter().enumerate() {
            let upsert = sqlx::query(
                "INSERT INTO results VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
                 ON CONFLICT DO UPDATE SET outcome = $3, reason = $4, retcode = $5, pid = coalesce($6, pid),
                     truncated = $7, updated_at = $8, return_json = $9
                 WHERE outcome NOT IN ('succeeded', 'failed', $3)",
            );
            let upsert = upsert
                .bind(&job.jid)
                .bind(&result.minion)
                .bind(&result.outcome)
                .bind(&result.reason)
                .bind(result.retcode);
            let upsert = upsert
                .bind(result.pid)
                .bind(result.truncated)
                .bind(now())
                .bind(&result.return_json);
            changed.extend(
                (upsert.execute(&mut *transaction).await?.rows_affected() > 0).then_some(index),
            );
        }
        transaction.commit().await?;
        Ok(Saved {
            results: changed,
            became_done: job.done && was_done.is_none_or(|was_done| follows && !was_done),
        })
    }

    pub async fn job(&self, jid: &str) -> Result<Option<JobRow>, StoreError> {
        Ok(sqlx::query_as("SELECT * FROM jobs WHERE jid = $1")
            .bind(jid)
            .fetch_optional(&self.database.readers)
            .await?)
    }

    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        let mut select = QueryBuilder::new("SELECT * FROM jobs WHERE TRUE");
        let function = filter.function.as_ref().map(|name| format!(",{name},"));
        let conditions = [
            (" AND jid >= ", &filter.from, ""),
            (" AND jid < ", &filter.before, ""),
            (" AND user_name = ", &filter.user, ""),
            (" AND instr(',' || function || ',', ", &function, ")"),
        ];
        for (before, value, after) in conditions {
            if let Some(value) = value {
                select.push(before).push_bind(value).push(after);
            }
        }
        if filter.running_only {
            select.push(" AND NOT done");
        }
        if filter.minion.is_some() || filter.outcome.is_some() {
            select.push(" AND EXISTS (SELECT 1 FROM results WHERE results.jid = jobs.jid");
            for (column, value) in
                [(" AND minion = ", &filter.minion), (" AND outcome = ", &filter.outcome)]
            {
                if let Some(value) = value {
                    select.push(column).push_bind(value);
                }
            }
            select.push(")");
        }
        Ok(select
            .push(" ORDER BY jid DESC LIMIT ")
            .push_bind(limit)
            .build_query_as()
            .fetch_all(&self.database.readers)
            .await?)
    }

    /// Each minion of a job with its outcome, by id.
    pub async fn outcomes(&self, jid: &str) -> Result<Vec<(String, String)>, StoreError> {
        let select =
            sqlx::query_as("SELECT minion, outcome FROM results WHERE jid = $1 ORDER BY minion");
        Ok(select.bind(jid).fetch_all(&self.database.readers).await?)
    }

    pub async fn counts(&self, jid: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let select =
            sqlx::query_as("SELECT outcome, count(*) FROM results WHERE jid = $1 GROUP BY outcome");
        Ok(select.bind(jid).fetch_all(&self.database.readers).await?)
    }

    pub async fn result(&self, jid: &str, minion: &str) -> Result<Option<ResultRow>, StoreError> {
        let select = sqlx::query_as("SELECT * FROM results WHERE jid = $1 AND minion = $2");
        Ok(select.bind(jid).bind(minion).fetch_optional(&self.database.readers).await?)
    }

    /// The jids and minions, from a jid on, that ended without a return and could yet give one.
    pub async fn silences_since(&self, jid: &str) -> Result<Vec<(String, String)>, StoreError> {
        let select = "SELECT jid, minion FROM results WHERE jid >= $1 AND outcome IN ('lost', 'unresponsive', 'offline') ORDER BY jid DESC LIMIT 100000";
        Ok(sqlx::query_as(select).bind(jid).fetch_all(&self.database.readers).await?)
    }

    /// The jids, from one on, of the jobs that are known to have been published.
    pub async fn jids_since(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        Ok(sqlx::query_scalar("SELECT jid FROM jobs WHERE jid >= $1 AND confirmed")
            .bind(jid)
            .fetch_all(&self.database.readers)
            .await?)
    }

    /// The newest job that this minion has returned.
    pub async fn last_returned(&self, minion: &str) -> Result<Option<String>, StoreError> {
        let select = "SELECT jid FROM results WHERE minion = $1 AND outcome IN ('succeeded', 'failed') ORDER BY jid DESC LIMIT 1";
        Ok(sqlx::query_scalar(select).bind(minion).fetch_optional(&self.database.readers).await?)
    }

    /// Jobs up to this jid have been dropped.
    pub async fn history_floor(&self) -> Result<String, StoreError> {
        Ok(sqlx::query_scalar("SELECT jid FROM history_floor")
            .fetch_one(&self.database.readers)
            .await?)
    }

    pub async fn note_behind_syndics(
        &self,
        minions_and_syndics: &[(String, String)],
    ) -> Result<(), StoreError> {
        let mut transaction = self.database.begin().await?;
        for (minion, syndic) in minions_and_syndics {
            let upsert = sqlx::query(
                "INSERT INTO syndic_minions VALUES ($1, $2, $3) ON CONFLICT DO UPDATE SET syndic = $2, seen_at = $3",
            );
            upsert.bind(minion).bind(syndic).bind(now()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Each minion that a syndic has announced, with that syndic; the most recent first.
    pub async fn behind_syndics(&self) -> Result<Vec<(String, String)>, StoreError> {
        let select = sqlx::query_as(
            "SELECT minion, syndic FROM syndic_minions WHERE seen_at > $1 ORDER BY seen_at DESC",
        );
        Ok(select.bind(now() - SYNDIC_MEMORY_SECONDS).fetch_all(&self.database.readers).await?)
    }

    /// Drops the oldest finished jobs, a few at a time so that other writers get their turn.
    pub(super) async fn sweep_history(
        &self,
        retention: Retention,
        present_jid: &str,
    ) -> Result<(), StoreError> {
        loop {
            let before = self.database.cutoff(retention).await?;
            let mut transaction = self.database.begin().await?;

            let delete = "DELETE FROM jobs WHERE jid IN (SELECT jid FROM jobs WHERE done AND recorded_at < $1 ORDER BY jid LIMIT $2) RETURNING jid";
            let dropped: Vec<String> = sqlx::query_scalar(delete)
                .bind(before)
                .bind(SWEEP_CHUNK)
                .fetch_all(&mut *transaction)
                .await?;
            let Some(newest) = dropped.iter().max() else { return Ok(()) };
            // A jid that a caller dated in the future must not bar every job until then.
            let floor = newest.as_str().min(present_jid);
            sqlx::query("UPDATE history_floor SET jid = max(jid, $1)")
                .bind(floor)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
        }
    }
}
