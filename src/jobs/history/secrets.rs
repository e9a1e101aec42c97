//! Keeps known secrets out of the history, and reads them from Salt's job cache while it has them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use crate::audit::{Action, Entry};
use crate::auth::Principal;
use crate::background::boxed;
use crate::config::{Config, MaskSettings};
use crate::jobs::{Job, JobSummary, Jobs, MinionResult};
use crate::json;
use crate::large::{self, json_of};
use crate::masking::CallSecrets;
use crate::model::status::{RunCall, RunReport};
use crate::model::{Jid, JobKind, JobSpec, LinkEvidence, ParentLink};
use crate::salt::{JobCacheError, Master};
use crate::store::{JobFilter, JobRow, MinionOutcome, Rebuild, ResultRow, Store, StoreError};

const CACHE_TIMEOUT: Duration = Duration::from_secs(20);
/// How many returns are read from the master's files at once.
const CHUNK: usize = 16;
const ERASURE_LOCK_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE: u32 = 100;

/// A job in the form that the history stores: with its secrets masked.
pub(in crate::jobs) struct StoredJob {
    spec: JobSpec,
    secrets: CallSecrets,
    config: Arc<Config>,
    link: Option<ParentLink>,
}

impl StoredJob {
    pub fn new(config: Arc<Config>, spec: &JobSpec) -> Self {
        let (stored, mut secrets) = spec.masked(&config.own.masks);
        if spec.has_masked_arguments() {
            secrets = secrets.with_unknown_arguments();
        }
        Self { spec: stored, secrets, config, link: None }
    }

    /// Lets the job have its parent and source from its first save on, if they are certain.
    pub fn under(self, link: Option<&ParentLink>) -> Self {
        let link = link.filter(|link| matches!(link.evidence, LinkEvidence::Note { .. }));
        Self { link: link.cloned(), ..self }
    }

    pub fn row(&self, jid: &Jid) -> JobRow {
        let mut row = self.spec.to_row(jid);
        if let Some(link) = &self.link {
            (row.source, row.parent) = (link.source(), Some(link.parent.to_string()));
        }
        row
    }

    /// Builds the rows to store. A return is left out if it holds a secret, or if the master does
    /// not store it either.
    pub async fn result_rows(
        &self,
        master: &Arc<Master>,
        jid: &Jid,
        results: &[(String, MinionResult)],
    ) -> Vec<ResultRow> {
        let jid = jid.clone();
        let is_kept = (self.spec.kind != JobKind::Runner || self.config.master.runner_returns)
            && results.iter().any(|(_, it)| it.answer.as_ref().is_some_and(|it| it.has_value()))
            && master.files(move |files| files.keeps_returns(jid.as_str())).await.unwrap_or(false);
        let has_no_secret = |result: &MinionResult| {
            self.secrets.has_open_returns()
                || result.value().is_some_and(|it| !self.secrets.is_in(&self.config.own.masks, &it))
        };
        let bears_on_status = self.spec.bears_on_status();
        let rows = results.iter().map(|(minion, result)| {
            let mut row = result.to_row(minion, is_kept && has_no_secret(result));
            if let Some(answer) = result.answer.as_ref().filter(|_| bears_on_status) {
                row.reports = answer.run_reports(&self.spec);
            }
            if row.return_json.is_none() {
                row.reports.iter_mut().for_each(RunReport::drop_text);
            }
            row
        });
        rows.collect()
    }
}

impl JobSpec {
    /// The job without the secrets in its arguments.
    pub fn masked(&self, settings: &MaskSettings) -> (Self, CallSecrets) {
        let mut masked = self.clone();
        masked.call = masked.call.without_options();
        let mut secrets = large::work_on(json::text_bytes(&self.call.arguments), || {
            CallSecrets::of(settings, &self.call.function, &self.call.arguments)
        });
        if let Some(arguments) = secrets.masked_arguments.take() {
            masked.call.arguments = arguments;
        }
        (masked, secrets)
    }

    /// Whether any part of a return may hold a secret that is known.
    pub(in crate::jobs) fn has_secret_returns(&self, settings: &MaskSettings) -> bool {
        !CallSecrets::of(settings, &self.call.function, &Value::Null).has_open_returns()
    }
}

fn unreadable_cache(error: &JobCacheError) -> String {
    format!("Salt's job cache cannot be read, and may still hold what is shown as gone: {error}")
}

