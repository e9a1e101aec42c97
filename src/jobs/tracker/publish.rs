//! Sends an approved job, at most once.

use std::io;
use std::sync::Arc;

use super::follow::Plan;
use super::probe;
use crate::background::boxed;
use crate::jobs::{Job, Jobs};
use crate::model::{Jid, JobSpec, Target, TargetError};
use crate::policy::{Approved, Publication};
use crate::python;
use crate::salt::{CommandError, MasterFiles, Publish, Published, RequestError};
use crate::share::{NoRoom, Part};
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum JobError {
    #[error("the jid {0} is already in use")]
    JidTaken(Jid),
    /// The job may have gone out, or may yet; it is never sent again.
    #[error("job {jid} was sent and may still run, but {reason}")]
    Unconfirmed { jid: Jid, reason: String },
    #[error("this user has taken its share of the jobs that may run at once")]
    ShareTaken,
    #[error("the gateway follows as many running jobs as it can")]
    Full,
    #[error(transparent)]
    Master(CommandError),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("the master's files cannot be read: {0}")]
    Files(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<NoRoom> for JobError {
    fn from(no_room: NoRoom) -> Self {
        match no_room {
            NoRoom::ShareTaken => Self::ShareTaken,
            NoRoom::Full => Self::Full,
        }
    }
}

/// All that a publish needs of the master's files, read in one turn on a blocking thread.
struct Lookup {
    is_jid_taken: bool,
    undecided: io::Result<Vec<String>>,
    /// Whom the target reaches, if the files can say.
    reached: Option<Vec<String>>,
}

impl Lookup {
    fn read(files: &MasterFiles, jid: &Jid, target: Option<Target>) -> Self {
        let target = target.as_ref();
        Self {
            is_jid_taken: files.has_job_folder(jid.as_str()),
            undecided: target.map_or(Ok(Vec::new()), |target| probe::undecided(files, target)),
            reached: target.and_then(|target| reached_by(files, target)),
        }
    }
}

fn reached_by(files: &MasterFiles, target: &Target) -> Option<Vec<String>> {
    if !target.matcher().reads_ids_only() && files.external_cache().is_some() {
        return None;
    }
    let accepted = files.keys().ok()?.accepted_for(target.matcher()).ok()?;
    files.among(accepted).possible(target.matcher()).ok()
}

impl Jobs {
    /// Publishes the job and follows it; `None` if it reaches nobody, so that nothing was sent.
    pub async fn start(
        self: &Arc<Self>,
        job: Approved<Publication>,
    ) -> Result<Option<Arc<Job>>, JobError> {
        let place = self.place_for(&job.owner().name)?;
        self.start_in(place, job).await
    }

    pub(super) async fn start_in(
        self: &Arc<Self>,
        place: Part,
        job: Approved<Publication>,
    ) -> Result<Option<Arc<Job>>, JobError> {
        boxed(async move {
            let jobs = Arc::clone(self);
            let jid = job.call.jid.clone().unwrap_or_else(Jid::generate);
            let own_jid = jid.clone();
            // In a task of its own, so that a caller who hangs up leaves nothing half done.
            let sending =
                self.tasks.spawn(async move { jobs.claim_and_send(own_jid, job, place).await });
            let reason = "the gateway failed while sending it".into();
            sending.await.unwrap_or(Err(JobError::Unconfirmed { jid, reason }))
        })
        .await
    }

    /// Refuses a jid that Salt's job cache already knows: its results would become the caller's.
    pub async fn check_chosen_jid(&self, jid: &Jid) -> Result<(), JobError> {
        let chosen = jid.clone();
        if self.master.is_in_external_job_cache(jid).await.map_err(io::Error::other)?
            || self.master.files(move |files| files.has_job_folder(chosen.as_str())).await?
        {
            return Err(JobError::JidTaken(jid.clone()));
        }
        Ok(())
    }

    async fn claim_and_send(
        self: &Arc<Self>,
        jid: Jid,
        job: Approved<Publication>,
        place: Part,
    ) -> Result<Option<Arc<Job>>, JobError> {
        self.master.joined().await.map_err(|error| JobError::Master(error.into()))?;
        let new_jid = jid.clone();
        let target = job.target.clone();
        let lookup = self.master.files(move |files| Lookup::read(files, &new_jid, target)).await?;
        if job.is_part() {
            // The gateway that took the request has claimed the jid, and stored the job.
            if lookup.is_jid_taken || self.live(jid.as_str()).is_some() {
                return Err(JobError::JidTaken(jid));
            }
            self.owners.remember(jid.as_str(), job.started_by());
            return self.send(&jid, job, lookup, place).await;
        }
        // The history outlasts the job cache, and a job that others started has no owner yet.
        let is_known = lookup.is_jid_taken
            || self.live(jid.as_str()).is_some()
            || (job.call.jid.is_some() && self.store.job(jid.as_str()).await?.is_some());
        if is_known || !self.claim_jid(&jid, &job.started_by()).await? {
            return Err(JobError::JidTaken(jid));
        }
        let sent = self.send(&jid, job, lookup, place).await;
        if !matches!(sent, Ok(Some(_)) | Err(JobError::Unconfirmed { .. })) {
            self.owners.release(&jid).await;
        }
        sent
    }

    async fn send(
        self: &Arc<Self>,
        jid: &Jid,
        job: Approved<Publication>,
        lookup: Lookup,
        place: Part,
    ) -> Result<Option<Arc<Job>>, JobError> {
        let Some(target) = job.target.clone() else { return Ok(None) };
        let mut undecided = lookup.undecided?;
        undecided.retain(|minion| job.may_reach(minion));
        let mut reached = lookup.reached;
        if let Some(minions) = &mut reached {
            minions.retain(|minion| job.may_reach(minion));
        }
        self.audit.record(job.audit_entry().job(&job.call).with_jid(jid).reaching(reached)).await?;
        if let Some(run) = &job.call.task {
            self.store.add_job_task(jid.as_str(), run).await?;
        }
        if job.is_part() && !self.store.begin_part(jid.as_str(), job.confined_call()).await? {
            return Err(StoreError::PastDeadline.into());
        }
        job.mark_sending(Some(jid)).await?;
        let mut plan = Plan::new(
            &self.master.settings(),
            Some(target),
            job.call.timeout,
            job.call.gather_timeout,
        );
        plan.is_authorized_behind_syndics = job.auth_list.is_some();
        let listening = self
            .listen(Job::new(jid.clone(), Some(JobSpec::of_call(&job.call, &job.owner().name))))
            .holding(place);
        listening.job.set_has_waiter(true);
        if let Some(warning) = &job.warning {
            listening.job.warn(warning.clone());
        }
        let mut published = self.publish(jid, &job, &plan).await;
        if matches!(published, Ok(None)) {
            // The master expected no minion and sent nothing. But minions for which it has no data
            // may match, so ask them, and publish again.
            let matching = self.ask_who_matches(&plan, undecided).await;
            job.check_deadline()?;
            published = self.publish(jid, &job.confirmed_by(&matching)?, &plan).await;
        } else {
            plan.undecided = Some(undecided);
        }
        let mut forecast = match (published, listening.job.take_seen_published()) {
            // The bus can show that a job went out, though the master's reply was lost.
            (Ok(Some(forecast)), _) | (Err(JobError::Unconfirmed { .. }), Some(forecast)) => {
                forecast
            }
            (Err(error @ JobError::Unconfirmed { .. }), None) => {
                listening
                    .job
                    .give_up(format!("Nothing shows that the master published it: {error}."));
                self.tasks.spawn(Arc::clone(self).record(listening));
                return Err(error);
            }
            (not_sent, _) => return not_sent.map(|_| None),
        };
        forecast.missing.extend(job.missing.iter().cloned());
        tracing::info!(%jid, user = job.owner().name, function = &*python::text(&job.call.work.to_wire().0), minions = forecast.minions.len(), "job published");
        Ok(Some(self.follow(listening, plan, forecast)))
    }

    async fn publish(
        &self,
        jid: &Jid,
        job: &Approved<Publication>,
        plan: &Plan,
    ) -> Result<Option<Published>, JobError> {
        let Some(target) = &job.target else { return Ok(None) };
        let mut kwargs = job.call.options.clone();
        kwargs.extend(job.auth_list.clone().map(|rules| ("auth_list".to_owned(), rules.into())));
        let publish = Publish {
            jid,
            target,
            work: &job.call.work,
            returners: &job.call.returners,
            kwargs,
            timeout: plan.timeout,
        };
        self.master.publish(publish, job.sender()).await.map_err(|error| match error {
            CommandError::Request(RequestError::NoReply(reason)) => {
                JobError::Unconfirmed { jid: jid.clone(), reason }
            }
            other => JobError::Master(other),
        })
    }
}
