//! Kills a job's processes on its minions.

use std::sync::Arc;

use super::{JobError, Jobs, MinionResult, Outcome};
use crate::call::Jid;
use crate::policy::{Approved, Publication};

impl Jobs {
    /// Publishes `kill`, an approved `saltutil.kill_job` for `jid`. Each minion that confirms the
    /// kill is `lost` at once; the others get their outcome as usual.
    pub async fn cancel(
        self: &Arc<Self>,
        jid: &Jid,
        kill: Approved<Publication>,
    ) -> Result<(), JobError> {
        let (job, user) = (self.take_up(jid).await?, kill.owner().name.clone());
        let Some((killing, job)) = self.start(kill).await?.zip(job) else { return Ok(()) };
        job.warn(format!("Cancelled by {user}, with job {}.", killing.jid));
        tokio::spawn(async move {
            let mut seen = 0;
            while let answers = killing.next_settled(seen).await
                && !answers.is_empty()
            {
                seen += answers.len();
                let killed = answers.iter().filter(|(_, answer)| {
                    answer
                        .value()
                        .and_then(|text| text.as_str())
                        .is_some_and(|text| text.starts_with("Signal "))
                });
                let reason = format!(
                    "Cancelled by {user}: the minion killed the job's process before it returned."
                );
                killed.for_each(|(minion, _)| {
                    job.set(minion, MinionResult::silent(Outcome::Lost, &reason))
                });
            }
        });
        Ok(())
    }
}
