//! When a gateway may drive a rollout whose next step belongs to another master.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{RolloutError, Rollouts};
use crate::background::boxed;
use crate::jobs::JobError;
use crate::model::Jid;
use crate::store::{MinionSelection, RolloutRow, RolloutWithWork, StoreError};

/// How long a step is reserved for the gateways of its own master.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);
/// The pause after a takeover was ruled out, which may have read every minion's key.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
/// How long minions have to answer a master that is about to take over their batch.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
const ANSWER_POLL: Duration = Duration::from_millis(100);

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

fn waits_for(master: &str) -> String {
    match master {
        "" => "It waits for a gateway of the master on which it was started".into(),
        name => format!("It waits for a gateway of the master {name}"),
    }
}

fn no_substitute(master: &str) -> String {
    let rest = match master {
        "" => ". An earlier version stored it without minion keys, so no other can take it over.",
        _ => ", or of another that reaches the same minions.",
    };
    format!("{}{rest}", waits_for(master))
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

    /// Whether a rollout that names no master is this master's. Its `home` may hold a host name that
    /// has changed since, so it is enough that this master sent one of its jobs, or of its origin's.
    pub(super) async fn began_here(&self, row: &RolloutRow) -> Result<bool, RolloutError> {
        if self.is_own_master(&row.home, "") {
            return Ok(true);
        }
        let mut jids = BTreeSet::new();
        let mut next = Some(row.id.clone());
        while let Some(id) = next {
            let minions = self.store.rollout_minions(&id, &MinionSelection::default()).await?;
            if minions.iter().any(|it| it.planned.master == self.own_master()) {
                return Ok(true);
            }
            jids.extend(minions.into_iter().filter_map(|it| it.jid));
            next = self.store.rollout(&id).await?.and_then(|it| it.retry_of);
        }
        let looking = self.master.files(move |files| {
            files.job_cache().is_ok_and(|cache| jids.iter().any(|jid| cache.contains(jid.as_str())))
        });
        Ok(looking.await.map_err(JobError::Files)?)
    }

    /// Whether a step that was refused here is left to `master`, whose own rules may allow it. If
    /// so, the rollout's reason says that it waits.
    pub(super) async fn leaves_refused_step(
        &self,
        row: &RolloutRow,
        master: &str,
        refusal: &str,
    ) -> Result<bool, RolloutError> {
        if self.is_own_master(&row.home, master)
            || (master.is_empty() && boxed(self.began_here(row)).await?)
        {
            return Ok(false);
        }
        self.refused_steps.insert(row, master, self.master.config());
        let (awaited, own) = (waits_for(master), self.own_master());
        let reason = format!("{awaited}, since the master {own} cannot take over. {refusal}");
        self.note_waiting(&row.id, &reason).await;
        Ok(true)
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
            // A resume clears the reason, and only another try brings it back.
            if row.reason.is_some()
                && self.refused_steps.must_wait(&row, master, &self.master.config())
            {
                return Ok(false);
            }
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

    /// Whether the history still lacks outcomes of a job that only another master can tell. A minion
    /// returns only to the master that sent the job, so to this gateway it would seem lost.
    pub(super) async fn is_job_out(&self, row: &RolloutRow, jid: &Jid) -> Result<bool, StoreError> {
        let job = self.store.job(jid.as_str()).await?;
        let Some(job) = job.filter(|job| job.confirmed) else {
            return Ok(row.check_spent.is_none());
        };
        Ok(!job.done && row.check_spent.is_none() && self.jobs.is_of_another_master(jid).await)
    }

    /// Whether all these minions answer through this master. With failover, a minion has its key on
    /// several masters and hears only one. If not, the rollout's reason says what it waits for.
    pub(super) async fn reaches(
        &self,
        row: &RolloutRow,
        master: &str,
        minions: &[String],
    ) -> Result<bool, RolloutError> {
        let asked = Instant::now();
        self.jobs.ask_for_sign_of_life(minions.to_vec()).await?;
        while asked.elapsed() < ANSWER_WAIT {
            sleep(ANSWER_POLL).await;
            let has_answered =
                |id: &String| self.jobs.heard_ago(id).is_some_and(|ago| ago <= asked.elapsed());
            if minions.iter().all(has_answered) {
                return Ok(true);
            }
        }
        self.note_waiting(&row.id, &no_substitute(master)).await;
        Ok(false)
    }

    async fn obstacle(
        &self,
        row: &RolloutRow,
        master: &str,
    ) -> Result<Option<String>, RolloutError> {
        let mut minions = Vec::new();
        if let Some(jid) = row.batch_jid.as_deref().and_then(Jid::parse) {
            if self.is_job_out(row, &jid).await? {
                let awaited = waits_for(master);
                return Ok(Some(format!(
                    "{awaited}, which sent the batch that is running. No other master gets its returns."
                )));
            }
            let batch = self.store.batch_minions(&row.id, jid.as_str()).await?;
            minions.extend(batch.into_iter().map(|it| it.planned));
        } else if let Some(next) = self.store.next_job(&row.id).await? {
            minions = self.store.unsent_minions(&row.id, Some(&next)).await?;
        }
        let may_take_over = match row.plan.masters.is_empty() {
            true => {
                self.serves(row, minions).await?
                    && self.serves(row, self.store.unsent_minions(&row.id, None).await?).await?
            }
            false => {
                row.plan.has_planned_on(self.own_master()) && self.serves(row, minions).await?
            }
        };
        Ok((!may_take_over).then(|| no_substitute(master)))
    }
}
