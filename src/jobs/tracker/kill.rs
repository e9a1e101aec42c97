//! Carries out a cancel: kills the job on each minion until that minion no longer has it.
//!
//! Salt can kill only a process. A queued job has none yet, and a frozen minion has yet to read
//! the job, so the kill is repeated, and at once when the minion shows a sign of life.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::cancel::{IN_FORCE, killed_reason};
use super::locate::{Location, Locator};
use super::probe::{self, Question};
use super::prober::{Ask, NoAnswer, Prober};
use crate::background::{self, boxed};
use crate::jobs::{JobError, Jobs, MinionResult};
use crate::model::{Jid, Outcome};
use crate::salt::minion_queue::STALE_LOCK_AGE;
use crate::salt::wire::markers::{KILL_JOB, killed_jid};
use crate::share::{Holder, share_of};
use crate::store::{self, CancelRow, Countdown, StoreError, minion_of};

/// Between kills on a minion that answers. The pause doubles up to the second value.
const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(4));
/// Between kills on a silent minion, which would run them all when it wakes.
const SILENT_PAUSES: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));
/// After a job is seen on a minion, it is assumed to be still there for this long.
const RELOCATE_AFTER: Duration = Duration::from_secs(30);
/// Past this many minions with a cancel in force, or a user's share of them, a further cancel is
/// tried only once.
const MAX_WATCHED: usize = 200_000;

/// What the bus shows of one minion, for the cancel of one job.
struct Watch {
    /// Who asked first.
    holder: Holder,
    has_killed: AtomicBool,
    /// Whether a task is killing the job there.
    is_taken: AtomicBool,
    is_active: Notify,
}

impl Watch {
    fn new(user: &str) -> Self {
        Self {
            holder: Holder::by_name_alone(user),
            has_killed: AtomicBool::default(),
            is_taken: AtomicBool::default(),
            is_active: Notify::new(),
        }
    }
}

/// The watches by minion and jid. Each lasts while a task or a `Listener` holds it.
#[derive(Default)]
pub(in crate::jobs) struct Kills(Mutex<HashMap<String, HashMap<String, Weak<Watch>>>>);

/// Keeps the watches alive for a kill that is sent before its request is recorded, so that no
/// answer is missed.
pub(in crate::jobs) struct Listener(Vec<Arc<Watch>>);

impl Kills {
    /// Takes each minion with the user who cancels the job there.
    pub fn listen<'a>(
        &self,
        jid: &Jid,
        minions: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Listener {
        let mut all = self.0.lock();
        let watch = |(minion, user): (&str, &str)| {
            let slot = all.entry(minion.into()).or_default().entry(jid.to_string()).or_default();
            let watch = slot.upgrade().unwrap_or_else(|| Watch::new(user).into());
            *slot = Arc::downgrade(&watch);
            watch
        };
        Listener(minions.map(watch).collect())
    }

    /// Whether all that is watched for this user, with what they have just asked for, may stay.
    pub fn is_within_share(&self, user: &str) -> bool {
        self.forget_ended();
        let holder = Holder::by_name_alone(user);
        let (mut own, mut in_all) = (0, 0);
        for watch in self.0.lock().values().flat_map(HashMap::values).filter_map(Weak::upgrade) {
            own += usize::from(watch.holder == holder);
            in_all += 1;
        }
        in_all <= MAX_WATCHED && own <= share_of(MAX_WATCHED - in_all + own)
    }

    fn forget_ended(&self) {
        self.0.lock().retain(|_, by_jid| {
            by_jid.retain(|_, watch| watch.strong_count() > 0);
            !by_jid.is_empty()
        });
    }

    /// Handles a minion's return or start event, and wakes its cancels. Any return but a probe's
    /// counts, since a queued state run starts when the one before it returns.
    pub fn observe(&self, minion: &str, data: &Value) {
        let all = self.0.lock();
        let Some(by_jid) = all.get(minion) else { return };
        let killed = killed_jid(&data["return"]).filter(|_| data["fun"] == KILL_JOB);
        let shows_activity = data.get("fun").is_none() || !probe::is_probe(data);
        for (jid, watch) in by_jid {
            let Some(watch) = watch.upgrade() else { continue };
            let is_killed = killed == Some(jid);
            watch.has_killed.fetch_or(is_killed, Relaxed);
            if is_killed || shows_activity {
                watch.is_active.notify_one();
            }
        }
    }
}

/// The cancel of one job.
struct Killer {
    jobs: Arc<Jobs>,
    jid: Jid,
    locator: Locator<Prober>,
    /// How long a return may be on its way after the job's process has ended.
    return_grace: Duration,
}

