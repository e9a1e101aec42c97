//! The calls of one run of a task.

use serde_json::Value;

use super::Submission;
use crate::config::{CallTemplate, InputError, MaskSettings, Task};
use crate::masking::masked_inputs;
use crate::model::{
    Arguments, Family, FunctionCall, Map, MinionCall, Target, TaskPart, TaskRun, Work,
};

/// A task with checked inputs. Its calls must still be approved.
pub(crate) struct TaskCalls<'a> {
    task: &'a Task,
    values: Map,
    masked: Map,
    is_dry_run: bool,
}

impl<'a> TaskCalls<'a> {
    pub fn new(
        task: &'a Task,
        masks: &MaskSettings,
        given: &Map,
        is_dry_run: bool,
    ) -> Result<Self, InputError> {
        let values = task.values(given)?;
        Ok(Self { task, masked: masked_inputs(masks, task, &values), values, is_dry_run })
    }

    /// `target` is set for a task on minions. `None` for a dry run of a call that would really run.
    pub fn job(&self, target: Option<Target>) -> Option<Submission> {
        let template = &self.task.call;
        let mut arguments = template.fill(&self.values);
        if self.is_dry_run {
            arguments = template.as_dry_run(arguments)?;
        }
        Some(match Family::of(template.kind) {
            Some(family) => Submission::Function(FunctionCall {
                family,
                function: template.function.clone(),
                arguments,
                task: Some(self.run(template, TaskPart::Job)),
            }),
            None => Submission::Minions(
                self.on_minions(template, TaskPart::Job, target?, arguments).into(),
            ),
        })
    }

    /// The check of its rollout, with what that expects. A dry run has none: a check is a real call,
    /// and would look for changes that were not made.
    pub fn check(&self, target: Target) -> Option<(MinionCall, Option<Value>)> {
        let check = self.task.check().filter(|_| !self.is_dry_run)?;
        let arguments = check.call.fill(&self.values);
        let call = self.on_minions(&check.call, TaskPart::Check, target, arguments);
        Some((call, check.expect.as_ref().map(|expect| expect.fill(&self.values))))
    }

    fn on_minions(
        &self,
        template: &CallTemplate,
        part: TaskPart,
        target: Target,
        arguments: Arguments,
    ) -> MinionCall {
        let work = Work::one(&template.function, arguments.into_wire());
        MinionCall { task: Some(self.run(template, part)), ..MinionCall::new(target, work) }
    }

    fn run(&self, template: &CallTemplate, part: TaskPart) -> Box<TaskRun> {
        Box::new(TaskRun {
            name: self.task.name.clone(),
            digest: self.task.digest.clone(),
            inputs: Some(self.masked.clone()),
            part,
            is_dry_run: self.is_dry_run,
            secrets: self.task.secret_arguments(template),
        })
    }
}
