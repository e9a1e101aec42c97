//! An event of the master's bus, and what its tag says.
//!
//! A minion can fire any tag, so a tag only says what an event claims to be. Whoever acts on an
//! event checks its data too.

use std::ops::Deref;

use serde_json::Value;

use crate::model::{Family, Jid};

#[derive(Clone)]
pub(crate) struct BusEvent {
    pub tag: Tag,
    pub data: Value,
}

impl BusEvent {
    pub fn new(tag: impl Into<String>, data: Value) -> Self {
        Self { tag: Tag::parse(tag), data }
    }
}

/// A tag as it was fired, with its meaning.
#[derive(Clone)]
pub(crate) struct Tag {
    text: String,
    kind: TagKind,
}

/// A `jid` here is any text: a schedule that stores nothing, for one, returns under `nocache`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TagKind {
    /// `salt/job/<jid>/new`
    JobNew {
        jid: String,
    },
    /// `salt/job/<jid>/ret/<minion>`
    JobReturn {
        jid: String,
        minion: String,
    },
    /// `salt/job/<jid>/<step>/<minion>`, and anything below it.
    JobStep {
        jid: String,
        minion: String,
        step: JobStep,
    },
    /// `salt/job/<jid>/<word>`, such as `publish` or `error`.
    JobOther {
        jid: String,
    },
    /// `<jid>` alone, which lists a job's minions before 3008.
    BareJid {
        jid: String,
    },
    /// `salt/run/<jid>` or `salt/wheel/<jid>`, and anything below them.
    Call {
        family: Family,
        jid: String,
        step: CallStep,
    },
    /// `syndic/…`: fired by a syndic, or relayed by one.
    Syndic,
    /// `salt/key`
    Key,
    /// `salt/auth`
    Auth,
    /// `salt/presence/present`, which lists every connected minion.
    PresenceList,
    /// `salt/presence/<word>`, in practice `change`.
    PresenceChange,
    /// `salt/minion/<minion>/start`
    MinionStart {
        minion: String,
    },
    /// `__schedule_return`: the master's scheduler fires a copy of each return under it.
    ScheduleReturn,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JobStep {
    /// `start`: the minion has begun the job.
    Start,
    /// `prog`: the result of one state.
    Progress,
    /// `sub`: a failed state, fired again by itself.
    StateError,
    /// `outcome`: Salt does not fire it, but it has the shape of the gateway's own tag.
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallStep {
    New,
    Return,
    /// A runner chooses its other tags freely.
    Other,
}

impl TagKind {
    fn parse(text: &str) -> Self {
        // No pattern has more than five parts, so a sixth only shows that the tag is longer.
        match text.split('/').take(6).collect::<Vec<_>>()[..] {
            ["salt", "job", jid, "new"] => Self::JobNew { jid: jid.into() },
            ["salt", "job", jid, "ret", minion] => {
                Self::JobReturn { jid: jid.into(), minion: minion.into() }
            }
            ["salt", "job", jid, step, minion, ..] => {
                let step = match step {
                    "start" => JobStep::Start,
                    "prog" => JobStep::Progress,
                    "sub" => JobStep::StateError,
                    "outcome" => JobStep::Outcome,
                    _ => return Self::Other,
                };
                Self::JobStep { jid: jid.into(), minion: minion.into(), step }
            }
            ["salt", "job", jid, _] => Self::JobOther { jid: jid.into() },
            ["salt", family @ ("run" | "wheel"), jid, ref rest @ ..] => {
                let family = if family == "run" { Family::Runner } else { Family::Wheel };
                let step = match rest {
                    ["new"] => CallStep::New,
                    ["ret"] => CallStep::Return,
                    _ => CallStep::Other,
                };
                Self::Call { family, jid: jid.into(), step }
            }
            ["syndic", ..] => Self::Syndic,
            ["salt", "key"] => Self::Key,
            ["salt", "auth"] => Self::Auth,
            ["salt", "presence", "present"] => Self::PresenceList,
            ["salt", "presence", _] => Self::PresenceChange,
            ["salt", "minion", minion, "start"] => Self::MinionStart { minion: minion.into() },
            ["__schedule_return"] => Self::ScheduleReturn,
            [jid] if Jid::parse(jid).is_some() => Self::BareJid { jid: jid.into() },
            _ => Self::Other,
        }
    }
}

impl Tag {
    pub fn parse(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { kind: TagKind::parse(&text), text }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn kind(&self) -> &TagKind {
        &self.kind
    }

    pub fn is_of_runner(&self) -> bool {
        matches!(self.kind, TagKind::Call { family: Family::Runner, .. })
    }

    pub fn last_part(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// The part that follows the jid in a job's tag, whatever the rest of the tag is.
    pub fn step_name(&self) -> Option<&str> {
        self.text.split('/').nth(3)
    }
}

/// Looser than [`TagKind`], since these decide what is kept out of the journal. They also match
/// what a syndic has relayed, and tags of unknown shapes.
impl Tag {
    pub fn find_jid(&self) -> Option<&str> {
        self.text.split('/').find(|part| Jid::parse(part).is_some())
    }

    pub fn may_be_return(&self) -> bool {
        self.text.split('/').any(|part| part == "ret")
    }

    /// The event of one state, also where syndics have put their names before its tag.
    pub fn is_of_one_state(&self) -> bool {
        let mut tag = self.text.as_str();
        while let Some((_, relayed)) = tag.strip_prefix("syndic/").and_then(|it| it.split_once('/'))
        {
            tag = relayed;
        }
        tag.starts_with("salt/job/") && tag.split('/').nth(3) == Some("prog")
    }

    /// An orchestration fires each step's arguments under `salt/run/<jid>/args`.
    pub fn may_be_step_arguments(&self) -> bool {
        self.text.contains("salt/run/") && self.last_part() == "args"
    }
}

impl Deref for Tag {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::TagKind::*;
    use super::{CallStep, Family, JobStep as Step, Tag};

    const JID: &str = "20260102030405060708";

    #[test]
    fn each_of_salts_tags_has_its_kind() {
        let step = |step| JobStep { jid: "1".into(), minion: "a".into(), step };
        let call = |family, step| Call { family, jid: "1".into(), step };
        for (tag, kind) in [
            ("salt/job/1/new", JobNew { jid: "1".into() }),
            ("salt/job/1/ret/a", JobReturn { jid: "1".into(), minion: "a".into() }),
            ("salt/job/1/start/a", step(Step::Start)),
            ("salt/job/1/prog/a/0", step(Step::Progress)),
            ("salt/job/1/sub/a/error/state.sls", step(Step::StateError)),
            ("salt/job/1/publish", JobOther { jid: "1".into() }),
            (JID, BareJid { jid: JID.into() }),
            ("salt/run/1/new", call(Family::Runner, CallStep::New)),
            ("salt/wheel/1/ret", call(Family::Wheel, CallStep::Return)),
            ("salt/run/1/step/ret", call(Family::Runner, CallStep::Other)),
            ("syndic/s/salt/job/1/new", Syndic),
            ("salt/key", Key),
            ("salt/auth", Auth),
            ("salt/presence/present", PresenceList),
            ("salt/presence/change", PresenceChange),
            ("salt/minion/a/start", MinionStart { minion: "a".into() }),
            ("__schedule_return", ScheduleReturn),
        ] {
            assert_eq!(*Tag::parse(tag).kind(), kind, "{tag}");
        }
    }

    #[test]
    fn a_tag_with_a_part_too_many_or_too_few_is_none_of_them() {
        for tag in [
            "",
            "salt/job/1",
            "salt/job/1/new/more",
            "salt/job/1/ret/a/more",
            "salt/job/1/ret/a/more/and/more",
            "salt/run",
            "salt/key/more",
            "salt/minion/a/start/more",
            "more/salt/job/1/new",
        ] {
            assert_eq!(*Tag::parse(tag).kind(), Other, "{tag}");
        }
    }

    #[test]
    fn a_relayed_tag_still_shows_what_may_be_secret() {
        let relayed = Tag::parse(format!("syndic/s/salt/job/{JID}/ret/a"));
        assert!(relayed.may_be_return());
        assert_eq!(relayed.find_jid(), Some(JID));
        assert!(Tag::parse("syndic/s/salt/run/1/args").may_be_step_arguments());
        assert!(!Tag::parse("salt/run/1/new").may_be_step_arguments());
    }
}
