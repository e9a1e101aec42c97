//! Tries a batch's check until each minion has passed it, or its time is up.
//!
//! Each try is one job, for the minions that have not passed and are not still running an earlier
//! try. The time counts only while a driver is trying, so an outage of the gateway fails nobody.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::RolloutError;
use super::batch::is_jid_taken;
use super::driver::{Driver, check_on};
use super::secrets::is_open;
use super::supervisor::TICK;
use crate::dispatch::{Delivery, HasDelivery};
use crate::jobs::{Job, MinionResult};
use crate::model::{CheckSpec, CheckState, Jid, MinionCall, Outcome, RolloutState};
use crate::store::{CheckVerdict, PlannedMinion, RolloutRow};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_millis(50);

/// The pause after a try. It grows, so that even a check of a day has fewer than 50 tries, and the
/// last of them is still in the final tenth of its time.
fn pause_after(spent: Duration, timeout: Duration) -> Duration {
    (spent / 3).min(timeout / 10).max(SHORTEST_PAUSE)
}

/// How long a try waits for a minion. One that a rebooting minion missed must be given up while
/// there is time for another.
fn try_wait(timeout: Duration) -> Duration {
    (timeout / 6).max(SHORTEST_PAUSE)
}

/// A value that a reason may quote: a boolean, or a number as small as an exit code or HTTP status.
fn is_short(value: &Value) -> bool {
    value.is_boolean() || value.as_i64().is_some_and(|number| number.unsigned_abs() < 1000)
}

/// Why the result of the try `jid` does not pass. A reason is stored unmasked, so it quotes only
/// short values, and those only if the check `is_open`.
fn objection(check: &CheckSpec, is_open: bool, jid: &Jid, result: &MinionResult) -> Option<String> {
    let value = result.value();
    let is_accepted = value.as_ref().is_some_and(|it| check.accepts(it));
    let may_quote = |it: &&Value| is_open && !is_accepted && is_short(it);
    let quoted = (value.as_ref().filter(may_quote), check.expect.as_ref().filter(may_quote));
    let what = match (result.outcome, quoted) {
        (Outcome::Succeeded, _) if is_accepted => return None,
        (Outcome::Succeeded | Outcome::Failed, (Some(got), Some(expect))) => {
            format!("returned {got} where {expect} was expected")
        }
        (Outcome::Succeeded, (Some(got), None)) if check.expect.is_some() => {
            format!("returned {got}, which is not the expected value")
        }
        (Outcome::Succeeded, _) if value.is_some() && check.expect.is_some() => {
            "did not return the expected value".to_owned()
        }
        _ if value == Some(Value::Bool(false)) => "returned false".to_owned(),
        (Outcome::Succeeded | Outcome::Failed, _) => match result.retcode() {
            None | Some(0) => "failed".to_owned(),
            Some(retcode) => format!("failed with retcode {retcode}"),
        },
        (Outcome::Lost, _) => "was lost".to_owned(),
        _ => "got no answer from the minion".to_owned(),
    };
    Some(format!("Its last try (job {jid}) {what}."))
}

struct Try {
    jid: Jid,
    /// `None` if it is no longer followed, so that only the job cache has its returns.
    job: Option<Arc<Job>>,
    /// The minions that may be running it.
    awaited: HashSet<String>,
    /// Those that were found silent, and may yet return.
    silent: Vec<String>,
}

/// One driver's work on the check of one batch.
struct CheckRun<'a> {
    driver: &'a Driver,
    batch_jid: &'a Jid,
    check: CheckSpec,
    /// Whether neither its returns nor its `expect` can be a secret.
    is_open: bool,
    /// The minions that have not passed, by id.
    pending: BTreeMap<String, PlannedMinion>,
    tries: Vec<Try>,
    spent_before: Duration,
    began: Instant,
}

impl Driver {
    /// Returns once the batch is closed, the rollout has ended, or the driver must stop. Breaks if
    /// the check is left to the batch's own master.
    pub(super) async fn run_check(
        &self,
        row: &RolloutRow,
        jid: &Jid,
    ) -> Result<ControlFlow<()>, RolloutError> {
        if row.has_ended() {
            let reason = format!("The rollout was {} before it passed.", row.state.name());
            return self
                .end_check(row, jid, CheckState::Skipped, &reason)
                .await
                .map(ControlFlow::Continue);
        }
        let checking = async { CheckRun::resume(self, row, jid).await?.run().await };
        match checking.await {
            Err(error) if error.delivery() == Delivery::Refused => {
                let reason = format!("The check was refused: {error}.");
                if self.rollouts.leaves_refused_step(row, &row.batch_master, &reason).await? {
                    return Ok(ControlFlow::Break(()));
                }
                let (paused, halted) = (RolloutState::Paused, RolloutState::Halted);
                self.rollouts.set_state(row, paused, halted, Some(reason)).await?;
                Ok(ControlFlow::Continue(()))
            }
            other => other.map(ControlFlow::Continue),
        }
    }

