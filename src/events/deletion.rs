//! Takes a job's arguments and returns out of its events, in memory and in the journal.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::{Event, Events, OWN_TAGS};
use crate::model::Map;
use crate::model::secrets::masked_whole;
use crate::store::StoreError;

/// Set in an event whose job's data has been deleted.
const DELETED_FIELD: &str = "data_deleted";
/// The fields that survive a deletion. It is an allowlist, so that fields Salt adds later are
/// removed.
const KEPT_FIELDS: [&str; 16] = [
    "jid",
    "fun",
    "user",
    "_stamp",
    "id",
    "resource_id",
    "success",
    "retcode",
    "result",
    "cmd",
    "out",
    "tgt",
    "tgt_type",
    "minions",
    "missing",
    "schedule",
];
const FLUSH_WAIT: Duration = Duration::from_secs(10);

/// The jobs whose data has been deleted.
#[derive(Default)]
pub(super) struct DeletedJobs {
    /// Every such job. The data is removed from its later events too.
    pub all: HashSet<String>,
    /// The jobs whose data is known to be gone from the journal.
    erased: HashSet<String>,
}

/// The event without its job's arguments and returns. `None` if there is nothing to remove.
pub(super) fn without_job_data(event: &Event) -> Option<Event> {
    let data = event.data();
    if event.tag.starts_with(OWN_TAGS) || data[DELETED_FIELD] == true {
        return None;
    }
    let kept = data.as_object().into_iter().flatten().filter_map(|(name, value)| {
        let value = match name.as_str() {
            "arg" | "fun_args" => masked_whole(&data["fun"], value),
            name if KEPT_FIELDS.contains(&name) => value.clone(),
            _ => return None,
        };
        Some((name.clone(), value))
    });
    let kept: Map = kept.chain([(DELETED_FIELD.into(), true.into())]).collect();
    Some(event.replaced_by(&Value::from(kept)))
}

impl Events {
    pub async fn delete_job_data(&self, jids: &[String]) -> Result<(), StoreError> {
        self.deleted.lock().all.extend(jids.iter().cloned());
        let wanted: HashSet<_> = jids.iter().collect();
        let in_memory: Vec<_> = (self.ring.lock().events.iter())
            .filter(|event| event.source_jid.as_ref().is_some_and(|jid| wanted.contains(jid)))
            .cloned()
            .collect();
        for jid in jids {
            self.calls.lock().forget(jid);
            self.secrets.lock().forget(jid);
            self.progress.delete_job_data(jid);
        }
        for event in in_memory {
            if let Some(mut bare) = without_job_data(&event) {
                self.complete(&mut bare);
                self.ring.lock().replace(bare);
            }
            tokio::task::consume_budget().await;
        }
        // Flush first: the journal's task may still be writing the unedited events.
        timeout(FLUSH_WAIT, self.flushed()).await?;
        let rewriting = self.store.rewrite_events(Some(jids), |row| {
            without_job_data(&Event::from_row(row)).map(|bare| bare.to_row())
        });
        rewriting.await?;
        self.deleted.lock().erased.extend(jids.iter().cloned());
        Ok(())
    }

    /// Carries out the deletions that other gateways began, or that a shutdown interrupted.
    pub async fn follow_deletions(&self) -> Result<(), StoreError> {
        let known = self.deleted.lock().erased.clone();
        let stored: HashSet<_> = self.store.jobs_with_deleted_data().await?.into_iter().collect();
        for swept in known.difference(&stored) {
            let mut deleted = self.deleted.lock();
            deleted.all.remove(swept);
            deleted.erased.remove(swept);
        }
        let new: Vec<_> = stored.difference(&known).cloned().collect();
        if new.is_empty() { Ok(()) } else { self.delete_job_data(&new).await }
    }
}
