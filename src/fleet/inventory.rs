//! The list of minions, from keys and cached data.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::census::Census;
use super::{Fleet, FleetError, KeyStatus};
use crate::auth::Principal;
use crate::call::{Bank, Jid, Map, Page, Target};
use crate::jobs::{Peers, Presence};
use crate::policy::Viewer;
use crate::salt::{KeyState, Master};

const MATCHED_AT_ONCE: usize = 200;

/// A minion as the master's files have it.
#[derive(Serialize, ToSchema)]
pub(crate) struct Minion {
    #[schema(example = "web1")]
    pub id: String,
    key_state: KeyStatus,
    presence: Presence,
    /// The start of the newest job that it returned, or its last pillar refresh if that is later.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    last_seen: Option<Timestamp>,
    /// The chosen grains. Empty if none are cached, or if you may not call `grains.items` there.
    #[schema(value_type = BTreeMap<String, Value>, example = json!({"os": "Debian"}))]
    grains: Map,
}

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
        let (viewer, census) = (self.policy.viewer(who), Arc::clone(&self.census));
        let mut page = self.on_disk(move |master| read(master, &census, &viewer, &filter)).await?;
        for minion in &mut page.items {
            let returned =
                self.store.last_returned(&minion.id).await?.and_then(|jid| Jid::parse(&jid));
            minion.last_seen =
                minion.last_seen.max(returned.map(|jid| jid.time().min(Timestamp::now())));
        }
        Ok(page)
    }
}

/// The minions that the user may know of, with the state of each one's key.
pub(super) fn visible_keys(
    master: &Master,
    viewer: &Viewer,
) -> io::Result<BTreeMap<String, KeyStatus>> {
    let mut states = BTreeMap::new();
    // In the order of `KeyState::ALL`, so a denied second key does not hide an accepted one.
    for (state, ids) in master.keys().list()? {
        let ids = if viewer.sees_keys() {
            ids
        } else if state == KeyState::Accepted {
            viewer.may_target(ids)
        } else {
            continue;
        };
        for id in ids.into_iter().filter(|id| !master.is_syndic(id)) {
            states.entry(id).or_insert(KeyStatus::from(state));
        }
    }
    Ok(states)
}

fn read(
    master: &Master,
    census: &Census,
    viewer: &Viewer,
    filter: &InventoryFilter,
) -> io::Result<Page<Minion>> {
    let mut states: Vec<_> = visible_keys(master, viewer)?.into_iter().collect();
    states.retain(|(id, state)| {
        filter.after.as_ref().is_none_or(|after| id > after)
            && filter.key_state.is_none_or(|wanted| wanted == *state)
    });
    let (peers, mut page) = (Peers::of(master)?, Page { items: Vec::<Minion>::new(), next: None });
    // Matching may read a file for each minion, so it goes no further than the page needs.
    for some in states.chunks(MATCHED_AT_ONCE) {
        for (id, key_state) in matching(master, viewer, filter.target.as_ref(), some)? {
            let presence = census.presence(master, &peers, &id)?;
            if filter.presence.is_some_and(|wanted| wanted != presence) {
                continue;
            }
            if page.items.len() == filter.limit {
                page.next = page.items.last().map(|last| last.id.clone());
                return Ok(page);
            }
            let data = master.minion_data();
            let grains = if viewer.sees_grains(&id) { data.read(Bank::Grains, &id)? } else { None };
            let grains = grains.map(|grains| choose(grains, &filter.grains)).unwrap_or_default();
            page.items.push(Minion {
                last_seen: data.refreshed_at(&id),
                id,
                key_state,
                presence,
                grains,
            });
        }
    }
    Ok(page)
}

fn matching(
    master: &Master,
    viewer: &Viewer,
    target: Option<&Target>,
    minions: &[(String, KeyStatus)],
) -> io::Result<Vec<(String, KeyStatus)>> {
    let Some(matcher) = target.map(Target::matcher) else { return Ok(minions.to_vec()) };
    let ids = minions.iter().map(|(id, _)| id.clone()).collect();
    // Matching reads grains and pillar, so it is kept to the minions that the user may target.
    let ids = if matcher.reads_ids_only() { ids } else { viewer.may_target(ids) };
    let matched: HashSet<_> = master.among(ids).covered(matcher)?.into_iter().collect();
    Ok(minions.iter().filter(|(id, _)| matched.contains(id)).cloned().collect())
}

fn choose(grains: Value, paths: &[String]) -> Map {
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
