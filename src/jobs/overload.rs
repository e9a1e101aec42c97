//! What the gateway does when it cannot follow a job or hold a return: it says so, leaves that to
//! Salt's job cache, and reads it from there later.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::answer::is_history_behind;
use super::tracker::observe::MAX_LIVE;
use super::{Jobs, MinionResult};
use crate::metrics::METRICS;
use crate::salt::JobCacheError;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) enum Overload {
    LiveJobs,
    UnsavedReturns,
}

/// Waits until the history has taken enough of the returns that are in memory.
pub(super) async fn history_has_room() -> Result<(), JobCacheError> {
    let waiting = async {
        while is_history_behind() {
            sleep(POLL).await;
        }
    };
    let late =
        |_| JobCacheError::Failed("the gateway's history has no room for its returns yet".into());
    timeout(LONGEST_WAIT, waiting).await.map_err(late)
}

impl Jobs {
    /// Notes that an event was not taken in. It is logged once between two catch-ups.
    pub(super) fn defer(&self, cause: Overload) {
        let (limit, why) = match cause {
            Overload::LiveJobs => {
                ("live_jobs", "live jobs are at their cap, or at a user's share of it")
            }
            Overload::UnsavedReturns => {
                ("unsaved_returns", "returns come faster than the history takes them")
            }
        };
        METRICS.deferred.count(limit);
        if !self.has_deferred[cause as usize].swap(true, Ordering::Relaxed) {
            tracing::warn!(
                most_live_jobs = MAX_LIVE,
                "{why}; what is left out will be read from Salt's job cache"
            );
        }
    }

    /// Whether this return is better left in the job cache for now. Only a cache that this gateway
    /// can list, and that gets every return, is sure to give it back.
    pub(super) fn has_no_room_for(&self, result: &MinionResult) -> bool {
        is_history_behind()
            && result.answer.as_ref().is_some_and(|answer| answer.is_large())
            && self.master.settings().job_cache
            && self.master.settings().cluster.is_none()
            && !self.master.is_job_cache_external()
    }

    /// Reads what was deferred from the job cache, if there is room again.
    pub fn catch_up_on_deferred(&self) {
        let take = |flag: &AtomicBool| flag.swap(false, Ordering::Relaxed);
        if !is_history_behind() && self.has_deferred.iter().filter(|flag| take(flag)).count() > 0 {
            self.catch_up_again();
        }
    }
}
