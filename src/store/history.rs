//! Jobs, and the outcome on each minion.

use serde::{Deserialize, Serialize};

use super::database::Transaction;
use super::prompts::Subject;
use super::results::{EncodedResults, ResultRow};
use super::sql::{Sql, sql};
use super::{Ages, Store, StoreError, now};
use crate::background::boxed;
use crate::model::{
    CallSpec, Counts, Identity, JobKind, JobSpec, LONGEST_ID, Outcome, Owner, Source,
};

/// About what a row and its indexes take beside its text.
pub(super) const ROW_BYTES: usize = 256;
const JOB_OF_MASTER: &str = " AND CASE WHEN has_parts
    THEN EXISTS (SELECT 1 FROM job_parts WHERE job_parts.jid = jobs.jid AND job_parts.master = ?)
    ELSE jobs.master = ? END";
const JOB_OF_NO_MASTER: &str = " AND NOT EXISTS (SELECT 1 FROM masters WHERE CASE WHEN jobs.has_parts
    THEN EXISTS (SELECT 1 FROM job_parts WHERE job_parts.jid = jobs.jid AND job_parts.master = masters.name)
    ELSE jobs.master = masters.name END)";
pub(super) const RESULT_OF_MASTER: &str = " AND results.master = ?";
/// How long a minion counts as last known behind a syndic.
const SYNDIC_MEMORY_SECONDS: f64 = 30.0 * 86_400.0;

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct JobRow {
    pub jid: String,
    pub kind: JobKind,
    pub function: String,
    pub call_json: String,
    pub user_name: String,
    pub owner_eauth: Option<String>,
    pub owner_name: Option<String>,
    pub owner_api_key: Option<String>,
    pub done: bool,
    pub confirmed: bool,
    pub warnings_json: String,
    pub data_deleted: bool,
    /// Whether it was started with `masters`, and has rows in `job_parts`. A save ignores this field.
    pub has_parts: bool,
    /// Whether a minion's schedule started it.
    pub scheduled: bool,
    /// In a row that is yet to be saved, only what the job's own fields show. The store corrects
    /// it for a job that has an owner or a parent.
    pub source: Source,
    /// The runner that started it.
    pub parent: Option<String>,
    /// The key of the parent's step. Only [`Store::link_job`] writes this and `parent_guessed`.
    pub parent_step: Option<String>,
    pub parent_guessed: bool,
    /// The master whose gateway stored it. A save ignores this field.
    pub master: Option<String>,
    /// Whether its arguments ask a state run or an orchestration to change nothing.
    pub dry_run: bool,
    /// The rollout of which it is a batch or a check. A save ignores this field and the next.
    pub rollout: Option<String>,
    pub is_check: bool,
}

impl JobRow {
    pub fn spec(&self) -> Result<JobSpec, StoreError> {
        let call = CallSpec::from_json(&self.call_json)?;
        Ok(JobSpec { kind: self.kind, call, user: self.user_name.clone() })
    }

    pub fn warnings(&self) -> Vec<String> {
        serde_json::from_str(&self.warnings_json).unwrap_or_default()
    }

    pub fn owner(&self) -> Option<Owner> {
        let identity =
            Identity { eauth: self.owner_eauth.clone()?, name: self.owner_name.clone()? };
        Some(Owner { identity, api_key: self.owner_api_key.clone() })
    }
}

#[derive(Clone, Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct MinionOutcome {
    pub minion: String,
    pub outcome: Outcome,
}

/// A minion on which a job ended without a return.
#[derive(Debug, PartialEq, sqlx::FromRow)]
pub(crate) struct MissingReturn {
    pub jid: String,
    pub minion: String,
}

/// A minion, and the syndic through which it is reached.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct BehindSyndic {
    pub minion: String,
    pub syndic: String,
}

