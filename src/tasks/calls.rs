//! The calls of one run.

use super::TaskError;
use crate::config::{CallTemplate, MaskSettings, Task};
use crate::dispatch::Submission;
use crate::masking::masked_inputs;
use crate::model::{
    Arguments, Family, FunctionCall, Map, MinionCall, Target, TaskPart, TaskRun, Work,
};

/// A task with checked inputs.
pub(super) struct Calls<'a> {
    task: &'a Task,
    values: Map,
    masked: Map,
}

impl<'a> Calls<'a> {
    pub fn new(task: &'a Task, masks: &MaskSettings, given: &Map) -> Result<Self, TaskError> {
        let values = task.values(given)?;
        Ok(Self { task, masked: masked_inputs(masks, task, &values), values })
    }

    /// `target` is set for a task on minions.
    pub fn job(&self, target: Option<Target>, is_dry_run: bool) -> Result<Submission, TaskError> {
        let template = &self.task.call;
        let mut arguments = template.fill(&self.values);
        if is_dry_run {
            arguments = template.as_dry_run(arguments).ok_or_else(|| {
                let function = &template.function;
                let problem =
                    format!("is not for this task: its call of `{function}` would really run");
                TaskError::Field("dry_run", problem)
            })?;
        }
        match (Family::of(template.kind), target) {
            (Some(family), _) => Ok(Submission::Function(FunctionCall {
                family,
                function: template.function.clone(),
                arguments,
                task: Some(self.run(template, TaskPart::Job)),
            })),
            (None, Some(target)) => Ok(Submission::Minions(
                self.on_minions(template, TaskPart::Job, target, arguments).into(),
            )),
            // A config with such a task is refused.
            (None, None) => Err(TaskError::Unknown),
        }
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
            secrets: self.task.secret_arguments(template),
        })
    }
}
