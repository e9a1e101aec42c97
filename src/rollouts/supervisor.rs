//! Finds the rollouts that have work and no driver, and gives them one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::driver::Driver;
use super::{Rollouts, outcome_of};
use crate::salt::KeyState;
use crate::store::{Lease, StoreError};

/// After `kill -9`, a rollout waits at most this long for its next driver.
pub(super) const LEASE_SECONDS: f64 = 5.0;
pub(super) const TICK: Duration = Duration::from_secs(1);
/// How long a rollout is left to the gateways beside the master that it began at.
const HOME_ADVANTAGE: Duration = Duration::from_secs(3);

/// When each rollout of another master was first seen without a driver.
type Strays = HashMap<String, Instant>;

impl Rollouts {
    /// Runs until `closing`.
    pub async fn supervise(self: Arc<Self>, tasks: TaskTracker, closing: CancellationToken) {
        let mut strays = Strays::new();
        while !closing.is_cancelled() {
            match self.lease_undriven(&mut strays).await {
                Ok(leases) => leases.into_iter().for_each(|lease| {
                    let (rollouts, closing) = (Arc::clone(&self), closing.child_token());
                    tasks.spawn(Driver { rollouts, lease, closing }.run());
                }),
                Err(error) => tracing::error!(%error, "rollouts cannot be read"),
            }
            let _ = timeout(TICK, self.wake.notified()).await;
        }
    }

    async fn lease_undriven(&self, strays: &mut Strays) -> Result<Vec<Lease>, StoreError> {
        let (earlier, mut leases) = (std::mem::take(strays), Vec::new());
        if self.master.connection().is_err() {
            return Ok(leases);
        }
        for (id, home) in self.store.undriven_rollouts().await? {
            if home != self.home() {
                let since = earlier.get(&id).copied().unwrap_or_else(Instant::now);
                strays.insert(id.clone(), since);
                if since.elapsed() < HOME_ADVANTAGE || !self.reaches_the_rest(&id).await? {
                    continue;
                }
            }
            leases.extend(self.store.lease(id, LEASE_SECONDS).await?);
        }
        Ok(leases)
    }

    /// Whether this master has a key for each minion that has no outcome yet.
    async fn reaches_the_rest(&self, id: &str) -> Result<bool, StoreError> {
        let minions = self.store.rollout_minions(id).await?;
        let mut rest = minions.iter().filter(|minion| outcome_of(minion).is_open());
        let has_key = |id| self.master.keys().has(KeyState::Accepted, id);
        Ok(tokio::task::block_in_place(|| rest.all(|minion| has_key(&minion.minion))))
    }
}
