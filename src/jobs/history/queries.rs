//! Reads the history, as far as a user may see it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::jobs::outcome::NO_KEY;
use crate::jobs::{Job, JobError, Jobs};
use crate::model::{Counts, Jid, JobSpec, Outcome, Owner, Source, Target, is_job_ok};
use crate::policy::{Coverage, JobAccess, Outline, Scope, Viewer, Visibility};
use crate::store::{CancelRow, JobRow, MinionOutcome, StoreError};

const POLL: Duration = Duration::from_millis(200);
const SAVE_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct JobSummary {
    pub jid: Jid,
    pub spec: JobSpec,
    pub owner: Option<Owner>,
    pub done: bool,
    /// `None` until it is done. It covers the minions in `counts`, and no others.
    pub ok: Option<bool>,
    pub source: Source,
    pub parent: Option<String>,
    pub parent_guessed: bool,
    /// `None` also in an outline, since the user may not read that rollout.
    pub rollout: Option<String>,
    pub is_check: bool,
    pub(in crate::jobs) parent_step: Option<String>,
    pub master: Option<String>,
    /// False also if that is hidden from the user.
    pub dry_run: bool,
    /// Whether its results show their progress to this user.
    pub(in crate::jobs) shows_progress: bool,
    pub warnings: Vec<String>,
    pub counts: Counts,
    pub arguments_hidden: bool,
    pub target_hidden: bool,
    pub data_deleted: bool,
    /// Set for someone else's job, which the user could have run.
    pub(super) outline: Option<Outline>,
    /// For a user who sees only some minions, those with their outcomes. Empty in a listing.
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

/// A stored job that the user sees, or may see once its minions are judged.
pub(super) struct SeenJob {
    pub row: JobRow,
    jid: Jid,
    pub spec: JobSpec,
    /// Set until the minions are judged, for a user who could have run it only on some.
    pub coverage: Option<Coverage>,
    outline: Option<Outline>,
    visible: Option<Vec<MinionOutcome>>,
    pub counts: Option<Counts>,
}

impl SeenJob {
    /// `None` if its call already hides it.
    pub fn of(viewer: &Viewer, row: JobRow) -> Result<Option<Self>, StoreError> {
        let Some(jid) = Jid::parse(&row.jid) else { return Ok(None) };
        let spec = row.spec()?;
        let access = viewer.job_access(row.owner().as_ref(), spec.job_call(Vec::new()).as_ref());
        let (outline, coverage) = match access {
            JobAccess::Decided(Visibility::Hidden) => return Ok(None),
            JobAccess::Decided(Visibility::Whole) => (None, None),
            JobAccess::Decided(Visibility::Outline(outline)) => (Some(outline), None),
            JobAccess::ByMinion { coverage, shows_states } => {
                let scope = Scope::Minions(HashSet::new());
                (Some(Outline { scope, shows_states }), Some(coverage))
            }
        };
        let visible = coverage.as_ref().map(|_| Vec::new());
        Ok(Some(Self { row, jid, spec, coverage, outline, visible, counts: None }))
    }

    pub fn is_outlined(&self) -> bool {
        self.outline.is_some()
    }

    /// Whether it runs states, and the user may not know what they did or were asked to do.
    pub fn hides_states(&self) -> bool {
        self.outline.as_ref().is_some_and(|it| !it.shows_states) && self.spec.is_state_run()
    }

    /// With the minions that may be named to the user, and all that they see by outcome.
    pub fn on_minions(mut self, named: HashSet<String>, seen: &[(Outcome, Vec<&str>)]) -> Self {
        if let Some(outline) = &mut self.outline {
            outline.scope = Scope::Minions(named);
        }
        let mut counts = Counts::new();
        for (outcome, ids) in seen.iter().filter(|(_, ids)| !ids.is_empty()) {
            *counts.entry(*outcome).or_default() += ids.len() as u64;
        }
        Self { coverage: None, counts: Some(counts), ..self }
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
        let mut job = self.summary_as_stored(viewer, jid).await?;
        self.complete_calls(job.as_mut_slice()).await?;
        Ok(job)
    }

    /// [`Self::summary`] for a caller who shows no arguments, so that secret ones stay masked.
    pub async fn summary_as_stored(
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
        let Some(job) = SeenJob::of(viewer, row)? else { return Ok(None) };
        let Some(job) = self.judge_minions(viewer, job).await? else { return Ok(None) };
        Ok(Some(self.summarize(viewer, job, true).await?))
    }

    /// `None` if the user sees none of the job's minions.
    async fn judge_minions(
        &self,
        viewer: &Viewer,
        job: SeenJob,
    ) -> Result<Option<SeenJob>, JobError> {
        let Some(coverage) = job.coverage.clone() else { return Ok(Some(job)) };
        let groups = self.store.outcome_groups(&[&job.row.jid]).await?;
        let judging = viewer.judge(Instant::now(), move |viewer, data| {
            let mut seen = Vec::new();
            let mut visible = Vec::new();
            for group in groups.values().flatten() {
                let outcome = group.outcome;
                let ids = viewer.covered(&coverage, data, &Vec::from_iter(group.minions()))?;
                visible
                    .extend(ids.iter().map(|id| MinionOutcome { minion: (*id).into(), outcome }));
                seen.push((outcome, ids));
            }
            visible.sort_unstable_by(|one, other| one.minion.cmp(&other.minion));
            let job = job.on_minions(visible.iter().map(|it| it.minion.clone()).collect(), &seen);
            Ok((!visible.is_empty()).then_some(SeenJob { visible: Some(visible), ..job }))
        });
        Ok(judging.await?)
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

    pub(super) async fn summarize(
        &self,
        viewer: &Viewer,
        job: SeenJob,
        may_be_cancelled: bool,
    ) -> Result<JobSummary, StoreError> {
        let hides_states = job.hides_states();
        let SeenJob { row, jid, mut spec, outline, visible, counts, .. } = job;
        let owner = row.owner();
        let cancel = match may_be_cancelled {
            true => self.store.cancel_requests(&row.jid).await?,
            false => Vec::new(),
        };
        let counts = match counts {
            Some(counts) => counts,
            None => self.store.counts(&row.jid).await?,
        };
        let mut warnings: Vec<_> = serde_json::from_str(&row.warnings_json).unwrap_or_default();
        // A missing syndic counts for every user, since it may hide any of their minions.
        let ok = row.done.then(|| is_job_ok(&counts, &warnings));
        if outline.as_ref().is_none_or(Outline::shows_whole_fleet) {
            warnings.splice(..0, self.cancel_warning(&jid, &cancel).await?);
        } else {
            warnings.clear();
        }
        let shows_progress = !hides_states && spec.asks_for_progress();
        let (arguments_hidden, target_hidden) = match &outline {
            Some(outline) => outline_call(outline, &mut spec),
            None => {
                let kind = spec.call.target_type.as_deref();
                (false, viewer.cut_barred_from_target(kind, &mut spec.call.target).await)
            }
        };
        Ok(JobSummary {
            jid,
            spec,
            owner,
            done: row.done,
            ok,
            source: row.source,
            rollout: row.rollout.filter(|_| outline.is_none()),
            is_check: row.is_check,
            parent: row.parent,
            parent_guessed: row.parent_guessed,
            parent_step: row.parent_step,
            master: row.master,
            dry_run: row.dry_run && !hides_states,
            shows_progress,
            warnings,
            counts,
            arguments_hidden,
            target_hidden,
            data_deleted: row.data_deleted,
            outline,
            visible,
            cancel,
        })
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
        let (announced, is_shared) = (self.store.behind_syndics().await?, self.store.is_shared());
        let target = target.clone();
        let matching = self.master.files(move |files| {
            // A shared database also has the syndics of other masters.
            let own = announced.into_iter();
            let own = own.filter(|row| !(is_shared && files.lacks_accepted_key(&row.syndic)));
            known.extend(own.map(|row| row.minion));
            files.among(known).possible(target.matcher())
        });
        Ok(matching.await??)
    }
}
