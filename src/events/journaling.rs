//! Writes the events to the journal, behind the subscribers and never in their way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Event, Events};
use crate::call::Jid;
use crate::salt::Master;
use crate::store::EventRow;

const BATCH: usize = 1000;
/// Lets a burst gather into one write.
const GATHER: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);
/// Marks a single state's result, which Salt also fires as progress and as an error.
const STATE_RESULT: &str = "\"__run_num__\":";
/// The fields that hold a return, or a part of one.
const ANSWERS: [&str; 5] = ["return", "ret", "data", "changes", "comment"];

impl Events {
    /// Runs for ever.
    pub async fn keep_journal(self: Arc<Self>, master: Arc<Master>) {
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
            let rows = stored_forms(&self.unwritten(written), &master);
            match self.journal.append(&rows).await {
                Ok(()) => {
                    let written = rows.last().map_or(written, |last| last.number + 1);
                    self.written.send_replace(written);
                    self.ring.lock().trim(written);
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
            Event::gap("the journal could not keep up with the bus").before(ring.first).into()
        });
        let skip = usize::try_from(from - ring.first).unwrap_or(0);
        lost.into_iter().chain(ring.events.iter().skip(skip).take(BATCH).cloned()).collect()
    }

    /// Completes when every event so far is in the journal.
    pub async fn flushed(&self) {
        let next = *self.next.borrow();
        let _ = self.written.subscribe().wait_for(|written| *written >= next).await;
    }
}

/// Without what minions answered, for a job whose returns the master does not store.
fn stored_forms(events: &[Arc<Event>], master: &Master) -> Vec<EventRow> {
    let mut kept = HashMap::new();
    let mut keeps = |jid| *kept.entry(jid).or_insert_with(|| master.job_cache.keeps_returns(jid));
    let rows = events.iter().map(|event| {
        let mut parts = event.tag.split('/');
        let is_return = event.jid().is_some() && parts.clone().nth(3) == Some("ret");
        let mut jid = || event.jid().or_else(|| parts.find(|part| Jid::parse(part).is_some()));
        if !(is_return || event.json.contains(STATE_RESULT)) || keeps(jid().unwrap_or_default()) {
            return event.to_row();
        }
        let mut data = event.data();
        if let Some(fields) = data.as_object_mut() {
            fields.retain(|name, _| !ANSWERS.contains(&name.as_str()));
        }
        event.with_data(&data).to_row()
    });
    rows.collect()
}
