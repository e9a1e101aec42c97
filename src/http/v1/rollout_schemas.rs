//! Converts between the API's types for rollouts and the gateway's own.

use saltgate_api::jobs::Call;
use saltgate_api::rollout_plans::{Check, CheckRequest, CheckResult};
use saltgate_api::rollouts::{RolloutRequest, RolloutResult, RolloutSummary};

use super::job_schemas::ParseTarget;
use crate::dispatch::{ask_for_progress, exact_work};
use crate::http::{ApiError, AppState};
use crate::model::secrets::{MASK, has_mask};
use crate::model::{
    CheckSpec, JobKind, JobSpec, MinionCall, PlanFields, RolloutPlan, Target, check_timeout,
};
use crate::rollouts::{self, NewRollout, Rollout};
use crate::store::{RolloutMinionRow, timestamp};

pub(super) fn new_rollout(request: RolloutRequest, app: &AppState) -> Result<NewRollout, ApiError> {
    let plan = RolloutPlan::parse(PlanFields {
        batch_size: request.batch_size,
        stages: request.stages,
        hold_after: request.hold_after,
        group_by: request.group_by,
        batch_wait_seconds: request.batch_wait_seconds,
        max_failures: request.max_failures,
    });
    let plan = plan.map_err(ApiError::invalid_field)?;
    let target = request.target.parse(request.target_type, app)?;
    let mut kwargs = request.kwargs;
    if request.progress {
        ask_for_progress(JobKind::Minion, &request.function, &request.args, &mut kwargs)?;
    }
    let work = exact_work(&request.function, request.args, kwargs)?;
    let check = request.check.map(|check| new_check(check, &target)).transpose()?;
    Ok(NewRollout { call: MinionCall::new(target, work), plan, check, masters: request.masters })
}

fn new_check(request: CheckRequest, target: &Target) -> Result<rollouts::Check, ApiError> {
    let work = exact_work(&request.function, request.args, request.kwargs)
        .map_err(|error| ApiError::invalid_field(format!("in `check`, {error}")))?;
    if request.expect.as_ref().is_some_and(has_mask) {
        return Err(ApiError::invalid_field(format!(
            "`check.expect` holds `{MASK}`, which stands for a value that is no longer stored; give that value again"
        )));
    }
    Ok(rollouts::Check {
        call: MinionCall::new(target.clone(), work),
        expect: request.expect,
        timeout: check_timeout(request.timeout_seconds).map_err(ApiError::invalid_field)?,
    })
}

fn shown_check(check: &CheckSpec) -> Check {
    let Call { function, args, kwargs, arguments_gone, .. } =
        (&JobSpec::of_minion_spec(check.call.clone())).into();
    Check {
        function,
        args,
        kwargs,
        expect: check.expect.clone(),
        timeout_seconds: check.timeout.as_secs_f64(),
        arguments_gone: arguments_gone || check.is_masked(),
    }
}

impl From<&Rollout> for RolloutSummary {
    fn from(rollout: &Rollout) -> Self {
        let row = &rollout.row;
        let plan = &row.plan;
        Self {
            id: row.id.clone(),
            state: rollout.state(),
            reason: row.reason.clone(),
            call: (&rollout.spec).into(),
            ok: rollout.ok(),
            progress: rollout.spec.asks_for_progress(),
            batch_size: row.batch_size,
            stages: plan.stages.sizes.clone(),
            hold_after: plan.stages.hold_after.clone(),
            group_by: plan.stages.group_by.clone(),
            check: rollout.check.as_ref().map(shown_check),
            plan: plan.planned.clone(),
            batches: plan.planned.iter().map(|stage| stage.batches).sum(),
            batch: row.batch.unsigned_abs(),
            stage: (row.batch > 0).then(|| plan.stage_of(row.batch)),
            phase: rollout.phase(),
            batch_jid: row.batch_jid.clone(),
            check_until: row.check_until.map(timestamp),
            next_batch: rollout.next_batch(),
            held: rollout.is_held(),
            on_resume: rollout.on_resume(),
            batch_wait_seconds: row.batch_wait,
            max_failures: row.max_failures,
            user: row.owner_name.clone(),
            eauth: row.owner_eauth.clone(),
            started_at: timestamp(row.created_at),
            counts: rollout.counts(),
            unconfirmed: rollout.tally.unconfirmed.clone(),
            unsent: rollout.unsent(),
            failures: rollout.failures(),
            failure_counts: rollout.failure_counts(),
            check_counts: rollout.tally.count_by(|minion| minion.check),
            retry_of: row.retry_of.clone(),
            retried_by: rollout.retried_by.clone(),
            retryable: rollout.retryable(),
            masters: plan.masters.clone(),
            warnings: rollout.warnings(),
        }
    }
}

pub(super) fn result_of(rollout: &Rollout, row: RolloutMinionRow) -> RolloutResult {
    let plan = &rollout.row.plan;
    let progress = row.progress();
    let unsent = row.jid.is_none().then(|| "The job has not been sent to it.".into());
    let check = |state| CheckResult { state, reason: row.check_reason, jid: row.check_jid };
    RolloutResult {
        minion: row.planned.minion,
        outcome: progress.outcome,
        reason: row.reason.or(unsent),
        jid: row.jid,
        batch: row.planned.batch.unsigned_abs(),
        stage: plan.stage_of(row.planned.batch),
        group: row.planned.group_value,
        master: Some(row.planned.master).filter(|_| !plan.masters.is_empty()),
        failure: progress.failure(),
        check: row.check_state.map(check),
        retried_in: row.retried_in,
    }
}
