//! The list of minions, from keys and cached data.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use saltgate_api::minions::Minion;
use serde_json::Value;

use super::{Fleet, FleetError, KeyStatus};
use crate::auth::Principal;
use crate::model::{Bank, Jid, Map, Matcher, Page, Target};
use crate::policy::Viewer;
use crate::registry::Census;
use crate::salt::{DataFields, ExternalData, KeyState, MasterFiles, MinionData, Presence};

const MATCHED_AT_ONCE: usize = 200;

#[derive(Clone)]
pub(crate) struct InventoryFilter {
    pub target: Option<Target>,
    pub key_state: Option<KeyStatus>,
    pub presence: Option<Presence>,
    /// Paths such as `os` or `site:dc`; `*` is all of them.
    pub grains: Vec<String>,
    pub after: Option<String>,
    pub limit: usize,
}

impl Fleet {
    /// By id. Those who may not list keys get only the accepted minions that they may target.
    pub async fn minions(
        &self,
        who: &Principal,
        filter: InventoryFilter,
    ) -> Result<Page<Minion>, FleetError> {
        self.require_data_for(filter.matcher())?;
        let viewer = self.policy.inventory_viewer(who);
        let data = self.data_for_page(&viewer, &filter).await?;
        let mut page = self.page(viewer, data, filter).await?;
        self.add_last_returns(&mut page.items).await?;
        Ok(page)
    }

    pub(super) async fn add_last_returns(&self, minions: &mut [Minion]) -> Result<(), FleetError> {
        let ids: Vec<_> = minions.iter().map(|minion| minion.id.as_str()).collect();
        let returns = self.store.last_returned_by(&ids).await?;
        for minion in minions {
            let jid = match self.masters_apart_from_namesakes(minion) {
                Some(masters) => self.store.last_returned_through(&minion.id, &masters).await?,
                None => returns.get(&minion.id).cloned(),
            };
            let returned = jid.and_then(|jid| Jid::parse(&jid));
            minion.last_seen =
                minion.last_seen.max(returned.map(|jid| jid.time().min(Timestamp::now())));
        }
        Ok(())
    }

    /// The masters that have this minion, if another master has another host under its id.
    fn masters_apart_from_namesakes(&self, minion: &Minion) -> Option<Vec<String>> {
        let hosts = self.registry.fingerprints_of(&minion.id);
        let own =
            || hosts.iter().find(|(name, _)| name == self.registry.own_name()).map(|it| &it.1);
        let fingerprint = minion.fingerprint.as_ref().or_else(own)?;
        let (same, others): (Vec<_>, Vec<_>) = hosts.iter().partition(|(_, it)| it == fingerprint);
        (!others.is_empty()).then(|| same.iter().map(|(name, _)| name.to_string()).collect())
    }

    pub(super) fn require_data_for(&self, matcher: Option<&Matcher>) -> Result<(), FleetError> {
        let reads_data = !DataFields::default().with_targets(matcher).is_empty();
        if reads_data && !self.master.settings().minion_data_cache {
            return Err(FleetError::NoMinionData);
        }
        Ok(())
    }

    async fn page(
        &self,
        viewer: Viewer,
        external: ExternalData,
        filter: InventoryFilter,
    ) -> Result<Page<Minion>, FleetError> {
        let census = Arc::clone(&self.registry.census);
        self.master
            .files(move |files| {
                read(files, &files.minion_data_with(&external), &census, &viewer, &filter)
            })
            .await?
    }

    async fn data_for_page(
        &self,
        viewer: &Viewer,
        filter: &InventoryFilter,
    ) -> Result<ExternalData, FleetError> {
        if self.master.external_cache().is_none() {
            return Ok(ExternalData::default());
        }
        let targets = viewer.rule_targets().chain(filter.matcher());
        let matched = DataFields::default().with_targets(targets);
        let is_chosen_by_data = !matched.is_empty() || filter.presence.is_some();
        let shown = filter.grains.iter().filter_map(|path| path.split(':').next());
        let fields = matched.with_addresses().with_grains(shown);
        if is_chosen_by_data {
            return Ok(self.master.load_accepted_data(fields).await?);
        }
        // The ids alone tell who is on the page, so no other minion's data is needed.
        let page = self.page(viewer.clone(), ExternalData::default(), filter.clone()).await?;
        let ids: Vec<_> = page.items.into_iter().map(|minion| minion.id).collect();
        Ok(self.master.load_minion_data(&ids, fields).await?)
    }
}

