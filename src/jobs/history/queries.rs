//! Reads the history, as far as a user may see it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::jobs::outcome::NO_KEY;
use crate::jobs::{Job, JobError, Jobs};
use crate::model::{Counts, Jid, JobSpec, Outcome, Owner, Page, Target};
use crate::policy::{Outline, Scope, Viewer, Visibility};
use crate::store::{CancelRow, JobFilter, JobRow, MinionOutcome, StoreError};

const POLL: Duration = Duration::from_millis(200);
const SAVE_WAIT: Duration = Duration::from_secs(10);
/// How many jobs one request looks through for those that the user may see.
const MAX_SCANNED: usize = 2000;

pub(crate) struct JobSummary {
    pub jid: Jid,
    pub spec: JobSpec,
    pub owner: Option<Owner>,
    pub done: bool,
    pub warnings: Vec<String>,
    pub counts: Counts,
    pub arguments_hidden: bool,
    pub target_hidden: bool,
    pub data_deleted: bool,
    /// Set for someone else's job, which the user could have run.
    pub(super) outline: Option<Outline>,
    /// For a user who sees only some minions, those with their outcomes.
    pub(super) visible: Option<Vec<MinionOutcome>>,
    /// The requests to cancel it, by minion.
    pub(super) cancel: Vec<CancelRow>,
}

impl JobSummary {
    /// Whether returns are left out, or cut down to an outline of their states.
    pub fn hides_returns(&self) -> bool {
        self.outline.is_some()
    }

    /// Whether any argument is masked because its value is no longer stored.
    pub fn arguments_gone(&self) -> bool {
        self.spec.has_masked_arguments()
    }

    /// Whether this user may get the missing arguments and returns from Salt's job cache.
    pub(in crate::jobs) fn may_be_restored(&self) -> bool {
        !self.data_deleted && self.outline.is_none()
    }
}

/// Redacts the call's arguments and target. Returns whether each of the two changed.
fn outline_call(outline: &Outline, spec: &mut JobSpec) -> (bool, bool) {
    let arguments = spec.arguments();
    let call = &mut spec.call;
    call.arguments = outline.arguments(&call.function, &call.arguments);
    let target = outline.target(&call.target_type.as_deref().into(), &call.target);
    let target_hidden = target != call.target;
    call.target = target;
    (spec.arguments() != arguments, target_hidden)
}

async fn saved(live: Option<&Job>) {
    if let Some(job) = live {
        let _ = timeout(SAVE_WAIT, job.saved()).await;
    }
}

impl Jobs {
    /// The job as it is now; `None` if it is unknown or hidden from this user.
    pub async fn summary(
        self: &Arc<Self>,
        viewer: &Viewer,
        jid: &Jid,
    ) -> Result<Option<JobSummary>, JobError> {
        let live = self.resume_if_local(jid).await?;
        saved(live.as_deref()).await;
        let row = self.store.job(jid.as_str()).await?;
        // If the job has just ended, wait for its `done` event: a client that reads `done` here may
        // look for that event next.
        if row.as_ref().is_some_and(|row| row.done) {
            saved(live.as_deref()).await;
        }
        let Some(row) = row else { return Ok(None) };
        let mut job = self.summarize(viewer, row, true).await?;
        self.restore_all_arguments(job.as_mut_slice()).await;
        Ok(job)
    }

    /// Completes when the job is done. One that another gateway follows is polled.
    pub async fn until_done(&self, jid: &Jid, live: Option<&Job>) {
        if let Some(job) = live {
            return job.done().await;
        }
        while matches!(self.store.job(jid.as_str()).await, Ok(Some(row)) if !row.done) {
            tokio::time::sleep(POLL).await;
        }
    }

