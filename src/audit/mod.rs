//! Who did what, and the verdict.
//!
//! It is below `auth` and `policy`, so that the one place which makes a refusal also records it.

mod excerpt;
mod record;
mod search;
mod writer;

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
pub(crate) use record::{Action, ActionName, AuditRecord, Entry, Verdict};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use writer::Message;

use crate::background::Supervisor;
use crate::config::LiveConfig;
use crate::metrics::METRICS;
use crate::model::{Jid, Origin, Page};
use crate::recent::Recent;
use crate::store::{AuditFilter, AuditJson, AuditRow, Store, StoreError};

const QUEUE: usize = 8192;
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_RECORD_EVERY: Duration = Duration::from_secs(600);
const POLL_KEY_BYTES: usize = 1 << 20;

pub(crate) struct Audit {
    config: LiveConfig,
    store: Store,
    queue: mpsc::Sender<Message>,
    /// When each repeated read was last recorded.
    polls: Mutex<Recent<Instant>>,
}

impl Audit {
    /// Starts the writer task, which ends when this value is dropped.
    pub fn new(config: LiveConfig, store: Store, supervisor: &Supervisor) -> Self {
        let (queue, messages) = mpsc::channel(QUEUE);
        supervisor
            .spawn_finite("audit writer", writer::run(config.clone(), store.clone(), messages));
        Self { config, store, queue, polls: Recent::new(POLL_KEY_BYTES).into() }
    }

    /// Records a change that is about to be made. After an error, it must not be made.
    pub async fn record(&self, entry: Entry) -> Result<(), StoreError> {
        let origin = entry.origin().clone();
        let row = entry.into_row(&self.config.get().own.masks);
        let record = row.json.clone();
        self.wait_for(|written| Message::Change(row, written)).await?;
        origin.note_change(record);
        Ok(())
    }

    /// Queues the record of something that changes nothing. It is written later, in a batch.
    pub fn note(&self, entry: Entry) {
        let own = &self.config.get().own;
        if own.audit.with_reads || !entry.is_read() {
            self.note_row(entry.into_row(&own.masks));
        }
    }

    /// Like [`Self::note`], for a read that a page repeats every few seconds. Recording each would
    /// push all other reads out of the trail. `key` tells the caller and the read from others.
    pub fn note_poll(&self, key: &str, entry: Entry) {
        let mut polls = self.polls.lock();
        match polls.get_mut(key) {
            Some(last) if last.elapsed() < POLL_RECORD_EVERY => return,
            Some(last) => *last = Instant::now(),
            None => polls.remember(key, Instant::now(), key.len()),
        }
        drop(polls);
        self.note(entry);
    }

    /// Turns the record of a request's only change into a refusal, and returns whether it did.
    /// Without `with_calls`, a call's record is left alone, since the call may have run.
    pub fn overrule(&self, request: &Origin, reason: &str, with_calls: bool) -> bool {
        let record = request.only_change().and_then(|json| serde_json::from_str(&json).ok());
        let Some(record) = record.filter(|record: &AuditRecord| with_calls || !record.is_call())
        else {
            return false;
        };
        self.note_row(record.into_refusal(&self.config.get().own.masks, reason));
        true
    }

    /// Masks the stored records by the masks in force, and counts those that this changed.
    pub async fn mask_again(&self) -> Result<u64, StoreError> {
        let config = self.config.get();
        let rewriting = self.store.rewrite_audit_rows(|stored| {
            let mut record: AuditRecord =
                crate::json::parse(stored).and_then(serde_json::from_value).ok()?;
            let before = serde_json::to_string(&record).ok()?;
            record.mask(&config.own.masks);
            serde_json::to_string(&record).ok().filter(|masked| *masked != before)
        });
        rewriting.await
    }

    fn note_row(&self, row: AuditRow) {
        if self.queue.try_send(Message::Note(row)).is_err() {
            METRICS.audit_dropped.inc();
        }
    }

    /// Completes when all that was noted before is written.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.wait_for(Message::Flush).await
    }

    async fn wait_for(
        &self,
        message: impl FnOnce(oneshot::Sender<()>) -> Message,
    ) -> Result<(), StoreError> {
        let (written, receipt) = oneshot::channel();
        let writing = async {
            self.queue.send(message(written)).await.ok()?;
            receipt.await.ok()
        };
        timeout(WRITE_TIMEOUT, writing).await.ok().flatten().ok_or(StoreError::Audit)
    }

    /// Newest first.
    pub async fn list(
        &self,
        filter: &AuditFilter,
        (since, until): (Option<Timestamp>, Option<Timestamp>),
        before: Option<String>,
        limit: usize,
    ) -> Result<Page<AuditRecord>, StoreError> {
        self.flush().await?;
        let id_at = |time| Jid::at(time).to_string();
        let from = since.map(id_at);
        let before = before.into_iter().chain(until.map(id_at)).min();
        let is_wanted = |record: &str| search::concerns(record, filter);
        let rows = self.store.audit_rows(filter, from.as_deref(), before, limit + 1, is_wanted);
        let Page { items, next } = Page::cut(rows.await?, limit, |row| &row.id);
        let read = |row: &AuditJson| {
            serde_json::from_str(&row.json).map_err(|error| sqlx::Error::Decode(error.into()))
        };
        Ok(Page { items: items.iter().map(read).collect::<Result<_, _>>()?, next })
    }
}