impl Jobs {
    /// Resumes the cancels that were in force when the gateway stopped.
    pub async fn resume_cancels(self: &Arc<Self>) -> Result<(), StoreError> {
        for jid in self.store.jids_being_cancelled().await?.iter().filter_map(|jid| Jid::parse(jid))
        {
            if !self.is_of_another_master(&jid).await {
                self.keep_killing(&jid, None).await?;
            }
        }
        Ok(())
    }

    /// Starts carrying out the job's recorded cancel requests. `first_kill` is set if one kill has
    /// been sent already.
    pub(in crate::jobs) async fn keep_killing(
        self: &Arc<Self>,
        jid: &Jid,
        first_kill: Option<Listener>,
    ) -> Result<(), StoreError> {
        boxed(async move {
            let Some(row) = self.store.job(jid.as_str()).await? else { return Ok(()) };
            let own = self.store.own_results(jid.as_str()).await?;
            let mut requests = self.store.cancel_requests(jid.as_str()).await?;
            requests.retain(|request| own.includes(request.master.as_deref()));
            for request in &mut requests {
                request.minion = minion_of(&request.minion, request.master.as_deref()).into();
            }
            let minions = requests.iter().map(|request| (&*request.minion, &*request.user_name));
            let Listener(watches) = self.kills.listen(jid, minions);
            let return_grace = self.master.settings().gather_job_timeout.max(PAUSES.1);
            let prober = Prober::new(self, requests.len(), return_grace);
            let locator = Locator::new(prober, jid.clone(), row.spec()?.is_state_run());
            let killer = Killer { jobs: Arc::clone(self), jid: jid.clone(), locator, return_grace };
            let is_first_kill_sent = first_kill.is_some();
            background::spawn(async move {
                let untaken = requests
                    .into_iter()
                    .zip(watches)
                    .filter(|(_, watch)| !watch.is_taken.swap(true, Relaxed));
                join_all(
                    untaken
                        .map(|(request, watch)| killer.kill_on(request, watch, is_first_kill_sent)),
                )
                .await;
                killer.jobs.kills.forget_ended();
            });
            Ok(())
        })
        .await
    }
}

/// Whether the minion had the job when it was last asked.
enum Seen {
    Nothing,
    Present(Instant),
    AbsentSince(Instant),
}

/// What one attempt showed.
enum Attempt {
    Finished,
    /// The minion may still run the job.
    Answered,
    Silent,
}

impl Killer {
    async fn kill_on(&self, mut request: CancelRow, watch: Arc<Watch>, is_first_kill_sent: bool) {
        let mut pause = Duration::ZERO;
        let mut seen = Seen::Nothing;
        let mut term = Countdown::default();
        if is_first_kill_sent {
            let _ = timeout(self.return_grace, watch.is_active.notified()).await;
        }
        loop {
            let attempt = self.attempt(&mut request, &mut term, &watch, &mut seen).await;
            let (shortest, longest) = match attempt {
                Ok(Attempt::Finished) => break,
                Ok(Attempt::Answered) => PAUSES,
                Ok(Attempt::Silent) => SILENT_PAUSES,
                Err(error) => {
                    tracing::warn!(jid = %self.jid, %error, "a cancel waits");
                    PAUSES
                }
            };
            pause = (pause * 2).clamp(shortest, longest);
            if timeout(pause, watch.is_active.notified()).await.is_ok() {
                pause = Duration::ZERO;
            }
        }
        watch.is_taken.store(false, Relaxed);
    }

