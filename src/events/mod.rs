//! One reader of the bus, and many subscribers who each hold a cursor.

mod recent_jobs;
mod subscription;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use recent_jobs::RecentJobs;
use serde::Serialize;
use serde_json::{Value, json};
pub(crate) use subscription::Subscription;
use tokio::sync::watch;

use crate::call::{Identity, Jid, python, secrets};
use crate::policy::Topic;
use crate::store::{Store, StoreError};

pub(crate) const GAP_TAG: &str = "saltgate/gap";
/// How far a subscriber may fall behind.
const RING_EVENTS: usize = 16_384;
const RING_BYTES: usize = 32 << 20;

pub(crate) struct Event {
    pub tag: String,
    /// `{"tag": …, "data": …}`, written once for all subscribers.
    pub json: String,
    topic: Topic,
}

#[derive(Serialize)]
struct Envelope<'a> {
    tag: &'a str,
    data: &'a Value,
}

impl Event {
    fn new(tag: &str, data: &Value, topic: Topic) -> Self {
        Self { tag: tag.into(), json: python::json(&Envelope { tag, data }), topic }
    }

    fn gap(reason: &str) -> Self {
        Self::new(GAP_TAG, &json!({"reason": reason}), Topic::Gap)
    }

    pub fn data(&self) -> Value {
        serde_json::from_str::<Value>(&self.json)
            .map(|mut envelope| envelope["data"].take())
            .unwrap_or_default()
    }
}

#[derive(Default)]
struct Ring {
    events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// The number of the oldest event that is still here.
    first: u64,
}

pub(crate) struct Events {
    store: Store,
    ring: Mutex<Ring>,
    /// The number that the next event will get.
    next: watch::Sender<u64>,
    jobs: Mutex<RecentJobs>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Events {
    pub async fn new(store: Store) -> Result<Self, StoreError> {
        let jobs = RecentJobs::load(&store).await?.into();
        Ok(Self { store, ring: Mutex::default(), next: watch::Sender::new(0), jobs })
    }

    /// Records who starts a job, before any of its events can come. False if the jid is taken.
    pub async fn claim(&self, jid: &Jid, owner: &Identity) -> Result<bool, StoreError> {
        let claimed =
            !lock(&self.jobs).has_seen(jid.as_str()) && self.store.claim_jid(jid, owner).await?;
        if claimed {
            lock(&self.jobs).set_owner(jid.as_str(), owner.clone());
        }
        Ok(claimed)
    }

    /// Records the owner of a jid that the master chose, whose first events may have passed.
    pub async fn adopt(&self, jid: &Jid, owner: &Identity) {
        lock(&self.jobs).set_owner(jid.as_str(), owner.clone());
        if let Err(error) = self.store.claim_jid(jid, owner).await {
            tracing::error!(%jid, %error, "a job's owner could not be stored");
        }
    }

    /// Undoes a claim whose job was never sent, so that whoever uses the jid next is not ours.
    pub async fn release(&self, jid: &Jid) {
        lock(&self.jobs).forget(jid.as_str());
        if let Err(error) = self.store.release_jid(jid).await {
            tracing::error!(%jid, %error, "an unused jid could not be released");
        }
    }

    /// Takes the secrets out of `data`, and hands the event to every subscriber. Never waits.
    pub fn ingest(&self, tag: &str, data: &mut Value) {
        secrets::clean_event(tag, data);
        let mut event = Event::new(tag, data, Topic::of(tag, data));
        lock(&self.jobs).complete(&mut event);
        self.push(event);
    }

    /// Tells subscribers that the gateway was off the bus.
    pub fn note_gap(&self) {
        self.push(Event::gap("the gateway was not connected to the master's event bus"));
    }

    fn push(&self, event: Event) {
        let mut ring = lock(&self.ring);
        ring.bytes += event.json.len();
        ring.events.push_back(event.into());
        let most = if self.next.receiver_count() == 0 { 0 } else { RING_EVENTS };
        while ring.events.len() > most || (ring.bytes > RING_BYTES && ring.events.len() > 1) {
            ring.bytes -= ring.events.pop_front().map_or(0, |oldest| oldest.json.len());
            ring.first += 1;
        }
        self.next.send_replace(ring.first + ring.events.len() as u64);
    }
}
