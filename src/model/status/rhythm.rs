//! How often a minion runs its highstate.

use super::{Micros, Run, SECOND};

/// How many of the latest highstates the interval is learned from.
const LEARNED_FROM: usize = 5;
const FEWEST_SCHEDULED: usize = 3;
/// Runs that something else starts, such as cron, must be this far apart and within a fifth of
/// their usual interval. That tells them from a person at work.
const SHORTEST_UNSCHEDULED: Micros = 300 * SECOND;
const SHORTEST_ALLOWANCE: Micros = 10 * SECOND;

/// The latest highstates, newest first.
#[derive(Debug, PartialEq)]
pub(crate) struct Rhythm<'a> {
    scheduled: Vec<&'a Run>,
    all: Vec<&'a Run>,
}

/// The times between consecutive runs, shortest first.
fn intervals(runs: &[&Run]) -> Vec<Micros> {
    let mut intervals: Vec<_> = runs.windows(2).map(|pair| pair[0].at - pair[1].at).collect();
    intervals.sort_unstable();
    intervals
}

impl<'a> Rhythm<'a> {
    pub fn of(log: &[&'a Run]) -> Self {
        let highstates = || log.iter().rev().copied().filter(|run| run.verdict.highstate);
        let scheduled = highstates().filter(|run| run.verdict.scheduled);
        Self {
            scheduled: scheduled.take(LEARNED_FROM).collect(),
            all: highstates().take(LEARNED_FROM).collect(),
        }
    }

    pub fn last_highstate(&self) -> Option<&'a Run> {
        self.all.first().copied()
    }

    /// The usual time between two highstates, if they are regular.
    pub fn interval(&self) -> Option<Micros> {
        let median = |sorted: &[Micros]| sorted[sorted.len() / 2];
        let by_schedule =
            (self.scheduled.len() >= FEWEST_SCHEDULED).then(|| median(&intervals(&self.scheduled)));
        let by_others = || {
            let intervals = (self.all.len() == LEARNED_FROM).then(|| intervals(&self.all))?;
            let usual = median(&intervals);
            let odd = intervals.iter().filter(|it| (**it - usual).abs() > usual / 5).count();
            (usual >= SHORTEST_UNSCHEDULED && odd <= 1).then_some(usual)
        };
        // A schedule that has given way to cron no longer sets the pace.
        match self.all.iter().any(|run| run.verdict.scheduled) {
            true => by_schedule.or_else(by_others),
            false => by_others().or(by_schedule),
        }
    }

    /// The time without a highstate after which the minion is stale: three intervals, plus half of
    /// one for splay.
    pub fn allowance(&self) -> Option<Micros> {
        self.interval().map(|interval| SHORTEST_ALLOWANCE.max(interval.saturating_mul(7) / 2))
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a Run> {
        self.scheduled.iter().chain(&self.all).copied()
    }
}
