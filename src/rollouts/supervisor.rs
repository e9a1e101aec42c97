//! Finds the rollouts that have work and no driver, and gives them one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Rollouts;
use super::driver::Driver;
use super::leases::{LEASE, Renewals};
use super::takeover::Candidate;
use crate::background::{Tasks, task_span};
use crate::jobs::JobError;
use crate::store::{Lease, StoreError};

pub(super) const TICK: Duration = Duration::from_secs(1);

/// The rollouts of other masters that have no driver, by id.
type Candidates = HashMap<String, Candidate>;

impl Rollouts {
    /// Runs until `closing`.
    pub async fn supervise(self: Arc<Self>, tasks: Tasks, closing: CancellationToken) {
        let mut candidates = Candidates::new();
        let mut renewals = Renewals::default();
        while !closing.is_cancelled() {
            match self.lease_undriven(&mut candidates, &mut renewals).await {
                Ok(leases) => {
                    for (lease, stands_in_for) in leases {
                        let rollouts = Arc::clone(&self);
                        let closing = closing.child_token();
                        let driver = Driver { rollouts, lease, stands_in_for, closing };
                        task_span("rollout").in_scope(|| tasks.spawn(driver.run()));
                    }
                }
                Err(error) => tracing::error!(%error, "rollouts cannot be read"),
            }
            let _ = timeout(TICK, self.wake.notified()).await;
        }
    }

    /// Each lease comes with the other master whose jobs its driver takes over, if it does.
    async fn lease_undriven(
        &self,
        candidates: &mut Candidates,
        renewals: &mut Renewals,
    ) -> Result<Vec<(Lease, Option<String>)>, StoreError> {
        let mut earlier = std::mem::take(candidates);
        let mut leases = Vec::new();
        let absence =
            self.master.joined().await.err().map(|error| JobError::Master(error.into()).into());
        // Taken out first, so that a database failure resets the timers: no driver could have
        // renewed its lease during the failure.
        let earlier_renewals = std::mem::take(renewals);
        let mut undriven = self.store.rollouts_with_work().await?;
        *renewals = earlier_renewals.retain_undriven(&mut undriven);
        for (place, rollout) in undriven.iter().enumerate() {
            let other_master = self.other_master(rollout);
            if let Some(error) = &absence {
                if other_master.is_none() {
                    self.note_error(&rollout.id, error).await;
                }
                continue;
            }
            if other_master.is_some() {
                let mut candidate = Candidate::of(rollout, earlier.remove(&rollout.id));
                let may_take_over = self.may_take_over(rollout, &mut candidate).await;
                candidates.insert(rollout.id.clone(), candidate);
                if !may_take_over {
                    continue;
                }
            }
            match self.store.lease(rollout, LEASE).await {
                Ok(lease) => leases.extend(lease.map(|it| (it, other_master.map(String::from)))),
                Err(error) => {
                    tracing::error!(%error, "rollouts cannot be resumed");
                    // The database would fail the rest as well, each after a long wait.
                    let error = error.into();
                    let rest =
                        undriven[place..].iter().filter(|one| self.other_master(one).is_none());
                    for one in rest {
                        self.remember_error(&one.id, &error);
                    }
                    break;
                }
            }
        }
        Ok(leases)
    }
}
