//! The rollouts of tasks. A retry's calls are made from the definition again, so that its caller can
//! change nothing but the secret inputs that are gone.

use saltgate_api::rollout_plans::RetryRequest;

use super::{Check, NewRollout, Rollout, RolloutError};
use crate::config::{Config, Task, TaskRollout};
use crate::dispatch::{Submission, TaskCalls};
use crate::model::secrets::has_mask;
use crate::model::{JobSpec, Map, MinionCall, TaskPart, TaskRun};
use crate::policy::Refusal;

impl NewRollout {
    /// `call` is the job that `calls` has made.
    pub fn of_task(rollout: &TaskRollout, calls: &TaskCalls, call: MinionCall) -> Self {
        let mut plan = rollout.plan.clone();
        if call.task.as_ref().is_some_and(|run| run.is_dry_run) {
            // Nothing changes, so there is nothing to look at before going on.
            plan.stages.hold_after = None;
        }
        let check = calls.check(call.target.clone()).zip(rollout.check.as_ref());
        let check = check.map(|((call, expect), it)| Check { call, expect, timeout: it.timeout });
        Self { call, plan, check, masters: None }
    }
}

/// The inputs of `origin` that are stored, or that its restored calls still hold.
fn known_inputs(task: &Task, run: &TaskRun, origin: &Rollout) -> Map {
    let mut known = run.inputs.clone().unwrap_or_default();
    let check = origin.check.as_ref().map(|check| JobSpec::of_minion_spec(check.call.clone()));
    for (part, spec) in [(TaskPart::Job, Some(&origin.spec)), (TaskPart::Check, check.as_ref())] {
        let values = task.template(part).zip(spec);
        let values = values.and_then(|(template, spec)| template.values_at(&spec.arguments()));
        known.extend(values.into_iter().flatten().filter(|(_, value)| !has_mask(value)));
    }
    known.retain(|_, value| !has_mask(value));
    known
}

pub(super) fn repeat_of_task(
    config: &Config,
    run: &TaskRun,
    origin: &Rollout,
    request: &RetryRequest,
) -> Result<NewRollout, RolloutError> {
    let name = &run.name;
    let RetryRequest { args, kwargs, check, max_failures, .. } = request;
    if args.is_some() || kwargs.is_some() || check.is_some() || max_failures.is_some() {
        return Err(RolloutError::Invalid(format!(
            "the task `{name}` fixes this rollout's `args`, `kwargs`, `check` and `max_failures`; a retry takes only `inputs` that are gone"
        )));
    }
    let changed = || {
        RolloutError::Conflict(format!(
            "the task `{name}` has changed or gone since this rollout began; run the task anew"
        ))
    };
    let task =
        config.own.task(name).filter(|task| task.digest == run.digest).ok_or_else(changed)?;
    let mut inputs = known_inputs(task, run, origin);
    for (input, value) in request.inputs.iter().flatten() {
        // A secret is not compared with the first one, since that would let a caller guess it.
        let shown = run.inputs.as_ref().and_then(|inputs| inputs.get(input));
        if shown.is_some_and(|shown| !has_mask(shown) && shown != value) {
            return Err(RolloutError::Invalid(format!(
                "the input `{input}` must be that of the rollout; to change it, run the task anew"
            )));
        }
        inputs.insert(input.clone(), value.clone());
    }
    // No default stands in, since the rollout may have had another value.
    if let Some(gone) = task.inputs.iter().find(|input| !inputs.contains_key(&input.name)) {
        let why = gone.error("is no longer stored; give it again in `inputs`");
        return Err(RolloutError::Invalid(why.to_string()));
    }
    let calls = TaskCalls::new(task, &config.own.masks, &inputs, run.is_dry_run);
    let calls = calls.map_err(|error| RolloutError::Invalid(error.to_string()))?;
    match (calls.job(origin.spec.target(&config.master.nodegroups)), &task.rollout) {
        (Some(Submission::Minions(call)), Some(rollout)) => {
            Ok(NewRollout::of_task(rollout, &calls, *call))
        }
        _ => Err(Refusal::Denied("the stored call cannot be read".into()).into()),
    }
}
