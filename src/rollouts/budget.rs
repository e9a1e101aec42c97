//! Says in plain words which minions have spent a rollout's budget of failures.

use std::collections::BTreeMap;

use crate::model::Failure;
use crate::store::RolloutMinionRow;

const MOST_NAMED: usize = 3;

fn listed(ids: &[&str]) -> String {
    match ids {
        [] => String::new(),
        [only] => (*only).into(),
        _ if ids.len() > MOST_NAMED => {
            format!("{} and {} more", ids[..MOST_NAMED].join(", "), ids.len() - MOST_NAMED)
        }
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

fn clause(failure: Failure, ids: &str) -> String {
    match failure {
        Failure::Failed => format!("The job failed on {ids}."),
        Failure::Lost => format!("The job was lost on {ids}."),
        Failure::Silent => format!("No answer came from {ids}."),
        Failure::Unconfirmed => format!("Nothing shows that the job was sent to {ids}."),
        Failure::CheckFailed => format!("The check failed on {ids}."),
        Failure::Unchecked => format!("The job succeeded too late to be checked on {ids}."),
    }
}

pub(super) fn spent_reason(failed: &[RolloutMinionRow], max_failures: i64) -> String {
    let mut by_failure = BTreeMap::<_, Vec<_>>::new();
    for row in failed {
        if let Some(failure) = row.progress().failure() {
            by_failure.entry(failure).or_default().push(row.planned.minion.as_str());
        }
    }
    let clauses: Vec<_> = by_failure.iter().map(|(it, ids)| clause(*it, &listed(ids))).collect();
    let count = failed.len();
    let noun = if count == 1 { "failure" } else { "failures" };
    // saltctl tells this halt from a refused batch by the words "max_failures is".
    format!("{} That is {count} {noun}, and max_failures is {max_failures}.", clauses.join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_minions_are_named() {
        let ids = ["a", "b", "c", "d", "e"];
        let lists = [1, 2, 3, 5].map(|count| super::listed(&ids[..count]));
        assert_eq!(lists, ["a", "a and b", "a, b and c", "a, b, c and 2 more"]);
    }
}