/// What a save changed.
pub(crate) struct Saved {
    /// Indexes into the results that were given.
    pub results: Vec<usize>,
    pub became_done: bool,
    pub has_parts: bool,
}

#[derive(sqlx::FromRow)]
pub(super) struct UpsertedJob {
    data_deleted: bool,
    source: Source,
    has_parts: bool,
    pub saves: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobFilter {
    /// Jobs of this master, judged by its results alone. One stored by 0.1.0 is of none.
    pub master: Option<String>,
    /// Only jobs of no registered master: stored by 0.1.0, or by one that was forgotten.
    pub of_no_master: bool,
    pub outcome: Option<Outcome>,
    /// A name or a glob.
    pub function: Option<String>,
    pub minion: Option<String>,
    pub user: Option<String>,
    /// The first jid to include.
    pub from: Option<String>,
    /// The first jid to leave out.
    pub before: Option<String>,
    pub running_only: bool,
    /// Empty for every source.
    pub sources: Vec<Source>,
    pub parent: Option<String>,
    /// Whether a state changed something; with `minion`, on that minion.
    pub changed: Option<bool>,
    pub task: Option<String>,
    pub dry_run: Option<bool>,
    pub rollout: Option<String>,
    /// Whether to leave out the tries of rollouts' checks.
    pub without_checks: bool,
}

impl JobFilter {
    /// Selects these columns of the newest matching jobs. The caller must still test a function
    /// glob.
    pub(super) fn select(&self, columns: &str, limit: u32) -> Sql {
        let start = sql(format!("SELECT {columns} FROM jobs WHERE"));
        if self.sources.is_empty() || self.parent.is_some() {
            return self.then_newest(start.then(" TRUE"), limit);
        }
        // The newest of each source come straight from the index, however many the others have.
        let mut select = start.then(" jid IN (");
        for (index, source) in self.sources.iter().enumerate() {
            let part = select.then(if index == 0 { "" } else { " UNION " });
            let part = part.then("SELECT jid FROM (SELECT jid FROM jobs WHERE");
            let part = part.then_if(" source = ?", Some(*source));
            select = self.then_newest_of_any_source(part, limit).then(") AS part");
        }
        select.then_if(") ORDER BY jid DESC LIMIT ?", Some(limit))
    }

    /// Ends a query on `jobs`, which has a condition already, as [`Self::select`] does.
    pub(super) fn then_newest(&self, mut select: Sql, limit: u32) -> Sql {
        if !self.sources.is_empty() {
            let names = self.sources.iter().map(|source| source.name());
            select = select.then(" AND").then_is_among("source", names);
            if !self.sources.contains(&Source::Schedule) {
                // Spelled as in the index `jobs_unscheduled_by_function`, so that it is used.
                select = select.then(" AND source <> 'schedule'");
            }
        }
        self.then_newest_of_any_source(select, limit)
    }

    /// Adds the condition that a state of the job changed something.
    pub(super) fn then_has_changed(&self, select: Sql) -> Sql {
        select
            .then(" (may_have_changed AND (SELECT 1 FROM results")
            .then(" WHERE results.jid = jobs.jid AND states_changed > 0")
            .then_if(" AND minion = ?", self.minion.as_ref())
            .then_if(RESULT_OF_MASTER, self.master.as_ref())
            .then(" LIMIT 1) IS NOT NULL)")
    }

