//! Which minions of the status one user sees.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::Status;
use super::members::{Hosts, Members, Rows, rows_of};
use super::run_access::{Judge, Placement, RunAccessCache, RunJudges};
use crate::auth::Principal;
use crate::background::boxed;
use crate::fleet::{FleetError, matching_ids};
use crate::model::status::{MinionStatus, minion_of};
use crate::model::{MasterName, Target};
use crate::policy::Viewer;
use crate::registry::MasterView;
use crate::salt::{DataFields, MasterFiles};
use crate::store::StatusGroup;

/// The minions that a request is about.
#[derive(Default)]
pub(crate) struct Scope {
    pub target: Option<Target>,
    /// Made for this target. `None` is this gateway's master, with no word of masters in the answer.
    pub masters: Option<Vec<MasterView>>,
}

impl From<Option<Target>> for Scope {
    fn from(target: Option<Target>) -> Self {
        Self { target, masters: None }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub status: MinionStatus,
    pub is_hidden: bool,
}

/// The minions that one user sees, for one request.
pub(super) struct Roster {
    /// By status key.
    pub minions: HashMap<String, Listed>,
    judges: Vec<Judge>,
    /// With `masters`: the name of each judge's master, and the judges that list each minion.
    masters: Option<(Vec<MasterName>, Arc<Placement>)>,
}

impl Roster {
    pub fn masters_of(&self, key: &str) -> Option<Vec<String>> {
        let (names, placement) = self.masters.as_ref()?;
        let mut names = Vec::from_iter(placement.get(key)?.iter().map(|at| names[*at].to_string()));
        names.sort_unstable();
        Some(names)
    }
}

struct Lister<'a> {
    files: &'a MasterFiles,
    groups: &'a [StatusGroup],
    rows: Rows<'a>,
    target: Option<&'a Target>,
}

impl Lister<'_> {
    /// The user sees the minions that they could list or target, and those whose status rests on a
    /// run that they see.
    fn list(
        &self,
        members: &Members,
        judge: &Judge,
        lister: &Viewer,
    ) -> io::Result<HashMap<String, Listed>> {
        let data = self.files.minion_data_with(&judge.data);
        let all = members.all(self.groups, &self.rows);
        let mut by_group = HashMap::<_, Vec<_>>::new();
        for (key, place) in &all {
            by_group.entry(*place).or_default().push(*key);
        }
        let mut minions = HashMap::new();
        let mut accesses = RunAccessCache::new(judge.viewer.clone(), data.clone());
        for (place, keys) in by_group {
            let Some(group) = place.map(|place| &self.groups[place]) else { continue };
            let Some(call_json) = &group.call_json else { continue };
            let listed = Listed { status: group.status, is_hidden: false };
            let (_, seen) = accesses.on(call_json, keys)?;
            minions.extend(seen.into_iter().map(|key| (key.to_owned(), listed)));
        }
        // On one master an id has one status key.
        let others = all.keys().filter(|key| !minions.contains_key(**key));
        let others: HashMap<_, _> = others.map(|key| (minion_of(key), *key)).collect();
        let mut ids: Vec<_> = others.keys().map(|id| (*id).to_owned()).collect();
        if !lister.sees_keys() && !judge.viewer.sees_every_job() {
            ids = lister.may_target(&data, ids)?;
        }
        for key in ids.iter().filter_map(|id| others.get(id.as_str())) {
            let is_hidden = all[key].is_some_and(|place| self.groups[place].call_json.is_some());
            minions.insert((*key).to_owned(), Listed { status: MinionStatus::Unknown, is_hidden });
        }
        if let Some(target) = self.target {
            let ids = minions.keys().map(|key| minion_of(key).to_owned()).collect();
            let matched = matching_ids(self.files, &data, lister, target.matcher(), ids)?;
            minions.retain(|key, _| matched.contains(minion_of(key)));
        }
        Ok(minions)
    }

    /// A minion that several masters have is listed once, as the one that shows most of it has it.
    fn roster_of(&self, views: &[MasterView], hosts: &Hosts) -> io::Result<Roster> {
        let (mut minions, mut placement) = (HashMap::<_, Listed>::new(), Placement::new());
        let judges: Vec<_> = views.iter().map(Judge::of).collect();
        for (place, (view, judge)) in views.iter().zip(&judges).enumerate() {
            let members = hosts.members(&view.inventory, view.has_syndics);
            for (key, listed) in self.list(&members, judge, &view.lister)? {
                placement.entry(key.clone()).or_default().push(place);
                let known = minions.entry(key).or_insert(listed);
                if known.is_hidden {
                    *known = listed;
                }
            }
        }
        let names = views.iter().map(|view| view.name().clone()).collect();
        Ok(Roster { minions, judges, masters: Some((names, placement.into())) })
    }
}

impl Status {
    pub(super) async fn roster(&self, who: &Principal, scope: Scope) -> Result<Roster, FleetError> {
        boxed(async move {
            let Scope { target, masters } = scope;
            let lister = self.policy.inventory_viewer(who);
            let mut own = Judge { viewer: self.policy.viewer(who), data: Default::default() };
            if masters.is_none() {
                let fields =
                    DataFields::default().with_targets(target.as_ref().map(Target::matcher));
                if !fields.is_empty() && !self.master.settings().minion_data_cache {
                    return Err(FleetError::NoMinionData);
                }
                let fields = fields.with_targets(lister.rule_targets());
                own.data = self.master.load_accepted_data(fields).await?;
            }
            let (inventories, groups) =
                tokio::join!(self.inventories(masters.as_deref()), self.store.status_groups());
            let (inventories, groups) = (inventories?, groups?);
            let own_name = self.registry.own_name().clone();
            let reading = self.master.files(move |files| {
                let hosts =
                    inventories.map(|inventories| Hosts::new(own_name, inventories, &groups));
                let rows = rows_of(&groups);
                let listing = Lister { files, groups: &groups, rows, target: target.as_ref() };
                if let (Some(views), Some(hosts)) = (&masters, &hosts) {
                    return listing.roster_of(views, hosts);
                }
                let minions =
                    listing.list(&Members::read(files, hosts.as_ref())?, &own, &lister)?;
                Ok(Roster { minions, judges: vec![own], masters: None })
            });
            Ok(reading.await??)
        })
        .await
    }

    /// Runs `work` on a blocking thread, where it can judge runs for the roster's user.
    pub(super) async fn judge<T: Send + 'static>(
        &self,
        roster: &Roster,
        work: impl FnOnce(&mut RunJudges) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let judges = roster.judges.clone();
        let placement = roster.masters.as_ref().map(|(_, placement)| Arc::clone(placement));
        let judging = self.master.files(move |files| {
            work(&mut RunJudges::new(&judges, &files.minion_data(), placement))
        });
        judging.await?
    }
}