impl InventoryFilter {
    pub(super) fn matcher(&self) -> Option<&Matcher> {
        self.target.as_ref().map(Target::matcher)
    }
}

/// The minions that the user may know of, with the state of each one's key.
pub(super) fn visible_keys(
    files: &MasterFiles,
    data: &MinionData,
    viewer: &Viewer,
) -> Result<BTreeMap<String, KeyStatus>, FleetError> {
    let mut states = BTreeMap::new();
    files.read_syndics();
    // In the order of `KeyState::ALL`, so a denied second key does not hide an accepted one.
    for (state, ids) in files.keys()?.list()? {
        let ids = if viewer.sees_keys() {
            ids
        } else if state == KeyState::Accepted {
            viewer.may_target(data, ids)?
        } else {
            continue;
        };
        for id in ids.into_iter().filter(|id| !files.is_syndic(id)) {
            states.entry(id).or_insert(KeyStatus::from(state));
        }
    }
    Ok(states)
}

fn read(
    files: &MasterFiles,
    data: &MinionData,
    census: &Census,
    viewer: &Viewer,
    filter: &InventoryFilter,
) -> Result<Page<Minion>, FleetError> {
    let mut states: Vec<_> = visible_keys(files, data, viewer)?.into_iter().collect();
    states.retain(|(id, state)| {
        filter.after.as_ref().is_none_or(|after| id > after)
            && filter.key_state.is_none_or(|wanted| wanted == *state)
    });
    let peers = files.peers()?;
    let mut page = Page { items: Vec::<Minion>::new(), next: None };
    // Matching may read a file for each minion, so it goes no further than the page needs.
    for some in states.chunks(MATCHED_AT_ONCE) {
        let matched = matching(files, data, viewer, filter.matcher(), some)?;
        let ids: Vec<_> = matched.iter().map(|(id, _)| id.clone()).collect();
        let unreadable = viewer.may_not_read(data, Bank::Grains, &ids)?;
        for (id, key_state) in matched {
            let presence = census.presence(data, &peers, &id)?;
            if filter.presence.is_some_and(|wanted| wanted != presence) {
                continue;
            }
            if page.items.len() == filter.limit {
                page.next = page.items.last().map(|last| last.id.clone());
                return Ok(page);
            }
            let grains =
                if unreadable.contains(&id) { None } else { data.read(Bank::Grains, &id)? };
            let grains = grains.map(|grains| choose(grains, &filter.grains)).unwrap_or_default();
            page.items.push(Minion {
                last_seen: data.refreshed_at(&id),
                id,
                key_state,
                presence,
                grains,
                fingerprint: None,
                masters: None,
                connected_to: None,
            });
        }
    }
    Ok(page)
}

fn matching(
    files: &MasterFiles,
    data: &MinionData,
    viewer: &Viewer,
    matcher: Option<&Matcher>,
    minions: &[(String, KeyStatus)],
) -> io::Result<Vec<(String, KeyStatus)>> {
    let Some(matcher) = matcher else { return Ok(minions.to_vec()) };
    let ids = minions.iter().map(|(id, _)| id.clone()).collect();
    let matched = matching_ids(files, data, viewer, matcher, ids)?;
    Ok(minions.iter().filter(|(id, _)| matched.contains(id)).cloned().collect())
}

/// Those of `ids` that match, as far as the user may find that out.
pub(crate) fn matching_ids(
    files: &MasterFiles,
    data: &MinionData,
    viewer: &Viewer,
    matcher: &Matcher,
    ids: Vec<String>,
) -> io::Result<HashSet<String>> {
    // Matching reads grains and pillar, so it is kept to the minions that the user may target.
    let ids = if matcher.reads_ids_only() { ids } else { viewer.may_target(data, ids)? };
    let withheld = viewer.withheld(data, matcher, &ids)?;
    let candidates = files.among(ids).with_data(data).withholding(withheld);
    Ok(candidates.covered(matcher)?.into_iter().collect())
}

pub(super) fn choose(grains: Value, paths: &[String]) -> Map {
    match grains {
        Value::Object(all) if paths.iter().any(|path| path == "*") => all,
        _ => paths
            .iter()
            .filter_map(|path| {
                Some((path.clone(), path.split(':').try_fold(&grains, Value::get)?.clone()))
            })
            .collect(),
    }
}
