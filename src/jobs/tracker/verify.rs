//! Checks the returns on the bus against Salt's job cache, which wins.
//!
//! Any minion can put a return on the bus in another's name, and the master cuts down a large
//! one there. Such an event does not reach the job cache. A return counts at once, so that
//! no caller waits, and is checked a moment later.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::job::UnverifiedReturn;
use super::locate::{Location, Locator};
use super::probe;
use super::prober::Prober;
use crate::background;
use crate::compression;
use crate::jobs::answer::Answer;
use crate::jobs::overload::Overload;
use crate::jobs::{Job, JobError, Jobs, MinionResult};
use crate::large::json_of;
use crate::model::{FORGED_RETURN, Jid, JobKind, JobSpec, Outcome};
use crate::salt::returns::{self, Agreement};
use crate::store::MinionOutcome;

/// How long a return may be missing from the cache: the master fires it first, then stores it.
const STORE_GRACE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const EXTERNAL_PAUSE: Duration = Duration::from_secs(2);

pub(in crate::jobs) enum Verdict {
    /// The cache holds the same return.
    Confirmed,
    /// The cache can neither confirm nor refute it, so it is accepted.
    Believed,
    /// The return on the bus was truncated, and the cache holds all of it.
    Completed(MinionResult),
    Contradicted(MinionResult),
    /// The cache would have the return if the minion had sent it, and does not.
    Withdrawn,
}

fn compare(answer: &Answer, mut cached: Value) -> Verdict {
    let has_same_value =
        |cached: &Value| compression::digest(&json_of(&cached["return"])) == answer.facts.digest;
    if answer.is_released() {
        // A second return has come, and the first is only in the history.
        let is_as_cached = has_same_value(&cached);
        returns::remove_additions(&mut cached["return"]);
        let is_believed = is_as_cached
            || has_same_value(&cached)
            || !returns::has_verdict(&cached)
            || returns::is_queue_notice(&cached["return"]);
        return match is_believed {
            true => Verdict::Believed,
            false => Verdict::Contradicted(MinionResult::returned(cached).overriding()),
        };
    }
    let fields = answer.fields();
    // The usual case, which spares parsing the return again.
    if ["retcode", "success"].iter().all(|name| fields[name] == cached[name])
        && has_same_value(&cached)
    {
        return Verdict::Confirmed;
    }
    let claimed = &answer.to_value();
    let whole = |cached| MinionResult::returned(returns::overlay(claimed, cached)).overriding();
    match returns::compare(claimed, &cached) {
        Agreement::Same => Verdict::Confirmed,
        // The cache keeps a minion's first return, even if that only said that the job is queued.
        _ if returns::is_queue_notice(&cached["return"]) => Verdict::Believed,
        Agreement::Trimmed => Verdict::Completed(whole(cached)),
        // salt-ssh and some returners store a return in a form of their own.
        Agreement::Different if !returns::has_verdict(&cached) => Verdict::Believed,
        Agreement::Different => Verdict::Contradicted(whole(cached)),
    }
}

impl Jobs {
    /// Handles a minion's return from the bus. Never waits.
    pub(in crate::jobs) fn heard_return(self: &Arc<Self>, jid: &str, minion: &str, data: Value) {
        let is_probe = probe::is_probe(&data);
        let is_scheduled = !data["schedule"].is_null();
        let result = MinionResult::returned(data);
        // Hold the lock, so that the job cannot leave `live` between the lookup and the change.
        if let Some(job) = self.live.lock().get(jid).filter(|job| job.is_followed) {
            return match job.spec.as_ref().map(|spec| spec.kind) {
                None => job.set(minion, result),
                // The follower looks in the job cache only for the minions that are open.
                Some(JobKind::Minion)
                    if self.has_no_room_for(&result)
                        && !job.has_waiter()
                        && job.is_open(minion) =>
                {
                    self.defer(Overload::UnsavedReturns)
                }
                Some(JobKind::Minion) => {
                    job.set_unverified(minion, result, self.master.connection().ok())
                }
                Some(JobKind::Runner | JobKind::Wheel) => {}
            };
        }
        let Some((jid, answer)) = Jid::parse(jid).zip(result.answer.clone()) else { return };
        if is_probe {
            return;
        }
        // A catch-up imports the jobs that the history lacks, and each scheduled run is a new one.
        if is_scheduled && self.has_no_room_for(&result) {
            return self.defer(Overload::UnsavedReturns);
        }
        let Ok(permit) = Arc::clone(&self.stray_returns).try_acquire_owned() else {
            return self.defer(Overload::LiveJobs);
        };
        let claim = UnverifiedReturn::new(minion, answer, self.master.connection().ok());
        let jobs = Arc::clone(self);
        background::spawn(async move {
            jobs.take_stray_return(&jid, claim, result).await;
            drop(permit);
        });
    }

