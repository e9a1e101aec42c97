//! `saltgate.tasks`: calls that the config fixes, with typed inputs.

mod input;
mod known_secrets;
mod rollout;
mod slots;
mod template;
#[cfg(test)]
mod tests;

pub(crate) use input::{Input, InputError, ScalarType};
pub(crate) use known_secrets::TaskSecrets;
use rollout::TaskCheck;
pub(crate) use rollout::TaskRollout;
use saltgate_api::masters::MasterChoice;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
pub(crate) use template::CallTemplate;

use super::section::Section;
use super::{MasterSettings, reference};
use crate::model::secrets::has_mask;
use crate::model::{
    Arguments, JobKind, Map, SecretArguments, Target, TargetError, TargetType, TaskPart, TaskRun,
    is_name,
};

const NAME_RULE: &str = "is not a valid name: use 1 to 64 letters, digits, `_` and `-`";
/// How much of an unknown input's name an error repeats.
const LONGEST_ECHO: usize = 64;

pub(crate) struct Task {
    pub name: String,
    pub description: Option<String>,
    pub call: CallTemplate,
    /// Set for a minion job.
    pub target: Option<Target>,
    /// Whether a caller may choose some of the target's minions.
    pub narrow_target: bool,
    pub inputs: Vec<Input>,
    pub rollout: Option<TaskRollout>,
    /// `None` for the master of whichever gateway is asked.
    pub masters: Option<MasterChoice>,
    /// The SHA-256 of all that decides what a run does. Descriptions are no part of it.
    pub digest: String,
}

pub(super) fn read_all(section: &Section, master: &MasterSettings) -> Vec<Task> {
    let children = section.named_children("tasks");
    children.iter().filter_map(|(name, child)| Task::read(name, child, master)).collect()
}

impl Task {
    fn read(name: &str, section: &Section, master: &MasterSettings) -> Option<Self> {
        if !is_name(name) {
            section.report_self(NAME_RULE);
        }
        let kinds =
            [("minion", JobKind::Minion), ("runner", JobKind::Runner), ("wheel", JobKind::Wheel)];
        let kind = section.choice("kind", &kinds).unwrap_or_default();
        let declared = section.named_children("inputs");
        let names: Vec<_> = declared.iter().map(|(name, _)| *name).collect();
        let inputs = declared.iter().filter_map(|(name, child)| Input::read(name, child)).collect();
        let call = CallTemplate::read(section, kind, &names);
        let target = read_target(section, master);
        let narrow_target = section.flag("narrow_target").unwrap_or(false);
        let rollout = TaskRollout::read(section, &names);
        let masters = section.parsed("masters", "`all`, or a list of masters' names", masters);
        let description = section.text("description");
        section.refuse_unknown_keys(reference::TASK);
        if kind == JobKind::Minion {
            section.require("target");
        } else {
            let only_minions = ["target", "target_type", "narrow_target", "rollout"];
            section.refuse(&only_minions, "is only for a task of the kind `minion`");
        }
        let mut task = Self {
            name: name.into(),
            description,
            call: call?,
            target,
            narrow_target,
            inputs,
            rollout,
            masters,
            digest: String::new(),
        };
        for (name, child) in &declared {
            task.report_flaws_of(name, child);
        }
        task.digest = task.compute_digest();
        Some(task)
    }

    /// The flaws of an input that show only beside the calls.
    fn report_flaws_of(&self, name: &str, section: &Section) {
        let expect = self.check().and_then(|check| check.expect.as_ref());
        let is_expected = expect.is_some_and(|expect| expect.uses(name));
        if !is_name(name) {
            section.report_self(NAME_RULE);
        } else if !is_expected && !self.templates().any(|template| template.uses(name)) {
            section.report_self(&format!(
                "is not used; write `{{$input: {name}}}` for a whole value, since an input is never put into text"
            ));
        }
        let Some(input) = self.input(name) else { return };
        if is_expected && input.is_secret {
            section.report("secret", "is not allowed for an input that fills `expect`, because `expect` is shown to users");
        }
        let defaults = input.default.iter().map(|value| ("default", value));
        let choices = input.scalar.choices.iter().flatten().map(|value| ("enum", value));
        for (key, value) in defaults.chain(choices) {
            if let Err(error) = self.check_meaning(input, value) {
                section.report(key, &error.problem);
            }
        }
    }

