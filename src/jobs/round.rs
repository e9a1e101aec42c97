//! One round of asking silent minions what became of a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::follow::Plan;
use super::probe::{Probe, Question};
use super::{Job, Jobs, MinionResult, Outcome, lock};
use crate::salt::CommandError;

const TICK: Duration = Duration::from_millis(200);
/// Follow-up questions are gathered for this long, so that one probe serves many minions.
const GATHER: Duration = Duration::from_secs(1);
/// How far an unanswered follow-up may stretch the round.
const OVERTIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Another job's probe is out to it. Until that is answered, one more would tell nothing.
    Deferred,
    Asked,
    /// It has no such job. Does it match the target, and has it kept a return?
    Idle,
    IdleAndAsked,
    Running,
}

struct Round<'a> {
    jobs: &'a Arc<Jobs>,
    job: &'a Job,
    plan: &'a Plan,
    stages: HashMap<String, Stage>,
    probes: Vec<Probe>,
    follow_ups: Vec<Probe>,
}

impl Jobs {
    pub(super) async fn round(
        self: &Arc<Self>,
        job: &Job,
        plan: &Plan,
    ) -> Result<(), CommandError> {
        let connection = self.master.connection()?;
        let stages = job.open().into_iter().map(|minion| (minion, Stage::Deferred)).collect();
        let mut round =
            Round { jobs: self, job, plan, stages, probes: Vec::new(), follow_ups: Vec::new() };
        let deadline = Instant::now() + plan.gather_timeout;
        round.ask(|asked| asked.is_none_or(|at| at.elapsed() > plan.gather_timeout / 2)).await?;
        let mut last_asked = Instant::now();
        while timeout(TICK, job.done()).await.is_err() {
            round.read_answers();
            if round.stages.values().all(|stage| *stage == Stage::Running) {
                break;
            }
            if Instant::now() < deadline && last_asked.elapsed() >= GATHER {
                round.ask(|asked| asked.is_none()).await?;
                last_asked = Instant::now();
                round.follow_up().await?;
            } else if Instant::now() >= deadline {
                round.follow_up().await?;
                let is_answered = round.follow_ups.iter().all(Probe::is_answered);
                if is_answered || Instant::now() >= deadline + OVERTIME {
                    // Silence proves nothing about a time when the gateway could not hear.
                    if self.master.connection()? == connection {
                        round.conclude().await;
                    }
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Round<'_> {
    fn at(&self, stage: Stage) -> Vec<String> {
        self.stages
            .iter()
            .filter(|(_, own)| **own == stage)
            .map(|(minion, _)| minion.clone())
            .collect()
    }

    fn advance(&mut self, minions: Vec<String>, stage: Stage) {
        self.stages.extend(minions.into_iter().map(|minion| (minion, stage)));
    }

    /// Probes the deferred minions that are `due`, by when they were last probed in vain.
    async fn ask(&mut self, due: impl Fn(Option<&Instant>) -> bool) -> Result<(), CommandError> {
        let mut minions = self.at(Stage::Deferred);
        minions.retain(|minion| due(lock(&self.jobs.unanswered).get(minion)));
        if !minions.is_empty() {
            let question = Question::IsRunning(self.job.jid.clone());
            self.probes
                .push(self.jobs.probe(&minions, &[question], self.plan.gather_timeout).await?);
            self.advance(minions, Stage::Asked);
        }
        Ok(())
    }

    async fn follow_up(&mut self) -> Result<(), CommandError> {
        let minions = self.at(Stage::Idle);
        if !minions.is_empty() {
            let mut questions = vec![Question::HasCachedReturn(self.job.jid.clone())];
            questions.extend(Question::matches(self.plan.target.as_ref()));
            self.follow_ups
                .push(self.jobs.probe(&minions, &questions, self.plan.gather_timeout).await?);
            self.advance(minions, Stage::IdleAndAsked);
        }
        Ok(())
    }

    fn read_answers(&mut self) {
        let job = self.job;
        for (minion, values) in self.probes.iter_mut().flat_map(Probe::take_answers) {
            let Some(stage) = self.stages.get_mut(&minion) else { continue };
            let process =
                values.first().and_then(Value::as_object).filter(|process| !process.is_empty());
            *stage = if process.is_some() { Stage::Running } else { Stage::Idle };
            if let Some(process) = process {
                let running = MinionResult::silent(
                    Outcome::Running,
                    "The minion says that the job's process is running.",
                );
                job.set(
                    &minion,
                    MinionResult { pid: process.get("pid").and_then(Value::as_u64), ..running },
                );
            } else if self
                .plan
                .target
                .as_ref()
                .is_some_and(|target| self.jobs.master.rules_out(target, &minion))
            {
                job.set(
                    &minion,
                    MinionResult::silent(
                        Outcome::NotTargeted,
                        "The master expected this minion, but its id does not match the target.",
                    ),
                );
            }
        }
        for (minion, values) in self.follow_ups.iter_mut().flat_map(Probe::take_answers) {
            let never_ran =
                job.result(&minion).is_some_and(|result| result.outcome == Outcome::Pending);
            match &values[..] {
                _ if !self.stages.contains_key(&minion) => {}
                [cached, ..] if cached.get("return").is_some() => {
                    job.set(&minion, MinionResult::returned(cached.clone()))
                }
                [_, Value::Bool(false)] if never_ran => {
                    let reason = "The master expected this minion, but asked directly, it says that it does not match the target.";
                    job.set(&minion, MinionResult::silent(Outcome::NotTargeted, reason));
                }
                _ => {}
            }
        }
        self.stages
            .retain(|minion, _| job.result(minion).is_some_and(|result| result.outcome.is_open()));
    }

    async fn conclude(&self) {
        self.jobs.recover_returns(self.job).await;
        for minion in self.at(Stage::IdleAndAsked) {
            let seen = match self
                .job
                .result(&minion)
                .filter(|result| result.outcome == Outcome::Running)
            {
                Some(_) => "The job's process was seen running, but the minion now has no such job",
                None => "The minion answers, but has no such job and was never seen running it",
            };
            let reason = format!(
                "{seen}, and neither the master's job cache nor the minion's holds a return."
            );
            self.job.set(&minion, MinionResult::silent(Outcome::Lost, reason));
        }
        let mut silent = self.at(Stage::Deferred);
        silent.retain(|minion| lock(&self.jobs.unanswered).contains_key(minion));
        silent.extend(self.at(Stage::Asked));
        self.jobs.label_silence(self.job, silent, self.plan.gather_timeout).await;
    }
}
