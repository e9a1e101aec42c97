//! A job as a user sees it when other masters have a say: each decides for its own minions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::queries::SeenJob;
use crate::background::boxed;
use crate::jobs::{JobError, JobSummary, Jobs};
use crate::model::{Counts, JobKind, JobPart, MasterName};
use crate::policy::{JobAccess, Outline, Scope, Viewer, Visibility};
use crate::salt::{ExternalData, MinionData};
use crate::store::{JobRow, MinionOutcome, ResultHead, Store, minion_of};

/// How much of a job one master shows a user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum PartView {
    Hidden,
    Whole,
    Outline {
        shows_states: bool,
        /// `None` for all of that master's.
        minions: Option<HashSet<String>>,
    },
}

impl PartView {
    fn has_all_minions(&self) -> bool {
        matches!(self, Self::Whole | Self::Outline { minions: None, .. })
    }

    fn shows(&self, minion: &str) -> bool {
        match self {
            Self::Outline { minions: Some(ids), .. } => ids.contains(minion),
            view => view.has_all_minions(),
        }
    }

    fn outline(&self, kind: JobKind) -> Option<Outline> {
        let Self::Outline { shows_states, minions } = self else { return None };
        let scope = match (minions, kind) {
            (Some(ids), _) => Scope::Minions(ids.clone()),
            (None, JobKind::Minion) => Scope::EveryMinion,
            (None, _) => Scope::Master,
        };
        Some(Outline { scope, shows_states: *shows_states })
    }
}

/// By master. A job without parts has one, which holds for all its results.
pub(crate) type PartViews = HashMap<String, PartView>;

fn is_visible(row: &JobRow, views: &PartViews, result: &ResultHead) -> bool {
    let master = result.master.as_deref();
    let view = match row.has_parts {
        true => master.and_then(|master| views.get(master)),
        false => views.values().next(),
    };
    view.is_some_and(|view| view.shows(minion_of(&result.key, master)))
}

impl Jobs {
    /// What this master's rules show of the job.
    pub async fn own_view(&self, viewer: &Viewer, row: &JobRow) -> Result<PartView, JobError> {
        boxed(async move { self.view(&self.store, viewer, None, row).await }).await
    }

    /// What another master's rules show of it, with `data` as its minions' grains and pillar.
    pub async fn view_on(
        &self,
        master: &str,
        viewer: &Viewer,
        data: &ExternalData,
        row: &JobRow,
    ) -> Result<PartView, JobError> {
        let store = self.store.clone().for_master(MasterName::new(master));
        self.view(&store, viewer, Some(data.clone()), row).await
    }

    async fn view(
        &self,
        store: &Store,
        viewer: &Viewer,
        foreign_data: Option<ExternalData>,
        row: &JobRow,
    ) -> Result<PartView, JobError> {
        let call = row.spec()?.job_call(Vec::new());
        Ok(match viewer.job_access(row.owner().as_ref(), call.as_ref()) {
            JobAccess::Decided(Visibility::Hidden) => PartView::Hidden,
            JobAccess::Decided(Visibility::Whole) => PartView::Whole,
            JobAccess::Decided(Visibility::Outline(Outline { shows_states, .. })) => {
                PartView::Outline { shows_states, minions: None }
            }
            JobAccess::ByMinion { coverage, shows_states } => {
                let outcomes = store.own_outcomes(&row.jid).await?;
                let cover = move |viewer: &Viewer, data: &MinionData| {
                    let ids: Vec<_> = outcomes.iter().map(|row| row.minion.as_str()).collect();
                    let covered = viewer.covered(&coverage, data, &ids)?;
                    Ok(covered.into_iter().map(String::from).collect::<HashSet<_>>())
                };
                let covered = match foreign_data {
                    None => viewer.judge(Instant::now(), cover).await?,
                    Some(data) => {
                        let viewer = viewer.clone();
                        self.master
                            .files(move |files| cover(&viewer, &files.minion_data_with(&data)))
                            .await??
                    }
                };
                match covered {
                    ids if ids.is_empty() => PartView::Hidden,
                    ids => PartView::Outline { shows_states, minions: Some(ids) },
                }
            }
        })
    }

    /// The job with masks in place of secret arguments; `None` if no master shows any of it.
    pub async fn summary_by_views(
        self: &Arc<Self>,
        viewer: &Viewer,
        row: JobRow,
        views: &PartViews,
    ) -> Result<Option<JobSummary>, JobError> {
        if views.values().all(|view| *view == PartView::Hidden) {
            return Ok(None);
        }
        let kind = row.kind;
        let outlines =
            views.iter().filter_map(|(name, it)| Some((name.clone(), it.outline(kind)?)));
        let outlines: HashMap<_, _> = outlines.collect();
        let mut visible = None;
        let mut scope = if kind == JobKind::Minion { Scope::EveryMinion } else { Scope::Master };
        if !views.values().all(PartView::has_all_minions) {
            let mut results = self.store.result_heads(&row.jid).await?;
            results.retain(|result| is_visible(&row, views, result));
            let ids = results.iter().map(|it| minion_of(&it.key, it.master.as_deref()).to_owned());
            scope = Scope::Minions(ids.collect());
            let outcome = |it: ResultHead| MinionOutcome { minion: it.key, outcome: it.outcome };
            visible = Some(results.into_iter().map(outcome).collect::<Vec<_>>());
        }
        let outline = Outline { scope, shows_states: outlines.values().any(|it| it.shows_states) };
        // Whoever may read it whole on one master knows its call.
        let shows_call = views.values().any(|view| *view == PartView::Whole);
        let is_partial = visible.is_some();
        let has_parts = row.has_parts;
        let Some(mut job) = SeenJob::new(row, (!shows_call).then(|| outline.clone()))? else {
            return Ok(None);
        };
        job.counts = visible.as_ref().map(|visible| {
            let mut counts = Counts::new();
            visible.iter().for_each(|it| *counts.entry(it.outcome).or_default() += 1);
            counts
        });
        job.visible = visible;
        let mut job = self.summarize(viewer, job, true).await?;
        if shows_call && is_partial {
            // Its target and its other warnings may name the minions of a master that hides them.
            let call = &mut job.spec.call;
            let target = outline.target(&call.target_type.as_deref().into(), &call.target);
            job.target_hidden |= target != std::mem::replace(&mut call.target, target.clone());
            job.warnings = job.masters.iter().filter_map(JobPart::warning).collect();
        }
        job.outlines_by_master = has_parts.then_some(outlines);
        Ok(Some(job))
    }
}
