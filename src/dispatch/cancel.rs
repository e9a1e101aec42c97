//! Cancels a job of any kind on this master, and deletes a job's data.

use std::sync::Arc;

use super::{Cause, Dispatch, DispatchError};
use crate::auth::Principal;
use crate::background::boxed;
use crate::jobs::JobSummary;
use crate::model::JobKind;
use crate::model::{Jid, Owner};
use crate::store::StoreError;

pub(crate) const NOT_RUNNING: &str = "the job is not running anywhere";
const OF_ANOTHER_MASTER: &str =
    "another master published the job; that master is no longer registered";
const NOT_OUR_RUNNER: &str = "only a runner that a gateway started, and runs itself or in a Python worker, can be cancelled; a step is cancelled with its orchestration";

impl Dispatch {
    /// Why [`Self::cancel`] would be refused. It sends and records nothing.
    pub async fn obstacle_to_cancel(
        &self,
        who: &Principal,
        job: &JobSummary,
    ) -> Result<Option<String>, DispatchError> {
        let minions = self.jobs.unfinished_here(job).await?;
        let is_owner = who.owns(job.owner.as_ref());
        let obstacle = if minions.is_empty() {
            NOT_RUNNING
        } else if job.spec.kind == JobKind::Minion {
            if !self.jobs.is_of_another_master(&job.jid).await {
                return Ok(self.policy.obstacle_to_kill(who, &job.jid, minions, is_owner).await?);
            }
            OF_ANOTHER_MASTER
        } else if !is_owner && !self.policy.has_full_rights(who) {
            "cancelling someone else's runner needs full rights"
        } else if !self.functions.can_cancel(&job.jid) {
            NOT_OUR_RUNNER
        } else {
            return Ok(None);
        };
        Ok(Some(obstacle.into()))
    }

    /// `job` is as `who` sees it, so the cancel reaches no minion that is hidden from them.
    pub async fn cancel(&self, who: &Principal, job: &JobSummary) -> Result<(), DispatchError> {
        boxed(async move {
            let impossible = |why| Err(Cause::CannotCancel(why).into());
            let minions = self.jobs.unfinished_here(job).await?;
            if minions.is_empty() {
                return impossible(NOT_RUNNING);
            } else if job.spec.kind == JobKind::Minion {
                if self.jobs.is_of_another_master(&job.jid).await {
                    return impossible(OF_ANOTHER_MASTER);
                }
                let kill = self.policy.approve_cancel(who, &job.jid, minions).await?;
                self.jobs.cancel(&job.jid, kill).await?;
            } else if !self.functions.cancel(who, &job.jid, job.owner.as_ref()).await? {
                return impossible(NOT_OUR_RUNNER);
            }
            Ok(())
        })
        .await
    }

    /// The jids of the runners that this gateway runs, and so can cancel.
    pub fn running_runners(&self) -> Vec<String> {
        self.functions.cancellable_jids()
    }

    pub fn require_right_to_delete(
        &self,
        who: &Principal,
        owner: Option<&Owner>,
    ) -> Result<(), DispatchError> {
        if !who.owns(owner) {
            self.policy.require_full_rights(who, "deleting the data of someone else's job")?;
        }
        Ok(())
    }

    /// Deletes the job's arguments and returns. Only its owner or a user with full rights may.
    pub async fn delete_job_data(
        &self,
        who: &Principal,
        jid: &Jid,
        owner: Option<&Owner>,
    ) -> Result<(), DispatchError> {
        self.require_right_to_delete(who, owner)?;
        let jobs = Arc::clone(&self.jobs);
        let who = who.clone();
        let jid = jid.clone();
        // In a task, so that a caller who hangs up does not leave it half done.
        let deleting = async move { jobs.delete_data(&who, &jid).await };
        match self.tasks.spawn(deleting).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(StoreError::Audit)) => Err(StoreError::Audit.into()),
            Ok(Err(error)) => Err(Cause::PartlyDeleted(error).into()),
            Err(_) => Err(Cause::PartlyDeleted(StoreError::Timeout).into()),
        }
    }
}
