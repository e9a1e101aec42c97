//! Finds the rollouts that have work and no driver, and gives them one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use super::leases::{LEASE, Renewals};
use super::{Rollouts, outcome_of};
use crate::background::{Tasks, task_span};
use crate::jobs::JobError;
use crate::store::{Lease, StoreError};

pub(super) const TICK: Duration = Duration::from_secs(1);
/// How long a rollout is reserved for the gateways of the master on which it was started.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);
const NO_GATEWAY: &str =
    "It waits for a gateway beside a master that has keys for all its remaining minions.";

/// When each rollout of another master was first seen without a driver.
type UndrivenSince = HashMap<String, Instant>;

impl Rollouts {
    /// Runs until `closing`.
    pub async fn supervise(self: Arc<Self>, tasks: Tasks, closing: CancellationToken) {
        let mut undriven_since = UndrivenSince::new();
        let mut renewals = Renewals::default();
        while !closing.is_cancelled() {
            match self.lease_undriven(&mut undriven_since, &mut renewals).await {
                Ok(leases) => {
                    for lease in leases {
                        let rollouts = Arc::clone(&self);
                        let closing = closing.child_token();
                        let driver = Driver { rollouts, lease, closing };
                        task_span("rollout").in_scope(|| tasks.spawn(driver.run()));
                    }
                }
                Err(error) => tracing::error!(%error, "rollouts cannot be read"),
            }
            let _ = timeout(TICK, self.wake.notified()).await;
        }
    }

    async fn lease_undriven(
        &self,
        undriven_since: &mut UndrivenSince,
        renewals: &mut Renewals,
    ) -> Result<Vec<Lease>, StoreError> {
        let earlier = std::mem::take(undriven_since);
        let mut leases = Vec::new();
        let absence =
            self.master.joined().await.err().map(|error| JobError::Master(error.into()).into());
        // Taken out first, so that a database failure resets the timers: no driver could have
        // renewed its lease during the failure.
        let earlier_renewals = std::mem::take(renewals);
        let mut undriven = self.store.rollouts_with_work().await?;
        *renewals = earlier_renewals.retain_undriven(&mut undriven);
        for (place, rollout) in undriven.iter().enumerate() {
            let id = rollout.id.clone();
            let home = rollout.home.clone();
            if let Some(error) = &absence {
                if home == self.home() {
                    self.note_error(&id, error).await;
                }
                continue;
            }
            if home != self.home() {
                let since = earlier.get(&id).copied().unwrap_or_else(Instant::now);
                undriven_since.insert(id.clone(), since);
                if since.elapsed() < TAKEOVER_DELAY {
                    continue;
                }
                if !self.has_keys_for_open_minions(&id).await? {
                    // Keep an existing reason: the gateway of the rollout's own master knows more.
                    if self.store.rollout(&id).await?.is_some_and(|row| row.reason.is_none()) {
                        self.note_waiting(&id, NO_GATEWAY).await;
                    }
                    continue;
                }
            }
            match self.store.lease(rollout, LEASE).await {
                Ok(lease) => leases.extend(lease),
                Err(error) => {
                    tracing::error!(%error, "rollouts cannot be resumed");
                    // The database would fail the rest as well, each after a long wait.
                    let error = error.into();
                    let rest = undriven[place..].iter().filter(|one| one.home == self.home());
                    for one in rest {
                        self.remember_error(&one.id, &error);
                    }
                    break;
                }
            }
        }
        Ok(leases)
    }

    /// Whether this master has a key for each minion that has no outcome yet.
    async fn has_keys_for_open_minions(&self, id: &str) -> Result<bool, StoreError> {
        let minions = self.store.rollout_minions(id, None, u32::MAX).await?;
        let reaches = self.master.files(move |files| {
            let mut rest = minions.iter().filter(|minion| outcome_of(minion).is_open());
            rest.all(|minion| files.has_accepted_key(&minion.minion))
        });
        Ok(reaches.await.unwrap_or(false))
    }
}
