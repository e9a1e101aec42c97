//! What became of a job on one minion.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;

/// How many minions have each outcome. An outcome that none has is left out.
pub(crate) type Counts = BTreeMap<Outcome, u64>;

/// [`is_job_ok`] finds this warning and the next in stored jobs by their wording, which must stay.
pub(crate) const FORGED_RETURN: &str = "A return on the event bus did not match Salt's job cache, and may have been forged by a minion. The job cache's version is shown; the gateway's log names the minion.";
/// The end of a warning that begins with the syndic's name.
pub(crate) const SYNDIC_WENT_SILENT: &str = "took this job, but has since answered no probe.";

/// Whether a finished job went well: a minion succeeded, all others did or were not targeted, and
/// none can be missing from `counts`.
///
/// Any stored warning says that minions may be missing, except the two whose minions have outcomes.
pub(crate) fn is_job_ok(counts: &Counts, warnings: &[String]) -> bool {
    counts.contains_key(&Outcome::Succeeded)
        && counts.keys().all(|it| matches!(it, Outcome::Succeeded | Outcome::NotTargeted))
        && warnings.iter().all(|it| it == FORGED_RETURN || it.ends_with(SYNDIC_WENT_SILENT))
}

/// What became of a job on one minion. Under `unresponsive` and `offline` the job may still run,
/// and a late return replaces any outcome.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    /// Nothing is known yet, or the job waits in a queue of the minion.
    Pending,
    /// A probe found the job's process.
    Running,
    Succeeded,
    Failed,
    /// The minion answers, but has neither the job nor its return.
    Lost,
    /// It answers no probe, but may be connected. The job may still run.
    Unresponsive,
    /// It answers no probe and is not connected, or has no key. The job may still run.
    Offline,
    /// The master expected it, but it does not match the target.
    NotTargeted,
}

impl Outcome {
    /// As the store and the API spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A failure, or a silence where an answer was due.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Lost | Self::Unresponsive | Self::Offline)
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn is_return(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    pub fn may_still_run(self) -> bool {
        self.is_open() || matches!(self, Self::Unresponsive | Self::Offline)
    }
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
