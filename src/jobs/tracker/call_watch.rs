//! Watches a runner or wheel call until it returns, or is shown to have ended without a return.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::follow::wait_for_returns_on_bus;
use super::master_calls::{RUNNING, stored_call_result};
use crate::background;
use crate::jobs::{Job, Jobs, LiveJobGuard, MinionResult};
use crate::model::{Family, Outcome};
use crate::salt::{Liveness, Published, REACTOR_USER, WatchedCall};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The longest that the first search for the process may delay saving the call.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// An external job cache costs a Python call, so it is seldom asked about a call that may be running.
const EXTERNAL_CACHE_PAUSE: Duration = Duration::from_secs(60);
/// How long a verdict waits for a job cache that cannot be read.
const UNREADABLE_CACHE_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_UNSEEN: Duration = Duration::from_secs(86_400);

const UNSEEN: &str = "It has started on the master, and has not returned. The gateway finds no process that belongs to this call, so nothing shows whether it still runs.";
const UNSEEN_FOR_A_DAY: &str = "No result has come in a day, and the gateway finds no process that belongs to this call. It may still be running.";

const NO_VALUE: &str = "It returned while the gateway was not listening, and the job cache does \
    not have its value.";

/// The result of a call that returned according to its lock file, but whose value is unknown.
fn returned_without_value(success: bool) -> MinionResult {
    let answer = json!({"return": null, "retcode": i64::from(!success), "success": success});
    MinionResult { reason: Some(NO_VALUE.into()), ..MinionResult::returned(answer) }
}

/// The result of a call that ended with no return seen, on a master that stores no such returns.
fn unstored(evidence: String, what: &str) -> MinionResult {
    let reason = format!(
        "{evidence}, and no return was heard. This master stores no {what}, so it may have run whole or in part."
    );
    MinionResult::without_return(Outcome::Lost, reason)
}

fn age(job: &Job) -> Duration {
    job.jid.time().duration_until(Timestamp::now()).try_into().unwrap_or_default()
}

/// How the gateway came to follow a call.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::jobs) enum CallSource {
    ThisMaster,
    ClusterPeer,
    History,
}

fn watched(job: &Job, source: CallSource, is_cluster: bool) -> Option<WatchedCall> {
    let spec = job.spec.as_ref()?;
    Some(WatchedCall {
        jid: job.jid.clone(),
        family: Family::of(spec.kind)?,
        function: spec.function_name(),
        user: spec.user.clone(),
        arguments: spec.has_arguments().then(|| spec.arguments()),
        since: Instant::now(),
        is_on_peer: source == CallSource::ClusterPeer,
        may_be_on_peer: is_cluster && source == CallSource::History,
    })
}

impl Jobs {
    /// Starts recording and watching a call. For one from the history, the job cache is read without
    /// the usual pause, since it may have returned while the gateway was down.
    pub(in crate::jobs) fn follow_call(
        self: &Arc<Self>,
        listening: LiveJobGuard,
        source: CallSource,
    ) -> Arc<Job> {
        let job = Arc::clone(&listening.job);
        job.set_forecast(Published::default(), &[]);
        let jobs = Arc::clone(self);
        let task_job = Arc::clone(&job);
        let is_cluster = self.master.settings().cluster.is_some();
        let Some(call) = watched(&job, source, is_cluster) else { return job };
        let steps = self.open_notebook(&job).map(|notebook| {
            let (jobs, job) = (Arc::clone(self), Arc::clone(&job));
            background::spawn(async move { jobs.follow_steps(&job, notebook).await })
        });
        background::spawn(async move {
            // Look for a runner's process first, since it may exit soon. Wheel and reactor calls
            // run in the master's daemons, which can be found later.
            if call.family == Family::Runner && call.user != REACTOR_USER {
                tokio::select! {
                    () = task_job.done() => {}
                    _ = timeout(FIRST_CHECK_TIMEOUT, jobs.check_liveness(&task_job, &call)) => {}
                }
            }
            background::spawn(Arc::clone(&jobs).record(listening));
            jobs.watch(&task_job, &call, source == CallSource::History).await;
            let has_returned =
                task_job.settled(0).iter().any(|(_, result)| result.answer.is_some());
            task_job.saved().await;
            if let Some(steps) = steps {
                // The notes are in the lock file, which goes next.
                let _ = steps.await;
            }
            let mut processes = Arc::clone(&jobs.calls.processes).lock_owned().await;
            let _ = jobs
                .master
                .files(move |files| processes.forget(files, &call.jid, has_returned))
                .await;
        });
        job
    }