    async fn summarize(
        &self,
        viewer: &Viewer,
        row: JobRow,
        may_be_cancelled: bool,
    ) -> Result<Option<JobSummary>, StoreError> {
        let Some(jid) = Jid::parse(&row.jid) else { return Ok(None) };
        let mut spec = row.spec()?;
        let owner = row.owner();
        let call = |minions| spec.job_call(minions).map(Arc::new);
        // Try without the job's minions first: only rules with a target need them loaded.
        let mut seen = viewer.job(owner.as_ref(), call(Vec::new()).as_ref(), None).await;
        let mut outcomes = Vec::new();
        if seen == Visibility::Hidden {
            outcomes = self.store.outcomes(&row.jid).await?;
            let minions = outcomes.iter().map(|row| row.minion.clone()).collect();
            seen = viewer.job(owner.as_ref(), call(minions).as_ref(), None).await;
        }
        let outline = match seen {
            Visibility::Hidden => return Ok(None),
            Visibility::Whole => None,
            Visibility::Outline(outline) => Some(outline),
        };
        let cancel = match may_be_cancelled {
            true => self.store.cancel_requests(&row.jid).await?,
            false => Vec::new(),
        };
        let mut counts = Counts::new();
        let mut warnings = Vec::new();
        let mut visible = None;
        if let Some(Outline { scope: Scope::Minions(minions), .. }) = &outline {
            outcomes.retain(|row| minions.contains(&row.minion));
            for row in &outcomes {
                *counts.entry(row.outcome).or_default() += 1;
            }
            visible = Some(outcomes);
        } else {
            counts = self.store.counts(&row.jid).await?;
        }
        if outline.as_ref().is_none_or(Outline::shows_whole_fleet) {
            warnings = serde_json::from_str(&row.warnings_json).unwrap_or_default();
            warnings.splice(..0, self.cancel_warning(&jid, &cancel).await?);
        }
        let (arguments_hidden, target_hidden) = match &outline {
            Some(outline) => outline_call(outline, &mut spec),
            None => {
                let kind = spec.call.target_type.as_deref();
                (false, viewer.cut_barred_from_target(kind, &mut spec.call.target).await)
            }
        };
        Ok(Some(JobSummary {
            jid,
            spec,
            owner,
            done: row.done,
            warnings,
            counts,
            arguments_hidden,
            target_hidden,
            data_deleted: row.data_deleted,
            outline,
            visible,
            cancel,
        }))
    }

    /// Newest first. A page may be short, or empty, and still have a next one.
    pub async fn list(
        &self,
        viewer: &Viewer,
        filter: JobFilter,
        limit: usize,
    ) -> Result<Page<JobSummary>, StoreError> {
        let mut page = self.list_as_stored(viewer, filter, limit).await?;
        self.restore_all_arguments(&mut page.items).await;
        Ok(page)
    }

    async fn list_as_stored(
        &self,
        viewer: &Viewer,
        mut filter: JobFilter,
        limit: usize,
    ) -> Result<Page<JobSummary>, StoreError> {
        let mut items = Vec::new();
        let mut scanned = 0;
        loop {
            let rows = self.store.jobs(&filter, limit as u32 + 1).await?;
            let is_last = rows.len() <= limit;
            let cancelled = match rows.last().zip(rows.first()) {
                Some((oldest, newest)) => {
                    self.store.cancelled_jids(&oldest.jid, &newest.jid).await?
                }
                None => Vec::new(),
            };
            for row in rows {
                let is_cancelled = cancelled.contains(&row.jid);
                if items.len() == limit || scanned == MAX_SCANNED {
                    return Ok(Page { items, next: filter.before });
                }
                filter.before = Some(row.jid.clone());
                scanned += 1;
                // Filter again on the visible minions, or a match would reveal a hidden one.
                let fits = |MinionOutcome { minion, outcome }: &MinionOutcome| {
                    filter.minion.as_ref().is_none_or(|wanted| wanted == minion)
                        && filter.outcome.as_ref().is_none_or(|wanted| wanted == outcome)
                };
                items.extend(self.summarize(viewer, row, is_cancelled).await?.filter(|job| {
                    job.visible.as_ref().is_none_or(|visible| visible.iter().any(fits))
                }));
            }
            if is_last {
                return Ok(Page { items, next: None });
            }
        }
    }

    /// The minions visible to the user on which the job is running or may still run.
    pub async fn unfinished(&self, job: &JobSummary) -> Result<Vec<String>, StoreError> {
        let mut minions = self.may_still_run(&job.jid).await?;
        if let Some(visible) = &job.visible {
            minions.retain(|minion| visible.binary_search_by(|row| row.minion.cmp(minion)).is_ok());
        }
        Ok(minions)
    }

    pub(in crate::jobs) async fn may_still_run(
        &self,
        jid: &Jid,
    ) -> Result<Vec<String>, StoreError> {
        let unfinished = self.store.unfinished(jid.as_str()).await?.into_iter();
        Ok(unfinished.filter(|row| row.reason != NO_KEY).map(|row| row.minion).collect())
    }

    pub(in crate::jobs) async fn outcome_of(
        &self,
        jid: &Jid,
        minion: &str,
    ) -> Result<Option<Outcome>, StoreError> {
        if let Some(result) = self.live(jid.as_str()).and_then(|job| job.result(minion)) {
            return Ok(Some(result.outcome));
        }
        self.store.outcome(jid.as_str(), minion).await
    }

    /// The minions last known behind a syndic, or sharing a syndic's key, that may match the
    /// target.
    pub async fn known_behind_syndics(&self, target: &Target) -> Result<Vec<String>, JobError> {
        if !self.master.settings().order_masters {
            return Ok(Vec::new());
        }
        let mut known = self.syndics_with_minions().await;
        known.extend(self.store.behind_syndics().await?.into_iter().map(|row| row.minion));
        let target = target.clone();
        Ok(self.master.files(move |files| files.among(known).possible(target.matcher())).await??)
    }
}
