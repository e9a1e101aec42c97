//! One round of asking the minions that have not returned what became of a job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};

use super::follow::Plan;
use super::locate::{self, Location, Locator};
use super::probe::{Probe, Question, Unanswered};
use super::prober::{Ask, NoAnswer, Prober};
use super::syndics::behind_silent_syndic;
use crate::jobs::{Job, Jobs, MinionResult};
use crate::model::{Outcome, SYNDIC_WENT_SILENT};
use crate::salt::{CommandError, JobCacheError};

const TICK: Duration = Duration::from_millis(200);
/// How often the minions that another job was probing are tried again.
const RETRY_DEFERRED: Duration = Duration::from_secs(1);
/// How long a verdict waits for a job cache that cannot be read.
const CACHE_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Not probed yet, because it has not answered another probe. A second would tell nothing.
    Deferred,
    /// Asked at the start, so it has had the whole round to answer.
    Asked,
    AskedLate,
    /// It has no process for the job, and is being asked further.
    Idle,
    /// It has neither a process, nor a queued job, nor a return.
    Gone,
}

/// What the rounds of one job have in common.
pub(in crate::jobs) struct Rounds<'a> {
    jobs: &'a Arc<Jobs>,
    job: &'a Job,
    plan: &'a Plan,
    locator: Locator<Prober>,
    cache_failing_since: parking_lot::Mutex<Option<Instant>>,
}

struct Round<'a> {
    rounds: &'a Rounds<'a>,
    /// The minions on which this round has not decided yet.
    stages: HashMap<String, Stage>,
    probes: Vec<Probe>,
}

impl<'a> Rounds<'a> {
    pub fn new(jobs: &'a Arc<Jobs>, job: &'a Job, plan: &'a Plan) -> Self {
        let prober = Prober::new(jobs, job.minions().len(), plan.gather_timeout);
        let is_state_run = job.spec.as_ref().is_some_and(|spec| spec.is_state_run());
        let locator = Locator::new(prober, job.jid.clone(), is_state_run);
        Self { jobs, job, plan, locator, cache_failing_since: None.into() }
    }

