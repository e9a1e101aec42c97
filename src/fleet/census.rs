//! How many minions there are of each kind.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use utoipa::ToSchema;

use super::inventory::{matching_ids, visible_keys};
use super::{Fleet, FleetError, KeyStatus};
use crate::auth::Principal;
use crate::model::{Bank, Target};
use crate::policy::Viewer;
use crate::salt::{DataFields, MasterFiles, MinionData, Peers, Presence, addresses};

/// Longer grain values are ignored, since a minion can make one as long as it likes.
const LONGEST_GRAIN: usize = 200;
/// A younger file can be written again without a change of its time.
const RACY: SignedDuration = SignedDuration::from_secs(2);

/// How many minions have each value. A value that none has is left out.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct MinionCounts {
    total: u64,
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"accepted": 3, "pending": 1}))]
    key_state: BTreeMap<KeyStatus, u64>,
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"connected": 3, "unknown": 1}))]
    presence: BTreeMap<Presence, u64>,
    /// By the grain `os`, of the minions whose grains are cached and yours to see.
    #[schema(example = json!({"Debian": 3}))]
    os: BTreeMap<String, u64>,
    /// The same by the grain `saltversion`.
    #[schema(example = json!({"3007.16": 3}))]
    saltversion: BTreeMap<String, u64>,
}

/// Which minions to count.
#[derive(Default)]
pub(crate) struct CountFilter {
    pub target: Option<Target>,
    pub key_state: Option<KeyStatus>,
    pub presence: Option<Presence>,
}

/// Caches the counted grains of each minion until its data file changes.
#[derive(Default)]
pub(crate) struct Census(Mutex<HashMap<String, Arc<Facts>>>);

struct Facts {
    cached_at: Option<Timestamp>,
    addresses: Vec<IpAddr>,
    os: Option<String>,
    saltversion: Option<String>,
}

impl Facts {
    fn read(data: &MinionData, id: &str, cached_at: Option<Timestamp>) -> io::Result<Self> {
        let grains = data.read(Bank::Grains, id)?.unwrap_or_default();
        let text = |name: &str| {
            grains[name].as_str().filter(|text| text.len() <= LONGEST_GRAIN).map(String::from)
        };
        Ok(Self {
            cached_at,
            addresses: addresses(&grains).collect(),
            os: text("os"),
            saltversion: text("saltversion"),
        })
    }
}

impl Census {
    fn known(&self) -> MutexGuard<'_, HashMap<String, Arc<Facts>>> {
        self.0.lock()
    }

    fn facts(&self, data: &MinionData, id: &str) -> io::Result<Arc<Facts>> {
        if !data.is_in_files() {
            return Facts::read(data, id, None).map(Arc::new);
        }
        let cached_at = data.refreshed_at(id);
        if let Some(facts) = self.known().get(id).filter(|facts| facts.cached_at == cached_at) {
            return Ok(Arc::clone(facts));
        }
        let is_settled = cached_at.is_some_and(|at| at.duration_until(Timestamp::now()) > RACY);
        let facts = Arc::new(Facts::read(data, id, cached_at)?);
        // Cache only minions that have data. Anyone can offer a key, which must not grow the cache.
        if is_settled {
            self.known().insert(id.into(), Arc::clone(&facts));
        }
        Ok(facts)
    }

    pub(super) fn presence(
        &self,
        data: &MinionData,
        peers: &Peers,
        id: &str,
    ) -> io::Result<Presence> {
        Ok(peers.presence_at(&self.facts(data, id)?.addresses))
    }

    /// Forgets minions that are gone.
    pub fn sweep(&self, files: &MasterFiles) {
        let ids: Vec<_> = self.known().keys().cloned().collect();
        for id in ids.iter().filter(|id| files.minion_data().refreshed_at(id).is_none()) {
            self.known().remove(id);
        }
    }

    fn count(
        &self,
        files: &MasterFiles,
        data: &MinionData,
        viewer: &Viewer,
        filter: &CountFilter,
    ) -> Result<MinionCounts, FleetError> {
        let mut keys = visible_keys(files, data, viewer)?;
        keys.retain(|_, state| filter.key_state.is_none_or(|wanted| wanted == *state));
        if let Some(target) = &filter.target {
            let ids = keys.keys().cloned().collect();
            let matched = matching_ids(files, data, viewer, target.matcher(), ids)?;
            keys.retain(|id, _| matched.contains(id));
        }
        let peers = files.peers()?;
        let unreadable =
            viewer.may_not_read(data, Bank::Grains, &Vec::from_iter(keys.keys().cloned()))?;
        let mut counts = MinionCounts::default();
        for (id, key_state) in keys {
            let facts = self.facts(data, &id)?;
            let presence = peers.presence_at(&facts.addresses);
            if filter.presence.is_some_and(|wanted| wanted != presence) {
                continue;
            }
            counts.total += 1;
            *counts.key_state.entry(key_state).or_default() += 1;
            *counts.presence.entry(presence).or_default() += 1;
            if !unreadable.contains(&id) {
                let grains =
                    [(&facts.os, &mut counts.os), (&facts.saltversion, &mut counts.saltversion)];
                for (value, by_value) in grains {
                    if let Some(value) = value {
                        *by_value.entry(value.clone()).or_default() += 1;
                    }
                }
            }
        }
        Ok(counts)
    }
}

impl Fleet {
    /// Counts the minions that [`Fleet::minions`] would list.
    pub async fn count_minions(
        &self,
        who: &Principal,
        filter: CountFilter,
    ) -> Result<MinionCounts, FleetError> {
        let matcher = filter.target.as_ref().map(Target::matcher);
        self.require_data_for(matcher)?;
        let viewer = self.policy.inventory_viewer(who);
        let fields = DataFields::default().with_addresses().with_grains(["os", "saltversion"]);
        let fields = fields.with_targets(viewer.rule_targets().chain(matcher));
        let external = self.master.load_accepted_data(fields).await?;
        let census = Arc::clone(&self.census);
        self.master
            .files(move |files| {
                census.count(files, &files.minion_data_with(&external), &viewer, &filter)
            })
            .await?
    }
}
