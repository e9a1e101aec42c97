//! Records a request to cancel a minion job, and reports its progress. `kill` carries it out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::jobs::{JobError, Jobs};
use crate::model::{Jid, Outcome};
use crate::policy::{Approved, Publication};
use crate::salt::Authority;
use crate::share::Holder;
use crate::store::{self, CancelRow, StoreError};

/// How long the gateway goes on trying.
pub(in crate::jobs) const IN_FORCE: Duration = Duration::from_secs(86_400);
/// How long a job that an orchestration was about to publish gets to appear.
const CHILD_WAIT: Duration = Duration::from_secs(5);
const CHILD_POLL: Duration = Duration::from_millis(200);

impl Jobs {
    /// Publishes `kill`, an approved `saltutil.kill_job` for `jid`, and records the request.
    pub async fn cancel(
        self: &Arc<Self>,
        jid: &Jid,
        kill: Approved<Publication>,
    ) -> Result<(), JobError> {
        let jobs = Arc::clone(self);
        let jid = jid.clone();
        let failed = JobError::Unconfirmed {
            jid: jid.clone(),
            reason: "the gateway failed while cancelling it".into(),
        };
        // In a task of its own, so that a caller who hangs up leaves no kill unrecorded.
        let cancelling = self.tasks.spawn(async move { jobs.send_and_record(&jid, kill).await });
        cancelling.await.unwrap_or(Err(failed))
    }

    async fn send_and_record(
        self: &Arc<Self>,
        jid: &Jid,
        kill: Approved<Publication>,
    ) -> Result<(), JobError> {
        let mut minions = kill.call.target.listed().to_vec();
        minions.retain(|minion| kill.may_reach(minion));
        let user = kill.owner().name.clone();
        // If masters behind syndics check the user, the kill is not repeated: repeats are sent with
        // the master's key, and would bypass that check.
        let in_force = if kill.auth_list.is_some() { Duration::ZERO } else { IN_FORCE };
        let is_decided = matches!(kill.authority(), Authority::Gateway { .. });
        // Before the kill goes out, so that no answer to it is missed.
        let listener = self.kills.listen(jid, minions.iter().map(|minion| (&**minion, &*user)));
        // Kills have a share of their own, so that a user with too many jobs can still end some.
        let place = self.places.take_one(&Holder::named("kills", &user))?;
        let sent = match self.start_in(place, kill).await {
            Ok(sent) => Ok(sent),
            Err(error @ JobError::Unconfirmed { .. }) if is_decided => Err(error),
            Err(not_allowed_or_sent) => return Err(not_allowed_or_sent),
        };
        if let Err(error) = self.record_cancel(jid, &minions, &user, in_force).await {
            return Err(match sent? {
                Some(killing) => JobError::Unconfirmed {
                    jid: killing.jid.clone(),
                    reason: format!("the cancel is not recorded and is not tried again: {error}"),
                },
                None => error.into(),
            });
        }
        self.keep_killing(jid, Some(listener)).await?;
        sent.map(drop)
    }

    /// Cancels a job that an orchestration has published. The caller has decided that `by` may.
    pub async fn cancel_child(self: &Arc<Self>, jid: &Jid, by: &str) -> Result<(), JobError> {
        let deadline = Instant::now() + CHILD_WAIT;
        loop {
            if let Some(job) = self.resume_if_local(jid).await? {
                let _ = tokio::time::timeout(CHILD_WAIT, job.saved()).await;
            }
            if self.store.job(jid.as_str()).await?.is_some() || Instant::now() > deadline {
                break;
            }
            sleep(CHILD_POLL).await;
        }
        let minions: Vec<_> =
            self.may_still_run(jid).await?.into_iter().map(|it| it.minion).collect();
        let _counted = self.kills.listen(jid, minions.iter().map(|minion| (&**minion, by)));
        self.record_cancel(jid, &minions, by, IN_FORCE).await?;
        Ok(self.keep_killing(jid, None).await?)
    }

    async fn record_cancel(
        &self,
        jid: &Jid,
        minions: &[String],
        user: &str,
        in_force: Duration,
    ) -> Result<(), StoreError> {
        let in_force = if self.kills.is_within_share(user) { in_force } else { Duration::ZERO };
        let expires_at = store::now() + in_force.as_secs_f64();
        self.store.request_cancel(jid.as_str(), minions, user, expires_at).await
    }
}

fn trying(expires_at: f64) -> String {
    let time = store::timestamp(expires_at).strftime("%Y-%m-%d %H:%M UTC");
    match expires_at > store::now() {
        true => format!("The gateway goes on trying until {time}."),
        false => format!("The gateway stopped trying at {time}."),
    }
}

