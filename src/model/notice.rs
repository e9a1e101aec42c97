//! A change that people may want to hear of.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::Source;

/// What has happened. Its name is the one in the `events` setting, and a message's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
pub(crate) enum NoticeKind {
    #[strum(serialize = "minion.failed")]
    MinionFailed,
    #[strum(serialize = "minion.recovered")]
    MinionRecovered,
    #[strum(serialize = "minion.stale")]
    MinionStale,
    #[strum(serialize = "job.failed")]
    JobFailed,
    #[strum(serialize = "rollout.halted")]
    RolloutHalted,
    #[strum(serialize = "rollout.waiting")]
    RolloutWaiting,
    #[strum(serialize = "key.pending")]
    KeyPending,
}

/// What a notice is about. A destination has a queue for each, so that a flood of pending keys
/// neither delays nor pushes out news of minions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum NoticeTopic {
    Minion,
    Job,
    Rollout,
    Key,
}

impl NoticeKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn topic(self) -> NoticeTopic {
        match self {
            Self::MinionFailed | Self::MinionRecovered | Self::MinionStale => NoticeTopic::Minion,
            Self::JobFailed => NoticeTopic::Job,
            Self::RolloutHalted | Self::RolloutWaiting => NoticeTopic::Rollout,
            Self::KeyPending => NoticeTopic::Key,
        }
    }
}

/// One change. It leaves the gateway, so it holds names only: no argument, comment or return.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    pub kind: NoticeKind,
    /// A minion's id, a jid or a rollout's id, by the kind's topic.
    pub subject: String,
    /// The run that shows the change, if one does. `function` and `source` are that run's.
    pub jid: Option<String>,
    pub function: Option<String>,
    pub source: Option<Source>,
    /// For a minion, the earlier alerts that this one repeats or ends.
    pub earlier: Vec<Alert>,
}

impl Notice {
    pub fn new(kind: NoticeKind, subject: &str) -> Self {
        Self {
            kind,
            subject: subject.into(),
            jid: None,
            function: None,
            source: None,
            earlier: Vec::new(),
        }
    }
}

/// What filters test of a run that showed a minion to be failed or stale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alert {
    pub function: String,
    pub source: Source,
    /// False once the minion has gone from failed to stale, or back.
    pub is_current: bool,
}

impl Alert {
    pub fn list_to_json(alerts: &[Self]) -> Option<String> {
        serde_json::to_string(alerts).ok().filter(|_| !alerts.is_empty())
    }

    pub fn list_from_json(text: Option<&str>) -> Vec<Self> {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
