//! The runs that are kept of a minion: the recent ones, and the older ones that still matter.

use std::cmp::Ordering;

use super::{Assessment, Micros, SECOND, Verdict};

/// Runs that are kept whatever they say: the newest, and up to `MOST_UNSETTLED` that arrived within
/// `SETTLING`. A run that arrives late can then take its exact place among them.
const NEWEST: usize = 3;
const SETTLING: Micros = 3600 * SECOND;
const MOST_UNSETTLED: usize = 32;
/// Past this, runs go that nothing supersedes, and last those that matter. It takes many runs that
/// each have states of their own, and no whole highstate.
pub(super) const MOST_RUNS: usize = 96;
/// Each try reads the whole log.
const MOST_TRIES: usize = 8;

/// One state function of one job on one minion. Runs are compared by their place in time.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// The time of its jid, or that of its arrival if the jid lies in the future.
    pub at: Micros,
    pub jid: String,
    /// Counts the state functions of a list.
    pub part: i64,
    pub arrived_at: Micros,
    pub verdict: Verdict,
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.at, &self.jid, self.part).cmp(&(other.at, &other.jid, other.part))
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}

/// Takes the runs that are no longer needed out of a sorted log, and gives them.
///
/// A run goes only if the minion's assessment is the same without it, and if a later run clears all
/// that it could clear. So an older failure that has yet to arrive cannot come back to life.
pub(crate) fn prune<'a>(log: &mut Vec<&'a Run>, now: Micros) -> Vec<&'a Run> {
    let mut dropped = drop_unneeded(log, Assessment::of, |run, later, count| {
        let is_settled = (now - run.arrived_at).abs() >= SETTLING || count > MOST_UNSETTLED;
        is_settled && later.iter().any(|it| it.verdict.supersedes(&run.verdict))
    });
    dropped.extend(drop_unneeded(log, Assessment::of_faults, |_, _, count| count > MOST_RUNS));
    dropped.extend(log.drain(..log.len().saturating_sub(MOST_RUNS)));
    dropped
}

/// Drops the oldest runs without which the assessment is the same. `may_go` is given each with the
/// runs after it and the log's length.
fn drop_unneeded<'a>(
    log: &mut Vec<&'a Run>,
    assess: fn(&[&'a Run]) -> Assessment<'a>,
    may_go: impl Fn(&Run, &[&Run], usize) -> bool,
) -> Vec<&'a Run> {
    let mut dropped = Vec::new();
    let mut known = None;
    let (mut place, mut tries) = (0, 0);
    while place + NEWEST < log.len() && tries < MOST_TRIES {
        let run = log[place];
        if may_go(run, &log[place + 1..], log.len()) {
            let (assessment, landmarks) = known.get_or_insert_with(|| {
                let assessment = assess(log);
                let landmarks = assessment.landmarks();
                (assessment, landmarks)
            });
            if landmarks.binary_search(&run).is_err() {
                log.remove(place);
                if assess(log) == *assessment {
                    dropped.push(run);
                    continue;
                }
                log.insert(place, run);
                tries += 1;
            }
        }
        place += 1;
    }
    dropped
}
