//! Follows a published job until every minion has an outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::job::Hold;
use super::{Job, Jobs, Listening, MinionResult};
use crate::call::Target;
use crate::config::{Data, MasterSettings};
use crate::salt::Published;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Plan {
    /// What was published; `None` if the gateway cannot read it.
    pub target: Option<Target>,
    /// Minions that may match although the master does not expect them.
    pub undecided: Vec<String>,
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
            undecided: Vec::new(),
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
    pub(super) fn follow(
        self: &Arc<Self>,
        listening: Listening,
        mut plan: Plan,
        forecast: Published,
    ) -> Arc<Job> {
        let (jobs, job) = (Arc::clone(self), Arc::clone(&listening.job));
        let expected: Vec<_> =
            forecast.minions.iter().filter(|id| !self.master.is_syndic(id)).cloned().collect();
        plan.undecided.retain(|minion| !forecast.minions.contains(minion));
        let for_undecided = (!plan.undecided.is_empty()).then(|| job.hold());
        let for_syndics = self.master.settings().order_masters.then(|| job.hold());
        job.announce(forecast, &expected);
        tokio::spawn(async move {
            let job = &listening.job;
            tokio::join!(
                jobs.await_undecided(job, &plan, for_undecided),
                jobs.await_syndics(job, &plan, for_syndics),
                jobs.probe_until_done(job, &plan),
            );
        });
        job
    }

    async fn await_undecided(self: &Arc<Self>, job: &Job, plan: &Plan, hold: Option<Hold>) {
        if hold.is_some() {
            self.ask_who_matches(plan, plan.undecided.clone())
                .await
                .iter()
                .for_each(|minion| job.expect(minion));
        }
    }

    async fn await_syndics(&self, job: &Job, plan: &Plan, hold: Option<Hold>) {
        if hold.is_some() {
            sleep(self.master.settings().syndic_wait).await;
            let _ = timeout(plan.gather_timeout, job.has_minions()).await;
        }
    }

    async fn probe_until_done(self: &Arc<Self>, job: &Job, plan: &Plan) {
        let (started, mut pause) = (Instant::now(), plan.timeout);
        while timeout(pause, job.done()).await.is_err() {
            self.recover_returns(job).await;
            if let Err(error) = self.round(job, plan).await {
                tracing::debug!(jid = %job.jid, %error, "a round of probes gave no verdict");
            }
            pause = plan.pause(started.elapsed());
        }
    }

    /// The bus can drop a return that the job cache holds.
    pub(super) async fn recover_returns(&self, job: &Job) {
        if self.master.settings().moved_by(Data::Jobs).is_some() {
            return;
        }
        let (jid, open) = (job.jid.clone(), job.open());
        let found = self.on_disk(move |master| {
            let stored = |minion: String| {
                Some((master.job_cache.return_of(jid.as_str(), &minion).ok()??, minion))
            };
            Ok(open.into_iter().filter_map(stored).collect::<Vec<_>>())
        });
        for (stored, minion) in found.await.unwrap_or_default() {
            job.set(&minion, MinionResult::returned(stored));
        }
    }
}
