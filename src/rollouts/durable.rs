//! Rollouts that outlive the process: who may see and steer one, and the changes of its state.

use std::sync::Arc;

use saltgate_api::events::RolloutEventData;
use serde_json::json;
use tokio::sync::Notify;

use super::RolloutError;
use super::limit::Starting;
use super::refusals::RefusedSteps;
use super::waiting::UnstoredReasons;
use crate::audit::{Action, Audit, Entry};
use crate::auth::{Auth, Principal};
use crate::background::boxed;
use crate::dispatch::Dispatch;
use crate::events::{Events, OWN_TAGS};
use crate::fleet::Fleet;
use crate::jobs::Jobs;
use crate::masters::Masters;
use crate::model::{Jid, RolloutState};
use crate::policy::{Policy, Refusal, Viewer};
use crate::salt::Master;
use crate::store::{RolloutRow, Store, StoreError};

pub(crate) struct Rollouts {
    pub master: Arc<Master>,
    pub store: Store,
    pub auth: Arc<Auth>,
    pub audit: Arc<Audit>,
    pub policy: Arc<Policy>,
    pub events: Arc<Events>,
    pub jobs: Arc<Jobs>,
    pub dispatch: Arc<Dispatch>,
    pub fleet: Arc<Fleet>,
    pub masters: Arc<Masters>,
    /// Tells the supervisor that there is new work.
    pub wake: Notify,
    pub unstored_reasons: UnstoredReasons,
    pub refused_steps: RefusedSteps,
    pub starting: Starting,
}

/// A narrowed key owns only what it started itself.
pub(super) fn is_owner(who: &Principal, row: &RolloutRow) -> bool {
    who.owns(Some(&row.started_by()))
}

impl Rollouts {
    /// The rollout's row, which costs the same for any number of minions.
    pub(super) async fn load(&self, id: &str) -> Result<RolloutRow, RolloutError> {
        let row = self.store.rollout(id).await?.ok_or(RolloutError::Unknown)?;
        Ok(self.unstored_reasons.fill_in(row))
    }

    /// Only its owner and users who may read every job can see a rollout.
    pub(super) async fn load_for(
        &self,
        who: &Principal,
        id: &str,
    ) -> Result<RolloutRow, RolloutError> {
        let row = self.load(id).await?;
        let may_see = is_owner(who, &row) || self.policy.viewer(who).sees_every_job();
        let rows = if may_see { vec![row] } else { Vec::new() };
        let mut rows = self.allowed_by_other_masters(who, rows, Viewer::sees_every_job).await;
        rows.pop().ok_or(RolloutError::Unknown)
    }

    pub(super) async fn load_to_steer(
        &self,
        who: &Principal,
        id: &str,
    ) -> Result<RolloutRow, RolloutError> {
        let row = self.load_for(who, id).await?;
        if !is_owner(who, &row) {
            self.policy.require_full_rights(who, "controlling someone else's rollout")?;
        }
        let mut rows = self.allowed_by_other_masters(who, vec![row], Viewer::has_full_rights).await;
        let why = "controlling someone else's rollout needs full rights on each of its masters";
        rows.pop().ok_or_else(|| RolloutError::Refused(Refusal::Denied(why.into())))
    }

    /// Pauses, resumes or cancels. A batch that is out runs to its end either way.
    pub async fn steer(
        &self,
        who: &Principal,
        id: &str,
        to: RolloutState,
    ) -> Result<(), RolloutError> {
        let row = self.load_to_steer(who, id).await?;
        let action = match to {
            RolloutState::Running => Action::RolloutResume,
            RolloutState::Paused => Action::RolloutPause,
            _ => Action::RolloutCancel,
        };
        let entry = Entry::new(action, &who.actor()).about(id);
        if ![to, RolloutState::Running, RolloutState::Paused].contains(&row.state) {
            let error = RolloutError::WrongState(row.state);
            self.audit.note(entry.refused(&error));
            return Err(error);
        }
        self.audit.record(entry).await?;
        let reason = (to != RolloutState::Running)
            .then(|| format!("It was {} by {}.", to.name(), who.identity.name));
        if row.state != to && !self.set_state(&row, RolloutState::Paused, to, reason).await? {
            return Err(RolloutError::WrongState(self.load(id).await?.state));
        }
        self.wake.notify_one();
        Ok(())
    }

    /// Resumes it, unless it has gone on from the batch at which the caller saw it.
    pub async fn resume(
        &self,
        who: &Principal,
        id: &str,
        expected_batch: Option<u64>,
    ) -> Result<(), RolloutError> {
        if let Some(expected) = expected_batch {
            let batch = self.load_to_steer(who, id).await?.batch;
            if batch.unsigned_abs() != expected {
                return Err(RolloutError::Conflict(format!(
                    "`expected_batch` is {expected}, but the rollout is at batch {batch}"
                )));
            }
        }
        self.steer(who, id, RolloutState::Running).await
    }

    /// Changes the state to `to` if it is `running` or `or_from`. Returns whether it did.
    pub(super) async fn set_state(
        &self,
        row: &RolloutRow,
        or_from: RolloutState,
        to: RolloutState,
        reason: Option<String>,
    ) -> Result<bool, StoreError> {
        boxed(async move {
        let changed = self
            .store
            .set_rollout_state(&row.id, [RolloutState::Running, or_from], to, reason.as_deref())
            .await?;
        if changed {
            self.note_change(row, to, reason);
            if let Err(error) = self.store.forget_rollout_secrets().await {
                tracing::warn!(rollout = row.id, %error, "its secret arguments are left to the next sweep");
            }
        }
        Ok(changed)
}).await
    }

    /// Logs and announces a change of state that has been stored.
    pub(super) fn note_change(&self, row: &RolloutRow, to: RolloutState, reason: Option<String>) {
        self.unstored_reasons.remove(&row.id);
        tracing::info!(rollout = row.id, state = to.name(), reason, "rollout changed");
        self.announce(row, to, reason);
    }

    /// Emits the event for a rollout that the store cancelled when its owner was revoked.
    pub fn announce_end(&self, row: &RolloutRow) {
        self.announce(row, row.state, row.reason.clone());
    }

    pub(super) fn announce(&self, row: &RolloutRow, state: RolloutState, reason: Option<String>) {
        self.emit(row, "state", RolloutEventData { id: row.id.clone(), state, reason, jid: None });
    }

    /// `topic` is `batch` or `check`, and `jid` the job that has been sent for it.
    pub(super) fn announce_step(&self, row: &RolloutRow, topic: &str, jid: Option<&Jid>) {
        let jid = jid.map(Jid::to_string);
        let data = RolloutEventData { id: row.id.clone(), state: row.state, reason: None, jid };
        self.emit(row, topic, data);
    }

    fn emit(&self, row: &RolloutRow, topic: &str, data: RolloutEventData) {
        let tag = format!("{OWN_TAGS}rollout/{}/{topic}", row.id);
        self.events.announce(&tag, &json!(data), Some(row.started_by()));
    }
}
