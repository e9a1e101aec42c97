//! Starts a new rollout on the minions that an ended one failed on, or never reached.
//!
//! The transaction that stores a retry marks its minions in the origin, so each is retried once.

use std::sync::Arc;
use std::time::Duration;

use saltgate_api::rollout_plans::{RetryRequest, RolloutMasterState};
use serde_json::{Value, json};

use super::durable::is_owner;
use super::of_tasks::repeat_of_task;
use super::{Check, NewRollout, Rollout, RolloutError, Rollouts};
use crate::audit::{Action, Entry};
use crate::auth::Principal;
use crate::dispatch::{Made, RequestKey, exact_work};
use crate::model::secrets::{MASK, has_mask};
use crate::model::{
    CallSpec, JobSpec, Map, MinionCall, Nodegroups, Outcome, RetryNeed, RolloutPlan, STATE_EVENTS,
};
use crate::policy::Refusal;
use crate::store::{KeyClaim, MinionSelection, RolloutRow};

/// A retry starts over if another takes its minions first. There are two sets to take.
const ATTEMPTS: usize = 3;

/// Whether `given` differs from `shown` only where that has a mask.
fn fills_in(shown: &Value, given: &Value) -> bool {
    match (shown, given) {
        (Value::String(text), _) if text == MASK => true,
        (Value::String(text), Value::String(_)) if text.contains(MASK) => true,
        (Value::Array(shown), Value::Array(given)) => {
            shown.len() == given.len() && shown.iter().zip(given).all(|(a, b)| fills_in(a, b))
        }
        (Value::Object(shown), Value::Object(given)) => {
            shown.len() == given.len()
                && shown.iter().all(|(name, a)| given.get(name).is_some_and(|b| fills_in(a, b)))
        }
        _ => shown == given,
    }
}

/// One of the origin's calls, as its row has it and with the secrets that could be restored.
struct EarlierCall<'a> {
    stored: &'a CallSpec,
    restored: &'a CallSpec,
    /// What the request's fields for this call begin with.
    prefix: &'a str,
}

impl EarlierCall<'_> {
    fn with_arguments(
        &self,
        args: Option<Vec<Value>>,
        kwargs: Option<Map>,
        groups: &Nodegroups,
    ) -> Result<MinionCall, RolloutError> {
        let prefix = self.prefix;
        let unreadable = || Refusal::Denied("the stored call cannot be read".into());
        let call = self.restored.to_minion_call(groups).ok_or_else(unreadable)?;
        let is_given = args.is_some() || kwargs.is_some();
        let spec = JobSpec::of_minion_spec(self.restored.clone());
        let known = spec.arguments();
        let args = args.unwrap_or(known.positional);
        let mut kwargs = kwargs.unwrap_or(known.keywords);
        if args.iter().chain(kwargs.values()).any(has_mask) {
            return Err(RolloutError::Invalid(format!(
                "the rollout's secret arguments are no longer stored; give them again in `{prefix}args` and `{prefix}kwargs`"
            )));
        }
        if !is_given {
            return Ok(call);
        }
        if spec.asks_for_progress() {
            kwargs.entry(STATE_EVENTS).or_insert(true.into());
        }
        let shown = JobSpec::of_minion_spec(self.stored.clone()).arguments();
        // All that remains of arguments that were deleted is one mask.
        let were_deleted = self.stored.arguments == json!([MASK]);
        if !were_deleted
            && !fills_in(&json!([shown.positional, shown.keywords]), &json!([args, kwargs]))
        {
            return Err(RolloutError::Invalid(format!(
                "`{prefix}args` and `{prefix}kwargs` may differ from the rollout's only in their secrets; to run something else, start a new rollout"
            )));
        }
        Ok(MinionCall { work: exact_work(&spec.function_name(), args, kwargs)?, ..call })
    }
}

