//! A rollout's secret arguments, which are stored apart and only until it ends.

use super::Rollouts;
use super::durable::Rollout;
use crate::config::MaskSettings;
use crate::jobs::with_cache_timeout;
use crate::model::{Jid, JobSpec};
use crate::store::{RolloutRow, Store, StoreError};

const PAGE: u32 = 100;

impl Rollouts {
    /// The call that its batches send. It is masked once the rollout has ended.
    pub(super) async fn whole_call(&self, row: &RolloutRow) -> Result<JobSpec, StoreError> {
        let secret = self.store.rollout_secrets(&row.id).await?;
        let spec = row.spec()?;
        Ok(JobSpec { call: secret.unwrap_or(spec.call), ..spec })
    }

    /// Restores each rollout's masked arguments, from the store or else from its last batch in the
    /// job cache.
    pub(super) async fn restore_arguments(
        &self,
        rollouts: &mut [Rollout],
    ) -> Result<(), StoreError> {
        let mut is_cache_readable = true;
        for rollout in rollouts.iter_mut().filter(|it| it.spec.has_masked_arguments()) {
            if self.store.is_rollout_data_deleted(&rollout.row.id).await? {
                continue;
            }
            let mut spec = self.whole_call(&rollout.row).await?;
            if is_cache_readable
                && spec.has_masked_arguments()
                && let Some(last) = self.store.last_batch(&rollout.row.id).await?
                && let Some(jid) = Jid::parse(&last)
            {
                let restoring = self.jobs.restore_arguments(&jid, &mut spec);
                is_cache_readable = with_cache_timeout(restoring).await.is_ok();
            }
            rollout.spec = spec;
        }
        Ok(())
    }
}

/// Takes the secrets out of the rollouts that the store already holds, and counts those rollouts.
pub(crate) async fn forget_secrets(
    store: &Store,
    settings: &MaskSettings,
) -> Result<u64, StoreError> {
    let mut before = None;
    let mut changed = 0;
    loop {
        let rows = store.rollouts(None, None, before.as_deref(), PAGE).await?;
        let Some(last) = rows.last() else { return Ok(changed) };
        before = Some(last.id.clone());
        for row in &rows {
            let spec = row.spec()?;
            let (masked, _) = spec.masked(settings);
            if masked.call != spec.call {
                store.mask_rollout(&row.id, &masked.call.to_json()).await?;
                changed += 1;
            }
        }
    }
}
