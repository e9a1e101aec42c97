//! Follows a published job until every minion has an outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::job::Hold;
use super::round::Rounds;
use crate::background;
use crate::config::MasterSettings;
use crate::jobs::answer::is_history_behind;
use crate::jobs::overload::history_has_room;
use crate::jobs::{Job, Jobs, LiveJobGuard, MinionResult};
use crate::model::{Outcome, Target};
use crate::salt::{CommandError, JobCacheError, Published};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long a result from another source waits for its event on the bus. The job's stream ends with
/// the last result, and would otherwise miss that event.
const BUS_LAG: Duration = Duration::from_secs(2);

pub(in crate::jobs) async fn wait_for_returns_on_bus(job: &Job) {
    let _ = timeout(BUS_LAG, job.done()).await;
}

pub(in crate::jobs) struct Plan {
    /// What was published; `None` if the gateway cannot read it.
    pub target: Option<Target>,
    /// Minions that may match although the master does not expect them.
    /// `None` until they have been looked up.
    pub undecided: Option<Vec<String>>,
    /// How long ago it was published, for a resumed job.
    pub age: Duration,
    /// Whether the masters behind syndics decide if the user may run it.
    pub is_authorized_behind_syndics: bool,
    pub timeout: Duration,
    pub gather_timeout: Duration,
}

impl Plan {
    pub fn new(
        master: &MasterSettings,
        target: Option<Target>,
        timeout: Option<Duration>,
        gather_timeout: Option<Duration>,
    ) -> Self {
        Self {
            target,
            undecided: Some(Vec::new()),
            age: Duration::ZERO,
            is_authorized_behind_syndics: false,
            timeout: timeout.unwrap_or(master.timeout),
            gather_timeout: gather_timeout.unwrap_or(master.gather_job_timeout).max(SHORTEST_PAUSE),
        }
    }

    /// The wait between rounds of probes, which grows with the job's age.
    fn pause(&self, age: Duration) -> Duration {
        (self.timeout.min(self.gather_timeout / 2).max(age / 5))
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }
}

impl Jobs {
    /// The forecast's minion ids, without the keys of syndics.
    pub(in crate::jobs) fn minions_of(&self, forecast: &Published) -> Vec<String> {
        forecast.minions.iter().filter(|id| !self.master.is_syndic(id)).cloned().collect()
    }

    pub(in crate::jobs) fn follow(
        self: &Arc<Self>,
        listening: LiveJobGuard,
        plan: Plan,
        forecast: Published,
    ) -> Arc<Job> {
        let jobs = Arc::clone(self);
        let job = Arc::clone(&listening.job);
        let for_undecided =
            plan.undecided.as_ref().is_none_or(|minions| !minions.is_empty()).then(|| job.hold());
        let is_young = plan.age < self.master.settings().syndic_wait + plan.gather_timeout;
        // Wait for syndics while the job is recent. Also wait if it has no minions, however old it
        // is: `await_syndics` adds the warning that it reached nobody.
        let is_unsure = is_young || job.is_empty();
        let for_syndics = (self.master.settings().order_masters && is_unsure).then(|| job.hold());
        let expected = self.minions_of(&forecast);
        let home = |id: &String| Some((id.clone(), self.registry.other_home_of(id)?));
        job.set_other_homes(forecast.missing.iter().filter_map(home).collect());
        job.set_forecast(forecast, &expected);
        background::spawn(async move {
            let job = Arc::clone(&listening.job);
            let syndics = async {
                if let Some(_hold) = for_syndics {
                    jobs.await_syndics(&job, &plan).await;
                }
            };
            let following = async {
                tokio::join!(
                    jobs.await_undecided(&job, &plan, for_undecided),
                    syndics,
                    jobs.keep_probing(&job, &plan),
                    jobs.verify_returns(&job),
                )
            };
            tokio::select! {
                _ = following => {}
                () = Arc::clone(&jobs).record(listening) => {}
            }
        });
        job
    }

    async fn await_undecided(self: &Arc<Self>, job: &Job, plan: &Plan, hold: Option<Hold>) {
        let mut minions = match (hold.as_ref().and(plan.target.as_ref()), &plan.undecided) {
            (None, _) => return,
            (_, Some(known)) => known.clone(),
            (Some(target), None) => self.undecided(target).await.unwrap_or_default(),
        };
        minions.retain(|minion| job.result(minion).is_none());
        for minion in self.ask_who_matches(plan, minions).await {
            job.expect(&minion);
        }
    }

    /// Probes the open minions for as long as the job is live. It does not stop at `done`, since a
    /// withdrawn return reopens the job.
    async fn keep_probing(self: &Arc<Self>, job: &Job, plan: &Plan) {
        let rounds = Rounds::new(self, job, plan);
        let started = Instant::now();
        let mut pause = plan.timeout.saturating_sub(plan.age);
        loop {
            if timeout(pause, job.done()).await.is_ok() {
                job.not_done().await;
            }
            // Reading an external cache takes a Python worker, so that is done only before a
            // verdict.
            if !self.master.is_job_cache_external() {
                let _ = self.recover_returns(job, job.open()).await;
            }
            match rounds.run_one().await {
                Ok(()) => {}
                Err(CommandError::Denied) => {
                    let reason = "The master refuses the gateway's probes; see `publisher_acl_blacklist`. The job may still run.";
                    let result = MinionResult::without_return(Outcome::Unresponsive, reason);
                    for minion in job.open() {
                        job.set(&minion, result.clone());
                    }
                }
                Err(error) => {
                    tracing::debug!(jid = %job.jid, %error, "a round of probes gave no verdict")
                }
            }
            pause = plan.pause(plan.age + started.elapsed());
        }
    }

    /// Reads these minions' returns from the job cache, since the bus can drop one.
    pub(in crate::jobs) async fn recover_returns(
        &self,
        job: &Job,
        minions: Vec<String>,
    ) -> Result<(), JobCacheError> {
        let mut found = Vec::new();
        let mut chunks = minions.chunks(self.minions_per_read()).peekable();
        while let Some(chunk) = chunks.next() {
            let cached = self.read_cached_results(&job.jid, chunk).await?.into_iter();
            found.extend(
                cached.filter(|(minion, it)| it.outcome.is_return() && job.is_open(minion)),
            );
            let is_last = chunks.peek().is_none();
            if !found.is_empty() && (is_last || is_history_behind()) {
                wait_for_returns_on_bus(job).await;
                job.learn(std::mem::take(&mut found));
                if !is_last {
                    history_has_room().await?;
                }
            }
        }
        Ok(())
    }
}
