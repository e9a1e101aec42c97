//! The state of one job. It outlives the requests that wait on it.

mod unverified;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(in crate::jobs) use super::job::unverified::UnverifiedReturn;
use crate::jobs::MinionResult;
use crate::jobs::answer::Answer;
use crate::model::{Jid, JobSpec, Outcome};
use crate::salt::Published;
use crate::store::{BehindSyndic, Precedence};

pub(crate) struct Job {
    pub jid: Jid,
    /// `None` for a probe, which stays out of the history.
    pub(in crate::jobs) spec: Option<JobSpec>,
    /// False for a job that exists only to save a late or unsolicited return.
    pub(in crate::jobs) is_followed: bool,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// Whether the job's function runs states.
    runs_states: bool,
    results: IndexMap<String, MinionResult>,
    /// The minions in the order that they first reached an outcome.
    settled: IndexSet<String>,
    /// How many of `results` are `pending` or `running`.
    open: usize,
    /// The returns from the bus that have not been checked against the job cache.
    unverified: IndexMap<String, UnverifiedReturn>,
    /// The master's reply, once it has come.
    forecast: Option<Arc<Published>>,
    /// For each listed name without a key here, the other master that has one, as a sentence.
    other_homes: HashMap<String, String>,
    /// For each minion that a syndic announced, that syndic.
    syndics: HashMap<String, String>,
    /// How many [`Hold`]s exist. While there is one, more minions may be added.
    holds: usize,
    done: bool,
    /// The syndics that have announced it.
    heard: HashSet<String>,
    warnings: Vec<String>,
    /// The forecast of its `new` event, where that came before the master's reply.
    seen_published: Option<Published>,
    is_unconfirmed: bool,
    /// Whether a caller will read the returns from here, so that they stay once they are stored.
    has_waiter: bool,
    /// Counts the changes. The history has them up to `saved_version`.
    version: u64,
    saved_version: u64,
    /// The minions whose results have changed since the last `take_changes`.
    unsaved: IndexSet<String>,
    unsaved_syndics: Vec<BehindSyndic>,
    taken_settled: usize,
    was_taken_done: bool,
}

/// A job's state, with the results that have changed since it was last taken.
pub(in crate::jobs) struct Changes {
    pub version: u64,
    pub results: Vec<(String, MinionResult)>,
    /// The minions that have just got their first outcome.
    pub newly_settled: HashSet<String>,
    pub behind_syndics: Vec<BehindSyndic>,
    pub warnings: Vec<String>,
    pub confirmed: bool,
    pub done: bool,
    pub became_done: bool,
}

/// Keeps a job from being done while it is held.
pub(in crate::jobs) struct Hold(Arc<Job>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.update(|state| state.holds -= 1);
    }
}

/// The first return wins, as in the job cache, and replaces any other outcome.
fn replaces(new: &MinionResult, old: &MinionResult) -> bool {
    match new.precedence {
        Precedence::Placeholder => false,
        Precedence::Override => true,
        Precedence::Normal if new.answer.is_some() => old.answer.is_none(),
        // A cancel can show that a silent minion will not run the job after all.
        Precedence::Normal if new.outcome == Outcome::Lost => old.outcome.may_still_run(),
        Precedence::Normal => old.outcome.is_open(),
    }
}

impl State {
    fn set(&mut self, minion: &str, mut result: MinionResult) {
        if self.runs_states {
            result = result.of_state_run();
        }
        let old = self.results.get(minion);
        if old.is_some_and(|old| !replaces(&result, old)) {
            return;
        }
        result.pid = result.pid.or(old.and_then(|old| old.pid));
        // Keep `Override`: the result being replaced may not be saved yet, and the stored one must
        // still be overridden.
        if old.is_some_and(|old| old.precedence == Precedence::Override) {
            result.precedence = Precedence::Override;
        }
        self.open -= usize::from(old.is_some_and(|old| old.outcome.is_open()));
        if result.outcome.is_open() {
            self.open += 1;
            self.done = false;
        } else {
            self.settled.insert(minion.into());
        }
        self.unsaved.insert(minion.into());
        self.results.insert(minion.into(), result);
    }

    fn expect(&mut self, minion: &str) {
        if !self.done && !self.results.contains_key(minion) {
            self.set(minion, MinionResult::pending());
        }
    }

    /// Whether the job is done, verified and stored, so that it can leave `live`.
    fn is_finished(&self) -> bool {
        self.done && self.unverified.is_empty() && self.version == self.saved_version
    }

    fn finish_if_settled(&mut self) {
        let Some(forecast) = self.forecast.clone() else { return };
        if self.done || self.holds > 0 || self.open > 0 {
            return;
        }
        // Names without a key are added last, since until now a syndic might have announced one.
        for name in &forecast.missing {
            let result = MinionResult::keyless(self.other_homes.get(name).map(String::as_str));
            self.set(name, result);
        }
        self.done = true;
    }
}

