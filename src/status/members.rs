//! Which rows of the status are a master's minions.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use super::Status;
use crate::fleet::{FleetError, KeyStatus};
use crate::model::MasterName;
use crate::model::status::{HostFacts, long_host_key, minion_of};
use crate::registry::{Inventory, MasterView};
use crate::salt::{KeyState, MasterFiles};
use crate::store::{KeyEntry, StatusGroup};

/// One master's accepted minions, by their status keys.
pub(super) struct Members {
    /// `None` where a setting has moved the minion keys. Every minion with a run then counts.
    keys: Option<HashSet<String>>,
    syndics: HashSet<String>,
    has_syndics: bool,
    /// Set unless it is this gateway's master.
    other_master: Option<MasterName>,
}

/// The place of each status key's group.
pub(super) type Rows<'a> = HashMap<&'a str, usize>;

pub(super) fn rows_of(groups: &[StatusGroup]) -> Rows<'_> {
    let each = groups.iter().enumerate();
    each.flat_map(|(place, group)| group.minions().map(move |key| (key, place))).collect()
}

impl Members {
    /// Of this gateway's master. `hosts` is `None` if there is no other.
    pub fn read(files: &MasterFiles, hosts: Option<&Hosts>) -> io::Result<Self> {
        let has_syndics = files.settings().order_masters;
        let Ok(keys) = files.keys() else {
            return Ok(Self {
                keys: None,
                syndics: HashSet::new(),
                has_syndics,
                other_master: None,
            });
        };
        if let Some((hosts, own)) = hosts.and_then(|hosts| Some((hosts, hosts.own()?))) {
            return Ok(hosts.members(own, has_syndics));
        }
        let ids = keys.ids(KeyState::Accepted)?;
        files.read_syndics();
        let syndics = ids.iter().filter(|id| has_syndics && files.is_syndic(id)).cloned().collect();
        Ok(Self { keys: Some(HashSet::from_iter(ids)), syndics, has_syndics, other_master: None })
    }

    pub fn has_key(&self, minion: &str) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.contains(minion))
    }

    /// Whether there is no key at all, as when their folder is not mounted.
    pub fn is_empty(&self) -> bool {
        self.keys.as_ref().is_some_and(HashSet::is_empty)
    }

    pub fn has(&self, minion: &str, group: &StatusGroup) -> bool {
        self.has_key(minion) || self.needs_no_key(group)
    }

    /// A minion behind a syndic never has a key here.
    fn needs_no_key(&self, group: &StatusGroup) -> bool {
        let has_reported_here = match &self.other_master {
            Some(name) => group.master.as_deref() == Some(name.as_str()),
            None => group.is_ours,
        };
        has_reported_here && (self.keys.is_none() || (self.has_syndics && !group.had_key))
    }

    /// Each member with the place of its group, or with none if it has a key and no run.
    pub fn all<'a>(
        &'a self,
        groups: &'a [StatusGroup],
        rows: &Rows,
    ) -> HashMap<&'a str, Option<usize>> {
        let keyed = self.keys.iter().flatten().map(|key| (key.as_str(), rows.get(&**key).copied()));
        let mut all: HashMap<_, _> =
            keyed.filter(|(key, place)| place.is_some() || !self.syndics.contains(*key)).collect();
        for (place, group) in groups.iter().enumerate().filter(|(_, it)| self.needs_no_key(it)) {
            all.extend(group.minions().map(|key| (key, Some(place))));
        }
        all
    }
}

/// The status key of every master's minions.
pub(super) struct Hosts {
    own_name: MasterName,
    pub inventories: Vec<Arc<Inventory>>,
    /// By id and fingerprint, for the few hosts that have one.
    long_keys: HashMap<String, HashMap<String, String>>,
}

fn accepted(inventory: &Inventory) -> impl Iterator<Item = &KeyEntry> {
    inventory.keys().iter().filter(|key| key.state == KeyStatus::Accepted)
}

