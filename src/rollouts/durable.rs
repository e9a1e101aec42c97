//! Rollouts that outlive the process: making, reading and steering them.

use std::sync::Arc;
use std::time::Duration;

pub(crate) use saltgate_api::events::RolloutEventData;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::limit::{MAX_UNFINISHED, Starting};
use super::waiting::UnstoredReasons;
use crate::audit::{Action, Audit, Entry};
use crate::auth::{Auth, AuthError, Principal, Rights};
use crate::config::JobClient;
use crate::dispatch::{Delivery, Dispatch, DispatchError, HasDelivery, RequestKey};
use crate::events::{Events, OWN_TAGS};
use crate::fleet::{Fleet, FleetError};
use crate::jobs::{JobError, Jobs};
use crate::model::{
    BatchSize, CallSpec, Jid, JobKind, JobSpec, MinionCall, Outcome, Page, RolloutState,
};
use crate::policy::{Policy, Refusal};
use crate::salt::Master;
use crate::share::Holder;
use crate::store::{self, KeyClaim, RolloutMinionRow, RolloutRow, RolloutTally, Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RolloutError {
    #[error("there is no such rollout")]
    Unknown,
    #[error("the target matches no minion")]
    NoMinions,
    #[error("the rollout is {}", .0.name())]
    WrongState(RolloutState),
    #[error(
        "this user has {MAX_UNFINISHED} rollouts that are running or paused, which is the most that one may have"
    )]
    TooMany,
    /// A commit whose reply is lost may still have happened.
    #[error(
        "the database did not confirm the rollout {0}, which may have started; look it up before starting another"
    )]
    Unconfirmed(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
}

/// For the errors of starting a rollout, which sends nothing itself.
impl HasDelivery for RolloutError {
    fn delivery(&self) -> Delivery {
        match self {
            Self::Unconfirmed(_) => Delivery::MaybeSent(None),
            Self::Dispatch(error) => error.delivery(),
            Self::Unknown | Self::NoMinions | Self::WrongState(_) | Self::Refused(_) => {
                Delivery::Refused
            }
            Self::TooMany | Self::Auth(_) | Self::Fleet(_) | Self::Job(_) | Self::Store(_) => {
                Delivery::NotSent
            }
        }
    }

    fn has_lost_its_key(&self) -> bool {
        matches!(self, Self::Store(StoreError::KeyTakenOver))
    }
}

pub(crate) struct RolloutPlan {
    pub size: BatchSize,
    pub wait: Duration,
    pub max_failures: u32,
}

pub(crate) struct Rollout {
    pub row: RolloutRow,
    pub spec: JobSpec,
    pub tally: RolloutTally,
}

impl Rollout {
    pub fn state(&self) -> RolloutState {
        self.row.state
    }
}

pub(crate) fn outcome_of(minion: &RolloutMinionRow) -> Outcome {
    minion.outcome.unwrap_or(Outcome::Pending)
}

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
    /// Tells the supervisor that there is new work.
    pub wake: Notify,
    pub unstored_reasons: UnstoredReasons,
    pub starting: Starting,
}

/// A narrowed key owns only what it started itself.
fn is_owner(who: &Principal, row: &RolloutRow) -> bool {
    who.owns(Some(&row.started_by()))
}

/// A new id. It sorts by time like a jid, and its prefix keeps it from being mistaken for one.
fn new_rollout_id() -> String {
    format!("r{}", Jid::generate())
}

impl Rollouts {
    /// Starts a rollout and gives its id, or that of the one which this key has started before.
    pub async fn start(
        self: &Arc<Self>,
        who: &Principal,
        call: MinionCall,
        plan: RolloutPlan,
        key: Option<RequestKey>,
    ) -> Result<String, RolloutError> {
        let rollouts = Arc::clone(self);
        let owner = who.clone();
        let creating = |claim| async move {
            let id = new_rollout_id();
            rollouts.create(&owner, &id, call, plan, claim).await.map(|()| id)
        };
        self.dispatch.once(&who.identity, key, creating).await
    }

