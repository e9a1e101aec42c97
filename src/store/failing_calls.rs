//! Decides whether a job's failure is news. It is not if the same call's last run failed too.

use jiff::SignedDuration;
use serde_json::json;

use super::database::Transaction;
use super::sql::sql;
use super::{Ages, JobRow, Store, StoreError, digest, now, timestamp};
use crate::model::{Jid, Notice, NoticeKind, Outcome, Source};

/// Longer than the pause of a monthly schedule.
const MEMORY_SECONDS: f64 = 35.0 * 86_400.0;
const MOST_CALLS: u32 = 100_000;
/// A call that is on no minion's schedule is news again after a longer pause. A daily cron job has
/// none so long.
const UNSCHEDULED_PAUSE: SignedDuration = SignedDuration::from_hours(26);
/// A jid that is further ahead came from a wrong clock, and must not silence the runs after it.
const CLOCK_TOLERANCE_SECONDS: f64 = 3600.0;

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
    Ok(digest(&json!([job.function, minion, call]).to_string()))
}

/// Records the failure, and tells whether it is news.
async fn record_failure(
    transaction: &mut Transaction,
    call: &str,
    jid: &Jid,
    source: Source,
) -> Result<bool, StoreError> {
    // This locks the row, so that of two runs that end together only one is news.
    let upsert = sql(
        "INSERT INTO failing_calls (call_sha256, jid, mended, recorded_at) VALUES ($1, '', TRUE, $2)
         ON CONFLICT (call_sha256) DO UPDATE SET recorded_at = $2 RETURNING jid, mended",
    );
    let last = upsert.bind(call).bind(now()).first(&mut *transaction).await?;
    let (last, is_mended): (String, bool) = last.ok_or(sqlx::Error::RowNotFound)?;
    let horizon = timestamp(now() + CLOCK_TOLERANCE_SECONDS);
    let is_news = match Jid::parse(&last) {
        None => true,
        Some(last) if last == *jid || (last > *jid && last.time() < horizon) => return Ok(false),
        Some(last) => {
            let pause = last.time().duration_until(jid.time());
            is_mended || (source != Source::Schedule && pause > UNSCHEDULED_PAUSE)
        }
    };
    let update = sql("UPDATE failing_calls SET jid = $2, mended = FALSE WHERE call_sha256 = $1");
    update.bind(call).bind(jid.as_str()).run(transaction).await.map(|_| is_news)
}

impl Store {
    /// Adds `job.failed` if that is news. Call it whenever a job that may be done has been saved:
    /// a repeat adds nothing. It runs no statement unless a destination takes that kind.
    pub(super) async fn notice_job_end(
        &self,
        transaction: &mut Transaction,
        jid: &str,
    ) -> Result<(), StoreError> {
        let subscribers = self.subscribers.load_full();
        let wanting = subscribers.iter().filter(|one| one.kinds.contains(&NoticeKind::JobFailed));
        let Some(since) = wanting.map(|one| one.since).reduce(f64::min) else { return Ok(()) };
        // An older job is imported, or has a late return. One that failed while the gateway was down
        // is imported too, but is not as old.
        let Some(jid) = Jid::parse(jid).filter(|jid| jid.time() >= timestamp(since)) else {
            return Ok(());
        };
        let Some(is_ok) = Self::job_ok(transaction, jid.as_str()).await? else { return Ok(()) };
        // Without its arguments, a job would seem to be another call than the one that was told.
        let select =
            sql("SELECT * FROM jobs WHERE jid = $1 AND NOT data_deleted").bind(jid.as_str());
        let Some(job) = select.first::<JobRow>(&mut *transaction).await? else { return Ok(()) };
        let call = call_digest(transaction, &job).await?;
        if is_ok {
            let update = sql(
                "UPDATE failing_calls SET mended = TRUE WHERE call_sha256 = $1 AND jid <= $2 AND NOT mended",
            );
            return update.bind(&call).bind(&job.jid).run(transaction).await.map(drop);
        }
        if !record_failure(transaction, &call, &jid, job.source).await? {
            return Ok(());
        }
        let notice = Notice {
            kind: NoticeKind::JobFailed,
            subject: job.jid.clone(),
            jid: Some(job.jid),
            function: Some(job.function),
            source: Some(job.source),
        };
        self.add_notices(transaction, &[notice]).await
    }

    /// The minions on which the job has failed or stayed silent, by id.
    pub async fn failed_minions(&self, jid: &str) -> Result<Vec<String>, StoreError> {
        let failures = [Outcome::Failed, Outcome::Lost, Outcome::Unresponsive, Outcome::Offline];
        let select = sql("SELECT minion FROM results WHERE jid = $1").bind(jid);
        select.and_in("outcome", failures).then(" ORDER BY minion").column(&self.database).await
    }

    pub(super) async fn sweep_failing_calls(&self, ages: &Ages) -> Result<(), StoreError> {
        sql("DELETE FROM failing_calls WHERE")
            .then_among("recorded_at", &ages.older_than(MEMORY_SECONDS))
            .run(&self.database)
            .await?;
        let excess = sql("DELETE FROM failing_calls WHERE recorded_at <=
            (SELECT recorded_at FROM failing_calls ORDER BY recorded_at DESC LIMIT 1 OFFSET $1)");
        excess.bind(MOST_CALLS).run(&self.database).await.map(drop)
    }
}
