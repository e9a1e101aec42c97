//! Hands a runner to a resident Python worker, and ends its record if the worker cannot.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::cancel::{cancel_error, note_cancel, record_cancel};
use super::workers::{RunnerCall, WorkerError};
use super::{FunctionError, Functions, Started, opening_record, record_exception};
use crate::background;
use crate::jobs::OwnCall;
use crate::model::{Family, FunctionCall, Identity, Jid};
use crate::policy::Approved;
use crate::salt::install::Install;
use crate::salt::wire::markers;
use crate::salt::{CallLock, CallNotes};

/// How long the forks of a killed worker may take to end.
const FORKS_WAIT: Duration = Duration::from_secs(3);
const FORKS_PAUSE: Duration = Duration::from_millis(20);

/// Recorded in place of a user's name when a call is cancelled for running too long.
const TIME_LIMIT: &str = "worker_time_limit";

const KILLED: &str = "its process was killed before it returned, so it may have run in part.";
const SURVIVOR: &str = " A process that it detached still runs, but can publish nothing.";
const SSH_RUNS: &str = " Its salt-ssh runs may go on.";

/// What is left of a call whose worker has gone.
struct Remains {
    notes: CallNotes,
    /// Whether a fork that left the worker's process group still runs.
    has_survivor: bool,
}

impl Functions {
    pub(super) async fn start_on_worker(
        self: &Arc<Self>,
        install: &Install,
        call: Approved<FunctionCall>,
    ) -> Result<Started, FunctionError> {
        let worker =
            self.workers.reserve(install, call.owner()).await.map_err(FunctionError::NoWorker)?;
        let jid = self.claim_call(&call).await?;
        self.audit.record(call.audit_entry().function(&call).with_jid(&jid)).await?;
        call.mark_sending(Some(&jid)).await?;
        let mut own = self.jobs.own_call(&jid, &call, &call.owner().name, false).await;
        let cancellable = self.cancellable(&jid);
        let job = own.begin();
        let functions = Arc::clone(self);
        // Not among the tasks that a shutdown waits for: a busy worker finishes without us.
        let task = background::spawn(async move {
            let arguments = call.with_orchestration_jid(&own.jid).arguments;
            let runner = RunnerCall {
                jid: own.jid.as_str(),
                user: &call.owner().name,
                function: &call.function,
                arguments: &arguments,
                lock_file: own.lock.as_ref().map(|lock| lock.path()),
            };
            let ran = worker.run_runner(runner, &cancellable.stop.asked).await;
            // A sync, or an orchestration with one inside, may have changed a runner's parameters.
            if call.function.starts_with("saltutil.sync") || call.function.starts_with("state.") {
                functions.workers.forget_signatures();
            }
            match ran {
                Ok(record) => {
                    own.end(&record);
                    Ok(record)
                }
                Err(error) => {
                    let ending = functions.end_for_worker(own, &call, error, cancellable.stop.by());
                    functions.tasks.track(ending).await
                }
            }
        });
        let lost = FunctionError::NoResult(jid.clone());
        Ok(Started {
            jid,
            job,
            record: task.map(|ran| ran.unwrap_or(Err(lost))).boxed(),
            whole: None,
        })
    }

