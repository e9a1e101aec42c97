//! Reads the inventory of this gateway's master from its files, and stores what has changed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use saltgate_api::keys::KeyStatus;
use tokio::time::Instant;

use super::{BEAT, Census, Inventory, Registry, RegistryError};
use crate::policy::MasterRules;
use crate::salt::{DataFields, ExternalData, MasterFiles, MinionData, Stamp};
use crate::store::{self, KeyEntry};

/// How long the grains from an external cache are used. Reading them takes a Python worker.
const EXTERNAL_DATA_AGE: Duration = Duration::from_secs(60);
/// The inventory is due a little before a beat is over, so that one gateway keeps writing it.
const DUE_AFTER: Duration = BEAT.saturating_sub(Duration::from_secs(1));
const SAVE_TRIES: usize = 3;

#[derive(Default)]
pub(super) struct OwnInventory {
    /// Each key's fingerprint, until its file changes.
    fingerprints: Mutex<HashMap<(String, KeyStatus), (Stamp, String)>>,
    external: Mutex<Option<(Instant, ExternalData)>>,
}

impl OwnInventory {
    fn read(
        &self,
        files: &MasterFiles,
        data: &MinionData,
        census: &Census,
    ) -> io::Result<Vec<KeyEntry>> {
        let Ok(keys) = files.keys() else { return Ok(Vec::new()) };
        let peers = files.peers()?;
        files.read_syndics();
        let mut fingerprints = self.fingerprints.lock();
        let mut known = std::mem::take(&mut *fingerprints);
        let mut entries = Vec::new();
        for (state, ids) in keys.list()? {
            for id in ids.into_iter().filter(|id| crate::model::is_file_name(id)) {
                let place = (id, KeyStatus::from(state));
                let stamp = keys.stamp(state, &place.0);
                let fingerprint = match known.remove(&place) {
                    Some((old, fingerprint)) if Some(old) == stamp => Some(fingerprint),
                    _ => keys.identity(state, &place.0)?,
                };
                let Some(fingerprint) = fingerprint else { continue };
                let facts = census.facts(data, &place.0)?;
                entries.push(KeyEntry {
                    minion: place.0.clone(),
                    state: place.1,
                    fingerprint: fingerprint.clone(),
                    presence: peers.presence_at(&facts.addresses),
                    is_syndic: files.is_syndic(&place.0),
                    os: facts.os.clone(),
                    osrelease: facts.osrelease.clone(),
                    saltversion: facts.saltversion.clone(),
                });
                fingerprints.extend(stamp.map(|stamp| (place, (stamp, fingerprint))));
            }
        }
        Ok(entries)
    }
}

impl Registry {
    /// As the master's files have it now. It is empty if a setting has moved the keys.
    pub async fn own_inventory(&self) -> io::Result<Arc<Inventory>> {
        let external = self.external_grains().await;
        let (own, census) = (Arc::clone(&self.own), Arc::clone(&self.census));
        let name = self.name.clone();
        let reading = self.master.files(move |files| {
            let keys = own.read(files, &files.minion_data_with(&external), &census)?;
            Ok(Arc::new(Inventory::new(name, keys)))
        });
        reading.await?
    }

    /// Without them, it is unknown who is connected.
    async fn external_grains(&self) -> ExternalData {
        let kept = self.own.external.lock().clone();
        if let Some((_, data)) = kept.filter(|(at, _)| at.elapsed() < EXTERNAL_DATA_AGE) {
            return data;
        }
        let fields = DataFields::default().with_addresses().with_grains(Census::GRAINS);
        let data = self.master.load_accepted_data(fields).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the inventory lacks the minions' grains and presence");
            ExternalData::default()
        });
        *self.own.external.lock() = Some((Instant::now(), data.clone()));
        data
    }

    /// Unless something has changed, it leaves this to a gateway that has done it lately.
    pub(super) async fn store_own_inventory(&self, has_changed: bool) -> Result<(), RegistryError> {
        let mut masters = self.known();
        for _ in 0..SAVE_TRIES {
            let own = masters.iter().find(|entry| entry.name == self.name && entry.has_row());
            let Some(entry) = own else { break };
            let age = entry.row.inventory_at.map(|time| (entry.now() - time).abs());
            if !has_changed && age.is_some_and(|age| age < DUE_AFTER.as_secs_f64()) {
                break;
            }
            let rules = self.master.files(|files| MasterRules::of(files).to_json()).await?;
            let digest = store::digest(&rules);
            if entry.row.rules_digest.as_ref() != Some(&digest) {
                self.store.save_master_rules(&rules, &digest).await?;
            }
            // An empty inventory would say that the master has no minions.
            if self.master.files(|files| files.keys().is_err()).await? {
                break;
            }
            let stored = self.copy_of(entry).await?.inventory;
            let inventory = self.own_inventory().await?;
            let changes = inventory.changes_from(&stored);
            let is_changed = changes.changed.len() + changes.removed.len() > 0;
            let is_saved = self.store.save_inventory(&entry.row, &changes, entry.now()).await?;
            if is_saved && !is_changed {
                break;
            }
            masters = self.masters().await?;
            if is_saved {
                break;
            }
        }
        Ok(())
    }
}