    /// Handles a late return, or one from `salt-call` or a schedule. No caller waits for it, so it
    /// is verified before it is recorded.
    async fn take_stray_return(
        self: &Arc<Self>,
        jid: &Jid,
        mut claim: UnverifiedReturn,
        result: MinionResult,
    ) {
        if let Ok(Some(row)) = self.store.job(jid.as_str()).await {
            if row.kind != JobKind::Minion {
                return;
            }
            let stored = self.store.outcome(jid.as_str(), &claim.minion).await.ok().flatten();
            claim.is_second = stored.is_some_and(Outcome::is_return);
        }
        let mut pause = FIRST_PAUSE;
        let verdict = loop {
            sleep(pause).await;
            if let Some((_, verdict)) = self.check(jid, vec![claim.clone()]).await.pop() {
                break verdict;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        };
        let result = match verdict {
            Verdict::Believed => result,
            Verdict::Confirmed if !claim.is_second => result,
            Verdict::Confirmed => result.overriding(),
            Verdict::Completed(whole) => whole,
            Verdict::Contradicted(cached) => {
                log_contradiction(jid, &claim.minion);
                cached
            }
            Verdict::Withdrawn => return log_contradiction(jid, &claim.minion),
        };
        self.returned(jid.as_str(), &claim.minion, result, |fields| {
            Some(JobSpec::minion_job(fields))
        });
    }

    /// Checks the job's returns against the job cache as they arrive, for as long as the job is
    /// live.
    pub(in crate::jobs) async fn verify_returns(&self, job: &Job) {
        let mut pause = FIRST_PAUSE;
        loop {
            job.has_unverified().await;
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let claims = job.unverified();
            let takes_a_worker =
                self.master.is_job_cache_external() && claims.iter().any(|it| it.is_suspect());
            // Consumed as it goes, so that each return can be freed once it is checked.
            let mut claims = claims.into_iter();
            while claims.len() > 0 {
                let some = claims.by_ref().take(self.minions_per_read()).collect();
                for (claim, verdict) in self.check(&job.jid, some).await {
                    pause = FIRST_PAUSE;
                    if matches!(verdict, Verdict::Contradicted(_) | Verdict::Withdrawn) {
                        log_contradiction(&job.jid, &claim.minion);
                        job.warn(FORGED_RETURN.into());
                    }
                    job.verified(&claim, verdict);
                }
            }
            if takes_a_worker {
                pause = EXTERNAL_PAUSE;
            }
        }
    }

    /// Checks returns against the job cache. One that cannot be judged yet is left out.
    async fn check(
        &self,
        jid: &Jid,
        claims: Vec<UnverifiedReturn>,
    ) -> Vec<(UnverifiedReturn, Verdict)> {
        // Reading an external cache takes a Python worker, so only suspect returns are checked
        // there.
        let is_external = self.master.is_job_cache_external();
        let (checked, believed): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|claim| !is_external || claim.is_suspect());
        let mut verdicts: Vec<_> =
            believed.into_iter().map(|claim| (claim, Verdict::Believed)).collect();
        let minions = checked.iter().map(|claim| claim.minion.clone()).collect();
        let answers: HashMap<_, _> =
            checked.iter().map(|claim| (claim.minion.clone(), Arc::clone(&claim.answer))).collect();
        let judge = move |minion: &str, stored| Some(compare(answers.get(minion)?, stored));
        let judged = self.read_cached_returns(jid, minions, judge).await;
        let is_readable = judged.is_ok();
        let mut judged: HashMap<_, _> = judged.unwrap_or_default().into_iter().collect();
        let mut absent = Vec::new();
        for claim in checked {
            match judged.remove(&claim.minion).flatten() {
                Some(verdict) => verdicts.push((claim, verdict)),
                None => absent.push(claim),
            }
        }
        if !absent.is_empty() {
            verdicts.extend(self.judge_absent(jid, absent, is_readable).await);
        }
        verdicts
    }

