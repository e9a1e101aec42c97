//! The state of one job. Requests are only views of it: it goes on without them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use tokio::sync::watch;

use super::{MinionResult, Outcome, lock};
use crate::call::Jid;
use crate::salt::Published;

pub(crate) struct Job {
    pub jid: Jid,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    results: IndexMap<String, MinionResult>,
    /// The minions in the order that they first reached an outcome.
    settled: Vec<String>,
    /// The master's reply, once it has come.
    forecast: Option<Arc<Published>>,
    /// For each minion that a syndic announced, that syndic.
    syndics: HashMap<String, String>,
    /// Reasons why more minions may yet be expected.
    holds: usize,
    done: bool,
}

/// Keeps a job from being done while it is held.
pub(super) struct Hold(Arc<Job>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.update(|state| state.holds -= 1);
    }
}

impl State {
    fn set(&mut self, minion: &str, mut result: MinionResult) {
        let old = self.results.get(minion);
        let was_open = old.is_none_or(|old| old.outcome.is_open());
        // The first return wins, as in the job cache, and replaces any other outcome.
        if old.is_some_and(|old| old.answer.is_some()) || (!was_open && result.answer.is_none()) {
            return;
        }
        result.pid = result.pid.or(old.and_then(|old| old.pid));
        if was_open && !result.outcome.is_open() {
            self.settled.push(minion.into());
        }
        self.results.insert(minion.into(), result);
    }

    fn expect(&mut self, minion: &str) {
        if !self.done && !self.results.contains_key(minion) {
            self.set(minion, MinionResult::pending());
        }
    }

    fn finish_if_settled(&mut self) {
        let Some(forecast) = self.forecast.clone() else { return };
        if self.done || self.holds > 0 || self.settled.len() < self.results.len() {
            return;
        }
        // Only now: until the end, a syndic might have announced one of these names.
        for name in &forecast.missing {
            let result = MinionResult::silent(
                Outcome::Offline,
                "The master has no accepted key of this name.",
            );
            self.set(name, MinionResult { keyless: true, ..result });
        }
        self.done = true;
    }
}

impl Job {
    pub(super) fn new(jid: Jid) -> Self {
        Self { jid, state: Mutex::default(), changed: watch::Sender::new(()) }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        state.finish_if_settled();
        drop(state);
        self.changed.send_replace(());
    }

    pub(super) fn hold(self: &Arc<Self>) -> Hold {
        self.update(|state| state.holds += 1);
        Hold(Arc::clone(self))
    }

    /// Takes the master's forecast, of which `expected` are minions.
    pub(super) fn announce(&self, forecast: Published, expected: &[String]) {
        self.update(|state| {
            expected.iter().for_each(|minion| state.expect(minion));
            state.forecast = Some(forecast.into());
        });
    }

    pub(super) fn expect(&self, minion: &str) {
        self.update(|state| state.expect(minion));
    }

    pub(super) fn expect_behind(&self, syndic: &str, minions: Vec<String>) {
        self.update(|state| {
            for minion in minions {
                state.expect(&minion);
                state.syndics.insert(minion, syndic.into());
            }
        });
    }

    pub(super) fn set(&self, minion: &str, result: MinionResult) {
        self.update(|state| state.set(minion, result));
    }

    pub(super) fn syndic_of(&self, minion: &str) -> Option<String> {
        lock(&self.state).syndics.get(minion).cloned()
    }

    /// The minions that the master said it would wait for.
    pub fn forecast(&self) -> Vec<String> {
        lock(&self.state)
            .forecast
            .as_ref()
            .map(|forecast| forecast.minions.clone())
            .unwrap_or_default()
    }

    /// The minions that have no outcome yet.
    pub(super) fn open(&self) -> Vec<String> {
        let state = lock(&self.state);
        state
            .results
            .iter()
            .filter(|(_, result)| result.outcome.is_open())
            .map(|(minion, _)| minion.clone())
            .collect()
    }

    pub fn result(&self, minion: &str) -> Option<MinionResult> {
        lock(&self.state).results.get(minion).cloned()
    }

    /// The minions that have an outcome, in the order that they got it, after the first `skip`.
    pub fn settled(&self, skip: usize) -> Vec<(String, MinionResult)> {
        let state = lock(&self.state);
        state
            .settled
            .iter()
            .skip(skip)
            .map(|minion| (minion.clone(), state.results[minion].clone()))
            .collect()
    }

    async fn until(&self, reached: impl Fn(&State) -> bool) {
        let mut changed = self.changed.subscribe();
        while !reached(&lock(&self.state)) && changed.changed().await.is_ok() {}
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

    /// Completes when any minion is expected or has returned.
    pub(super) async fn has_minions(&self) {
        self.until(|state| !state.results.is_empty()).await;
    }
}
