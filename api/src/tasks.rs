//! Tasks: calls that the gateway's config fixes, with typed inputs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Map;
use crate::jobs::JobKind;
use crate::masters::MasterChoice;
use crate::rollouts::BatchSize;
use crate::targets::Target;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    #[schema(example = "deploy")]
    pub name: String,
    #[schema(required)]
    pub description: Option<String>,
    pub kind: JobKind,
    #[schema(example = "state.apply")]
    pub function: String,
    /// Null for a runner or wheel call.
    #[schema(required)]
    pub target: Option<Target>,
    #[schema(required, example = "glob")]
    pub target_type: Option<String>,
    /// In the order of the config.
    pub inputs: Vec<TaskInput>,
    /// Whether a run may have `dry_run`.
    pub supports_dry_run: bool,
    /// Whether a run may have `minions`.
    pub narrow_target: bool,
    /// Whether a run is a rollout, and not a job.
    pub rollout: bool,
    /// The masters that it runs on. Null for this gateway's master alone.
    #[schema(required)]
    pub masters: Option<MasterChoice>,
    /// The SHA-256 of its definition, without the descriptions.
    pub digest: String,
}

/// A task, with its rollout's plan and the minions that a run can be narrowed to.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskDetail {
    #[serde(flatten)]
    pub task: Task,
    /// The ids that its target resolves to now. Null without `narrow_target`.
    #[schema(required)]
    pub minions: Option<Vec<String>>,
    /// One for each master whose minions are missing from `minions`.
    pub warnings: Vec<String>,
    /// Null unless a run is a rollout.
    #[schema(required)]
    pub rollout_plan: Option<TaskPlan>,
}

/// How a task's rollout proceeds. A dry run skips the holds and the check.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskPlan {
    /// The size of each batch in turn. The last repeats, and `batch_size` is one stage.
    pub stages: Vec<BatchSize>,
    /// The stages, counted from 1, after which it is paused until someone resumes it.
    pub hold_after: Vec<u32>,
    /// A batch has only minions with the same value of this grain.
    #[schema(required)]
    pub group_by: Option<String>,
    #[schema(required)]
    pub check: Option<TaskPlanCheck>,
    /// The pause after each batch.
    #[serde(deserialize_with = "crate::float")]
    pub batch_wait_seconds: f64,
    /// It halts once more minions than this have failed, stayed silent or failed the check.
    pub max_failures: u32,
}

/// A task's health check. Its arguments and `expect` are left out, since they may hold secrets.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskPlanCheck {
    #[schema(example = "service.status")]
    pub function: String,
    /// Whether only one value passes. Otherwise any return but `false` does.
    pub has_expect: bool,
    /// How long each batch has to pass it.
    #[serde(deserialize_with = "crate::float")]
    pub timeout_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskList {
    pub items: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputType {
    String,
    Integer,
    Boolean,
    List,
}

/// For a list, `enum`, `pattern`, `minimum` and `maximum` hold for each item.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskInput {
    #[schema(example = "version")]
    pub name: String,
    pub r#type: InputType,
    #[schema(required)]
    pub description: Option<String>,
    /// False if it has a default.
    pub required: bool,
    /// Null also for a secret input.
    #[schema(value_type = Value, required)]
    pub default: Option<Value>,
    /// Whether its value is never stored or shown.
    pub secret: bool,
    /// For a list, `string` or `integer`.
    #[schema(required)]
    pub item_type: Option<InputType>,
    /// The values that it may have. Null also for a secret input.
    #[schema(required)]
    pub r#enum: Option<Vec<Value>>,
    /// A regular expression in Python's syntax, which must match the whole string.
    #[schema(required, example = "[0-9.]+")]
    pub pattern: Option<String>,
    #[schema(required)]
    pub minimum: Option<i64>,
    #[schema(required)]
    pub maximum: Option<i64>,
    #[schema(required)]
    pub min_items: Option<u64>,
    #[schema(required)]
    pub max_items: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"inputs": {"version": "1.4.2"}, "wait_seconds": 60}))]
pub struct TaskRequest {
    /// By name. Each must have its input's JSON type: `"5"` is no integer.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub inputs: Map,
    /// Some of the ids that the target resolves to. Only for a task with `narrow_target`.
    #[schema(min_items = 1)]
    pub minions: Option<Vec<String>>,
    /// Some of the task's `masters`. Unless given, all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masters: Option<MasterChoice>,
    /// Changes nothing, and tells what would change. Only for a task with `supports_dry_run`.
    #[serde(default)]
    pub dry_run: bool,
    /// The answer is a 409, and nothing is sent, unless the task's definition has this digest.
    pub digest: Option<String>,
    /// How long to wait for the run to end before answering. It goes on either way.
    #[schema(minimum = 0, maximum = 300)]
    pub wait_seconds: Option<f64>,
}
