//! Decides whether a job's failure is news. It is not if the same call has been failing on the same
//! minions since its last notice. Runs may be saved in any order: an import takes the newest first.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use serde_json::json;

use super::database::Transaction;
use super::sql::{On, sql};
use super::{Ages, JobRow, Store, StoreError, digest, now, timestamp};
use crate::background::boxed;
use crate::model::{Jid, Notice, NoticeKind, Outcome, Source};

/// Longer than the pause of a monthly schedule.
const MEMORY_SECONDS: f64 = 35.0 * 86_400.0;
const MOST_CALLS: u32 = 100_000;
/// Once a call has failed on this many minions, a further one is no news.
const MOST_MINIONS: usize = 200;
const MINION_HASH_DIGITS: usize = 8;
/// A call that is on no minion's schedule is news again after a longer pause. A daily cron job has
/// none so long.
const UNSCHEDULED_PAUSE: SignedDuration = SignedDuration::from_hours(26);
/// A jid that is further ahead came from a wrong clock, and must not silence the runs after it.
const CLOCK_TOLERANCE_SECONDS: f64 = 3600.0;

/// A row of `call_runs`. A jid is empty until there is one.
#[derive(Clone, PartialEq, sqlx::FromRow)]
struct Runs {
    ok_jid: String,
    failed_jid: String,
    told_jid: String,
    minions: String,
}

impl Runs {
    fn forget_wrong_dates(&mut self, jid: &Jid) {
        let horizon = Jid::at(timestamp(now() + CLOCK_TOLERANCE_SECONDS)).max(jid.clone());
        for known in [&mut self.ok_jid, &mut self.failed_jid, &mut self.told_jid] {
            if known.as_str() > horizon.as_str() {
                known.clear();
            }
        }
    }

    fn add_success(&mut self, jid: &str) {
        if jid > self.ok_jid.as_str() {
            self.ok_jid = jid.into();
        }
        // The newest failure had seemed to be a repeat.
        if self.told_jid.as_str() <= jid && jid < self.failed_jid.as_str() {
            self.told_jid = self.failed_jid.clone();
        }
    }

    fn add_failure(&mut self, jid: &Jid, source: Source, minions: &[String]) {
        if jid.as_str() <= self.failed_jid.as_str() {
            return;
        }
        let is_after_pause = Jid::parse(&self.failed_jid).is_some_and(|last| {
            source != Source::Schedule && last.time().duration_until(jid.time()) > UNSCHEDULED_PAUSE
        });
        // This holds also if nothing has been told.
        let is_fresh = self.ok_jid >= self.told_jid || is_after_pause;
        let earlier = if is_fresh { "" } else { &self.minions };
        let mut hashes: BTreeSet<_> = earlier.split_whitespace().map(String::from).collect();
        let count = hashes.len();
        for minion in minions {
            if hashes.len() < MOST_MINIONS {
                hashes.insert(digest(minion)[..MINION_HASH_DIGITS].into());
            }
        }
        self.failed_jid = jid.to_string();
        if is_fresh || hashes.len() > count {
            self.told_jid = jid.to_string();
        }
        self.minions = Vec::from_iter(hashes).join(" ");
    }
}

/// The same for each run of one call.
async fn call_digest(transaction: &mut Transaction, job: &JobRow) -> Result<String, StoreError> {
    let minion = match job.source {
        Source::Schedule | Source::SaltCall => {
            let select = sql("SELECT min(minion) FROM results WHERE jid = $1").bind(&job.jid);
            select.value::<Option<String>>(transaction).await?.flatten()
        }
        _ => None,
    };
    let call = match job.spec() {
        Ok(spec) if job.scheduled => json!(spec.schedule()),
        Ok(spec) => {
            let arguments = spec.arguments();
            json!([spec.user, spec.call.target, arguments.positional, arguments.keywords])
        }
        Err(_) => json!(job.call_json),
    };
    // With the source, or a failure that a destination filters out would silence one that it wants.
    Ok(digest(&json!([job.function, job.source.name(), minion, call]).to_string()))
}

async fn failed_minions(on: On<'_>, jid: &str) -> Result<Vec<String>, StoreError> {
    let failures = [Outcome::Failed, Outcome::Lost, Outcome::Unresponsive, Outcome::Offline];
    let select = sql("SELECT minion FROM results WHERE jid = $1").bind(jid);
    select.and_in("outcome", failures).then(" ORDER BY minion").column(on).await
}

