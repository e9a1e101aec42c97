//! The masters that share the database: their gateways, their minions and their access rules.
//!
//! Each gateway registers its master and renews that every [`BEAT`]. While there are several
//! masters, it also stores its master's inventory and keeps a copy of the others' in memory. On
//! SQLite there is one master, and no table is touched.

mod census;
mod entry;
mod inventory;
mod listing;
mod other_minions;
mod own_inventory;
mod registration;
#[cfg(test)]
mod tests;
mod views;
mod words;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
pub(crate) use census::Census;
pub(crate) use entry::MasterEntry;
pub(crate) use inventory::Inventory;
pub(crate) use listing::forget_master;
pub(crate) use other_minions::Whereabouts;
use saltgate_api::masters::MasterChoice;
use tokio::sync::Notify;
pub(crate) use views::{MasterView, Views};

use crate::audit::Audit;
use crate::model::MasterName;
use crate::policy::{Policy, Refusal};
use crate::relay::{ErrorKind, Relay, RemoteError};
use crate::salt::{BusEvent, Master, TagKind};
use crate::store::{Store, StoreError};

const BEAT: Duration = Duration::from_secs(5);
/// A gateway that has missed three beats is taken for dead, and an inventory for old.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RegistryError {
    #[error("there is no master `{name}`; the masters are {known}")]
    UnknownMaster { name: String, known: String },
    #[error("`masters` names no master; give `all`, or some of {0}")]
    NoMaster(String),
    #[error(
        "another master is registered as `{name}` in the gateways' database{holder}. Give this master a name of its own with `saltgate.master_name`. If it replaces the other, stop that one's gateways and run `saltgate forget-master {name}`"
    )]
    NameTaken { name: String, holder: String },
    #[error("a gateway of the master {0} is still running; stop it, and try again in 15 s")]
    StillHeard(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Files(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<RegistryError> for RemoteError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::UnknownMaster { .. } | RegistryError::NoMaster(_) => {
                Self::new(ErrorKind::Invalid, error)
            }
            RegistryError::NameTaken { .. } | RegistryError::StillHeard(_) => {
                Self::new(ErrorKind::Conflict, error)
            }
            RegistryError::Refused(error) => error.into(),
            RegistryError::Files(error) => error.into(),
            RegistryError::Store(error) => error.into(),
        }
    }
}

pub(crate) struct Registry {
    name: MasterName,
    gateway_id: String,
    host: String,
    master: Arc<Master>,
    store: Store,
    policy: Arc<Policy>,
    audit: Arc<Audit>,
    pub census: Arc<Census>,
    /// As last read. It always has this gateway's master.
    known: ArcSwap<Vec<MasterEntry>>,
    is_registered: AtomicBool,
    /// Held during a beat.
    registration: tokio::sync::Mutex<registration::State>,
    /// The minion keys or the rules have changed.
    changed: Notify,
    own: Arc<own_inventory::OwnInventory>,
    copies: inventory::Copies,
    words: Arc<words::WordTests>,
}

impl Registry {
    pub fn new(
        name: MasterName,
        master: Arc<Master>,
        store: Store,
        policy: Arc<Policy>,
        audit: Arc<Audit>,
        relay: &Arc<Relay>,
    ) -> Self {
        Self {
            known: ArcSwap::from_pointee(vec![MasterEntry::unregistered(&name)]),
            name,
            gateway_id: hex::encode(rand::random::<[u8; 8]>()),
            host: dns_lookup::get_hostname().unwrap_or_default(),
            words: words::WordTests::start(Arc::clone(&master), relay),
            master,
            store,
            policy,
            audit,
            census: Arc::default(),
            is_registered: AtomicBool::new(false),
            registration: Default::default(),
            changed: Notify::new(),
            own: Arc::default(),
            copies: Default::default(),
        }
    }

    pub fn own_name(&self) -> &MasterName {
        &self.name
    }

    /// Whether this gateway's master holds its name. Until then, requests for that name are not
    /// this gateway's to claim.
    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Ordering::Relaxed)
    }

    /// Whether this gateway should claim the requests to its master. One that has lost the master
    /// leaves them to a gateway that has not, such as one beside another peer of a cluster.
    pub fn may_claim_requests(&self) -> bool {
        let known = self.known();
        let own = known.iter().filter(|entry| entry.name == self.name);
        let mut others =
            own.flat_map(|it| it.live_gateways()).filter(|it| it.id != self.gateway_id);
        self.is_registered()
            && (self.master.connection().is_ok() || !others.any(|gateway| gateway.is_connected))
    }

    /// From memory, as [`Self::known`] is.
    pub fn has_several(&self) -> bool {
        self.known.load().len() > 1
    }

    /// The masters by name, as they were at most a beat ago, unless the database is away.
    pub fn known(&self) -> Arc<Vec<MasterEntry>> {
        self.known.load_full()
    }

    /// The masters by name, as they are now.
    pub async fn masters(&self) -> Result<Arc<Vec<MasterEntry>>, StoreError> {
        let mut entries = Vec::new();
        if self.store.is_shared() {
            entries = MasterEntry::read_all(&self.store).await?;
        }
        if let Err(place) = entries.binary_search_by(|entry| entry.name.cmp(&self.name)) {
            entries.insert(place, MasterEntry::unregistered(&self.name));
        }
        let entries = Arc::new(entries);
        // A master that has just joined needs this one's inventory.
        if self.known.swap(Arc::clone(&entries)).len() < entries.len() {
            self.changed.notify_one();
        }
        Ok(entries)
    }

    /// The chosen masters: this gateway's first, and then by name.
    pub async fn choose(&self, choice: &MasterChoice) -> Result<Vec<MasterEntry>, RegistryError> {
        let all = self.masters().await?;
        let mut chosen = all.to_vec();
        if let MasterChoice::Named(names) = choice {
            let is_known = |name: &&String| all.iter().any(|it| it.name.as_str() == *name);
            if let Some(name) = names.iter().find(|name| !is_known(name)) {
                return Err(unknown_master(name, &all));
            } else if names.is_empty() {
                return Err(RegistryError::NoMaster(names_of(&all)));
            }
            chosen.retain(|entry| names.iter().any(|name| name == entry.name.as_str()));
        }
        chosen.sort_by_key(|entry| entry.name != self.name);
        Ok(chosen)
    }

    /// For the bus reader.
    pub fn observe(&self, event: &BusEvent) {
        if *event.tag.kind() == TagKind::Key {
            self.note_change();
        }
    }

    /// Tells the other gateways soon that the master is back.
    pub fn note_connection(&self) {
        self.changed.notify_one();
    }

    /// Has the inventory and the rules stored soon, without waiting for the next beat.
    pub fn note_change(&self) {
        if self.has_several() {
            self.changed.notify_one();
        }
    }
}

fn names_of(masters: &[MasterEntry]) -> String {
    let names = Vec::from_iter(masters.iter().map(|entry| entry.name.as_str()));
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn unknown_master(name: &str, masters: &[MasterEntry]) -> RegistryError {
    RegistryError::UnknownMaster {
        name: name.chars().take(200).collect(),
        known: names_of(masters),
    }
}