    /// Ends the call after its worker failed. The worker fired no `ret`, so anyone following the
    /// jid would otherwise wait forever.
    async fn end_for_worker(
        self: &Arc<Self>,
        own: OwnCall,
        call: &Approved<FunctionCall>,
        error: WorkerError,
        cancelled_by: Option<&Identity>,
    ) -> Result<Value, FunctionError> {
        let jid = own.jid.clone();
        let cancelled_by = match (&error, cancelled_by) {
            (WorkerError::Cancelled | WorkerError::Crashed(_), Some(by)) => Some(by.name.as_str()),
            (WorkerError::OverLimit(_), _) => Some(TIME_LIMIT),
            _ => None,
        };
        if let Some(by) = cancelled_by {
            note_cancel(own.lock.as_ref(), by, &[]).await;
        }
        let remains = match &own.lock {
            Some(lock) => remains(lock).await,
            None => None,
        };
        let has_survivor = remains.as_ref().is_some_and(|remains| remains.has_survivor);
        let mut record = opening_record(call, &jid);
        let failure = match cancelled_by {
            Some(by) => {
                let mut what_happened = self.cancel_remains(&own, remains, call, by).await;
                if let WorkerError::OverLimit(limit) = error {
                    what_happened = format!("after the limit of {limit:?} {what_happened}");
                }
                record_cancel(&mut record, by, &what_happened);
                cancel_error(jid.clone(), &record)
            }
            None if has_survivor => {
                let why = format!("{error}.{SURVIVOR}");
                record_exception(&mut record, call, "WorkerError", &why);
                FunctionError::Stopped { jid: jid.clone(), why }
            }
            None => {
                record_exception(&mut record, call, "WorkerError", &error.to_string());
                if let WorkerError::Crashed(status) = &error {
                    record[markers::LOST] = format!(
                        "Its Python worker ended before it returned ({status}). It may have run in part."
                    )
                    .into();
                }
                FunctionError::Worker { jid: jid.clone(), source: error }
            }
        };
        // It may have returned just before its worker was killed.
        if let Ok(Some(returned)) = self.master.cached_call(&jid).await {
            own.end(&returned);
            return Ok(returned);
        }
        if !own.has_fired() {
            self.record_end(call.family, &jid, &record).await;
        }
        own.end(&record);
        Err(failure)
    }

    /// Cancels what a killed runner had started, and says what came of the cancel.
    async fn cancel_remains(
        self: &Arc<Self>,
        own: &OwnCall,
        remains: Option<Remains>,
        call: &Approved<FunctionCall>,
        by: &str,
    ) -> String {
        let Some(Remains { notes, has_survivor }) = remains else {
            return format!("{KILLED} The jobs that it published are not known, and go on.");
        };
        let jobs = self.cancel_children(own.lock.as_ref(), notes.jobs, by).await;
        for (jid, function) in notes.calls {
            let Some((family, _)) = Family::split(&function) else { continue };
            if self.was_cut_short(&jid).await {
                let mut record =
                    json!({"fun": function, "jid": jid.as_str(), "user": call.owner().name});
                record_cancel(&mut record, by, KILLED);
                self.record_end(family, &jid, &record).await;
            }
        }
        let ssh_runs = if notes.has_used_ssh { SSH_RUNS } else { "" };
        let survivor = if has_survivor { SURVIVOR } else { "" };
        format!("{KILLED}{jobs}{ssh_runs}{survivor}")
    }

    /// Whether a call inside a runner has died without a return.
    async fn was_cut_short(&self, jid: &Jid) -> bool {
        let inner = jid.clone();
        let has_died = self.master.files(move |files| {
            let lock = files.call_lock(&inner).ok().flatten();
            lock.is_some_and(|lock| {
                lock.close_if_free().unwrap_or(false)
                    && lock.notes().is_ok_and(|notes| notes.success.is_none())
            })
        });
        has_died.await.unwrap_or(false)
            && !matches!(self.master.cached_call(jid).await, Ok(Some(_)))
    }
}

/// Bars the call from starting more, and waits for its forks to end. `None` if its lock file cannot
/// be used.
async fn remains(lock: &Arc<CallLock>) -> Option<Remains> {
    let deadline = Instant::now() + FORKS_WAIT;
    let closing = Arc::clone(lock);
    let notes = spawn_blocking(move || closing.forbid_more().and_then(|()| closing.notes()));
    let notes = notes.await.ok()?.ok()?;
    loop {
        let looking = Arc::clone(lock);
        let has_survivor = !spawn_blocking(move || looking.close_if_free()).await.ok()?.ok()?;
        if !has_survivor || Instant::now() >= deadline {
            return Some(Remains { notes, has_survivor });
        }
        sleep(FORKS_PAUSE).await;
    }
}