    /// Fixes the set of minions and stores the rollout. From then on it needs no connection.
    async fn create(
        &self,
        who: &Principal,
        id: &str,
        call: MinionCall,
        plan: RolloutPlan,
        claim: Option<KeyClaim>,
    ) -> Result<(), RolloutError> {
        let Rights::Rules { rules, kept } = &who.rights else {
            return Err(Refusal::Denied(
                "a rollout outlives the login, so it needs rules that the gateway can read".into(),
            )
            .into());
        };
        let job = self.dispatch.approve_job(who, call, JobClient::Rollout).await?;
        let mut minions = self.fleet.candidates(&job.call.target).await?;
        minions.retain(|minion| job.may_reach(minion));
        if minions.is_empty() {
            return Err(RolloutError::NoMinions);
        }
        // Keep listed names that have no key, so that they are reported as failures.
        minions.extend(job.call.target.listed().iter().cloned());
        minions.sort();
        minions.dedup();
        let stored = self.store.unfinished_rollouts(&who.identity);
        let _counted = self.starting.admit(&Holder::user(&who.identity), stored).await?;
        let whole = JobSpec {
            kind: JobKind::Minion,
            call: CallSpec::for_sending_later(&job.call),
            user: who.identity.name.clone(),
        };
        let (masked, _) = whole.masked(&self.master.config().own.masks);
        let secret_call = (masked.call != whole.call).then(|| whole.call.to_json());
        let row = RolloutRow {
            id: id.into(),
            owner_eauth: who.identity.eauth.clone(),
            owner_name: who.identity.name.clone(),
            groups_json: json!(who.groups).to_string(),
            rules_json: kept.then(|| Value::from(rules.as_slice()).to_string()),
            call_json: masked.call.to_json(),
            batch_size: plan.size.of(minions.len()).min(minions.len()) as i64,
            batch_wait: plan.wait.as_secs_f64(),
            max_failures: plan.max_failures.into(),
            state: RolloutState::Running,
            reason: None,
            batch_jid: None,
            next_batch_at: 0.0,
            created_at: store::now(),
            api_key: who.key.as_ref().map(|key| key.id.clone()),
            home: self.home(),
        };
        // Check the user again: a revocation during this request would have found no rollout to
        // cancel.
        self.auth.refreshed(who).await?;
        let entry = Entry::new(Action::RolloutStart, &who.actor()).about(id).job(&job.call);
        self.audit.record(entry.reaching(Some(minions.clone()))).await?;
        let adding = self.store.add_rollout(&row, secret_call.as_deref(), &minions, claim.as_ref());
        adding.await.map_err(|error| {
            if matches!(error, StoreError::KeyTakenOver) {
                return error.into();
            }
            tracing::error!(rollout = id, %error, "a rollout may not have been stored");
            RolloutError::Unconfirmed(id.into())
        })?;
        self.announce(&row, RolloutState::Running, None, None);
        self.wake.notify_one();
        Ok(())
    }

    /// Identifies this gateway's master.
    pub(super) fn home(&self) -> String {
        format!("{}:{}", self.master.id(), self.master.settings().ret_port)
    }

    /// The rollout's row, which costs the same for any number of minions.
    pub(super) async fn load(&self, id: &str) -> Result<RolloutRow, RolloutError> {
        let row = self.store.rollout(id).await?.ok_or(RolloutError::Unknown)?;
        Ok(self.unstored_reasons.fill_in(row))
    }

    /// Only its owner and users who may read every job can see a rollout.
    async fn load_for(&self, who: &Principal, id: &str) -> Result<RolloutRow, RolloutError> {
        let row = self.load(id).await?;
        let may_see = is_owner(who, &row) || self.policy.viewer(who).sees_every_job();
        may_see.then_some(row).ok_or(RolloutError::Unknown)
    }