    fn then_newest_of_any_source(&self, select: Sql, limit: u32) -> Sql {
        let mut select = self
            .narrow_by_function(select)
            .then_if(" AND jid >= ?", self.from.as_ref())
            .then_if(" AND jid < ?", self.before.as_ref())
            .then_if(" AND user_name = ?", self.user.as_ref())
            .then_if(" AND parent = ?", self.parent.as_ref())
            .then_if(
                " AND jid IN (SELECT jid FROM rollout_jobs WHERE rollout = ?)",
                self.rollout.as_ref(),
            )
            .then(if self.without_checks { " AND NOT is_check" } else { "" })
            .then_if(" AND jid IN (SELECT jid FROM job_tasks WHERE task = ?)", self.task.as_ref())
            .then_if(JOB_OF_MASTER, self.master.as_ref())
            .then(if self.of_no_master { JOB_OF_NO_MASTER } else { "" })
            .then(if self.running_only { " AND NOT done" } else { "" });
        let and = |is_wanted| if is_wanted { " AND" } else { " AND NOT" };
        if let Some(dry_run) = self.dry_run {
            select = select.then(and(dry_run)).then(" dry_run");
        }
        if let Some(changed) = self.changed {
            select = self.then_has_changed(select.then(and(changed)));
        }
        if self.minion.is_some() || self.outcome.is_some() {
            select = select
                .then(" AND EXISTS (SELECT 1 FROM results WHERE results.jid = jobs.jid")
                .then_if(" AND minion = ?", self.minion.as_ref())
                .then_if(" AND outcome = ?", self.outcome)
                .then_if(RESULT_OF_MASTER, self.master.as_ref())
                .then(")");
        }
        select.then_if(" ORDER BY jid DESC LIMIT ?", Some(limit))
    }
}

impl Store {
    /// Adds the job if it is new, and its results. Each replaces what its precedence lets it.
    ///
    /// Only a caller that `follows` the whole job may change the state of one that exists.
    pub async fn save_job(
        &self,
        job: &JobRow,
        follows: bool,
        results: &[ResultRow],
    ) -> Result<Saved, StoreError> {
        boxed(async move {
            let has_changes = results.iter().any(|row| row.states.is_some_and(|it| it.changed > 0));
            loop {
                let encoded = self.encode_results(&job.jid, results.to_vec()).await?;
                if let Some(saved) = self.try_save_job(job, follows, has_changes, encoded).await? {
                    return Ok(saved);
                }
            }
        })
        .await
    }

