//! Reads a job at any gateway. Each master's gateway decides what others see of that master's part.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use saltgate_api::masters::{ListPartState, MasterChoice};
use serde::{Deserialize, Serialize};

use super::{Masters, warning};
use crate::auth::Principal;
use crate::background::boxed;
use crate::dispatch::DispatchError;
use crate::jobs::{Job, JobSummary, PartView, PartViews};
use crate::model::Jid;
use crate::registry::MasterView;
use crate::relay::{Asked, RemoteError, Request};
use crate::store::{JobRow, StoreError};

#[derive(Serialize, Deserialize)]
pub(super) struct ViewJobs {
    jids: Vec<String>,
}

impl Request for ViewJobs {
    const KIND: &'static str = "view_jobs";
    const TIME_LIMIT: Duration = Duration::from_secs(10);
    /// By jid.
    type Answer = HashMap<String, PartView>;
}

/// A job as far as the masters that answered show it.
pub(super) struct Judged {
    pub job: Option<JobSummary>,
    /// The masters that did not say what they show.
    pub silent: Vec<(String, RemoteError)>,
}

impl Masters {
    pub(super) async fn view_jobs(
        self: Arc<Self>,
        asked: Asked,
        request: ViewJobs,
    ) -> Result<HashMap<String, PartView>, RemoteError> {
        let viewer = self.policy.viewer(&asked.who);
        let mut views = HashMap::new();
        for jid in request.jids {
            if let Some(row) = self.store.job(&jid).await? {
                views.insert(jid, self.jobs.own_view(&viewer, &row).await?);
            }
        }
        Ok(views)
    }

    /// The masters whose rules say who sees the job. Empty for an ordinary job of this master.
    pub(super) async fn masters_of(&self, row: &JobRow) -> Result<Vec<String>, StoreError> {
        let mut names = Vec::new();
        if row.has_parts {
            let parts = self.store.parts(&row.jid).await?.into_iter();
            names.extend(parts.filter(|part| part.may_have_results()).map(|part| part.master));
            if names.is_empty() {
                names.extend(row.master.clone());
            }
        } else if let Some((master, jid)) = row.master.as_ref().zip(Jid::parse(&row.jid))
            && self.store.is_shared()
            && self.is_another_master(master).await
            && self.jobs.is_of_another_master(&jid).await
        {
            names.push(master.clone());
        }
        Ok(names)
    }

    /// The user's rights on a master that does not answer, by the rules that it last stored. `None`
    /// if those do not tell, as where they need its minions' grains.
    pub(super) async fn stored_rules(&self, who: &Principal, master: &str) -> Option<MasterView> {
        let choice = MasterChoice::Named(vec![master.into()]);
        let mut views = self.registry.views(who, &choice, None).await.ok()?;
        let is_complete = views.parts.iter().all(|part| part.state != ListPartState::Missing);
        views.masters.pop().filter(|_| is_complete)
    }

    async fn views_by_stored_rules(
        &self,
        who: &Principal,
        master: &str,
        rows: &[JobRow],
    ) -> Option<HashMap<String, PartView>> {
        let MasterView { viewer, data, .. } = self.stored_rules(who, master).await?;
        let mut views = HashMap::new();
        for row in rows {
            let view = self.jobs.view_on(master, &viewer, &data, row).await.ok()?;
            views.insert(row.jid.clone(), view);
        }
        Some(views)
    }

