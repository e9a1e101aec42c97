//! Reads returns from Salt's job cache one at a time, so that a large job is never whole in memory.

use serde_json::Value;

use super::{Jobs, MinionResult};
use crate::model::Jid;
use crate::salt::JobCacheError;

/// How many reads run at once. Each holds one parsed return, about ten times the size of its JSON.
pub(super) const CONCURRENT_READS: usize = 4;
const MINIONS_PER_READ: usize = 64;

impl Jobs {
    /// How many minions to ask for in one read. An external cache gives all of a job's returns in
    /// each answer.
    pub(super) fn minions_per_read(&self) -> usize {
        if self.master.is_job_cache_external() { usize::MAX } else { MINIONS_PER_READ }
    }

    /// What `convert` makes of each of these minions' returns. Those without one are left out.
    pub(super) async fn read_cached_returns<T: Send + 'static>(
        &self,
        jid: &Jid,
        minions: Vec<String>,
        mut convert: impl FnMut(&str, Value) -> T + Send + 'static,
    ) -> Result<Vec<(String, T)>, JobCacheError> {
        let mut converted = move |(minion, stored): (String, Value)| {
            let converted = convert(&minion, stored);
            (minion, converted)
        };
        if minions.is_empty() || self.master.is_job_cache_external() {
            let found = self.master.cached_returns_of(jid, minions).await?;
            return Ok(found.into_iter().map(converted).collect());
        }
        let _turn = self.cache_reads.acquire().await;
        let jid = jid.clone();
        let reading = self.master.files(move |files| {
            let mut found = Vec::new();
            for minion in minions {
                let stored = files.job_cache()?.return_of(jid.as_str(), &minion)?;
                found.extend(stored.map(|stored| converted((minion, stored))));
            }
            Ok(found)
        });
        reading.await.flatten().map_err(|error| JobCacheError::Failed(error.to_string()))
    }

    pub(super) async fn read_cached_results(
        &self,
        jid: &Jid,
        minions: &[String],
    ) -> Result<Vec<(String, MinionResult)>, JobCacheError> {
        self.read_cached_returns(jid, minions.to_vec(), |_, it| MinionResult::returned(it)).await
    }
}