pub(in crate::jobs) fn killed_reason(user: &str) -> String {
    format!(
        "Cancelled by {user}: the minion killed the job's process before it returned. It may have run in part."
    )
}

/// What the request adds to the reason of the minion's outcome.
pub(in crate::jobs) fn remark(request: &CancelRow) -> Option<String> {
    let user = &request.user_name;
    match request.outcome {
        outcome if outcome.may_still_run() => Some(format!(
            "{user} asked to cancel it, but the minion has confirmed no kill and can still run it. {}",
            trying(request.expires_at)
        )),
        Outcome::Lost if !request.killed => Some(format!(
            "{user} asked to cancel it, but the minion confirmed no kill. It may have run, whole or in part."
        )),
        _ => None,
    }
}

impl Jobs {
    /// What the job's warnings say of its cancel, if it has one.
    pub(in crate::jobs) async fn cancel_warning(
        &self,
        jid: &Jid,
        requests: &[CancelRow],
    ) -> Result<Option<String>, StoreError> {
        if requests.is_empty() {
            return Ok(None);
        }
        let is_requested =
            |minion: &String| requests.binary_search_by(|it| it.minion.cmp(minion)).is_ok();
        let uncovered =
            self.may_still_run(jid).await?.into_iter().filter(|it| !is_requested(&it.minion));
        Ok(warning(requests, uncovered.count()))
    }
}

/// The warning for a job with cancel requests. It says "Cancelled" only if every minion confirmed a
/// kill. `uncovered` counts the minions that may still run the job and that no request names.
fn warning(requests: &[CancelRow], uncovered: usize) -> Option<String> {
    let expires_at = requests.iter().map(|request| request.expires_at).reduce(f64::max)?;
    let users: BTreeSet<_> = requests.iter().map(|request| request.user_name.as_str()).collect();
    let users = Vec::from_iter(users).join(", ");
    let [mut killed, mut returned, mut gone, mut open] = [0_usize; 4];
    for request in requests {
        *match request.outcome {
            outcome if outcome.may_still_run() => &mut open,
            outcome if outcome.is_return() => &mut returned,
            _ if request.killed => &mut killed,
            _ => &mut gone,
        } += 1;
    }
    let minions = |count| if count == 1 { "1 minion".into() } else { format!("{count} minions") };
    let mut sentences = vec![match killed == requests.len() && uncovered == 0 {
        true => format!("Cancelled by {users}."),
        false => format!("{users} asked to cancel this job."),
    }];
    for (count, fate) in [
        (killed, "killed it, where it may have run in part."),
        (returned, "finished it before it could be killed."),
        (gone, "confirmed no kill, but will not run it any more."),
        (open, &format!("confirmed no kill, and can still run it. {}", trying(expires_at))),
        (uncovered, "can still run it, since the request does not cover every minion."),
    ] {
        sentences.extend((count > 0).then(|| format!("{} {fate}", minions(count))));
    }
    Some(sentences.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(outcome: &str, killed: bool, seconds_left: f64) -> CancelRow {
        CancelRow {
            minion: "web1".into(),
            master: None,
            user_name: "ann".into(),
            expires_at: store::now() + seconds_left,
            killed,
            outcome: outcome.parse().unwrap(),
        }
    }

    #[test]
    fn only_a_kill_on_every_minion_is_called_cancelled() {
        let killed = request("lost", true, 60.0);
        let alone = std::slice::from_ref(&killed);
        assert!(warning(alone, 0).unwrap().starts_with("Cancelled by ann."));
        let in_part = warning(alone, 2).unwrap();
        assert!(in_part.starts_with("ann asked") && in_part.contains("2 minions can still run it"));
        for (outcome, was_killed, fate) in [
            ("pending", false, "can still run it"),
            ("running", false, "can still run it"),
            ("unresponsive", false, "can still run it"),
            ("offline", false, "can still run it"),
            ("lost", false, "will not run it any more"),
            ("succeeded", false, "finished it before"),
            // The kill met a process that had just sent its return.
            ("failed", true, "finished it before"),
        ] {
            let told = warning(&[killed.clone(), request(outcome, was_killed, 60.0)], 0).unwrap();
            assert!(told.starts_with("ann asked to cancel this job. 1 minion killed it"), "{told}");
            assert!(told.contains(fate), "{told}");
        }
        assert_eq!(warning(&[], 0), None);
    }

    #[test]
    fn an_expired_request_says_that_the_job_can_still_run() {
        let told = remark(&request("offline", false, -1.0)).unwrap();
        assert!(told.contains("can still run it. The gateway stopped trying at"), "{told}");
        assert!(remark(&request("offline", false, 60.0)).unwrap().contains("goes on trying"));
        assert_eq!(remark(&request("succeeded", false, 60.0)), None);
    }
}
