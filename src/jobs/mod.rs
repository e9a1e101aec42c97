//! Minion jobs: publishing them at most once, and following each minion to an outcome.

mod follow;
mod job;
mod outcome;
mod probe;
mod publish;
mod report;
mod round;
mod silence;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use job::Job;
pub(crate) use outcome::{MinionResult, Outcome};
pub(crate) use publish::JobError;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::events::Events;
use crate::salt::{Master, Published};

pub(crate) struct Jobs {
    master: Arc<Master>,
    events: Arc<Events>,
    /// Work that a shutdown waits for.
    tasks: TaskTracker,
    /// Jobs and probes that are not done, by jid.
    live: Mutex<HashMap<String, Arc<Job>>>,
    /// When each minion was last probed, if nothing has come from it since.
    unanswered: Mutex<HashMap<String, Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a job listening to the bus for as long as it is held.
struct Listening {
    jobs: Arc<Jobs>,
    job: Arc<Job>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        lock(&self.jobs.live).remove(self.job.jid.as_str());
    }
}

impl Jobs {
    pub fn new(master: Arc<Master>, events: Arc<Events>, tasks: TaskTracker) -> Self {
        Self { master, events, tasks, live: Mutex::default(), unanswered: Mutex::default() }
    }

    fn listen(self: &Arc<Self>, job: Job) -> Listening {
        let job = Arc::new(job);
        lock(&self.live).insert(job.jid.to_string(), Arc::clone(&job));
        Listening { jobs: Arc::clone(self), job }
    }

    /// Called by the bus reader for every event, so no return is ever missed. Never waits.
    pub fn observe(&self, tag: &str, data: Value) {
        let live = |jid: &str| lock(&self.live).get(jid).cloned();
        match tag.split('/').take(6).collect::<Vec<_>>()[..] {
            // A minion can fire under any tag, but the master sets `id` and adds no `return`.
            ["salt", "job", jid, "ret", minion]
                if data.get("return").is_some()
                    && (data["id"] == minion || data["resource_id"] == minion) =>
            {
                lock(&self.unanswered).remove(minion);
                if let Some(job) = live(jid) {
                    let minion = data["resource_id"].as_str().unwrap_or(minion).to_owned();
                    job.set(&minion, MinionResult::returned(data));
                }
            }
            ["salt", "minion", minion, "start"] => {
                lock(&self.unanswered).remove(minion);
            }
            ["syndic", syndic, jid] => {
                if let Some(job) = live(jid) {
                    job.expect_behind(syndic, Published::from_fields(&data).minions);
                }
            }
            _ => {}
        }
    }

    /// Runs file work off the async threads.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Master) -> std::io::Result<T> + Send + 'static,
    ) -> std::io::Result<T> {
        let master = Arc::clone(&self.master);
        tokio::task::spawn_blocking(move || work(&master)).await?
    }
}