impl Job {
    pub(in crate::jobs) fn new(jid: Jid, spec: Option<JobSpec>) -> Self {
        let runs_states = spec.as_ref().is_some_and(JobSpec::runs_states);
        Self {
            jid,
            spec,
            is_followed: true,
            state: State { runs_states, ..State::default() }.into(),
            changed: watch::Sender::new(()),
        }
    }

    pub(in crate::jobs) fn for_stray_return(jid: Jid, spec: JobSpec) -> Self {
        Self { is_followed: false, ..Self::new(jid, Some(spec)) }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.finish_if_settled();
        state.version += 1;
        drop(state);
        self.changed.send_replace(());
    }

    /// Loads the job's state from the history. The values of its returns are not loaded.
    pub(in crate::jobs) fn restore(
        &self,
        outcomes: impl Iterator<Item = (String, Outcome)>,
        behind_syndics: Vec<BehindSyndic>,
        warnings: Vec<String>,
    ) {
        self.update(|state| {
            for (minion, outcome) in outcomes {
                let restored = match outcome {
                    Outcome::Pending => MinionResult::pending(),
                    _ => MinionResult { reason: None, ..MinionResult::without_return(outcome, "") },
                };
                state.set(&minion, restored);
            }
            state.unsaved.clear();
            state.taken_settled = state.settled.len();
            state.syndics =
                behind_syndics.into_iter().map(|row| (row.minion, row.syndic)).collect();
            state.warnings = warnings;
        });
    }

    /// Adds the minions and returns that another source knows of.
    pub(in crate::jobs) fn learn(&self, results: Vec<(String, MinionResult)>) {
        self.update(|state| {
            for (minion, result) in results {
                let known = state.results.get(&minion).map(|known| known.outcome);
                let is_contradicted =
                    known.is_some_and(|it| it.is_return() && it != result.outcome);
                match &result.answer {
                    Some(_) if is_contradicted && result.has_verdict() => {
                        state.set(&minion, result.overriding())
                    }
                    Some(_) if is_contradicted => {}
                    Some(_) => state.set(&minion, result),
                    None if result.outcome == Outcome::Lost => state.set(&minion, result),
                    None => state.expect(&minion),
                }
            }
        });
    }

    /// Handles the job's `new` event: either the first sign of our own publish, or the same jid
    /// sent to more minions.
    pub(in crate::jobs) fn seen_published(&self, expected: Vec<String>, forecast: Published) {
        self.update(|state| match state.forecast {
            Some(_) => expected.iter().for_each(|minion| state.expect(minion)),
            None => state.seen_published = Some(forecast),
        });
    }

    pub(in crate::jobs) fn take_seen_published(&self) -> Option<Published> {
        self.state.lock().seen_published.take()
    }

    /// Ends a job of which nothing shows that it was published.
    pub(in crate::jobs) fn give_up(&self, warning: String) {
        self.update(|state| {
            state.warnings.push(warning);
            state.is_unconfirmed = true;
            state.forecast = Some(Arc::default());
        });
    }

    pub(in crate::jobs) fn warn(&self, warning: String) {
        self.update(|state| {
            if !state.warnings.contains(&warning) {
                state.warnings.push(warning);
            }
        });
    }

    pub(in crate::jobs) fn hold(self: &Arc<Self>) -> Hold {
        self.update(|state| state.holds += 1);
        Hold(Arc::clone(self))
    }

    /// Call it before [`Self::set_forecast`].
    pub(in crate::jobs) fn set_other_homes(&self, homes: HashMap<String, String>) {
        self.state.lock().other_homes = homes;
    }

    /// Records the master's forecast. `expected` is its ids without the keys of syndics.
    pub(in crate::jobs) fn set_forecast(&self, forecast: Published, expected: &[String]) {
        self.update(|state| {
            expected.iter().for_each(|minion| state.expect(minion));
            state.forecast = Some(forecast.into());
        });
    }

    pub(in crate::jobs) fn expect(&self, minion: &str) {
        self.update(|state| state.expect(minion));
    }

    pub(in crate::jobs) fn expect_behind(&self, syndic: &str, minions: Vec<String>) {
        self.update(|state| {
            state.heard.insert(syndic.into());
            for minion in minions {
                state.expect(&minion);
                state
                    .unsaved_syndics
                    .push(BehindSyndic { minion: minion.clone(), syndic: syndic.into() });
                state.syndics.insert(minion, syndic.into());
            }
        });
    }

    pub(in crate::jobs) fn set(&self, minion: &str, result: MinionResult) {
        self.update(|state| state.set(minion, result));
    }

    pub(in crate::jobs) fn syndic_of(&self, minion: &str) -> Option<String> {
        self.state.lock().syndics.get(minion).cloned()
    }

    /// The minions that this syndic has announced.
    pub(in crate::jobs) fn behind(&self, syndic: &str) -> Vec<String> {
        let state = self.state.lock();
        let behind = state.syndics.iter().filter(|(_, own)| *own == syndic);
        behind.map(|(minion, _)| minion.clone()).collect()
    }

    /// The minions that the master said it would wait for.
    pub fn forecast(&self) -> Vec<String> {
        self.state
            .lock()
            .forecast
            .as_ref()
            .map(|forecast| forecast.minions.clone())
            .unwrap_or_default()
    }

