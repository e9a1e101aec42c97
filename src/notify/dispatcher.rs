//! Watches the queues, and runs each step that is due in a task of its own, so that a destination
//! that hangs delays no other.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::gather::gather;
use super::message::body_in;
use super::pace::{Action, Pace, is_last_attempt};
use super::post::post;
use super::registry::Registry;
use crate::background::{Tasks, boxed};
use crate::config::{Config, Destination};
use crate::metrics::METRICS;
use crate::salt::Master;
use crate::store::{QueueKey, QueueRow, Store, StoreError};

/// The queues are polled, since other gateways fill them too.
const TICK: Duration = Duration::from_millis(500);
/// Without a destination, there are only the other gateways' to learn of.
const IDLE_TICK: Duration = Duration::from_secs(5);
/// A start or a reload waits no longer for the database.
const REGISTER_WAIT: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Notifier {
    master: Arc<Master>,
    store: Store,
    registry: Mutex<Registry>,
    wake: Notify,
    /// Cancelled once the store's destinations have been read.
    registered: CancellationToken,
    tasks: Tasks,
    closing: CancellationToken,
}

/// What this gateway knows of one queue.
struct Watched {
    pace: Pace,
    step: Option<JoinHandle<()>>,
    /// The queue's count of dropped notices, as far as it is in the metric and the log.
    reported_dropped: i64,
    logged_at: Option<Instant>,
}

impl Watched {
    fn new(row: &QueueRow) -> Self {
        Self {
            pace: Pace::new(row.clone()),
            step: None,
            reported_dropped: row.dropped,
            logged_at: None,
        }
    }

    /// A step's panic becomes the dispatcher's, which is supervised.
    fn forget_finished_step(&mut self) {
        let finished = self.step.take_if(|step| step.is_finished());
        if let Some(Err(error)) = finished.and_then(FutureExt::now_or_never)
            && error.is_panic()
        {
            resume_unwind(error.into_panic());
        }
    }

    fn report_dropped(&mut self, row: &QueueRow) {
        if row.dropped > self.reported_dropped
            && self.logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY)
        {
            let (destination, dropped) =
                (&row.key.destination, row.dropped - self.reported_dropped);
            METRICS.notify_dropped.inc_by(dropped.unsigned_abs());
            tracing::warn!(destination, dropped, "notices were dropped before they were delivered");
            (self.reported_dropped, self.logged_at) = (row.dropped, Some(Instant::now()));
        }
    }
}

fn measure(config: &Config, rows: &[QueueRow]) {
    for Destination { name, .. } in &config.own.destinations {
        let queues = || rows.iter().filter(|row| row.key.destination == *name);
        let label = [("destination", name.clone())];
        let is_failing = queues().any(|row| row.failure.is_some());
        METRICS.notify_failing.get_or_create(&label).set(is_failing.into());
        let waiting = queues().map(|row| row.waiting + row.message_notices).sum();
        METRICS.notify_waiting.get_or_create(&label).set(waiting);
    }
}

impl Notifier {
    /// From here on the store adds notices, so call it before anything records a change.
    pub async fn start(
        master: Arc<Master>,
        store: Store,
        tasks: Tasks,
        closing: CancellationToken,
    ) -> Arc<Self> {
        let mut registry = Registry::new(store.clone());
        registry.apply(&master.config());
        // After a failure, `run` tries again and logs it.
        let registered = CancellationToken::new();
        if let Ok(Ok(())) = timeout(REGISTER_WAIT, registry.sync()).await {
            registered.cancel();
        }
        let registry = Mutex::new(registry);
        Arc::new(Self { master, store, registry, wake: Notify::new(), registered, tasks, closing })
    }

    /// Until then, a job that failed before this start would be taken for too old to tell.
    pub async fn until_registered(&self) {
        self.registered.cancelled().await;
    }

    /// Call it once a new config is in force.
    pub async fn apply_config(&self) {
        let applying = async { self.registry.lock().await.apply(&self.master.config()) };
        // The lock may be held while the database hangs. Then `run` applies the config.
        let _ = timeout(REGISTER_WAIT, applying).await;
        self.wake.notify_one();
    }

