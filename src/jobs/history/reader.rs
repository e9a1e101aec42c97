//! The history as handlers get it: they can read jobs, and start none.

use std::sync::Arc;

#[cfg(test)]
use crate::jobs::{Interval, OutcomeCounts};
use crate::jobs::{Job, JobError, JobSummary, Jobs};
use crate::model::{Jid, Progress};
use crate::store::{ResultRow, StoreError};
#[cfg(test)]
use crate::{model::Page, policy::Viewer, store::JobFilter};

/// Each method forwards to the [`Jobs`] method of the same name. `masters` reads and lists jobs.
pub(crate) struct History(Arc<Jobs>);

impl History {
    pub fn new(jobs: Arc<Jobs>) -> Self {
        Self(jobs)
    }

    #[cfg(test)]
    pub async fn summary(
        &self,
        viewer: &Viewer,
        jid: &Jid,
    ) -> Result<Option<JobSummary>, JobError> {
        self.0.summary(viewer, jid).await
    }

    #[cfg(test)]
    pub async fn results(
        &self,
        job: &mut JobSummary,
        live: Option<&Job>,
        filter: &crate::jobs::ResultFilter,
        limit: usize,
    ) -> Result<Page<ResultRow>, StoreError> {
        self.0.results(job, live, filter, limit).await
    }

    pub async fn progress(
        &self,
        job: &JobSummary,
        results: &[ResultRow],
    ) -> Result<Vec<Option<Progress>>, StoreError> {
        self.0.progress(job, results).await
    }

    #[cfg(test)]
    pub async fn list(
        &self,
        viewer: &Viewer,
        filter: JobFilter,
        limit: usize,
    ) -> Result<Page<JobSummary>, JobError> {
        self.0.list(viewer, filter, limit).await
    }

    #[cfg(test)]
    pub async fn count_outcomes(
        &self,
        viewer: &Viewer,
        filter: JobFilter,
        interval: Interval,
    ) -> Result<OutcomeCounts, JobError> {
        self.0.count_outcomes(viewer, filter, interval).await
    }

    pub async fn resume_if_local(&self, jid: &Jid) -> Result<Option<Arc<Job>>, JobError> {
        self.0.resume_if_local(jid).await
    }
}
