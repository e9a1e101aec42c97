//! Progress, kept apart from the other events: there are too many for the ring or the journal.
//!
//! Salt's event of each state is held for a moment, for the subscribers who keep up. The gateway's
//! count for a minion replaces its earlier one, so even the slowest subscriber gets the present count.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub(crate) use saltgate_api::events::ProgressEventData;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Event, Events, OWN_TAGS, deletion};
use crate::salt::{Tag, TagKind};

/// How many of Salt's events are held, and their bytes.
pub(super) const KEPT_STATES: (usize, usize) = (4096, 4 << 20);
/// They may hold secrets, so they do not stay on a quiet bus either.
const STATE_AGE: Duration = Duration::from_secs(60);
/// The longest delay from a state's event to the count that includes it. Keep it above
/// `PUBLISH_PAUSE` in `jobs::progress`.
const COUNT_LAG: Duration = Duration::from_secs(1);

pub(super) struct Count {
    pub data: ProgressEventData,
    /// The number of the last ordinary event before it.
    after: i64,
    arrived: Instant,
    /// The same moment in Unix seconds.
    at: f64,
}

pub(super) enum ProgressItem {
    State(Arc<Event>),
    Count(Arc<Count>),
}

/// Events and counts share one series of serial numbers.
#[derive(Default)]
struct Held {
    next: u64,
    states: VecDeque<(u64, Arc<Event>)>,
    state_bytes: usize,
    /// An event with a lower serial may have been dropped.
    dropped_before: u64,
    /// The newest event that no count includes, such as one from a scheduled run.
    uncounted: Option<Uncounted>,
    /// Not bounded here: `MAX_TALLIES` in `jobs::progress` limits them.
    counts: BTreeMap<u64, Arc<Count>>,
    /// The serial of each count, by jid and minion.
    serials: HashMap<(String, String), u64>,
}

struct Uncounted {
    serial: u64,
    after: i64,
    tag: Tag,
}

impl Held {
    fn drop_oldest_state(&mut self) {
        if let Some((serial, event)) = self.states.pop_front() {
            self.state_bytes -= event.bytes();
            self.dropped_before = serial + 1;
        }
    }
}

#[derive(Default)]
pub(super) struct ProgressFeed {
    held: Mutex<Held>,
    /// The serial that the next item will get.
    next: watch::Sender<u64>,
}

impl ProgressFeed {
    /// From the next item on.
    pub fn subscribe(&self) -> ProgressCursor {
        let latest = self.next.subscribe();
        let next = *latest.borrow();
        ProgressCursor { latest, next, states_from: next, missed_at: None, lost: None }
    }

    fn add(&self, add: impl FnOnce(&mut Held, u64)) {
        let mut held = self.held.lock();
        let serial = held.next;
        add(&mut held, serial);
        held.next += 1;
        self.next.send_replace(held.next);
    }

    pub fn trim(&self) {
        let mut held = self.held.lock();
        while held.states.front().is_some_and(|(_, event)| event.arrived.elapsed() > STATE_AGE) {
            held.drop_oldest_state();
        }
    }

    /// Drops what the job's states have reported, and keeps their counts.
    pub fn delete_job_data(&self, jid: &str) {
        let held = &mut *self.held.lock();
        held.states.retain(|(_, event)| event.source_jid.as_deref() != Some(jid));
        held.state_bytes = held.states.iter().map(|(_, event)| event.bytes()).sum();
        for count in held.counts.values_mut().filter(|count| count.data.jid == jid) {
            let mut data = count.data.clone();
            data.progress.last = None;
            *count = Count { data, ..**count }.into();
        }
    }
}

/// One subscriber's position in the feed.
pub(super) struct ProgressCursor {
    latest: watch::Receiver<u64>,
    next: u64,
    /// Salt's events before this serial are skipped.
    states_from: u64,
    /// When some of Salt's events last passed the subscriber by.
    missed_at: Option<Instant>,
    /// The tag of one of them that is in no count, until the subscriber has been told.
    pub lost: Option<Tag>,
}

impl ProgressCursor {
    /// For a subscriber who starts in the past, and so is owed the present counts.
    pub fn rewind(&mut self, feed: &ProgressFeed, cursor: i64) {
        self.next = 0;
        self.missed_at = Some(Instant::now());
        let held = feed.held.lock();
        let lost = held.uncounted.as_ref().filter(|it| it.after >= cursor - 1);
        self.lost = lost.map(|it| it.tag.clone());
    }

    /// Whether the count may hold a state whose event the subscriber has missed.
    pub fn is_owed(&self, count: &Count) -> bool {
        self.missed_at.is_some_and(|at| count.arrived < at + COUNT_LAG)
    }

