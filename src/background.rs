//! Starts tasks, each in a tracing span, and watches over those that the gateway cannot do without.
//!
//! | Task | Start it with |
//! |---|---|
//! | Work for the current request or task | [`spawn`], or [`Tasks::spawn`] if a shutdown must wait for it |
//! | Work that many requests share | [`spawn_named`] |
//! | A service that lives as long as the gateway | [`Supervisor`] |

#![allow(clippy::disallowed_methods, reason = "these are the wrappers that the lint asks for")]

use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

/// Hides a future's type from its callers.
///
/// The compiler proves a future `Send` by walking all the futures that it awaits, anew for each path
/// to them. Around the body of a function with many callers and callees, this ends the walk. Without
/// it, those proofs take most of a build's time.
pub(crate) fn boxed<'a, T>(work: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    Box::pin(work)
}

/// Spawns a task in the current span, so that its log lines carry the request's id.
pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(task.in_current_span())
}

/// Spawns a task in a span of its own, so that it is not logged as part of whatever started it.
pub(crate) fn spawn_named<T: Send + 'static>(
    name: &'static str,
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(task.instrument(task_span(name)))
}

/// At the level `error`, so that no log level filters the span out.
pub(crate) fn task_span(name: &'static str) -> Span {
    tracing::error_span!(parent: None, "task", task = name)
}

/// Runs blocking work off the async threads, in the current span. Its panic becomes the caller's.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let span = Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(_) => pending().await,
    }
}

/// The tasks that a shutdown waits for.
#[derive(Clone, Default)]
pub(crate) struct Tasks(TaskTracker);

impl Tasks {
    /// Spawns a task in the current span.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.spawn(task.in_current_span())
    }

    /// Makes a shutdown wait for this part of a task that it would not wait for otherwise.
    pub async fn track<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.track_future(work).await
    }

    /// Completes when no task is left.
    pub async fn drain(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum TaskFailure {
    #[error("the task `{0}` panicked")]
    Panicked(&'static str),
    #[error("the task `{0}` ended, but must keep running")]
    Ended(&'static str),
}

/// Runs long-lived tasks, and reports the first that fails.
///
/// It restarts none, since a task that has panicked may have left shared state half changed.
/// `cli` ends the process instead, for the service manager to start again.
#[derive(Default)]
pub(crate) struct Supervisor {
    first_failure: watch::Sender<Option<TaskFailure>>,
}

impl Supervisor {
    /// For a task that must never end.
    pub fn spawn_forever(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.supervise(name, task, || false);
    }

    /// For a task that ends by itself once `stop` is cancelled, and must not end before.
    pub fn spawn_until(
        &self,
        name: &'static str,
        stop: CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.supervise(name, task, move || stop.is_cancelled());
    }

    /// For a task that may end at any time, so that only a panic is a failure.
    pub fn spawn_finite(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.supervise(name, task, || true);
    }

    /// Completes when a task has failed, even if that was before the call.
    pub async fn failure(&self) -> TaskFailure {
        let mut failures = self.first_failure.subscribe();
        loop {
            if let Some(failure) = *failures.borrow_and_update() {
                return failure;
            }
            // Cannot fail, since `self` holds a sender.
            let _ = failures.changed().await;
        }
    }

    fn supervise(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
        may_end: impl FnOnce() -> bool + Send + 'static,
    ) {
        let first_failure = self.first_failure.clone();
        spawn_named(name, async move {
            let failure = match AssertUnwindSafe(task).catch_unwind().await {
                Ok(()) if may_end() => return,
                Ok(()) => TaskFailure::Ended(name),
                Err(_) => TaskFailure::Panicked(name),
            };
            tracing::error!("{failure}");
            first_failure.send_modify(|first| *first = first.or(Some(failure)));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    /// On a paused clock, the hour passes as soon as every task is idle.
    async fn failure_of(supervisor: &Supervisor) -> Option<TaskFailure> {
        timeout(Duration::from_hours(1), supervisor.failure()).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_reported_with_the_name_of_its_task() {
        let supervisor = Supervisor::default();
        supervisor.spawn_forever("healthy", pending());
        supervisor.spawn_finite("faulty", async { panic!("on purpose") });
        assert_eq!(failure_of(&supervisor).await, Some(TaskFailure::Panicked("faulty")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_in_blocking_work_is_that_of_its_task() {
        let supervisor = Supervisor::default();
        supervisor.spawn_forever("sweep", blocking(|| panic!("on purpose")));
        assert_eq!(failure_of(&supervisor).await, Some(TaskFailure::Panicked("sweep")));
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_task_to_end_too_early_is_reported() {
        let supervisor = Supervisor::default();
        supervisor.spawn_forever("first", async {});
        supervisor.spawn_forever("second", sleep(Duration::from_secs(1)));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(failure_of(&supervisor).await, Some(TaskFailure::Ended("first")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_may_end_when_it_is_finite_or_told_to_stop() {
        let supervisor = Supervisor::default();
        let stop = CancellationToken::new();
        supervisor.spawn_finite("finite", async {});
        supervisor.spawn_until("stopped", stop.clone(), stop.clone().cancelled_owned());
        stop.cancel();
        assert_eq!(failure_of(&supervisor).await, None);

        supervisor.spawn_until("early", CancellationToken::new(), async {});
        assert_eq!(failure_of(&supervisor).await, Some(TaskFailure::Ended("early")));
    }
}
