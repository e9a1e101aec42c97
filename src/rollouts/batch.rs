//! Sends one job of a rollout, and gives its minions their outcomes.
//!
//! A job's jid and minions are committed before it is published, and never given out again. So
//! after a crash a batch may be unconfirmed, but no minion runs the job twice.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::driver::{Driver, check_on};
use super::keys::KeyMatch;
use super::supervisor::TICK;
use super::{RolloutError, Rollouts};
use crate::dispatch::{Cause, Delivery, DispatchError, HasDelivery};
use crate::jobs::JobError;
use crate::model::{CheckState, Jid, MinionCall, Outcome};
use crate::policy::{Approved, Publication};
use crate::store::{NextJob, RolloutRow};

/// How long to wait, once the master is connected, for evidence that it published a batch.
const EVIDENCE_WAIT: Duration = Duration::from_secs(5);
/// A job that has ended is in the history within this time, unless the database fails.
const SAVE_WAIT: Duration = Duration::from_secs(5);
const UNSAVED: &str =
    "It waits, because the gateway's database has not yet taken the results of its last batch.";

/// That counts as a refusal, but the next attempt has a new jid.
pub(super) fn is_jid_taken(not_sent: &DispatchError) -> bool {
    matches!(*not_sent.0, Cause::Job(JobError::JidTaken(_)))
}

/// The outcome of a minion that its batch's job never named.
fn unnamed_outcome(was_published: bool, key: KeyMatch) -> (Outcome, &'static str) {
    match key {
        _ if !was_published => (
            Outcome::Failed,
            "Unconfirmed: its batch was recorded, but nothing shows that the master published it. It may have run, and is not sent again.",
        ),
        KeyMatch::Same | KeyMatch::Unrecorded => (
            Outcome::NotTargeted,
            "When its batch went out, neither the master's data nor the minion itself said that it matches the target.",
        ),
        KeyMatch::Changed => (
            Outcome::Offline,
            "Its minion key has changed since the rollout began, so this may be another host. It was not sent the job, and only a new rollout can send it.",
        ),
        KeyMatch::Missing => (
            Outcome::Offline,
            "When its batch went out, the master had no accepted minion key for it, and no syndic announced it.",
        ),
    }
}