impl Hosts {
    pub fn new(
        own_name: MasterName,
        inventories: Vec<Arc<Inventory>>,
        groups: &[StatusGroup],
    ) -> Self {
        let (mut first_seen, mut with_namesakes) = (HashMap::new(), HashSet::new());
        for key in inventories.iter().flat_map(|inventory| accepted(inventory)) {
            if *first_seen.entry(&key.minion).or_insert(&key.fingerprint) != &key.fingerprint {
                with_namesakes.insert(key.minion.as_str());
            }
        }
        let (mut long_rows, mut reported_through) = (HashSet::new(), HashMap::new());
        for group in groups {
            let master = group.master.as_deref();
            let inventory = inventories.iter().find(|it| Some(it.master.as_str()) == master);
            for key in group.minions() {
                if minion_of(key) != key {
                    long_rows.insert(key);
                } else if with_namesakes.contains(key) {
                    reported_through
                        .extend(inventory.and_then(|it| Some((key, it.accepted(key)?))));
                }
            }
        }
        let mut long_keys = HashMap::<_, HashMap<_, _>>::new();
        for id in with_namesakes.iter().copied().chain(long_rows.iter().map(|key| minion_of(key))) {
            for key in inventories.iter().filter_map(|inventory| inventory.accepted(id)) {
                let long = long_host_key(id, &key.fingerprint);
                let owner = reported_through.get(id);
                let facts = HostFacts {
                    has_long_row: long_rows.contains(long.as_str()),
                    has_namesake: with_namesakes.contains(id),
                    owns_plain_row: owner.is_some_and(|it| it.fingerprint == key.fingerprint),
                };
                if facts.needs_long_key() {
                    long_keys
                        .entry(id.to_owned())
                        .or_default()
                        .insert(key.fingerprint.clone(), long);
                }
            }
        }
        Self { own_name, inventories, long_keys }
    }

    fn own(&self) -> Option<&Inventory> {
        self.inventories.iter().find(|it| it.master == self.own_name).map(|it| &**it)
    }

    fn key_of<'a>(&'a self, key: &'a KeyEntry) -> &'a str {
        let long = self.long_keys.get(&key.minion).and_then(|it| it.get(&key.fingerprint));
        long.unwrap_or(&key.minion)
    }

    pub fn members(&self, inventory: &Inventory, has_syndics: bool) -> Members {
        let syndics = accepted(inventory).filter(|key| key.is_syndic);
        Members {
            keys: Some(accepted(inventory).map(|key| self.key_of(key).into()).collect()),
            syndics: syndics.map(|key| self.key_of(key).into()).collect(),
            has_syndics,
            other_master: Some(inventory.master.clone()).filter(|name| *name != self.own_name),
        }
    }

    /// The masters that have accepted the host with this status key.
    pub fn masters_of<'a>(
        &'a self,
        status_key: &'a str,
    ) -> impl Iterator<Item = (&'a MasterName, &'a KeyEntry)> {
        self.inventories.iter().filter_map(move |inventory| {
            let key = inventory.accepted(minion_of(status_key))?;
            (self.key_of(key) == status_key).then_some((&inventory.master, key))
        })
    }
}

impl Status {
    /// Every master's inventory, of which `views` may have some. `None` if there are no views and
    /// no other masters.
    pub(super) async fn inventories(
        &self,
        views: Option<&[MasterView]>,
    ) -> Result<Option<Vec<Arc<Inventory>>>, FleetError> {
        if views.is_none() && !self.registry.has_several() {
            return Ok(None);
        }
        let views = views.unwrap_or_default();
        let mut rest = self.registry.known().to_vec();
        rest.retain(|entry| views.iter().all(|view| *view.name() != entry.name));
        let mut inventories = self.registry.inventories(&rest).await?;
        inventories.extend(views.iter().map(|view| Arc::clone(&view.inventory)));
        Ok(Some(inventories))
    }

    /// Runs `work` on a blocking thread, with the members of this gateway's master.
    pub(super) async fn with_members<T: Send + 'static>(
        &self,
        groups: Vec<StatusGroup>,
        work: impl FnOnce(&Members, &[StatusGroup], Option<&Hosts>) -> T + Send + 'static,
    ) -> Result<T, FleetError> {
        let (own_name, inventories) =
            (self.registry.own_name().clone(), self.inventories(None).await?);
        let working = self.master.files(move |files| {
            let hosts = inventories.map(|inventories| Hosts::new(own_name, inventories, &groups));
            Ok(work(&Members::read(files, hosts.as_ref())?, &groups, hosts.as_ref()))
        });
        working.await?
    }
}
