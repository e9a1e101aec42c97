//! Writes a job to the history as it changes, and emits an event for each stored change.

use std::sync::Arc;
use std::time::Duration;

pub(crate) use saltgate_api::events::{DoneEventData, OutcomeEventData};
use serde_json::json;
use tokio::time::sleep;

use super::secrets::StoredJob;
use crate::background::{self, boxed};
use crate::events::{OWN_TAGS, done_tag};
use crate::jobs::tracker::job::Changes;
use crate::jobs::{Job, Jobs, LiveJobGuard, MinionResult};
use crate::metrics::METRICS;
use crate::model::Jid;
use crate::store::{JobRow, ResultRow, Saved, StoreError};

const RETRY: Duration = Duration::from_secs(1);
/// A batch is one transaction, and its returns are in memory as JSON until it is committed.
const BATCH_BYTES: usize = 2 << 20;
const BATCH_RESULTS: usize = 2000;
pub(in crate::jobs) const CONCURRENT_SAVES: usize = 4;

impl MinionResult {
    pub(in crate::jobs) fn to_row(&self, minion: &str, with_return: bool) -> ResultRow {
        let answer = self.answer.as_ref();
        ResultRow {
            minion: minion.into(),
            master: None,
            outcome: self.outcome,
            reason: self.reason.clone(),
            retcode: self.retcode(),
            pid: self.pid.and_then(|pid| pid.try_into().ok()),
            truncated: self.is_trimmed(),
            return_json: answer.filter(|_| with_return).and_then(|answer| answer.value_json()),
            states: answer.and_then(|answer| answer.facts.states),
            thinned: false,
            reports: Vec::new(),
            precedence: self.precedence,
        }
    }
}

/// Takes the results for the next transaction.
pub(super) fn next_batch(
    results: &mut impl Iterator<Item = (String, MinionResult)>,
) -> Vec<(String, MinionResult)> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && batch.len() < BATCH_RESULTS
        && let Some((minion, result)) = results.next()
    {
        bytes += result.answer.as_ref().map_or(0, |answer| answer.facts.value_bytes);
        batch.push((minion, result));
    }
    batch
}

/// Retries until the database is back, since a job's `done` event is emitted only once.
async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
    job: &Job,
    attempt: impl Fn() -> F,
) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => {
                tracing::error!(jid = %job.jid, %error, "a job could not be written to the history")
            }
        }
        sleep(RETRY).await;
    }
}

impl Jobs {
    /// Saves the job's changes until it is done and stored, then removes it from `live`.
    pub(in crate::jobs) async fn record(self: Arc<Self>, listening: LiveJobGuard) {
        boxed(async move {
            let job = &listening.job;
            let Some(spec) = &job.spec else { return };
            let mut link = self.find_parent(job).await;
            let stored = StoredJob::new(self.master.config(), spec).under(link.as_ref());
            loop {
                job.changed_or_finished().await;
                if let Some(changes) = job.take_changes() {
                    let version = changes.version;
                    self.save(job, &stored, changes).await;
                    if let Some(link) = link.take() {
                        persist(job, || self.link(&job.jid, &link)).await;
                    }
                    job.mark_saved(version);
                }
                // Returns are applied under this lock, so none can arrive between the check and the
                // removal.
                let mut live = self.live.lock();
                if job.is_finished() {
                    return listening.remove_from(&mut live);
                }
            }
        })
        .await
    }