impl Driver {
    pub(super) async fn send_job(
        &self,
        row: &RolloutRow,
        next: &NextJob,
        is_own_master: bool,
    ) -> Result<ControlFlow<()>, RolloutError> {
        let Rollouts { master, store, dispatch, .. } = &*self.rollouts;
        if master.joined().await.is_err() {
            return Ok(ControlFlow::Break(()));
        }
        let planned = store.unsent_minions(&row.id, Some(next)).await?;
        if !is_own_master && !self.rollouts.serves(row, planned.clone()).await? {
            return Ok(ControlFlow::Break(()));
        }
        let minions = self.rollouts.with_unchanged_keys(planned).await?;
        if !is_own_master && !self.rollouts.reaches(row, &next.master, &minions).await? {
            return Ok(ControlFlow::Break(()));
        }
        let jid = Jid::generate();
        let job = match self.approve_batch(row, &jid, minions).await {
            Err(error) if error.delivery() == Delivery::Refused => {
                let reason = format!("The next batch was refused: {error}.");
                return self.stop_refused(row, next, reason).await;
            }
            approved => approved?,
        };
        if !store.begin_batch(&self.lease, jid.as_str(), next).await? {
            return Ok(ControlFlow::Break(()));
        }
        let published = match job {
            Some(job) => dispatch.publish(job).await,
            None => Ok(None),
        };
        let announce = || self.rollouts.announce_step(row, "batch", Some(&jid));
        match published {
            Ok(None) => self.end_job(row, &jid, true).await?,
            Ok(Some(job)) => {
                job.set_has_waiter(false);
                announce()
            }
            Err(error) if matches!(error.delivery(), Delivery::MaybeSent(_)) => announce(),
            Err(not_sent) => {
                self.undo_batch(&jid, next).await?;
                if is_jid_taken(&not_sent) || not_sent.delivery() == Delivery::NotSent {
                    return Err(not_sent.into());
                }
                let reason = format!("The next batch was not sent: {not_sent}.");
                return self.stop_refused(row, next, reason).await;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Only the batch's own master halts the rollout. Any other just gives up the lease.
    async fn stop_refused(
        &self,
        row: &RolloutRow,
        next: &NextJob,
        reason: String,
    ) -> Result<ControlFlow<()>, RolloutError> {
        if self.rollouts.leaves_refused_step(row, &next.master, &reason).await? {
            return Ok(ControlFlow::Break(()));
        }
        self.stop(row, Some(reason)).await
    }

    /// Approves the check too, so that no minion gets a job that cannot be checked. `None` if there
    /// is no minion to send it to.
    async fn approve_batch(
        &self,
        row: &RolloutRow,
        jid: &Jid,
        minions: Vec<String>,
    ) -> Result<Option<Approved<Publication>>, RolloutError> {
        if minions.is_empty() {
            return Ok(None);
        }
        let calls = self.rollouts.calls_to_send(row).await?;
        if let Some(check) = &calls.check {
            self.approve(row, &check.call, |call| Ok(check_on(call, minions.clone()))).await?;
        }
        let narrow = |call: MinionCall| {
            Ok(MinionCall { target: call.target.within(minions)?, jid: Some(jid.clone()), ..call })
        };
        self.approve(row, &calls.job, narrow).await.map(Some)
    }

    /// Only this driver knows that nothing was sent, so it tries until the database is back.
    async fn undo_batch(&self, jid: &Jid, next: &NextJob) -> Result<(), RolloutError> {
        while let Err(error) = self.rollouts.store.undo_batch(&self.lease, jid.as_str(), next).await
        {
            let error = RolloutError::from(error);
            if self.closing.is_cancelled() {
                return Err(error);
            }
            tracing::warn!(rollout = self.lease.rollout, %error, "a rollout waits");
            self.rollouts.note_error(&self.lease.rollout, &error).await;
            self.pause(TICK).await;
        }
        Ok(())
    }

    /// Waits until the batch's job is done, and tells whether anything shows that it was published.
    pub(super) async fn await_batch(
        &self,
        row: &RolloutRow,
        jid: &Jid,
    ) -> Result<bool, RolloutError> {
        let Rollouts { master, store, jobs, .. } = &*self.rollouts;
        let mut has_waited = false;
        loop {
            tokio::select! {
                verified = jobs.until_verified(jid) => verified?,
                never = self.keep_reason_current(row, jid) => match never {},
            }
            let is_confirmed = store.job(jid.as_str()).await?.is_some_and(|job| job.confirmed);
            if is_confirmed || has_waited {
                return Ok(is_confirmed);
            }
            master.next_connection(0).await;
            sleep(EVIDENCE_WAIT).await;
            has_waited = true;
        }
    }

    /// Keeps the rollout's `reason` up to date during the wait for a batch, which may take hours.
    async fn keep_reason_current(&self, row: &RolloutRow, jid: &Jid) -> Infallible {
        sleep(TICK).await;
        if let Ok(Some(job)) = self.rollouts.jobs.resume_if_local(jid).await {
            if job.done().now_or_never().is_none() {
                // After a failure here, the next step tries again.
                let _ = self.rollouts.note_progress(row).await;
                job.done().await;
            }
            // The job's task retries failed saves without reporting them, so a slow save is the
            // only sign.
            while timeout(SAVE_WAIT, job.saved()).await.is_err() {
                self.rollouts.note_waiting(&row.id, UNSAVED).await;
            }
        }
        std::future::pending().await
    }

    /// Gives every minion of the job an outcome, also those that it never named. Those on which it
    /// has succeeded by now are the ones to check.
    pub(super) async fn end_job(
        &self,
        row: &RolloutRow,
        jid: &Jid,
        was_published: bool,
    ) -> Result<(), RolloutError> {
        let store = &self.rollouts.store;
        let mut minions = store.batch_minions(&row.id, jid.as_str()).await?;
        let unnamed = minions.iter().filter(|minion| minion.outcome.is_none());
        let keys = self.rollouts.match_keys(unnamed.map(|it| it.planned.clone()).collect()).await?;
        for (minion, (_, key)) in minions.iter_mut().filter(|it| it.outcome.is_none()).zip(keys) {
            let (outcome, reason) = unnamed_outcome(was_published, key);
            let home = self.rollouts.jobs.registry.other_home_of(&minion.planned.minion);
            let home = home.filter(|_| was_published && matches!(key, KeyMatch::Missing));
            minion.outcome = Some(if home.is_some() { Outcome::Unresponsive } else { outcome });
            minion.reason = Some(home.map_or(reason.into(), |home| format!("{reason} {home}")));
            minion.unconfirmed = !was_published;
        }
        for minion in minions.iter_mut().filter(|_| row.check_json.is_some()) {
            if minion.outcome == Some(Outcome::Succeeded) {
                minion.check_state = Some(CheckState::Pending);
            } else {
                minion.check_state = Some(CheckState::Skipped);
                minion.check_reason =
                    Some("The job had not succeeded when its batch ended.".into());
            }
        }
        Ok(store.end_job(&self.lease, jid.as_str(), &minions, row.batch_wait).await?)
    }
}
