//! The outline of a job: the reduced view for a user who could have run it but does not own it.
//!
//! Only listed fields are shown. All others are emptied, so a field that Salt adds later cannot
//! leak.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::state_outline;
use crate::model::{Map, as_list};
use crate::salt::{CallStep, JobStep, Tag, TagKind};

/// Lists the fields of an outlined event that were emptied or cut. Every such event of Salt's has it.
pub(crate) const HIDDEN_FIELD: &str = "hidden";
/// A reason may name a syndic or a managing minion, or quote a runner's error.
const HIDDEN_REASON: &str = "The evidence is hidden, since this is someone else's job.";
/// Fields that are always shown: who ran which function, when, and how it ended.
const OPEN_FIELDS: [&str; 11] = [
    "jid", "fun", "user", "_stamp", "success", "retcode", "cmd", "out", "tag", "tgt_type",
    "schedule",
];

/// Where the user could have run the job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    /// It is a runner or wheel call.
    Master,
    EveryMinion,
    Minions(HashSet<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outline {
    pub scope: Scope,
    /// Set for a state run without inline pillar.
    pub shows_states: bool,
}

impl Scope {
    pub fn contains(&self, id: &str) -> bool {
        match self {
            Self::Master | Self::EveryMinion => true,
            Self::Minions(ids) => ids.contains(id),
        }
    }
}

impl Outline {
    /// Whether an event with this tag is shown at all.
    pub(super) fn shows_tag(&self, tag: &Tag) -> bool {
        match tag.kind() {
            // A runner chooses its other tags, and their events are its output.
            TagKind::Call { step, .. } => *step != CallStep::Other,
            TagKind::JobStep { step: JobStep::Progress | JobStep::StateError, .. } => {
                self.shows_states
            }
            // The gateway's own count of a minion's states.
            TagKind::Other if tag.step_name() == Some("progress") => self.shows_states,
            TagKind::Syndic => self.shows_whole_fleet(),
            _ => true,
        }
    }

    /// Whether text about the whole job may be shown, which can name any minion.
    pub fn shows_whole_fleet(&self) -> bool {
        self.scope == Scope::EveryMinion
    }

    pub fn reason(&self, reason: Option<String>) -> Option<String> {
        reason.map(|reason| if self.shows_whole_fleet() { reason } else { HIDDEN_REASON.into() })
    }

    /// What is shown of a function's value: the outline of a state run, or null.
    pub fn returned(&self, value: &Value) -> Value {
        self.shows_states.then(|| state_outline::of_run(value)).flatten().unwrap_or_default()
    }

    /// What is shown of a list of arguments: the SLS names of a state run, or nothing.
    pub fn arguments(&self, function: &Value, arg: &Value) -> Value {
        match (function.as_str(), arg.as_array()) {
            (Some(function), Some(arg)) if self.shows_states => {
                state_outline::sls_arguments(function, arg).into()
            }
            _ => json!([]),
        }
    }

    /// A list is cut to the user's minions. A target that may name another minion, or a value of
    /// grains or pillar, is emptied.
    pub fn target(&self, kind: &Value, target: &Value) -> Value {
        let words = || {
            let texts = as_list(target).iter().filter_map(Value::as_str);
            texts.flat_map(str::split_whitespace)
        };
        let reads_ids_only =
            |word: &str| !word.contains('@') || word.starts_with("L@") || word.starts_with("E@");
        let is_shown = match kind.as_str().unwrap_or("glob") {
            "glob" | "list" | "pcre" if self.shows_whole_fleet() => true,
            "compound" => self.shows_whole_fleet() && words().all(reads_ids_only),
            // A glob without alternatives is safe to show, since one of the user's own minions
            // matches it.
            "glob" => {
                self.scope != Scope::Minions(HashSet::new())
                    && target.as_str().is_some_and(|glob| !glob.contains([',', '[']))
            }
            "list" => {
                return match target.as_str() {
                    Some(joined) => self.cut_ids(&joined.split(',').collect()),
                    None => self.cut_ids(target),
                };
            }
            _ => false,
        };
        if is_shown { target.clone() } else { emptied(target) }
    }

    pub(super) fn cut_ids(&self, ids: &Value) -> Value {
        let ids = ids.as_array().into_iter().flatten().filter_map(Value::as_str);
        ids.filter(|id| self.scope.contains(id)).collect()
    }

    /// The data of one of Salt's events about the job.
    pub fn salt_event(&self, tag: &Tag, data: &Value) -> Value {
        let is_of_job = matches!(tag.kind(), TagKind::JobStep { .. } | TagKind::JobOther { .. });
        let step = tag.step_name().filter(|_| is_of_job);
        // A failed state is fired again by itself, with the job's fields among its own.
        let failed_state =
            (self.shows_states && step == Some("sub")).then(|| state_outline::of_state(data));
        let mut shown = failed_state.unwrap_or_default();
        let mut hidden = Vec::new();
        for (name, value) in data.as_object().into_iter().flatten() {
            let seen = match name.as_str() {
                name if shown.contains_key(name) => shown[name].clone(),
                name if OPEN_FIELDS.contains(&name) => value.clone(),
                "id" | "resource_id"
                    if value.as_str().is_some_and(|id| self.scope.contains(id)) =>
                {
                    value.clone()
                }
                "minions" | "missing" => self.cut_ids(value),
                "tgt" => self.target(&data["tgt_type"], value),
                "arg" | "fun_args" => self.arguments(&data["fun"], value),
                "return" => self.returned(value),
                "data" if self.shows_states && step == Some("prog") => {
                    json!({"ret": state_outline::of_state(&value["ret"]), "len": value["len"]})
                }
                _ => emptied(value),
            };
            if seen != *value {
                hidden.push(name.as_str());
            }
            shown.insert(name.clone(), seen);
        }
        shown.insert(HIDDEN_FIELD.into(), hidden.into());
        shown.into()
    }

    /// The data of one of the gateway's own events about the job.
    pub fn own_event(&self, data: &Value) -> Value {
        let fields = data.as_object().into_iter().flatten();
        let shown = fields.filter_map(|(name, value)| {
            let seen = match name.as_str() {
                "jid" | "minion" | "master" | "outcome" | "retcode" => value.clone(),
                "done" | "total" | "failed" | "last" if self.shows_states => value.clone(),
                "reason" => self.reason(value.as_str().map(String::from)).into(),
                "counts" if !matches!(self.scope, Scope::Minions(_)) => value.clone(),
                "warnings" if self.shows_whole_fleet() => value.clone(),
                _ => return None,
            };
            Some((name.clone(), seen))
        });
        shown.collect::<Map>().into()
    }
}

/// An empty value of the same type, so that a client's parser still takes it.
pub(super) fn emptied(value: &Value) -> Value {
    match value {
        Value::String(_) => "".into(),
        Value::Array(_) => json!([]),
        Value::Object(_) => json!({}),
        Value::Null | Value::Bool(_) | Value::Number(_) => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_web1(shows_states: bool) -> Outline {
        Outline { scope: Scope::Minions(["web1".to_owned()].into()), shows_states }
    }

    #[test]
    fn a_target_names_no_other_minion_and_no_data() {
        let everywhere = Outline { scope: Scope::EveryMinion, shows_states: false };
        // The type, the target, what a user of web1 sees, and whether a user of all minions sees it.
        let cases = json!([
            ["glob", "web*", "web*", true],
            [null, "web1", "web1", true],
            ["glob", "web1,db1", "", true],
            ["glob", "[wd][eb]*", "", true],
            ["list", ["db1", "web1"], ["web1"], true],
            ["list", "db1,web1", ["web1"], true],
            ["pcre", "web1|db1", "", true],
            ["compound", "web1 or db1", "", true],
            ["compound", "* and not L@db1", "", true],
            ["compound", ["E@db1", "or", "web1"], [], true],
            ["compound", "L@web1 and ( I@password:x )", "", false],
            ["compound", ["web1", "and", "G@a:b c"], [], false],
            ["pillar", "password:x", "", false],
            ["grain", "host:db1", "", false],
            ["ipcidr", "10.0.0.1", "", false],
            ["unheard_of", "db1", "", false],
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(on_web1(false).target(&case[0], &case[1]), case[2], "{case}");
            assert_eq!(everywhere.target(&case[0], &case[1]) == case[1], case[3], "{case}");
        }
    }

    #[test]
    fn an_event_keeps_its_fields_and_says_which_are_hidden() {
        let new = json!({
            "jid": "1", "fun": "cmd.run", "arg": ["SECRET"], "minions": ["db1", "web1"],
            "missing": [], "id": "db1", "metadata": {"a": "SECRET"}, "added_later": "SECRET",
        });
        let shown = json!({
            "jid": "1", "fun": "cmd.run", "arg": [], "minions": ["web1"], "missing": [], "id": "",
            "metadata": {}, "added_later": "",
            "hidden": ["arg", "minions", "id", "metadata", "added_later"],
        });
        assert_eq!(on_web1(false).salt_event(&Tag::parse("salt/job/1/new"), &new), shown);
        assert_eq!(
            on_web1(false).salt_event(&Tag::parse("1"), &json!("SECRET")),
            json!({"hidden": []})
        );
    }

    #[test]
    fn each_event_of_a_state_has_its_comment_and_not_its_changes() {
        let state =
            json!({"result": false, "comment": "TOLD", "name": "SECRET", "changes": ["SECRET"]});
        for (tag, data) in [
            ("salt/job/1/ret/web1", json!({"return": {"file_|-a_|-SECRET_|-managed": state}})),
            ("salt/job/1/prog/web1/0", json!({"data": {"ret": state, "len": 1}})),
            ("salt/job/1/sub/web1/error/state.sls", state.clone()),
        ] {
            for shows_states in [true, false] {
                let shown = on_web1(shows_states).salt_event(&Tag::parse(tag), &data).to_string();
                assert_eq!(shown.contains("TOLD"), shows_states, "{shown}");
                assert!(!shown.contains("SECRET"), "{shown}");
            }
        }
    }

    #[test]
    fn our_own_events_name_no_other_minion() {
        let reason = "Its managing minion db1 answered no probe.";
        let outcome = json!({"minion": "web1", "outcome": "offline", "reason": reason});
        let shown = json!({"minion": "web1", "outcome": "offline", "reason": HIDDEN_REASON});
        assert_eq!(on_web1(false).own_event(&outcome), shown);
        let done = json!({"jid": "1", "counts": {"offline": 2}, "warnings": ["The syndic db1"]});
        assert_eq!(on_web1(false).own_event(&done), json!({"jid": "1"}));
        let everywhere = Outline { scope: Scope::EveryMinion, shows_states: false };
        assert_eq!([&outcome, &done].map(|data| everywhere.own_event(data)), [outcome, done]);
    }
}
