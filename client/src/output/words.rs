//! Short phrases for values of the API. `Text` and `Output` escape them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use saltgate_api::jobs::{Call, JobMasterState, Summary};
use saltgate_api::results::{Counts, Outcome};
use saltgate_api::rollout_plans::{CheckState, RolloutMasterState};
use saltgate_api::rollouts::{RolloutState, RolloutSummary};
use saltgate_api::targets::Target;
use serde::Serialize;
use serde_json::{Value, json};

pub const NO_MINIONS: &str = "No minions were found. Only minions that your rules cover are listed, and a task's rule covers none.";
const MOST_NAMES: usize = 10;
const LONGEST_CELL: usize = 100;

/// An enum's value, such as `not targeted`.
pub fn name(value: &impl Serialize) -> String {
    plain(&json!(value)).replace('_', " ")
}

/// Text as it is, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub fn names(names: &[String], in_full: bool) -> String {
    match names.split_at_checked(MOST_NAMES) {
        Some((first, rest)) if !in_full && rest.len() > 1 => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn counts(counts: &Counts) -> String {
    let parts = counts.iter().map(|(outcome, count)| format!("{count} {}", name(outcome)));
    if counts.is_empty() { "no minions".into() } else { Vec::from_iter(parts).join(", ") }
}

/// A clause for each master that is missing, to follow the counts.
pub fn job_gaps(job: &Summary) -> String {
    let gaps = job.masters.iter().filter_map(|it| {
        let what = match it.state {
            JobMasterState::Pending | JobMasterState::Sent => return None,
            JobMasterState::Refused => "refused",
            JobMasterState::NotReached => "was not reached",
            JobMasterState::Unknown => "may not have sent it",
        };
        Some(format!("; the master {} {what}", it.master))
    });
    gaps.collect()
}

/// As [`job_gaps`].
pub fn rollout_gaps(rollout: &RolloutSummary) -> String {
    let gaps = rollout.masters.iter().filter_map(|it| {
        let what = match it.state {
            RolloutMasterState::Planned => return None,
            RolloutMasterState::Refused => "refused",
            RolloutMasterState::NotReached => "was not reached",
        };
        Some(format!("; the master {} {what}", it.master))
    });
    gaps.collect()
}

/// Whether it went wrong in a way that its counts do not show.
pub fn is_job_incomplete(job: &Summary) -> bool {
    let looks_good = !job.counts.keys().any(|it| it.is_open() || it.is_failure());
    job.ok == Some(false) && (!job_gaps(job).is_empty() || (looks_good && !job.warnings.is_empty()))
}

/// As [`is_job_incomplete`].
pub fn is_rollout_incomplete(rollout: &RolloutSummary) -> bool {
    rollout.state == RolloutState::Done
        && rollout.ok == Some(false)
        && (rollout.failures == 0 || !rollout_gaps(rollout).is_empty())
}

pub fn rollout_state(rollout: &RolloutSummary) -> String {
    if rollout.held {
        "held".into()
    } else if is_rollout_incomplete(rollout) {
        "incomplete".into()
    } else {
        name(&rollout.state)
    }
}

/// Such as `deploy version=1.4`, or nothing without a task. The gateway has masked secret inputs.
pub fn task(call: &Call) -> String {
    let inputs = call.task_inputs.iter().flatten();
    let inputs = inputs.map(|(name, value)| format!("{name}={}", excerpt(&plain(value))));
    Vec::from_iter(call.task.iter().cloned().chain(inputs)).join(" ")
}

/// The end of a job's or a rollout's heading.
pub fn from_task(call: &Call) -> String {
    if call.task.is_some() { format!(" (task {})", task(call)) } else { String::new() }
}

/// Also tells what the job's outcomes leave out: failed checks, and minions not sent the job.
pub fn rollout_counts(rollout: &RolloutSummary) -> String {
    let checks_failed = rollout.check_counts.get(&CheckState::Failed).copied().unwrap_or(0);
    let mut outcomes = rollout.counts.clone();
    let others = [
        (Outcome::Succeeded, checks_failed, "failed the check"),
        (Outcome::Pending, rollout.unsent, "not sent"),
    ];
    for (outcome, count, _) in others {
        outcomes.entry(outcome).and_modify(|all| *all = all.saturating_sub(count));
    }
    outcomes.retain(|_, count| *count > 0);
    let others =
        others.iter().filter(|it| it.1 > 0).map(|(_, count, what)| format!("{count} {what}"));
    let outcomes = (!outcomes.is_empty()).then(|| counts(&outcomes));
    Vec::from_iter(outcomes.into_iter().chain(others)).join(", ")
}

pub fn target(target: Option<&Target>) -> String {
    match target {
        Some(Target::Expression(text)) => text.clone(),
        Some(Target::Ids(ids)) => names(ids, false),
        None => String::new(),
    }
}

/// In the local time zone.
pub fn time(time: impl Into<Option<Timestamp>>) -> String {
    let local = time.into().map(|time| time.to_zoned_datetime(TimeZone::system()));
    local.map(|time| time.strftime("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default()
}

/// The start of a text, for a table's cell.
pub fn excerpt(text: &str) -> String {
    let start: String =
        text.lines().next().unwrap_or_default().chars().take(LONGEST_CELL).collect();
    if start.len() < text.trim_end().len() { start + "…" } else { start }
}

/// Empty where the gateway names none, as it does unless `--masters` is given.
pub fn masters(names: &Option<Vec<String>>) -> String {
    names.as_deref().unwrap_or_default().join(",")
}
