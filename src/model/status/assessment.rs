//! A minion's status, and what is the matter with each of its states, from the log of its runs.

use std::collections::BTreeMap;

use super::rhythm::Rhythm;
use super::verdict::Mode;
use super::{MinionStatus, Run, StateKey, StateStatus};

/// A state that changed in this many real runs in a row is said to change on every run.
const EVERY_RUN: u32 = 3;

/// What is the matter with one state, and since when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Finding<'a> {
    pub status: StateStatus,
    /// Whether only dry runs have shown it.
    pub is_dry: bool,
    /// The first and the latest of the runs that have shown it without a break.
    pub first: &'a Run,
    pub latest: &'a Run,
    /// For a failure, the last run before those in which the state did not fail.
    pub last_good: Option<&'a Run>,
}

impl<'a> Finding<'a> {
    fn new(status: StateStatus, run: &'a Run) -> Self {
        let is_dry = run.verdict.mode != Mode::Real;
        Self { status, is_dry, first: run, latest: run, last_good: None }
    }

    fn is_real_failure(&self) -> bool {
        self.status == StateStatus::Failed && !self.is_dry
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Assessment<'a> {
    /// Never `stale`, which no run can show.
    pub status: MinionStatus,
    /// The run that brought the status about.
    pub since: Option<&'a Run>,
    /// The run before that. It stays in the log, so that a late run cannot move `since` past it.
    before: Option<&'a Run>,
    last_real: Option<&'a Run>,
    pub newest: Option<&'a Run>,
    /// The states that fail or drift.
    faults: BTreeMap<StateKey, Finding<'a>>,
    /// The states that changed when they last ran, each with how often in a row, up to `EVERY_RUN`.
    changing: BTreeMap<StateKey, (Finding<'a>, u32)>,
    pub rhythm: Rhythm<'a>,
}

impl<'a> Assessment<'a> {
    /// `log` must be in the order of time.
    pub fn of(log: &[&'a Run]) -> Self {
        let mut assessment = Self {
            status: MinionStatus::Unknown,
            since: None,
            before: None,
            last_real: None,
            newest: None,
            faults: BTreeMap::new(),
            changing: BTreeMap::new(),
            rhythm: Rhythm::of(log),
        };
        log.iter().for_each(|run| assessment.add(run));
        for (state, finding) in &mut assessment.faults {
            if finding.status == StateStatus::Failed {
                finding.last_good = last_good(log, *state, finding.first);
            }
        }
        assessment
    }

    /// Without the count of how often each state has changed, which is the first thing to give up.
    pub(super) fn of_faults(log: &[&'a Run]) -> Self {
        Self { changing: BTreeMap::new(), ..Self::of(log) }
    }

    fn add(&mut self, run: &'a Run) {
        self.update_faults(run);
        self.update_changing(run);
        if run.verdict.mode == Mode::Real {
            self.last_real = Some(run);
        }
        let status = match self.faults.values().map(|finding| finding.status).min() {
            Some(StateStatus::Failed) => MinionStatus::Failed,
            Some(_) => MinionStatus::Drifted,
            None if self.last_real.is_some_and(|it| !it.verdict.changed.is_empty()) => {
                MinionStatus::Changed
            }
            None => MinionStatus::Clean,
        };
        if status != self.status {
            (self.status, self.since, self.before) = (status, Some(run), self.newest);
        }
        self.newest = Some(run);
    }

    fn update_faults(&mut self, run: &'a Run) {
        let verdict = &run.verdict;
        self.faults.retain(|state, finding| {
            verdict.has_failed(*state)
                || verdict.has_drifted(*state)
                || (finding.is_real_failure() && verdict.mode == Mode::Dry)
                || !verdict.covers(*state, &finding.latest.verdict)
        });
        // The states of one `names` list share their key, and the worst of them counts.
        let drifted = verdict.drifted.iter().filter(|state| !verdict.has_failed(**state));
        let failed = verdict.failed.iter().map(|state| (*state, StateStatus::Failed));
        for (state, status) in failed.chain(drifted.map(|it| (*it, StateStatus::Drifted))) {
            let new = Finding::new(status, run);
            let known = self.faults.entry(state).or_insert(new);
            if known.is_real_failure() && (verdict.mode == Mode::Dry || status != known.status) {
                continue;
            }
            *known = match status == known.status {
                true => Finding { first: known.first, is_dry: known.is_dry && new.is_dry, ..new },
                false => new,
            };
        }
    }

    fn update_changing(&mut self, run: &'a Run) {
        let verdict = &run.verdict;
        if verdict.mode == Mode::Dry {
            return;
        }
        self.changing.retain(|state, (finding, _)| {
            verdict.has_changed(*state)
                || verdict.has_drifted(*state)
                || !verdict.covers(*state, &finding.latest.verdict)
        });
        for state in &verdict.changed {
            let new = (Finding::new(StateStatus::Changed, run), 0);
            let (finding, count) = self.changing.entry(*state).or_insert(new);
            finding.latest = run;
            *count = EVERY_RUN.min(*count + 1);
        }
    }

    /// The newest run that shows the status.
    pub fn evidence(&self) -> Option<&'a Run> {
        let worst = self.faults.values().map(|finding| finding.status).min();
        let worst = self.faults.values().filter(|finding| Some(finding.status) == worst);
        worst.map(|finding| finding.latest).max().or(self.last_real).or(self.newest)
    }

    pub fn changes_every_run(&self, state: StateKey) -> bool {
        self.changing.get(&state).is_some_and(|(_, count)| *count == EVERY_RUN)
    }

    /// The states that fail, drift, or change on every run.
    pub fn findings(&self) -> impl Iterator<Item = (StateKey, &Finding<'a>)> {
        let changing = self.changing.iter().filter(|(_, (_, count))| *count == EVERY_RUN);
        let changing = changing.map(|(state, (finding, _))| (state, finding));
        self.faults.iter().chain(changing).map(|(state, finding)| (*state, finding))
    }

    /// The runs that it rests on, which pruning must keep.
    pub(super) fn landmarks(&self) -> Vec<&'a Run> {
        let findings = self.faults.values().chain(self.changing.values().map(|it| &it.0));
        let of_states = findings.flat_map(|it| [Some(it.first), Some(it.latest), it.last_good]);
        let named = [self.since, self.before, self.last_real, self.newest].into_iter();
        let mut runs: Vec<_> = named.chain(of_states).flatten().chain(self.rhythm.runs()).collect();
        runs.sort_unstable();
        runs.dedup();
        runs
    }
}

fn last_good<'a>(log: &[&'a Run], state: StateKey, first_failure: &Run) -> Option<&'a Run> {
    let failure = &first_failure.verdict;
    let is_good = |run: &&Run| {
        let verdict = &run.verdict;
        verdict.mode != Mode::Dry
            && verdict.covers(state, failure)
            && !verdict.has_failed(state)
            && !verdict.has_drifted(state)
    };
    log[..log.partition_point(|run| *run < first_failure)].iter().rev().copied().find(is_good)
}
