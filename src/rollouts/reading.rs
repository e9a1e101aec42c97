//! Reads rollouts, as far as a user may see them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::durable::is_owner;
use super::{Rollout, RolloutError, Rollouts};
use crate::auth::Principal;
use crate::background::boxed;
use crate::jobs::JobError;
use crate::model::{Bank, Page, RolloutState};
use crate::policy::Viewer;
use crate::store::{MinionSelection, RolloutMinionRow, RolloutRow, StoreError};

/// Which of a rollout's minions a page holds.
#[derive(Default)]
pub(crate) struct MinionPage {
    /// The `next` of the page before.
    pub after: Option<String>,
    pub failed_only: bool,
    pub limit: usize,
}

impl Rollouts {
    /// Adds to each row its calls, with the secret arguments that can be had, and its counts.
    pub(super) async fn complete(&self, rows: Vec<RolloutRow>) -> Result<Vec<Rollout>, StoreError> {
        boxed(async move {
            let mut tallies = self.store.rollout_tallies(&rows).await?;
            let ids: Vec<_> = rows.iter().map(|row| row.id.as_str()).collect();
            let retries = self.store.retries_of(&ids).await?;
            let mut rollouts = Vec::new();
            for row in rows {
                let own_retries = retries.iter().filter(|(origin, _)| *origin == row.id);
                rollouts.push(Rollout {
                    spec: row.spec()?,
                    check: row.check()?,
                    tally: tallies.remove(&row.id).unwrap_or_default(),
                    retried_by: own_retries.map(|(_, retry)| retry.clone()).collect(),
                    row,
                });
            }
            self.restore_arguments(&mut rollouts).await?;
            Ok(rollouts)
        })
        .await
    }

    /// Fails unless the user may see the rollout.
    pub async fn check_visible(&self, who: &Principal, id: &str) -> Result<(), RolloutError> {
        self.load_for(who, id).await.map(drop)
    }

    /// Reads a rollout, and a page of its minions.
    pub async fn get(
        &self,
        who: &Principal,
        id: &str,
        page: MinionPage,
    ) -> Result<(Rollout, Page<RolloutMinionRow>), RolloutError> {
        let row = self.load_for(who, id).await?;
        let rollout = self.complete(vec![row]).await?.pop().ok_or(RolloutError::Unknown)?;
        // A cursor of an earlier version is an id alone, and `~` sorts after every fingerprint.
        let after = page.after.as_deref().map(|key| key.rsplit_once('/').unwrap_or((key, "~")));
        let selection = MinionSelection {
            after: after.map(|(minion, fingerprint)| (minion.into(), fingerprint.into())),
            failed_only: page.failed_only,
            limit: Some(page.limit as u32 + 1),
        };
        let minions = self.store.rollout_minions(id, &selection).await?;
        let mut page = Page::cut(minions, page.limit, |row| &row.planned.minion);
        let last = page.next.zip(page.items.last());
        page.next = last.map(|(minion, row)| format!("{minion}/{}", row.planned.fingerprint));
        self.hide_groups(who, &rollout.row, &mut page.items).await?;
        Ok((rollout, page))
    }

    /// Takes out the values of the grain that the user could not have asked for. This gateway
    /// cannot judge that for another master's minions, so there only what the start found counts.
    async fn hide_groups(
        &self,
        who: &Principal,
        row: &RolloutRow,
        minions: &mut [RolloutMinionRow],
    ) -> Result<(), RolloutError> {
        if row.plan.stages.group_by.is_none() {
            return Ok(());
        }
        let is_local = |it: &RolloutMinionRow| self.is_own_master(&row.home, &it.planned.master);
        let local = minions.iter().filter(|it| is_local(it));
        let ids: Vec<_> = local.map(|it| it.planned.minion.clone()).collect();
        let viewer = self.policy.viewer(who);
        let judging = viewer.judge(Instant::now(), move |viewer, data| {
            viewer.may_not_read(data, Bank::Grains, &ids)
        });
        let unreadable: HashSet<_> = judging.await.map_err(JobError::Files)?;
        for minion in minions {
            let is_readable = match is_local(minion) {
                true => !unreadable.contains(&minion.planned.minion),
                false => row.plan.is_grain_readable && is_owner(who, row),
            };
            minion.planned.group_value.take_if(|_| !is_readable);
        }
        Ok(())
    }

    /// Completes when the rollout is not running. Polled, since another gateway may drive it.
    pub async fn stopped(&self, id: &str) {
        while self
            .store
            .rollout(id)
            .await
            .is_ok_and(|row| row.is_some_and(|row| row.state == RolloutState::Running))
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Newest first. A page may be short, or empty, and still have a next one.
    pub async fn list(
        &self,
        who: &Principal,
        task: Option<&str>,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Page<Rollout>, StoreError> {
        let owner = (!self.policy.viewer(who).sees_every_job()).then_some(&who.identity);
        let key = owner.and(who.narrowed_key());
        let rows = self
            .store
            .rollouts(owner, key.map(|key| key.id.as_str()), task, before, limit as u32 + 1)
            .await?;
        let rows = rows.into_iter().map(|row| self.unstored_reasons.fill_in(row));
        let Page { items, next } = Page::cut(rows, limit, |row| &row.id);
        let items = self.allowed_by_other_masters(who, items, Viewer::sees_every_job).await;
        Ok(Page { items: self.complete(items).await?, next })
    }
}