/// Records a finished run, and returns the jid of the failure that is news, if one is.
async fn record_run(
    transaction: &mut Transaction,
    job: &JobRow,
    jid: &Jid,
    is_ok: bool,
) -> Result<Option<String>, StoreError> {
    let call = call_digest(transaction, job).await?;
    // This locks the row, so that of two runs that end together only one is news. For most
    // successes it is the only write.
    let upsert = sql("INSERT INTO call_runs (call_sha256, ok_jid, recorded_at) VALUES ($1, $2, $3)
         ON CONFLICT (call_sha256) DO UPDATE SET recorded_at = $3,
             ok_jid = CASE WHEN call_runs.ok_jid < $2 THEN $2 ELSE call_runs.ok_jid END
         RETURNING ok_jid, failed_jid, told_jid, minions");
    let upsert = upsert.bind(&call).bind(if is_ok { jid.as_str() } else { "" }).bind(now());
    let stored: Runs = upsert.first(&mut *transaction).await?.ok_or(sqlx::Error::RowNotFound)?;
    let mut runs = stored.clone();
    runs.forget_wrong_dates(jid);
    if is_ok {
        runs.add_success(jid.as_str());
    } else {
        let minions = failed_minions((&mut *transaction).into(), jid.as_str()).await?;
        runs.add_failure(jid, job.source, &minions);
    }
    if runs != stored {
        let update = sql(
            "UPDATE call_runs SET ok_jid = $2, failed_jid = $3, told_jid = $4, minions = $5 WHERE call_sha256 = $1",
        );
        let update = update.bind(&call).bind(&runs.ok_jid).bind(&runs.failed_jid);
        update.bind(&runs.told_jid).bind(&runs.minions).run(transaction).await?;
    }
    Ok(Some(runs.told_jid).filter(|told| !told.is_empty() && *told != stored.told_jid))
}

impl Store {
    /// Call it whenever a job that may be done has been saved: a repeat adds nothing. It runs no
    /// statement unless a destination takes `job.failed`.
    pub(super) async fn add_notice_if_job_failed(
        &self,
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        boxed(async move {
            let subscribers = self.subscribers.load_full();
            let wanting =
                subscribers.iter().filter(|one| one.kinds.contains(&NoticeKind::JobFailed));
            let Some(since) = wanting.map(|one| one.since).reduce(f64::min) else { return Ok(()) };
            // An old job cache began before `since`. The jobs that a stopped gateway missed did not.
            let Some(jid) = Jid::parse(jid).filter(|jid| jid.time() >= timestamp(since)) else {
                return Ok(());
            };
            let Some(is_ok) = Self::job_ok(transaction, jid.as_str()).await? else { return Ok(()) };
            // Without its arguments, a job would seem to be another call than the one that was told.
            // A check is expected to fail at first, and its rollout tells if it never passes.
            let select =
                sql("SELECT * FROM jobs WHERE jid = $1 AND NOT data_deleted AND NOT is_check");
            let job = select.bind(jid.as_str()).first::<JobRow>(&mut *transaction).await?;
            let Some(job) = job else { return Ok(()) };
            let Some(failed) = record_run(transaction, &job, &jid, is_ok).await? else {
                return Ok(());
            };
            let notice = Notice {
                kind: NoticeKind::JobFailed,
                subject: failed.clone(),
                jid: Some(failed),
                function: Some(job.function),
                source: Some(job.source),
                earlier: Vec::new(),
            };
            self.add_notices(transaction, &[notice]).await
        })
        .await
    }

    /// The minions on which the job has failed or stayed silent, by id.
    pub async fn failed_minions(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        let keys = failed_minions((&self.database).into(), jid).await?;
        Ok(keys.iter().map(|key| super::minion_of_any(key).to_owned()).collect())
    }

    pub(super) async fn sweep_call_runs(&self, ages: &Ages) -> Result<(), StoreError> {
        sql("DELETE FROM call_runs WHERE")
            .then_among("recorded_at", &ages.older_than(MEMORY_SECONDS))
            .run(&self.database)
            .await?;
        let excess = sql("DELETE FROM call_runs WHERE recorded_at <=
            (SELECT recorded_at FROM call_runs ORDER BY recorded_at DESC LIMIT 1 OFFSET $1)");
        excess.bind(MOST_CALLS).run(&self.database).await.map(drop)
    }
}