    pub async fn run_one(&self) -> Result<(), CommandError> {
        let Self { jobs, job, plan, .. } = *self;
        let connection = jobs.master.connection()?;
        let stages = job.open().into_iter().map(|minion| (minion, Stage::Deferred)).collect();
        let mut round = Round { rounds: self, stages, probes: Vec::new() };
        let is_due = |asked: &Unanswered| asked.last.elapsed() > plan.gather_timeout / 2;
        let began = Instant::now();
        round.ask(Stage::Asked, |asked| asked.is_none_or(is_due)).await?;
        let mut last_asked = Instant::now();
        // Counted from when the master confirmed the probe, so a slow master does not shorten the
        // wait.
        let deadline = last_asked + plan.gather_timeout;
        let last_look = deadline - plan.gather_timeout / 3;
        let mut ticks = interval_at(last_asked + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut idle = FuturesUnordered::new();
        while !round.stages.is_empty() {
            tokio::select! {
                () = job.done() => break,
                Some((minion, finding)) = idle.next() => {
                    round.take_finding(minion, finding);
                    continue;
                }
                _ = ticks.tick() => {}
            }
            idle.extend(round.read_answers().into_iter().map(|minion| async move {
                let finding = self.examine(&minion, last_look).await;
                (minion, finding)
            }));
            if Instant::now() >= deadline {
                // If the gateway was disconnected meanwhile, it may have missed answers: give no
                // verdict.
                if jobs.master.connection()? != connection {
                    break;
                }
                round.conclude(began).await;
            } else if last_asked.elapsed() >= RETRY_DEFERRED {
                round.ask(Stage::AskedLate, |asked| asked.is_none()).await?;
                last_asked = Instant::now();
            }
        }
        Ok(())
    }

    /// Questions a minion that has no process for the job. `None` if the job is not
    /// running, queued or cached there.
    async fn examine(
        &self,
        minion: &str,
        last_look: Instant,
    ) -> Result<Option<MinionResult>, NoAnswer> {
        let (location, kept, is_mismatch) = tokio::join!(
            self.locator.locate(minion),
            self.kept_return(minion),
            self.denies_matching(minion)
        );
        if kept.is_some() {
            return Ok(kept);
        }
        if let Location::Found(result) = location? {
            return Ok(Some(result));
        }
        if is_mismatch {
            let reason = "The master expected this minion, but asked directly, it says that it does not match the target.";
            return Ok(Some(MinionResult::without_return(Outcome::NotTargeted, reason)));
        }
        // A minion that is slow to start a job answers the first probes without it, and may then
        // run it or queue it.
        sleep_until(last_look).await;
        let (process, kept) = tokio::join!(self.locator.find_job(minion), self.kept_return(minion));
        if let Some(result) = kept.map_or(process, |kept| Ok(Some(kept)))? {
            return Ok(Some(result));
        }
        match self.locator.locate(minion).await? {
            Location::Found(result) => Ok(Some(result)),
            Location::Absent { .. } => Ok(None),
        }
    }

    /// The return that a minion with `cache_jobs` has kept.
    async fn kept_return(&self, minion: &str) -> Option<MinionResult> {
        let question = Question::HasCachedReturn(self.job.jid.clone());
        let answer = self.locator.prober.ask(minion, question).await.ok()?;
        let kept = answer.get("return").is_some().then(|| MinionResult::returned(answer));
        kept.filter(|kept| kept.outcome.is_return())
    }

    async fn denies_matching(&self, minion: &str) -> bool {
        let never_had_it = self.job.result(minion).is_some_and(|result| result.is_placeholder());
        match Question::matches(self.plan.target.as_ref()).filter(|_| never_had_it) {
            Some(question) => self.locator.prober.ask(minion, question).await == Ok(false.into()),
            None => false,
        }
    }

    /// The sentence about the job cache for the reason of a `lost` outcome. `None` while the
    /// verdict should wait for the cache to be readable.
    fn cache_evidence(&self, read: &Result<(), JobCacheError>) -> Option<String> {
        let mut failing_since = self.cache_failing_since.lock();
        let Err(error) = read else {
            *failing_since = None;
            return Some(match self.jobs.master.settings().cluster {
                Some(_) => "Neither this cluster peer's job cache nor the minion's holds a return, but another peer's may.".into(),
                None => "Neither the master's job cache nor the minion's holds a return.".into(),
            });
        };
        let is_young = failing_since.get_or_insert_with(Instant::now).elapsed() < CACHE_WAIT;
        (!is_young || matches!(error, JobCacheError::NoPython(_))).then(|| {
            format!("It may have returned: the master's job cache could not be read ({error}).")
        })
    }
}

impl Round<'_> {
    fn take(&mut self, stage: Stage) -> Vec<String> {
        self.stages.extract_if(|_, current| *current == stage).map(|(minion, _)| minion).collect()
    }

    /// Probes each deferred minion for which `due` is true. `due` gets its unanswered probes, if
    /// any.
    async fn ask(
        &mut self,
        stage: Stage,
        due: impl Fn(Option<&Unanswered>) -> bool,
    ) -> Result<(), CommandError> {
        let Rounds { jobs, job, plan, .. } = self.rounds;
        let mut minions = Vec::new();
        for (minion, current) in &mut self.stages {
            if *current == Stage::Deferred && due(jobs.unanswered.lock().get(minion)) {
                *current = stage;
                minions.push(minion.clone());
            }
        }
        if !minions.is_empty() {
            let question = Question::IsRunning(job.jid.clone());
            self.probes.push(jobs.probe(&minions, question, plan.gather_timeout).await?);
        }
        Ok(())
    }

    /// Applies the answers to `find_job`, and returns the minions that have no process for the job.
    fn read_answers(&mut self) -> Vec<String> {
        let Rounds { jobs, job, plan, .. } = self.rounds;
        let mut idle = Vec::new();
        for (minion, answer) in self.probes.iter_mut().flat_map(Probe::take_answers) {
            if !matches!(self.stages.get(&minion), Some(Stage::Asked | Stage::AskedLate)) {
                continue;
            }
            let result = if !answer.is_object() {
                let reason = "Asked about the job, the minion answers with an error, as in a blackout. The job may still run.";
                MinionResult::without_return(Outcome::Unresponsive, reason)
            } else if let Some(found) = locate::found(&answer) {
                found
            } else if plan.target.as_ref().is_some_and(|it| jobs.master.rules_out(it, &minion)) {
                let reason =
                    "The master expected this minion, but its id does not match the target.";
                MinionResult::without_return(Outcome::NotTargeted, reason)
            } else {
                self.stages.insert(minion.clone(), Stage::Idle);
                idle.push(minion);
                continue;
            };
            self.stages.remove(&minion);
            job.set(&minion, result);
        }
        self.stages.retain(|minion, _| job.is_open(minion));
        idle.retain(|minion| self.stages.contains_key(minion));
        idle
    }

