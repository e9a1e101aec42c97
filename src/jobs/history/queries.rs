//! Reads the history, as far as a user may see it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::background::boxed;
use crate::jobs::outcome::NO_KEY;
use crate::jobs::{Job, JobError, Jobs};
use crate::model::{
    Counts, Jid, JobPart, JobSpec, Outcome, Owner, PartState, Source, Target, is_job_ok,
};
use crate::policy::{Coverage, JobAccess, Outline, Scope, Viewer, Visibility};
use crate::store::{
    CancelRow, JobRow, MinionOutcome, ResultRow, StoreError, Subject, UnfinishedMinion, minion_of,
};

const FIRST_POLL: Duration = Duration::from_millis(20);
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
    /// Whether it is a job on minions that was started with `masters`, and not for this master alone.
    pub has_parts: bool,
    /// Its parts, or else its one master. Empty unless the database is shared.
    pub masters: Vec<JobPart>,
    /// False also if that is hidden from the user.
    pub dry_run: bool,
    /// Whether its results show their progress to this user.
    pub shows_progress: bool,
    pub warnings: Vec<String>,
    pub counts: Counts,
    pub arguments_hidden: bool,
    pub target_hidden: bool,
    pub data_deleted: bool,
    /// Set for someone else's job, which the user could have run.
    pub(super) outline: Option<Outline>,
    /// For a job with parts, the outline of each master that shows no more. It then takes the place
    /// of `outline` for results.
    pub(super) outlines_by_master: Option<HashMap<String, Outline>>,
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

    /// The outline for the results of this master. `None` if the user sees them whole.
    pub fn outline_of(&self, master: Option<&str>) -> Option<&Outline> {
        match self.outlines_by_master.as_ref().zip(master) {
            Some((outlines, master)) => outlines.get(master),
            None => self.outline.as_ref(),
        }
    }

    /// Whether the user sees the result with this key.
    pub fn shows(&self, key: &str) -> bool {
        let is_in = |all: &Vec<MinionOutcome>| all.binary_search_by(|it| (*it.minion).cmp(key));
        self.visible.as_ref().is_none_or(|visible| is_in(visible).is_ok())
    }

    pub fn shows_progress_of(&self, master: Option<&str>) -> bool {
        self.shows_progress && self.outline_of(master).is_none_or(|outline| outline.shows_states)
    }

    /// Whether any argument is masked because its value is no longer stored.
    pub fn arguments_gone(&self) -> bool {
        self.spec.has_masked_arguments()
    }

    /// Whether this user may get the missing arguments and returns from Salt's job cache.
    pub fn may_be_restored(&self) -> bool {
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
    pub visible: Option<Vec<MinionOutcome>>,
    pub counts: Option<Counts>,
}

impl SeenJob {
    /// A job on all of its minions. `None` if its jid is none.
    pub fn new(row: JobRow, outline: Option<Outline>) -> Result<Option<Self>, StoreError> {
        let Some(jid) = Jid::parse(&row.jid) else { return Ok(None) };
        let spec = row.spec()?;
        Ok(Some(Self { row, jid, spec, coverage: None, outline, visible: None, counts: None }))
    }