    /// Completes when there may be something new since the last [`Self::peek`].
    pub async fn changed(&mut self) {
        let _ = self.latest.changed().await;
    }

    /// The next item and its serial, if it arrived before ordinary event number `before`.
    pub fn peek(&mut self, feed: &ProgressFeed, before: i64) -> Option<(u64, ProgressItem)> {
        if self.next >= *self.latest.borrow_and_update() {
            return None;
        }
        let held = feed.held.lock();
        if self.next.max(self.states_from) < held.dropped_before {
            // Skip the rest too, or a slow subscriber would never reach the counts.
            let from = self.next.max(self.states_from);
            let lost = held.uncounted.as_ref().filter(|it| it.serial >= from);
            self.lost = lost.map(|it| it.tag.clone()).or(self.lost.take());
            self.states_from = held.next;
            self.missed_at = Some(Instant::now());
        }
        let from = self.next.max(self.states_from);
        let state = held.states.get(held.states.partition_point(|(serial, _)| *serial < from));
        let state = state.map(|(at, it)| (*at, it.number, ProgressItem::State(Arc::clone(it))));
        let count = held.counts.range(self.next..).next();
        let count = count.map(|(at, it)| (*at, it.after, ProgressItem::Count(Arc::clone(it))));
        let first = state.into_iter().chain(count).min_by_key(|(serial, ..)| *serial);
        if first.is_none() {
            self.next = held.next;
        }
        first.filter(|(_, after, _)| *after < before).map(|(serial, _, item)| (serial, item))
    }

    pub fn pass(&mut self, serial: u64) {
        self.next = serial + 1;
    }
}

impl Events {
    /// Hands Salt's event of one state to the subscribers who keep up.
    pub(super) fn push_state_event(&self, tag: &Tag, data: &Value) {
        // A syndic's copy is left aside, since the master fires each event under its plain tag too.
        if let TagKind::JobStep { jid, .. } = tag.kind()
            && !self.calls.lock().is_of_minions(jid)
        {
            let held = &mut *self.progress.held.lock();
            let after = *self.next.borrow() - 1;
            held.uncounted = Some(Uncounted { serial: held.next, after, tag: tag.clone() });
        }
        if self.progress.next.receiver_count() == 0 {
            return;
        }
        let mut event = Event::new(tag.clone(), data);
        event.source_jid = tag.find_jid().map(String::from);
        // Held until the event is in the feed, so that a concurrent deletion cannot miss it.
        let deleted = self.deleted.lock();
        if event.source_jid.as_ref().is_some_and(|jid| deleted.all.contains(jid)) {
            event = deletion::without_job_data(&event).unwrap_or(event);
        }
        self.complete(&mut event);
        self.progress.add(|held, serial| {
            event.number = *self.next.borrow() - 1;
            event.progress_serial = Some(serial);
            held.state_bytes += event.bytes();
            held.states.push_back((serial, event.into()));
            while held.states.len() > KEPT_STATES.0
                || (held.state_bytes > KEPT_STATES.1 && held.states.len() > 1)
            {
                held.drop_oldest_state();
            }
        });
    }

    /// Replaces a minion's count. It stays until [`Self::forget_progress`].
    pub fn set_progress(&self, mut data: ProgressEventData) {
        let deleted = self.deleted.lock();
        if deleted.all.contains(&data.jid) {
            data.progress.last = None;
        }
        self.progress.add(|held, serial| {
            if let Some(old) = held.serials.insert((data.jid.clone(), data.minion.clone()), serial)
            {
                held.counts.remove(&old);
            }
            let after = *self.next.borrow() - 1;
            let count = Count { data, after, arrived: Instant::now(), at: crate::store::now() };
            held.counts.insert(serial, count.into());
        });
    }

    pub fn forget_progress(&self, jid: &str, minion: &str) {
        let mut held = self.progress.held.lock();
        if let Some(serial) = held.serials.remove(&(jid.into(), minion.into())) {
            held.counts.remove(&serial);
        }
    }

    /// The count as an event for a subscriber who has had the ordinary events up to `number`.
    pub(super) fn count_event(&self, count: &Count, serial: u64, number: i64) -> Event {
        let ProgressEventData { jid, minion, .. } = &count.data;
        let tag = Tag::parse(format!("{OWN_TAGS}job/{jid}/progress/{minion}"));
        let mut event = Event::new(tag, &json!(count.data));
        event.number = number;
        event.progress_serial = Some(serial);
        event.arrived = count.arrived;
        event.at = count.at;
        self.complete(&mut event);
        event
    }
}
