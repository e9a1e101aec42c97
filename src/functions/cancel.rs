//! Cancels a runner that this gateway runs, with all that it has started.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{FunctionError, Functions};
use crate::audit::{Action, Entry};
use crate::auth::Principal;
use crate::background::{self, boxed};
use crate::jobs::JobError;
use crate::model::{Identity, Jid, Owner};
use crate::salt::wire::markers;
use crate::salt::{CallLock, MasterFiles};

/// A publish that was on its way may reach the master this long after its sender was killed.
const PUBLISH_LAG: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(500);
/// After an error the tries are further apart, and go on for as long as a cancel is in force.
const ERROR_RETRY: Duration = Duration::from_secs(5);
const RETRY_FOR: Duration = Duration::from_secs(86_400);
const CHILDREN_AT_ONCE: usize = 8;
/// The most child jobs that the result names.
const CHILDREN_NAMED: usize = 20;

/// The request to stop one call.
#[derive(Default)]
pub(super) struct Stop {
    by: OnceLock<Identity>,
    pub asked: CancellationToken,
    /// The minion jobs of a native call. A worker notes its own in the call's lock file.
    pub jobs: Mutex<Vec<Jid>>,
}

impl Stop {
    pub fn by(&self) -> Option<&Identity> {
        self.by.get()
    }
}

pub(super) type Stops = Mutex<HashMap<Jid, Arc<Stop>>>;

/// Lets a call be cancelled for as long as it is held.
pub(super) struct Cancellable {
    functions: Arc<Functions>,
    jid: Jid,
    pub stop: Arc<Stop>,
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        self.functions.stops.lock().remove(&self.jid);
    }
}

/// Ends a record with who cancelled the call.
pub(super) fn record_cancel(record: &mut Value, by: &str, what_happened: &str) {
    record["return"] = format!("Cancelled by {by}: {what_happened}").into();
    record["success"] = false.into();
    record["retcode"] = 1.into();
    record[markers::CANCELLED_BY] = by.into();
}

/// Writes the cancel to the call's lock file, so that a restarted gateway can finish it. `jobs` are
/// the child jobs that the file does not list yet.
pub(super) async fn note_cancel(lock: Option<&Arc<CallLock>>, by: &str, jobs: &[Jid]) {
    let by = by.to_owned();
    let jobs = jobs.to_vec();
    note(lock, move |lock| lock.note_cancel(&by, &jobs)).await;
}

async fn note(
    lock: Option<&Arc<CallLock>>,
    write: impl FnOnce(&CallLock) -> io::Result<()> + Send + 'static,
) {
    if let Some(lock) = lock.cloned()
        && let Ok(Err(error)) = spawn_blocking(move || write(&lock)).await
    {
        tracing::warn!(%error, "a runner's cancel could not be noted in its lock file");
    }
}

/// The result of one attempt to cancel a runner's jobs. Jobs that had finished are left out.
#[derive(Default)]
struct Tried {
    cancelled: Vec<Jid>,
    /// Nothing shows yet that these were published.
    unseen: Vec<Jid>,
    failed: Vec<Jid>,
}

impl Tried {
    fn sentences(&self) -> String {
        sentence("It had started these jobs, which were told to stop", &self.cancelled)
            + &sentence(
                "These may have been published, and for two minutes the gateway tries to cancel them",
                &self.unseen,
            )
            + &sentence(
                "The cancel of these could not be stored yet, so they go on while the gateway tries again",
                &self.failed,
            )
    }
}

/// What the caller who waits for a cancelled call is told.
pub(super) fn cancel_error(jid: Jid, record: &Value) -> FunctionError {
    FunctionError::Stopped { jid, why: record["return"].as_str().unwrap_or_default().into() }
}

impl Functions {
    pub(super) fn cancellable(self: &Arc<Self>, jid: &Jid) -> Cancellable {
        let stop = Arc::<Stop>::default();
        self.stops.lock().insert(jid.clone(), Arc::clone(&stop));
        Cancellable { functions: Arc::clone(self), jid: jid.clone(), stop }
    }

    pub fn can_cancel(&self, jid: &Jid) -> bool {
        self.stops.lock().contains_key(jid)
    }

    pub fn cancellable_jids(&self) -> Vec<String> {
        self.stops.lock().keys().map(Jid::to_string).collect()
    }

