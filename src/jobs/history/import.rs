//! Learns from the job cache what happened while the gateway was not on the bus.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::record::next_batch;
use super::secrets::StoredJob;
use crate::background::{self, boxed};
use crate::jobs::answer::is_history_behind;
use crate::jobs::overload::{Overload, history_has_room};
use crate::jobs::tracker::call_watch::CallSource;
use crate::jobs::tracker::follow::Plan;
use crate::jobs::tracker::master_calls::{call_result, stored_call_result};
use crate::jobs::tracker::probe;
use crate::jobs::{Job, JobError, Jobs, MinionResult};
use crate::model::{Jid, JobKind, JobSpec, Outcome, secrets};
use crate::salt::files::calls;
use crate::salt::wire::markers::FIND_JOB;
use crate::salt::{MasterFiles, Published};
use crate::store::{BehindSyndic, JobFilter, JobRow, minion_of};

/// How many unfinished jobs are resumed at a time. Few, since each may probe minions.
const CONCURRENT_RESUMES: usize = 8;
const RESUME_WAIT: Duration = Duration::from_secs(20);
const STORE_RETRY: Duration = Duration::from_secs(5);
const EXTERNAL_LOOK_BACK: Duration = Duration::from_secs(86_400);
const EXTERNAL_LOOK_UPS: usize = 200;
const ONLY_RETURNS: &str = "The gateway did not see this job published, and knows only the minions whose returns it heard.";

/// A job as the job cache has it, without its minions' returns.
struct Cached {
    spec: JobSpec,
    /// The result of a runner or wheel call.
    call_result: Option<(String, MinionResult)>,
    expected: Vec<String>,
    returned: Vec<String>,
    behind_syndics: Vec<BehindSyndic>,
}

fn read_cached(files: &MasterFiles, jid: &Jid) -> std::io::Result<Option<Cached>> {
    let cache = files.job_cache()?;
    let Some(mut load) = cache.load(jid.as_str())?.filter(|load| !probe::is_probe(load)) else {
        return Ok(None);
    };
    if calls::is_call(&load)
        && let Some(record) = load.get_mut("return")
    {
        secrets::clean_function_record(record);
        if let Some(spec) = JobSpec::function(record) {
            return Ok((!calls::is_echo(record)).then(|| Cached {
                spec,
                call_result: Some((files.id().into(), call_result(record))),
                expected: Vec::new(),
                returned: Vec::new(),
                behind_syndics: Vec::new(),
            }));
        }
    }
    let mut expected = Vec::new();
    let mut behind_syndics = Vec::new();
    for (syndic, minions) in cache.minion_lists(jid.as_str())? {
        behind_syndics.extend(syndic.iter().flat_map(|syndic| {
            minions
                .iter()
                .map(|minion| BehindSyndic { minion: minion.clone(), syndic: syndic.clone() })
        }));
        expected.extend(minions.into_iter().filter(|minion| !files.is_syndic(minion)));
    }
    let returned = cache.minions_and_returns(jid.as_str())?.1.minions;
    let spec = JobSpec::minion_job(&load);
    Ok(Some(Cached { spec, call_result: None, expected, returned, behind_syndics }))
}

fn pending(
    minions: impl IntoIterator<Item = String>,
) -> impl Iterator<Item = (String, MinionResult)> {
    minions.into_iter().map(|minion| (minion, MinionResult::pending()))
}

fn stored_result(spec: &JobSpec, stored: Value) -> MinionResult {
    match spec.kind {
        JobKind::Minion => MinionResult::returned(stored),
        JobKind::Runner | JobKind::Wheel => stored_call_result(stored),
    }
}

impl Jobs {
    /// Catches up with the job cache after each connection to the master, and after
    /// [`Self::catch_up_again`]. Runs for ever.
    pub async fn import_on_connect(self: Arc<Self>) {
        let mut connection = 0;
        loop {
            let last = connection;
            connection = tokio::select! {
                next = self.master.next_connection(last) => next,
                () = self.catch_up_wanted.notified() => self.master.next_connection(0).await,
            };
            if connection != last {
                // A probe that went out over the last connection may never have arrived.
                self.unanswered.lock().clear();
            }
            while let Err(error) = self.catch_up().await {
                tracing::error!(%error, "the history could not catch up with the job cache");
                if !matches!(error, JobError::Store(_)) {
                    break;
                }
                tokio::time::sleep(STORE_RETRY).await;
            }
        }
    }

