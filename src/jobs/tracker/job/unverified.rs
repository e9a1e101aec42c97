//! A job's returns from the bus, between their arrival and their check against the job cache.

use std::sync::Arc;

use tokio::time::Instant;

use super::Job;
use crate::jobs::MinionResult;
use crate::jobs::answer::Answer;
use crate::jobs::tracker::verify::Verdict;
use crate::model::{NOTHING_YET, Outcome};

/// A return from the bus, as it is checked against the job cache.
#[derive(Clone)]
pub(in crate::jobs) struct UnverifiedReturn {
    pub minion: String,
    pub answer: Arc<Answer>,
    pub heard_at: Instant,
    /// The connection to the master on which it came.
    pub connection: Option<u64>,
    /// Whether Salt cut it down.
    pub is_cut: bool,
    /// Whether the minion had returned before.
    pub is_second: bool,
    /// The job's version when it arrived, to distinguish it from a later return of the same minion.
    version: u64,
    /// The result to restore if this one is withdrawn.
    replaced: Option<MinionResult>,
}

impl UnverifiedReturn {
    pub fn new(minion: &str, answer: Arc<Answer>, connection: Option<u64>) -> Self {
        Self {
            minion: minion.into(),
            heard_at: Instant::now(),
            connection,
            is_cut: answer.facts.is_trimmed,
            answer,
            is_second: false,
            version: 0,
            replaced: None,
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.is_cut || self.is_second
    }
}

impl Job {
    pub(in crate::jobs) fn set_unverified(
        &self,
        minion: &str,
        result: MinionResult,
        connection: Option<u64>,
    ) {
        let Some(answer) = result.answer.clone() else { return self.set(minion, result) };
        let mut claim = UnverifiedReturn::new(minion, answer, connection);
        self.update(|state| {
            let before = state.unverified.swap_remove(minion);
            let old = state.results.get(minion).cloned();
            claim.version = state.version;
            claim.is_second = old.as_ref().is_some_and(|old| old.outcome.is_return());
            // The first return stays in force, so that is the one to check.
            let first = before.as_ref().map(|before| Arc::clone(&before.answer));
            let first = first.or_else(|| old.as_ref()?.answer.clone());
            claim.answer = first.unwrap_or(claim.answer);
            claim.heard_at = before.as_ref().map_or(claim.heard_at, |before| before.heard_at);
            claim.replaced = before.map_or(old.clone(), |before| before.replaced);
            // A second return must not replace the first, even one from before a restart, whose
            // value is only in the history.
            if !claim.is_second {
                state.set(minion, result);
            }
            state.unverified.insert(minion.into(), claim);
        });
    }

    /// `None` while the minion has no outcome, or a return that has yet to be checked.
    pub(in crate::jobs) fn verified_result(&self, minion: &str) -> Option<MinionResult> {
        let state = self.state.lock();
        let result = state.results.get(minion).filter(|result| !result.outcome.is_open());
        result.filter(|_| !state.unverified.contains_key(minion)).cloned()
    }

    pub(in crate::jobs) async fn has_unverified(&self) {
        self.until(|state| !state.unverified.is_empty()).await;
    }

    pub(in crate::jobs) fn unverified(&self) -> Vec<UnverifiedReturn> {
        self.state.lock().unverified.values().cloned().collect()
    }

    pub(in crate::jobs) fn verified(&self, checked: &UnverifiedReturn, verdict: Verdict) {
        let mut state = self.state.lock();
        let minion = checked.minion.as_str();
        if state.unverified.get(minion).is_some_and(|latest| latest.version != checked.version) {
            return;
        }
        let Some(claim) = state.unverified.swap_remove(minion) else { return };
        let result = match verdict {
            Verdict::Confirmed | Verdict::Believed => None,
            Verdict::Completed(cached) | Verdict::Contradicted(cached) => Some(cached),
            Verdict::Withdrawn
                if claim.replaced.as_ref().is_some_and(|it| it.outcome.is_return()) =>
            {
                None
            }
            Verdict::Withdrawn => {
                let nothing = || MinionResult::without_return(Outcome::Pending, NOTHING_YET);
                Some(claim.replaced.unwrap_or_else(nothing).overriding())
            }
        };
        // Bump the version only if the result changed, to spare the history a second write.
        if let Some(result) = result {
            state.set(minion, result);
            state.finish_if_settled();
            state.version += 1;
        }
        drop(state);
        self.changed.send_replace(());
    }

    /// Completes when every minion has an outcome that the job cache does not contradict.
    pub(in crate::jobs) async fn done_and_verified(&self) {
        self.until(|state| state.done && state.unverified.is_empty()).await;
    }

    /// Completes when the job is not done, as when a withdrawn return reopens it.
    pub(in crate::jobs) async fn not_done(&self) {
        self.until(|state| !state.done).await;
    }
}
