//! A large return is on disk once. The journal has its digest, and a replay reads it from the history.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Event, Events};
use crate::background;
use crate::compression::{self, SHORTEST_COMPRESSED};
use crate::large::{self, json_of};
use crate::model::Jid;
use crate::salt::{TagKind, returns};
use crate::store::DigestLookup;

/// Fewer than SQLite has readers, so that many streams that catch up leave some for requests.
pub(super) const CONCURRENT_READS: usize = 2;
/// How long after its event a return may still be on its way into the history.
const SAVE_WAIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

/// The digest of the event's return, if the history would store it with one.
pub(super) fn digest_if_large(event: &Event, data: &Value) -> Option<i64> {
    let json = (event.json.len() >= SHORTEST_COMPRESSED).then(|| json_of(&data["return"]))?;
    (json.len() >= SHORTEST_COMPRESSED).then(|| compression::digest(&json))
}

impl Events {
    /// The event with its return. `None` if neither the history nor the job cache has that very one.
    pub(super) async fn with_return(
        self: &Arc<Self>,
        event: Arc<Event>,
        digest: i64,
    ) -> Option<Event> {
        let events = Arc::clone(self);
        // In a task, so that a stream which is not being read holds no turn and no connection.
        let restoring = background::spawn(async move {
            let data = event.data();
            let json = events.find_return(&event, &data, digest).await?;
            Some(large::work_on(json.len(), || event.with_return_json(&data, &json)))
        });
        AbortOnDropHandle::new(restoring).await.ok()?
    }

    async fn find_return(&self, event: &Event, data: &Value, digest: i64) -> Option<String> {
        let jid = Jid::parse(event.source_jid.as_deref()?)?;
        let minion = match event.tag.kind() {
            TagKind::JobReturn { minion, .. } => {
                Some(data["resource_id"].as_str().unwrap_or(minion))
            }
            _ => None,
        };
        let age = Duration::try_from_secs_f64(crate::store::now() - event.at);
        let deadline = Instant::now() + SAVE_WAIT.saturating_sub(age.unwrap_or(SAVE_WAIT));
        loop {
            let turn = self.return_reads.acquire().await;
            let stored = self.store.return_by_digest(jid.as_str(), minion, digest).await;
            if let Ok(DigestLookup::Found(json)) = stored {
                return Some(json);
            }
            let cached = self.cached_return(&jid, minion, &data["fun"], digest).await;
            if cached.is_some()
                || matches!(stored, Ok(DigestLookup::NotKept))
                || Instant::now() >= deadline
            {
                return cached;
            }
            drop(turn);
            sleep(POLL).await;
        }
    }

    async fn cached_return(
        &self,
        jid: &Jid,
        minion: Option<&str>,
        fun: &Value,
        digest: i64,
    ) -> Option<String> {
        // An external cache takes a Python worker for each read.
        if self.master.is_job_cache_external() || self.is_data_deleted(jid).await {
            return None;
        }
        let mut stored = match minion {
            Some(minion) => {
                let found = self.master.cached_returns_of(jid, vec![minion.into()]).await;
                found.ok()?.swap_remove(minion)?
            }
            None => self.master.cached_job(jid, fun).await.ok()??,
        };
        let value = stored.get_mut("return")?;
        let if_same =
            |value: &Value| Some(json_of(value)).filter(|it| compression::digest(it) == digest);
        if_same(value).or_else(|| {
            returns::remove_additions(value);
            if_same(value)
        })
    }

    /// While the store is down, only the deletions that this gateway has heard of count.
    async fn is_data_deleted(&self, jid: &Jid) -> bool {
        let is_known = self.deleted.lock().all.contains(jid.as_str());
        is_known || matches!(self.store.job(jid.as_str()).await, Ok(Some(job)) if job.data_deleted)
    }
}