    /// Adds to each row its call, with the secret arguments that can be had, and its counts.
    async fn complete(&self, rows: Vec<RolloutRow>) -> Result<Vec<Rollout>, StoreError> {
        let ids: Vec<_> = rows.iter().map(|row| row.id.as_str()).collect();
        let mut tallies = self.store.rollout_tallies(&ids).await?;
        let mut rollouts = Vec::new();
        for row in rows {
            let tally = tallies.remove(&row.id).unwrap_or_default();
            rollouts.push(Rollout { spec: row.spec()?, tally, row });
        }
        self.restore_arguments(&mut rollouts).await?;
        Ok(rollouts)
    }

    /// Fails unless the user may see the rollout.
    pub async fn check_visible(&self, who: &Principal, id: &str) -> Result<(), RolloutError> {
        self.load_for(who, id).await.map(drop)
    }

    /// Reads a rollout, and the page of its minions that follows `after`.
    pub async fn get(
        &self,
        who: &Principal,
        id: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<(Rollout, Page<RolloutMinionRow>), RolloutError> {
        let row = self.load_for(who, id).await?;
        let rollout = self.complete(vec![row]).await?.pop().ok_or(RolloutError::Unknown)?;
        let minions = self.store.rollout_minions(id, after, limit as u32 + 1).await?;
        Ok((rollout, Page::cut(minions, limit, |row| &row.minion)))
    }

    /// Completes when the rollout is not running. Polled, since another gateway may drive it.
    pub async fn stopped(&self, id: &str) {
        while self
            .store
            .rollout(id)
            .await
            .is_ok_and(|row| row.is_some_and(|row| row.state == RolloutState::Running))
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Newest first.
    pub async fn list(
        &self,
        who: &Principal,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Page<Rollout>, StoreError> {
        let owner = (!self.policy.viewer(who).sees_every_job()).then_some(&who.identity);
        let key = owner.and(who.narrowed_key());
        let rows = self
            .store
            .rollouts(owner, key.map(|key| key.id.as_str()), before, limit as u32 + 1)
            .await?;
        let rows = rows.into_iter().map(|row| self.unstored_reasons.fill_in(row));
        let Page { items, next } = Page::cut(rows, limit, |row| &row.id);
        Ok(Page { items: self.complete(items).await?, next })
    }

    /// Pauses, resumes or cancels. A batch that is out runs to its end either way.
    pub async fn steer(
        &self,
        who: &Principal,
        id: &str,
        to: RolloutState,
    ) -> Result<(), RolloutError> {
        let row = self.load_for(who, id).await?;
        if !is_owner(who, &row) {
            self.policy.require_full_rights(who, "steering someone else's rollout")?;
        }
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

    /// Changes the state to `to` if it is `running` or `or_from`. Returns whether it did.
    pub(super) async fn set_state(
        &self,
        row: &RolloutRow,
        or_from: RolloutState,
        to: RolloutState,
        reason: Option<String>,
    ) -> Result<bool, StoreError> {
        let changed = self
            .store
            .set_rollout_state(&row.id, [RolloutState::Running, or_from], to, reason.as_deref())
            .await?;
        if changed {
            self.unstored_reasons.remove(&row.id);
            tracing::info!(rollout = row.id, state = to.name(), reason, "rollout changed");
            self.announce(row, to, reason, None);
            if let Err(error) = self.store.forget_rollout_secrets().await {
                tracing::warn!(rollout = row.id, %error, "its secret arguments are left to the next sweep");
            }
        }
        Ok(changed)
    }

    /// Emits the event for a rollout that the store cancelled when its owner was revoked.
    pub fn announce_end(&self, row: &RolloutRow) {
        self.announce(row, row.state, row.reason.clone(), None);
    }

    pub(super) fn announce(
        &self,
        row: &RolloutRow,
        state: RolloutState,
        reason: Option<String>,
        batch: Option<&Jid>,
    ) {
        let tag = format!(
            "{OWN_TAGS}rollout/{}/{}",
            row.id,
            if batch.is_some() { "batch" } else { "state" }
        );
        let data =
            RolloutEventData { id: row.id.clone(), state, reason, jid: batch.map(Jid::to_string) };
        self.events.announce(&tag, &json!(data), Some(row.started_by()));
    }
}