    /// Asks each master once about all of these jobs.
    pub(super) async fn judge(
        &self,
        who: &Principal,
        rows: Vec<JobRow>,
    ) -> Result<Vec<Judged>, DispatchError> {
        boxed(async move {
            let mut jids_by_master = BTreeMap::<String, Vec<String>>::new();
            // An owner sees the whole job on every master, so theirs is read even while those are down.
            for row in rows.iter().filter(|row| !who.owns(row.owner().as_ref())) {
                for master in self.masters_of(row).await? {
                    jids_by_master.entry(master).or_default().push(row.jid.clone());
                }
            }
            let asking = jids_by_master.iter().map(async |(master, jids)| {
                let decider =
                    if self.is_another_master(master).await { master } else { self.own_name() };
                match self.ask(who, decider, &ViewJobs { jids: jids.clone() }).await {
                    Err(error) if !error.kind.is_refusal() => {
                        self.views_by_stored_rules(who, master, &rows).await.ok_or(error)
                    }
                    answer => answer,
                }
            });
            let mut answers = join_all(asking).await;
            let viewer = self.policy.viewer(who);
            let mut judged = Vec::new();
            for row in rows {
                let mut views = PartViews::new();
                let mut silent = Vec::new();
                let asked = jids_by_master.iter().zip(&mut answers);
                for ((master, _), answer) in asked.filter(|((_, jids), _)| jids.contains(&row.jid))
                {
                    let view = answer.as_mut().ok().and_then(|views| views.remove(&row.jid));
                    views.insert(master.clone(), view.unwrap_or(PartView::Hidden));
                    let error = answer.as_ref().err().filter(|error| !error.kind.is_refusal());
                    silent.extend(error.map(|error| (master.clone(), error.clone())));
                }
                let mut job = match views.is_empty() {
                    true => self.jobs.summary_of(&viewer, row).await?,
                    false => self.jobs.summary_by_views(&viewer, row, &views).await?,
                };
                if let Some(job) = &mut job {
                    self.add_warnings(job, &silent).await;
                }
                judged.push(Judged { job, silent });
            }
            Ok(judged)
        })
        .await
    }

    async fn add_warnings(&self, job: &mut JobSummary, silent: &[(String, RemoteError)]) {
        for (master, error) in silent {
            let consequence = "It decides who sees its results, so they are left out.";
            job.warnings.push(warning(master, error.clone(), consequence));
            job.ok = job.ok.map(|_| false);
        }
        for part in job.masters.iter().filter(|part| !part.done) {
            if self.is_another_master(&part.master).await && !self.is_heard(&part.master).await {
                job.warnings.push(format!(
                    "No gateway of the master {} has been heard lately. Its minions' results are stored once one is back.",
                    part.master
                ));
            }
        }
    }

    /// Fails if the job is hidden only because a master does not answer.
    pub(super) async fn judge_one(
        &self,
        who: &Principal,
        jid: &Jid,
    ) -> Result<Judged, DispatchError> {
        let unknown = || Judged { job: None, silent: Vec::new() };
        let Some(row) = self.jobs.current_row(jid).await? else { return Ok(unknown()) };
        let judged = self.judge(who, vec![row.clone()]).await?.pop().unwrap_or_else(unknown);
        // Only a user to whom this gateway lists the job learns that it exists.
        if let (None, Some((master, error))) = (&judged.job, judged.silent.first())
            && self.jobs.summary_of(&self.policy.viewer(who), row).await?.is_some()
        {
            let error = error.clone().of_master(master);
            return Err(
                RemoteError::unavailable(format!("{error}; it decides who sees this job")).into()
            );
        }
        Ok(judged)
    }

    /// The job with masks in place of secret arguments; `None` if it is unknown or hidden.
    pub async fn summary_as_stored(
        &self,
        who: &Principal,
        jid: &Jid,
    ) -> Result<Option<JobSummary>, DispatchError> {
        Ok(self.judge_one(who, jid).await?.job)
    }

    /// The job with the secret arguments that a master's job cache still has.
    pub async fn summary(
        &self,
        who: &Principal,
        jid: &Jid,
    ) -> Result<Option<JobSummary>, DispatchError> {
        let mut job = self.summary_as_stored(who, jid).await?;
        if let Some(job) = &mut job {
            self.complete_call(who, job).await?;
        }
        Ok(job)
    }

    /// Completes when the job is done on all its masters.
    pub async fn until_done(&self, job: &JobSummary, live: Option<&Job>) {
        self.jobs.until_done(&job.jid, live.filter(|_| !job.has_parts)).await
    }
}
