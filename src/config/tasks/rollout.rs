//! A task's `rollout`, which makes each run a rollout and not a job.

use std::time::Duration;

use serde_json::{Value, json};

use super::CallTemplate;
use super::slots::{ValueTemplate, read_slots};
use crate::config::reference;
use crate::config::section::Section;
use crate::model::{JobKind, Map, PlanFields, RolloutPlan, check_timeout};

/// The settings that a request for a rollout has too, and that are read in the same way.
const PLAN_KEYS: [&str; 6] =
    ["batch_size", "stages", "hold_after", "group_by", "batch_wait_seconds", "max_failures"];

pub(crate) struct TaskRollout {
    pub plan: RolloutPlan,
    pub check: Option<TaskCheck>,
}

pub(crate) struct TaskCheck {
    pub call: CallTemplate,
    pub expect: Option<ValueTemplate>,
    pub timeout: Duration,
}

impl TaskRollout {
    /// `names` has every input that the task declares.
    pub(super) fn read(task: &Section, names: &[&str]) -> Option<Self> {
        task.value("rollout")?;
        let section = task.child("rollout");
        let given =
            PLAN_KEYS.iter().filter_map(|key| Some(((*key).into(), section.value(key)?.clone())));
        let given = Value::Object(given.collect::<Map>());
        let check = section.map("check").and_then(|check| TaskCheck::read(&section, check, names));
        section.refuse_unknown_keys(reference::TASK_ROLLOUT);
        let fields = serde_path_to_error::deserialize::<_, PlanFields>(&given);
        let plan = fields.map_err(|error| error.to_string()).and_then(RolloutPlan::parse);
        let plan = plan.map_err(|problem| section.report_self(&format!("is wrong: {problem}")));
        Some(Self { plan: plan.ok()?, check })
    }

    pub(super) fn for_digest(&self) -> Value {
        let RolloutPlan { stages, wait, max_failures } = &self.plan;
        let check = self.check.as_ref().map(|TaskCheck { call, expect, timeout }| {
            json!([
                call.for_digest(),
                expect.as_ref().map(|it| [&it.written]),
                timeout.as_secs_f64()
            ])
        });
        let stages = json!([stages.sizes, stages.hold_after, stages.group_by]);
        json!([stages, wait.as_secs_f64(), max_failures, check])
    }
}

impl TaskCheck {
    fn read(rollout: &Section, written: &Map, names: &[&str]) -> Option<Self> {
        let section = rollout.child("check");
        let call = CallTemplate::read(&section, JobKind::Minion, names);
        // Unlike with other settings, null is a value here.
        let expect = section.value("expect").or(written.get("expect")).map(|value| ValueTemplate {
            slots: read_slots(&section, "expect", value, "", names),
            written: value.clone(),
        });
        let timeout = check_timeout(section.seconds("timeout_seconds").map(|it| it.as_secs_f64()));
        let timeout =
            timeout.map_err(|problem| section.report_self(&format!("is wrong: {problem}")));
        section.refuse_unknown_keys(reference::TASK_CHECK);
        Some(Self { call: call?, expect, timeout: timeout.ok()? })
    }
}
