//! Runs tasks: turns a caller's inputs into the call that the config fixes, and submits it.
//!
//! Nothing here grants anything. `policy` checks each call against the definition by itself.

#[cfg(test)]
mod properties;
mod reach;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use saltgate_api::masters::MasterChoice;
use saltgate_api::tasks::TaskRequest;

use crate::auth::Principal;
use crate::config::{Config, InputError, Task};
use crate::dispatch::{
    Dispatch, DispatchError, Made, RequestKey, Submission, Submitted, TaskCalls,
};
use crate::fleet::{Fleet, FleetError};
use crate::masters::Masters;
use crate::model::{Jid, is_name};
use crate::policy::{Policy, Refusal};
use crate::rollouts::{NewRollout, RolloutError, Rollouts};
use crate::salt::Master;
use crate::store::Store;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TaskError {
    #[error("there is no such task")]
    Unknown,
    #[error("the task's definition has changed, and no longer has this digest; nothing was sent")]
    Changed,
    #[error(transparent)]
    Input(#[from] InputError),
    /// A field of the request, and why it is refused.
    #[error("`{0}` {1}")]
    Field(&'static str, String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
    #[error(transparent)]
    Rollout(#[from] RolloutError),
}

pub(crate) enum Started {
    Job(Submitted),
    Rollout(Made),
}

impl Started {
    fn of(made: Made) -> Self {
        match Jid::parse(&made.id) {
            Some(jid) => Self::Job(Submitted { jid, job: None, is_replay: made.is_replay }),
            None => Self::Rollout(made),
        }
    }
}

enum Prepared {
    Job(Submission, Option<MasterChoice>),
    Rollout(Box<NewRollout>),
}

pub(crate) struct TaskRunner {
    pub master: Arc<Master>,
    pub store: Store,
    pub policy: Arc<Policy>,
    pub dispatch: Arc<Dispatch>,
    pub fleet: Arc<Fleet>,
    pub masters: Arc<Masters>,
    pub rollouts: Arc<Rollouts>,
}

impl TaskRunner {
    /// Sets the handler of what other masters' gateways ask.
    pub fn serve(self: &Arc<Self>) {
        self.masters.relay.serve(self, Self::resolve_here);
    }

    pub fn granted<'a>(&self, who: &Principal, config: &'a Config) -> Vec<&'a Task> {
        config.own.tasks.iter().filter(|task| self.policy.grants_task(who, &task.name)).collect()
    }

    /// Only a user to whom the name is granted learns whether the task exists.
    pub fn find<'a>(
        &self,
        who: &Principal,
        config: &'a Config,
        name: &str,
    ) -> Result<&'a Task, TaskError> {
        if !is_name(name) {
            return Err(TaskError::Unknown);
        }
        self.policy.require_task(who, name)?;
        config.own.task(name).ok_or(TaskError::Unknown)
    }

    /// Starts a run, unless a request with this idempotency key has done so before.
    pub async fn run(
        &self,
        who: &Principal,
        name: &str,
        request: &TaskRequest,
        key: Option<RequestKey>,
    ) -> Result<Started, TaskError> {
        match self.prepare(who, name, request).await {
            Ok(Prepared::Job(job, masters)) => {
                Ok(Started::Job(self.masters.submit(who, job, masters, key).await?))
            }
            Ok(Prepared::Rollout(new)) => {
                Ok(Started::of(self.rollouts.start(who, *new, key).await?))
            }
            // The definition or the fleet may have changed since the first request.
            Err(error) => self
                .dispatch
                .earlier_id(&who.identity, key)
                .await
                .map(|id| Started::of(Made::replay(id)))
                .ok_or(error),
        }
    }

    async fn prepare(
        &self,
        who: &Principal,
        name: &str,
        request: &TaskRequest,
    ) -> Result<Prepared, TaskError> {
        let config = self.master.config();
        let task = self.find(who, &config, name)?;
        if request.digest.as_ref().is_some_and(|digest| *digest != task.digest) {
            return Err(TaskError::Changed);
        }
        let calls = TaskCalls::new(task, &config.own.masks, &request.inputs, request.dry_run)?;
        let masters = self.chosen_masters(task, request.masters.as_ref())?;
        let target = match &request.minions {
            Some(ids) => Some(self.narrowed(who, task, masters.as_ref(), ids).await?),
            None => task.target.clone(),
        };
        let submission = calls.job(target).ok_or_else(|| {
            let function = &task.call.function;
            let problem =
                format!("is not allowed for this task: its call of `{function}` would really run");
            TaskError::Field("dry_run", problem)
        })?;
        Ok(match (submission, &task.rollout) {
            (Submission::Minions(call), Some(rollout)) => {
                let new = NewRollout::of_task(rollout, &calls, *call);
                Prepared::Rollout(NewRollout { masters, ..new }.into())
            }
            (submission, _) => Prepared::Job(submission, masters),
        })
    }

    /// Learns where recent runs hold secret inputs. Their definitions may be gone from the config,
    /// or be known only to a gateway that was reloaded sooner.
    pub async fn learn_secrets(&self) {
        match self.store.recent_task_secrets().await {
            Ok(shapes) => self.master.config().own.masks.task_secrets.remember(shapes),
            Err(error) => {
                tracing::warn!(%error, "the secret inputs of earlier tasks are not known")
            }
        }
    }
}
