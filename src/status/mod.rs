//! The fleet's status as each user may see it, and the background work that keeps it current.
//!
//! It publishes nothing. `model::status` says what a run means, and `store::status` records that
//! along with the run's result.

mod build;
mod changes;
mod members;
mod minions;
mod roster;
mod run_access;
#[cfg(test)]
mod several_masters_tests;
mod stale;
mod states;
#[cfg(test)]
mod tests;
mod upkeep;

use std::sync::Arc;

use jiff::Timestamp;
pub(crate) use roster::Scope;
use saltgate_api::changes::Change;
use saltgate_api::status::{FleetState, FleetStateDetail, MinionStatusItem, StatusCounts};

use crate::model::Jid;
use crate::model::status::{Micros, RunCall};
use crate::policy::{Policy, Viewer};
use crate::registry::Registry;
use crate::salt::Master;
use crate::store::{Store, StoreError};

pub(crate) struct Status {
    master: Arc<Master>,
    store: Store,
    policy: Arc<Policy>,
    registry: Arc<Registry>,
}

fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_microsecond(time).unwrap_or(Timestamp::MAX)
}

impl Status {
    pub fn new(
        master: Arc<Master>,
        store: Store,
        policy: Arc<Policy>,
        registry: Arc<Registry>,
    ) -> Self {
        Self { master, store, policy, registry }
    }

    /// The call of a job that the status quotes, if the user may see all of that job. The history
    /// may have dropped it.
    pub async fn call_of(&self, viewer: &Viewer, jid: &Jid) -> Result<Option<RunCall>, StoreError> {
        let call = self.store.status_call_of(jid.as_str()).await?;
        Ok(call.filter(|call| viewer.sees_every_job() || viewer.owns(call.owner().as_ref())))
    }
}
