//! Runner and wheel calls that this gateway runs, itself or in a worker. It knows more of them
//! than their events tell: the arguments as they were given, and the whole result.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::follow::wait_for_returns_on_bus;
use super::master_calls::call_result;
use crate::background;
use crate::jobs::{Job, JobError, Jobs};
use crate::model::{FunctionCall, Jid, JobSpec, Outcome, secrets};
use crate::salt::CallLock;

pub(in crate::jobs) struct Own {
    pub spec: JobSpec,
    /// Whether it runs in the gateway itself, and not in a worker.
    pub is_native: bool,
    /// Set when its `ret` event has come.
    pub fired: CancellationToken,
}

/// Held from before the call's first event until its end is known.
pub(crate) struct OwnCall {
    jobs: Arc<Jobs>,
    pub jid: Jid,
    /// `None` if the file could not be made, which does not stop the call.
    pub lock: Option<Arc<CallLock>>,
    job: Option<Arc<Job>>,
    fired: CancellationToken,
}

impl Jobs {
    pub async fn own_call(
        self: &Arc<Self>,
        jid: &Jid,
        call: &FunctionCall,
        user: &str,
        is_native: bool,
    ) -> OwnCall {
        let lock = {
            let jid = jid.clone();
            self.master.files(move |files| files.lock_call(&jid)).await.flatten()
        };
        let lock =
            lock.inspect_err(|error| tracing::warn!(%jid, %error, "a call runs without its lock"));
        let fired = CancellationToken::new();
        let spec = JobSpec::of_function_call(call, user);
        let own = Own { spec, is_native, fired: fired.clone() };
        self.calls.own.lock().insert(jid.to_string(), own);
        let lock = lock.ok().map(Arc::new);
        OwnCall { jobs: Arc::clone(self), jid: jid.clone(), lock, job: None, fired }
    }

    /// Whether a runner's minion job may be running anywhere, now or later. `None` if nothing
    /// shows that it was published.
    pub async fn child_may_run(self: &Arc<Self>, jid: &Jid) -> Result<Option<bool>, JobError> {
        if self.resume_if_local(jid).await?.is_some_and(|job| !job.is_done()) {
            return Ok(Some(true));
        }
        if self.store.job(jid.as_str()).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(!self.may_still_run(jid).await?.is_empty()))
    }
}

impl OwnCall {
    /// Adds the call to the history, now that it is certain to run.
    pub fn begin(&mut self) -> Option<Arc<Job>> {
        self.job = self.jobs.call_began(&self.jid, &Value::Null);
        self.job.clone()
    }

    /// Whether its `ret` event has come.
    pub fn has_fired(&self) -> bool {
        self.fired.is_cancelled()
    }

    /// Records the call's end from its final record. Never waits.
    pub fn end(mut self, record: &Value) {
        let mut record = record.clone();
        background::spawn(async move {
            let outcome = call_result(&record).outcome;
            if let Some(lock) = self.lock.clone().filter(|_| outcome.is_return()) {
                let success = outcome == Outcome::Succeeded;
                let _ = self.jobs.master.files(move |_| lock.note_return(success)).await;
            }
            if let Some(job) = &self.job {
                self.fired.run_until_cancelled(wait_for_returns_on_bus(job)).await;
            }
            if !self.job.as_ref().is_some_and(|job| job.is_done()) {
                secrets::clean_function_record(&mut record);
                self.jobs.set_call_result(&self.jid, &record);
            }
            if let Some(job) = &self.job {
                job.saved().await;
            }
            if let Some(lock) = self.lock.take() {
                let _ = self
                    .jobs
                    .master
                    .files(move |files| files.remove_lock_unless_needed(&lock))
                    .await;
            }
        });
    }

    /// Removes the lock file of a call that never began.
    pub async fn discard(mut self) {
        if let Some(lock) = self.lock.take() {
            let _ = self.jobs.master.files(move |_| lock.remove()).await;
        }
    }
}

impl Drop for OwnCall {
    fn drop(&mut self) {
        self.jobs.calls.own.lock().remove(self.jid.as_str());
    }
}