    pub(in crate::jobs) fn minions(&self) -> Vec<String> {
        self.state.lock().results.keys().cloned().collect()
    }

    /// The minions that have no outcome yet.
    pub(in crate::jobs) fn open(&self) -> Vec<String> {
        let state = self.state.lock();
        state
            .results
            .iter()
            .filter(|(_, result)| result.outcome.is_open())
            .map(|(minion, _)| minion.clone())
            .collect()
    }

    pub(in crate::jobs) fn is_open(&self, minion: &str) -> bool {
        self.state.lock().results.get(minion).is_some_and(|result| result.outcome.is_open())
    }

    pub fn result(&self, minion: &str) -> Option<MinionResult> {
        self.state.lock().results.get(minion).cloned()
    }

    /// The minions that have an outcome, in the order that they got it, after the first `skip`.
    pub fn settled(&self, skip: usize) -> Vec<(String, MinionResult)> {
        let state = self.state.lock();
        state
            .settled
            .iter()
            .skip(skip)
            .map(|minion| (minion.clone(), state.results[minion].clone()))
            .collect()
    }

    async fn until(&self, reached: impl Fn(&State) -> bool) {
        let mut changed = self.changed.subscribe();
        while !reached(&self.state.lock()) && changed.changed().await.is_ok() {}
    }

    /// Completes when every minion has an outcome.
    pub async fn done(&self) {
        self.until(|state| state.done).await;
    }

    /// Waits for outcomes after the first `skip`; none means that the job is done.
    pub async fn next_settled(&self, skip: usize) -> Vec<(String, MinionResult)> {
        self.until(|state| state.done || state.settled.len() > skip).await;
        self.settled(skip)
    }

    pub(in crate::jobs) fn is_done(&self) -> bool {
        self.state.lock().done
    }

    /// Whether no minion is expected, and none has returned.
    pub(in crate::jobs) fn is_empty(&self) -> bool {
        self.state.lock().results.is_empty()
    }

    pub(in crate::jobs) fn has_heard(&self, syndic: &str) -> bool {
        self.state.lock().heard.contains(syndic)
    }

    pub(in crate::jobs) async fn hears_from(&self, syndics: &[String]) {
        self.until(|state| syndics.iter().all(|syndic| state.heard.contains(syndic))).await;
    }
}

/// Saving to the history.
impl Job {
    /// Completes when there is something to store, or when nothing more is to come.
    pub(in crate::jobs) async fn changed_or_finished(&self) {
        self.until(|state| state.version > state.saved_version || state.is_finished()).await;
    }

    pub(in crate::jobs) fn take_changes(&self) -> Option<Changes> {
        let state = &mut *self.state.lock();
        if state.version <= state.saved_version {
            return None;
        }
        let taken = std::mem::replace(&mut state.taken_settled, state.settled.len());
        // In the order in which they settled, as a stream from the history then has them.
        state.unsaved.sort_by_cached_key(|minion| state.settled.get_index_of(minion));
        Some(Changes {
            newly_settled: state.settled[taken..].iter().cloned().collect(),
            version: state.version,
            results: state
                .unsaved
                .drain(..)
                .map(|minion| (minion.clone(), state.results[&minion].clone()))
                .collect(),
            behind_syndics: std::mem::take(&mut state.unsaved_syndics),
            warnings: state.warnings.clone(),
            confirmed: !state.is_unconfirmed || !state.results.is_empty(),
            done: state.done,
            became_done: !std::mem::replace(&mut state.was_taken_done, state.done) && state.done,
        })
    }

    /// Says whether a caller will read the returns from this job. Each that the gateway publishes
    /// starts out with such a caller.
    pub fn set_has_waiter(&self, has_waiter: bool) {
        self.state.lock().has_waiter = has_waiter;
    }

    pub(in crate::jobs) fn has_waiter(&self) -> bool {
        self.state.lock().has_waiter
    }

    /// Lets go of a return that the history now has, unless a caller is still to read it.
    pub(in crate::jobs) fn release(&self, minion: &str, stored: &Arc<Answer>) {
        let state = &mut *self.state.lock();
        let held = state.results.get_mut(minion).and_then(|result| result.answer.as_mut());
        if let Some(held) = held.filter(|held| !state.has_waiter && Arc::ptr_eq(held, stored)) {
            *held = stored.released().into();
        }
    }

    pub(in crate::jobs) fn mark_saved(&self, version: u64) {
        self.state.lock().saved_version = version;
        self.changed.send_replace(());
    }

    pub(in crate::jobs) fn is_finished(&self) -> bool {
        self.state.lock().is_finished()
    }

    /// Completes when the history has all that is known now.
    pub async fn saved(&self) {
        // Wait for truncated returns to be verified, since the job cache may have them in full.
        self.until(|state| !state.unverified.values().any(|claim| claim.is_cut)).await;
        // A job that has not changed yet is not in the history at all.
        let version = self.state.lock().version.max(1);
        self.until(|state| state.saved_version >= version).await;
    }
}
