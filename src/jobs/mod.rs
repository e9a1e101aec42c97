//! Jobs: publishing ours at most once, and following every job on the bus to its outcomes.
//!
//! # A job's life cycle
//!
//! 1. **It enters** in one of three ways. `tracker::publish` sends one of ours: it claims the jid
//!    in `owners`, writes the audit record, and listens before it publishes. `tracker::observe`
//!    sees someone else's `new` event. `history::import` resumes one from the store and the job
//!    cache, after a restart or when it is asked for. Each puts a [`Job`] into `Jobs::live`.
//! 2. **It is followed** by one task, in `tracker::follow`. The bus reader gives it returns, which
//!    count at once and are then checked against the job cache by `tracker::verify`. Minions that
//!    have not returned are probed in rounds, by `tracker::round`.
//! 3. **It is stored** by `history::record` after each change. Each change raises the job's
//!    version, and [`Job::saved`] waits until the store has that version. An outcome's event is
//!    announced only once it is stored. A return is held compressed until then, and afterwards only
//!    if a caller waits for it or the history may not keep it.
//! 4. **It is done** when the master's forecast is in, every minion has an outcome, and no hold is
//!    left. A hold is a reason to expect more minions, such as a syndic that has yet to answer. A
//!    return that the job cache disproves makes the job not done again.
//! 5. **It leaves** `Jobs::live` once it is done, checked and stored. A later return gets a
//!    short-lived `Job` that only carries it to the store.
//!
//! A cancel is a stored request with a task of its own, in `tracker::kill`, so it outlives the
//! `Job`. Runner and wheel calls take the same steps, but `tracker::call_watch` looks at their
//! processes in place of probing. `steps` ties the jobs that a runner starts to it, and `progress`
//! counts a run's states.
//!
//! Of a job on several masters, each master's gateways follow its own part as if it were the whole
//! job. The store sums the parts up, and `history::views` shows them together.
//!
//! # Locks
//!
//! | Lock | Guards | Held across `await` |
//! |---|---|---|
//! | `Jobs::resume_lock` | Importing or resuming a job, so that neither happens twice | Yes |
//! | `Jobs::live` | Which jobs are live. A return is added, and a finished job removed, under it, so no return falls between the two | No |
//! | A `Job`'s state | Its results, holds and version | No |
//!
//! Take them in that order. `unanswered`, `silent_syndics`, `last_heard`, `kills` and `guesses` are each held for a moment,
//! with no other lock taken meanwhile. The bus reader takes only locks that are never held across
//! an `await`.

mod answer;
mod cached_returns;
mod history;
mod outcome;
mod overload;
mod owners;
mod parts;
mod progress;
mod spec;
mod steps;
mod tracker;
mod verified_results;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use history::queries::JobSummary;
pub(crate) use history::reader::History;
pub(crate) use history::record::{DoneEventData, OutcomeEventData};
pub(crate) use history::results::ResultFilter;
pub(crate) use history::secrets::{forget_secrets, with_cache_timeout};
pub(crate) use history::trend::{Interval, OutcomeCounts};
pub(crate) use history::views::{PartView, PartViews};
pub(crate) use outcome::MinionResult;
pub(crate) use owners::Owners;
use parking_lot::Mutex;
pub(crate) use steps::{SeenStep, SeenSteps};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
pub(crate) use tracker::job::Job;
pub(crate) use tracker::own_calls::OwnCall;
pub(crate) use tracker::publish::JobError;

use crate::audit::Audit;
use crate::background::Tasks;
use crate::events::Events;
use crate::recent::Recent;
use crate::registry::Registry;
use crate::salt::Master;
use crate::share::{Holder, NoRoom, Part, Shares};
use crate::store::Store;

type Live = HashMap<String, Arc<Job>>;

