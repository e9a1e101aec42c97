//! Results for a caller who acts on their values, and so must not be misled by a forged return.

use std::collections::HashSet;

use super::{Job, Jobs, MinionResult};
use crate::model::Jid;

impl Jobs {
    /// Takes out of `minions` those of which this job has no more to tell, and gives what `judge`
    /// makes of their results. A return counts only once it has been checked against the job cache.
    pub async fn judge_verified<T>(
        &self,
        job: &Job,
        minions: &mut HashSet<String>,
        judge: impl Fn(&MinionResult) -> T,
    ) -> Vec<(String, T)> {
        let is_done = job.is_done();
        let mut judged = Vec::new();
        let mut without_value = Vec::new();
        minions.retain(|minion| {
            let Some(result) = job.verified_result(minion) else {
                return !is_done || job.result(minion).is_some();
            };
            if result.outcome.is_return()
                && result.answer.as_ref().is_none_or(|it| it.is_released())
            {
                without_value.push(minion.clone());
            } else {
                judged.push((minion.clone(), judge(&result)));
            }
            false
        });
        judged.extend(self.judge_cached_returns(&job.jid, &without_value, judge).await);
        judged
    }

    /// What `judge` makes of these minions' returns in the job cache. Those without one are left out.
    pub async fn judge_cached_returns<T>(
        &self,
        jid: &Jid,
        minions: &[String],
        judge: impl Fn(&MinionResult) -> T,
    ) -> Vec<(String, T)> {
        let mut judged = Vec::new();
        for some in minions.chunks(self.minions_per_read()) {
            let cached = self.read_cached_results(jid, some).await.unwrap_or_else(|error| {
                tracing::debug!(%jid, %error, "returns cannot be read from the job cache");
                Vec::new()
            });
            let returns = cached.into_iter().filter(|(_, it)| it.outcome.is_return());
            judged.extend(returns.map(|(minion, result)| (minion, judge(&result))));
        }
        judged
    }
}
