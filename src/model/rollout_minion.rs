//! What a minion's outcome and check mean for its rollout.

use super::{CheckState, Failure, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MinionProgress {
    pub is_sent: bool,
    /// `pending` if it has not been sent the job.
    pub outcome: Outcome,
    pub is_unconfirmed: bool,
    pub check: Option<CheckState>,
}

/// Whether a retry takes a minion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryNeed {
    No,
    Yes,
    /// Only if asked, since it may still run the first job.
    MayStillRun,
}

impl MinionProgress {
    /// The condition `FAILED` in `store/rollouts/minions.rs` must select the same minions.
    pub fn failure(self) -> Option<Failure> {
        match (self.outcome, self.check) {
            _ if self.is_unconfirmed => Some(Failure::Unconfirmed),
            (Outcome::Failed, _) => Some(Failure::Failed),
            (Outcome::Lost, _) => Some(Failure::Lost),
            (Outcome::Unresponsive | Outcome::Offline, _) => Some(Failure::Silent),
            (_, Some(CheckState::Failed)) => Some(Failure::CheckFailed),
            (Outcome::Succeeded, Some(CheckState::Skipped)) => Some(Failure::Unchecked),
            _ => None,
        }
    }

    /// For a rollout that has ended. One that is `restored` from a backup may have gone further than
    /// it shows.
    pub fn retry_need(self, has_check: bool, is_restored: bool) -> RetryNeed {
        let lacks_pass = has_check
            && self.outcome == Outcome::Succeeded
            && self.check != Some(CheckState::Passed);
        if !self.is_sent && !is_restored {
            RetryNeed::Yes
        } else if self.is_unconfirmed || self.outcome.may_still_run() {
            RetryNeed::MayStillRun
        } else if self.failure().is_some() || lacks_pass {
            RetryNeed::Yes
        } else {
            RetryNeed::No
        }
    }
}
