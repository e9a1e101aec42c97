//! Drives rollouts, batch by batch.
//!
//! A batch's jid and minions are committed before it is published, and never given out again. So
//! after a crash a batch may be unconfirmed, but no minion runs the job twice.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::durable::{RolloutError, Rollouts};
use super::leases::LEASE;
use super::supervisor::TICK;
use crate::auth::AuthError;
use crate::config::JobClient;
use crate::dispatch::{Cause, Delivery, HasDelivery};
use crate::jobs::JobError;
use crate::model::{Jid, MinionCall, Outcome, RolloutState};
use crate::policy::{Approved, Publication, Refusal};
use crate::store::{self, Countdown, Lease, RolloutRow};

/// How long to wait, once the master is connected, for evidence that it published a batch.
const EVIDENCE_WAIT: Duration = Duration::from_secs(5);
/// A job that has ended is in the history within this time, unless the database fails.
const SAVE_WAIT: Duration = Duration::from_secs(5);
const UNSAVED: &str =
    "It waits, because the gateway's database has not yet taken the results of its last batch.";

pub(super) struct Driver {
    pub rollouts: Arc<Rollouts>,
    pub lease: Lease,
    /// The gateway is stopping, or the lease is lost.
    pub closing: CancellationToken,
}

impl Driver {
    pub async fn run(self) {
        let Rollouts { master, store, .. } = &*self.rollouts;
        let renewing = async {
            // Give up the lease if the master is lost: another master's gateway may reach the
            // minions.
            while master.connection().is_ok()
                && store.renew(&self.lease, LEASE).await.unwrap_or(true)
            {
                sleep(TICK).await;
            }
            self.closing.cancel();
            std::future::pending().await
        };
        // `closing` interrupts only waits, never the step between recording a batch and publishing
        // it.
        let stepping = async {
            let mut pause = Countdown::default();
            while !self.closing.is_cancelled() {
                match self.step(&mut pause).await {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(())) | Err(RolloutError::Unknown) => break,
                    Err(error) => {
                        tracing::warn!(rollout = self.lease.rollout, %error, "a rollout waits");
                        self.rollouts.note_error(&self.lease.rollout, &error).await;
                        self.pause(TICK).await;
                    }
                }
            }
        };
        tokio::select! {
            () = renewing => {}
            () = stepping => {}
        }
        let _ = store.release(&self.lease).await;
    }

    async fn pause(&self, time: Duration) {
        self.closing.run_until_cancelled(sleep(time)).await;
    }

    async fn step(&self, pause: &mut Countdown) -> Result<ControlFlow<()>, RolloutError> {
        let row = self.rollouts.load(&self.lease.rollout).await?;
        let flow = self.advance(&row, pause).await?;
        if flow.is_continue() && !self.closing.is_cancelled() {
            self.rollouts.note_progress(&row).await?;
        }
        Ok(flow)
    }

    async fn advance(
        &self,
        row: &RolloutRow,
        pause: &mut Countdown,
    ) -> Result<ControlFlow<()>, RolloutError> {
        if let Some(jid) = row.batch_jid.as_deref().and_then(Jid::parse) {
            if let Some(was_published) =
                self.closing.run_until_cancelled(self.await_batch(row, &jid)).await
            {
                self.end_batch(row, &jid, was_published?).await?;
            }
            return Ok(ControlFlow::Continue(()));
        }
        if row.state != RolloutState::Running {
            return Ok(ControlFlow::Break(()));
        }
        let store = &self.rollouts.store;
        let failures = store.rollout_failures(&row.id).await?;
        if failures > row.max_failures {
            let reason = format!(
                "The job failed on {failures} of its minions, and `max_failures` is {}.",
                row.max_failures
            );
            return self.stop(row, Some(reason)).await;
        }
        let left = pause.left(row.next_batch_at, row.batch_wait, store::now());
        // During a pause it only matters whether any minion is left.
        let size = if left.is_some() { 1 } else { row.batch_size };
        let batch = store.next_batch(&row.id, size).await?;
        if batch.is_empty() {
            self.stop(row, None).await
        } else if let Some(left) = left {
            self.pause(left.min(TICK)).await;
            Ok(ControlFlow::Continue(()))
        } else {
            self.send_batch(row, batch).await
        }
    }

    /// Halts the rollout for a reason, or without one ends it as done.
    async fn stop(
        &self,
        row: &RolloutRow,
        reason: Option<String>,
    ) -> Result<ControlFlow<()>, RolloutError> {
        let state = if reason.is_some() { RolloutState::Halted } else { RolloutState::Done };
        self.rollouts.set_state(row, RolloutState::Running, state, reason).await?;
        Ok(ControlFlow::Break(()))
    }

    async fn send_batch(
        &self,
        row: &RolloutRow,
        minions: Vec<String>,
    ) -> Result<ControlFlow<()>, RolloutError> {
        let Rollouts { master, store, dispatch, .. } = &*self.rollouts;
        if master.joined().await.is_err() {
            return Ok(ControlFlow::Break(()));
        }
        let jid = Jid::generate();
        let job = match self.approve(row, &jid, &minions).await {
            Err(error) if error.delivery() == Delivery::Refused => {
                return self.stop(row, Some(format!("The next batch was refused: {error}."))).await;
            }
            approved => approved?,
        };
        if !store.begin_batch(&self.lease, jid.as_str(), &minions).await? {
            return Ok(ControlFlow::Break(()));
        }
        let announce = || self.rollouts.announce(row, RolloutState::Running, None, Some(&jid));
        match dispatch.publish(job).await {
            Ok(None) => self.end_batch(row, &jid, true).await?,
            Ok(Some(job)) => {
                job.set_has_waiter(false);
                announce()
            }
            Err(error) if matches!(error.delivery(), Delivery::MaybeSent(_)) => announce(),
            Err(not_sent) => {
                // Only this driver knows that nothing was sent, so it tries until the database is back.
                while let Err(error) = store.undo_batch(&self.lease, jid.as_str()).await {
                    let error = RolloutError::from(error);
                    if self.closing.is_cancelled() {
                        return Err(error);
                    }
                    tracing::warn!(rollout = self.lease.rollout, %error, "a rollout waits");
                    self.rollouts.note_error(&self.lease.rollout, &error).await;
                    self.pause(TICK).await;
                }
                // The next attempt has a new jid.
                let is_jid_taken = matches!(*not_sent.0, Cause::Job(JobError::JidTaken(_)));
                if is_jid_taken || not_sent.delivery() == Delivery::NotSent {
                    return Err(not_sent.into());
                }
                return self
                    .stop(row, Some(format!("The next batch was not sent: {not_sent}.")))
                    .await;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Approves a batch under the current rules, not those from when the rollout began.
    async fn approve(
        &self,
        row: &RolloutRow,
        jid: &Jid,
        minions: &[String],
    ) -> Result<Approved<Publication>, RolloutError> {
        let Rollouts { master, auth, dispatch, .. } = &*self.rollouts;
        let spec = self.rollouts.whole_call(row).await?;
        if spec.has_masked_arguments() {
            return Err(Refusal::Denied("its secret arguments are no longer stored".into()).into());
        }
        let who = match auth.saved_principal(&row.login()).await {
            Err(AuthError::BadToken) => {
                let gone =
                    "the rollout's owner, or the API key that started it, is no longer valid";
                return Err(Refusal::Denied(gone.into()).into());
            }
            who => who?,
        };
        let unreadable = || Refusal::Denied("the stored call cannot be read".into());
        let call =
            spec.call.to_minion_call(&master.settings().nodegroups).ok_or_else(unreadable)?;
        let target = call.target.within(minions.to_vec()).map_err(Refusal::Target)?;
        let call = MinionCall { target, jid: Some(jid.clone()), ..call };
        Ok(dispatch.approve_job(&who, call, JobClient::Rollout).await?)
    }

    /// Waits until the batch's job is done, and tells whether anything shows that it was published.
    async fn await_batch(&self, row: &RolloutRow, jid: &Jid) -> Result<bool, RolloutError> {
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

    /// Gives every minion of the batch an outcome, also those that its job never named.
    async fn end_batch(
        &self,
        row: &RolloutRow,
        jid: &Jid,
        was_published: bool,
    ) -> Result<(), RolloutError> {
        let mut minions = self.rollouts.store.batch_minions(&row.id, jid.as_str()).await?;
        let unnamed = minions.iter().filter(|minion| minion.outcome.is_none());
        let mut keyed: HashSet<_> = unnamed.map(|minion| minion.minion.clone()).collect();
        if !keyed.is_empty() {
            let checking = self.rollouts.master.files(move |files| {
                keyed.into_iter().filter(|id| files.has_accepted_key(id)).collect()
            });
            keyed = checking.await.map_err(JobError::Files)?;
        }
        for minion in minions.iter_mut().filter(|minion| minion.outcome.is_none()) {
            let (outcome, reason) = if !was_published {
                (
                    Outcome::Failed,
                    "Unconfirmed: its batch was recorded, but nothing shows that the master published it. It may have run, and is not sent again.",
                )
            } else if keyed.contains(&minion.minion) {
                (
                    Outcome::NotTargeted,
                    "When its batch went out, neither the master's data nor the minion itself said that it matches the target.",
                )
            } else {
                (
                    Outcome::Offline,
                    "When its batch went out, the master had no accepted key for it, and no syndic announced it.",
                )
            };
            minion.outcome = Some(outcome);
            minion.reason = Some(reason.into());
            minion.unconfirmed = !was_published;
        }
        Ok(self
            .rollouts
            .store
            .end_batch(&self.lease, jid.as_str(), &minions, row.batch_wait)
            .await?)
    }
}
