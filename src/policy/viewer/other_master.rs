//! What a user may see of another master's minions, by the rules that its gateway has stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LOOKUP, Viewer};
use crate::auth::{Principal, Rights, RightsResolver};
use crate::config::{clients_of, entries_for};
use crate::model::Family;
use crate::policy::{Blacklist, Blocked, Policy};
use crate::salt::{Master, Release};

/// All of a master's config that decides who sees which minions and runs. The maps are ordered, so
/// that the same config always has the same digest.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MasterRules {
    /// `external_auth`, without the back ends' own settings.
    backends: BTreeMap<String, Value>,
    /// The back ends whose rules come from Python.
    backends_in_python: BTreeSet<String>,
    /// `external_auth` itself is an `sdb://` value.
    is_all_in_python: bool,
    permissive: bool,
    pub(in crate::policy) nodegroups: BTreeMap<String, Vec<String>>,
    blocked_users: Vec<String>,
    blocked_functions: Vec<String>,
    /// Its gateway leaves to the master the calls of a user whose rules read grains or pillar.
    has_other_cache: bool,
    enables_wheel: bool,
    pub has_syndics: bool,
    pub release: Release,
}

/// A user's rights on one master.
#[derive(Clone)]
pub(crate) struct MasterViewers {
    /// Judges jobs and runs, as [`Policy::viewer`] does.
    pub viewer: Viewer,
    /// Judges minions, as [`Policy::inventory_viewer`] does.
    pub lister: Viewer,
    pub may_list_keys: bool,
}

impl MasterRules {
    /// Blocks, since it looks for the site's own auth modules.
    pub fn of(master: &Master) -> Self {
        let config = master.config();
        let access = &config.access;
        let resolver = RightsResolver::new(Arc::clone(&config));
        let (mut backends, mut backends_in_python) = (BTreeMap::new(), BTreeSet::new());
        for (eauth, users) in access.backends() {
            if resolver.rules_in_python(eauth).is_some() {
                backends_in_python.insert(eauth.clone());
            } else if let Some(users) = users.as_object() {
                let mut users = users.clone();
                users.retain(|name, _| !name.starts_with('^'));
                backends.insert(eauth.clone(), users.into());
            }
        }
        Self {
            is_all_in_python: access.rules_in_python.is_some() && backends_in_python.is_empty(),
            backends,
            backends_in_python,
            permissive: access.permissive,
            nodegroups: config.master.nodegroups.0.clone().into_iter().collect(),
            blocked_users: access.blocked_users.clone(),
            blocked_functions: access.blocked_functions.clone(),
            has_other_cache: config.master.has_other_cache(),
            enables_wheel: access.require_any(clients_of(Family::Wheel)).is_ok(),
            has_syndics: config.master.order_masters,
            release: master.release(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// `None` for the form of another version.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// The user's list from `external_auth`, or why only a master can tell it.
    fn list_of(&self, who: &Principal) -> Result<Vec<Value>, &'static str> {
        let eauth = &who.identity.eauth;
        if matches!(who.rights, Rights::Master(_)) {
            return Err("only the master that you logged in to can decide your rights");
        }
        let users = self.backends.get(eauth).unwrap_or(&Value::Null);
        let list = entries_for(users, &who.identity.name, &who.groups, self.permissive);
        let is_in_python = self.is_all_in_python || self.backends_in_python.contains(eauth);
        match is_in_python || RightsResolver::needs_python(&list).is_some() {
            true => Err("only that master can decide your rights there"),
            false => Ok(list),
        }
    }
}

impl Viewer {
    /// As `Policy::has_full_rights`, on this viewer's master.
    pub fn has_full_rights(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.are_full())
    }

    /// Whether the user may run anything at all on some minion.
    pub fn has_minion_rules(&self) -> bool {
        self.rules.iter().flat_map(|rules| &rules.minions).any(|rule| rule.grants_anything())
    }
}

impl Policy {
    pub fn own_viewers(&self, who: &Principal) -> MasterViewers {
        MasterViewers {
            viewer: self.viewer(who),
            lister: self.inventory_viewer(who),
            may_list_keys: self.require_key_listing(who).is_ok(),
        }
    }

    /// For jobs, runs and minions, and not for events. Judge with that master's data only.
    pub fn viewers_under(
        &self,
        who: &Principal,
        master: &MasterRules,
    ) -> Result<MasterViewers, &'static str> {
        let list = master.list_of(who)?;
        let rules = self.cross(&list, who, false, Some(master));
        let may = |family, function| rules.admits_function(family, function, None);
        let blacklist = Blacklist {
            users: Blocked::list(&master.blocked_users),
            functions: Blocked::list(&master.blocked_functions),
        };
        let is_narrowed = who.narrowed_key().is_some();
        let lister = Viewer {
            rules_for_others_jobs: Some(self.cross(&list, who, is_narrowed, Some(master))),
            blacklist: Arc::new(blacklist),
            tags: Vec::new(),
            sees_everything: false,
            sees_presence: false,
            has_syndics: master.has_syndics,
            sees_every_job: may(Family::Runner, LOOKUP),
            sees_keys: may(Family::Wheel, "key.list_all"),
            rules: Some(Arc::clone(&rules)),
            ..self.viewer(who)
        };
        let mut viewer = lister.clone();
        if master.has_other_cache && lister.rule_targets().any(|it| !it.reads_ids_only()) {
            (viewer.rules, viewer.rules_for_others_jobs) = (None, None);
            (viewer.sees_every_job, viewer.sees_keys) = (false, false);
        }
        let may_list_keys = master.enables_wheel && viewer.sees_keys;
        Ok(MasterViewers { viewer, lister, may_list_keys })
    }
}
