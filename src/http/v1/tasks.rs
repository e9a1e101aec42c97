//! Listing and running tasks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use saltgate_api::jobs::Job;
use saltgate_api::rollouts::Rollout;
use saltgate_api::targets::Target;
use saltgate_api::tasks::{
    InputType, Task, TaskDetail, TaskInput, TaskList, TaskPlan, TaskPlanCheck, TaskRequest,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::idempotency::{IdempotencyKey, inputs_have_secret};
use super::{jobs, paging, rollouts};
use crate::config::{self, Input, ScalarType};
use crate::http::{ApiError, AppState};
use crate::tasks::Started;

/// A job, which has a `jid`, or a rollout, which has an `id`.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the answer")]
enum TaskRun {
    Job(Box<Job>),
    Rollout(Box<Rollout>),
}

fn describe(task: &config::Task) -> Task {
    let target = task.target.as_ref();
    Task {
        name: task.name.clone(),
        description: task.description.clone(),
        kind: task.call.kind,
        function: task.call.function.clone(),
        target: target.and_then(|target| Target::deserialize(target.expression()).ok()),
        target_type: target.map(|target| target.kind().name().into()),
        inputs: task.inputs.iter().map(describe_input).collect(),
        supports_dry_run: task.call.has_dry_run(),
        narrow_target: task.narrow_target,
        rollout: task.rollout.is_some(),
        masters: task.masters.clone(),
        digest: task.digest.clone(),
    }
}

fn describe_plan(rollout: &config::TaskRollout) -> TaskPlan {
    let plan = &rollout.plan;
    let holds = plan.stages.hold_after.as_ref();
    TaskPlan {
        stages: plan.stages.sizes.clone(),
        hold_after: holds.map(|it| it.stages().to_vec()).unwrap_or_default(),
        group_by: plan.stages.group_by.clone(),
        check: rollout.check.as_ref().map(|check| TaskPlanCheck {
            function: check.call.function.clone(),
            has_expect: check.expect.is_some(),
            timeout_seconds: check.timeout.as_secs_f64(),
        }),
        batch_wait_seconds: plan.wait.as_secs_f64(),
        max_failures: plan.max_failures,
    }
}

fn describe_input(input: &Input) -> TaskInput {
    let Input { name, description, scalar, length, default, is_secret } = input;
    let scalar_type = match scalar.kind {
        ScalarType::String => InputType::String,
        ScalarType::Integer => InputType::Integer,
        ScalarType::Boolean => InputType::Boolean,
    };
    TaskInput {
        name: name.clone(),
        r#type: if length.is_some() { InputType::List } else { scalar_type },
        description: description.clone(),
        required: default.is_none(),
        default: default.clone().filter(|_| !is_secret),
        secret: *is_secret,
        item_type: length.map(|_| scalar_type),
        r#enum: scalar.choices.clone().filter(|_| !is_secret),
        pattern: scalar.pattern.clone(),
        minimum: scalar.minimum,
        maximum: scalar.maximum,
        min_items: length.map(|(least, _)| least as u64),
        max_items: length.map(|(_, most)| most as u64),
    }
}

/// List tasks
///
/// Those that you may run, in the order of the config.
#[utoipa::path(get, path = "/tasks", tag = "tasks", responses((status = OK, body = TaskList, description = "All of them")))]
pub(super) async fn list_tasks(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    _: Params<Nothing>,
) -> Json<TaskList> {
    let tasks = app.task_runner.granted(&session.principal, &app.config);
    Json(TaskList { items: tasks.into_iter().map(describe).collect() })
}

/// Get a task
#[utoipa::path(get, path = "/tasks/{name}", tag = "tasks", params(("name" = String, Path, description = "The task's name")),
    responses((status = OK, body = TaskDetail, description = "The task")))]
pub(super) async fn get_task(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(name): Id,
    _: Params<Nothing>,
) -> Result<Json<TaskDetail>, ApiError> {
    let task = app.task_runner.find(&session.principal, &app.config, &name)?;
    let resolved = app.task_runner.resolve(&session.principal, task, task.masters.as_ref()).await?;
    let failures = resolved.iter().flat_map(|it| &it.failures);
    let warnings = failures.map(|error| format!("Minions may be missing: {error}.")).collect();
    let minions = resolved.map(|it| it.minions.into_iter().collect());
    let rollout_plan = task.rollout.as_ref().map(describe_plan);
    Ok(Json(TaskDetail { task: describe(task), minions, warnings, rollout_plan }))
}

/// Run a task
///
/// It needs the rule `@task:NAME` or full rights, and no right to the task's function. A 422 names
/// the wrong `field`. A 503 means that nothing was sent.
#[utoipa::path(post, path = "/tasks/{name}/run", tag = "tasks", request_body = TaskRequest,
    params(("name" = String, Path, description = "The task's name"),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "A repeat with the same key and body answers with the first run, for 7 days.")),
    responses((status = CREATED, body = TaskRun, description = "The job or the rollout, ended or not")))]
pub(super) async fn run_task(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(name): Id,
    key: IdempotencyKey,
    Body(request, raw): Body<TaskRequest>,
) -> Result<Response, ApiError> {
    let who = &session.principal;
    paging::wait(request.wait_seconds)?;
    let key = key.for_request(&format!("tasks/{name}"), raw, |body| {
        inputs_have_secret(&app.config, &name, body)
    });
    let wait = request.wait_seconds;
    match app.task_runner.run(who, &name, &request, key).await? {
        Started::Job(job) => jobs::created(&app, who, job, wait).await,
        Started::Rollout(made) => rollouts::created(&app, who, made, wait).await,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::describe_plan;
    use crate::config::tests::config_with;

    #[test]
    fn a_plan_has_no_arguments_or_expected_value_of_its_check() {
        let check = json!({"function": "cmd.run", "args": ["hunter2"],
            "kwargs": {"stdin": "hunter2"}, "expect": "hunter2"});
        let rollout = json!({"stages": [1, "25%"], "hold_after": 1, "group_by": "rack",
            "batch_wait_seconds": 5, "max_failures": 2, "check": check});
        let task = json!({"target": "web*", "function": "state.apply", "rollout": rollout});
        let config = config_with(&json!({"saltgate": {"tasks": {"t": task}}}));
        let plan = describe_plan(config.own.tasks[0].rollout.as_ref().unwrap());
        let expected = json!({"stages": [1, "25%"], "hold_after": [1], "group_by": "rack",
            "check": {"function": "cmd.run", "has_expect": true, "timeout_seconds": 60.0},
            "batch_wait_seconds": 5.0, "max_failures": 2});
        assert_eq!(json!(plan), expected);
    }
}