pub(crate) async fn with_cache_timeout<T>(
    reading: impl Future<Output = Result<T, JobCacheError>>,
) -> Result<T, JobCacheError> {
    let late = || JobCacheError::Failed("it does not answer".into());
    timeout(CACHE_TIMEOUT, reading).await.unwrap_or_else(|_| Err(late()))
}

/// Finds the returns that the history lacks, for one page of results.
pub(in crate::jobs) struct UnstoredReturns<'a> {
    jobs: &'a Jobs,
    live: Option<&'a Job>,
    /// Returns read ahead from the job cache, by minion. `None` if the cache has none.
    cached: HashMap<String, Option<String>>,
    has_failed: bool,
}

impl<'a> UnstoredReturns<'a> {
    pub fn new(jobs: &'a Jobs, live: Option<&'a Job>) -> Self {
        Self { jobs, live, cached: HashMap::new(), has_failed: false }
    }

    /// The row's return as JSON. `rest` is its minion, and those that follow on the page.
    pub async fn read(
        &mut self,
        job: &mut JobSummary,
        row: &ResultRow,
        rest: impl Iterator<Item = &str>,
    ) -> Option<String> {
        if job.data_deleted {
            return None;
        }
        let minion = row.minion_id();
        if let Some(result) = self.live.and_then(|live| live.result(minion))
            && let Some(json) = result.answer.and_then(|answer| answer.value_json())
        {
            return Some(json);
        }
        let is_outlined = job.outline_of(row.master.as_deref()).is_some();
        if self.has_failed || is_outlined || !row.outcome.is_return() {
            return None;
        }
        if !self.cached.contains_key(minion) {
            // An external cache gives all of a job's returns in each answer.
            let most = if self.jobs.master.is_job_cache_external() { usize::MAX } else { CHUNK };
            if let Err(error) =
                with_cache_timeout(self.fetch(job, rest.take(most).map(String::from).collect()))
                    .await
            {
                self.has_failed = true;
                job.warnings.push(unreadable_cache(&error));
            }
        }
        self.cached.remove(minion)?
    }

    async fn fetch(&mut self, job: &JobSummary, minions: Vec<String>) -> Result<(), JobCacheError> {
        let value_of = |_: &str, stored: Value| stored.get("return").map(json_of);
        let found = match job.spec.kind {
            JobKind::Minion => {
                self.jobs.read_cached_returns(&job.jid, minions.clone(), value_of).await?
            }
            JobKind::Runner | JobKind::Wheel => {
                let record = self.jobs.master.cached_job(&job.jid, &job.spec.call.function).await?;
                minions.iter().cloned().zip(record.map(|record| value_of("", record))).collect()
            }
        };
        self.cached = minions.into_iter().map(|minion| (minion, None)).chain(found).collect();
        Ok(())
    }
}

impl Jobs {
    /// Replaces masked arguments with the real ones, if the live job or the job cache has them.
    pub async fn restore_arguments(
        &self,
        jid: &Jid,
        spec: &mut JobSpec,
    ) -> Result<(), JobCacheError> {
        let live = self.live(jid.as_str()).and_then(|job| job.spec.clone());
        let whole = match live.filter(|live| live.has_arguments() && !live.has_masked_arguments()) {
            Some(live) => Some(live),
            None => self.master.cached_job(jid, &spec.call.function).await?.and_then(|job| {
                match spec.kind {
                    JobKind::Minion => Some(JobSpec::minion_job(&job)),
                    JobKind::Runner | JobKind::Wheel => JobSpec::function(&job),
                }
            }),
        };
        if let Some(mut whole) = whole.filter(JobSpec::has_arguments) {
            spec.call.arguments = whole.call.arguments.take();
        }
        Ok(())
    }

    /// Adds to each job that the user may see in full its task, and the arguments that the history
    /// lacks. A task's secret inputs stay masked.
    pub async fn complete_calls(&self, jobs: &mut [JobSummary]) -> Result<(), StoreError> {
        boxed(async move {
            let is_wanted = |job: &JobSummary| job.outline.is_none() && job.owner.is_some();
            let jids: Vec<_> =
                jobs.iter().filter(|it| is_wanted(it)).map(|it| it.jid.as_str()).collect();
            let mut tasks = self.store.job_tasks(&jids).await?;
            self.restore_all_arguments(jobs).await;
            let config = self.master.config();
            for job in jobs {
                let call = &mut job.spec.call;
                call.task = tasks.remove(job.jid.as_str()).map(Box::new);
                call.mask_secret_inputs();
                // Where the master chooses the jid, the task's row comes late, or never.
                if call.task.is_none()
                    && job.spec.kind != JobKind::Minion
                    && let Some(masked) =
                        config.own.masks.task_secrets.masked(&call.function, &call.arguments)
                {
                    call.arguments = masked;
                }
            }
            Ok(())
        })
        .await
    }

