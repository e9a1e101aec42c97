//! The exit status of a job or a rollout. Only the gateway's own `ok` gives 0.

use saltgate_api::jobs::{JobMasterState, JobState, Summary};
use saltgate_api::results::{Counts, Outcome};
use saltgate_api::rollout_plans::{Failure, RolloutMasterState};
use saltgate_api::rollouts::{RolloutState, RolloutSummary};

use crate::exit::Exit;

fn has_failed(counts: &Counts) -> bool {
    counts.contains_key(&Outcome::Failed) || counts.contains_key(&Outcome::Lost)
}

fn reached_nobody(counts: &Counts) -> bool {
    counts.keys().all(|outcome| *outcome == Outcome::NotTargeted)
}

pub fn of_job(job: &Summary) -> Exit {
    if job.ok == Some(true) {
        Exit::Ok
    } else if has_failed(&job.counts)
        || job.masters.iter().any(|it| it.state == JobMasterState::Refused)
    {
        Exit::Failed
    } else if job.state == JobState::Done && reached_nobody(&job.counts) && job.warnings.is_empty()
    {
        Exit::NotSent
    } else {
        Exit::Unfinished
    }
}

pub fn of_rollout(rollout: &RolloutSummary) -> Exit {
    // A silent minion becomes unchecked if its success comes late.
    let is_silence = |failure: &Failure| {
        matches!(failure, Failure::Silent | Failure::Unconfirmed | Failure::Unchecked)
    };
    let was_stopped = match rollout.state {
        RolloutState::Cancelled => true,
        // Only the reason tells a refusal from a spent budget: a late return lowers the failures,
        // and a refused check raises them.
        RolloutState::Halted => match &rollout.reason {
            // An earlier release stored the name in backticks.
            Some(reason) => !reason.replace('`', "").contains("max_failures is"),
            None => rollout.failures as i64 <= rollout.max_failures,
        },
        _ => false,
    };
    if rollout.ok == Some(true) {
        Exit::Ok
    } else if was_stopped
        || !rollout.failure_counts.keys().all(is_silence)
        || rollout.masters.iter().any(|it| it.state == RolloutMasterState::Refused)
    {
        Exit::Failed
    } else if rollout.state == RolloutState::Done
        && reached_nobody(&rollout.counts)
        && rollout.warnings.is_empty()
    {
        Exit::NotSent
    } else {
        Exit::Unfinished
    }
}

/// With `--async`, that the work is under way is all that was asked for.
pub fn of_start(so_far: Exit, is_running: bool) -> Exit {
    if is_running && so_far == Exit::Unfinished { Exit::Ok } else { so_far }
}
