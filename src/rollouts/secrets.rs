//! The secrets of a rollout's job and check, which are stored apart and only until it ends.

use super::{Rollout, RolloutError, Rollouts};
use crate::config::MaskSettings;
use crate::jobs::with_cache_timeout;
use crate::model::secrets::{MASK, has_mask};
use crate::model::{CallSpec, CheckSpec, Jid, JobSpec};
use crate::policy::Refusal;
use crate::store::{RolloutCalls, RolloutRow, Store, StoreError};

const PAGE: u32 = 100;

pub(super) fn masked(calls: &RolloutCalls, settings: &MaskSettings) -> RolloutCalls {
    let mask = |call: &CallSpec| JobSpec::of_minion_spec(call.clone()).masked(settings);
    let check = calls.check.as_ref().map(|check| {
        let (spec, secrets) = mask(&check.call);
        let expect =
            check.expect.as_ref().map(|expect| match secrets.is_expected(settings, expect) {
                true => MASK.into(),
                false => expect.clone(),
            });
        CheckSpec { call: spec.call, expect, timeout: check.timeout }
    });
    RolloutCalls { job: mask(&calls.job).0.call, check }
}

/// Whether the check's function, arguments and `expect` give no sign that a return is a secret.
pub(super) fn is_open(check: &CheckSpec, settings: &MaskSettings) -> bool {
    let (_, secrets) = JobSpec::of_minion_spec(check.call.clone()).masked(settings);
    secrets.has_open_returns()
        && !check.expect.as_ref().is_some_and(|expect| secrets.is_expected(settings, expect))
}

impl Rollouts {
    /// Its calls, which are masked once the rollout has ended.
    async fn whole_calls(&self, row: &RolloutRow) -> Result<RolloutCalls, StoreError> {
        self.store.rollout_secrets(&row.id).await?.map_or_else(|| row.calls(), Ok)
    }

    pub(super) async fn calls_to_send(
        &self,
        row: &RolloutRow,
    ) -> Result<RolloutCalls, RolloutError> {
        let calls = self.whole_calls(row).await?;
        if has_mask(&calls.job.arguments) || calls.check.as_ref().is_some_and(CheckSpec::is_masked)
        {
            return Err(Refusal::Denied("its secret arguments are no longer stored".into()).into());
        }
        Ok(calls)
    }

    /// Restores each rollout's masked arguments, from the store or else from its last batch and its
    /// last check in the job cache.
    pub(super) async fn restore_arguments(
        &self,
        rollouts: &mut [Rollout],
    ) -> Result<(), StoreError> {
        let mut is_cache_readable = true;
        for Rollout { row, spec, check, .. } in rollouts {
            if spec.has_masked_arguments()
                && !self.store.is_rollout_data_deleted(&row.id, false).await?
            {
                spec.call = self.whole_calls(row).await?.job;
                self.restore_from_cache(row, false, &mut spec.call, &mut is_cache_readable).await?;
            }
            if let Some(check) = check.as_mut().filter(|check| check.is_masked())
                && !self.store.is_rollout_data_deleted(&row.id, true).await?
                && let Some(whole) = self.whole_calls(row).await?.check
            {
                *check = whole;
                self.restore_from_cache(row, true, &mut check.call, &mut is_cache_readable).await?;
            }
        }
        Ok(())
    }

    async fn restore_from_cache(
        &self,
        row: &RolloutRow,
        of_check: bool,
        call: &mut CallSpec,
        is_cache_readable: &mut bool,
    ) -> Result<(), StoreError> {
        if *is_cache_readable
            && has_mask(&call.arguments)
            && let Some(last) = self.store.last_rollout_job(&row.id, of_check).await?
            && let Some(jid) = Jid::parse(&last)
        {
            let mut spec = JobSpec::of_minion_spec(call.clone());
            let restoring = self.jobs.restore_arguments(&jid, &mut spec);
            *is_cache_readable = with_cache_timeout(restoring).await.is_ok();
            *call = spec.call;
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
        let rows = store.rollouts(None, None, None, before.as_deref(), PAGE).await?;
        let Some(last) = rows.last() else { return Ok(changed) };
        before = Some(last.id.clone());
        for row in &rows {
            let calls = row.calls()?;
            let masked = masked(&calls, settings);
            if masked != calls {
                store.mask_rollout(&row.id, &masked).await?;
                changed += 1;
            }
        }
    }
}