    /// For after a jump of the clock: one that was ahead took the missed jobs for too old.
    pub fn catch_up_again(&self) {
        self.catch_up_wanted.notify_one();
    }

    async fn catch_up(self: &Arc<Self>) -> Result<(), JobError> {
        // Running jobs and cancels go on even if the job cache cannot be listed.
        let imported = self.import_missed().await;
        self.resume_running().await?;
        imported
    }

    async fn import_missed(self: &Arc<Self>) -> Result<(), JobError> {
        if self.master.is_job_cache_external() {
            background::spawn(Arc::clone(self).find_late_external_returns());
        } else {
            let listed = self.master.files(|files| files.job_cache()?.list()).await??;
            let too_old = Timestamp::now()
                .checked_sub(self.master.config().own.history.age)
                .map(Jid::at)
                .map(|jid| jid.to_string());
            let now = Jid::generate();
            let oldest = listed.first().map_or(now.as_str(), |oldest| oldest.jid.as_str());
            let known: HashSet<_> = self.store.jids_since(oldest).await?.into_iter().collect();
            // Read after `known`, so that a job swept in between is either in `known` or below the
            // floor, and is not imported again.
            let floor = self.store.history_floor().await?;
            let too_old = too_old.unwrap_or_default();
            for missing in self.store.missing_returns_since(oldest).await? {
                if history_has_room().await.is_err() {
                    self.defer(Overload::UnsavedReturns);
                    return Ok(());
                }
                self.find_late_return(
                    missing.jid,
                    minion_of(&missing.minion, self.store.master()).into(),
                )
                .await?;
            }
            let missed = listed.iter().rev().filter(|job| {
                let is_dropped = job.jid <= floor.jid
                    || job.jid <= too_old
                    || (job.is_scheduled && job.jid <= floor.routine_jid);
                !is_dropped && !known.contains(&job.jid) && &*job.function != FIND_JOB
            });
            for jid in missed.filter_map(|job| Jid::parse(&job.jid)).collect::<Vec<_>>() {
                let _guard = self.resume_lock.lock().await;
                self.import(&jid).await?;
            }
        }
        Ok(())
    }

    async fn resume_running(self: &Arc<Self>) -> Result<(), JobError> {
        self.resume_cancels().await?;
        let running = self
            .store
            .jobs(&JobFilter { running_only: true, ..JobFilter::default() }, 100_000)
            .await?;
        let jobs = Arc::clone(self);
        background::spawn(stream::iter(running).for_each_concurrent(
            CONCURRENT_RESUMES,
            move |row| {
                let jobs = Arc::clone(&jobs);
                async move {
                    if let Some(jid) = Jid::parse(&row.jid)
                        && let Ok(Some(job)) = jobs.resume_if_local(&jid).await
                    {
                        let _ = timeout(RESUME_WAIT, job.done()).await;
                    }
                }
            },
        ));
        Ok(())
    }

    async fn find_late_return(
        self: &Arc<Self>,
        jid: String,
        minion: String,
    ) -> Result<(), JobError> {
        let reading = {
            let jid = jid.clone();
            let minion = minion.clone();
            self.master.files(move |files| files.job_cache()?.return_of(&jid, &minion))
        };
        if let Ok(Ok(Some(stored))) = reading.await
            && let Some(row) = self.store.job(&jid).await?
        {
            let spec = row.spec()?;
            let result = stored_result(&spec, stored);
            self.returned(&jid, &minion, result, |_| Some(spec));
        }
        Ok(())
    }

