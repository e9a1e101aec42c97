//! Picks minions at random among those that have a function.

use rand::seq::SliceRandom;
use serde_json::Value;

use crate::jobs::Job;
use crate::policy::Publication;

/// At most `count` of the minions whose answer to `sys.list_functions` has all that `job` runs.
/// It unpacks every answer, so it needs a blocking thread.
pub(super) fn choose_subset(listing: &Job, job: &Publication, count: usize) -> Vec<String> {
    let has_all = |listed: &Vec<Value>| {
        job.call
            .work
            .invocations()
            .iter()
            .all(|one| listed.iter().any(|name| *name == one.function))
    };
    let able = listing.settled(0).into_iter().filter(|(minion, result)| {
        job.may_reach(minion)
            && result.value().as_ref().and_then(Value::as_array).is_some_and(has_all)
    });
    let mut minions: Vec<_> = able.map(|(minion, _)| minion).collect();
    minions.shuffle(&mut rand::rng());
    minions.truncate(count);
    minions
}
