//! Passes bus events to the jobs, and starts following jobs that others have published.

use std::sync::Arc;

use serde_json::Value;

use super::follow::Plan;
use super::probe;
use crate::background;
use crate::jobs::overload::Overload;
use crate::jobs::{Job, JobError, Jobs, MinionResult};
use crate::model::{Jid, JobSpec};
use crate::salt::files::calls;
use crate::salt::{BusEvent, CallStep, JobStep, Published, TagKind, returns};

/// Past this or a user's share of it, our own jobs are refused, and those of others are left to be
/// read from the job cache.
pub(in crate::jobs) const MAX_LIVE: usize = 20_000;
/// A schedule gives each minion's run a jid of its own, and thousands come at once. Few of them may
/// queue for `resume_lock`, so that a request for a job does not wait behind them all.
pub(in crate::jobs) const CONCURRENT_STRAY_IMPORTS: usize = 2;

fn is_return_of(minion: &str, data: &Value) -> bool {
    data.get("return").is_some() && (data["id"] == minion || data["resource_id"] == minion)
}

impl Jobs {
    /// Whether the history is expected to get this event's return, so that the journal need not copy
    /// it. A secret return, or one that the master does not store, stays out of both anyway.
    pub fn expects_to_store(&self, event: &BusEvent) -> bool {
        let BusEvent { tag, data } = event;
        let (jid, minion) = match tag.kind() {
            TagKind::JobReturn { jid, minion } if is_return_of(minion, data) => {
                (jid, data["resource_id"].as_str().unwrap_or(minion))
            }
            TagKind::Call { jid, step: CallStep::Return, .. }
                if data["jid"] == *jid && !calls::is_echo(data) =>
            {
                (jid, self.master.id())
            }
            _ => return false,
        };
        // The history keeps a minion's first return, and what the job cache has of one that was cut.
        let is_first = |job: Arc<Job>| {
            job.spec.is_some() && job.result(minion).is_none_or(|it| !it.outcome.is_return())
        };
        Jid::parse(jid).is_some()
            && !probe::is_probe(data)
            && !returns::is_queue_notice(&data["return"])
            && !returns::is_trimmed(&data["return"])
            && self.live(jid).is_none_or(is_first)
    }

    /// Called by the bus reader for every event, so no return is ever missed. Never waits.
    pub fn observe(self: &Arc<Self>, event: BusEvent) {
        let BusEvent { tag, data } = event;
        if self.store.is_shared() {
            self.note_heard(&tag, &data);
        }
        match tag.kind() {
            // Check that the data agrees with the tag, since minions can fire events too. The
            // master wraps a minion's single event under its id, but passes a batch on unchanged.
            TagKind::JobNew { jid } if data["jid"] == *jid => self.announced(jid, &data),
            TagKind::JobReturn { jid, minion } if is_return_of(minion, &data) => {
                self.unanswered.lock().remove(minion);
                let minion = data["resource_id"].as_str().unwrap_or(minion).to_owned();
                self.kills.observe(&minion, &data);
                self.end_progress(jid, &minion);
                self.heard_return(jid, &minion, data);
            }
            TagKind::JobStep { jid, minion, step: JobStep::Progress } => {
                self.heard_state(jid, minion, &data)
            }
            TagKind::Call { jid, step, .. } if *step != CallStep::Other && data["jid"] == *jid => {
                self.call_event(jid, *step, data)
            }
            TagKind::Call { jid, .. } if tag.may_be_step_arguments() => self.heard_step(jid, &data),
            TagKind::MinionStart { minion } => {
                self.kills.observe(minion, &Value::Null);
                self.unanswered.lock().remove(minion);
            }
            TagKind::Syndic if self.master.settings().order_masters => self.relayed(&tag, &data),
            _ => {}
        }
    }

    /// Whether one more job can be live. If not, it is noted as deferred.
    fn admits_job(&self) -> bool {
        let has_room = self.live.lock().len() < MAX_LIVE;
        if !has_room {
            self.defer(Overload::LiveJobs);
        }
        has_room
    }

    fn announced(self: &Arc<Self>, jid: &str, data: &Value) {
        let forecast = Published::from_fields(data);
        if let Some(job) = self.live(jid).filter(|job| !job.is_done()) {
            return job.seen_published(self.minions_of(&forecast), forecast);
        }
        let Some(jid) = Jid::parse(jid).filter(|_| !probe::is_probe(data) && self.admits_job())
        else {
            return;
        };
        let spec = JobSpec::minion_job(data);
        self.guesses.lock().saw_job(&jid, &spec);
        let Ok(place) = self.place_for(&spec.user) else { return self.defer(Overload::LiveJobs) };
        let mut plan = Plan::new(
            &self.master.settings(),
            spec.target(&self.master.settings().nodegroups),
            None,
            None,
        );
        plan.undecided = None;
        self.follow(self.listen(Job::new(jid, Some(spec))).holding(place), plan, forecast);
    }

    /// Records a minion's result. If the job is not live, the return is late or comes from
    /// `salt-call` or a schedule, and `spec` describes the job from the return's other fields.
    pub(in crate::jobs) fn returned(
        self: &Arc<Self>,
        jid: &str,
        minion: &str,
        result: MinionResult,
        spec: impl FnOnce(&Value) -> Option<JobSpec>,
    ) {
        // Hold the lock, so that the job cannot leave `live` between the lookup and the change.
        if let Some(job) = self.live.lock().get(jid) {
            return job.set(minion, result);
        }
        let Some((jid, spec)) = Jid::parse(jid)
            .filter(|_| self.admits_job())
            .zip(result.answer.as_ref().and_then(|answer| spec(&answer.fields())))
        else {
            return;
        };
        self.save_stray_result(jid, spec, minion, result);
    }

    /// Gives a minion of a job in the history this result, and waits until it is stored.
    pub(in crate::jobs) async fn settle(
        self: &Arc<Self>,
        jid: &Jid,
        minion: &str,
        result: MinionResult,
    ) -> Result<(), JobError> {
        let live = {
            // Hold the lock, so that the job cannot leave `live` before the change.
            let live = self.live.lock();
            live.get(jid.as_str()).cloned().inspect(|job| job.set(minion, result.clone()))
        };
        let job = match live {
            Some(job) => job,
            None => {
                let Some(row) = self.store.job(jid.as_str()).await? else { return Ok(()) };
                self.save_stray_result(jid.clone(), row.spec()?, minion, result)
            }
        };
        job.saved().await;
        Ok(())
    }

    fn save_stray_result(
        self: &Arc<Self>,
        jid: Jid,
        spec: JobSpec,
        minion: &str,
        result: MinionResult,
    ) -> Arc<Job> {
        let mut live = self.live.lock();
        if let Some(job) = live.get(jid.as_str()) {
            job.set(minion, result);
            return Arc::clone(job);
        }
        let listening = self.listen_in(&mut live, Job::for_stray_return(jid, spec));
        let job = Arc::clone(&listening.job);
        job.set(minion, result);
        job.set_forecast(Published::default(), &[]);
        drop(live);
        let jobs = Arc::clone(self);
        background::spawn(async move {
            // The job may have begun while the gateway was away, and have other minions.
            let jid = &listening.job.jid;
            let turn = jobs.stray_imports.acquire().await;
            if let Err(error) = jobs.resume_if_local(jid).await {
                tracing::warn!(%jid, %error, "the job of a return could not be resumed");
            }
            jobs.warn_if_only_returns_tell(&listening.job).await;
            drop(turn);
            jobs.record(listening).await;
        });
        job
    }
}
