//! The masters and the minions that a run goes to. A caller can only choose fewer than the task has.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use saltgate_api::masters::MasterChoice;
use serde::{Deserialize, Serialize};

use super::{TaskError, TaskRunner};
use crate::auth::Principal;
use crate::background::boxed;
use crate::config::Task;
use crate::dispatch::DispatchError;
use crate::model::{LONGEST_ID, Target};
use crate::policy::Refusal;
use crate::relay::{Asked, ErrorKind, RemoteError, Request};

/// Asks a master which of its minions a task's target resolves to.
#[derive(Serialize, Deserialize)]
pub(super) struct ResolveTask {
    name: String,
    digest: String,
}

impl Request for ResolveTask {
    const KIND: &'static str = "resolve_task";
    type Answer = Vec<String>;
}

/// What a task's target resolves to.
#[derive(Default)]
pub(crate) struct Resolved {
    pub minions: BTreeSet<String>,
    /// One for each master whose minions are missing. Each names its master.
    pub failures: Vec<RemoteError>,
}

fn echo(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_ID)].escape_debug().to_string()
}

impl TaskRunner {
    /// `None` is this gateway's master alone.
    pub(super) fn chosen_masters(
        &self,
        task: &Task,
        given: Option<&MasterChoice>,
    ) -> Result<Option<MasterChoice>, TaskError> {
        let refuse = |problem: String| Err(TaskError::Field("masters", problem));
        match (&task.masters, given) {
            (reach, None) => Ok(reach.clone()),
            (None, Some(MasterChoice::Named(names)))
                if *names == [self.masters.relay.own_name()] =>
            {
                Ok(None)
            }
            (None, Some(_)) => refuse(
                "is not allowed for this task, which runs only on this gateway's master".into(),
            ),
            (Some(reach), Some(MasterChoice::All)) => Ok(Some(reach.clone())),
            (Some(_), Some(MasterChoice::Named(names))) => {
                match names.iter().find(|name| !task.may_run_on(name)) {
                    Some(other) => refuse(format!("has `{}`, which the task lacks", echo(other))),
                    None => Ok(given.cloned()),
                }
            }
        }
    }

    /// The ids that a run on these masters may be narrowed to. `None` if the task does not allow that.
    pub async fn resolve(
        &self,
        who: &Principal,
        task: &Task,
        masters: Option<&MasterChoice>,
    ) -> Result<Option<Resolved>, TaskError> {
        boxed(async move {
            let Some(target) = task.target.as_ref().filter(|_| task.narrow_target) else {
                return Ok(None);
            };
            let mut resolved = Resolved::default();
            let Some(choice) = masters else {
                resolved.minions.extend(self.fleet.candidates(target).await?);
                return Ok(Some(resolved));
            };
            let names = self.masters.choose(choice).await.map_err(DispatchError::from)?;
            let request = ResolveTask { name: task.name.clone(), digest: task.digest.clone() };
            let answers = self.masters.ask_each(who, &names, &request).await;
            for (master, answer) in names.iter().zip(answers) {
                match answer {
                    Ok(ids) => resolved.minions.extend(ids),
                    Err(error) => resolved.failures.push(error.of_master(master)),
                }
            }
            Ok(Some(resolved))
        })
        .await
    }

    pub(super) async fn resolve_here(
        self: Arc<Self>,
        asked: Asked,
        request: ResolveTask,
    ) -> Result<Vec<String>, RemoteError> {
        let config = self.master.config();
        let task = config.own.task(&request.name).filter(|task| {
            task.digest == request.digest && self.policy.grants_task(&asked.who, &task.name)
        });
        let Some(target) = task.and_then(|task| task.target.as_ref()) else {
            let why = "it does not grant this task, or defines it otherwise";
            return Err(RemoteError::new(ErrorKind::Forbidden, why));
        };
        Ok(self.fleet.candidates(target).await?)
    }

    pub(super) async fn narrowed(
        &self,
        who: &Principal,
        task: &Task,
        masters: Option<&MasterChoice>,
        ids: &[String],
    ) -> Result<Target, TaskError> {
        let refuse = |problem: &str| Err(TaskError::Field("minions", problem.into()));
        let resolved = self.resolve(who, task, masters).await?;
        let Some((Resolved { minions, failures }, target)) = resolved.zip(task.target.as_ref())
        else {
            return refuse("is not allowed for this task, whose target cannot be narrowed");
        };
        if ids.is_empty() {
            return refuse("must not be empty; leave it out to run on the whole target");
        } else if let Some(other) = ids.iter().find(|id| !minions.contains(*id)) {
            // A master that did not answer may have it.
            if let Some(silent) = failures.into_iter().find(|error| !error.kind.is_refusal()) {
                return Err(DispatchError::from(silent).into());
            }
            let other = echo(other);
            return refuse(&format!("has `{other}`, which the task's target does not resolve to"));
        }
        let wanted: HashSet<_> = ids.iter().collect();
        let ids = minions.into_iter().filter(|id| wanted.contains(id)).collect();
        Ok(target.within(ids).map_err(Refusal::Target)?)
    }
}
