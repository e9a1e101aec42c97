//! The periodic work on the status.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Status;
use super::stale::CHECK_EVERY;
use crate::config::Retention;
use crate::fleet::FleetError;
use crate::store::{StoreError, now_in_micros};

const TIDY_EVERY: Duration = Duration::from_secs(30);
/// It reads an index of all changes, so it is done less often.
const SWEEP_EVERY: Duration = Duration::from_secs(600);

impl Status {
    /// Marks minions as stale. Runs for ever.
    pub async fn watch(self: Arc<Self>) {
        let mut watch = None;
        let mut has_failed = false;
        loop {
            let checked = self.check_stale(watch.take()).await;
            if let Some(error) = checked.as_ref().err().filter(|_| !has_failed) {
                tracing::error!(%error, "stale minions could not be looked for");
            }
            has_failed = checked.is_err();
            watch = checked.ok().flatten();
            sleep(CHECK_EVERY).await;
        }
    }

    /// Removes the minions that are gone, and the changes that are past their limits. Runs for ever.
    pub async fn keep_tidy(self: Arc<Self>) {
        let mut next_sweep = Instant::now();
        loop {
            let is_sweep_due = next_sweep <= Instant::now();
            match self.tidy(is_sweep_due).await {
                Ok(()) if is_sweep_due => next_sweep = Instant::now() + SWEEP_EVERY,
                Ok(()) => {}
                Err(error) => tracing::error!(%error, "the status could not be tidied"),
            }
            sleep(TIDY_EVERY).await;
        }
    }

    pub(super) async fn tidy(&self, with_sweep: bool) -> Result<(), FleetError> {
        self.store.begin_status().await?;
        self.store.revise_statuses(self.stale_setting(), now_in_micros()).await?;
        self.remove_departed(HashSet::new()).await?;
        if with_sweep {
            self.remove_departed(self.sweep().await?).await?;
        }
        Ok(())
    }

    /// Gives the minions that have run no state for as long as the history reaches.
    async fn sweep(&self) -> Result<HashSet<String>, StoreError> {
        let own = &self.master.config().own;
        let ages = self.store.save_clock().await?;
        let retention = Retention { age: own.history.age, bytes: own.changes_bytes };
        if let dropped @ 1.. = self.store.sweep_changes(retention, &ages).await? {
            tracing::warn!(
                dropped,
                "the changes are at `changes_megabytes`: they are deleted before `history_seconds`"
            );
        }
        self.store.sweep_watches().await?;
        Ok(self
            .store
            .idle_minions(own.history.age.as_secs_f64(), &ages)
            .await?
            .into_iter()
            .collect())
    }

    /// A minion leaves once no master has its key. One whose key cannot be seen from here leaves once it is idle.
    async fn remove_departed(&self, idle: HashSet<String>) -> Result<(), FleetError> {
        // Before the keys, so that a minion whose key and first run come in between is not taken
        // for gone.
        let groups = self.store.status_groups().await?;
        if groups.is_empty() {
            return Ok(());
        }
        let has_syndics = self.master.settings().order_masters;
        let sorting = self.with_members(groups, move |members, groups, hosts| {
            let (mut keyed, mut departed) = (Vec::new(), Vec::new());
            for group in groups.iter().filter(|group| group.is_ours) {
                for id in group.minions() {
                    if members.has_key(id) {
                        keyed.extend((has_syndics && !group.had_key).then(|| id.to_owned()));
                    } else if hosts.is_none_or(|hosts| hosts.masters_of(id).next().is_none())
                        && (idle.contains(id)
                            || !(members.has(id, group)
                                || members.is_empty()
                                || group.may_be_others))
                    {
                        departed.push(id.to_owned());
                    }
                }
            }
            (keyed, departed)
        });
        let (keyed, departed) = sorting.await?;
        self.store.note_keys(keyed.iter().map(String::as_str).collect()).await?;
        Ok(self.store.remove_statuses(departed.iter().map(String::as_str).collect()).await?)
    }
}
