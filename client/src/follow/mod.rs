//! Starts a job or a rollout, and follows it to its end.
//!
//! Following polls with `wait_seconds`, and uses no event stream. The history is what the gateway
//! has verified, and reading it again needs no state, so a restart or another gateway loses nothing.

pub mod job;
pub mod rollout;
mod verdict;

use std::time::Duration;

use jiff::Timestamp;
use saltgate_api::jobs::Job;
use saltgate_api::rollouts::Rollout;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

use crate::commands::Context;
use crate::exit::{Error, Exit, Result};
use crate::flags::StartFlags;
use crate::output::words;

/// A gateway that is stopping answers a wait at once, which must not become a busy loop.
const SHORTEST_ROUND: Duration = Duration::from_millis(200);

/// Ctrl-C, the SIGTERM of a cancelled pipeline, or `--timeout`. None of them stops the work itself.
pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
    timeout: Option<Duration>,
    began: Instant,
}

impl Stop {
    /// From here on, the signals no longer end the process by themselves.
    pub fn listen(timeout: Option<Duration>) -> Result<Self> {
        let listen = |kind| signal(kind).map_err(|error| Error::new(Exit::NotSent, error));
        let (interrupt, terminate) =
            (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        Ok(Self { interrupt, terminate, timeout, began: Instant::now() })
    }

    /// `work`'s result, or the reason for not waiting for it.
    async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, &'static str> {
        let deadline = self.timeout.map(|timeout| self.began + timeout);
        tokio::select! {
            biased;
            done = work => Ok(done),
            _ = self.interrupt.recv() => Err("interrupted"),
            _ = self.terminate.recv() => Err("terminated"),
            () = sleep_until(deadline.unwrap_or(self.began)), if deadline.is_some() => {
                Err("--timeout has expired")
            }
        }
    }

    /// Why following ended early, if it did.
    async fn follow(&mut self, following: impl Future<Output = Result<()>>) -> Option<String> {
        match self.or(following).await {
            Ok(ended) => ended.err().map(|error| error.message),
            Err(why) => Some(why.into()),
        }
    }
}

/// Short waits at first and longer ones later, since each poll is a line in the audit trail.
struct Pace {
    began: Instant,
    round: Instant,
}

impl Pace {
    fn new() -> Self {
        Self { began: Instant::now(), round: Instant::now() - SHORTEST_ROUND }
    }

    /// The next `wait_seconds`.
    async fn next_wait(&mut self) -> u64 {
        sleep(SHORTEST_ROUND.saturating_sub(self.round.elapsed())).await;
        self.round = Instant::now();
        (self.began.elapsed().as_secs() / 20).clamp(1, 5)
    }
}

/// How long the request that starts a job waits. A quick job then takes one request.
pub fn first_wait(flags: &StartFlags) -> Option<f64> {
    let longest = flags.wait.timeout.map_or(1.0, |timeout| timeout.as_secs_f64() / 2.0);
    (!flags.detach).then_some(longest.min(1.0))
}

pub async fn start_job(
    context: &Context<'_>,
    path: &[&str],
    request: &impl Serialize,
    flags: &StartFlags,
) -> Result<Exit> {
    let mut stop = Stop::listen(flags.wait.timeout)?;
    let (job, is_replay): (Job, bool) = start(context, path, request, flags, &mut stop).await?;
    if is_replay {
        note_replay(context, job.summary.started_at);
    }
    Ok(match flags.detach {
        true => job::detach(context, &job),
        false => job::follow(context, job, Some(stop)).await,
    })
}

/// `earlier` has the ids of retries that exist. A repeated retry gets one, whatever its key.
pub async fn start_rollout(
    context: &Context<'_>,
    path: &[&str],
    request: &impl Serialize,
    flags: &StartFlags,
    earlier: &[String],
) -> Result<Exit> {
    let mut stop = Stop::listen(flags.wait.timeout)?;
    let (rollout, is_replay): (Rollout, bool) =
        start(context, path, request, flags, &mut stop).await?;
    if is_replay || earlier.contains(&rollout.summary.id) {
        note_replay(context, rollout.summary.started_at);
    }
    Ok(match flags.detach {
        true => rollout::detach(context, &rollout),
        false => rollout::follow(context, rollout.summary, Some(stop)).await,
    })
}

fn note_replay(context: &Context<'_>, started_at: Timestamp) {
    let time = words::time(started_at);
    context.out.note(format!("Already started at {time}; nothing was sent again."));
}

async fn start<T: DeserializeOwned>(
    context: &Context<'_>,
    path: &[&str],
    request: &impl Serialize,
    flags: &StartFlags,
    stop: &mut Stop,
) -> Result<(T, bool)> {
    let key = flags.idempotency_key.clone();
    let key = key.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
    let mut error = match stop.or(context.gateway.start(path, request, &key)).await {
        Ok(Ok(started)) => return Ok(started),
        Ok(Err(error)) => error,
        Err(why) if context.gateway.may_have_acted() => {
            Error::new(Exit::Unfinished, format!("{why}; the request may have been carried out"))
        }
        Err(why) => Error::new(Exit::NotSent, format!("{why}; nothing was sent")),
    };
    if error.exit == Exit::Unfinished {
        error.message += &format!(
            ". To go on without running it twice, repeat the command with --idempotency-key {key}"
        );
    }
    Err(error)
}

/// A minion's id, and its master. Two masters can each have a host of the same id.
type Host = (String, Option<String>);

fn label((minion, master): &Host, has_several_masters: bool) -> String {
    match master.as_ref().filter(|_| has_several_masters) {
        Some(master) => format!("{minion} ({master})"),
        None => minion.clone(),
    }
}
