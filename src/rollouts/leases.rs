//! Finds the leases that have lapsed, by the monotonic clock. A lease's own date may come from a
//! clock that has jumped since, or from another gateway's.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::RolloutWithWork;

/// After `kill -9`, a rollout waits about this long for its next driver.
pub(super) const LEASE: Duration = Duration::from_secs(5);

/// By rollout, the lease's last renewal, and when that was first seen.
#[derive(Default)]
pub(super) struct Renewals(HashMap<String, (f64, Instant)>);

impl Renewals {
    /// Keeps the rollouts whose lease is free, or has not been renewed for [`LEASE`].
    pub fn retain_undriven(self, rollouts: &mut Vec<RolloutWithWork>) -> Self {
        let mut seen = HashMap::new();
        rollouts.retain(|rollout| {
            let earlier =
                self.0.get(&rollout.id).filter(|(until, _)| *until == rollout.lease_until);
            let since = earlier.map_or_else(Instant::now, |(_, since)| *since);
            seen.insert(rollout.id.clone(), (rollout.lease_until, since));
            rollout.lease_until == 0.0 || since.elapsed() >= LEASE
        });
        Self(seen)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_lapses_when_it_is_not_renewed_whatever_its_date() {
        let mut renewals = Renewals::default();
        for second in 0..7 {
            let renewed = f64::from(second);
            let leases = [
                ("free", 0.0),
                ("dead, ahead", 9e9),
                ("dead, behind", 1.0),
                ("live, ahead", 9e9 + renewed),
                ("live, behind", 1.0 + renewed),
            ];
            let mut rollouts = Vec::from(leases.map(|(id, lease_until)| RolloutWithWork {
                id: id.into(),
                lease_until,
                ..RolloutWithWork::default()
            }));
            renewals = renewals.retain_undriven(&mut rollouts);
            let undriven: Vec<_> = rollouts.iter().map(|rollout| &*rollout.id).collect();
            let wanted = ["free", "dead, ahead", "dead, behind"];
            assert_eq!(undriven, wanted[..if second < 5 { 1 } else { 3 }]);
            advance(Duration::from_secs(1)).await;
        }
    }
}
