//! The few grains of each minion that the inventory and its counts need.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};

use crate::model::Bank;
use crate::salt::{MasterFiles, MinionData, Peers, Presence, addresses};

/// Longer grain values are ignored, since a minion can make one as long as it likes.
const LONGEST_GRAIN: usize = 200;
/// A younger file can be written again without a change of its time.
const RACY: SignedDuration = SignedDuration::from_secs(2);

/// Caches those grains until the minion's data file changes.
#[derive(Default)]
pub(crate) struct Census(Mutex<HashMap<String, Arc<Facts>>>);

pub(crate) struct Facts {
    cached_at: Option<Timestamp>,
    pub addresses: Vec<IpAddr>,
    pub os: Option<String>,
    pub osrelease: Option<String>,
    pub saltversion: Option<String>,
}

impl Facts {
    fn read(data: &MinionData, id: &str, cached_at: Option<Timestamp>) -> io::Result<Self> {
        let grains = data.read(Bank::Grains, id)?.unwrap_or_default();
        let [os, osrelease, saltversion] = Census::GRAINS.map(|name| {
            // The store would change a NUL, and the row would then differ at every beat.
            let is_plain = |text: &&str| text.len() <= LONGEST_GRAIN && !text.contains('\0');
            grains[name].as_str().filter(is_plain).map(String::from)
        });
        Ok(Self { cached_at, addresses: addresses(&grains).collect(), os, osrelease, saltversion })
    }
}

impl Census {
    /// The only grains that enter the database.
    pub const GRAINS: [&str; 3] = ["os", "osrelease", "saltversion"];

    fn known(&self) -> MutexGuard<'_, HashMap<String, Arc<Facts>>> {
        self.0.lock()
    }

    pub fn facts(&self, data: &MinionData, id: &str) -> io::Result<Arc<Facts>> {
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

    pub fn presence(&self, data: &MinionData, peers: &Peers, id: &str) -> io::Result<Presence> {
        Ok(peers.presence_at(&self.facts(data, id)?.addresses))
    }

    /// Forgets minions that are gone.
    pub fn sweep(&self, files: &MasterFiles) {
        let ids: Vec<_> = self.known().keys().cloned().collect();
        for id in ids.iter().filter(|id| files.minion_data().refreshed_at(id).is_none()) {
            self.known().remove(id);
        }
    }
}
