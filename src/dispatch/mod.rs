//! The one way to submit or cancel a job. Its errors say whether anything was sent.
//!
//! [`Dispatch::submit`] does it in one step. A caller who must have several calls approved before
//! the first one runs takes the two steps apart.

mod arguments;
mod cancel;
mod error;
mod idempotency;
mod task_calls;

use std::sync::Arc;

pub(crate) use arguments::{ask_for_progress, exact_work, require_exact};
pub(crate) use cancel::NOT_RUNNING;
pub(crate) use error::{Cause, Delivery, DispatchError, HasDelivery};
pub(crate) use idempotency::{Made, RequestKey};
use serde_json::Value;
pub(crate) use task_calls::TaskCalls;
use tokio_util::sync::CancellationToken;

use crate::auth::Principal;
use crate::background::{Tasks, boxed};
use crate::config::JobClient;
use crate::functions::{Functions, Mode, Prepared, Started};
use crate::jobs::{Job, Jobs};
use crate::model::{FunctionCall, Jid, MinionCall, Origin, Returned, SshCall};
use crate::policy::{Approved, Policy, Publication, SshRun};
use crate::store::{KeyClaim, Store};

pub(crate) struct Dispatch {
    store: Store,
    policy: Arc<Policy>,
    jobs: Arc<Jobs>,
    functions: Arc<Functions>,
    /// Work that a shutdown waits for.
    tasks: Tasks,
    /// Set once a shutdown can wait no longer.
    giving_up: CancellationToken,
}

pub(crate) enum Submission {
    Minions(Box<MinionCall>),
    /// A runner or wheel call.
    Function(FunctionCall),
}

pub(crate) struct Submitted {
    pub jid: Jid,
    /// `None` if it has ended already, or an earlier request with the same key started it.
    pub job: Option<Arc<Job>>,
    /// Whether another request with the same key started it.
    pub is_replay: bool,
}

impl Dispatch {
    pub fn new(
        store: Store,
        policy: Arc<Policy>,
        jobs: Arc<Jobs>,
        functions: Arc<Functions>,
        tasks: Tasks,
        giving_up: CancellationToken,
    ) -> Self {
        Self { store, policy, jobs, functions, tasks, giving_up }
    }

    /// Approves and starts a job, unless a request with this key has done so before.
    pub async fn submit(
        self: &Arc<Self>,
        who: &Principal,
        submission: Submission,
        key: Option<RequestKey>,
    ) -> Result<Submitted, DispatchError> {
        let dispatch = Arc::clone(self);
        let caller = who.clone();
        let start = |claim| async move { dispatch.start(&caller, submission, claim, false).await };
        self.submit_by(who, key, start).await
    }

    /// [`Self::submit`] for a job that `start` starts. That must mark its claim before it sends.
    pub async fn submit_by<Starting>(
        self: &Arc<Self>,
        who: &Principal,
        key: Option<RequestKey>,
        start: impl FnOnce(Option<KeyClaim>) -> Starting,
    ) -> Result<Submitted, DispatchError>
    where
        Starting: Future<Output = Result<Submitted, DispatchError>> + Send + 'static,
    {
        let (sender, mut started) = tokio::sync::oneshot::channel();
        let starting = |claim| {
            let start = start(claim);
            async move {
                let submitted = start.await?;
                let _ = sender.send(submitted.job);
                Ok::<_, DispatchError>(submitted.jid.to_string())
            }
        };
        let Made { id, is_replay } = self.once(&who.identity, key, starting).await?;
        let jid = Jid::parse(&id).ok_or(Cause::KeyMismatch)?;
        Ok(Submitted { jid, job: started.try_recv().ok().flatten(), is_replay })
    }

    /// Approves and starts a job on this master. Unless the caller has chosen that master, the job
    /// warns of the minions that it misses on others.
    pub async fn start(
        &self,
        who: &Principal,
        submission: Submission,
        claim: Option<KeyClaim>,
        is_master_chosen: bool,
    ) -> Result<Submitted, DispatchError> {
        boxed(async move {
            match submission {
                Submission::Minions(call) => {
                    let mut approved = self.approve_job(who, *call, JobClient::Single).await?;
                    let warning = match is_master_chosen {
                        true => None,
                        false => {
                            let (target, is_task) =
                                (&approved.call.target, approved.call.task.is_some());
                            self.jobs.registry.warning_of_others(who, target, is_task).await
                        }
                    };
                    approved.warning.clone_from(&warning);
                    let job = self.publish(approved.under_key(claim)).await?;
                    let job = job.ok_or(warning.map_or(Cause::NoMinions, Cause::NoMinionsHere))?;
                    // The caller reads its results from the history.
                    job.set_has_waiter(false);
                    Ok(Submitted { jid: job.jid.clone(), job: Some(job), is_replay: false })
                }
                Submission::Function(call) => {
                    arguments::refuse_masks(&call.arguments)?;
                    let (jid, job) = self.functions.start_as_job(who, call, claim).await?;
                    Ok(Submitted { jid, job, is_replay: false })
                }
            }
        })
        .await
    }

    pub async fn approve_job(
        &self,
        who: &Principal,
        call: MinionCall,
        client: JobClient,
    ) -> Result<Approved<Publication>, DispatchError> {
        Ok(self.policy.approve_job(who, call, client).await?)
    }

    /// Refuses a jid of the caller's choice that another job has.
    pub async fn check_chosen_jid(&self, jid: &Jid) -> Result<(), DispatchError> {
        Ok(self.jobs.check_chosen_jid(jid).await?)
    }

    /// Publishes the job, at most once. `None` if it reaches nobody, so that nothing was sent.
    pub async fn publish(
        &self,
        job: Approved<Publication>,
    ) -> Result<Option<Arc<Job>>, DispatchError> {
        Ok(self.jobs.start(job).await?)
    }

    pub async fn approve_call(
        &self,
        who: &Principal,
        call: FunctionCall,
        mode: Mode,
    ) -> Result<Prepared, DispatchError> {
        Ok(self.functions.prepare(who, call, mode).await?)
    }

    pub async fn start_call(&self, call: Prepared) -> Result<Started, DispatchError> {
        Ok(self.functions.start(call).await?)
    }

    /// Approves and runs a runner that only reads. `None` for any other call, which is not started.
    pub async fn read(
        &self,
        who: &Principal,
        call: &FunctionCall,
    ) -> Result<Option<Returned>, DispatchError> {
        Ok(self.functions.read_at_once(who, call).await?)
    }

    pub async fn approve_ssh(
        &self,
        who: &Principal,
        call: SshCall,
    ) -> Result<Approved<SshRun>, DispatchError> {
        Ok(self.functions.prepare_ssh(who, call).await?)
    }

    pub async fn start_ssh(&self, run: Approved<SshRun>) -> Result<Started, DispatchError> {
        Ok(self.functions.start_ssh(run).await?)
    }

    /// Fires a webhook's event. A signed one has a `delivery`, which fires only once.
    pub async fn fire_hook(
        &self,
        from: &Origin,
        suffix: &str,
        data: Value,
        delivery: Option<String>,
    ) -> Result<(), DispatchError> {
        Ok(self.functions.fire_hook(from, suffix, data, delivery).await?)
    }

    /// Lets a signed hook fire once more. False if there is no such delivery.
    pub async fn allow_redelivery(&self, by: &Origin, id: &str) -> Result<bool, DispatchError> {
        Ok(self.functions.allow_redelivery(by, id).await?)
    }
}

#[cfg(test)]
mod tests;
