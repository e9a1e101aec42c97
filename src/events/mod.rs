//! One reader of the bus, and many subscribers who each hold a cursor.
//!
//! The newest events are in memory. The journal has the older ones, for those who fall behind.
//! Progress is in neither: see `progress`.

mod deletion;
mod event;
mod journaling;
mod owners;
mod progress;
mod recent_calls;
mod returns;
mod stored_form;
mod subscription;
mod visibility;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use deletion::DeletedJobs;
pub(crate) use event::{Event, GAP_TAG, OWN_TAGS};
use jiff::Timestamp;
pub(crate) use owners::OwnerLookup;
use parking_lot::Mutex;
pub(crate) use progress::ProgressEventData;
use progress::ProgressFeed;
use recent_calls::RecentCalls;
use serde_json::Value;
use stored_form::SecretFilter;
pub(crate) use stored_form::forget_secrets;
pub(crate) use subscription::{Subscription, done_tag};
use tokio::sync::{Semaphore, watch};

use crate::masking::without_task_secrets;
use crate::metrics::METRICS;
use crate::model::{Jid, Owner, cursor, secrets};
use crate::policy::{JobCall, Topic};
use crate::salt::{BusEvent, Master, Tag};
use crate::store::{Journal, Store, StoreError};

/// Events and bytes that stay in memory once they are in the journal.
const KEPT: (usize, usize) = (2048, 4 << 20);
/// Events and bytes that stay in memory while not yet in the journal. Past this, the oldest are
/// lost and leave a gap.
const KEPT_UNWRITTEN: (usize, usize) = (131_072, 64 << 20);
/// Events and bytes that stay in memory for `FRESH`, while there are `MANY_SUBSCRIBERS`. A burst
/// leaves them all behind, and each would otherwise read and parse it from the journal by itself.
const KEPT_FRESH: (usize, usize) = (32_768, 8 << 20);
const FRESH: Duration = Duration::from_secs(15);
const MANY_SUBSCRIBERS: usize = 8;

const LAG_SAMPLE: u64 = 64;

/// How long ago the event was fired. Salt stamps it in UTC, mostly without saying so.
fn lag(data: &Value) -> Option<f64> {
    let stamp: jiff::civil::DateTime = data["_stamp"].as_str()?.parse().ok()?;
    let fired = jiff::tz::Offset::UTC.to_timestamp(stamp).ok()?;
    Some(fired.duration_until(jiff::Timestamp::now()).as_secs_f64().max(0.0))
}

struct Ring {
    events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// The number of the oldest event that is still here.
    first: i64,
}

impl Ring {
    /// Puts the event in the place of the one with its number, if that is still here.
    fn replace(&mut self, event: Event) {
        let place = usize::try_from(event.number - self.first).ok();
        if let Some(old) = place.and_then(|place| self.events.get_mut(place)) {
            self.bytes = self.bytes - old.bytes() + event.bytes();
            *old = event.into();
        }
    }

    fn trim(&mut self, written: i64, subscribers: usize) {
        let is_wanted =
            |event: &Arc<Event>| subscribers > MANY_SUBSCRIBERS && event.arrived.elapsed() < FRESH;
        loop {
            let (events, bytes) = if self.first >= written {
                KEPT_UNWRITTEN
            } else if self.events.front().is_some_and(is_wanted) {
                KEPT_FRESH
            } else {
                KEPT
            };
            if self.events.len() <= 1 || (self.events.len() <= events && self.bytes <= bytes) {
                return;
            }
            self.bytes -= self.events.pop_front().map_or(0, |oldest| oldest.bytes());
            self.first += 1;
        }
    }
}

pub(crate) struct Events {
    master: Arc<Master>,
    store: Store,
    pub journal: Journal,
    ring: Mutex<Ring>,
    progress: ProgressFeed,
    /// The number that the next event will get.
    next: watch::Sender<i64>,
    /// The number of the first event that is not in the journal yet.
    written: watch::Sender<i64>,
    owners: Arc<dyn OwnerLookup>,
    calls: Mutex<RecentCalls>,
    secrets: Mutex<SecretFilter>,
    deleted: Mutex<DeletedJobs>,
    /// Turns at reading a return for a replay.
    return_reads: Semaphore,
    /// When the bus was last joined. No event since then has been missed.
    joined: Mutex<Timestamp>,
}

impl Events {
    pub async fn new(
        master: Arc<Master>,
        store: Store,
        owners: Arc<dyn OwnerLookup>,
    ) -> Result<Self, StoreError> {
        let journal = store.open_journal().await?;
        let first = journal.first;
        Ok(Self {
            owners,
            calls: RecentCalls::new().into(),
            ring: Ring { events: VecDeque::new(), bytes: 0, first }.into(),
            progress: ProgressFeed::default(),
            secrets: SecretFilter::new().into(),
            deleted: Mutex::default(),
            return_reads: Semaphore::new(returns::CONCURRENT_READS),
            joined: Timestamp::MAX.into(),
            next: watch::Sender::new(first),
            written: watch::Sender::new(first),
            master,
            store,
            journal,
        })
    }

