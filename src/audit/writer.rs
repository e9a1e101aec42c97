//! The one task that writes audit records, many to a statement.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::config::LiveConfig;
use crate::metrics::METRICS;
use crate::salt::files::disk;
use crate::store::{AuditRow, Store};

const BATCH: usize = 256;
const FEW_ROWS: usize = 8;
/// How long a note waits for others to batch with, and the delay before a retry.
const LINGER: Duration = Duration::from_millis(500);
/// The most notes that are held in memory while the database is down.
const MOST_HELD: usize = 8192;

/// A message to the writer. It reports a failure by dropping the sender.
pub(super) enum Message {
    Change(AuditRow, oneshot::Sender<()>),
    Note(AuditRow),
    Flush(oneshot::Sender<()>),
}

#[derive(Default)]
struct Batch {
    changes: Vec<AuditRow>,
    notes: Vec<AuditRow>,
    changers: Vec<oneshot::Sender<()>>,
    flushers: Vec<oneshot::Sender<()>>,
}

impl Batch {
    fn add(&mut self, message: Message) {
        match message {
            // Its caller has given up, and has not made the change.
            Message::Change(_, waiter) if waiter.is_closed() => {}
            Message::Change(row, waiter) => {
                self.changes.push(row);
                self.changers.push(waiter);
            }
            Message::Note(row) => self.notes.push(row),
            Message::Flush(waiter) => self.flushers.push(waiter),
        }
    }

    fn is_awaited(&self) -> bool {
        !(self.changers.is_empty() && self.flushers.is_empty())
    }
}

pub(super) async fn run(config: LiveConfig, store: Store, mut messages: mpsc::Receiver<Message>) {
    let mut held = Vec::new();
    loop {
        let mut batch = Batch::default();
        if held.is_empty() {
            let Some(first) = messages.recv().await else { return };
            batch.add(first);
        }
        let until = Instant::now() + LINGER;
        while batch.changes.len() + batch.notes.len() < BATCH {
            let time_limit = if batch.is_awaited() { Instant::now() } else { until };
            match messages.try_recv() {
                Ok(message) => batch.add(message),
                Err(_) if time_limit <= Instant::now() => break,
                Err(_) => match timeout_at(time_limit, messages.recv()).await {
                    Ok(Some(message)) => batch.add(message),
                    Ok(None) => return,
                    Err(_) => break,
                },
            }
        }
        write(&config, &store, batch, &mut held).await;
    }
}

async fn write(config: &LiveConfig, store: &Store, mut batch: Batch, held: &mut Vec<AuditRow>) {
    if let Some(path) = config.get().own.audit.file.clone() {
        let rows = batch.notes.iter().chain(&batch.changes);
        let lines: String = rows.flat_map(|row| [&row.json, "\n"]).collect();
        // Opened each time, so that it can be rotated by renaming it.
        let appending = tokio::task::spawn_blocking(move || {
            disk::open_to_append(&path, 0o600)?.write_all(lines.as_bytes())
        });
        if let Err(error) = appending.await.map_err(Into::into).flatten() {
            tracing::error!(%error, "`audit_file` cannot be written, so changes are refused");
            batch.changes.clear();
            batch.changers.clear();
        }
    }
    held.append(&mut batch.notes);
    let mut notes = held.len();
    held.append(&mut batch.changes);
    let mut failure = None;
    while !held.is_empty() && failure.is_none() {
        let mut ids = HashSet::new();
        let count = held.iter().take(BATCH).take_while(|row| ids.insert(&row.id)).count();
        // Each number of rows is a statement of its own, which the connection keeps prepared. A
        // hundred long ones take tens of megabytes.
        let count = if count > FEW_ROWS { 1 << count.ilog2() } else { count };
        match store.add_audit_rows(&held[..count]).await {
            Ok(()) => {
                held.drain(..count);
                notes = notes.saturating_sub(count);
            }
            Err(error) => failure = Some(error),
        }
    }
    // This sync also makes durable the jid and the idempotency key that a change has claimed.
    if failure.is_none() && !batch.changers.is_empty() {
        failure = store.sync().await.err();
    }
    let Some(error) = failure else {
        for waiter in batch.changers.into_iter().chain(batch.flushers) {
            let _ = waiter.send(());
        }
        return;
    };
    tracing::error!(%error, "the audit trail cannot be written, so changes are refused");
    METRICS.audit_dropped.inc_by(notes.saturating_sub(MOST_HELD) as u64);
    held.truncate(notes.min(MOST_HELD));
}
