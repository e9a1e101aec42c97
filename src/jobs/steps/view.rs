//! An orchestration's steps with their jobs, as far as a user may see them.

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::NOTES_WAIT;
use super::result::{ReturnedStep, stored_steps};
use crate::jobs::{JobSummary, Jobs, ResultFilter};
use crate::model::{JobKind, Page, StepState};
use crate::store::{StepRow, StoreError};

#[derive(Default)]
pub(crate) struct SeenSteps {
    pub items: Vec<SeenStep>,
    pub total: Option<u32>,
    /// The children that are in none of `items`.
    pub other_jobs: Vec<JobSummary>,
    pub has_more_jobs: bool,
    /// One for each master whose jobs may be missing.
    pub warnings: Vec<String>,
}

/// The jobs that an orchestration started, and the warnings of that list.
type Children = (Page<JobSummary>, Vec<String>);

pub(crate) struct SeenStep {
    pub row: StepRow,
    pub comment: Option<String>,
    pub jobs: Vec<JobSummary>,
}

/// The steps, and for each child's jid or step key the index of its step.
fn merge(
    stored: Vec<StepRow>,
    returned: Vec<ReturnedStep>,
) -> (Vec<SeenStep>, HashMap<String, usize>) {
    let mut step_indexes = HashMap::new();
    let mut items = Vec::new();
    if stored.iter().all(|row| row.guessed) && !returned.is_empty() {
        for ReturnedStep { row, comment, jids } in returned {
            step_indexes.extend(jids.iter().map(|jid| (jid.to_string(), items.len())));
            items.push(SeenStep { row, comment, jobs: Vec::new() });
        }
        return (items, step_indexes);
    }
    // A worker notes no comment, since that may quote a secret.
    let mut comments: HashMap<_, _> =
        returned.into_iter().map(|it| ((it.row.run_number, it.row.id), it.comment)).collect();
    for row in stored {
        step_indexes.insert(row.step.clone(), items.len());
        let comment = comments.remove(&(row.run_number, row.id.clone())).flatten();
        items.push(SeenStep { row, comment, jobs: Vec::new() });
    }
    (items, step_indexes)
}

impl Jobs {
    /// Someone else's job shows no step. `children` lists the jobs that it started and that the
    /// user may see, and is awaited once their links are stored.
    pub async fn steps<E: From<StoreError>>(
        &self,
        job: &mut JobSummary,
        children: BoxFuture<'_, Result<Children, E>>,
    ) -> Result<SeenSteps, E> {
        if job.spec.kind != JobKind::Runner {
            return Ok(SeenSteps::default());
        }
        let _ = timeout(NOTES_WAIT, self.catch_up_on_steps(job)).await;
        let (stored, returned) = match job.hides_returns() {
            true => (Vec::new(), Vec::new()),
            false => (self.store.steps(job.jid.as_str()).await?, self.returned_steps(job).await?),
        };
        let total = stored.first().and_then(|row| row.total?.try_into().ok());
        let (mut items, step_indexes) = merge(stored, returned);
        let (children, warnings) = children.await?;
        let mut other_jobs = Vec::new();
        for child in children.items.into_iter().rev() {
            let by_key = child.parent_step.as_ref().and_then(|step| step_indexes.get(step));
            match by_key.or_else(|| step_indexes.get(child.jid.as_str())) {
                Some(place) => items[*place].jobs.push(child),
                None => other_jobs.push(child),
            }
        }
        let count = items.len();
        for (index, SeenStep { row, jobs, .. }) in items.iter_mut().enumerate() {
            let may_still_be_running =
                !row.guessed || index + 1 == count || jobs.iter().any(|it| !it.done);
            if row.state == StepState::Running && (job.done || !may_still_be_running) {
                row.state = StepState::Unknown;
            }
        }
        Ok(SeenSteps { items, total, other_jobs, has_more_jobs: children.next.is_some(), warnings })
    }

    /// Stores what is known of the job's steps. A nested orchestration's steps are in the notes of
    /// an outer call, which has an earlier jid.
    async fn catch_up_on_steps(&self, job: &JobSummary) -> Result<(), StoreError> {
        let may_have_notes = |it: &super::Notebook| {
            it.jid == job.jid || (job.parent.is_some() && it.jid < job.jid && it.has_file())
        };
        for notebook in self.owners.lineage.notebooks(may_have_notes) {
            match job.done && notebook.jid == job.jid {
                true => notebook.closed.cancelled().await,
                false => self.store_steps(&notebook).await?,
            }
        }
        Ok(())
    }

    async fn returned_steps(&self, job: &mut JobSummary) -> Result<Vec<ReturnedStep>, StoreError> {
        if !(job.done && job.spec.is_orchestration()) {
            return Ok(Vec::new());
        }
        let all = ResultFilter::default();
        let result = self.results(job, None, &all, 1).await?.items.pop();
        Ok(result.and_then(|row| row.return_json).as_deref().map(stored_steps).unwrap_or_default())
    }
}