pub(crate) struct Jobs {
    master: Arc<Master>,
    events: Arc<Events>,
    pub owners: Arc<Owners>,
    pub registry: Arc<Registry>,
    store: Store,
    audit: Arc<Audit>,
    /// Work that a shutdown waits for.
    tasks: Tasks,
    /// Probes that are out, and jobs that are not yet done and stored, by jid.
    live: Mutex<Live>,
    /// Each user's share of the live jobs.
    places: Shares,
    catch_up_wanted: Notify,
    calls: tracker::master_calls::MasterCalls,
    /// Held while a job enters the history or is resumed, so that neither happens twice.
    resume_lock: tokio::sync::Mutex<()>,
    /// The minions from which nothing has come since they were probed.
    unanswered: Mutex<HashMap<String, tracker::probe::Unanswered>>,
    /// When each syndic was found silent, if nothing has come from it since.
    silent_syndics: Mutex<HashMap<String, Instant>>,
    /// When each minion last signed in or answered a job.
    last_heard: Mutex<Recent<Instant>>,
    kills: tracker::kill::Kills,
    tallies: progress::Tallies,
    guesses: Mutex<steps::Guesses>,
    /// Limits how many returns of jobs that are not live are being verified at once.
    stray_returns: Arc<Semaphore>,
    /// These three limit work that holds whole returns in memory.
    cache_reads: Semaphore,
    saves: Semaphore,
    stray_imports: Semaphore,
    /// Whether a job or a return has been left in the job cache since the last catch-up, by `Overload`.
    has_deferred: [AtomicBool; 2],
    /// The earliest time at which deleted job data may next be erased from the database files.
    next_erasure: tokio::sync::Mutex<Instant>,
}

/// Keeps a job in `live`, where bus events reach it, until this is dropped.
struct LiveJobGuard {
    jobs: Arc<Jobs>,
    job: Arc<Job>,
    /// `None` for a probe or a stray return, which are no user's.
    place: Option<Part>,
}

impl LiveJobGuard {
    fn holding(mut self, place: impl Into<Option<Part>>) -> Self {
        self.place = place.into();
        self
    }

    /// Removes the job, unless the jid was published again and now maps to a newer job.
    fn remove_from(&self, live: &mut Live) {
        if live.get(self.job.jid.as_str()).is_some_and(|job| Arc::ptr_eq(job, &self.job)) {
            live.remove(self.job.jid.as_str());
        }
    }
}

impl Drop for LiveJobGuard {
    fn drop(&mut self) {
        self.remove_from(&mut self.jobs.live.lock());
        // Nothing more will be saved, so wake everyone who waits for a save.
        self.job.mark_saved(u64::MAX);
    }
}

impl Jobs {
    pub fn new(
        master: Arc<Master>,
        events: Arc<Events>,
        owners: Arc<Owners>,
        registry: Arc<Registry>,
        store: Store,
        audit: Arc<Audit>,
        tasks: Tasks,
    ) -> Self {
        Self {
            master,
            events,
            owners,
            registry,
            store,
            audit,
            tasks,
            live: Mutex::default(),
            places: Shares::new(tracker::observe::MAX_LIVE),
            catch_up_wanted: Notify::new(),
            calls: tracker::master_calls::MasterCalls::default(),
            resume_lock: tokio::sync::Mutex::default(),
            unanswered: Mutex::default(),
            silent_syndics: Mutex::default(),
            last_heard: Recent::new(parts::MOST_HEARD).into(),
            kills: tracker::kill::Kills::default(),
            tallies: progress::Tallies::default(),
            guesses: Mutex::default(),
            stray_returns: Semaphore::new(tracker::observe::MAX_LIVE).into(),
            cache_reads: Semaphore::new(cached_returns::CONCURRENT_READS),
            saves: Semaphore::new(history::record::CONCURRENT_SAVES),
            stray_imports: Semaphore::new(tracker::observe::CONCURRENT_STRAY_IMPORTS),
            has_deferred: Default::default(),
            next_erasure: Instant::now().into(),
        }
    }

    fn live(&self, jid: &str) -> Option<Arc<Job>> {
        self.live.lock().get(jid).cloned()
    }

    /// A place among the live jobs, out of this user's share.
    fn place_for(&self, user: &str) -> Result<Part, NoRoom> {
        self.places.take_one(&Holder::by_name_alone(user))
    }

    fn listen(self: &Arc<Self>, job: Job) -> LiveJobGuard {
        self.listen_in(&mut self.live.lock(), job)
    }

    fn listen_in(self: &Arc<Self>, live: &mut Live, job: Job) -> LiveJobGuard {
        let job = Arc::new(job);
        live.insert(job.jid.to_string(), Arc::clone(&job));
        LiveJobGuard { jobs: Arc::clone(self), job, place: None }
    }
}
