//! Calls that a task makes. `@task:NAME` stands in for a rule on the function, so the call must be
//! one that the definition in force can make.

use super::{Policy, Refusal, denied};
use crate::audit::{Action, Entry};
use crate::auth::Principal;
use crate::config::Task;
use crate::model::{
    Arguments, FunctionCall, JobKind, MinionCall, Target, TargetType, TaskPart, TaskRun, Work,
};

impl Policy {
    /// Whether the rules grant this name. The config need not define it.
    pub fn grants_task(&self, who: &Principal, name: &str) -> bool {
        self.rules(who).is_some_and(|rules| rules.grant_task(name))
    }

    /// Whether the rules grant tasks and nothing else.
    pub fn has_only_tasks(&self, who: &Principal) -> bool {
        self.rules(who).is_some_and(|rules| rules.are_only_tasks())
    }

    /// Refuses a task that is not granted, in the same words whether or not it exists.
    pub fn require_task(&self, who: &Principal, name: &str) -> Result<(), Refusal> {
        self.check_grant(who, name).inspect_err(|refusal| {
            self.audit
                .note(Entry::new(Action::Call, &who.actor()).task_named(name).refused(refusal))
        })
    }

    fn check_grant(&self, who: &Principal, name: &str) -> Result<(), Refusal> {
        let reason = match self.rules(who) {
            Some(rules) if rules.grant_task(name) => return Ok(()),
            Some(_) => format!("no rule grants the task `{name}`"),
            None => "where the master decides, tasks are refused: Salt does not know them".into(),
        };
        Err(denied(who, reason))
    }

    /// Calls `test` on the definition that the call was made from, if that is still in force.
    fn with_definition<T>(
        &self,
        who: &Principal,
        run: &TaskRun,
        test: impl FnOnce(&Task) -> Option<T>,
    ) -> Result<T, Refusal> {
        self.check_grant(who, &run.name)?;
        let config = self.master.config();
        // The master is named, since the refusal may be read at another master's gateway.
        let own = self.store.master().unwrap_or_default();
        let problem = match config.own.task(&run.name) {
            None => format!(
                "is not in the config of the master {own}; define it there and reload that master's gateways"
            ),
            Some(task) if task.digest != run.digest => {
                format!(
                    "has another definition in the config of the master {own} than the run began with; make the definitions identical and reload the gateways"
                )
            }
            Some(task) if !self.store.master().is_some_and(|own| task.may_run_on(own)) => {
                format!("is not for the master {own}")
            }
            Some(task) => match test(task) {
                Some(found) => return Ok(found),
                None => "does not make this call".to_owned(),
            },
        };
        Err(denied(who, format!("the task `{}` {problem}", run.name)))
    }

    pub(super) fn check_task_function(
        &self,
        who: &Principal,
        run: &TaskRun,
        call: &FunctionCall,
    ) -> Result<(), Refusal> {
        self.with_definition(who, run, |task| {
            task.makes(run, call.family.into(), &call.function, &call.arguments).then_some(())
        })
    }

    pub(super) async fn check_task_job(
        &self,
        who: &Principal,
        run: &TaskRun,
        call: &MinionCall,
    ) -> Result<(), Refusal> {
        let whole = self.with_definition(who, run, |task| {
            let Work::One(one) = &call.work else { return None };
            let arguments = Arguments::as_minion_reads(&one.arg);
            let is_its_call = task.makes(run, JobKind::Minion, &one.function, &arguments);
            task.target.clone().filter(|_| is_its_call && call.returners.is_empty())
        })?;
        if self.stays_within(&call.target, whole, run.part).await? {
            return Ok(());
        }
        Err(denied(who, format!("the target goes beyond the target of the task `{}`", run.name)))
    }

    async fn stays_within(
        &self,
        target: &Target,
        whole: Target,
        part: TaskPart,
    ) -> Result<bool, Refusal> {
        if target.is_cut_from(&whole) {
            return Ok(true);
        } else if target.kind() != TargetType::List {
            return Ok(false);
        } else if !whole.matcher().reads_ids_only() {
            // A check goes to the minions that ran the job, which may have changed their grains.
            return Ok(part == TaskPart::Check);
        }
        let ids = target.listed().to_vec();
        let matching = self.master.files(move |files| {
            let count = ids.len();
            files.among(ids).possible(whole.matcher()).map(|matched| matched.len() == count)
        });
        Ok(matching.await??)
    }
}