    fn compute_digest(&self) -> String {
        let inputs: Map = self.inputs.iter().map(|it| (it.name.clone(), it.for_digest())).collect();
        let target = self.target.as_ref().map(|it| json!([it.kind().name(), it.expression()]));
        let mut definition = json!({
            "call": self.call.for_digest(),
            "target": target,
            "narrow_target": self.narrow_target,
            "inputs": inputs,
            "masters": self.masters,
            "rollout": self.rollout.as_ref().map(TaskRollout::for_digest),
        });
        definition.sort_all_objects();
        hex::encode(Sha256::digest(definition.to_string()))
    }

    /// Whether its `masters`, if it has any, include this one.
    pub fn may_run_on(&self, master: &str) -> bool {
        match &self.masters {
            Some(MasterChoice::Named(names)) => names.iter().any(|name| name == master),
            Some(MasterChoice::All) | None => true,
        }
    }

    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    pub fn check(&self) -> Option<&TaskCheck> {
        self.rollout.as_ref()?.check.as_ref()
    }

    pub fn template(&self, part: TaskPart) -> Option<&CallTemplate> {
        match part {
            TaskPart::Job => Some(&self.call),
            TaskPart::Check => self.check().map(|check| &check.call),
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &CallTemplate> {
        [TaskPart::Job, TaskPart::Check].into_iter().filter_map(|part| self.template(part))
    }

    pub fn secret_arguments(&self, template: &CallTemplate) -> Option<SecretArguments> {
        template.secret_arguments(&self.inputs)
    }

    fn check_meaning(&self, input: &Input, value: &Value) -> Result<(), InputError> {
        self.templates().try_for_each(|template| template.check_value(input, value))
    }

    fn check_value(&self, input: &Input, value: &Value) -> Result<(), InputError> {
        input.check(value).and_then(|()| self.check_meaning(input, value))
    }

    /// A checked value for each input, from a caller's and the defaults.
    pub fn values(&self, given: &Map) -> Result<Map, InputError> {
        if let Some(unknown) = given.keys().find(|name| self.input(name).is_none()) {
            let names: Vec<_> = self.inputs.iter().map(|it| format!("`{}`", it.name)).collect();
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(InputError {
                name: unknown.chars().take(LONGEST_ECHO).collect(),
                problem: format!("is unknown; the task has {known}"),
            });
        }
        let value_of = |input: &Input| {
            let value = given.get(&input.name).or(input.default.as_ref());
            let value = value.ok_or_else(|| input.error("is missing"))?;
            self.check_value(input, value)?;
            Ok((input.name.clone(), value.clone()))
        };
        self.inputs.iter().map(value_of).collect()
    }

    /// Whether the run's inputs are valid, and make exactly this call. `arguments` are as the
    /// function will get them.
    pub fn makes(
        &self,
        run: &TaskRun,
        kind: JobKind,
        function: &str,
        arguments: &Arguments,
    ) -> bool {
        let template =
            self.template(run.part).filter(|it| it.kind == kind && it.function == function);
        let Some(template) = template else { return false };
        let Some(values) = template.values_at(arguments) else { return false };
        let is_valid = |(name, value): (&String, &Value)| {
            let recorded = run.inputs.as_ref().and_then(|inputs| inputs.get(name));
            recorded.is_none_or(|recorded| has_mask(recorded) || recorded == value)
                && self.input(name).is_some_and(|input| self.check_value(input, value).is_ok())
        };
        let filled = template.fill(&values);
        let made = if run.is_dry_run { template.as_dry_run(filled) } else { Some(filled) };
        made.as_ref() == Some(arguments) && values.iter().all(is_valid)
    }
}

fn masters(value: &Value) -> Option<MasterChoice> {
    MasterChoice::deserialize(value).ok().filter(|it| *it != MasterChoice::Named(Vec::new()))
}

fn read_target(section: &Section, master: &MasterSettings) -> Option<Target> {
    let expression = section.value("target");
    let named = section.text("target_type").map(|name| TargetType::parse(&name));
    let usual = if expression?.is_array() { TargetType::List } else { TargetType::Glob };
    let report = |key, error: TargetError| section.report(key, &format!("is wrong: {error}"));
    let kind = named.unwrap_or(Ok(usual)).map_err(|error| report("target_type", error)).ok()?;
    let target = Target::parse(kind, expression?, None, &master.nodegroups);
    target.map_err(|error| report("target", error)).ok()
}