    async fn watch(&self, job: &Job, call: &WatchedCall, is_resumed: bool) {
        let mut cache_asked = (!is_resumed).then(Instant::now);
        let mut found_ended: Option<Instant> = None;
        let pause = || (call.since.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        while timeout(pause(), job.done()).await.is_err() {
            if self.is_own(call) {
                continue;
            }
            let liveness = self.check_liveness(job, call).await;
            let has_ended = matches!(liveness, Some(Liveness::Ended(_) | Liveness::Returned(_)));
            // A verdict takes two looks in a row, since processes fork while they are listed.
            let ended_before = found_ended.filter(|_| has_ended);
            found_ended = has_ended.then(|| ended_before.unwrap_or_else(Instant::now));
            let is_local = !self.master.is_job_cache_external();
            let is_due = cache_asked.is_none_or(|at| at.elapsed() > EXTERNAL_CACHE_PAUSE);
            if !(is_local || is_due || ended_before.is_some()) {
                continue;
            }
            cache_asked = Some(Instant::now());
            let lost = |evidence, cache: &str| {
                let reason = format!("{evidence}, and {cache}. It may have run in part.");
                MinionResult::without_return(Outcome::Lost, reason)
            };
            let is_stored = self.master.stores_call_results(call.family);
            let result = match (self.master.cached_call(&job.jid).await, liveness, ended_before) {
                (Ok(Some(record)), ..) => stored_call_result(json!({"return": record})),
                (stored, Some(Liveness::Returned(success)), Some(since))
                    if stored.is_ok()
                        || !is_stored
                        || since.elapsed() > UNREADABLE_CACHE_TIMEOUT =>
                {
                    returned_without_value(success)
                }
                (_, Some(Liveness::Ended(evidence)), Some(_)) if !is_stored => {
                    unstored(evidence, &format!("{} results", call.family.name()))
                }
                (Ok(None), Some(Liveness::Ended(evidence)), Some(_)) => {
                    lost(evidence, "the job cache holds no return")
                }
                (Err(error), Some(Liveness::Ended(evidence)), Some(since))
                    if since.elapsed() > UNREADABLE_CACHE_TIMEOUT =>
                {
                    lost(evidence, &format!("the job cache cannot be read: {error}"))
                }
                (_, Some(Liveness::Unknown), _) if age(job) > LONGEST_UNSEEN => {
                    MinionResult::without_return(Outcome::Unresponsive, UNSEEN_FOR_A_DAY)
                }
                _ => continue,
            };
            wait_for_returns_on_bus(job).await;
            for master in job.open() {
                job.set(&master, result.clone());
            }
        }
    }

    fn is_own(&self, call: &WatchedCall) -> bool {
        self.calls.own.lock().contains_key(call.jid.as_str())
    }

    /// Checks whether the call's process is alive, and notes in the result's reason if none is
    /// found.
    async fn check_liveness(&self, job: &Job, call: &WatchedCall) -> Option<Liveness> {
        if self.is_own(call) {
            return Some(Liveness::Running);
        }
        if call.is_on_peer {
            return Some(Liveness::Unknown);
        }
        let mut processes = Arc::clone(&self.calls.processes).lock_owned().await;
        let liveness = {
            let call = call.clone();
            self.master.files(move |files| processes.liveness(files, &call)).await.flatten()
        };
        let liveness = liveness
            .inspect_err(|error| tracing::warn!(jid = %job.jid, %error, "the process of a call could not be looked for"))
            .ok()?;
        let reason = if liveness == Liveness::Unknown { UNSEEN } else { RUNNING };
        for master in job.open() {
            if job.result(&master).is_some_and(|known| known.reason.as_deref() != Some(reason)) {
                job.set(&master, MinionResult::without_return(Outcome::Running, reason));
            }
        }
        Some(liveness)
    }
}
