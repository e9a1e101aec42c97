//! Where a job runs.

use super::{Family, JobKind};

impl Family {
    /// `None` for a minion job.
    pub fn of(kind: JobKind) -> Option<Self> {
        match kind {
            JobKind::Minion => None,
            JobKind::Runner => Some(Self::Runner),
            JobKind::Wheel => Some(Self::Wheel),
        }
    }
}

impl From<Family> for JobKind {
    fn from(family: Family) -> Self {
        match family {
            Family::Runner => Self::Runner,
            Family::Wheel => Self::Wheel,
        }
    }
}
