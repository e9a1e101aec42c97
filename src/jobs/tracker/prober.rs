//! Batches questions to single minions into as few probes as possible.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::probe::Question;
use crate::background::{self, boxed};
use crate::jobs::Jobs;
use crate::salt::CommandError;

/// Every probe is broadcast to the whole fleet, so a job with many minions batches for longer.
const SHORTEST_BATCH_WINDOW: Duration = Duration::from_millis(100);
const BATCH_WINDOW_PER_MINION: Duration = Duration::from_millis(1);
const LONGEST_BATCH_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::jobs) enum NoAnswer {
    /// The probe went out, and the minion did not answer in time.
    Silent,
    /// `publisher_acl_blacklist` forbids the question.
    Refused,
    /// The master was unreachable, so the lack of an answer says nothing about the minion.
    NotSent,
}

pub(in crate::jobs) type Answer = Result<Value, NoAnswer>;

/// Puts one question to one minion. Tests script the answers.
pub(in crate::jobs) trait Ask {
    fn ask(&self, minion: &str, question: Question) -> impl Future<Output = Answer> + Send;

    /// Whether this id is a resource, or a minion that manages some.
    fn has_resources(&self, id: &str) -> bool;
}

/// Those who wait for the answer to one question, by minion.
type Waiting = HashMap<String, Vec<oneshot::Sender<Answer>>>;

#[derive(Clone)]
pub(in crate::jobs) struct Prober {
    jobs: Arc<Jobs>,
    batch_window: Duration,
    answer_timeout: Duration,
    unsent: Arc<Mutex<HashMap<Question, Waiting>>>,
}

impl Prober {
    /// For a job with about this many minions.
    pub fn new(jobs: &Arc<Jobs>, minions: usize, answer_timeout: Duration) -> Self {
        let batch_window =
            SHORTEST_BATCH_WINDOW + BATCH_WINDOW_PER_MINION * minions.min(1000) as u32;
        Self {
            jobs: Arc::clone(jobs),
            batch_window: batch_window.min(LONGEST_BATCH_WINDOW),
            answer_timeout,
            unsent: Arc::default(),
        }
    }

    async fn send_soon(self, question: Question) {
        sleep(self.batch_window).await;
        let mut waiting = self.unsent.lock().remove(&question).unwrap_or_default();
        let why = self.collect(question, &mut waiting).await;
        for waiter in waiting.into_values().flatten() {
            let _ = waiter.send(Err(why));
        }
    }

    /// Passes on the answers as they arrive, and returns why the remaining minions gave none.
    async fn collect(&self, question: Question, waiting: &mut Waiting) -> NoAnswer {
        boxed(async move {
            let connection = self.jobs.master.connection().ok();
            let minions: Vec<_> = waiting.keys().cloned().collect();
            let mut probe = match self.jobs.probe(&minions, question, self.answer_timeout).await {
                Ok(probe) => probe,
                Err(CommandError::Denied) => return NoAnswer::Refused,
                Err(_) => return NoAnswer::NotSent,
            };
            let deadline = Instant::now() + self.answer_timeout;
            while !waiting.is_empty()
                && let Ok(true) = timeout_at(deadline, probe.has_more()).await
            {
                for (minion, value) in probe.take_answers() {
                    for waiter in waiting.remove(&minion).into_iter().flatten() {
                        let _ = waiter.send(Ok(value.clone()));
                    }
                }
            }
            match self.jobs.master.connection().ok() == connection {
                true => NoAnswer::Silent,
                false => NoAnswer::NotSent,
            }
        })
        .await
    }
}

impl Ask for Prober {
    fn has_resources(&self, id: &str) -> bool {
        let resources = self.jobs.master.resources();
        !resources.managers_of(id).is_empty() || !resources.managed_by(id).is_empty()
    }

    async fn ask(&self, minion: &str, question: Question) -> Answer {
        let (waiter, answer) = oneshot::channel();
        self.unsent
            .lock()
            .entry(question)
            .or_insert_with_key(|question| {
                background::spawn_named("probe", self.clone().send_soon(question.clone()));
                Waiting::new()
            })
            .entry(minion.into())
            .or_default()
            .push(waiter);
        answer.await.unwrap_or(Err(NoAnswer::NotSent))
    }
}
