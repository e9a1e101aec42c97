//! Follows how far each minion has come in a state run, from the event that it fires after each state.
//!
//! The counts are kept outside the live jobs. So a state's event wakes no caller that waits for
//! outcomes, and a silent minion's count can still advance after its job is done. They never decide
//! an outcome.

mod tally;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tally::Tally;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Job, JobSummary, Jobs};
use crate::events::{Events, ProgressEventData};
use crate::model::{Jid, Progress};
use crate::salt::StateEvent;
use crate::store::{ResultRow, StoreError};

/// How many minions' runs are counted at once. Further ones show no progress until they return.
const MAX_TALLIES: usize = 50_000;
/// Subscribers get a minion's count at most this often.
const PUBLISH_PAUSE: Duration = Duration::from_millis(250);
const SAVE_PAUSE: Duration = Duration::from_secs(3);
/// How long a count stays in memory once its job is done: for a minion that has returned, and for
/// one that may yet go on. With over half of `MAX_TALLIES` in use, both are dropped as soon as they
/// are saved.
const KEPT_RETURNED: Duration = Duration::from_secs(60);
const KEPT_SILENT: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(super) struct Tallies {
    runs: Mutex<Runs>,
    has_unpublished: Notify,
    is_in_use: Notify,
}

#[derive(Default)]
struct Runs {
    by_jid: HashMap<String, Run>,
    tally_count: usize,
}

struct Run {
    jid: Jid,
    /// False where only the master's `state_events` setting makes minions report.
    should_store: bool,
    has_secret_returns: bool,
    minions: HashMap<String, Tally>,
}

/// One run's counts that the store lacks.
struct Unsaved {
    jid: Jid,
    has_secret_returns: bool,
    minions: Vec<(String, Progress)>,
    new_rows: usize,
}

impl Run {
    fn take_unsaved(&mut self) -> Option<Unsaved> {
        let mut minions = Vec::new();
        let mut new_rows = 0;
        for (minion, tally) in self.minions.iter_mut().filter(|(_, tally)| !tally.is_saved) {
            minions.push((minion.clone(), tally.progress.clone()));
            new_rows += usize::from(!tally.has_row);
            (tally.is_saved, tally.has_row) = (true, true);
        }
        let has_secret_returns = self.has_secret_returns;
        (self.should_store && !minions.is_empty()).then(|| Unsaved {
            jid: self.jid.clone(),
            has_secret_returns,
            minions,
            new_rows,
        })
    }
}

fn publish(events: &Events, jid: &str, minion: &str, tally: &mut Tally) {
    if !std::mem::replace(&mut tally.is_published, true) {
        let progress = tally.progress.clone();
        events.set_progress(ProgressEventData {
            jid: jid.into(),
            minion: minion.into(),
            master: None,
            progress,
        });
    }
}

impl Jobs {
    /// Handles the event of one state. Never waits.
    pub(super) fn heard_state(&self, jid: &str, minion: &str, data: &Value) {
        let Some(state) = StateEvent::parse(jid, minion, data) else { return };
        let joined = self.events.joined();
        let add = |tally: &mut Tally| tally.add(&state, joined);
        match self.live(jid).filter(|job| job.is_followed) {
            Some(job) if job.result(minion).is_some_and(|it| !it.outcome.is_return()) => {
                self.with_tally(&job, minion, add)
            }
            Some(_) => return,
            None => {
                let mut runs = self.tallies.runs.lock();
                let tally = runs.by_jid.get_mut(jid).and_then(|run| run.minions.get_mut(minion));
                let Some(tally) = tally.filter(|tally| !tally.has_returned) else { return };
                add(tally);
            }
        }
        self.tallies.has_unpublished.notify_one();
    }

    /// Changes the minion's tally, which is made if it is missing and there is room.
    fn with_tally(&self, job: &Job, minion: &str, change: impl FnOnce(&mut Tally)) {
        let Some(spec) = job.spec.as_ref().filter(|spec| spec.is_state_run()) else { return };
        let Runs { by_jid, tally_count } = &mut *self.tallies.runs.lock();
        let jid = job.jid.as_str();
        if let Some(tally) = by_jid.get_mut(jid).and_then(|run| run.minions.get_mut(minion)) {
            return change(tally);
        } else if *tally_count >= MAX_TALLIES {
            return;
        }
        let run = by_jid.entry(jid.into()).or_insert_with(|| Run {
            jid: job.jid.clone(),
            should_store: spec.asks_for_progress(),
            has_secret_returns: spec.has_secret_returns(&self.master.config().own.masks),
            minions: HashMap::new(),
        });
        change(run.minions.entry(minion.into()).or_insert(Tally::new(job.jid.time())));
        *tally_count += 1;
        self.tallies.is_in_use.notify_one();
    }

    /// Publishes the minion's last count at once, so that it comes before the job's `done`.
    pub(super) fn end_progress(&self, jid: &str, minion: &str) {
        let mut runs = self.tallies.runs.lock();
        if let Some(tally) = runs.by_jid.get_mut(jid).and_then(|run| run.minions.get_mut(minion)) {
            tally.has_returned = true;
            publish(&self.events, jid, minion, tally);
        }
    }