    /// Tells a runner to stop; false if this gateway does not run it. Its result says what came of it.
    pub async fn cancel(
        &self,
        who: &Principal,
        jid: &Jid,
        owner: Option<&Owner>,
    ) -> Result<bool, FunctionError> {
        if !who.owns(owner) {
            self.policy.require_full_rights(who, "cancelling someone else's runner")?;
        }
        let Some(stop) = self.stops.lock().get(jid).cloned() else { return Ok(false) };
        self.audit.record(Entry::new(Action::Cancel, &who.actor()).with_jid(jid)).await?;
        stop.by.get_or_init(|| who.identity.clone());
        stop.asked.cancel();
        Ok(true)
    }

    /// Cancels the minion jobs of a runner that has stopped, and returns a sentence or two about
    /// them.
    /// Call [`note_cancel`] first.
    pub(super) async fn cancel_children(
        self: &Arc<Self>,
        lock: Option<&Arc<CallLock>>,
        jids: Vec<Jid>,
        by: &str,
    ) -> String {
        boxed(async move {
            let tried = self.try_to_cancel(jids, by).await;
            let told = tried.sentences();
            if tried.unseen.is_empty() && tried.failed.is_empty() {
                note(lock, CallLock::note_cancel_settled).await;
            } else {
                background::spawn(Arc::clone(self).keep_cancelling(
                    lock.cloned(),
                    tried,
                    by.to_owned(),
                ));
            }
            told
        })
        .await
    }

    /// Carries on the cancels that a gateway had not stored when it stopped.
    pub async fn resume_cancels(self: Arc<Self>) {
        self.master.next_connection(0).await;
        let unsettled = self.master.files(MasterFiles::unsettled_cancels).await;
        let unsettled = unsettled.flatten().unwrap_or_else(|error| {
            tracing::error!(%error, "the cancels of runners could not be resumed");
            Vec::new()
        });
        for (lock, notes) in unsettled {
            let by = notes.unsettled_cancel.unwrap_or_default();
            self.cancel_children(Some(&Arc::new(lock)), notes.jobs, &by).await;
        }
    }

    async fn keep_cancelling(
        self: Arc<Self>,
        lock: Option<Arc<CallLock>>,
        mut tried: Tried,
        by: String,
    ) {
        let began = Instant::now();
        while !(tried.unseen.is_empty() && tried.failed.is_empty()) {
            if began.elapsed() > RETRY_FOR {
                let jids = &tried.failed;
                tracing::error!(?jids, "a runner's jobs are not cancelled until the next start");
                return;
            }
            sleep(if tried.failed.is_empty() { RETRY } else { ERROR_RETRY }).await;
            tried = self.try_to_cancel([tried.unseen, tried.failed].concat(), &by).await;
            if began.elapsed() > PUBLISH_LAG {
                for jid in tried.unseen.drain(..) {
                    tracing::warn!(%jid, "a runner's job never appeared, and is not cancelled");
                }
            }
        }
        note(lock.as_ref(), CallLock::note_cancel_settled).await;
    }

    async fn try_to_cancel(&self, jids: Vec<Jid>, by: &str) -> Tried {
        boxed(async move {
            let results = stream::iter(jids)
                .map(|jid| async move { (self.cancel_if_running(&jid, by).await, jid) })
                .buffered(CHILDREN_AT_ONCE);
            let mut tried = Tried::default();
            for (result, jid) in results.collect::<Vec<_>>().await {
                match result {
                    Ok(Some(true)) => tried.cancelled.push(jid),
                    Ok(Some(false)) => {}
                    Ok(None) => tried.unseen.push(jid),
                    Err(error) => {
                        tracing::warn!(%jid, %error, "a runner's job could not be cancelled yet");
                        tried.failed.push(jid);
                    }
                }
            }
            tried
        })
        .await
    }

    /// Whether there was anything to cancel; `None` if nothing shows yet that it was published.
    async fn cancel_if_running(&self, jid: &Jid, by: &str) -> Result<Option<bool>, JobError> {
        let may_run = self.jobs.child_may_run(jid).await?;
        if may_run == Some(true) {
            self.jobs.cancel_child(jid, by).await?;
        }
        Ok(may_run)
    }
}

fn sentence(opening: &str, jids: &[Jid]) -> String {
    let named: Vec<_> = jids.iter().take(CHILDREN_NAMED).map(Jid::as_str).collect();
    match jids.len() - named.len() {
        _ if named.is_empty() => String::new(),
        0 => format!(" {opening}: {}.", named.join(", ")),
        more => format!(" {opening}: {} and {more} more.", named.join(", ")),
    }
}
