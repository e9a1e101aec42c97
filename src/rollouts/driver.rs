//! Drives one rollout for as long as it holds the lease, and decides each next step.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::budget::spent_reason;
use super::leases::LEASE;
use super::supervisor::TICK;
use super::{RolloutError, Rollouts};
use crate::auth::AuthError;
use crate::config::JobClient;
use crate::model::{CallSpec, Jid, MinionCall, RolloutState, Target, TargetError};
use crate::policy::{Approved, Publication, Refusal};
use crate::store::{self, Countdown, Lease, MinionSelection, RolloutRow};

pub(super) struct Driver {
    pub rollouts: Arc<Rollouts>,
    pub lease: Lease,
    /// The other master whose jobs it has taken over, if it has.
    pub stands_in_for: Option<String>,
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
                        // The step's own master may not have this error, and needs the lease.
                        if self.stands_in_for.is_some() {
                            break;
                        }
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

    pub(super) async fn pause(&self, time: Duration) {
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
            let is_own = self.rollouts.is_own_master(&row.home, &row.batch_master);
            let stands_in = self.stands_in_for.as_ref() == Some(&row.batch_master);
            if !is_own && (!stands_in || self.rollouts.is_job_out(row, &jid).await?) {
                return Ok(ControlFlow::Break(()));
            } else if row.check_spent.is_some() {
                if !is_own && !row.has_ended() && !self.reaches_unchecked(row, &jid).await? {
                    return Ok(ControlFlow::Break(()));
                }
                return self.run_check(row, &jid).await;
            } else if !is_own && self.rollouts.jobs.is_of_another_master(&jid).await {
                self.end_job(row, &jid, true).await?;
            } else if let Some(was_published) =
                self.closing.run_until_cancelled(self.await_batch(row, &jid)).await
            {
                self.end_job(row, &jid, was_published?).await?;
            }
            return Ok(ControlFlow::Continue(()));
        }
        // Also during a pause, so that `on_resume` and `next_batch` tell what will happen.
        if self.needs_stand_ins(row).await? {
            return self.plan_stand_ins(row).await;
        }
        let store = &self.rollouts.store;
        if row.plan.has_gaps
            && !row.has_ended()
            && store.next_job(&row.id).await?.is_none_or(|next| next.batch > row.batch)
        {
            return self.close_gaps(row).await;
        }
        if row.state != RolloutState::Running {
            return Ok(ControlFlow::Break(()));
        }
        if store.rollout_failures(&row.id).await? > row.max_failures {
            let selection = MinionSelection { failed_only: true, ..MinionSelection::default() };
            let failed = store.rollout_minions(&row.id, &selection).await?;
            // A late return may have come between the two reads.
            if failed.len() as i64 > row.max_failures {
                return self.stop(row, Some(spent_reason(&failed, row.max_failures))).await;
            }
        }
        let Some(next) = store.next_job(&row.id).await? else { return self.stop(row, None).await };
        if row.must_hold_before(next.batch) {
            return self.hold(row).await;
        }
        let is_own = self.rollouts.is_own_master(&row.home, &next.master);
        if !is_own && self.stands_in_for.as_ref() != Some(&next.master) {
            return Ok(ControlFlow::Break(()));
        }
        // The jobs of one batch on several masters follow each other at once.
        if next.batch > row.batch
            && let Some(left) = pause.left(row.next_batch_at, row.batch_wait, store::now())
        {
            self.pause(left.min(TICK)).await;
            return Ok(ControlFlow::Continue(()));
        }
        self.send_job(row, &next, is_own).await
    }

    /// Whether it would go on to a later stage after one that ran on nobody, and so proved nothing.
    async fn needs_stand_ins(&self, row: &RolloutRow) -> Result<bool, RolloutError> {
        let store = &self.rollouts.store;
        Ok(!row.has_ended()
            && row.plan.is_gate(row.batch)
            && store.next_job(&row.id).await?.is_some_and(|next| next.batch > row.batch)
            && !store.has_batch_run(&row.id, row.batch).await?
            && store.rollout_failures(&row.id).await? <= row.max_failures)
    }

    /// The next minions of one group join the last batch, so its check and its hold apply to them.
    /// The rest stay as they are, since thousands of such rounds may follow.
    async fn plan_stand_ins(&self, row: &RolloutRow) -> Result<ControlFlow<()>, RolloutError> {
        let store = &self.rollouts.store;
        let mut plan = row.plan.clone();
        let mut stand_ins = store.first_unsent_minions(&row.id, plan.size_of(row.batch)).await?;
        let group = stand_ins.first().and_then(|it| it.group_value.clone());
        stand_ins.retain(|it| it.group_value == group);
        for minion in &mut stand_ins {
            plan.count_stand_in(minion.batch, row.batch);
            minion.batch = row.batch;
        }
        let is_saved = store.replan_rollout(&self.lease, &plan, &stand_ins).await?;
        Ok(if is_saved { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// After the last stand-ins, divides the rest afresh, so that no later stage is left empty.
    async fn close_gaps(&self, row: &RolloutRow) -> Result<ControlFlow<()>, RolloutError> {
        let store = &self.rollouts.store;
        let unsent = store.unsent_minions(&row.id, None).await?;
        let groups: Vec<usize> = unsent
            .chunk_by(|one, next| one.group_value == next.group_value)
            .map(<[_]>::len)
            .collect();
        let mut plan = row.plan.clone();
        let sizes = plan.divide_after(row.batch, &groups);
        let numbers = (row.batch + 1..)
            .zip(sizes)
            .flat_map(|(number, size)| std::iter::repeat_n(number, size));
        let mut moved = Vec::new();
        for (mut minion, number) in unsent.into_iter().zip(numbers) {
            if minion.batch != number {
                minion.batch = number;
                moved.push(minion);
            }
        }
        let is_saved = store.replan_rollout(&self.lease, &plan, &moved).await?;
        Ok(if is_saved { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// Halts the rollout for a reason, or without one ends it as done.
    pub(super) async fn stop(
        &self,
        row: &RolloutRow,
        reason: Option<String>,
    ) -> Result<ControlFlow<()>, RolloutError> {
        let state = if reason.is_some() { RolloutState::Halted } else { RolloutState::Done };
        self.rollouts.set_state(row, RolloutState::Running, state, reason).await?;
        Ok(ControlFlow::Break(()))
    }

    async fn hold(&self, row: &RolloutRow) -> Result<ControlFlow<()>, RolloutError> {
        let stage = row.plan.stage_of(row.batch);
        let reason = format!("It holds after stage {stage}, until someone resumes it.");
        if self.rollouts.store.hold_rollout(&self.lease, row.batch, &reason).await? {
            self.rollouts.note_change(row, RolloutState::Paused, Some(reason));
        }
        Ok(ControlFlow::Break(()))
    }

    /// Approves one of the rollout's calls under the current rules, not those from when it began.
    /// `narrow` gives the call its target and jid.
    pub(super) async fn approve(
        &self,
        row: &RolloutRow,
        call: &CallSpec,
        narrow: impl FnOnce(MinionCall) -> Result<MinionCall, TargetError>,
    ) -> Result<Approved<Publication>, RolloutError> {
        let Rollouts { master, auth, dispatch, .. } = &*self.rollouts;
        let mut login = row.login();
        // 0.1.0 stored no master's name, but its `home` tells whose rules it kept.
        if login.rules_master.is_none() && row.home == self.rollouts.home() {
            login.rules_master = Some(self.rollouts.own_master().to_owned());
        }
        let who = match auth.saved_principal(&login).await {
            Err(AuthError::BadToken) => {
                let gone =
                    "the rollout's owner, or the API key that started it, is no longer valid";
                return Err(Refusal::Denied(gone.into()).into());
            }
            who => who?,
        };
        let unreadable = || Refusal::Denied("the stored call cannot be read".into());
        let call = call.to_minion_call(&master.settings().nodegroups).ok_or_else(unreadable)?;
        let call = narrow(call).map_err(Refusal::Target)?;
        Ok(dispatch.approve_job(&who, call, JobClient::Rollout).await?)
    }
}

/// A check goes to a list, since the job may have changed the grains by which a minion matched.
pub(super) fn check_on(call: MinionCall, minions: Vec<String>) -> MinionCall {
    MinionCall { target: Target::list(minions), ..call }
}
