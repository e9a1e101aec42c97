//! One master as the registry has it.

use tokio::time::Instant;

use super::SILENCE;
use crate::model::MasterName;
use crate::store::{GatewayRow, MasterRow, Store, StoreError};

#[derive(Clone, Debug)]
pub(crate) struct MasterEntry {
    pub name: MasterName,
    pub(super) row: MasterRow,
    /// Dead ones too, until another gateway of the master removes them.
    pub(super) gateways: Vec<GatewayRow>,
    /// The database's time when it was read, and this gateway's.
    read_at: (f64, Instant),
}

impl MasterEntry {
    /// By name.
    pub(super) async fn read_all(store: &Store) -> Result<Vec<Self>, StoreError> {
        let (rows, gateways, now) =
            tokio::try_join!(store.masters(), store.gateways(), store.shared_time())?;
        let entry = |row: MasterRow| Self {
            name: MasterName::new(&row.name),
            gateways: gateways.iter().filter(|it| it.master == row.name).cloned().collect(),
            row,
            read_at: (now, Instant::now()),
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// For this gateway's master, while it has no row.
    pub(super) fn unregistered(name: &MasterName) -> Self {
        Self {
            name: name.clone(),
            row: MasterRow::default(),
            gateways: Vec::new(),
            read_at: (crate::store::now(), Instant::now()),
        }
    }

    pub(super) fn has_row(&self) -> bool {
        !self.row.registration.is_empty()
    }

    /// The database's time now.
    pub(super) fn now(&self) -> f64 {
        self.read_at.0 + self.read_at.1.elapsed().as_secs_f64()
    }

    /// A time in the future is old too, or a clock that has stepped back would keep it recent.
    pub(super) fn is_recent(&self, time: f64) -> bool {
        (self.now() - time).abs() <= SILENCE.as_secs_f64()
    }

    pub fn live_gateways(&self) -> impl Iterator<Item = &GatewayRow> {
        self.gateways.iter().filter(|gateway| self.is_recent(gateway.heard_at))
    }

    /// Whether one of its gateways is running.
    pub fn is_heard(&self) -> bool {
        self.live_gateways().next().is_some()
    }

    /// Whether one of its gateways is running, and connected to it.
    pub fn is_reachable(&self) -> bool {
        self.live_gateways().any(|gateway| gateway.is_connected)
    }

    pub fn has_current_inventory(&self) -> bool {
        self.row.inventory_at.is_some_and(|time| self.is_recent(time))
    }
}
