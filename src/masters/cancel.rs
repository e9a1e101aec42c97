//! Cancels a job, and deletes its data, on every master that has it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Masters, all_failed, warning};
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::{Cause, DispatchError, NOT_RUNNING};
use crate::jobs::{JobSummary, PartViews};
use crate::model::{Jid, JobKind, JobPart, Owner, PartState};
use crate::relay::{ANSWER_GRACE, Asked, ErrorKind, POLL, RemoteError, Request};

#[derive(Serialize, Deserialize)]
pub(super) struct CancelJob {
    jid: String,
    is_runner: bool,
    /// Only whether it could be cancelled is asked.
    is_check: bool,
}

impl Request for CancelJob {
    const KIND: &'static str = "cancel_job";
    const CHANGES: bool = true;
    type Answer = ();

    fn runner(&self) -> Option<&str> {
        self.is_runner.then_some(&self.jid)
    }
}

/// What the masters of a job said to its cancel.
struct Answers {
    /// By at least one.
    is_taken: bool,
    failures: Vec<(String, RemoteError)>,
}

/// May the caller delete the data of someone else's job?
#[derive(Serialize, Deserialize)]
pub(super) struct AllowDeletion;

impl Request for AllowDeletion {
    const KIND: &'static str = "allow_deletion";
    type Answer = ();
}

#[derive(Serialize, Deserialize)]
pub(super) struct FollowDeletions;

impl Request for FollowDeletions {
    const KIND: &'static str = "follow_deletions";
    type Answer = ();
}

impl Masters {
    pub(super) async fn cancel_here(
        self: Arc<Self>,
        asked: Asked,
        request: CancelJob,
    ) -> Result<(), RemoteError> {
        let hidden = || RemoteError::new(ErrorKind::Forbidden, "it does not show you this job");
        let jid = Jid::parse(&request.jid).ok_or_else(hidden)?;
        let row = self.jobs.current_row(&jid).await?.ok_or_else(hidden)?;
        let viewer = self.policy.viewer(&asked.who);
        let view = self.jobs.own_view(&viewer, &row).await?;
        let views = PartViews::from([(self.own_name().into(), view)]);
        let job = self.jobs.summary_by_views(&viewer, row, &views).await?.ok_or_else(hidden)?;
        if !request.is_check {
            return Ok(self.dispatch.cancel(&asked.who, &job).await?);
        }
        let obstacle = self.dispatch.obstacle_to_cancel(&asked.who, &job).await?;
        obstacle.map_or(Ok(()), |why| Err(RemoteError::new(ErrorKind::Conflict, why)))
    }

    /// `job` is as `who` sees it. It fails unless a master has taken the cancel, and else gives a
    /// warning for each one where the job may go on.
    pub async fn cancel(
        &self,
        who: &Principal,
        job: &JobSummary,
    ) -> Result<Vec<String>, DispatchError> {
        let Some(Answers { is_taken, mut failures }) = self.ask_to_cancel(who, job, false).await?
        else {
            return self.dispatch.cancel(who, job).await.map(|()| Vec::new());
        };
        if is_taken {
            // A part that has ended meanwhile needs no warning.
            failures.retain(|(_, error)| error.message != NOT_RUNNING);
            let consequence = "The job may go on there; cancel it again.";
            Ok(failures.into_iter().map(|(name, it)| warning(&name, it, consequence)).collect())
        } else if failures.is_empty() {
            Err(Cause::CannotCancel(NOT_RUNNING).into())
        } else {
            Err(all_failed(failures).into())
        }
    }

    /// Why [`Self::cancel`] would fail. It stops nothing.
    pub async fn obstacle_to_cancel(
        &self,
        who: &Principal,
        job: &JobSummary,
    ) -> Result<Option<String>, DispatchError> {
        Ok(match self.ask_to_cancel(who, job, true).await? {
            None => self.dispatch.obstacle_to_cancel(who, job).await?,
            Some(Answers { is_taken: true, .. }) => None,
            Some(Answers { failures, .. }) if failures.is_empty() => Some(NOT_RUNNING.into()),
            Some(Answers { failures, .. }) => Some(all_failed(failures).message),
        })
    }

    /// `None` for a job that no other gateway has a say in.
    async fn ask_to_cancel(
        &self,
        who: &Principal,
        job: &JobSummary,
        is_check: bool,
    ) -> Result<Option<Answers>, DispatchError> {
        boxed(async move {
            let (masters, mut failures) = match job.has_parts {
                true => self.masters_with_work(who, &job.jid).await?,
                false => match self.master_to_ask(job).await? {
                    Some(master) => (vec![master], Vec::new()),
                    None => return Ok(None),
                },
            };
            let is_runner = job.spec.kind != JobKind::Minion;
            let request = CancelJob { jid: job.jid.to_string(), is_runner, is_check };
            let answers = self.ask_each(who, &masters, &request).await;
            let is_taken = answers.iter().any(Result::is_ok);
            let refusals = masters.into_iter().zip(answers);
            failures.extend(refusals.filter_map(|(master, answer)| Some((master, answer.err()?))));
            Ok(Some(Answers { is_taken, failures }))
        })
        .await
    }

