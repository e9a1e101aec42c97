//! Writes events to the journal in the background, so that subscribers never wait for it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::stored_form::RETURN_FIELDS;
use super::{Event, Events};
use crate::model::Map;
use crate::salt::TagKind;
use crate::store::EventRow;

const BATCH: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// Lets a burst gather into one write.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);
/// Marks a single state's result, which Salt also fires as progress and as an error.
const STATE_RESULT: &str = "\"__run_num__\":";

impl Events {
    /// Appends new events to the journal, in batches. Runs for ever.
    pub async fn keep_journal(self: Arc<Self>) {
        let mut next = self.next.subscribe();
        loop {
            let written = *self.written.borrow();
            if !next
                .wait_for(|next| *next > written)
                .await
                .is_ok_and(|next| *next - written >= BATCH as i64)
            {
                sleep(GATHER).await;
            }
            let rows = self.rows(&self.unwritten(written)).await;
            match self.journal.append(&rows).await {
                Ok(()) => {
                    let written = rows.last().map_or(written, |last| last.number + 1);
                    self.written.send_replace(written);
                    self.trim();
                }
                Err(error) => {
                    tracing::error!(%error, "events could not be written to the journal");
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn unwritten(&self, from: i64) -> Vec<Arc<Event>> {
        let ring = self.ring.lock();
        let lost = (from < ring.first).then(|| {
            Event::gap("the journal could not keep up with the bus")
                .into_stand_in(ring.first)
                .into()
        });
        let skip = usize::try_from(from - ring.first).unwrap_or(0);
        let mut bytes = 0;
        let batch = ring.events.iter().skip(skip).take(BATCH).take_while(|event| {
            let has_room = bytes < BATCH_BYTES;
            bytes += event.stored_json.as_ref().unwrap_or(&event.json).len();
            has_room
        });
        lost.into_iter().chain(batch.cloned()).collect()
    }

    /// Completes when every event so far is in the journal.
    pub async fn flushed(&self) {
        let next = *self.next.borrow();
        let _ = self.written.subscribe().wait_for(|written| *written >= next).await;
    }

    /// The journal rows for these events. Returns that the master does not store are left out.
    async fn rows(&self, events: &[Arc<Event>]) -> Vec<EventRow> {
        let runner_returns = self.master.settings().runner_returns;
        let uncached = self.jids_without_stored_returns(events).await;
        let rows = events.iter().map(|event| {
            let jid = event.source_jid.as_deref().unwrap_or_default();
            let is_of_runner = || event.tag.is_of_runner() || self.calls.lock().is_runner(jid);
            let is_unstored = !jid.is_empty()
                && ((!runner_returns && is_of_runner())
                    || (uncached.contains(jid) && may_hold_return(event)));
            if is_unstored || *event.tag.kind() == TagKind::ScheduleReturn {
                without_returns(event.to_row())
            } else {
                event.to_row()
            }
        });
        rows.collect()
    }

    async fn jids_without_stored_returns(&self, events: &[Arc<Event>]) -> HashSet<String> {
        let returns = events.iter().filter(|event| may_hold_return(event));
        let jids: HashSet<String> =
            returns.filter_map(|event| event.source_jid.as_deref()).map(String::from).collect();
        if jids.is_empty() {
            return jids;
        }
        let asked = jids.clone();
        let checking = self.master.files(move |files| {
            asked.into_iter().filter(|jid| !files.keeps_returns(jid)).collect()
        });
        // When in doubt, a return is left out.
        checking.await.unwrap_or(jids)
    }
}

fn may_hold_return(event: &Event) -> bool {
    event.tag.may_be_return() || event.json.contains(STATE_RESULT)
}

/// Removes the return fields. They are not marked as withheld, since nothing could restore them, so
/// a replay reports no gap.
fn without_returns(row: EventRow) -> EventRow {
    let mut event = Event::from_row(row);
    let mut data = event.data();
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|name, _| !RETURN_FIELDS.contains(&name.as_str()));
    }
    event.withheld.retain(|name| data.get(name).is_some());
    event.store_as(&data, &Map::new(), None);
    event.to_row()
}