    /// Runs until `closing`.
    pub async fn run(self: Arc<Self>) {
        let mut queues = HashMap::<QueueKey, Watched>::new();
        let mut config = self.master.config();
        let mut was_store_up = true;
        while !self.closing.is_cancelled() {
            let earlier = std::mem::replace(&mut config, self.master.config());
            if !Arc::ptr_eq(&earlier, &config) {
                self.registry.lock().await.apply(&config);
                queues.values_mut().for_each(|queue| queue.pace.hurry());
                METRICS.notify_failing.clear();
                METRICS.notify_waiting.clear();
            }
            let outcome = self.start_due_steps(&config, &mut queues).await;
            if let Err(error) = &outcome {
                queues.values_mut().for_each(|queue| queue.pace.extend_lease());
                if was_store_up && !self.closing.is_cancelled() {
                    tracing::warn!(%error, "the outbox cannot be read, so notifications wait");
                }
            }
            was_store_up = outcome.is_ok();
            let is_idle = config.own.destinations.is_empty() && self.registered.is_cancelled();
            let tick = if is_idle { IDLE_TICK } else { TICK };
            let _ = timeout(tick, self.wake.notified()).await;
        }
    }

    async fn start_due_steps(
        self: &Arc<Self>,
        config: &Arc<Config>,
        queues: &mut HashMap<QueueKey, Watched>,
    ) -> Result<(), StoreError> {
        self.registry.lock().await.sync().await?;
        self.registered.cancel();
        // Before the rows are read, so that they show what each finished step has done.
        queues.values_mut().for_each(Watched::forget_finished_step);
        let mut rows = match config.own.destinations.is_empty() {
            true => Vec::new(),
            false => self.store.notice_queues().await?,
        };
        rows.retain(|row| config.destination(&row.key.destination).is_some());
        queues.retain(|key, _| rows.iter().any(|row| row.key == *key));
        measure(config, &rows);
        for row in rows {
            let queue = queues.entry(row.key.clone()).or_insert_with(|| Watched::new(&row));
            queue.report_dropped(&row);
            queue.pace.see(row.clone());
            if queue.step.is_none()
                && !self.closing.is_cancelled()
                && let Some(step) = queue.pace.due()
            {
                // A shutdown waits for it, so that a delivered message is not sent again.
                let running = Arc::clone(self).run_step(Arc::clone(config), row, step);
                queue.step = Some(self.tasks.spawn(running));
            }
        }
        Ok(())
    }

    async fn run_step(self: Arc<Self>, config: Arc<Config>, row: QueueRow, step: Action) {
        let Some(destination) = config.destination(&row.key.destination) else { return };
        let outcome = match step {
            Action::Gather => gather(&self.master, &self.store, destination, &row).await,
            Action::Send => self.send(destination, &row).await,
        };
        match outcome {
            Ok(()) => self.wake.notify_one(),
            Err(error) => {
                tracing::warn!(destination = destination.name, %error, "a notification waits");
                sleep(STORE_RETRY).await;
            }
        }
    }

    async fn send(&self, to: &Destination, row: &QueueRow) -> Result<(), StoreError> {
        boxed(async move {
            let Some(attempt) = self.store.begin_attempt(row).await? else { return Ok(()) };
            let failure = match body_in(to.format, &attempt.body) {
                Ok(body) => post(to, &attempt.id, &body).await.err(),
                Err(why) => Some(why),
            };
            METRICS.notify_attempts.count(if failure.is_some() { "failed" } else { "delivered" });
            let is_last = is_last_attempt(attempt.number);
            let (destination, id, attempts) = (&to.name, &attempt.id, attempt.number);
            match &failure {
                None => tracing::info!(destination, id, attempts, "a notification was delivered"),
                Some(error) if is_last => {
                    tracing::error!(
                        destination,
                        id,
                        error,
                        "a notification is given up after a day"
                    )
                }
                Some(error) => {
                    tracing::warn!(
                        destination,
                        id,
                        attempts,
                        error,
                        "a notification was not delivered"
                    )
                }
            }
            // Only this task knows the answer, so it tries until the database is back.
            loop {
                let recorded = match &failure {
                    None => self.store.note_delivered(&attempt).await,
                    Some(_) if is_last => self.store.give_up_message(&attempt).await,
                    Some(why) => self.store.note_undelivered(&attempt, why).await,
                };
                if recorded.is_ok() || self.closing.is_cancelled() {
                    return recorded;
                }
                sleep(STORE_RETRY).await;
            }
        })
        .await
    }
}
