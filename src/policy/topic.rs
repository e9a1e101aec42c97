//! What an event is about, as far as rights go.

use std::sync::Arc;

use serde_json::Value;

use super::state_outline;
use crate::model::{Arguments, Family, Owner, Work};
use crate::salt::{Announcement, CallStep, Published, Tag, TagKind};

#[derive(Clone)]
pub(crate) enum Topic {
    Job {
        jid: String,
        owner: Option<Owner>,
        /// `None` if neither this event nor the job's first one says.
        call: Option<Arc<JobCall>>,
        /// Set if the event is about one minion.
        minion: Option<String>,
    },
    Keys,
    Presence,
    /// Tells that events are missing, and nothing else.
    Gap,
    Other,
}

/// The call that a job ran.
pub(crate) enum JobCall {
    Minions { work: Work, minions: Vec<String>, shows_states: bool },
    Function { family: Family, function: String, arguments: Option<Arguments> },
}

impl Topic {
    /// From the event alone: the owner is for the caller to fill in.
    pub fn of(tag: &Tag, data: &Value) -> Self {
        let job = |jid: &str, call: Option<JobCall>, minion: Option<&str>| Self::Job {
            jid: jid.into(),
            owner: None,
            call: call.map(Arc::new),
            minion: minion.map(String::from),
        };
        let minion_job = |arg: &str| {
            JobCall::minions(&data["fun"], &data[arg], Published::from_fields(data).minions)
        };
        match tag.kind() {
            TagKind::JobNew { jid } => job(jid, minion_job("arg"), None),
            TagKind::JobReturn { jid, minion } => job(jid, minion_job("fun_args"), Some(minion)),
            TagKind::JobStep { jid, minion, .. } => job(jid, None, Some(minion)),
            TagKind::Call { jid, step: CallStep::New | CallStep::Return, .. } => {
                job(jid, JobCall::function(data), None)
            }
            TagKind::JobOther { jid } | TagKind::BareJid { jid } | TagKind::Call { jid, .. } => {
                job(jid, None, None)
            }
            // The call is taken from this master's own `new` event, not from what the syndic
            // reports.
            TagKind::Syndic => Announcement::parse(tag, data)
                .map_or(Self::Other, |announced| job(announced.jid, None, None)),
            TagKind::Key | TagKind::Auth => Self::Keys,
            TagKind::PresenceList | TagKind::PresenceChange | TagKind::MinionStart { .. } => {
                Self::Presence
            }
            TagKind::ScheduleReturn => Self::Other,
            // The gateway's own tags, which `salt` does not know.
            TagKind::Other => match tag.split('/').take(6).collect::<Vec<_>>()[..] {
                ["saltgate", "job", jid, "outcome" | "progress", minion, ..] => {
                    job(jid, None, Some(minion))
                }
                ["saltgate", "job" | "rollout", id, _] => job(id, None, None),
                ["saltgate", "gap"] => Self::Gap,
                _ => Self::Other,
            },
        }
    }
}

impl JobCall {
    /// From the `fun` and `arg` fields of a load or an event.
    pub fn minions(fun: &Value, arg: &Value, minions: Vec<String>) -> Option<Self> {
        let shows_states = state_outline::shows_states(fun, arg);
        Work::from_wire(fun, arg).map(|work| Self::Minions { work, minions, shows_states })
    }

    /// The minions that the master expected; none for a runner or wheel call.
    pub(super) fn minion_ids(&self) -> &[String] {
        match self {
            Self::Minions { minions, .. } => minions,
            Self::Function { .. } => &[],
        }
    }

    /// From the record of a runner or wheel call.
    pub fn function(record: &Value) -> Option<Self> {
        let (family, function) = Family::split(record["fun"].as_str()?)?;
        let arguments = record["fun_args"].as_array().map(|list| Arguments::from_fun_args(list));
        Some(Self::Function { family, function: function.into(), arguments })
    }
}