    /// Whether the minions whose check is pending answer through this master, which did not send
    /// their job.
    pub(super) async fn reaches_unchecked(
        &self,
        row: &RolloutRow,
        jid: &Jid,
    ) -> Result<bool, RolloutError> {
        let mut minions = self.rollouts.store.batch_minions(&row.id, jid.as_str()).await?;
        minions.retain(|it| it.check_state == Some(CheckState::Pending));
        let ids: Vec<String> = minions.into_iter().map(|it| it.planned.minion).collect();
        Ok(ids.is_empty() || self.rollouts.reaches(row, &row.batch_master, &ids).await?)
    }

    async fn end_check(
        &self,
        row: &RolloutRow,
        jid: &Jid,
        rest: CheckState,
        reason: &str,
    ) -> Result<(), RolloutError> {
        let store = &self.rollouts.store;
        store.end_check(&self.lease, jid.as_str(), rest, reason, row.batch_wait).await?;
        self.rollouts.announce_step(row, "check", None);
        Ok(())
    }
}

impl<'a> CheckRun<'a> {
    /// Takes up the tries that an earlier driver has sent.
    async fn resume(
        driver: &'a Driver,
        row: &RolloutRow,
        batch_jid: &'a Jid,
    ) -> Result<Self, RolloutError> {
        let rollouts = &*driver.rollouts;
        let check = rollouts.calls_to_send(row).await?.check.ok_or(RolloutError::Unknown)?;
        let is_open = row.check()?.is_some_and(|stored| !stored.is_masked())
            && is_open(&check, &rollouts.master.config().own.masks);
        let minions = rollouts.store.batch_minions(&row.id, batch_jid.as_str()).await?.into_iter();
        let pending: BTreeMap<_, _> = minions
            .filter(|it| it.check_state == Some(CheckState::Pending))
            .map(|it| (it.planned.minion.clone(), it.planned))
            .collect();
        let mut tries = Vec::new();
        let jids = rollouts.store.check_tries(&row.id, row.batch, batch_jid.as_str()).await?;
        for jid in jids.iter().filter_map(|jid| Jid::parse(jid)) {
            let job = rollouts.jobs.resume_if_local(&jid).await?;
            let is_awaited = |id: &String| job.as_ref().is_some_and(|it| it.result(id).is_some());
            let (awaited, silent): (Vec<_>, Vec<_>) = pending.keys().cloned().partition(is_awaited);
            tries.push(Try { jid, job, awaited: awaited.into_iter().collect(), silent });
        }
        let spent_before = row.check_spent.and_then(|it| Duration::try_from_secs_f64(it).ok());
        // A driver that takes over near the end still needs time for its try to be answered.
        let most_spent = check.timeout.saturating_sub(try_wait(check.timeout));
        let spent_before = spent_before.unwrap_or_default().min(most_spent);
        Ok(Self {
            driver,
            batch_jid,
            check,
            is_open,
            pending,
            tries,
            spent_before,
            began: Instant::now(),
        })
    }

    fn spent(&self) -> Duration {
        self.spent_before + self.began.elapsed()
    }

    async fn run(mut self) -> Result<(), RolloutError> {
        let Driver { rollouts, lease, closing, .. } = self.driver;
        let timeout = self.check.timeout;
        let mut next_try = Duration::ZERO;
        let mut last_try = Instant::now();
        while !closing.is_cancelled() {
            let row = rollouts.load(&lease.rollout).await?;
            let spent = self.spent();
            // A driver that takes over always gets one try.
            let is_over = spent >= timeout && !next_try.is_zero();
            if row.has_ended() || !self.judge(&row, is_over || spent >= next_try).await? {
                break;
            }
            if is_over || self.pending.is_empty() {
                let reason = format!("It did not pass within {} s.", timeout.as_secs_f64());
                return self
                    .driver
                    .end_check(&row, self.batch_jid, CheckState::Failed, &reason)
                    .await;
            }
            if spent >= next_try {
                if !self.send_try(&row).await? {
                    break;
                }
                rollouts.note_progress(&row).await?;
                next_try = spent + pause_after(spent, timeout);
                last_try = Instant::now();
            }
            let until_due = next_try.min(timeout).saturating_sub(self.spent());
            let poll = (last_try.elapsed() / 2).min(TICK).min(until_due);
            self.driver.pause(poll.max(SHORTEST_POLL)).await;
        }
        // A driver learns that its lease is lost only at the next renewal.
        self.driver.pause(SHORTEST_POLL).await;
        Ok(())
    }

