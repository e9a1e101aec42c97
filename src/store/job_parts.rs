//! Each master's part of a job on several masters.
//!
//! The job has one row in `jobs`, whose `done` and warnings sum up its parts. They are rewritten in
//! the transaction of each change, under that row's lock, so they are right whichever gateway dies.

use indexmap::IndexSet;
use serde_json::json;

use super::database::Transaction;
use super::prompts::Subject;
use super::sql::{On, Param, sql};
use super::{JobRow, ResultRow, Store, StoreError};
use crate::background::boxed;
use crate::model::{CallSpec, JobPart, MasterName, PartState};

/// How long after its deadline a part may stay `sending`, for a publish that began just before it.
const SENDING_GRACE_SECONDS: f64 = 5.0;
const NOT_BEGUN: &str = "its gateway did not publish it in time";
const NOT_CONFIRMED: &str = "its gateway was about to publish it, and has not confirmed that";

#[derive(sqlx::FromRow)]
pub(super) struct PartRow {
    master: String,
    state: PartState,
    reason: Option<String>,
    done: bool,
    warnings_json: String,
    target_json: Option<String>,
    pub duplicates_json: String,
}

impl From<PartRow> for JobPart {
    fn from(PartRow { master, state, reason, done, .. }: PartRow) -> Self {
        Self { master, state, reason, done }
    }
}

async fn part_rows(on: On<'_>, jid: &str) -> Result<Vec<PartRow>, StoreError> {
    sql("SELECT * FROM job_parts WHERE jid = $1 ORDER BY master").bind(jid).all(on).await
}

impl Store {
    /// Adds a job whose waiting parts may be published for the next `seconds`. `results` are known
    /// already, and are stored under the first of those parts.
    pub async fn add_job_with_parts(
        &self,
        job: &JobRow,
        parts: &[JobPart],
        seconds: f64,
        results: Vec<ResultRow>,
    ) -> Result<(), StoreError> {
        let deadline = self.shared_time().await? + seconds;
        let mut results = self.encode_results(&job.jid, results).await?;
        let mut transaction = self.database.begin().await?;
        results.number(self.upsert_job(&mut transaction, job, true, false).await?.saves);
        sql("UPDATE jobs SET has_parts = TRUE WHERE jid = $1")
            .bind(&job.jid)
            .run(&mut transaction)
            .await?;
        let row = |part: &JobPart| -> Vec<Param> {
            let JobPart { master, state, reason, done } = part;
            let start = [(&job.jid).into(), master.into(), (*state).into(), reason.into()];
            [start, [deadline.into(), (*done).into(), "[]".into(), "[]".into()]].concat()
        };
        sql("INSERT INTO job_parts (jid, master, state, reason, deadline, done, warnings_json, duplicates_json) VALUES")
            .then_rows(parts.iter().map(row))
            .run(&mut transaction)
            .await?;
        if let Some(first) = parts.iter().find(|part| part.state == PartState::Waiting) {
            let store = self.clone().for_master(MasterName::new(&first.master));
            store.save_results(&mut transaction, job, &results).await?;
        }
        self.sum_up_parts(&mut transaction, &job.jid).await?;
        transaction.commit().await
    }

    /// By master.
    pub async fn parts(&self, jid: &str) -> Result<Vec<JobPart>, StoreError> {
        let rows = part_rows((&self.database).into(), jid).await?;
        Ok(rows.into_iter().map(JobPart::from).collect())
    }

    pub(super) async fn own_part(
        &self,
        on: impl Into<On<'_>>,
        jid: &str,
    ) -> Result<Option<PartRow>, StoreError> {
        let select = sql("SELECT * FROM job_parts WHERE jid = $1 AND master = $2");
        select.bind(jid).bind(self.master()).first(on).await
    }

    /// The job as this master's tracker follows it. For a job with parts, that is its own part.
    pub async fn own_job(&self, jid: &str) -> Result<Option<JobRow>, StoreError> {
        boxed(async move {
            let Some(mut job) = self.job(jid).await? else { return Ok(None) };
            if !job.has_parts {
                return Ok(Some(job));
            }
            match self.own_part(&self.database, jid).await? {
                Some(part) if part.state == PartState::Sent => {
                    if let Some(target) = &part.target_json {
                        let call = CallSpec::from_json(&job.call_json)?;
                        job.call_json = call.with_target_of(CallSpec::from_json(target)?).to_json();
                    }
                    (job.done, job.warnings_json) = (part.done, part.warnings_json);
                }
                // There is nothing to follow, unless the job cache shows that it was published.
                part => {
                    job.done = true;
                    job.confirmed = !part.is_some_and(|part| part.state.may_have_run());
                }
            }
            Ok(Some(job))
        })
        .await
    }

    /// The last step before this master's part is published. Unless it gives true, the part must not
    /// be. `confined_to` has its target, if that is not the job's.
    pub async fn begin_part(
        &self,
        jid: &str,
        confined_to: Option<CallSpec>,
    ) -> Result<bool, StoreError> {
        let update = sql(format!(
            "UPDATE job_parts SET state = 'sending', target_json = $3
             WHERE jid = $1 AND master = $2 AND state = 'waiting' AND deadline > {}",
            self.clock_sql()
        ));
        let target = confined_to.map(|call| CallSpec::default().with_target_of(call).to_json());
        self.hand_over(update.bind(jid).bind(self.master()).bind(&target)).await
    }