    /// Judges returns that the cache lacks. One is withdrawn only if nothing else explains that.
    async fn judge_absent(
        &self,
        jid: &Jid,
        claims: Vec<UnverifiedReturn>,
        is_readable: bool,
    ) -> Vec<(UnverifiedReturn, Verdict)> {
        // In a cluster, each master stores only the returns that it received itself.
        let is_complete = is_readable && self.master.settings().cluster.is_none();
        let connection = self.master.connection().ok();
        let now = Instant::now();
        let jid = jid.clone();
        let judging = self.master.files(move |files| {
            let jid = jid.as_str();
            let cache = files.job_cache().ok();
            let is_kept = cache.is_none_or(|cache| cache.contains(jid) && cache.keeps_returns(jid));
            let judge = |claim: UnverifiedReturn| {
                if is_kept && now < claim.heard_at + STORE_GRACE {
                    return None;
                }
                // A master that stopped may have fired a return and never stored it.
                let was_up = connection.is_some() && connection == claim.connection;
                let is_false = is_kept
                    && is_complete
                    && was_up
                    && cache.is_some_and(|cache| cache.was_never_given(jid, &claim.minion));
                Some((claim, if is_false { Verdict::Withdrawn } else { Verdict::Believed }))
            };
            claims.into_iter().filter_map(judge).collect()
        });
        judging.await.unwrap_or_default()
    }

    /// Waits until the job is done, and its outcomes are checked against the job cache and stored.
    pub async fn until_verified(self: &Arc<Self>, jid: &Jid) -> Result<(), JobError> {
        let live = self.resume_through_this_master(jid).await?;
        if let Some(job) = &live {
            job.done_and_verified().await;
            job.saved().await;
            if job.is_followed && !self.master.is_job_cache_external() {
                return Ok(());
            }
        }
        // Its returns were accepted unchecked, or the gateway stopped before it had checked them.
        let mut unconfirmed = self.correct_from_cache(jid).await?;
        let settings = self.master.settings();
        let prober = Prober::new(self, unconfirmed.len(), settings.gather_job_timeout);
        let locator = Locator::new(prober, jid.clone(), true);
        let mut is_running = self.master.is_job_cache_external() && settings.job_cache;
        // An external cache may lack a real return, so ask the minions. If one still has the job,
        // its return was false: wait for the real one.
        while is_running && !unconfirmed.is_empty() {
            let locations = join_all(unconfirmed.iter().map(|minion| locator.locate(minion))).await;
            is_running = locations.iter().any(|it| matches!(it, Ok(Location::Found(_))));
            sleep(if is_running { EXTERNAL_PAUSE } else { Duration::ZERO }).await;
            unconfirmed = self.correct_from_cache(jid).await?;
        }
        Ok(())
    }

    /// Corrects the stored outcomes that the job cache contradicts. Returns the minions that have a
    /// return in the history and none in the cache.
    async fn correct_from_cache(self: &Arc<Self>, jid: &Jid) -> Result<Vec<String>, JobError> {
        let mut unconfirmed = Vec::new();
        for stored in self.store.own_outcomes(jid.as_str()).await?.chunks(self.minions_per_read()) {
            let minions: Vec<_> = stored.iter().map(|row| row.minion.clone()).collect();
            let cached = self.read_cached_results(jid, &minions).await.unwrap_or_default();
            let mut cached: HashMap<_, _> = cached.into_iter().collect();
            for MinionOutcome { minion, outcome } in stored {
                match cached.remove(minion) {
                    None => unconfirmed.extend(outcome.is_return().then(|| minion.clone())),
                    Some(result) if result.has_verdict() && result.outcome != *outcome => {
                        self.settle(jid, minion, result.overriding()).await?
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(unconfirmed)
    }
}

fn log_contradiction(jid: &Jid, minion: &str) {
    tracing::warn!(%jid, minion, "a return on the bus does not match the job cache");
}
