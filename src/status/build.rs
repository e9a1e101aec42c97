//! Builds the status from jobs that were stored without one: by an older version, or in a backup.
//!
//! It goes newest first, so the status is right long before its `since` is. It can stop anywhere,
//! since reading a run twice changes nothing.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Status;
use crate::background::boxed;
use crate::json;
use crate::model::JobSpec;
use crate::model::secrets::MASK;
use crate::model::status::{Returns, RunReport, StateDigest};
use crate::store::{JobRow, MinionRuns, ResultRow, StoreError};

const LOOK_EVERY: Duration = Duration::from_secs(30);
const MINIONS_AT_ONCE: usize = 100;

fn reports_of(spec: &JobSpec, row: &ResultRow) -> Vec<RunReport> {
    let Some(value) = row.return_json.as_deref().and_then(|text| json::parse(text).ok()) else {
        let digest = row.states.map(StateDigest::of_counts);
        return digest.map_or(Vec::new(), |it| RunReport::all_of(spec, &Returns::Digest(&it)));
    };
    match row.states.filter(|_| row.thinned) {
        Some(counts) => {
            RunReport::all_of(spec, &Returns::Digest(&StateDigest::of_thinned(&value, counts)))
        }
        None => RunReport::all_of(spec, &Returns::Value(&value)),
    }
}

impl Status {
    /// Runs for ever, since a restore can bring more jobs.
    pub async fn keep_built(self: Arc<Self>) {
        loop {
            match self.build().await {
                Ok(0) => {}
                Ok(jobs) => {
                    tracing::info!(jobs, "the state runs of older jobs are now in the status")
                }
                Err(error) => {
                    tracing::error!(%error, "older jobs could not be read into the status")
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Counts the jobs that it has read.
    pub(super) async fn build(&self) -> Result<usize, StoreError> {
        boxed(async move {
            let mut count = 0;
            while let Some(unread) = self.store.unread_jobs().await? {
                for job in &unread.jobs {
                    match self.read_job(job.clone()).await {
                        // One damaged job must not hold up all older ones.
                        Err(error @ (StoreError::Call(_) | StoreError::Return(_))) => {
                            tracing::warn!(jid = job.jid, %error, "a job is left out of the status")
                        }
                        read => read?,
                    }
                }
                self.store.mark_read(&unread).await?;
                count += unread.jobs.len();
            }
            Ok(count)
        })
        .await
    }

    async fn read_job(&self, mut job: JobRow) -> Result<(), StoreError> {
        let spec = Arc::new(job.spec()?);
        // Without its arguments, no later run of the same call could clear what a run shows. If it
        // still matters, the backup has it among the minion's runs.
        if !spec.bears_on_status() || spec.call.arguments == json!([MASK]) {
            return Ok(());
        }
        // A job on several masters is never older than the status, and its results' keys are not ids.
        if job.has_parts {
            return Ok(());
        }
        let outcomes = self.store.outcomes(&job.jid).await?;
        let returned = outcomes.iter().filter(|row| row.outcome.is_return());
        let minions: Vec<_> = returned.map(|row| row.minion.as_str()).collect();
        let mut left = &minions[..];
        while !left.is_empty() {
            let began = Instant::now();
            let asked = &left[..left.len().min(MINIONS_AT_ONCE)];
            let page = self.store.results_to_read(&job.jid, asked).await?;
            let finished = match page.last() {
                Some((last, _)) => asked.partition_point(|minion| **minion <= *last.minion),
                None => asked.len(),
            };
            let spec = Arc::clone(&spec);
            let parsing = tokio::task::spawn_blocking(move || {
                let read = |(row, saved_at): (ResultRow, f64)| {
                    (reports_of(&spec, &row), row.minion, saved_at)
                };
                Vec::from_iter(page.into_iter().map(read))
            });
            let read = parsing.await.map_err(|error| StoreError::Return(error.into()))?;
            let mut runs = Vec::new();
            for (reports, minion, saved_at) in
                read.iter().filter(|(reports, ..)| !reports.is_empty())
            {
                runs.push(MinionRuns {
                    minion,
                    reports,
                    replaces: false,
                    arrived_at: *saved_at,
                    return_digest: None,
                });
            }
            match runs.is_empty() || self.store.add_old_runs(&job, runs).await? {
                true => left = &left[finished..],
                // Its data was deleted meanwhile, so the page is read again.
                false => job.data_deleted = true,
            }
            // It takes half of the time at most, so that live jobs keep their pace.
            sleep(began.elapsed()).await;
        }
        Ok(())
    }
}
