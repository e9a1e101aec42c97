//! A master's minion keys, and this gateway's copies of those that are stored.

use std::collections::HashMap;
use std::sync::Arc;

use saltgate_api::keys::KeyStatus;

use super::{MasterEntry, Registry, RegistryError};
use crate::background::boxed;
use crate::model::MasterName;
use crate::policy::MasterRules;
use crate::store::{InventoryChanges, KeyEntry, StoreError};

#[derive(Debug)]
pub(crate) struct Inventory {
    pub master: MasterName,
    /// Sorted by [`KeyEntry::place`].
    keys: Vec<KeyEntry>,
}

impl Inventory {
    /// Of two keys with the same id and state, the first stays.
    pub(super) fn new(master: MasterName, mut keys: Vec<KeyEntry>) -> Self {
        keys.sort_by(|one, other| one.place().cmp(&other.place()));
        keys.dedup_by(|one, other| one.place() == other.place());
        Self { master, keys }
    }

    /// By id, and then with the accepted key first.
    pub fn keys(&self) -> &[KeyEntry] {
        &self.keys
    }

    pub fn keys_of(&self, id: &str) -> &[KeyEntry] {
        let rest = &self.keys[self.keys.partition_point(|key| key.minion.as_str() < id)..];
        &rest[..rest.iter().take_while(|key| key.minion == id).count()]
    }

    pub fn accepted(&self, id: &str) -> Option<&KeyEntry> {
        self.keys_of(id).first().filter(|key| key.state == KeyStatus::Accepted)
    }

    /// Those of syndics are left out.
    pub fn accepted_keys(&self) -> impl Iterator<Item = &KeyEntry> {
        self.keys.iter().filter(|key| key.state == KeyStatus::Accepted && !key.is_syndic)
    }

    pub(super) fn changes_from<'a>(&'a self, stored: &'a Self) -> InventoryChanges<'a> {
        let counterpart = |inventory: &'a Self, key: &KeyEntry| {
            inventory.keys_of(&key.minion).iter().find(|other| other.state == key.state)
        };
        InventoryChanges {
            changed: self.keys.iter().filter(|key| counterpart(stored, key) != Some(key)).collect(),
            removed: stored.keys.iter().filter(|key| counterpart(self, key).is_none()).collect(),
            key_count: self.keys.len(),
            minion_count: self.accepted_keys().count(),
        }
    }
}

/// What is stored of one master, as this gateway last read it.
#[derive(Clone)]
pub(super) struct StoredCopy {
    registration: String,
    version: i64,
    pub inventory: Arc<Inventory>,
    /// With their digest. `None` if there are none, or this version cannot read them.
    rules: Option<(String, Option<Arc<MasterRules>>)>,
}

impl StoredCopy {
    pub fn rules(&self) -> Option<Arc<MasterRules>> {
        self.rules.as_ref()?.1.clone()
    }
}

#[derive(Default)]
pub(super) struct Copies {
    by_master: parking_lot::Mutex<HashMap<MasterName, StoredCopy>>,
    /// Held while one is read, so that many requests do not each read the same rows.
    reading: tokio::sync::Mutex<()>,
}

impl Copies {
    pub fn get(&self, entry: &MasterEntry) -> Option<StoredCopy> {
        let copy = self.by_master.lock().get(&entry.name).cloned();
        copy.filter(|copy| copy.registration == entry.row.registration)
    }

    fn current(&self, entry: &MasterEntry) -> Option<StoredCopy> {
        self.get(entry).filter(|copy| {
            copy.version >= entry.row.inventory_version
                && copy.rules.as_ref().map(|(digest, _)| digest) == entry.row.rules_digest.as_ref()
        })
    }
}

impl Registry {
    /// In the order of `masters`. This gateway's is read from the master's files now, and is empty
    /// if a setting has moved its keys. One that has not been stored is empty too.
    pub async fn inventories(
        &self,
        masters: &[MasterEntry],
    ) -> Result<Vec<Arc<Inventory>>, RegistryError> {
        let mut inventories = Vec::new();
        for entry in masters {
            inventories.push(match entry.name == self.name {
                true => self.own_inventory().await?,
                false => self.copy_of(entry).await?.inventory,
            });
        }
        Ok(inventories)
    }

    /// The fingerprint that each master has accepted under this id, from memory.
    pub fn fingerprints_of(&self, id: &str) -> Vec<(MasterName, String)> {
        let copies = self.copies.by_master.lock();
        let accepted =
            copies.iter().filter_map(|(name, it)| Some((name, it.inventory.accepted(id)?)));
        accepted.map(|(name, key)| (name.clone(), key.fingerprint.clone())).collect()
    }

    /// Brings the copies up to date, so that a job does not have to wait for that.
    pub(super) async fn read_copies(&self) -> Result<(), StoreError> {
        let known = self.known();
        self.copies.by_master.lock().retain(|name, _| known.iter().any(|it| it.name == *name));
        for entry in known.iter() {
            self.copy_of(entry).await?;
        }
        Ok(())
    }

    /// At least as new as `entry`. It reads only what has changed.
    pub(super) async fn copy_of(&self, entry: &MasterEntry) -> Result<StoredCopy, StoreError> {
        boxed(async move {
            if let Some(copy) = self.copies.current(entry) {
                return Ok(copy);
            }
            let _reading = self.copies.reading.lock().await;
            let mut copy = self.copies.get(entry).unwrap_or_else(|| StoredCopy {
                registration: entry.row.registration.clone(),
                version: 0,
                inventory: Inventory::new(entry.name.clone(), Vec::new()).into(),
                rules: None,
            });
            if copy.version < entry.row.inventory_version {
                copy.inventory = self.read_inventory(entry, &copy).await?.into();
                copy.version = entry.row.inventory_version;
            }
            if copy.rules.as_ref().map(|(digest, _)| digest) != entry.row.rules_digest.as_ref() {
                let stored = self.store.master_rules(entry.name.as_str()).await?;
                copy.rules =
                    stored.map(|(json, digest)| (digest, MasterRules::parse(&json).map(Arc::new)));
            }
            self.copies.by_master.lock().insert(entry.name.clone(), copy.clone());
            Ok(copy)
        })
        .await
    }

    async fn read_inventory(
        &self,
        entry: &MasterEntry,
        old: &StoredCopy,
    ) -> Result<Inventory, StoreError> {
        let name = entry.name.as_str();
        let mut keys = self.store.master_minions_since(name, old.version).await?;
        keys.extend_from_slice(old.inventory.keys());
        let merged = Inventory::new(entry.name.clone(), keys);
        // A removed key leaves no row. It shows in the count, and then all are read again.
        if old.version == 0 || merged.keys.len() as i64 == entry.row.key_count {
            return Ok(merged);
        }
        Ok(Inventory::new(entry.name.clone(), self.store.master_minions_since(name, 0).await?))
    }
}