    /// Looks for late returns in an external job cache. It cannot be listed, so only the newest
    /// jobs with a missing return are looked up.
    async fn find_late_external_returns(self: Arc<Self>) -> Result<(), JobError> {
        let since = Timestamp::now().checked_sub(EXTERNAL_LOOK_BACK).map(Jid::at);
        let since = since.map(|jid| jid.to_string()).unwrap_or_default();
        let missing_returns = self.store.missing_returns_since(&since).await?;
        for of_job in
            missing_returns.chunk_by(|one, next| one.jid == next.jid).take(EXTERNAL_LOOK_UPS)
        {
            let Some(jid) = Jid::parse(&of_job[0].jid) else { continue };
            let Some(row) = self.store.job(jid.as_str()).await? else { continue };
            let minions = of_job
                .iter()
                .map(|row| minion_of(&row.minion, self.store.master()).to_owned())
                .collect();
            for (minion, stored) in
                self.master.cached_returns_of(&jid, minions).await.unwrap_or_default()
            {
                self.settle(&jid, &minion, stored_result(&row.spec()?, stored)).await?;
            }
        }
        Ok(())
    }

    /// `None` also for an entry that cannot be read, which must not hold up the others.
    async fn cached(&self, jid: &Jid) -> Option<Cached> {
        if self.master.is_job_cache_external() {
            return None;
        }
        let reading = {
            let jid = jid.clone();
            self.master.files(move |files| read_cached(files, &jid))
        };
        reading.await.flatten().unwrap_or_else(|error| {
            tracing::warn!(%jid, %error, "a job in the job cache cannot be read");
            None
        })
    }

    /// For the job of a stray return: if it was published, and neither the history nor the job cache
    /// says to whom, it may have had any number of other minions.
    pub(in crate::jobs) async fn warn_if_only_returns_tell(&self, job: &Job) {
        let was_published = job.spec.as_ref().is_some_and(|spec| {
            spec.kind == JobKind::Minion && spec.call.target.is_null() && spec.schedule().is_none()
        });
        if was_published
            && matches!(self.store.job(job.jid.as_str()).await, Ok(None))
            && self.cached(&job.jid).await.is_none()
        {
            job.warn(ONLY_RETURNS.into());
        }
    }

    /// The names in a list target that have no accepted key. Salt reports them only in the `new`
    /// event, so they are worked out again here.
    async fn keyless(&self, spec: &JobSpec) -> Vec<String> {
        let settings = self.master.settings();
        let target = spec.target(&settings.nodegroups);
        let listed: Vec<_> = target.iter().flat_map(|target| target.listed()).cloned().collect();
        if listed.is_empty() {
            return listed;
        }
        let keyless = self.master.files(move |files| {
            listed.into_iter().filter(|name| files.lacks_accepted_key(name)).collect()
        });
        keyless.await.unwrap_or_default()
    }

