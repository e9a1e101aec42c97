//! Lists and counts the jobs of chosen masters, or of all. Each finds those that its own rules show.

use std::collections::BTreeSet;
use std::sync::Arc;

use saltgate_api::masters::MasterChoice;
use serde::{Deserialize, Serialize};

use super::{Masters, warning};
use crate::auth::{Principal, Rights};
use crate::background::boxed;
use crate::dispatch::DispatchError;
use crate::jobs::{Interval, JobSummary, OutcomeCounts, SeenSteps};
use crate::model::Page;
use crate::policy::Viewer;
use crate::relay::{Asked, ErrorKind, RemoteError, Request};
use crate::store::JobFilter;

/// Few, since a master's answer may list the minions of each.
const JUDGED_AT_ONCE: usize = 50;
const MAX_STEP_JOBS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct ListJobs {
    filter: JobFilter,
    limit: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Jids {
    /// Newest first.
    jids: Vec<String>,
    /// Set if the master has not looked at the jobs before this one.
    next: Option<String>,
}

impl Jids {
    fn of(page: Page<JobSummary>) -> Self {
        Self { jids: page.items.iter().map(|job| job.jid.to_string()).collect(), next: page.next }
    }
}

impl Request for ListJobs {
    const KIND: &'static str = "list_jobs";
    type Answer = Jids;
}

#[derive(Serialize, Deserialize)]
pub(super) struct CountOutcomes {
    filter: JobFilter,
    interval: Interval,
}

impl Request for CountOutcomes {
    const KIND: &'static str = "count_outcomes";
    type Answer = OutcomeCounts;
}

/// The newest jids, down to where every master has looked.
fn merge(lists: Vec<Jids>, limit: usize) -> Page<String> {
    let mut next = lists.iter().filter_map(|list| list.next.clone()).max();
    let jids: BTreeSet<_> = lists.into_iter().flat_map(|list| list.jids).collect();
    let is_covered = |jid: &String| next.as_ref().is_none_or(|next| jid >= next);
    let mut items: Vec<_> = jids.into_iter().rev().take_while(is_covered).collect();
    if items.len() > limit {
        items.truncate(limit);
        next = items.last().cloned();
    }
    Page { items, next }
}

impl Masters {
    pub(super) async fn list_own_jobs(
        self: Arc<Self>,
        asked: Asked,
        request: ListJobs,
    ) -> Result<Jids, RemoteError> {
        self.jids_of(self.own_name(), &self.policy.viewer(&asked.who), &request).await
    }

    async fn jids_of(
        &self,
        master: &str,
        viewer: &Viewer,
        request: &ListJobs,
    ) -> Result<Jids, RemoteError> {
        let filter = JobFilter { master: Some(master.into()), ..request.filter.clone() };
        Ok(Jids::of(self.jobs.list_as_stored(viewer, filter, request.limit).await?))
    }

    /// Sees only the user's own jobs, which no master hides.
    fn viewer_as_owner(&self, who: &Principal) -> Viewer {
        let mut owner = who.clone();
        owner.rights = Rights::Rules { rules: Vec::new(), kept: false };
        self.policy.viewer(&owner)
    }

    /// Whether the error only says that another master shows this user none of its jobs.
    fn shows_nothing(&self, master: &str, error: &RemoteError) -> bool {
        master != self.own_name() && error.kind == ErrorKind::Forbidden
    }

    /// The whole history, for a request without `masters`. Each master searches its own jobs, since
    /// a filter or a cursor applied by this master's rules would reveal what that one hides.
    pub async fn list_history(
        &self,
        who: &Principal,
        filter: JobFilter,
        limit: usize,
    ) -> Result<(Page<JobSummary>, Vec<String>), DispatchError> {
        boxed(async move {
            if self.registry.has_several() {
                return self.list_on(who, None, filter, limit).await;
            }
            Ok((self.jobs.list(&self.policy.viewer(who), filter, limit).await?, Vec::new()))
        })
        .await
    }

    /// An orchestration's steps, with the jobs that their own master shows to the user.
    pub async fn steps(
        &self,
        who: &Principal,
        job: &mut JobSummary,
    ) -> Result<SeenSteps, DispatchError> {
        let filter = JobFilter { parent: Some(job.jid.to_string()), ..JobFilter::default() };
        let children = boxed(self.list_history(who, filter, MAX_STEP_JOBS));
        self.jobs.steps(job, children).await
    }

    /// Newest first, with a warning for each master whose jobs are missing.
    pub async fn list(
        &self,
        who: &Principal,
        choice: &MasterChoice,
        filter: JobFilter,
        limit: usize,
    ) -> Result<(Page<JobSummary>, Vec<String>), DispatchError> {
        boxed(self.list_on(who, Some(choice), filter, limit)).await
    }

    /// Without a choice it asks all masters, and adds the user's own jobs and those of no master.
    async fn list_on(
        &self,
        who: &Principal,
        choice: Option<&MasterChoice>,
        filter: JobFilter,
        limit: usize,
    ) -> Result<(Page<JobSummary>, Vec<String>), DispatchError> {
        let all = MasterChoice::All;
        let masters = self.choose(choice.unwrap_or(&all)).await?;
        if !self.store.is_shared() {
            return Ok((
                self.jobs.list(&self.policy.viewer(who), filter, limit).await?,
                Vec::new(),
            ));
        }
        let mut lists = Vec::new();
        let mut warnings = BTreeSet::new();
        let mut note = |master: &str, error| {
            warnings.insert(warning(master, error, "Its jobs may be missing from this list."));
        };
        let request = ListJobs { filter, limit };
        for (master, answer) in masters.iter().zip(self.ask_each(who, &masters, &request).await) {
            let error = match answer {
                Ok(list) => {
                    lists.push(list);
                    continue;
                }
                Err(error) if choice.is_none() && self.shows_nothing(master, &error) => continue,
                Err(error) => error,
            };
            // Only candidates: each is judged below, by that master's data and not by this one's.
            if !error.kind.is_refusal()
                && let Some(stored) = self.stored_rules(who, master).await
            {
                lists.push(self.jids_of(master, &stored.viewer, &request).await?);
            }
            note(master, error);
        }
        if choice.is_none() {
            // The page ends where a master has stopped looking, so older jobs need no search.
            let end = lists.iter().filter_map(|list| list.next.clone()).max();
            let filter = JobFilter { from: end.max(request.filter.from.clone()), ..request.filter };
            let of_none = JobFilter { of_no_master: true, ..filter.clone() };
            let (viewer, owner) = (self.policy.viewer(who), self.viewer_as_owner(who));
            lists.push(Jids::of(self.jobs.list_as_stored(&viewer, of_none, limit).await?));
            lists.push(Jids::of(self.jobs.list_as_stored(&owner, filter, limit).await?));
        }
        let Page { items: jids, next } = merge(lists, limit);
        let mut items = Vec::new();
        for jids in jids.chunks(JUDGED_AT_ONCE) {
            for judged in self.judge(who, self.store.jobs_by_jid(jids).await?).await? {
                items.extend(judged.job);
                let silent = judged.silent.into_iter().filter(|(name, _)| masters.contains(name));
                silent.for_each(|(master, error)| note(&master, error));
            }
        }
        self.jobs.complete_calls(&mut items).await?;
        Ok((Page { items, next }, warnings.into_iter().collect()))
    }

    pub(super) async fn count_own_outcomes(
        self: Arc<Self>,
        asked: Asked,
        CountOutcomes { filter, interval }: CountOutcomes,
    ) -> Result<OutcomeCounts, RemoteError> {
        let master = self.store.is_shared().then(|| self.own_name().into());
        let viewer = self.policy.viewer(&asked.who);
        Ok(self.jobs.count_outcomes(&viewer, JobFilter { master, ..filter }, interval).await?)
    }

    pub async fn count_outcomes(
        &self,
        who: &Principal,
        choice: &MasterChoice,
        filter: JobFilter,
        interval: Interval,
    ) -> Result<OutcomeCounts, RemoteError> {
        let masters = self.choose(choice).await?;
        let answers = self.ask_each(who, &masters, &CountOutcomes { filter, interval }).await;
        let mut sum = OutcomeCounts::default();
        for (master, answer) in masters.iter().zip(answers) {
            match answer {
                Ok(counts) => sum.add(counts),
                Err(error) => {
                    sum.warnings.push(warning(master, error, "Its results are not counted."))
                }
            }
        }
        Ok(sum)
    }

    /// Counts the whole history, for a request without `masters`.
    pub async fn count_history(
        &self,
        who: &Principal,
        filter: JobFilter,
        interval: Interval,
    ) -> Result<OutcomeCounts, DispatchError> {
        boxed(async move {
            let viewer = self.policy.viewer(who);
            if !self.registry.has_several() {
                return Ok(self.jobs.count_outcomes(&viewer, filter, interval).await?);
            }
            let of_none = JobFilter { of_no_master: true, ..filter.clone() };
            let mut sum = self.jobs.count_outcomes(&viewer, of_none, interval).await?;
            let masters = self.choose(&MasterChoice::All).await?;
            let request = CountOutcomes { filter: filter.clone(), interval };
            let answers = self.ask_each(who, &masters, &request).await;
            for (master, answer) in masters.iter().zip(answers) {
                let error = match answer {
                    Ok(counts) => {
                        sum.add(counts);
                        continue;
                    }
                    Err(error) => error,
                };
                let stored = match error.kind.is_refusal() {
                    true => None,
                    false => self.stored_rules(who, master).await,
                };
                // Narrower rules may need that master's grains.
                let stored = stored.map(|view| view.viewer).filter(|it| it.sees_every_job());
                if stored.is_none() && !self.shows_nothing(master, &error) {
                    sum.warnings.push(warning(
                        master,
                        error,
                        "Only your own jobs there are counted.",
                    ));
                }
                let viewer = stored.unwrap_or_else(|| self.viewer_as_owner(who));
                let filter = JobFilter { master: Some(master.clone()), ..filter.clone() };
                sum.add(self.jobs.count_outcomes(&viewer, filter, interval).await?);
            }
            Ok(sum)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_where_one_master_has_stopped_looking() {
        let list = |jids: &str, next: Option<&str>| Jids {
            jids: jids.chars().map(String::from).collect(),
            next: next.map(String::from),
        };
        let merged = |lists, limit| {
            let Page { items, next } = merge(lists, limit);
            (items.concat(), next.unwrap_or_default())
        };
        assert_eq!(merged(vec![list("95", None), list("952", None)], 3), ("952".into(), "".into()));
        assert_eq!(merged(vec![list("95", None), list("82", None)], 3), ("985".into(), "5".into()));
        assert_eq!(
            merged(vec![list("9", Some("7")), list("82", None)], 3),
            ("98".into(), "7".into())
        );
    }
}
