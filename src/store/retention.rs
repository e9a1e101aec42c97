//! Keeps the history within its age and its size. When space is short, the least useful goes first.

use std::ops::Range;

use jiff::SignedDuration;

use super::ages::Dates;
use super::history::ROW_BYTES;
use super::sql::{Sql, sql};
use super::{Ages, Store, StoreError, timestamp};
use crate::config::Retention;
use crate::model::Jid;

/// Jobs in one transaction. Few, so that other writers get their turn.
const SWEEP_CHUNK: i64 = 20;
/// Newer runs stay whole for longest, since the journal replays their returns from the history.
const RECENT: SignedDuration = SignedDuration::from_hours(24);
/// The jobs that a sweep may drop at the given time.
const REMOVABLE: &str =
    " WHERE done AND jid NOT IN (SELECT jid FROM cancel_requests WHERE expires_at > ?)";

/// The ways to make room, from the smallest loss to the greatest.
#[derive(Clone, Copy)]
enum Step {
    ThinScheduled,
    DropRoutine,
    ThinOthers,
}

/// What the history's size limit has cost in one sweep, in jobs.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct SizeCuts {
    pub thinned: u64,
    pub routine_dropped: u64,
    /// Jobs that people started, or that failed or changed something.
    pub others_dropped: u64,
}

/// The jids up to which jobs have been dropped, so that an import does not bring them back.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct HistoryFloor {
    pub jid: String,
    pub routine_jid: String,
}

#[derive(sqlx::FromRow)]
struct SizedJob {
    jid: String,
    bytes: i64,
}

fn removable_jobs(ages: &Ages) -> Sql {
    sql("SELECT jid, bytes FROM jobs").then_if(REMOVABLE, Some(ages.time))
}

/// The first of these jobs that together free `surplus` bytes, or all.
fn just_enough(mut jobs: Vec<SizedJob>, surplus: &mut i64) -> Vec<SizedJob> {
    jobs.retain(|job| {
        let is_needed = *surplus > 0;
        *surplus -= if is_needed { job.bytes } else { 0 };
        is_needed
    });
    jobs
}

