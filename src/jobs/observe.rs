//! Feeds the bus to the jobs, and takes up those that someone else has started.

use std::sync::Arc;

use serde_json::{Value, json};

use super::follow::{Plan, let_the_bus_tell};
use super::{About, Job, Jobs, MinionResult, Outcome, probe};
use crate::call::{Jid, secrets};
use crate::salt::{Published, calls, markers};

/// Past this, jobs of others are left to be read from the job cache.
const MAX_LIVE: usize = 20_000;

impl Jobs {
    /// Called by the bus reader for every event, so no return is ever missed. Never waits.
    pub fn observe(self: &Arc<Self>, tag: &str, data: Value) {
        match tag.split('/').take(6).collect::<Vec<_>>()[..] {
            // The master wraps a minion's single event under its id. It passes a batch on as it is.
            ["salt", "job", jid, "new"] if data["jid"] == jid => self.announced(jid, &data),
            ["salt", "job", jid, "ret", minion]
                if data.get("return").is_some()
                    && (data["id"] == minion || data["resource_id"] == minion) =>
            {
                self.unanswered.lock().remove(minion);
                let minion = data["resource_id"].as_str().unwrap_or(minion).to_owned();
                self.returned(jid, &minion, MinionResult::returned(data), |answer| {
                    (!probe::is_probe(answer)).then(|| About::minion_job(answer))
                });
            }
            ["salt", "run" | "wheel", jid, step @ ("new" | "ret")]
                if data["jid"] == jid && !calls::is_echo(&data) =>
            {
                if step == "new" {
                    self.call_began(jid, &data)
                } else {
                    self.call_ended(jid, &data)
                }
            }
            ["salt", "minion", minion, "start"] => {
                self.unanswered.lock().remove(minion);
            }
            ["syndic", syndic, jid] if self.master.settings().order_masters => {
                self.silent_syndics.lock().remove(syndic);
                if let Some(job) = self.live(jid) {
                    job.expect_behind(syndic, Published::from_fields(&data).minions);
                }
            }
            _ => {}
        }
    }

    fn has_room(&self) -> bool {
        self.live.lock().len() < MAX_LIVE
    }

    fn announced(self: &Arc<Self>, jid: &str, data: &Value) {
        let forecast = Published::from_fields(data);
        if let Some(job) = self.live(jid).filter(|job| !job.is_done()) {
            return job.seen_published(self.minions_of(&forecast), forecast);
        }
        let Some(jid) = Jid::parse(jid).filter(|_| !probe::is_probe(data) && self.has_room())
        else {
            return;
        };
        let about = About::minion_job(data);
        let mut plan = Plan::new(
            &self.master.settings(),
            about.target(&self.master.settings().nodegroups),
            None,
            None,
        );
        plan.undecided = None;
        self.follow(self.listen(Job::new(jid, Some(about))), plan, forecast);
    }

    /// A return for a job that is not live is late, or comes from `salt-call` or a schedule.
    pub(super) fn returned(
        self: &Arc<Self>,
        jid: &str,
        minion: &str,
        result: MinionResult,
        about: impl FnOnce(&Value) -> Option<About>,
    ) {
        // Under the lock, so that the job cannot be put away between the look-up and the change.
        if let Some(job) = self.live.lock().get(jid) {
            return job.set(minion, result);
        }
        let Some((jid, about)) = Jid::parse(jid)
            .filter(|_| self.has_room())
            .zip(result.answer.as_deref().and_then(about))
        else {
            return;
        };
        let listening = self.listen(Job::in_passing(jid, about));
        listening.job.set(minion, result);
        listening.job.announce(Published::default(), &[]);
        let jobs = Arc::clone(self);
        tokio::spawn(async move {
            // The job may have begun while the gateway was away, and have other minions.
            let jid = &listening.job.jid;
            if let Err(error) = jobs.take_up(jid).await {
                tracing::warn!(%jid, %error, "the job of a return could not be taken up");
            }
            jobs.record(listening).await;
        });
    }

    pub(super) fn call_began(self: &Arc<Self>, jid: &str, record: &Value) {
        let Some((jid, about)) = Jid::parse(jid).zip(About::function(record)) else { return };
        let job = Job::new(jid, Some(about));
        let reason = "It has started on the master, and has not returned.";
        job.set(self.master.id(), MinionResult::silent(Outcome::Running, reason));
        // The bus and the call's own request may both get here, at the same time.
        let mut live = self.live.lock();
        if !live.contains_key(job.jid.as_str()) && live.len() < MAX_LIVE {
            let listening = self.listen_in(&mut live, job);
            drop(live);
            self.follow_call(listening);
        }
    }

    pub(super) fn call_ended(self: &Arc<Self>, jid: &str, record: &Value) {
        self.returned(jid, self.master.id(), call_result(record), |_| About::function(record));
    }

    /// Follows a runner or wheel call that the gateway has started, whatever the bus shows of it.
    /// `None` if it has already ended.
    pub async fn follow_own_call(
        self: &Arc<Self>,
        jid: &Jid,
        opening: &Value,
        ending: impl Future<Output = Result<Value, String>> + Send + 'static,
    ) -> Option<Arc<Job>> {
        if self.live(jid.as_str()).is_none()
            && matches!(self.store.job(jid.as_str()).await, Ok(None))
        {
            self.call_began(jid.as_str(), opening);
        }
        let job = self.live(jid.as_str())?;
        let (jobs, own) = (Arc::clone(self), Arc::clone(&job));
        tokio::spawn(async move {
            let result = tokio::select! {
                () = own.done() => return,
                ended = ending => ended.map_or_else(|cause| MinionResult::silent(Outcome::Lost, cause), |record| call_result(&record)),
            };
            let_the_bus_tell(&own).await;
            jobs.returned(own.jid.as_str(), jobs.master.id(), result, |_| None);
        });
        Some(job)
    }
}

/// The master's result in the record of a runner or wheel call.
pub(super) fn call_result(record: &Value) -> MinionResult {
    // Salt calls a function with the wrong arguments a success.
    let is_usage =
        record["return"].as_str().is_some_and(|text| text.starts_with(markers::WRONG_ARGUMENTS));
    let failed = record["success"] == false || is_usage;
    MinionResult::returned(
        json!({"return": record["return"], "retcode": record["retcode"].as_i64().unwrap_or(failed.into()), "success": !failed}),
    )
}

/// The same, from the job cache, where Salt stores generated keys and tokens too.
pub(super) fn stored_call_result(mut stored: Value) -> MinionResult {
    secrets::clean_function_record(&mut stored["return"]);
    call_result(&stored["return"])
}
