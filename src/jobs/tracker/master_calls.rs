//! Records runner and wheel calls, which run on the master, with their arguments and whole results.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::call_watch::CallSource;
use super::follow::wait_for_returns_on_bus;
use super::observe::MAX_LIVE;
use super::own_calls::Own;
use crate::background;
use crate::jobs::overload::Overload;
use crate::jobs::{Job, Jobs, MinionResult};
use crate::model::{Jid, JobSpec, Outcome, is_orchestration, secrets};
use crate::salt::CallStep;
use crate::salt::files::calls;
use crate::salt::wire::markers;
use crate::salt::{CallProcesses, returns};
use crate::store::StoreError;

/// Results that may wait at once for a look at the job cache or the history.
const MAX_COMPLETING: usize = 256;
const SAVE_WAIT: Duration = Duration::from_secs(10);
const ECHOES: usize = 64;
const LARGEST_ECHO: usize = 64 << 10;
/// The master fires an echo through a connection of its own, so it can come after the call's end.
const ECHO_WAIT: Duration = Duration::from_millis(300);

pub(in crate::jobs) const RUNNING: &str = "It has started on the master, and has not returned.";

pub(in crate::jobs) struct MasterCalls {
    /// The calls that this gateway runs itself or in a worker, by jid.
    pub own: Mutex<HashMap<String, Own>>,
    pub processes: Arc<tokio::sync::Mutex<CallProcesses>>,
    /// The newest records that repeat a wheel call under a second jid.
    echoes: Mutex<VecDeque<Value>>,
    completing: Arc<Semaphore>,
}

impl Default for MasterCalls {
    fn default() -> Self {
        Self {
            own: Mutex::default(),
            processes: Arc::default(),
            echoes: Mutex::default(),
            completing: Semaphore::new(MAX_COMPLETING).into(),
        }
    }
}

impl Jobs {
    /// Handles a call's `new` or `ret` event. Never waits.
    pub(in crate::jobs) fn call_event(
        self: &Arc<Self>,
        jid: &str,
        step: CallStep,
        mut record: Value,
    ) {
        let Some(jid) = Jid::parse(jid) else { return };
        let echoes = &self.calls.echoes;
        match (step, calls::is_echo(&record)) {
            (CallStep::New, true) => {}
            (CallStep::New, false) => drop(self.call_began(&jid, &record)),
            (_, true) if record.to_string().len() > LARGEST_ECHO => {}
            (_, true) => {
                let mut echoes = echoes.lock();
                echoes.truncate(ECHOES - 1);
                echoes.push_front(record);
            }
            (_, false) => {
                if record.get("fun_args").is_none() {
                    record["fun_args"] = calls::echoed_arguments(&record, echoes.lock().iter());
                    if record["fun_args"].is_null()
                        && let Some(permit) = self.permit_to_wait_for_echo(&jid)
                    {
                        let jobs = Arc::clone(self);
                        background::spawn(async move {
                            tokio::time::sleep(ECHO_WAIT).await;
                            record["fun_args"] =
                                calls::echoed_arguments(&record, jobs.calls.echoes.lock().iter());
                            drop(permit);
                            jobs.call_ended(jid, record);
                        });
                        return;
                    }
                }
                self.call_ended(jid, record);
            }
        }
    }

    /// `None` if the call's arguments are known already, or too many calls are waiting.
    fn permit_to_wait_for_echo(&self, jid: &Jid) -> Option<OwnedSemaphorePermit> {
        let job = self.live(jid.as_str())?;
        job.spec.as_ref().filter(|spec| !spec.has_arguments())?;
        Arc::clone(&self.calls.completing).try_acquire_owned().ok()
    }

    /// The call's job, which is followed from now on. `None` if there is no room for it.
    pub(in crate::jobs) fn call_began(
        self: &Arc<Self>,
        jid: &Jid,
        record: &Value,
    ) -> Option<Arc<Job>> {
        // Before 3008 a wheel call's events have no arguments, and large ones are cut in any event.
        let own = self.calls.own.lock().get(jid.as_str()).map(|own| own.spec.clone());
        let is_own = own.is_some();
        let spec = own.or_else(|| JobSpec::function(record))?;
        if !is_own && self.live(jid.as_str()).is_none() {
            self.guesses.lock().saw_job(jid, &spec);
        }
        let Ok(place) = self.place_for(&spec.user) else {
            self.defer(Overload::LiveJobs);
            return self.live(jid.as_str());
        };
        let job = Job::new(jid.clone(), Some(spec));
        job.set(self.master.id(), MinionResult::without_return(Outcome::Running, RUNNING));
        // The bus and the call's own request may both get here, at the same time.
        let mut live = self.live.lock();
        if live.contains_key(jid.as_str()) || live.len() >= MAX_LIVE {
            return live.get(jid.as_str()).cloned();
        }
        let listening = self.listen_in(&mut live, job).holding(place);
        drop(live);
        let source = match record.get(markers::CLUSTER_PEER) {
            Some(_) => CallSource::ClusterPeer,
            None => CallSource::ThisMaster,
        };
        Some(self.follow_call(listening, source))
    }