    /// Ends a part without results, if it is in one of the states `from`. Tells whether it was.
    pub async fn end_part(
        &self,
        jid: &str,
        from: &[PartState],
        ended: &JobPart,
    ) -> Result<bool, StoreError> {
        boxed(async move {
        let mut transaction = self.database.begin().await?;
        sql("UPDATE jobs SET saves = saves + 1 WHERE jid = $1")
            .bind(jid)
            .run(&mut transaction)
            .await?;
        let update = sql(
            "UPDATE job_parts SET state = $3, reason = $4, done = TRUE WHERE jid = $1 AND master = $2",
        );
        let update = update.bind(jid).bind(&ended.master).bind(ended.state).bind(&ended.reason);
        if update.and_in("state", from.iter().copied()).run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        self.sum_up_parts(&mut transaction, jid).await?;
        transaction.commit().await?;
        self.prompt(Subject::Job(jid)).await;
        Ok(true)
}).await
    }

    /// Ends the parts, of any master, that a gateway has left pending past their deadline.
    pub async fn end_overdue_parts(&self) -> Result<(), StoreError> {
        let select = sql(format!(
            "SELECT jid, master, state FROM job_parts WHERE state IN ('waiting', 'sending')
             AND deadline + CASE WHEN state = 'sending' THEN {SENDING_GRACE_SECONDS} ELSE 0 END < {}",
            self.clock_sql()
        ));
        for (jid, master, state) in
            select.all::<(String, String, PartState)>(&self.database).await?
        {
            let ended = match state {
                PartState::Waiting => JobPart::ended(&master, PartState::NotReached, NOT_BEGUN),
                _ => JobPart::ended(&master, PartState::Unknown, NOT_CONFIRMED),
            };
            self.end_part(&jid, &[state], &ended).await?;
        }
        Ok(())
    }

    /// Each unfinished job or part from before this date whose master is not registered, as its jid
    /// and that master.
    pub async fn abandoned_jobs(&self, before: f64) -> Result<Vec<(String, String)>, StoreError> {
        let select = sql("SELECT jid, coalesce(job_parts.master, jobs.master)
            FROM jobs LEFT JOIN job_parts USING (jid)
            WHERE NOT jobs.done AND job_parts.done IS NOT TRUE AND recorded_at < $1
                AND coalesce(job_parts.master, jobs.master) NOT IN (SELECT name FROM masters)
                AND jobs.master IS NOT NULL LIMIT 100");
        select.bind(before).all(&self.database).await
    }

    /// Removes a job that no master has published, or will.
    pub async fn remove_unsent_job(&self, jid: &str) -> Result<(), StoreError> {
        let delete = sql("DELETE FROM jobs WHERE jid = $1 AND has_parts");
        delete.bind(jid).run(&self.database).await.map(drop)
    }

    /// This master's part, if it may have results. The caller holds the lock on the job's row.
    pub(super) async fn part_to_save(
        &self,
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<Option<PartRow>, StoreError> {
        Ok(self.own_part(transaction, jid).await?.filter(|part| part.state.may_have_run()))
    }

    /// Gives this master's part the state in `job`, if the caller `follows` it.
    pub(super) async fn save_part(
        &self,
        transaction: &mut Transaction,
        job: &JobRow,
        follows: bool,
    ) -> Result<(), StoreError> {
        if follows {
            let (state, reason, warnings) = match job.confirmed {
                true => (PartState::Sent, None, job.warnings_json.as_str()),
                false => (PartState::Unknown, Some("the master did not confirm it"), "[]"),
            };
            let update =
                sql("UPDATE job_parts SET state = $3, reason = $4, done = $5, warnings_json = $6
                WHERE jid = $1 AND master = $2 AND (state <> 'sent' OR $3 = 'sent')");
            let update = update.bind(&job.jid).bind(self.master()).bind(state).bind(reason);
            update.bind(job.done).bind(warnings).run(&mut *transaction).await?;
        }
        self.sum_up_parts(transaction, &job.jid).await
    }

    async fn sum_up_parts(
        &self,
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        let mut warnings = IndexSet::new();
        let mut parts = Vec::new();
        for row in part_rows((&mut *transaction).into(), jid).await? {
            let own: Vec<String> = serde_json::from_str(&row.warnings_json).unwrap_or_default();
            let part = JobPart::from(row);
            warnings.extend(part.warning().into_iter().chain(own));
            parts.push(part);
        }
        let done = parts.iter().all(|part| part.done);
        let warnings = json!(Vec::from_iter(warnings)).to_string();
        let update = sql("UPDATE jobs SET done = $2, warnings_json = $3 WHERE jid = $1");
        update.bind(jid).bind(done).bind(&warnings).run(&mut *transaction).await?;
        // A job that no master has sent is about to be removed, and its caller gets an error.
        if done && parts.iter().any(JobPart::may_have_results) {
            self.add_notice_if_job_failed(transaction, jid).await?;
        }
        Ok(())
    }
}