    /// Restores the masked arguments of each job that the user may see in full. Stops at the first
    /// error of the job cache, and adds a warning to the jobs that are left.
    async fn restore_all_arguments(&self, jobs: &mut [JobSummary]) {
        let is_wanted = |job: &&mut JobSummary| job.may_be_restored() && job.arguments_gone();
        let restoring = async {
            for job in jobs.iter_mut().filter(is_wanted) {
                self.restore_arguments(&job.jid, &mut job.spec).await?;
            }
            Ok(())
        };
        if let Err(error) = with_cache_timeout(restoring).await {
            for job in jobs.iter_mut().filter(is_wanted) {
                job.warnings.push(unreadable_cache(&error));
            }
        }
    }

    /// Deletes the job's arguments and returns, including later returns. Its outcomes stay.
    pub async fn delete_data(&self, who: &Principal, jid: &Jid) -> Result<(), StoreError> {
        self.audit.record(Entry::new(Action::JobDataDelete, &who.actor()).with_jid(jid)).await?;
        self.store.delete_job_data(jid.as_str()).await?;
        // Erasing blocks other writers, so it is limited to a quarter of the time.
        let mut next_turn = timeout(ERASURE_LOCK_TIMEOUT, self.next_erasure.lock()).await?;
        sleep_until(*next_turn).await;
        let began = Instant::now();
        let erasing = async {
            self.events.delete_job_data(&[jid.to_string()]).await?;
            self.store.replace_retired_dictionaries().await?;
            self.store.erase_deleted(Rebuild::IfSmall).await
        };
        let erased = erasing.await;
        *next_turn = began + 4 * began.elapsed();
        erased
    }
}

/// Takes the secrets out of the jobs that the history already holds, and counts those jobs.
pub(crate) async fn forget_secrets(
    store: &Store,
    settings: &MaskSettings,
) -> Result<u64, StoreError> {
    let mut filter = JobFilter::default();
    let mut changed = 0;
    loop {
        let rows = store.jobs(&filter, PAGE).await?;
        let Some(last) = rows.last() else {
            store.replace_retired_dictionaries().await?;
            forget_secrets_in_status(store, settings).await?;
            return Ok(changed);
        };
        filter.before = Some(last.jid.clone());
        for row in &rows {
            changed += u64::from(forget_secrets_of(store, settings, row).await?);
        }
    }
}

/// The status outlives jobs, so it is searched by its own calls. It keeps too little of a return to
/// tell whether that repeats a secret, so all text goes that may.
async fn forget_secrets_in_status(
    store: &Store,
    settings: &MaskSettings,
) -> Result<(), StoreError> {
    for stored in store.status_calls().await? {
        let call = RunCall::from_json(&stored);
        let spec = call.spec();
        let (masked, secrets) = spec.masked(settings);
        if masked.call != spec.call || !secrets.has_open_returns() {
            let masked = call.with_arguments(masked.call.arguments);
            store.mask_status_call(&stored, &masked, secrets.has_open_returns()).await?;
        }
    }
    Ok(())
}

async fn forget_secrets_of(
    store: &Store,
    settings: &MaskSettings,
    row: &JobRow,
) -> Result<bool, StoreError> {
    let spec = row.spec()?;
    let (masked, secrets) = spec.masked(settings);
    let mut has_changed = false;
    if !secrets.has_open_returns() {
        for MinionOutcome { minion, .. } in store.outcomes(&row.jid).await? {
            let text = store.result(&row.jid, &minion).await?.and_then(|row| row.return_json);
            let value = text.and_then(|text| json::parse(&text).ok());
            if value.is_some_and(|value| secrets.is_in(settings, &value)) {
                store.forget_return(&row.jid, &minion).await?;
                has_changed = true;
            }
        }
    }
    // Mask the call last: its real arguments are needed to find the returns that repeat them.
    if masked.call != spec.call {
        store.replace_call(&row.jid, &masked.call.to_json()).await?;
        has_changed = true;
    }
    Ok(has_changed)
}
