//! Which minions are in the status, and which of those one user sees.

use std::collections::{HashMap, HashSet};
use std::io;

use super::Status;
use super::run_access::RunAccessCache;
use crate::auth::Principal;
use crate::fleet::{FleetError, matching_ids};
use crate::model::Target;
use crate::model::status::MinionStatus;
use crate::policy::Viewer;
use crate::salt::{DataFields, ExternalData, KeyState, MasterFiles};
use crate::store::StatusGroup;

/// The master's accepted keys.
pub(super) struct Members {
    /// `None` where a setting has moved them. Every minion with a run then counts.
    keys: Option<HashSet<String>>,
    has_syndics: bool,
}

impl Members {
    pub fn read(files: &MasterFiles) -> io::Result<Self> {
        let keys = files.keys().ok().map(|keys| keys.ids(KeyState::Accepted)).transpose()?;
        Ok(Self { keys: keys.map(HashSet::from_iter), has_syndics: files.settings().order_masters })
    }

    pub fn has_key(&self, minion: &str) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.contains(minion))
    }

    /// Whether there is no key at all, as when their folder is not mounted.
    pub fn is_empty(&self) -> bool {
        self.keys.as_ref().is_some_and(HashSet::is_empty)
    }

    /// A minion behind a syndic never has a key here.
    pub fn has(&self, minion: &str, group: &StatusGroup) -> bool {
        self.has_key(minion)
            || (group.is_ours && (self.keys.is_none() || (self.has_syndics && !group.had_key)))
    }

    /// Those of the groups' minions that are members, and those with a key and no run.
    pub fn all<'a>(
        &'a self,
        files: &MasterFiles,
        groups: &'a [StatusGroup],
    ) -> HashMap<&'a str, Option<&'a StatusGroup>> {
        files.read_syndics();
        let keyed =
            self.keys.iter().flatten().filter(|id| !self.has_syndics || !files.is_syndic(id));
        let mut all: HashMap<_, _> = keyed.map(|id| (id.as_str(), None)).collect();
        for group in groups {
            all.extend(
                group.minions().filter(|id| self.has(id, group)).map(|id| (id, Some(group))),
            );
        }
        all
    }
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub status: MinionStatus,
    pub is_hidden: bool,
}

/// The minions that one user sees, for one request.
pub(super) struct Roster {
    pub minions: HashMap<String, Listed>,
    viewer: Viewer,
    external: ExternalData,
}

impl Status {
    /// The user sees the minions that they could list or target, and those whose status rests on a
    /// run that they see.
    pub(super) async fn roster(
        &self,
        who: &Principal,
        target: Option<Target>,
    ) -> Result<Roster, FleetError> {
        let target_fields =
            DataFields::default().with_targets(target.as_ref().map(Target::matcher));
        if !target_fields.is_empty() && !self.master.settings().minion_data_cache {
            return Err(FleetError::NoMinionData);
        }
        let (viewer, lister) = (self.policy.viewer(who), self.policy.inventory_viewer(who));
        let fields = target_fields.with_targets(lister.rule_targets());
        let external = self.master.load_accepted_data(fields).await?;
        let (members, groups) =
            tokio::join!(self.master.files(Members::read), self.store.status_groups());
        let (members, groups) = (members??, groups?);
        let reading = self.master.files(move |files| {
            let data = files.minion_data_with(&external);
            let all = members.all(files, &groups);
            let mut minions = HashMap::new();
            let mut accesses = RunAccessCache::new(&viewer, &data);
            for group in &groups {
                let Some(call_json) = &group.call_json else { continue };
                let ids = group.minions().filter(|id| all.contains_key(id)).collect();
                let listed = Listed { status: group.status, is_hidden: false };
                minions.extend(
                    accesses.on(call_json, ids)?.1.into_iter().map(|id| (id.to_owned(), listed)),
                );
            }
            let others = all.keys().filter(|id| !minions.contains_key(**id));
            let mut others: Vec<_> = others.map(|id| (*id).to_owned()).collect();
            if !lister.sees_keys() && !viewer.sees_every_job() {
                others = lister.may_target(&data, others)?;
            }
            for id in others {
                let is_hidden = all[id.as_str()].is_some_and(|group| group.call_json.is_some());
                minions.insert(id, Listed { status: MinionStatus::Unknown, is_hidden });
            }
            if let Some(target) = &target {
                let ids = minions.keys().cloned().collect();
                let matched = matching_ids(files, &data, &lister, target.matcher(), ids)?;
                minions.retain(|id, _| matched.contains(id));
            }
            io::Result::Ok(Roster { minions, viewer, external })
        });
        Ok(reading.await??)
    }

    /// Runs `work` on a blocking thread, where it can judge runs for the roster's user.
    pub(super) async fn judge<T: Send + 'static>(
        &self,
        roster: &Roster,
        work: impl FnOnce(&mut RunAccessCache) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (viewer, external) = (roster.viewer.clone(), roster.external.clone());
        let judging = self.master.files(move |files| {
            work(&mut RunAccessCache::new(&viewer, &files.minion_data_with(&external)))
        });
        judging.await?
    }
}