    /// Handles a call's final record, from which the secrets have already been removed.
    pub fn call_ended(self: &Arc<Self>, jid: Jid, mut record: Value) {
        let is_cut = returns::is_trimmed(&record["return"]);
        if let Some(own) = self.calls.own.lock().get(jid.as_str()) {
            own.fired.cancel();
            if is_cut {
                return;
            }
        }
        let live = self.live(jid.as_str());
        let spec = live.as_ref().and_then(|job| job.spec.as_ref());
        let adds_arguments =
            record["fun_args"].is_array() && !spec.is_some_and(JobSpec::has_arguments);
        let permit = (is_cut || adds_arguments)
            .then(|| Arc::clone(&self.calls.completing).try_acquire_owned().ok());
        let Some(permit) = permit.flatten() else { return self.set_call_result(&jid, &record) };
        let jobs = Arc::clone(self);
        background::spawn(async move {
            if is_cut && let Ok(Some(mut whole)) = jobs.master.cached_call(&jid).await {
                secrets::clean_function_record(&mut whole);
                record = whole;
            }
            if let Err(error) = jobs.add_arguments(&jid, live.as_deref(), &record).await {
                tracing::warn!(%jid, %error, "a call's arguments could not be stored");
            }
            jobs.set_call_result(&jid, &record);
            drop(permit);
        });
    }

    pub(in crate::jobs) fn set_call_result(self: &Arc<Self>, jid: &Jid, record: &Value) {
        let spec = |_: &Value| JobSpec::function(record);
        self.returned(jid.as_str(), self.master.id(), call_result(record), spec);
    }

    /// Stores the arguments of a call that was first saved from an event without them.
    async fn add_arguments(
        &self,
        jid: &Jid,
        live: Option<&Job>,
        record: &Value,
    ) -> Result<(), StoreError> {
        let Some(spec) = JobSpec::function(record).filter(JobSpec::has_arguments) else {
            return Ok(());
        };
        if let Some(job) = live {
            let _ = timeout(SAVE_WAIT, job.saved()).await;
        }
        let stored = self.store.job(jid.as_str()).await?.map(|row| row.spec()).transpose()?;
        if stored.is_some_and(|it| !it.has_arguments() && it.call.function == spec.call.function) {
            let (masked, _) = spec.masked(&self.master.config().own.masks);
            self.store.replace_call(jid.as_str(), &masked.call.to_json()).await?;
        }
        Ok(())
    }

    /// The call's outcome and reason in the history, once it has ended.
    pub async fn call_verdict(&self, jid: &Jid) -> Option<(Outcome, Option<String>)> {
        if self.live(jid.as_str()).is_some_and(|job| !job.is_done()) {
            return None;
        }
        let row = self.store.result(jid.as_str(), self.master.id()).await.ok()??;
        Some((row.outcome, row.reason)).filter(|(outcome, _)| !outcome.is_open())
    }

    /// Follows a call that the gateway has passed to the master to run, even if the bus shows no
    /// event for it. `None` if it has already ended.
    pub async fn follow_delegated_call(
        self: &Arc<Self>,
        jid: &Jid,
        opening: &Value,
        ending: impl Future<Output = Result<Value, String>> + Send + 'static,
    ) -> Option<Arc<Job>> {
        if self.live(jid.as_str()).is_none()
            && matches!(self.store.job(jid.as_str()).await, Ok(None))
        {
            self.call_began(jid, opening);
        }
        let job = self.live(jid.as_str())?;
        let jobs = Arc::clone(self);
        let task_job = Arc::clone(&job);
        background::spawn(async move {
            let result = tokio::select! {
                () = task_job.done() => return,
                ended = ending => ended.map_or_else(|cause| MinionResult::without_return(Outcome::Lost, cause), |record| call_result(&record)),
            };
            wait_for_returns_on_bus(&task_job).await;
            jobs.returned(task_job.jid.as_str(), jobs.master.id(), result, |_| None);
        });
        Some(job)
    }
}

/// Salt calls `state.orchestrate_single` and `state.orchestrate_high` a success in any case.
fn has_failed_step(record: &Value) -> bool {
    let runner = record["fun"].as_str().and_then(|name| name.strip_prefix("runner."));
    runner.is_some_and(is_orchestration)
        && returns::orchestration_run(&record["return"])
            .is_some_and(|run| returns::has_failed_state(run) || returns::is_state_error(run))
}

/// The master's result in the record of a runner or wheel call.
pub(in crate::jobs) fn call_result(record: &Value) -> MinionResult {
    if let Some(reason) = record[markers::LOST].as_str() {
        return MinionResult::without_return(Outcome::Lost, reason);
    }
    // Salt calls a function with the wrong arguments a success.
    let is_usage =
        record["return"].as_str().is_some_and(|text| text.starts_with(markers::WRONG_ARGUMENTS));
    let failed = record["success"] == false || is_usage || has_failed_step(record);
    let mut result = MinionResult::returned(
        json!({"return": record["return"], "retcode": record["retcode"].as_i64().unwrap_or(failed.into()), "success": !failed}),
    );
    if record[markers::CANCELLED_BY].is_string() {
        result.reason = record["return"].as_str().map(String::from);
    }
    result
}

/// The master's result in a record from the job cache. Salt stores generated keys and tokens there,
/// so they are removed first.
pub(in crate::jobs) fn stored_call_result(mut stored: Value) -> MinionResult {
    secrets::clean_function_record(&mut stored["return"]);
    call_result(&stored["return"])
}