    /// For a job without parts, its master, unless this gateway can cancel it or none can.
    async fn master_to_ask(&self, job: &JobSummary) -> Result<Option<String>, DispatchError> {
        if !self.store.is_shared() || self.jobs.unfinished(job).await?.is_empty() {
            return Ok(None);
        }
        let Some(row) = self.store.job(job.jid.as_str()).await? else { return Ok(None) };
        if let Some(master) = self.masters_of(&row).await?.pop() {
            return Ok(Some(master));
        }
        let known = self.registry.known();
        let own = known.iter().find(|entry| entry.name.as_str() == self.own_name());
        let may_be_at_another_gateway = job.spec.kind == JobKind::Runner
            && own.is_some_and(|own| own.live_gateways().count() > 1)
            && !self.dispatch.running_runners().contains(&row.jid);
        Ok(may_be_at_another_gateway.then(|| self.own_name().into()))
    }

    /// The masters on which the user sees the job unfinished, and those where it may go on unseen.
    async fn masters_with_work(
        &self,
        who: &Principal,
        jid: &Jid,
    ) -> Result<(Vec<String>, Vec<(String, RemoteError)>), DispatchError> {
        // A part that is about to be published has no minions to cancel yet.
        let is_pending = |parts: Vec<JobPart>| parts.iter().any(|part| part.state.is_pending());
        let settling = async {
            while self.store.parts(jid.as_str()).await.is_ok_and(is_pending) {
                sleep(POLL).await;
            }
        };
        let _ = timeout(ANSWER_GRACE, settling).await;
        let judged = self.judge_one(who, jid).await?;
        let mut unsure = judged.silent;
        let Some(job) = judged.job else { return Ok((Vec::new(), unsure)) };
        for part in
            job.masters.iter().filter(|it| it.may_have_results() && it.state != PartState::Sent)
        {
            let why = "it is not known yet whether it has published the job";
            unsure.push((part.master.clone(), RemoteError::unavailable(why)));
        }
        for master in self.jobs.masters_with_hidden_work(&job).await? {
            if unsure.iter().all(|(name, _)| *name != master) {
                let why = "it does not show you all the minions that have not finished this job";
                unsure.push((master, RemoteError::new(ErrorKind::Forbidden, why)));
            }
        }
        let unfinished = self.jobs.unfinished(&job).await?.into_iter();
        let masters: BTreeSet<_> = unfinished.filter_map(|minion| minion.master).collect();
        Ok((masters.into_iter().collect(), unsure))
    }

    pub(super) async fn allow_deletion(
        self: Arc<Self>,
        asked: Asked,
        _: AllowDeletion,
    ) -> Result<(), RemoteError> {
        Ok(self.dispatch.require_right_to_delete(&asked.who, None)?)
    }

    pub(super) async fn follow_deletions(
        self: Arc<Self>,
        _: FollowDeletions,
    ) -> Result<(), RemoteError> {
        Ok(self.events.follow_deletions().await?)
    }

    /// Only the job's owner may, or a user with full rights here and on each of its masters.
    pub async fn delete_job_data(
        &self,
        who: &Principal,
        jid: &Jid,
        owner: Option<&Owner>,
    ) -> Result<(), DispatchError> {
        let masters = match self.store.job(jid.as_str()).await? {
            Some(row) => self.masters_of(&row).await?,
            // The status outlives the job.
            None if self.store.is_shared() => self.store.status_masters_of(jid.as_str()).await?,
            None => Vec::new(),
        };
        let mut others = Vec::new();
        for master in masters {
            if self.is_another_master(&master).await {
                others.push(master);
            }
        }
        if !who.owns(owner) {
            for (master, answer) in
                others.iter().zip(self.ask_each(who, &others, &AllowDeletion).await)
            {
                answer.map_err(|error| error.of_master(master))?;
            }
        }
        self.dispatch.delete_job_data(who, jid, owner).await?;
        // A gateway that does not answer, or is not the one to, cleans its journal at its next sweep.
        let telling = others.iter().map(async |master| {
            if self.is_heard(master).await {
                let _ = self.relay.ask_internal(master, &FollowDeletions).await;
            }
        });
        join_all(telling).await;
        Ok(())
    }
}
