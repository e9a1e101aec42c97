//! Texts of Salt's that one part of the gateway writes and another reads.

/// How clients ask a minion whether it still runs a job.
pub(crate) const FIND_JOB: &str = "saltutil.find_job";
pub(crate) const KILL_JOB: &str = "saltutil.kill_job";
/// Stands in place of a value that makes an event too large.
pub(crate) const TRIMMED: &str = "VALUE_TRIMMED";
/// Starts the result of a runner or wheel function that got the wrong arguments.
pub(crate) const WRONG_ARGUMENTS: &str = "\nPassed invalid arguments";
/// The gateway's field in the record of a call whose worker died: the evidence.
pub(crate) const LOST: &str = "saltgate_lost";
/// The gateway's field in the record of a call that was cancelled: the user's name.
pub(crate) const CANCELLED_BY: &str = "cancelled_by";
/// The field that a cluster peer adds to each event that it repeats from another.
pub(crate) const CLUSTER_PEER: &str = "__peer_id";

pub(crate) fn usage(problem: &str, function: &str, params: &str) -> String {
    format!("{WRONG_ARGUMENTS}: {problem}\n\nUsage:\n{function}({params})\n")
}

/// The job that an answer of `saltutil.kill_job` says it has killed.
pub(crate) fn killed_jid(answer: &serde_json::Value) -> Option<&str> {
    answer.as_str()?.strip_prefix("Signal 9 sent to job ")?.split(' ').next()
}
