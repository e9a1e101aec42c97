//! Starts a rollout: fixes its minions and their batches, and stores it. From then on it needs no
//! connection.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use saltgate_api::masters::MasterChoice;
use serde_json::{Value, json};

use super::secrets::masked;
use super::selection::Selection;
use super::{RolloutError, Rollouts};
use crate::audit::{Action, Entry};
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::{Made, RequestKey};
use crate::model::{CallSpec, CheckSpec, Jid, MinionCall, RolloutPlan, RolloutState};
use crate::share::Holder;
use crate::store::{self, KeyClaim, PlannedMinion, RolloutCalls, RolloutRow, StoreError};

#[derive(Clone)]
pub(crate) struct NewRollout {
    pub call: MinionCall,
    pub plan: RolloutPlan,
    pub check: Option<Check>,
    /// `None` for this gateway's master alone.
    pub masters: Option<MasterChoice>,
}

#[derive(Clone)]
pub(crate) struct Check {
    /// With the target of the rollout's own call.
    pub call: MinionCall,
    pub expect: Option<Value>,
    pub timeout: Duration,
}

impl NewRollout {
    pub(super) fn calls(&self) -> RolloutCalls {
        let check = self.check.as_ref().map(|check| CheckSpec {
            call: CallSpec::for_sending_later(&check.call),
            expect: check.expect.clone(),
            timeout: check.timeout,
        });
        RolloutCalls { job: CallSpec::for_sending_later(&self.call), check }
    }
}

impl Selection {
    /// Gives each minion its batch. Within a group, those of one master stay together, so that few
    /// batches need more than one job.
    fn divide(&mut self, plan: &RolloutPlan) {
        self.minions.sort_by_cached_key(|it| {
            // Numbers go by their size, and the minions without the grain go last.
            let number = it.group_value.as_ref().and_then(|value| value.parse::<i64>().ok());
            (
                it.group_value.is_none(),
                number,
                it.group_value.clone(),
                it.master.clone(),
                it.minion.clone(),
            )
        });
        let groups = self.minions.chunk_by(|one, next| one.group_value == next.group_value);
        let (sizes, planned) = plan.stages.divide(&groups.map(<[_]>::len).collect::<Vec<_>>());
        let numbers = (1..).zip(sizes).flat_map(|(number, size)| std::iter::repeat_n(number, size));
        for (minion, number) in self.minions.iter_mut().zip(numbers) {
            minion.batch = number;
        }
        self.plan.stages = plan.stages.clone();
        self.plan.planned = planned;
    }

    /// Adds the listed names that have no key, so that they are reported as failures.
    fn add_keyless(&mut self, listed: &[String]) {
        let mut known: HashSet<_> = self.minions.iter().map(|it| it.minion.clone()).collect();
        let master = self.minions.first().map(|it| it.master.clone()).unwrap_or_default();
        let keyless: Vec<_> = listed.iter().filter(|id| known.insert((*id).clone())).collect();
        if self.plan.lacks_a_master() && !keyless.is_empty() {
            let count = keyless.len();
            return self.plan.warnings.push(format!(
                "It leaves out {count} of the listed minions, which may be those of a master that is missing."
            ));
        }
        for id in keyless {
            let (minion, master) = (id.clone(), master.clone());
            self.minions.push(PlannedMinion { minion, master, ..PlannedMinion::default() });
        }
    }

    /// A misspelt grain must not send the whole fleet as one group.
    fn check_groups(&mut self, grain: &str) -> Result<(), RolloutError> {
        let lacking = self.minions.iter().filter(|it| it.group_value.is_none()).count();
        if lacking == self.minions.len() {
            return Err(RolloutError::Invalid(format!(
                "`group_by` names the grain `{grain}`, which the master has for none of the minions"
            )));
        }
        if lacking > 0 {
            self.plan.warnings.push(format!(
                "The master has no grain {grain} for {lacking} of the minions, so those are the last group."
            ));
        }
        Ok(())
    }
}

impl Rollouts {
    /// Starts a rollout and gives its id, or that of the one which this key has started before.
    pub async fn start(
        self: &Arc<Self>,
        who: &Principal,
        new: NewRollout,
        key: Option<RequestKey>,
    ) -> Result<Made, RolloutError> {
        let rollouts = Arc::clone(self);
        let owner = who.clone();
        let creating = |claim: Option<KeyClaim>| async move {
            let mut selection = rollouts.select(&owner, &new).await?;
            selection.add_keyless(new.call.target.listed());
            if let Some(grain) = &new.plan.stages.group_by {
                selection.check_groups(grain)?;
            }
            let id = rollouts.create(&owner, &new, selection, None, claim.as_ref()).await?;
            id.ok_or(RolloutError::Unknown)
        };
        self.dispatch.once(&who.identity, key, creating).await
    }

    /// Stores the rollout, and gives its id. `None` for a retry of `origin` one of whose minions
    /// another retry has taken.
    pub(super) async fn create(
        &self,
        who: &Principal,
        new: &NewRollout,
        mut selection: Selection,
        origin: Option<&RolloutRow>,
        claim: Option<&KeyClaim>,
    ) -> Result<Option<String>, RolloutError> {
        boxed(async move {
            let stored = self.store.unfinished_rollouts(&who.identity);
            let _counted = self.starting.admit(&Holder::user(&who.identity), stored).await?;
            selection.divide(&new.plan);
            let Selection { minions, plan } = selection;
            let calls = new.calls();
            let masked = masked(&calls, &self.master.config().own.masks);
            let row = RolloutRow {
                // It sorts by time like a jid, and its prefix keeps it from being mistaken for one.
                id: format!("r{}", Jid::generate()),
                owner_eauth: who.identity.eauth.clone(),
                owner_name: who.identity.name.clone(),
                groups_json: json!(who.groups).to_string(),
                rules_json: who.kept_rules_json(),
                rules_master: self.store.master().map(String::from),
                call_json: masked.job.to_json(),
                check_json: masked.check_json(),
                batch_size: plan.stages.size(usize::MAX, minions.len()) as i64,
                plan,
                batch_wait: new.plan.wait.as_secs_f64(),
                max_failures: new.plan.max_failures.into(),
                created_at: store::now(),
                api_key: who.key.as_ref().map(|key| key.id.clone()),
                home: origin.map_or_else(|| self.home(), |origin| origin.home.clone()),
                retry_of: origin.map(|origin| origin.id.clone()),
                ..RolloutRow::default()
            };
            // Check the user again: a revocation during this request would have found no rollout to
            // cancel.
            self.auth.refreshed(who).await?;
            let entry =
                Entry::new(Action::RolloutStart, &who.actor()).about(&row.id).job(&new.call);
            let mut ids: Vec<_> = minions.iter().map(|it| it.minion.clone()).collect();
            ids.sort_unstable();
            self.audit.record(entry.reaching(Some(ids))).await?;
            if let Some(run) = &new.call.task {
                // Only for searches. Its inputs are in the rollout's own call.
                self.store.add_job_task(&row.id, &run.clone().without_inputs()).await?;
            }
            let secrets = (masked != calls).then_some(&calls);
            let is_added =
                self.store.add_rollout(&row, secrets, &minions, claim).await.map_err(|error| {
                    if matches!(error, StoreError::KeyTakenOver) {
                        return error.into();
                    }
                    tracing::error!(rollout = row.id, %error, "a rollout may not have been stored");
                    RolloutError::Unconfirmed(row.id.clone())
                })?;
            if is_added {
                self.announce(&row, RolloutState::Running, None);
                self.wake.notify_one();
            }
            Ok(is_added.then_some(row.id))
        })
        .await
    }
}