    fn take_finding(&mut self, minion: String, finding: Result<Option<MinionResult>, NoAnswer>) {
        let Rounds { job, plan, .. } = self.rounds;
        if self.stages.remove(&minion).is_none() {
            return;
        }
        match finding {
            Ok(Some(result)) => job.set(&minion, result),
            Ok(None) => drop(self.stages.insert(minion, Stage::Gone)),
            Err(NoAnswer::Silent) => {
                let reason = format!(
                    "It had no process for the job, and then did not say in {} s whether the job is queued or starting. The job may still run.",
                    plan.gather_timeout.as_secs()
                );
                job.set(&minion, MinionResult::without_return(Outcome::Unresponsive, reason));
            }
            Err(NoAnswer::NotSent | NoAnswer::Refused) => {}
        }
    }

    /// Decides on every minion but those that are still being questioned.
    async fn conclude(&mut self, began: Instant) {
        let Rounds { jobs, job, plan, .. } = self.rounds;
        let gone = self.take(Stage::Gone);
        let asked = self.take(Stage::Asked);
        let silent_syndics = self.silent_syndics(&asked);
        // A busy minion nearly always has a probe outstanding, so it counts as silent only if the
        // unanswered probe was sent before this round began.
        let mut silent = [self.take(Stage::Deferred), self.take(Stage::AskedLate)].concat();
        silent.retain(|minion| {
            jobs.unanswered.lock().get(minion).is_some_and(|asked| asked.first <= began)
        });
        silent.extend(asked);
        if gone.is_empty() && silent.is_empty() {
            return;
        }
        let read = jobs.recover_returns(job, [&gone[..], &silent[..]].concat()).await;
        let evidence = self.rounds.cache_evidence(&read);
        for minion in gone {
            let Some(before) = job.result(&minion) else { continue };
            let result = match jobs.dropped_for_resources(job, &minion) {
                Some(reason) => MinionResult::without_return(Outcome::Lost, reason),
                None => verdict_on_gone(&before, evidence.as_deref()),
            };
            job.set(&minion, result);
        }
        for syndic in silent_syndics {
            let behind =
                silent.iter().filter(|minion| job.syndic_of(minion).as_ref() == Some(&syndic));
            job.warn(format!("The syndic {syndic} {SYNDIC_WENT_SILENT}"));
            for minion in behind {
                job.set(minion, behind_silent_syndic(&syndic));
            }
        }
        jobs.label_silence(job, plan, silent).await;
    }

    /// The syndics that did not announce a probe to these minions.
    fn silent_syndics(&self, asked: &[String]) -> HashSet<String> {
        let syndics = asked.iter().filter_map(|minion| self.rounds.job.syndic_of(minion));
        syndics
            .filter(|syndic| !self.probes.iter().any(|probe| probe.job().has_heard(syndic)))
            .collect()
    }
}

fn verdict_on_gone(before: &MinionResult, cache_evidence: Option<&str>) -> MinionResult {
    let Some(cache_evidence) = cache_evidence else {
        let reason = "The minion has no such job. Its return may be in the master's job cache, which cannot be read now.";
        return MinionResult::without_return(Outcome::Pending, reason);
    };
    let seen = if before.outcome == Outcome::Running || before.pid.is_some() {
        "The job's process was seen running, but the minion now has no such job"
    } else if before.is_placeholder() {
        "The minion answers, but was never seen running the job, and has no such job"
    } else {
        "The minion answers, but no longer has the job"
    };
    MinionResult::without_return(
        Outcome::Lost,
        format!("{seen}, running or queued. {cache_evidence}"),
    )
}
