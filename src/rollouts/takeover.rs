//! When a gateway may drive a rollout whose next step belongs to another master.

use std::time::Duration;

use tokio::time::Instant;

use super::{RolloutError, Rollouts};
use crate::store::{RolloutRow, RolloutWithWork, StoreError};

/// How long a step is reserved for the gateways of its own master.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);
/// The pause after a takeover was ruled out, which may have read every minion's key.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// A step of another master's, which has been seen without a driver.
pub(super) struct Candidate {
    step: (i64, Option<String>),
    next_look: Instant,
}

impl Candidate {
    /// The delay starts again whenever the rollout has moved on since it was `earlier` seen.
    pub fn of(rollout: &RolloutWithWork, earlier: Option<Self>) -> Self {
        let step = (rollout.batch, rollout.master.clone());
        let earlier = earlier.filter(|earlier| earlier.step == step);
        earlier.unwrap_or(Self { step, next_look: Instant::now() + TAKEOVER_DELAY })
    }
}

fn master_called(name: &str) -> String {
    match name {
        "" => "the master on which it was started".into(),
        name => format!("the master {name}"),
    }
}

impl Rollouts {
    /// Identifies this gateway's master to earlier versions, which stored no master's name.
    pub(super) fn home(&self) -> String {
        format!("{}:{}", self.master.id(), self.master.settings().ret_port)
    }

    pub(super) fn own_master(&self) -> &str {
        self.store.master().unwrap_or_default()
    }

    /// A store that is not shared has one master, even if that has been renamed.
    pub(super) fn is_own_master(&self, home: &str, master: &str) -> bool {
        !self.store.is_shared()
            || master == self.own_master()
            || (master.is_empty() && home == self.home())
    }

    /// The master of the rollout's next step, unless this gateway may simply take that step.
    pub(super) fn other_master<'a>(&self, rollout: &'a RolloutWithWork) -> Option<&'a str> {
        rollout.master.as_deref().filter(|master| !self.is_own_master(&rollout.home, master))
    }

    /// If it may not, the rollout's reason says what it waits for.
    pub(super) async fn may_take_over(
        &self,
        rollout: &RolloutWithWork,
        candidate: &mut Candidate,
    ) -> bool {
        if Instant::now() < candidate.next_look {
            return false;
        }
        candidate.next_look = Instant::now() + LOOK_AGAIN;
        let looking = async {
            let row = self.load(&rollout.id).await?;
            let master = rollout.master.as_deref().unwrap_or_default();
            let Some(reason) = self.obstacle(&row, master).await? else { return Ok(true) };
            // Keep an existing reason: a gateway of the rollout's own master knows more.
            if row.reason.is_none() {
                self.note_waiting(&row.id, &reason).await;
            }
            Ok::<_, RolloutError>(false)
        };
        looking.await.unwrap_or_else(|error| {
            tracing::warn!(rollout = rollout.id, %error, "a rollout cannot be taken over");
            false
        })
    }

    /// Whether the history still lacks outcomes of the batch's job. A minion returns only to the master
    /// that sent it, so to a gateway of any other it would seem lost.
    pub(super) async fn is_job_out(&self, row: &RolloutRow, jid: &str) -> Result<bool, StoreError> {
        let job = self.store.job(jid).await?;
        Ok(row.check_spent.is_none() && !job.is_some_and(|job| job.done && job.confirmed))
    }

    async fn obstacle(
        &self,
        row: &RolloutRow,
        master: &str,
    ) -> Result<Option<String>, RolloutError> {
        let awaited = format!("It waits for a gateway of {}", master_called(master));
        let mut minions = Vec::new();
        if let Some(jid) = &row.batch_jid {
            if self.is_job_out(row, jid).await? {
                return Ok(Some(format!(
                    "{awaited}, which sent the batch that is out. No other master gets its returns."
                )));
            }
            let batch = self.store.batch_minions(&row.id, jid).await?;
            minions.extend(batch.into_iter().map(|it| it.planned));
        } else if let Some(next) = self.store.next_job(&row.id).await? {
            minions = self.store.unsent_minions(&row.id, Some(&next)).await?;
        }
        let may_take_over = match row.plan.masters.is_empty() {
            true => {
                self.serves(minions).await?
                    && self.serves(self.store.unsent_minions(&row.id, None).await?).await?
            }
            false => row.plan.has_planned_on(self.own_master()) && self.serves(minions).await?,
        };
        Ok((!may_take_over).then(|| format!("{awaited}, or of one that has the same minion keys.")))
    }
}
