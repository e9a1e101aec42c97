//! The periodic work on what is stored: dropping what is old, and saying when size cuts it short.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Gateway;
use crate::metrics::METRICS;
use crate::store::{self, Ages, Rebuild, SizeCuts, StoreError};

const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// Leaves time for a renamed master's gateway to resume its jobs.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
const LOG_EVERY: Duration = Duration::from_secs(3600);

/// When each kind of cut was last logged. A full store cuts at every sweep.
#[derive(Default)]
struct CutLog {
    thinned: Option<Instant>,
    dropped: Option<Instant>,
    journal: Option<Instant>,
}

fn is_due(last: &mut Option<Instant>) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= LOG_EVERY);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

impl CutLog {
    fn history(&mut self, SizeCuts { thinned, routine_dropped, others_dropped }: SizeCuts) {
        if thinned + routine_dropped > 0 && is_due(&mut self.thinned) {
            tracing::warn!(
                thinned,
                dropped = routine_dropped,
                "the history is at `history_megabytes`: old runs lose their unchanged states, and clean scheduled runs are deleted early"
            );
        }
        if others_dropped > 0 && is_due(&mut self.dropped) {
            tracing::warn!(
                dropped = others_dropped,
                "the history is at `history_megabytes`: jobs that people started, failures and changes are deleted before `history_seconds`"
            );
        }
    }

    fn journal(&mut self, dropped: u64) {
        if dropped > 0 && is_due(&mut self.journal) {
            tracing::warn!(
                dropped,
                "the journal is at `journal_megabytes`: events are deleted before `journal_seconds`"
            );
        }
    }
}

impl Gateway {
    pub(super) async fn sweep(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(SWEEP_EVERY);
        let mut did_disagree = false;
        let mut log = CutLog::default();
        loop {
            ticks.tick().await;
            self.events.trim();
            let own = &self.master.config().own;
            let (swept, ages) = match self.store.save_clock().await {
                Ok(ages) => (self.store.sweep(own, &ages).await, ages),
                // With default ages nothing is old, but the journal is still trimmed to its size
                // limit.
                Err(error) => (Err(error), Ages::default()),
            };
            if let Some(gap) = ages.disagreement.filter(|_| !did_disagree) {
                tracing::warn!(
                    seconds = gap.round() as i64,
                    "the clock differs from the last run's or another gateway's; whether that is downtime or a wrong clock, no record is removed sooner for it"
                );
            }
            did_disagree = ages.disagreement.is_some();
            let events_cut = self.events.journal.sweep(own.journal, &ages).await;
            let swept = swept.and(events_cut.map(|count| log.journal(count)));
            self.jobs.catch_up_on_deferred();
            self.task_runner.learn_secrets().await;
            if let Err(error) = swept.and(self.store.sweep_spare_journals(own.journal.age, &ages)) {
                tracing::error!(%error, "old records could not be removed");
            }
            if let Err(error) = self.jobs.end_abandoned_jobs(ABANDONED_AFTER).await {
                tracing::error!(%error, "the jobs of a forgotten master could not be ended");
            }
            if let Err(error) = self.events.follow_deletions().await {
                tracing::error!(%error, "the deleted data of jobs could not be removed from the journal");
            }
            let census = Arc::clone(&self.registry.census);
            let sweeping = self.master.files(move |files| {
                census.sweep(files);
                files.sweep_verdicts();
                files.sweep_call_files(|date, age| ages.is_older(date, age))
            });
            if let Err(error) = sweeping.await.flatten() {
                tracing::warn!(%error, "the files of old runner calls could not be removed");
            }
        }
    }

    /// Keeps the history within its limits, and rewrites the returns that need it. It is apart from
    /// the sweep, since it can take minutes.
    pub(super) async fn keep_history(self: Arc<Self>) {
        let mut log = CutLog::default();
        loop {
            if let Err(error) = self.rewrite_returns().await {
                tracing::error!(%error, "stored returns could not be compressed");
            }
            match self.jobs.classify_old_jobs().await {
                Ok(0) => {}
                Ok(jobs) => tracing::info!(jobs, "older jobs now have their source"),
                Err(error) => tracing::error!(%error, "older jobs could not be given their source"),
            }
            if let Err(error) = self.sweep_history(&mut log).await {
                tracing::error!(%error, "old jobs could not be removed");
            }
            sleep(SWEEP_EVERY).await;
        }
    }

    async fn rewrite_returns(&self) -> Result<(), StoreError> {
        // Left by a deletion that was cut short, or by a restore.
        if self.store.replace_retired_dictionaries().await? {
            self.store.erase_deleted(Rebuild::IfSmall).await?;
        }
        let jobs = self.store.convert_returns().await?;
        if jobs > 0 {
            tracing::info!(jobs, "the returns of older jobs are now compressed");
        }
        Ok(())
    }

    async fn sweep_history(&self, log: &mut CutLog) -> Result<(), StoreError> {
        let ages = self.store.save_clock().await?;
        log.history(self.store.sweep_history(self.master.config().own.history, &ages).await?);
        self.store.shrink().await
    }

    /// Sets the metrics of how far back the history and the journal reach. An empty one gives 0.
    pub async fn measure_retention(&self, is_store_up: bool) {
        if is_store_up && let Ok(jid) = self.store.oldest_jid().await {
            let age = jid.map(|jid| jid.time().duration_until(Timestamp::now()).as_secs_f64());
            METRICS.oldest_job_age.set(age.unwrap_or(0.0).max(0.0));
        }
        if let Ok(date) = self.events.journal.oldest_date().await {
            METRICS.oldest_event_age.set(date.map_or(0.0, |date| store::now() - date).max(0.0));
        }
    }
}
