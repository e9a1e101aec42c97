//! Registers this gateway's master under its name, and keeps the registration alive.
//!
//! | The name is registered for | Then |
//! |---|---|
//! | This master | The gateway joins it |
//! | Another master with a running gateway | This one is refused, once that gateway has shown that it lives |
//! | Another master without one | This one was rebuilt, and takes the name over, unless it was ever refused |

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{BEAT, MasterEntry, Registry, RegistryError};
use crate::background::boxed;
use crate::salt::MasterIdentity;
use crate::store::{GatewayRow, MasterRow, RenameProgress, StoreError};

/// The least time between two beats. Any minion can fire the event that asks for one.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const REMEMBERED_REFUSALS: usize = 16;

#[derive(Default)]
pub(super) struct State {
    contest: Option<Contest>,
    has_left: bool,
    /// The entries that seemed to be this master's when it first registered, and when each was last
    /// heard then. One that is never heard again was its former name.
    former: Vec<(String, f64)>,
    /// By former name.
    renames: HashMap<String, RenameProgress>,
}

/// A running gateway seems to be beside another master of the same name. It may just have been
/// killed, or have read the root key before the master's restart.
struct Contest {
    own: MasterIdentity,
    rival: GatewayRow,
}

enum Claim<'a> {
    /// With the marker under which the name is, or will be, registered.
    Held(&'a str),
    Abandoned,
    Contested(&'a GatewayRow),
    Refused,
}

impl Registry {
    fn claim<'a>(&self, own: &'a MasterIdentity, entry: &'a MasterEntry) -> Claim<'a> {
        if !entry.has_row() {
            return Claim::Held(&own.marker);
        }
        let others: Vec<_> = entry.live_gateways().filter(|it| it.id != self.gateway_id).collect();
        let same_run =
            |gateway: &GatewayRow| Some(gateway.run_digest.as_ref()? == own.run_digest.as_ref()?);
        // The marker's file is lost when the master's cache is cleared.
        if others.iter().any(|gateway| same_run(gateway) == Some(true)) {
            return Claim::Held(&entry.row.marker);
        }
        let is_joined = entry.live_gateways().any(|gateway| gateway.id == self.gateway_id);
        if is_joined && self.is_registered() {
            return Claim::Held(&entry.row.marker);
        } else if entry.row.marker == own.marker {
            let copy = others.into_iter().find(|gateway| same_run(gateway) == Some(false));
            return copy.map_or(Claim::Held(&own.marker), Claim::Contested);
        }
        match others.first() {
            Some(rival) => Claim::Contested(rival),
            None if entry.row.refused.split(' ').any(|it| it == own.marker) => Claim::Refused,
            None => Claim::Abandoned,
        }
    }

    /// At the gateway's start. It waits until the name is this master's, or is refused. If the
    /// database is away, [`Self::keep_registered`] goes on trying.
    pub async fn register(&self) -> Result<(), RegistryError> {
        while self.store.is_shared() && !self.is_registered() {
            match self.renew().await {
                Ok(true) => {}
                Ok(false) => sleep(SHORTEST_PAUSE).await,
                Err(error @ RegistryError::NameTaken { .. }) => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Runs until the name turns out to be another master's.
    pub async fn keep_registered(self: Arc<Self>) {
        let (mut has_failed, mut has_changed) = (false, true);
        loop {
            match self.beat_after(has_changed).await {
                Ok(()) => has_failed = false,
                Err(error @ RegistryError::NameTaken { .. }) => return tracing::error!("{error}"),
                Err(_) if has_failed => {}
                Err(error) => {
                    tracing::warn!(%error, "other masters' gateways cannot be told of this master");
                    has_failed = true;
                }
            }
            sleep(SHORTEST_PAUSE).await;
            has_changed = timeout(BEAT - SHORTEST_PAUSE, self.changed.notified()).await.is_ok();
        }
    }

    /// Renews the registration, stores this master's inventory, and reads the others'.
    pub async fn beat(&self) -> Result<(), RegistryError> {
        self.beat_after(true).await
    }

    async fn beat_after(&self, has_changed: bool) -> Result<(), RegistryError> {
        boxed(async move {
            if self.store.is_shared() && self.renew().await? && self.has_several() {
                let stored = self.store_own_inventory(has_changed).await;
                self.read_copies().await?;
                stored?;
            }
            Ok(())
        })
        .await
    }

    /// False if it is not yet known whose the name is.
    async fn renew(&self) -> Result<bool, RegistryError> {
        boxed(async move {
        let mut state = self.registration.lock().await;
        if state.has_left {
            return Ok(false);
        }
        let name = self.name.clone();
        let own = self.master.files(move |files| files.identity(name.as_str())).await?;
        let entries = self.masters().await?;
        let Some(entry) = entries.iter().find(|it| it.name == self.name) else { return Ok(false) };
        let is_first = !entry.has_row();
        let is_held = match self.claim(&own, entry) {
            Claim::Held(marker) => self.save_heartbeat(entry, marker, &own).await?,
            Claim::Abandoned => {
                tracing::info!(name = %self.name, "this master takes its name over from one that is gone");
                self.store.take_over_master(&entry.row, &own.marker).await?;
                self.save_heartbeat(entry, &own.marker, &own).await?
            }
            Claim::Contested(rival) if state.is_lost_to(rival, &own, entry) => {
                return Err(self.refuse(entry, own.clone(), Some(rival)).await);
            }
            Claim::Contested(_) => false,
            Claim::Refused => return Err(self.refuse(entry, own.clone(), None).await),
        };
        let was_held = self.is_registered.swap(is_held, Ordering::Relaxed);
        if is_held {
            state.contest = None;
            if is_first {
                state.former = self.likely_former_names(&entries, &own);
            }
            let has_replaced = self.replace_former_names(&entries, &own, &mut state).await?;
            if has_replaced || is_first || !was_held {
                self.masters().await?;
            }
        }
        Ok(is_held)
}).await
    }

    pub(super) fn own_gateway(&self, heard_at: f64, run_digest: Option<String>) -> GatewayRow {
        GatewayRow {
            id: self.gateway_id.clone(),
            master: self.name.to_string(),
            host: self.host.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            run_digest,
            is_connected: self.master.connection().is_ok(),
            heard_at,
        }
    }

    pub(super) fn salt_version(&self) -> Option<String> {
        self.master.install().ok().map(|install| install.version.clone())
    }

    async fn save_heartbeat(
        &self,
        entry: &MasterEntry,
        marker: &str,
        own: &MasterIdentity,
    ) -> Result<bool, StoreError> {
        let now = if entry.has_row() { entry.now() } else { self.store.shared_time().await? };
        let master = MasterRow {
            name: self.name.to_string(),
            registration: hex::encode(rand::random::<[u8; 8]>()),
            marker: marker.into(),
            run_digest: own.run_digest.clone(),
            key_fingerprint: own.key_fingerprint.clone(),
            salt_version: self.salt_version(),
            heard_at: now,
            ..MasterRow::default()
        };
        let dead = entry.gateways.iter().filter(|gateway| !entry.is_recent(gateway.heard_at));
        let dead: Vec<_> = dead.map(|gateway| gateway.id.as_str()).collect();
        if !dead.is_empty() {
            self.store.remove_gateways(&dead).await?;
        }
        self.store.save_heartbeat(&master, &self.own_gateway(now, own.run_digest.clone())).await
    }

    /// Notes that this master is not the name's, so that it never takes it over while the other's
    /// gateways are stopped.
    async fn refuse(
        &self,
        entry: &MasterEntry,
        mut own: MasterIdentity,
        rival: Option<&GatewayRow>,
    ) -> RegistryError {
        self.is_registered.store(false, Ordering::Relaxed);
        if own.marker == entry.row.marker {
            let name = self.name.clone();
            let renewing = self
                .master
                .files(move |files| files.renew_marker().map(|()| files.identity(name.as_str())));
            own = renewing.await.flatten().unwrap_or(own);
        }
        let earlier = entry.row.refused.split_whitespace().filter(|it| *it != own.marker);
        let markers = [own.marker.as_str()].into_iter().chain(earlier).take(REMEMBERED_REFUSALS);
        let markers = Vec::from_iter(markers).join(" ");
        if let Err(error) = self.store.save_refused_markers(self.name.as_str(), &markers).await {
            tracing::warn!(%error, "the refusal of this master's name is not stored");
        }
        let holder = rival.map(|gateway| format!(", with a gateway on {}", gateway.host));
        RegistryError::NameTaken { name: self.name.to_string(), holder: holder.unwrap_or_default() }
    }

    /// Those with this master's marker. A master that is named after its host loses both with that
    /// host. So there, a lone master with the same key counts too, unless it ever ran beside another.
    fn likely_former_names(
        &self,
        entries: &[MasterEntry],
        own: &MasterIdentity,
    ) -> Vec<(String, f64)> {
        let config = self.master.config();
        let is_named_after_host = config.own.master_name.is_none() && config.master.id.is_none();
        let is_likely = |row: &&MasterRow| {
            let has_same_key =
                own.key_fingerprint.is_some() && row.key_fingerprint == own.key_fingerprint;
            let was_alone = entries.len() == 2 && row.inventory_at.is_none();
            config.master.cluster.is_none()
                && (row.marker == own.marker || (is_named_after_host && has_same_key && was_alone))
        };
        let others = entries.iter().filter(|entry| entry.name != self.name).map(|entry| &entry.row);
        others.filter(is_likely).map(|row| (row.name.clone(), row.heard_at)).collect()
    }

    /// Goes on replacing the entries of this master's former names, and tells whether it had any.
    async fn replace_former_names(
        &self,
        entries: &[MasterEntry],
        own: &MasterIdentity,
        state: &mut State,
    ) -> Result<bool, StoreError> {
        // A copy of this master's disk has its marker too. So an entry that has been heard since the
        // first registration must also be of this very run of the master.
        let is_clustered = self.master.settings().cluster.is_some();
        let is_former = |entry: &&MasterEntry| {
            let row = &entry.row;
            let is_same_run = own.run_digest.is_some() && row.run_digest == own.run_digest;
            let is_same_master = (is_same_run && (is_clustered || row.marker == own.marker))
                || row.is_being_renamed_to(self.name.as_str())
                || state.former.contains(&(row.name.clone(), row.heard_at));
            entry.name != self.name && is_same_master && !entry.is_heard()
        };
        let former: Vec<_> = entries.iter().filter(is_former).collect();
        for entry in &former {
            if !entry.row.is_being_renamed_to(self.name.as_str()) {
                tracing::info!(former = %entry.name, name = %self.name, "this master has been renamed");
            }
            let progress = state.renames.entry(entry.row.name.clone()).or_default();
            self.store.replace_former_name(&entry.row, progress).await?;
        }
        Ok(!former.is_empty())
    }

    /// At a shutdown, so that the other gateways need not wait to find this one silent.
    pub async fn leave(&self) {
        let mut state = self.registration.lock().await;
        state.has_left = true;
        if self.is_registered.swap(false, Ordering::Relaxed) {
            let _ = self.store.remove_gateways(&[&self.gateway_id]).await;
        }
    }
}

impl State {
    /// Whether the rival has gone on beating since the contest began, with nothing else changed.
    fn is_lost_to(
        &mut self,
        rival: &GatewayRow,
        own: &MasterIdentity,
        entry: &MasterEntry,
    ) -> bool {
        let goes_on = |contest: &&Contest| {
            let first = &contest.rival;
            contest.own == *own && first.id == rival.id && first.run_digest == rival.run_digest
        };
        let Some(contest) = self.contest.as_ref().filter(goes_on) else {
            self.contest = Some(Contest { own: own.clone(), rival: rival.clone() });
            return false;
        };
        // With the same marker only the root key differs, and one beat may still carry an old one.
        let needed =
            if own.marker == entry.row.marker { BEAT.mul_f64(1.5) } else { Duration::ZERO };
        rival.heard_at - contest.rival.heard_at > needed.as_secs_f64()
    }
}