    /// Stores what the tries have shown since the last call. False if the lease is lost.
    async fn judge(&mut self, row: &RolloutRow, with_late: bool) -> Result<bool, RolloutError> {
        let Driver { rollouts, lease, .. } = self.driver;
        let mut verdicts = Vec::new();
        for one in &mut self.tries {
            let judge = |result: &MinionResult| {
                (result.outcome, objection(&self.check, self.is_open, &one.jid, result))
            };
            one.awaited.retain(|id| self.pending.contains_key(id));
            one.silent.retain(|id| self.pending.contains_key(id));
            let mut judged = Vec::new();
            if with_late {
                judged = rollouts.jobs.judge_cached_returns(&one.jid, &one.silent, judge).await;
                let returned: HashSet<_> = judged.iter().map(|(id, _)| id).collect();
                one.silent.retain(|id| !returned.contains(id));
            }
            if let Some(job) = &one.job {
                judged.extend(rollouts.jobs.judge_verified(job, &mut one.awaited, judge).await);
            }
            for (minion, (outcome, objection)) in judged {
                if objection.is_none() {
                    self.pending.remove(&minion);
                } else if !outcome.is_return() {
                    one.silent.push(minion.clone());
                }
                verdicts.push(CheckVerdict { minion, jid: one.jid.to_string(), objection });
            }
            one.job.take_if(|_| one.awaited.is_empty());
        }
        self.tries.retain(|one| one.job.is_some() || !one.silent.is_empty());
        if verdicts.is_empty() {
            return Ok(true);
        }
        let batch_jid = self.batch_jid.as_str();
        let is_saved = rollouts.store.save_check_verdicts(lease, batch_jid, &verdicts).await?;
        if is_saved && !self.pending.is_empty() {
            rollouts.announce_step(row, "check", None);
        }
        Ok(is_saved)
    }

    /// False if the lease is lost, or the rollout has ended.
    async fn send_try(&mut self, row: &RolloutRow) -> Result<bool, RolloutError> {
        let Driver { rollouts, lease, .. } = self.driver;
        let is_busy = |id: &String| self.tries.iter().any(|one| one.awaited.contains(id));
        let idle = self.pending.values().filter(|it| !is_busy(&it.minion)).cloned().collect();
        let minions = rollouts.with_unchanged_keys(idle).await?;
        if minions.is_empty() {
            return Ok(true);
        }
        let jid = Jid::generate();
        let longest = try_wait(self.check.timeout);
        let settings = rollouts.master.settings();
        let narrow = |call| {
            Ok(MinionCall {
                jid: Some(jid.clone()),
                timeout: Some(settings.timeout.min(longest)),
                gather_timeout: Some(settings.gather_job_timeout.min(longest)),
                ..check_on(call, minions.clone())
            })
        };
        let approved = self.driver.approve(row, &self.check.call, narrow).await?;
        let (store, spent) = (&rollouts.store, self.spent());
        let left = self.check.timeout.saturating_sub(spent);
        if !store.begin_check_try(lease, self.batch_jid.as_str(), jid.as_str(), spent, left).await?
        {
            return Ok(false);
        }
        let one = match rollouts.dispatch.publish(approved).await {
            Ok(Some(job)) => {
                job.set_has_waiter(false);
                Try {
                    jid,
                    job: Some(job),
                    awaited: minions.into_iter().collect(),
                    silent: Vec::new(),
                }
            }
            Err(error) if matches!(error.delivery(), Delivery::MaybeSent(_)) => {
                Try { jid, job: None, awaited: HashSet::new(), silent: minions }
            }
            not_sent => {
                store.forget_check_try(jid.as_str()).await?;
                return match not_sent {
                    Err(error) if !is_jid_taken(&error) => Err(error.into()),
                    _ => Ok(true),
                };
            }
        };
        rollouts.announce_step(row, "check", Some(&one.jid));
        self.tries.push(one);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_has_few_tries_and_one_near_its_end() {
        for timeout in [10, 60, 3600, 86_400].map(Duration::from_secs) {
            let next = |spent: &Duration| Some(*spent + pause_after(*spent, timeout));
            let tries = std::iter::successors(Some(Duration::ZERO), next);
            let tries: Vec<_> = tries.take_while(|spent| *spent < timeout).collect();
            assert!(tries.len() < 50 && tries[tries.len() - 1] >= timeout * 9 / 10, "{tries:?}");
        }
    }
}
