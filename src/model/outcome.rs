//! Whether a job went well.

use super::{Counts, Outcome};

/// The reason of a minion that is only expected. No event tells of such a result.
pub(crate) const NOTHING_YET: &str = "The minion has not returned yet.";

/// [`is_job_ok`] finds this warning and the next in stored jobs by their wording, which must stay.
pub(crate) const FORGED_RETURN: &str = "A return on the event bus did not match Salt's job cache, and may have been forged by a minion. The job cache's version is shown; the gateway's log names the minion.";
/// The end of a warning that begins with the syndic's name.
pub(crate) const SYNDIC_WENT_SILENT: &str = "took this job, but has since answered no probe.";
/// The end of the warning that a job without `masters` misses other masters' minions.
pub(crate) const OTHER_MASTERS: &str = "Set `masters` to send it to other masters too.";
/// The same for a task, whose caller cannot set `masters`.
pub(crate) const TASK_MASTERS: &str =
    "Add `masters` to the task's definition to run it on other masters too.";

/// Whether a finished job went well: a minion succeeded, all others did or were not targeted, and
/// none can be missing from `counts`.
///
/// Any stored warning says that minions may be missing, except the two whose minions have outcomes,
/// and the one about masters that were not asked.
pub(crate) fn is_job_ok(counts: &Counts, warnings: &[String]) -> bool {
    counts.contains_key(&Outcome::Succeeded)
        && counts.keys().all(|it| matches!(it, Outcome::Succeeded | Outcome::NotTargeted))
        && warnings.iter().all(|it| {
            let endings = [SYNDIC_WENT_SILENT, OTHER_MASTERS, TASK_MASTERS];
            it == FORGED_RETURN || endings.into_iter().any(|end| it.ends_with(end))
        })
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    #[test]
    fn a_job_is_ok_only_with_a_success_and_nobody_missing() {
        let is_ok = |outcomes: &[Outcome], warnings: &[&str]| {
            let warnings = Vec::from_iter(warnings.iter().map(|it| it.to_string()));
            is_job_ok(&outcomes.iter().map(|it| (*it, 1)).collect(), &warnings)
        };
        assert!(is_ok(&[Succeeded], &[]) && is_ok(&[Succeeded, NotTargeted], &[]));
        assert!(!is_ok(&[], &[]) && !is_ok(&[NotTargeted], &[]));
        for other in [Pending, Running, Failed, Lost, Unresponsive, Offline] {
            assert!(!is_ok(&[Succeeded, other], &[]), "{other:?}");
        }
        let came_back = format!("The syndic s {SYNDIC_WENT_SILENT}");
        assert!(is_ok(&[Succeeded], &[FORGED_RETURN, &came_back]));
        assert!(!is_ok(&[Succeeded], &["The syndic s answered neither this job nor a probe"]));
    }
}