/// The origin's calls and plan, with what the request gives again.
fn repeat_of(
    origin: &Rollout,
    request: RetryRequest,
    groups: &Nodegroups,
) -> Result<NewRollout, RolloutError> {
    if request.inputs.is_some() {
        return Err(RolloutError::Invalid("`inputs` is only for the rollout of a task".into()));
    }
    let row = &origin.row;
    let stored = row.calls()?;
    let job = EarlierCall { stored: &stored.job, restored: &origin.spec.call, prefix: "" };
    let call = job.with_arguments(request.args, request.kwargs, groups)?;
    let check = match (stored.check.as_ref().zip(origin.check.as_ref()), request.check) {
        (None, None) => None,
        (None, Some(_)) => return Err(RolloutError::Invalid("the rollout has no `check`".into())),
        (Some((stored, restored)), given) => {
            let given = given.unwrap_or_default();
            let earlier =
                EarlierCall { stored: &stored.call, restored: &restored.call, prefix: "check." };
            let call = earlier.with_arguments(given.args, given.kwargs, groups)?;
            let expect = given.expect.or_else(|| restored.expect.clone());
            if expect.as_ref().is_some_and(has_mask) {
                let why = "the check's secret `expect` is no longer stored; give it again in `check.expect`";
                return Err(RolloutError::Invalid(why.into()));
            }
            if expect
                .as_ref()
                .is_some_and(|it| !stored.expect.as_ref().is_some_and(|shown| fills_in(shown, it)))
            {
                return Err(RolloutError::Invalid(
                    "`check.expect` must be that of the rollout".into(),
                ));
            }
            Some(Check { call, expect, timeout: stored.timeout })
        }
    };
    let plan = RolloutPlan {
        stages: row.plan.stages.clone(),
        wait: Duration::try_from_secs_f64(row.batch_wait).unwrap_or_default(),
        max_failures: request.max_failures.unwrap_or(row.max_failures as u32),
    };
    Ok(NewRollout { call, plan, check, masters: None })
}

impl Rollouts {
    /// Gives the id of the new rollout, or that of the retry which has taken its minions before.
    pub async fn retry(
        self: &Arc<Self>,
        who: &Principal,
        id: &str,
        request: RetryRequest,
        key: Option<RequestKey>,
    ) -> Result<Made, RolloutError> {
        let (rollouts, caller, id) = (Arc::clone(self), who.clone(), id.to_owned());
        let retrying = |claim: Option<KeyClaim>| async move {
            let row = rollouts.load_to_steer(&caller, &id).await?;
            let entry = Entry::new(Action::RolloutRetry, &caller.actor()).about(&id);
            if !row.has_ended() {
                let state = row.state.name();
                let why = format!("the rollout is {state}; only one that has ended can be retried");
                rollouts.audit.note(entry.refused(&why));
                return Err(RolloutError::Conflict(why));
            }
            rollouts.audit.record(entry).await?;
            for _ in 0..ATTEMPTS {
                if let Some(id) =
                    rollouts.try_retry(&caller, &row, &request, claim.as_ref()).await?
                {
                    return Ok(id);
                }
            }
            Err(RolloutError::Conflict("other retries of the rollout are starting".into()))
        };
        self.dispatch.once(&who.identity, key, retrying).await
    }