    async fn attempt(
        &self,
        request: &mut CancelRow,
        term: &mut Countdown,
        watch: &Watch,
        seen: &mut Seen,
    ) -> Result<Attempt, JobError> {
        boxed(async move {
            let minion = request.minion.clone();
            // If the database is unavailable, assume that the job still runs, and send the kill.
            let outcome =
                self.jobs.outcome_of(&self.jid, &minion).await.unwrap_or(Some(Outcome::Pending));
            let Some(outcome) = outcome.filter(|outcome| outcome.may_still_run()) else {
                return Ok(Attempt::Finished);
            };
            if !watch.has_killed.load(Relaxed) {
                if !self.is_in_force(request, term).await? {
                    return Ok(Attempt::Finished);
                }
                match self.locator.prober.ask(&minion, Question::Kill(self.jid.clone())).await {
                    Ok(answer) => watch.has_killed.fetch_or(killed_jid(&answer).is_some(), Relaxed),
                    Err(why) => return Ok(unanswered(why)),
                };
            }
            let has_killed = watch.has_killed.swap(false, Relaxed);
            // While the minion's outcome is open, the job's own probes locate the job, so this need
            // not.
            let is_known = matches!(seen, Seen::Present(at) if at.elapsed() < RELOCATE_AFTER);
            if !has_killed && (outcome.is_open() || is_known) {
                return Ok(Attempt::Answered);
            }
            // A process that was killed may just have put the job into the queue.
            let is_queue_locked = match self.locator.locate(&minion).await {
                Ok(Location::Absent { is_queue_locked }) => is_queue_locked,
                Ok(Location::Found(_)) => {
                    *seen = Seen::Present(Instant::now());
                    return Ok(Attempt::Answered);
                }
                Err(why) => {
                    watch.has_killed.fetch_or(has_killed, Relaxed);
                    return Ok(unanswered(why));
                }
            };
            if has_killed {
                let recorded = self.record_kill(request).await;
                watch.has_killed.fetch_or(recorded.is_err(), Relaxed);
                recorded?;
                if is_queue_locked {
                    self.unlock_queue(&minion).await;
                }
                return Ok(Attempt::Finished);
            }
            match seen {
                Seen::AbsentSince(at) if at.elapsed() >= self.return_grace => {
                    self.record_absence(&minion).await?;
                    return Ok(Attempt::Finished);
                }
                Seen::AbsentSince(_) => {}
                _ => *seen = Seen::AbsentSince(Instant::now()),
            }
            Ok(Attempt::Answered)
        })
        .await
    }

    /// Reads the request again once it has expired, since it may have been renewed.
    async fn is_in_force(
        &self,
        request: &mut CancelRow,
        term: &mut Countdown,
    ) -> Result<bool, StoreError> {
        let mut lasts = |end| term.left(end, IN_FORCE.as_secs_f64(), store::now()).is_some();
        if !lasts(request.expires_at) {
            let renewed = self.jobs.store.cancel_expiry(self.jid.as_str(), &request.minion).await?;
            request.expires_at = renewed.unwrap_or_default();
        }
        Ok(lasts(request.expires_at))
    }

    async fn record_kill(&self, request: &CancelRow) -> Result<(), JobError> {
        self.jobs.store.confirm_kill(self.jid.as_str(), &request.minion).await?;
        let lost = MinionResult::without_return(Outcome::Lost, killed_reason(&request.user_name));
        self.jobs.settle(&self.jid, &request.minion, lost).await
    }

    /// Settles a minion that was silent, answers again, and does not have the job.
    async fn record_absence(&self, minion: &str) -> Result<(), JobError> {
        // Only a local job cache is read here. An external one is checked for late returns at each
        // connection to the master.
        let jid = self.jid.clone();
        let id = minion.to_owned();
        let reading = self.jobs.master.files(move |files| {
            files.job_cache().map_or(Ok(None), |cache| cache.return_of(jid.as_str(), &id))
        });
        let stored = reading.await??;
        let returned = stored.map(MinionResult::returned).filter(|it| it.outcome.is_return());
        let result = returned.unwrap_or_else(|| {
            let reason = "The minion answers again, but has no such job, running or queued, and no return has come.";
            MinionResult::without_return(Outcome::Lost, reason)
        });
        self.jobs.settle(&self.jid, minion, result).await
    }

    /// Removes a queue lock left by a killed job. A state run holds that lock as it starts. If it
    /// is killed then, no queued run starts until the minion is restarted.
    async fn unlock_queue(&self, minion: &str) {
        // Try twice: at once, and again when a fresh lock has become old enough to count as stale.
        for pause in [Duration::ZERO, STALE_LOCK_AGE + Duration::from_secs(1)] {
            sleep(pause).await;
            if let Err(why) = self.locator.remove_stale_lock(minion).await {
                tracing::warn!(jid = %self.jid, minion, ?why, "a killed job may have left the minion's queue locked");
            }
        }
    }
}

fn unanswered(why: NoAnswer) -> Attempt {
    match why {
        NoAnswer::Silent | NoAnswer::Refused => Attempt::Silent,
        NoAnswer::NotSent => Attempt::Answered,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_leaves_room_for_the_cancels_of_others() {
        let kills = Kills::default();
        let minions: Vec<_> = (0..share_of(MAX_WATCHED)).map(|number| number.to_string()).collect();
        let cancel = |user, count| {
            kills.listen(&Jid::generate(), minions[..count].iter().map(|minion| (&**minion, user)))
        };
        let _share = cancel("ann", minions.len());
        assert!(kills.is_within_share("ann"));
        let one_more = cancel("Ann", 1);
        assert!(!kills.is_within_share("ann"));
        let bobs = cancel("bob", 1000);
        assert!(kills.is_within_share("bob"));
        drop((one_more, bobs));
        assert!(kills.is_within_share("ann"));
    }
}