    /// Copies a job from the job cache to the history, a few returns at a time. If that is cut short,
    /// the job is left unfinished there, and resuming it reads the rest. Emits no events, since the
    /// job is in the past.
    async fn import(&self, jid: &Jid) -> Result<(), JobError> {
        let Some(Cached { spec, call_result, expected, mut returned, behind_syndics }) =
            self.cached(jid).await
        else {
            return Ok(());
        };
        let live = self.live(jid.as_str());
        if live.as_ref().is_some_and(|job| job.is_followed)
            || self.store.own_job(jid.as_str()).await?.is_some_and(|row| row.confirmed)
        {
            return Ok(());
        }
        // Leave a live job's returns for it to save, so that their events are emitted. They may be
        // all that the job has.
        let is_not_live =
            |minion: &String| live.as_ref().is_none_or(|it| it.result(minion).is_none());
        let mut silent: BTreeSet<_> = expected.into_iter().filter(is_not_live).collect();
        returned.retain(is_not_live);
        let mut results = Vec::from_iter(call_result.filter(|(master, _)| is_not_live(master)));
        let is_empty = silent.is_empty() && returned.is_empty() && results.is_empty();
        if is_empty && live.is_some() {
            return Ok(());
        }
        let stored = StoredJob::new(self.master.config(), &spec);
        let mut row = stored.row(jid);
        if !behind_syndics.is_empty() {
            self.store.note_behind_syndics(&behind_syndics).await?;
        }
        if returned.len() > self.minions_per_read() {
            // First, so that the job's counts never leave a minion out.
            results.extend(pending(silent.iter().cloned()));
        }
        let mut is_queued = false;
        for minions in returned.chunks(self.minions_per_read()) {
            if !results.is_empty() {
                self.save_imported(&stored, jid, &row, std::mem::take(&mut results)).await?;
            }
            results = match self.read_cached_results(jid, minions).await {
                Ok(results) if spec.runs_states() => {
                    results.into_iter().map(|(minion, it)| (minion, it.of_state_run())).collect()
                }
                Ok(results) => results,
                Err(error) => {
                    tracing::warn!(%jid, %error, "a job in the job cache cannot be read");
                    return Ok(());
                }
            };
            for (minion, _) in &results {
                silent.remove(minion);
            }
            is_queued |= results.iter().any(|(_, result)| result.outcome == Outcome::Pending);
        }
        row.done = live.is_none() && silent.is_empty() && !is_queued;
        results.extend(pending(silent));
        if is_empty {
            row.warnings_json =
                r#"["The job cache names no minion for this job, and holds no return."]"#.into();
        } else if row.done {
            // Last, since the history keeps a return over any other outcome.
            for name in self.keyless(&spec).await {
                let result = MinionResult::keyless(self.registry.other_home_of(&name).as_deref());
                results.push((name, result));
            }
        }
        self.save_imported(&stored, jid, &row, results).await?;
        self.link_if_noted(jid).await?;
        if spec.is_orchestration() {
            // The newest jobs are imported first, so its children are in the history.
            self.link_by_stored_result(jid).await?;
        }
        Ok(())
    }