    async fn try_retry(
        &self,
        who: &Principal,
        row: &RolloutRow,
        request: &RetryRequest,
        claim: Option<&KeyClaim>,
    ) -> Result<Option<String>, RolloutError> {
        let mut minions = Vec::new();
        let mut left_out = 0;
        for it in self.store.rollout_minions(&row.id, &MinionSelection::default()).await? {
            match it.progress().retry_need(row.check_json.is_some(), row.is_restored()) {
                _ if it.retried_in.is_some() => {}
                RetryNeed::No => {}
                RetryNeed::MayStillRun if !request.include_may_still_run => left_out += 1,
                RetryNeed::Yes | RetryNeed::MayStillRun => minions.push(it.planned),
            }
        }
        let origin = self.complete(vec![row.clone()]).await?.pop().ok_or(RolloutError::Unknown)?;
        if minions.is_empty() {
            return self.earlier_retry(who, &origin, request, left_out).await.map(Some);
        }
        let config = self.master.config();
        let new = match &origin.spec.call.task {
            Some(run) => repeat_of_task(&config, run, &origin, request)?,
            None => repeat_of(&origin, request.clone(), &config.master.nodegroups)?,
        };
        let mut selection = self.reselect(who, row, &new, minions).await?;
        if let Some(expected) =
            request.expected_minions.filter(|it| *it != selection.minions.len() as u64)
        {
            let count = selection.minions.len();
            return Err(RolloutError::Conflict(format!(
                "`expected_minions` is {expected}, but a retry would now take {count}"
            )));
        }
        let unmended = origin.not_retried() + self.unmended_by_retries(&origin.retried_by).await?;
        selection.plan.leaves_minions_out =
            left_out > 0 || unmended > 0 || row.plan.leaves_minions_out;
        if row.plan.leaves_minions_out {
            let warning = format!("The minions that {} left out are left out here too.", row.id);
            selection.plan.warnings.push(warning);
        }
        if left_out > 0 {
            selection.plan.warnings.push(format!(
                "It leaves out {left_out} of the minions of {}, which may still run that rollout's job.",
                row.id
            ));
        }
        if unmended > 0 {
            selection.plan.warnings.push(format!(
                "It leaves out {unmended} of the minions of {}, on which an earlier retry has not succeeded.",
                row.id
            ));
        }
        self.create(who, &new, selection, Some(row), claim).await
    }

    /// Counts the minions that these retries took, and that neither they nor their own retries
    /// have mended so far.
    async fn unmended_by_retries(&self, ids: &[String]) -> Result<u64, RolloutError> {
        let mut ids = ids.to_vec();
        let mut count = 0;
        while let Some(id) = ids.pop() {
            let Some(row) = self.store.rollout(&id).await? else { continue };
            for it in self.store.rollout_minions(&id, &MinionSelection::default()).await? {
                let need = it.progress().retry_need(row.check_json.is_some(), row.is_restored());
                let is_mended = need == RetryNeed::No && it.outcome == Some(Outcome::Succeeded);
                count += u64::from(!is_mended && it.retried_in.is_none());
            }
            let retries = self.store.retries_of(&[id.as_str()]).await?;
            ids.extend(retries.into_iter().map(|(_, retry)| retry));
        }
        Ok(count)
    }

    /// What to do about a master that the rollout left out. If only a retry missed it, an earlier
    /// rollout still knows which of its minions need the job.
    async fn how_to_reach(&self, row: &RolloutRow, master: &str) -> Result<String, RolloutError> {
        let why =
            format!("the rollout left out the master {master}, so a retry has none of its minions");
        let mut earlier = row.retry_of.clone();
        while let Some(id) = earlier {
            let Some(origin) = self.store.rollout(&id).await? else { break };
            if origin.plan.has_planned_on(master) {
                return Ok(format!("{why}; retry {id} again"));
            }
            earlier = origin.retry_of.clone();
        }
        Ok(format!("{why}; start the rollout again with `masters` set to `{master}`"))
    }

    /// The answer to a retry that finds no minion to take.
    async fn earlier_retry(
        &self,
        who: &Principal,
        origin: &Rollout,
        request: &RetryRequest,
        left_out: usize,
    ) -> Result<String, RolloutError> {
        let Some(id) = origin.retried_by.last() else {
            let mut whys = Vec::new();
            if left_out > 0 {
                whys.push(format!(
                    "all that is left to retry is {left_out} of the minions that may still run the first job; `include_may_still_run` includes them"
                ));
            }
            for it in &origin.row.plan.masters {
                if it.state != RolloutMasterState::Planned {
                    whys.push(self.how_to_reach(&origin.row, &it.master).await?);
                }
            }
            if whys.is_empty() {
                whys.push("the rollout has no minion that failed or was not sent the job".into());
            }
            return Err(RolloutError::Conflict(whys.join("; also, ")));
        };
        let earlier = self.load(id).await?;
        let budget = request.max_failures.map_or(origin.row.max_failures, i64::from);
        let is_repeat = is_owner(who, &earlier) && budget == earlier.max_failures;
        let taken = || RolloutError::Conflict(format!("the rollout has been retried as {id}"));
        is_repeat.then(|| id.clone()).ok_or_else(taken)
    }
}