    pub(super) async fn upsert_job(
        &self,
        transaction: &mut Transaction,
        job: &JobRow,
        follows: bool,
        has_changes: bool,
    ) -> Result<UpsertedJob, StoreError> {
        // This locks the job's row, so two gateways that save one job take turns.
        let upsert = sql(
            "INSERT INTO jobs (rollout, is_check, jid, kind, function, call_json, user_name, owner_api_key, owner_eauth, owner_name,
                 done, confirmed, warnings_json, recorded_at, bytes, master, scheduled, routine, converted,
                 source, parent, dry_run, may_have_changed, classified)
             VALUES ((SELECT rollout FROM rollout_jobs WHERE jid = $1),
                 EXISTS (SELECT 1 FROM rollout_jobs WHERE jid = $1 AND check_of IS NOT NULL),
                 $1, $2, $3, $4, $5, (SELECT api_key FROM job_owners WHERE jid = $1),
                 (SELECT eauth FROM job_owners WHERE jid = $1), (SELECT name FROM job_owners WHERE jid = $1), $6, $7, $8, $9, $10, $11, $13, $13, TRUE,
                 CASE WHEN $14 <> 'orchestration' AND EXISTS (SELECT 1 FROM job_owners WHERE jid = $1) THEN 'api' ELSE $14 END,
                 $15, $16, $17, TRUE)
             ON CONFLICT (jid) DO UPDATE SET
                 owner_eauth = coalesce(jobs.owner_eauth, excluded.owner_eauth), owner_name = coalesce(jobs.owner_name, excluded.owner_name),
                 owner_api_key = coalesce(jobs.owner_api_key, excluded.owner_api_key),
                 source = CASE WHEN jobs.owner_name IS NULL AND excluded.owner_name IS NOT NULL AND jobs.parent IS NULL
                     THEN excluded.source ELSE jobs.source END,
                 may_have_changed = jobs.may_have_changed OR $17,
                 confirmed = jobs.confirmed OR $7, saves = jobs.saves + 1,
                 done = CASE WHEN $12 THEN $6 OR (jobs.done AND jobs.kind <> 'minion') ELSE jobs.done END,
                 warnings_json = CASE WHEN $12 THEN $8 ELSE jobs.warnings_json END
             RETURNING data_deleted, source, has_parts, saves",
        );
        let upsert = upsert.bind(&job.jid).bind(job.kind).bind(&job.function).bind(&job.call_json);
        let upsert = upsert.bind(&job.user_name).bind(job.done).bind(job.confirmed);
        let upsert = upsert.bind(&job.warnings_json).bind(now());
        let upsert = upsert.bind((ROW_BYTES + job.call_json.len()) as i64);
        let upsert = upsert.bind(self.master()).bind(follows).bind(job.scheduled);
        let upsert = upsert.bind(job.source).bind(&job.parent).bind(job.dry_run).bind(has_changes);
        Ok(upsert.first(transaction).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// `None`, with nothing saved, if a dictionary that the results use has gone.
    async fn try_save_job(
        &self,
        job: &JobRow,
        follows: bool,
        has_changes: bool,
        mut results: EncodedResults,
    ) -> Result<Option<Saved>, StoreError> {
        let mut transaction = self.database.begin().await?;
        let was_done = sql("SELECT done FROM jobs WHERE jid = $1").bind(&job.jid);
        let was_done: Option<bool> = was_done.value(&mut transaction).await?;
        let UpsertedJob { data_deleted, source, has_parts, saves } =
            self.upsert_job(&mut transaction, job, follows, has_changes).await?;
        if has_parts {
            // A master without a part can hear the job too, from behind a syndic.
            let Some(part) = self.part_to_save(&mut transaction, &job.jid).await? else {
                return Ok(Some(Saved { results: Vec::new(), became_done: false, has_parts }));
            };
            self.choose_keys(&mut transaction, &job.jid, &part.duplicates_json, &mut results)
                .await?;
        }
        if self.is_shared() {
            results.number(saves);
        }
        if data_deleted {
            results.drop_returns();
        }
        // From here on, the job has the source that the store knows.
        let corrected = (source != job.source).then(|| JobRow { source, ..job.clone() });
        let job = corrected.as_ref().unwrap_or(job);
        let Some(changed) = self.save_results(&mut transaction, job, &results).await? else {
            return Ok(None);
        };
        if has_parts {
            self.save_part(&mut transaction, job, follows).await?;
        } else if job.done || was_done == Some(true) {
            self.add_notice_if_job_failed(&mut transaction, &job.jid).await?;
        }
        transaction.commit().await?;
        results.committed(self);
        if has_parts {
            self.prompt(Subject::Job(&job.jid)).await;
        }
        Ok(Some(Saved {
            results: changed,
            became_done: job.done
                && !has_parts
                && was_done.is_none_or(|was_done| follows && !was_done),
            has_parts,
        }))
    }

    pub async fn job(&self, jid: &str) -> Result<Option<JobRow>, StoreError> {
        sql("SELECT * FROM jobs WHERE jid = $1").bind(jid).first(&self.database).await
    }

    pub async fn replace_call(&self, jid: &str, call_json: &str) -> Result<(), StoreError> {
        let update = sql("UPDATE jobs SET call_json = $2, bytes = bytes + $3 - length(call_json)
            WHERE jid = $1 AND NOT data_deleted");
        let update = update.bind(jid).bind(call_json).bind(call_json.len() as i64);
        update.run(&self.database).await.map(drop)
    }

    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        match filter.function_glob() {
            Some(glob) => self.jobs_matching(filter, &glob, limit).await,
            None => filter.select("*", limit).all(&self.database).await,
        }
    }

    /// Each minion of a job with its outcome, by id.
    pub async fn outcomes(&self, jid: &str) -> Result<Vec<MinionOutcome>, StoreError> {
        let select = sql("SELECT minion, outcome FROM results WHERE jid = $1 ORDER BY minion");
        select.bind(jid).all(&self.database).await
    }

    pub async fn outcome(&self, jid: &str, minion: &str) -> Result<Option<Outcome>, StoreError> {
        let own = self.own_results(jid).await?;
        let select = sql("SELECT outcome FROM results WHERE jid = $1 AND minion = $2");
        own.narrow(select.bind(jid).bind(&own.key(minion))).value(&self.database).await
    }

    pub async fn counts(&self, jid: &str) -> Result<Counts, StoreError> {
        let select = sql("SELECT outcome, count(*) FROM results WHERE jid = $1 GROUP BY outcome");
        let counts: Vec<(Outcome, i64)> = select.bind(jid).all(&self.database).await?;
        Ok(counts.into_iter().map(|(outcome, count)| (outcome, count as u64)).collect())
    }

    /// The jids and minions, from a jid on, that ended without a return and could yet give one.
    pub async fn missing_returns_since(&self, jid: &str) -> Result<Vec<MissingReturn>, StoreError> {
        let select = "SELECT jid, minion FROM results WHERE jid >= $1 AND outcome IN ('lost', 'unresponsive', 'offline') ORDER BY jid DESC LIMIT 100000";
        sql(select).bind(jid).all(&self.database).await
    }

    /// The jids, from one on, of the jobs that are known to have been published. Other masters'
    /// jobs are left out, since a day of them can be millions.
    pub async fn jids_since(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        let select = sql("SELECT jid FROM jobs WHERE jid >= $1 AND confirmed
            AND (NOT $3 OR has_parts OR master IS NULL OR master = $2) AND NOT (has_parts AND EXISTS
            (SELECT 1 FROM job_parts WHERE job_parts.jid = jobs.jid AND job_parts.master = $2 AND state <> 'sent'))");
        let select = select.bind(jid).bind(self.master()).bind(self.has_several_masters());
        select.column(&self.database).await
    }

    /// The newest job that this minion has returned.
    pub async fn last_returned(&self, minion: &str) -> Result<Option<String>, StoreError> {
        let select = "SELECT jid FROM results WHERE minion = $1 AND outcome IN ('succeeded', 'failed') ORDER BY jid DESC LIMIT 1";
        sql(select).bind(minion).value(&self.database).await
    }

    pub async fn note_behind_syndics(&self, minions: &[BehindSyndic]) -> Result<(), StoreError> {
        // Sorted, so that two gateways lock the rows in the same order and cannot deadlock.
        let mut sorted: Vec<_> =
            minions.iter().filter(|row| row.minion.len() <= LONGEST_ID).collect();
        sorted.sort_by_key(|row| &row.minion);
        let mut transaction = self.database.begin().await?;
        for BehindSyndic { minion, syndic } in sorted {
            let upsert =
                sql("INSERT INTO syndic_minions (minion, syndic, seen_at) VALUES ($1, $2, $3)
                 ON CONFLICT (minion) DO UPDATE SET syndic = $2, seen_at = $3");
            upsert.bind(minion).bind(syndic).bind(now()).run(&mut transaction).await?;
        }
        transaction.commit().await
    }

    /// Each minion that a syndic has announced, with that syndic; the most recent first.
    pub async fn behind_syndics(&self) -> Result<Vec<BehindSyndic>, StoreError> {
        let select = sql(
            "SELECT minion, syndic FROM syndic_minions WHERE seen_at > $1 ORDER BY seen_at DESC",
        );
        select.bind(now() - SYNDIC_MEMORY_SECONDS).all(&self.database).await
    }

    pub(super) async fn sweep_syndic_minions(&self, ages: &Ages) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM syndic_minions WHERE");
        delete
            .then_among("seen_at", &ages.older_than(SYNDIC_MEMORY_SECONDS))
            .run(&self.database)
            .await
            .map(drop)
    }
}