    /// Saves the results in batches. The job is done only with the last.
    async fn save_imported(
        &self,
        stored: &StoredJob,
        jid: &Jid,
        row: &JobRow,
        results: Vec<(String, MinionResult)>,
    ) -> Result<(), JobError> {
        let mut results = results.into_iter();
        loop {
            let batch = next_batch(&mut results);
            let is_last = results.len() == 0;
            let row = JobRow { done: row.done && is_last, ..row.clone() };
            self.save_batch(stored, jid, &row, true, &batch).await?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Gives a resumed job the returns that the history lacks or contradicts. While the history is
    /// behind, the minions are only expected, and their returns are recovered later.
    async fn learn_cached_returns(&self, job: &Job, returned: Vec<String>) {
        for minions in returned.chunks(self.minions_per_read()) {
            let results = match is_history_behind() {
                true => None,
                false => self.read_cached_results(&job.jid, minions).await.ok(),
            };
            let mut results = results.unwrap_or_else(|| pending(minions.to_vec()).collect());
            results.retain(|(minion, result)| {
                job.result(minion).is_none_or(|known| known.outcome != result.outcome)
            });
            job.learn(results);
        }
    }

    /// Returns the live job, resuming it if it is unfinished. A job that is only in the job cache
    /// is imported first. `None` if it has ended, is unknown, or belongs to another master.
    pub async fn resume_if_local(
        self: &Arc<Self>,
        jid: &Jid,
    ) -> Result<Option<Arc<Job>>, JobError> {
        if self.is_of_another_master(jid).await {
            Ok(None)
        } else {
            self.resume_through_this_master(jid).await
        }
    }

    /// Whether the job is in a shared store, and only another master's gateway can follow it.
    pub async fn is_of_another_master(&self, jid: &Jid) -> bool {
        boxed(async move {
            if !self.store.is_shared() || self.live(jid.as_str()).is_some() {
                return false;
            }
            // Its files outrank its name: this master may have been renamed, or be behind a syndic.
            let asked = jid.clone();
            let is_in_files = self.master.files(move |files| match files.has_call_file(&asked) {
                true => Some(true),
                false => files.job_cache().ok().map(|cache| cache.contains(asked.as_str())),
            });
            let is_in_files = is_in_files.await.ok().flatten();
            if is_in_files == Some(true) {
                return false;
            }
            let own_name = self.store.master();
            match self.store.job(jid.as_str()).await {
                Ok(Some(row)) if row.has_parts => {
                    let parts = self.store.parts(jid.as_str()).await.unwrap_or_default();
                    !parts.iter().any(|part| Some(part.master.as_str()) == own_name)
                }
                Ok(Some(JobRow { master: Some(master), .. })) => Some(master.as_str()) != own_name,
                // Version 0.1.0 stored no name, so only a job cache that lacks the job tells.
                Ok(Some(_)) => is_in_files == Some(false),
                Ok(None) => false,
                Err(_) => true,
            }
        })
        .await
    }

    /// Like [`Self::resume_if_local`], but does not check which master published the job.
    pub(in crate::jobs) async fn resume_through_this_master(
        self: &Arc<Self>,
        jid: &Jid,
    ) -> Result<Option<Arc<Job>>, JobError> {
        boxed(async move {
            let mut guard = None;
            loop {
                let live = self.live(jid.as_str());
                if let Some(job) = live.clone().filter(|job| job.is_followed) {
                    return Ok(job.spec.is_some().then_some(job));
                }
                let mut row = self.store.own_job(jid.as_str()).await?;
                if row.as_ref().is_some_and(|row| row.confirmed && row.done) {
                    return Ok(live);
                }
                if guard.is_none() {
                    // The lock's holder may be resuming this same job, so check again once we have it.
                    guard = Some(self.resume_lock.lock().await);
                    continue;
                }
                if row.as_ref().is_none_or(|row| !row.confirmed) {
                    self.import(jid).await?;
                    row = self.store.own_job(jid.as_str()).await?;
                }
                return match row.filter(|row| !row.done) {
                    Some(row) => self.resume(jid, &row).await.map(Some),
                    // Its `new` event may have come meanwhile, and the job not be stored yet.
                    None => Ok(self.live(jid.as_str()).filter(|job| job.spec.is_some()).or(live)),
                };
            }
        })
        .await
    }

    async fn resume(self: &Arc<Self>, jid: &Jid, row: &JobRow) -> Result<Arc<Job>, JobError> {
        let spec = row.spec()?;
        let settings = self.master.settings();
        let outcomes = self.store.own_outcomes(jid.as_str()).await?;
        let behind =
            if settings.order_masters { self.store.behind_syndics().await? } else { Vec::new() };
        let mut plan = Plan::new(&settings, spec.target(&settings.nodegroups), None, None);
        plan.age = jid.time().duration_until(Timestamp::now()).try_into().unwrap_or_default();
        let forecast = Published { missing: self.keyless(&spec).await, ..Published::default() };
        let kind = spec.kind;
        let job = Job::new(jid.clone(), Some(spec));
        job.restore(
            outcomes.into_iter().map(|row| (row.minion, row.outcome)),
            behind,
            row.warnings(),
        );
        self.cache_call(&job, row.call_json.len());
        self.restore_progress(&job).await?;
        if self.master.is_job_cache_external() && kind == JobKind::Minion {
            let cached = self.master.cached_returns(jid).await.unwrap_or_default().into_iter();
            job.learn(cached.map(|(minion, it)| (minion, MinionResult::returned(it))).collect());
        } else if let Some(cached) = self.cached(jid).await {
            self.learn_cached_returns(&job, cached.returned).await;
            job.learn(cached.call_result.into_iter().chain(pending(cached.expected)).collect());
            for BehindSyndic { minion, syndic } in cached.behind_syndics {
                job.expect_behind(&syndic, vec![minion]);
            }
        }
        let listening = {
            let mut live = self.live.lock();
            match live.get(jid.as_str()) {
                Some(meanwhile) if meanwhile.is_followed => return Ok(Arc::clone(meanwhile)),
                Some(stray) => job.learn(stray.settled(0)),
                None => {}
            }
            self.listen_in(&mut live, job).holding(self.place_for(&row.user_name).ok())
        };
        Ok(if kind == JobKind::Minion {
            self.follow(listening, plan, forecast)
        } else {
            self.follow_call(listening, CallSource::History)
        })
    }
}