    /// `None` if its call already hides it.
    pub fn of(viewer: &Viewer, row: JobRow) -> Result<Option<Self>, StoreError> {
        let Some(job) = Self::new(row, None)? else { return Ok(None) };
        let call = job.spec.job_call(Vec::new());
        let access = viewer.job_access(job.row.owner().as_ref(), call.as_ref());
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
        Ok(Some(Self { coverage, outline, visible, ..job }))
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
    /// The job by this master's rules alone; `None` if it is unknown or hidden from this user.
    #[cfg(test)]
    pub async fn summary(
        self: &Arc<Self>,
        viewer: &Viewer,
        jid: &Jid,
    ) -> Result<Option<JobSummary>, JobError> {
        let Some(row) = self.current_row(jid).await? else { return Ok(None) };
        let mut job = self.summary_of(viewer, row).await?;
        self.complete_calls(job.as_mut_slice()).await?;
        Ok(job)
    }

    /// The job's row, with all that this gateway has heard of it.
    pub async fn current_row(self: &Arc<Self>, jid: &Jid) -> Result<Option<JobRow>, JobError> {
        boxed(async move {
            let live = self.resume_if_local(jid).await?;
            saved(live.as_deref()).await;
            let row = self.store.job(jid.as_str()).await?;
            // If the job has just ended, wait for its `done` event: a client that reads `done` here may
            // look for that event next.
            if row.as_ref().is_some_and(|row| row.done) {
                saved(live.as_deref()).await;
            }
            Ok(row)
        })
        .await
    }

    /// The job by this master's rules, with masks in place of secret arguments. `None` if it is
    /// hidden from this user.
    pub async fn summary_of(
        &self,
        viewer: &Viewer,
        row: JobRow,
    ) -> Result<Option<JobSummary>, JobError> {
        boxed(async move {
            let Some(job) = SeenJob::of(viewer, row)? else { return Ok(None) };
            let Some(job) = self.judge_minions(viewer, job).await? else { return Ok(None) };
            Ok(Some(self.summarize(viewer, job, true).await?))
        })
        .await
    }

    /// `None` if the user sees none of the job's minions.
    async fn judge_minions(
        &self,
        viewer: &Viewer,
        job: SeenJob,
    ) -> Result<Option<SeenJob>, JobError> {
        let Some(coverage) = job.coverage.clone() else { return Ok(Some(job)) };
        let groups = self.store.outcome_groups(&[&job.row.jid], None).await?;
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
        match live {
            Some(job) => job.done().await,
            None => self.until_stored_as_done(jid, POLL).await,
        }
    }

    /// Polls often at first, since only a job with parts prompts other gateways when it changes.
    pub(in crate::jobs) async fn until_stored_as_done(&self, jid: &Jid, longest_pause: Duration) {
        let mut prompt = self.store.watch(Subject::Job(jid.as_str()));
        let began = tokio::time::Instant::now();
        while matches!(self.store.job_version(jid.as_str()).await, Ok(Some((_, false)))) {
            prompt.or_after((began.elapsed() / 8).clamp(FIRST_POLL, longest_pause)).await;
        }
    }

    async fn masters_of(&self, row: &JobRow) -> Result<Vec<JobPart>, StoreError> {
        if row.has_parts {
            return self.store.parts(&row.jid).await;
        }
        let state = if row.confirmed { PartState::Sent } else { PartState::Unknown };
        let master = row.master.clone().filter(|_| self.store.is_shared());
        Ok(Vec::from_iter(master.map(|master| JobPart {
            master,
            state,
            reason: None,
            done: row.done,
        })))
    }

    pub(super) async fn summarize(
        &self,
        viewer: &Viewer,
        job: SeenJob,
        may_be_cancelled: bool,
    ) -> Result<JobSummary, StoreError> {
        boxed(async move {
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
            let mut masters = self.masters_of(&row).await?;
            let mut warnings = row.warnings();
            // A missing syndic counts for every user, since it may hide any of their minions.
            let ok = row.done.then(|| is_job_ok(&counts, &warnings));
            if outline.as_ref().is_none_or(Outline::shows_whole_fleet) {
                warnings.splice(..0, self.cancel_warning(&jid, &cancel).await?);
            } else {
                // A refusal's reason tells of the owner's rules, and may name a minion.
                masters
                    .iter_mut()
                    .filter(|it| it.state != PartState::Sent)
                    .for_each(|it| it.reason = None);
                warnings =
                    masters.iter().filter(|_| row.has_parts).filter_map(JobPart::warning).collect();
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
                has_parts: row.has_parts,
                masters,
                dry_run: row.dry_run && !hides_states,
                shows_progress,
                warnings,
                counts,
                arguments_hidden,
                target_hidden,
                data_deleted: row.data_deleted,
                outline,
                outlines_by_master: None,
                visible,
                cancel,
            })
        })
        .await
    }

    /// The minions visible to the user on which the job is running or may still run.
    pub async fn unfinished(&self, job: &JobSummary) -> Result<Vec<UnfinishedMinion>, StoreError> {
        let mut minions = self.may_still_run(&job.jid).await?;
        minions.retain(|row| job.shows(&row.minion));
        Ok(minions)
    }

    /// The masters of the minions that [`Self::unfinished`] leaves out, since the user does not see
    /// them. Each is named once.
    pub async fn masters_with_hidden_work(
        &self,
        job: &JobSummary,
    ) -> Result<Vec<String>, StoreError> {
        let minions = self.may_still_run(&job.jid).await?.into_iter();
        let hidden = minions.filter(|row| !job.shows(&row.minion));
        let mut masters: Vec<_> = hidden.filter_map(|row| row.master).collect();
        masters.sort_unstable();
        masters.dedup();
        Ok(masters)
    }

    /// The ids of those of [`Self::unfinished`] that are not in another master's part.
    pub async fn unfinished_here(&self, job: &JobSummary) -> Result<Vec<String>, StoreError> {
        let mut minions = self.unfinished(job).await?;
        minions.retain(|row| !job.has_parts || row.master.as_deref() == self.store.master());
        Ok(minions.iter().map(|row| minion_of(&row.minion, row.master.as_deref()).into()).collect())
    }

    pub(in crate::jobs) fn is_of_another_part(&self, job: &JobSummary, row: &ResultRow) -> bool {
        job.has_parts && row.master.as_deref() != self.store.master()
    }

    pub(in crate::jobs) async fn may_still_run(
        &self,
        jid: &Jid,
    ) -> Result<Vec<UnfinishedMinion>, StoreError> {
        let unfinished = self.store.unfinished(jid.as_str()).await?.into_iter();
        Ok(unfinished.filter(|row| !row.reason.starts_with(NO_KEY)).collect())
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