    pub fn knows_call(&self, jid: &Jid) -> bool {
        self.calls.lock().contains(jid.as_str())
    }

    /// Caches a job's call again, after it was evicted.
    pub fn cache_call(&self, jid: &Jid, call: JobCall, weight: usize) {
        self.calls.lock().remember(jid.as_str(), call.into(), weight);
    }

    /// Takes the credentials out of an event of the bus, and hands it to every subscriber. Never waits.
    ///
    /// `is_return_stored` says that the history is expected to get the event's return.
    pub fn ingest(&self, bus_event: &mut BusEvent, is_return_stored: bool) {
        let BusEvent { tag, data } = bus_event;
        METRICS.bus_events.inc();
        // Sampled, since parsing a time costs as much as all else here.
        let is_sampled = METRICS.bus_events.get().is_multiple_of(LAG_SAMPLE) || self.backlog() == 0;
        if is_sampled && let Some(seconds) = lag(data) {
            METRICS.bus_lag.set(seconds);
        }
        if tag.starts_with(OWN_TAGS) {
            return;
        }
        secrets::clean_event(tag, data);
        if tag.is_of_one_state() {
            return self.push_state_event(tag, data);
        }
        let masks = &self.master.config().own.masks;
        let shown = without_task_secrets(masks, data);
        let mut event = Event::new(tag.clone(), shown.as_ref().unwrap_or(data));
        let digest = is_return_stored.then(|| returns::digest_if_large(&event, data)).flatten();
        self.secrets.lock().apply(masks, &mut event, data, digest);
        // Held until the event is in the ring, so that a concurrent deletion cannot miss it.
        let deleted = self.deleted.lock();
        if event.source_jid.as_ref().is_some_and(|jid| deleted.all.contains(jid)) {
            event = deletion::without_job_data(&event).unwrap_or(event);
        }
        self.complete(&mut event);
        self.push(event);
    }

    /// Adds an event of the gateway's own. A job's owner is known already; a rollout's is given.
    pub fn announce(&self, tag: &str, data: &Value, owner: Option<Owner>) {
        let mut event = Event::new(Tag::parse(tag), data);
        event.set_owner(owner);
        self.complete(&mut event);
        self.push(event);
    }

    /// Tells subscribers that the gateway was off the bus.
    pub fn note_gap(&self) {
        *self.joined.lock() = Timestamp::now();
        self.push(Event::gap("the gateway was not connected to the master's event bus"));
    }

    /// When the bus was last joined. No event since then has been missed.
    pub fn joined(&self) -> Timestamp {
        *self.joined.lock()
    }

    /// Adds the owner and the call of the event's job, where the event does not tell them.
    fn complete(&self, event: &mut Event) {
        if let Topic::Job { jid, owner: owner @ None, .. } = &mut event.topic {
            *owner = self.owners.cached(jid);
        }
        self.calls.lock().complete(event);
    }

    fn push(&self, mut event: Event) {
        let mut ring = self.ring.lock();
        event.number = ring.first + ring.events.len() as i64;
        self.next.send_replace(event.number + 1);
        ring.bytes += event.bytes();
        ring.events.push_back(event.into());
        ring.trim(*self.written.borrow(), self.next.receiver_count());
    }

    /// Drops the events that need no longer be in memory, which a quiet bus would leave there.
    pub fn trim(&self) {
        let written = *self.written.borrow();
        self.ring.lock().trim(written, self.next.receiver_count());
        self.progress.trim();
    }

    /// How many events are not in the journal yet.
    pub fn backlog(&self) -> i64 {
        let written = *self.written.borrow();
        *self.next.borrow() - written
    }

    /// An opaque name for the event, by which a subscriber can resume after it.
    pub fn id_of(&self, event: &Event) -> String {
        match event.progress_serial {
            Some(serial) => self.id(event.number, Some(&format!("p{serial:x}"))),
            None => self.id(event.number, event.stands_in.then(|| event.tag.last_part())),
        }
    }

    /// A stand-in or progress has a suffix, since its number is also that of an event in the journal.
    fn id(&self, number: i64, suffix: Option<&str>) -> String {
        format!(
            "{}-{number:x}{}",
            self.journal.name,
            suffix.map(|suffix| format!("-{suffix}")).unwrap_or_default()
        )
    }

    pub fn gave_out(&self, id: &str) -> bool {
        self.number_after(id).is_some()
    }

    /// The number of the event after this id; `None` if this journal never gave it out.
    fn number_after(&self, id: &str) -> Option<i64> {
        cursor::event_number(&self.journal.name, id)
            .filter(|number| number < &*self.next.borrow())
            .map(|number| number + 1)
    }
}

#[cfg(test)]
mod tests;