    /// Goes on from the stored counts of a job that is being resumed.
    pub(super) async fn restore_progress(&self, job: &Job) -> Result<(), StoreError> {
        if !job.spec.as_ref().is_some_and(|spec| spec.asks_for_progress()) {
            return Ok(());
        }
        let own = self.store.own_results(job.jid.as_str()).await?;
        for (key, stored) in self.store.progress(job.jid.as_str(), None).await? {
            let Some(minion) = own.minion(&key) else { continue };
            if job.result(&minion).is_some_and(|result| !result.outcome.is_return()) {
                self.with_tally(job, &minion, |tally| {
                    tally.has_row = true;
                    if stored.done > tally.progress.done {
                        tally.progress = stored;
                    }
                });
            }
        }
        self.tallies.has_unpublished.notify_one();
        Ok(())
    }

    /// The progress of each of these results, which are ordered by minion id.
    pub async fn progress(
        &self,
        job: &JobSummary,
        results: &[ResultRow],
    ) -> Result<Vec<Option<Progress>>, StoreError> {
        let ends = results.first().zip(results.last()).filter(|_| job.shows_progress);
        let Some((first, last)) = ends else { return Ok(vec![None; results.len()]) };
        // Memory first: a count leaves it only once it is stored.
        let heard: Vec<_> = {
            let runs = self.tallies.runs.lock();
            let run = runs.by_jid.get(job.jid.as_str());
            let heard = |row: &ResultRow| {
                let run = run.filter(|_| !self.is_of_another_part(job, row))?;
                Some(run.minions.get(row.minion_id())?.progress.clone())
            };
            results.iter().map(heard).collect()
        };
        let range = Some((first.minion.as_str(), last.minion.as_str()));
        let mut stored: HashMap<_, _> =
            self.store.progress(job.jid.as_str(), range).await?.into_iter().collect();
        let each = results.iter().zip(heard).map(|(row, heard)| {
            if !job.shows_progress_of(row.master.as_deref()) {
                return None;
            }
            let known = stored.remove(&row.minion).into_iter().chain(heard);
            let mut progress = known.max_by_key(|it| it.done).unwrap_or_default();
            progress.last = progress.last.filter(|_| !job.data_deleted);
            Some(match row.states {
                Some(states) => progress.completed_by(states),
                None => progress,
            })
        });
        Ok(each.collect())
    }

    /// Passes the counts on to subscribers and to the store. Runs for ever.
    pub async fn keep_progress(self: Arc<Self>) {
        let publishing = async {
            loop {
                self.tallies.has_unpublished.notified().await;
                self.publish_progress();
                sleep(PUBLISH_PAUSE).await;
            }
        };
        let saving = async {
            loop {
                if self.tallies.runs.lock().tally_count == 0 {
                    self.tallies.is_in_use.notified().await;
                }
                sleep(SAVE_PAUSE).await;
                self.save_progress().await;
                self.forget_old_progress();
            }
        };
        tokio::join!(publishing, saving);
    }

    fn counted_jids(&self) -> Vec<String> {
        self.tallies.runs.lock().by_jid.keys().cloned().collect()
    }

    fn publish_progress(&self) {
        for jid in self.counted_jids() {
            if let Some(job) = self.live(&jid) {
                self.cache_call(&job, 0);
            }
            let mut runs = self.tallies.runs.lock();
            for (minion, tally) in
                runs.by_jid.get_mut(&jid).into_iter().flat_map(|it| &mut it.minions)
            {
                publish(&self.events, &jid, minion, tally);
            }
        }
    }

    async fn save_progress(&self) {
        let unsaved: Vec<_> =
            self.tallies.runs.lock().by_jid.values_mut().filter_map(Run::take_unsaved).collect();
        for Unsaved { jid, has_secret_returns, mut minions, new_rows } in unsaved {
            // A state's id is a part of the return, and is stored only where that is.
            let asked = jid.clone();
            let is_kept = self.master.files(move |files| files.keeps_returns(asked.as_str()));
            if has_secret_returns || !is_kept.await.unwrap_or(false) {
                minions.iter_mut().for_each(|(_, progress)| progress.last = None);
            }
            if let Err(error) = self.store.save_progress(jid.as_str(), &minions, new_rows).await {
                tracing::warn!(%jid, %error, "a job's progress could not be stored yet");
                let mut runs = self.tallies.runs.lock();
                let run = runs.by_jid.get_mut(jid.as_str());
                for tally in run.into_iter().flat_map(|run| run.minions.values_mut()) {
                    tally.is_saved = false;
                }
            }
        }
    }

    fn forget_old_progress(&self) {
        for jid in self.counted_jids().into_iter().filter(|jid| self.live(jid).is_none()) {
            let Runs { by_jid, tally_count } = &mut *self.tallies.runs.lock();
            let Some(run) = by_jid.get_mut(&jid) else { continue };
            let is_old = |tally: &Tally, is_crowded: bool| {
                let kept = if tally.has_returned { KEPT_RETURNED } else { KEPT_SILENT };
                tally.is_saved && (is_crowded || tally.changed_at.elapsed() > kept)
            };
            let is_crowded = *tally_count > MAX_TALLIES / 2;
            for (minion, _) in run.minions.extract_if(|_, tally| is_old(tally, is_crowded)) {
                self.events.forget_progress(&jid, &minion);
                *tally_count -= 1;
            }
            if run.minions.is_empty() {
                by_jid.remove(&jid);
            }
        }
    }
}