    async fn save(self: &Arc<Self>, job: &Job, stored: &StoredJob, changes: Changes) {
        let jid = &job.jid;
        let mut row = stored.row(jid);
        row.confirmed = changes.confirmed;
        row.warnings_json = json!(changes.warnings).to_string();
        if !changes.behind_syndics.is_empty() {
            persist(job, || self.store.note_behind_syndics(&changes.behind_syndics)).await;
        }
        let mut results = changes.results.into_iter();
        let mut became_done = changes.became_done && job.is_followed;
        let mut has_parts = false;
        loop {
            let batch = next_batch(&mut results);
            // A job must not be done in the history while some of its results are missing there.
            let is_last = results.len() == 0;
            row.done = changes.done && (is_last || !job.is_followed);
            let follows = job.is_followed && is_last;
            let (saved, with_return) =
                persist(job, || self.save_batch(stored, jid, &row, follows, &batch)).await;
            if job.is_followed {
                self.cache_call(job, row.call_json.len());
            }
            for (index, (minion, result)) in batch.iter().enumerate() {
                // Another gateway on this store may have saved a result first. A followed job still
                // emits the event, because each gateway has its own journal.
                let is_news = saved.results.binary_search(&index).is_ok()
                    || (job.is_followed && changes.newly_settled.contains(minion));
                if is_news && !result.is_placeholder() {
                    self.announce_outcome(jid, minion, result);
                }
                let Some(answer) = &result.answer else { continue };
                answer.mark_saved();
                // A stray job hands its returns to the job that is resumed for it.
                if with_return[index] && job.is_followed && answer.is_large() {
                    job.release(minion, answer);
                }
            }
            became_done |= saved.became_done;
            has_parts |= saved.has_parts;
            if is_last {
                break;
            }
        }
        if became_done && has_parts {
            background::spawn(Arc::clone(self).announce_end_of_all_parts(jid.clone()));
        } else if became_done {
            let counts = persist(job, || self.store.counts(jid.as_str())).await;
            let cancel = persist(job, || self.store.cancel_requests(jid.as_str())).await;
            let cancel = persist(job, || self.cancel_warning(jid, &cancel)).await;
            let warnings = cancel.into_iter().chain(changes.warnings);
            self.events.announce(
                &done_tag(jid),
                &json!(DoneEventData {
                    jid: jid.to_string(),
                    counts,
                    warnings: warnings.collect()
                }),
                None,
            );
        }
    }

    /// Saves the job with these results. Also tells, for each, whether its return was among what
    /// may be stored.
    pub(super) async fn save_batch(
        &self,
        stored: &StoredJob,
        jid: &Jid,
        row: &JobRow,
        follows: bool,
        batch: &[(String, MinionResult)],
    ) -> Result<(Saved, Vec<bool>), StoreError> {
        let has_large =
            batch.iter().any(|(_, it)| it.answer.as_ref().is_some_and(|it| it.is_large()));
        let _turn = if has_large { self.saves.acquire().await.ok() } else { None };
        let rows = stored.result_rows(&self.master, jid, batch).await;
        let with_return = rows.iter().map(|row| row.return_json.is_some()).collect();
        Ok((self.store.save_job(row, follows, &rows).await?, with_return))
    }

    fn announce_outcome(&self, jid: &Jid, minion: &str, result: &MinionResult) {
        if !result.outcome.is_open() {
            METRICS.outcomes.count(result.outcome.name());
        }
        let data = OutcomeEventData {
            jid: jid.to_string(),
            minion: minion.into(),
            outcome: result.outcome,
            reason: result.reason.clone(),
            retcode: result.retcode(),
            master: self.store.master().filter(|_| self.store.is_shared()).map(String::from),
        };
        self.events.announce(&format!("{OWN_TAGS}job/{jid}/outcome/{minion}"), &json!(data), None);
    }

    /// Puts the job's call back in the events' cache, from which newer jobs may have evicted it.
    /// The call decides which other users may see the job's events.
    pub(in crate::jobs) fn cache_call(&self, job: &Job, call_bytes: usize) {
        if self.events.knows_call(&job.jid) {
            return;
        }
        let minions = job.minions();
        let weight = call_bytes + 32 * minions.len();
        // With no minions, the job may not be published yet, and its `new` event will list them.
        if !minions.is_empty()
            && let Some(call) = job.spec.as_ref().and_then(|spec| spec.job_call(minions))
        {
            self.events.cache_call(&job.jid, call, weight);
        }
    }
}
