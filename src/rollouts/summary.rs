//! A rollout as it is read, and what follows from its row and its counts.

use std::collections::BTreeMap;

use saltgate_api::rollout_plans::{NextBatch, OnResume, Phase, Retryable};

use crate::model::{CheckSpec, Counts, Failure, JobSpec, Outcome, RetryNeed, RolloutState};
use crate::store::{RolloutRow, RolloutTally, timestamp};

pub(crate) struct Rollout {
    pub row: RolloutRow,
    pub spec: JobSpec,
    pub check: Option<CheckSpec>,
    pub tally: RolloutTally,
    /// Oldest first.
    pub retried_by: Vec<String>,
}

impl Rollout {
    pub fn state(&self) -> RolloutState {
        self.row.state
    }

    /// Those not yet sent the job are `pending`.
    pub fn counts(&self) -> Counts {
        self.tally.count_by(|minion| Some(minion.outcome))
    }

    pub fn failure_counts(&self) -> BTreeMap<Failure, u64> {
        self.tally.count_by(|minion| minion.failure())
    }

    pub fn failures(&self) -> u64 {
        self.failure_counts().values().sum()
    }

    pub fn unsent(&self) -> u64 {
        self.tally.count_by(|minion| (!minion.is_sent).then_some(())).values().sum()
    }

    /// The minions of a retry that no longer match the target. The first job may have changed their
    /// grains, and then whatever had failed on them is not mended.
    pub(super) fn not_retried(&self) -> u64 {
        let not_targeted = self.counts().get(&Outcome::NotTargeted).copied();
        not_targeted.filter(|_| self.row.retry_of.is_some()).unwrap_or(0)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.row.plan.warnings.clone();
        let count = self.not_retried();
        if count > 0 {
            warnings.push(format!(
                "The target no longer matches {count} of its minions, so those were not retried."
            ));
        }
        warnings
    }

    /// `None` until it has ended. A failure within the budget still makes it false.
    pub fn ok(&self) -> Option<bool> {
        let counts = self.counts();
        let is_well =
            |outcome: &Outcome| matches!(outcome, Outcome::Succeeded | Outcome::NotTargeted);
        self.row.has_ended().then(|| {
            self.state() == RolloutState::Done
                && counts.contains_key(&Outcome::Succeeded)
                && counts.keys().all(is_well)
                && self.failures() == 0
                && self.not_retried() == 0
                && !self.row.plan.leaves_minions_out
                && !self.row.plan.lacks_a_master()
        })
    }

    pub fn is_held(&self) -> bool {
        self.row.held && self.state() == RolloutState::Paused
    }

    pub fn phase(&self) -> Option<Phase> {
        match (&self.row.batch_jid, self.row.check_spent) {
            (Some(_), None) => Some(Phase::Job),
            (Some(_), Some(_)) => Some(Phase::Check),
            (None, _) => (self.state() == RolloutState::Running).then_some(Phase::Wait),
        }
    }

    pub fn next_batch(&self) -> Option<NextBatch> {
        let row = &self.row;
        let (batch, minions) = self.tally.next_batch?;
        let wait = if batch > row.batch { 0.0 } else { row.batch_wait };
        let due_at = timestamp((row.next_batch_at - wait).max(row.created_at));
        Some(NextBatch {
            batch: batch.unsigned_abs(),
            stage: row.plan.stage_of(batch),
            minions,
            due_at: (self.phase() == Some(Phase::Wait)).then_some(due_at),
        })
    }

    /// In the order in which the driver decides.
    pub fn on_resume(&self) -> Option<OnResume> {
        let row = &self.row;
        (self.state() == RolloutState::Paused).then(|| match self.tally.next_batch {
            _ if self.failures() > row.max_failures.unsigned_abs() => OnResume::Halt,
            _ if row.batch_jid.is_some() => OnResume::FinishBatch,
            None => OnResume::Finish,
            Some((batch, _)) if row.must_hold_before(batch) => OnResume::Hold,
            Some(_) => OnResume::SendBatch,
        })
    }

    pub fn retryable(&self) -> Retryable {
        let mut retryable = Retryable::default();
        for ((minion, is_retried), count) in &self.tally.groups {
            match minion.retry_need(self.check.is_some(), self.row.is_restored()) {
                _ if *is_retried || !self.row.has_ended() => {}
                RetryNeed::No => {}
                RetryNeed::Yes => retryable.minions += count,
                RetryNeed::MayStillRun => retryable.may_still_run += count,
            }
        }
        retryable
    }
}