impl Store {
    /// A floor in the future, from a wrong clock, is ignored.
    pub async fn history_floor(&self) -> Result<HistoryFloor, StoreError> {
        let select = sql("SELECT CASE WHEN jid <= $1 THEN jid ELSE '' END AS jid,
            CASE WHEN routine_jid <= $1 THEN routine_jid ELSE '' END AS routine_jid FROM history_floor");
        Ok(select.bind(Jid::generate().as_str()).first(&self.database).await?.unwrap_or_default())
    }

    pub async fn oldest_jid(&self) -> Result<Option<Jid>, StoreError> {
        let select = sql("SELECT jid FROM jobs ORDER BY jid LIMIT 1");
        Ok(select.value::<String>(&self.database).await?.as_deref().and_then(Jid::parse))
    }

    /// What `history_megabytes` is compared with.
    pub(super) async fn history_bytes(&self) -> Result<i64, StoreError> {
        let total = sql("SELECT CAST((SELECT coalesce(sum(bytes), 0) FROM jobs)
            + (SELECT coalesce(sum(octet_length(template_compressed)), 0) FROM return_dictionaries) AS BIGINT)");
        Ok(total.value(&self.database).await?.unwrap_or_default())
    }

    pub async fn sweep_history(
        &self,
        retention: Retention,
        ages: &Ages,
    ) -> Result<SizeCuts, StoreError> {
        self.drop_expired(&ages.older_than(retention.age.as_secs_f64()), ages).await?;
        let mut cuts = SizeCuts::default();
        let mut surplus = self.surplus(retention).await?;
        // Until old returns are compressed, the history is larger than it has to be.
        if surplus <= 0 || !self.is_converted().await? {
            return Ok(cuts);
        }
        let recent = timestamp(ages.time).checked_sub(RECENT).ok().map(Jid::at);
        for before in [recent.as_ref(), None] {
            for step in [Step::ThinScheduled, Step::DropRoutine, Step::ThinOthers] {
                if surplus > 0 && self.make_room(step, before, surplus, ages, &mut cuts).await? {
                    surplus = self.surplus(retention).await?;
                }
            }
        }
        if surplus > 0 {
            cuts.others_dropped = self.drop_oldest(surplus, ages).await?;
        }
        Ok(cuts)
    }

    /// By how many bytes the history is over its limit, once unused dictionaries have gone.
    async fn surplus(&self, retention: Retention) -> Result<i64, StoreError> {
        self.drop_unused_dictionaries().await?;
        let limit = i64::try_from(retention.bytes).unwrap_or(i64::MAX);
        Ok(self.history_bytes().await? - limit)
    }

    async fn drop_expired(&self, expired: &Dates, ages: &Ages) -> Result<(), StoreError> {
        // One range at a time, so that each query uses the index of dates.
        for dates in &expired.0 {
            loop {
                let jobs = removable_jobs(ages)
                    .then_if(" AND recorded_at >= ?", Some(dates.start))
                    .then_if(" AND recorded_at < ?", Some(dates.end))
                    .then_if(" ORDER BY recorded_at LIMIT ?", Some(SWEEP_CHUNK));
                if self.drop_jobs(jobs.all(&self.database).await?, "jid", ages).await? == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes this step on the oldest jobs before a jid. False if there was no such job.
    async fn make_room(
        &self,
        step: Step,
        before: Option<&Jid>,
        mut surplus: i64,
        ages: &Ages,
        cuts: &mut SizeCuts,
    ) -> Result<bool, StoreError> {
        let condition = match step {
            Step::ThinScheduled => " AND thinnable AND scheduled = TRUE",
            Step::DropRoutine => " AND routine",
            Step::ThinOthers => " AND thinnable AND scheduled = FALSE",
        };
        let mut has_worked = false;
        while surplus > 0 {
            let jobs = removable_jobs(ages).then(condition);
            let jobs = jobs.then_if(" AND jid < ?", before.map(Jid::as_str));
            let jobs = jobs.then_if(" ORDER BY jid LIMIT ?", Some(SWEEP_CHUNK));
            let jobs: Vec<SizedJob> = jobs.all(&self.database).await?;
            if jobs.is_empty() {
                break;
            }
            has_worked = true;
            if let Step::DropRoutine = step {
                let jobs = just_enough(jobs, &mut surplus);
                cuts.routine_dropped += self.drop_jobs(jobs, "routine_jid", ages).await?;
                continue;
            }
            for job in jobs {
                if surplus > 0 {
                    surplus -= self.thin_job(&job.jid).await?;
                    cuts.thinned += 1;
                }
            }
        }
        Ok(has_worked)
    }

    async fn drop_oldest(&self, mut surplus: i64, ages: &Ages) -> Result<u64, StoreError> {
        // No more jobs than this are needed to make up the surplus.
        let enough_jobs = surplus / ROW_BYTES as i64 + 1;
        let add_bytes = |sum: Sql, dates: &Range<f64>| {
            sum.then("SELECT coalesce(sum(bytes), 0) FROM (SELECT bytes FROM jobs")
                .then_if(REMOVABLE, Some(ages.time))
                .then_if(" AND recorded_at >= ?", Some(dates.start))
                .then_if(" AND recorded_at < ?", Some(dates.end))
                .then_if(" LIMIT ?) AS some_jobs", Some(enough_jobs))
        };
        let evictable = self.dates_to_evict(ages, surplus as u64, add_bytes).await?;
        let mut dropped = 0;
        while surplus > 0 {
            // `+ 0` rules out the index of dates, after which every job would have to be sorted.
            let jobs = removable_jobs(ages).then(" AND").then_among("recorded_at + 0", &evictable);
            let jobs = jobs.then_if(" ORDER BY jid LIMIT ?", Some(SWEEP_CHUNK));
            let jobs = just_enough(jobs.all(&self.database).await?, &mut surplus);
            match self.drop_jobs(jobs, "jid", ages).await? {
                0 => break,
                count => dropped += count,
            }
        }
        Ok(dropped)
    }

    /// Drops the jobs, raises this column of the floor to them, and counts them.
    async fn drop_jobs(
        &self,
        jobs: Vec<SizedJob>,
        floor: &'static str,
        ages: &Ages,
    ) -> Result<u64, StoreError> {
        if jobs.is_empty() {
            return Ok(0);
        }
        let present = Jid::at(timestamp(ages.time));
        let mut transaction = self.database.begin().await?;
        for SizedJob { jid, .. } in &jobs {
            sql("DELETE FROM jobs WHERE jid = $1").bind(jid).run(&mut transaction).await?;
        }
        // Never raise the floor to a jid in the future, which would block the import of earlier jobs.
        let past = jobs.iter().map(|job| job.jid.as_str()).filter(|jid| *jid <= present.as_str());
        if let Some(newest) = past.max() {
            let raise =
                format!("UPDATE history_floor SET {floor} = $1 WHERE {floor} < $1 OR {floor} > $2");
            sql(raise).bind(newest).bind(present.as_str()).run(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(jobs.len() as u64)
    }
}
