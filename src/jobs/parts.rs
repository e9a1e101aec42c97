//! What the tracker does for a job on several masters, besides following its own part.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::tracker::probe::Question;
use super::{DoneEventData, JobError, Jobs, MinionResult};
use crate::events::done_tag;
use crate::model::{Jid, JobPart, JobSpec, MasterName, Outcome, Owner, Target};
use crate::salt::{Tag, TagKind};
use crate::store::{self, StoreError};

/// For how many minions the time of their last sign of life is kept.
pub(super) const MOST_HEARD: usize = 100_000;
const PROBE_WAIT: Duration = Duration::from_secs(5);
/// How long, and at the least how often, a gateway looks for the end of the other masters' parts.
const OTHER_PARTS_WAIT: Duration = Duration::from_secs(86_400);
const OTHER_PARTS_POLL: Duration = Duration::from_secs(30);

impl Jobs {
    /// A new jid, recorded as the owner's.
    pub async fn claim_new_jid(&self, owner: &Owner) -> Result<Jid, StoreError> {
        loop {
            let jid = Jid::generate();
            if self.claim_jid(&jid, owner).await? {
                return Ok(jid);
            }
        }
    }

    /// Stores a job before any master has its part. `keyless` are listed ids that none of them has.
    pub async fn add_with_parts(
        &self,
        jid: &Jid,
        spec: &JobSpec,
        parts: &[JobPart],
        keyless: &[String],
        time_limit: Duration,
    ) -> Result<(), StoreError> {
        let row = spec.masked(&self.master.config().own.masks).0.to_row(jid);
        let result = |id: &str| MinionResult::keyless(self.registry.other_home_of(id).as_deref());
        let keyless = keyless.iter().map(|id| result(id).to_row(id, false)).collect();
        self.store.add_job_with_parts(&row, parts, time_limit.as_secs_f64(), keyless).await
    }

    /// Masks what this master's settings call secret, and those of the first gateway did not.
    pub async fn mask_stored_call(&self, jid: &Jid) -> Result<(), StoreError> {
        let Some(row) = self.store.job(jid.as_str()).await? else { return Ok(()) };
        let stored = row.spec()?;
        let (masked, _) = stored.masked(&self.master.config().own.masks);
        if masked.call != stored.call {
            self.store.replace_call(jid.as_str(), &masked.call.to_json()).await?;
        }
        Ok(())
    }

    /// Undoes [`Self::claim_new_jid`] and [`Self::add_with_parts`] for a job that was not sent.
    pub async fn remove_unsent(&self, jid: &Jid) {
        match self.store.remove_unsent_job(jid.as_str()).await {
            Ok(()) => self.owners.release(jid).await,
            Err(error) => {
                tracing::warn!(%jid, %error, "a job that was not sent stays in the history")
            }
        }
    }

    /// Emits the job's `done` event once the other masters' parts have ended too.
    pub(super) async fn announce_end_of_all_parts(self: Arc<Self>, jid: Jid) {
        let _ = timeout(OTHER_PARTS_WAIT, self.until_stored_as_done(&jid, OTHER_PARTS_POLL)).await;
        let announcing = async {
            let Some(row) = self.store.job(jid.as_str()).await?.filter(|row| row.done) else {
                return Ok(());
            };
            let cancel = self.store.cancel_requests(&row.jid).await?;
            let mut warnings = Vec::from_iter(self.cancel_warning(&jid, &cancel).await?);
            warnings.extend(row.warnings());
            let counts = self.store.counts(&row.jid).await?;
            let data = DoneEventData { jid: row.jid, counts, warnings };
            self.events.announce(&done_tag(&jid), &json!(data), None);
            Ok::<_, StoreError>(())
        };
        if let Err(error) = announcing.await {
            tracing::warn!(%jid, %error, "the end of a job on several masters is not announced");
        }
    }

    /// Ends the jobs of masters that have been forgotten, which no gateway follows.
    pub async fn end_abandoned_jobs(&self, older_than: Duration) -> Result<(), StoreError> {
        if !self.store.is_shared() || !self.registry.is_registered() {
            return Ok(());
        }
        let before = store::now() - older_than.as_secs_f64();
        for (jid, master) in self.store.abandoned_jobs(before).await? {
            let store = self.store.clone().for_master(MasterName::new(&master));
            let Some(mut row) = store.own_job(&jid).await? else { continue };
            if !row.has_parts && self.live(&jid).is_some() {
                continue;
            }
            let warning =
                format!("The master {master} was forgotten before the job had ended there.");
            let reason = format!("{warning} The job may have run.");
            let silent = MinionResult::without_return(Outcome::Unresponsive, reason);
            let open =
                store.own_outcomes(&jid).await?.into_iter().filter(|it| it.outcome.is_open());
            let results: Vec<_> = open.map(|it| silent.to_row(&it.minion, false)).collect();
            row.warnings_json = json!([row.warnings(), vec![warning]].concat()).to_string();
            row.done = true;
            store.save_job(&row, true, &results).await?;
        }
        Ok(())
    }

    /// Notes the minion of an event that shows it connected to this master.
    pub(super) fn note_heard(&self, tag: &Tag, data: &Value) {
        let minion = match tag.kind() {
            // A schedule's return, which has a target, goes to any of the minion's masters.
            TagKind::JobReturn { minion, .. } if data.get("tgt").is_none() => Some(minion.as_str()),
            TagKind::MinionStart { minion } => Some(minion.as_str()),
            TagKind::Auth if data["act"] == "accept" => data["id"].as_str(),
            _ => None,
        };
        if let Some(minion) = minion {
            let mut last_heard = self.last_heard.lock();
            // `remember` keeps a key's first value.
            match last_heard.get_mut(minion) {
                Some(heard) => *heard = Instant::now(),
                None => last_heard.remember(minion, Instant::now(), 1),
            }
        }
    }

    /// How long ago the minion last signed in or answered here. Known only on a shared database.
    pub fn heard_ago(&self, minion: &str) -> Option<Duration> {
        self.last_heard.lock().get(minion).map(Instant::elapsed)
    }

    /// Has these minions say something, which [`Self::heard_ago`] then shows.
    pub async fn ask_for_sign_of_life(self: &Arc<Self>, ids: Vec<String>) -> Result<(), JobError> {
        let question = Question::IsRunning(Jid::generate());
        let probe = self.send_probe(&Target::list(ids), question, PROBE_WAIT).await;
        probe.map(drop).map_err(JobError::Master)
    }
}
