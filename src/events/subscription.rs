//! One subscriber's position in the event stream. A stalled subscriber blocks no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;

use super::progress::{ProgressCursor, ProgressItem};
use super::{Event, Events, LAG_SAMPLE, OWN_TAGS, ProgressEventData};
use crate::metrics::METRICS;
use crate::model::Jid;
use crate::policy::Viewer;
use crate::python::Glob;
use crate::salt::Tag;
use crate::store::StoreError;

const FLUSH_WAIT: Duration = Duration::from_secs(10);
/// How long a job counts as just started: long enough for a new worker to start a runner.
const NEW_JOB_AGE: Duration = Duration::from_secs(60);
const LOST_PROGRESS: &str = "events of single states were missed, in a run that has no count";
const FOREIGN_ID: &str = "the id is not from this gateway's journal";

pub(crate) struct Subscription {
    events: Arc<Events>,
    next: watch::Receiver<i64>,
    /// The number of the next event to fetch.
    cursor: i64,
    fetched: VecDeque<Arc<Event>>,
    progress: ProgressCursor,
    filter: Filter,
    /// For a job that has ended: the cursor at which to end the stream, and the events to send
    /// there if the real `done` has not come.
    ending: Option<(i64, Vec<Event>)>,
    has_ended: bool,
}

#[derive(Default)]
struct Filter {
    /// Empty for every tag.
    tags: Vec<Glob>,
    jid: Option<Jid>,
    with_own: bool,
}

impl Events {
    /// Salt's events, from the next one on.
    pub fn subscribe(self: &Arc<Self>) -> Subscription {
        let next = self.next.subscribe();
        let cursor = *next.borrow();
        Subscription {
            events: Arc::clone(self),
            next,
            cursor,
            fetched: VecDeque::new(),
            progress: self.progress.subscribe(),
            filter: Filter::default(),
            ending: None,
            has_ended: false,
        }
    }

    /// Salt's events and our own, after an id or from the next one on.
    pub fn resume(self: &Arc<Self>, after: Option<&str>, tags: Vec<Glob>) -> Subscription {
        let mut subscription = self.subscribe();
        subscription.filter = Filter { tags, jid: None, with_own: true };
        match after.map(|id| self.number_after(id)) {
            Some(Some(cursor)) => subscription.cursor = cursor,
            Some(None) => subscription.stand_in(Event::gap(FOREIGN_ID)),
            None => return subscription,
        }
        subscription.progress.rewind(&self.progress, subscription.cursor);
        subscription
    }

    /// One job's events from its start or after an id, ending with `done`; `None` once past that.
    ///
    /// `done` is that event's data if the job has ended, for a journal that no longer has it.
    pub async fn replay(
        self: &Arc<Self>,
        jid: &Jid,
        after: Option<&str>,
        tags: Vec<Glob>,
        done: Option<Value>,
    ) -> Result<Option<Subscription>, StoreError> {
        let mut subscription = self.subscribe();
        subscription.filter = Filter { tags, jid: Some(jid.clone()), with_own: true };
        subscription.progress.rewind(&self.progress, subscription.cursor);
        tokio::time::timeout(FLUSH_WAIT, self.flushed())
            .await
            .map_err(|_| sqlx::Error::PoolTimedOut)?;
        let (first, ended_at) = self.journal.span_of(jid.as_str(), &done_tag(jid)).await?;
        let resumed = after.and_then(|id| self.number_after(id));
        let is_past_done = resumed.is_some_and(|cursor| {
            ended_at.is_some_and(|at| at < cursor) || after.is_some_and(|id| id.ends_with("-done"))
        });
        if done.is_some() && is_past_done {
            return Ok(None);
        }
        let present = subscription.cursor;
        subscription.cursor = resumed.or(first).unwrap_or(present);
        // A job that has only just been started may have Salt's first event still to come.
        let is_new = done.is_none()
            && jid.time() >= self.joined()
            && jid.time().duration_until(Timestamp::now()).unsigned_abs() < NEW_JOB_AGE;
        if after.is_some() && resumed.is_none() {
            subscription.stand_in(Event::gap(FOREIGN_ID));
        } else if resumed.is_none() && !is_new && !self.has_start_of(jid, first).await? {
            subscription.stand_in(Event::gap("the journal does not have this job from its start"));
        }
        // Set this even if the journal has the `done` event now: a sweep may remove it before it is
        // read.
        if let Some(data) = done {
            let gap = (ended_at.is_none() && subscription.fetched.is_empty())
                .then(|| Event::gap("the journal does not have this job to its end"));
            let done = Event::new(Tag::parse(done_tag(jid)), &data);
            let at = ended_at.map_or(present, |at| present.max(at + 1));
            subscription.ending = Some((at, gap.into_iter().chain([done]).collect()));
        }
        Ok(Some(subscription))
    }

    /// Whether the journal has the job's first event, given the number of the first that it has. A
    /// job of a schedule or of `salt-call` has no `new` event, and starts with its return.
    async fn has_start_of(&self, jid: &Jid, first: Option<i64>) -> Result<bool, StoreError> {
        let Some(first) = first else { return Ok(false) };
        if self.journal.opening_of(jid.as_str()).await?.is_some() {
            return Ok(true);
        }
        let (rows, _) = self.journal.read(first, first + 1, None).await?;
        Ok(rows.into_iter().map(Event::from_row).any(|event| {
            let data = event.data();
            event.tag.may_be_return() && data["id"].is_string() && data["tgt"] == data["id"]
        }))
    }
}

pub(crate) fn done_tag(jid: &Jid) -> String {
    format!("{OWN_TAGS}job/{jid}/done")
}

impl Subscription {
    /// An id to resume by, for a subscriber who has had no event yet, or none for a while.
    pub fn position(&self) -> Option<String> {
        self.fetched.is_empty().then(|| self.events.id(self.cursor - 1, None))
    }

    fn stand_in(&mut self, event: Event) {
        self.fetched.push_back(event.into_stand_in(self.cursor).into());
    }

    /// Fetches at least one event or moves the cursor on, unless progress comes first. Safe to cancel.
    async fn fetch(&mut self) {
        let cursor = self.cursor;
        if let Some((_, ending)) = self.ending.take_if(|(at, _)| cursor >= *at) {
            for event in ending {
                self.stand_in(event);
            }
            return;
        }
        let next = &mut self.next;
        let newest =
            async { next.wait_for(|next| *next > cursor).await.map_or(cursor, |next| *next - 1) };
        let newest = tokio::select! {
            biased;
            newest = newest => newest,
            () = self.progress.changed() => return,
        };
        if cursor.unsigned_abs().is_multiple_of(LAG_SAMPLE) {
            // Event numbers jump at a restart, so count from this run's first event at the
            // earliest.
            METRICS.subscriber_lag.observe((newest - cursor.max(self.events.journal.first)) as f64);
        }
        let in_memory = {
            let ring = self.events.ring.lock();
            let offset = usize::try_from(cursor - ring.first).map_err(|_| ring.first);
            offset.map(|offset| ring.events.get(offset).cloned())
        };
        let (events, next) = match in_memory {
            Ok(event) => (event.into_iter().collect(), cursor + 1),
            Err(first_in_memory) => {
                // Boxed, so that the queries' futures do not enlarge every idle stream.
                Box::pin(self.read_journal(first_in_memory)).await.unwrap_or_else(|error| {
                    tracing::error!(%error, "the journal cannot be read");
                    (
                        vec![
                            Event::gap("the journal cannot be read")
                                .into_stand_in(first_in_memory)
                                .into(),
                        ],
                        first_in_memory,
                    )
                })
            }
        };
        self.fetched.extend(events);
        self.cursor = next;
    }

    /// The next events before `until`, and the cursor after them.
    async fn read_journal(&self, until: i64) -> Result<(Vec<Arc<Event>>, i64), StoreError> {
        let journal = &self.events.journal;
        let written = *self.events.written.borrow();
        if self.cursor >= written {
            return Ok((
                vec![
                    Event::gap("the subscriber fell behind, and so did the journal")
                        .into_stand_in(until)
                        .into(),
                ],
                until,
            ));
        }
        let until = until.min(written);
        let (rows, floor) =
            journal.read(self.cursor, until, self.filter.jid.as_ref().map(Jid::as_str)).await?;
        if self.cursor < floor {
            let floor = floor.min(until);
            return Ok((
                vec![Event::gap("older events have left the journal").into_stand_in(floor).into()],
                floor,
            ));
        }
        let next = rows.last().map_or(until, |last| last.number + 1);
        let mut events = Vec::new();
        for mut event in rows.into_iter().map(Event::from_row) {
            self.events.complete_from_journal(&mut event).await?;
            events.push(event.into());
        }
        Ok((events, next))
    }

    /// The serial of the progress that comes before the next event, and that progress if the filter
    /// admits it.
    fn next_progress(&mut self) -> Option<(u64, Option<Arc<Event>>)> {
        let before = match self.fetched.front() {
            // An id from before a stand-in would not bring that back.
            Some(event) if event.stands_in => return None,
            Some(event) => event.number,
            None => self.cursor,
        };
        let (serial, item) = self.progress.peek(&self.events.progress, before)?;
        let event = match item {
            ProgressItem::State(event) => Some(event).filter(|event| self.filter.admits(event)),
            ProgressItem::Count(count) => self
                .filter
                .admits_count(&count.data, self.progress.is_owed(&count))
                .then(|| self.events.count_event(&count, serial, before - 1).into()),
        };
        Some((serial, event))
    }

    /// Only a grant of its tag shows the progress of a run that the master has not published.
    fn gap_for_lost_progress(&mut self, viewer: &Viewer) -> Option<Event> {
        let tag = self.progress.lost.take()?;
        let next = self.fetched.front().map_or(self.cursor, |event| event.number);
        (self.filter.jid.is_none() && self.filter.admits_tag(&tag) && viewer.is_granted(&tag))
            .then(|| Event::gap(LOST_PROGRESS).into_stand_in(next))
    }

    /// The next event that `viewer` may see, as they may see it; `None` after a job's `done`.
    /// Safe to cancel.
    pub async fn next_for(&mut self, viewer: &Viewer) -> Option<Arc<Event>> {
        while !self.has_ended {
            let progress = self.next_progress();
            if let Some(gap) = self.gap_for_lost_progress(viewer) {
                METRICS.gaps.inc();
                return Some(gap.into());
            }
            if let Some((serial, event)) = progress {
                tokio::task::consume_budget().await;
                let seen = match event {
                    Some(event) => self.events.as_seen_by(viewer, event).await,
                    None => None,
                };
                self.progress.pass(serial);
                if seen.is_some() {
                    return seen;
                }
                continue;
            }
            let Some(event) = self.fetched.front().cloned() else {
                self.fetch().await;
                continue;
            };
            let seen = match self.filter.admits(&event) {
                true => self.events.as_seen_by(viewer, Arc::clone(&event)).await,
                false => None,
            };
            // Pop only after the await, so that cancelling it loses no event.
            self.fetched.pop_front();
            self.has_ended =
                self.filter.jid.as_ref().is_some_and(|jid| event.tag.as_str() == done_tag(jid));
            if let Some(seen) = seen {
                METRICS.gaps.inc_by(seen.is_gap().into());
                return Some(seen);
            }
        }
        None
    }
}

impl Filter {
    fn admits(&self, event: &Event) -> bool {
        event.is_gap()
            || ((self.with_own || !event.tag.starts_with(OWN_TAGS))
                && self.jid.as_ref().is_none_or(|jid| event.jid() == Some(jid.as_str()))
                && self.admits_tag(&event.tag))
    }

    fn admits_tag(&self, tag: &str) -> bool {
        self.tags.is_empty() || self.tags.iter().any(|glob| glob.matches(tag))
    }

    /// For a subscriber who `has_missed` some of Salt's events of states, a count passes in their
    /// place.
    fn admits_count(&self, count: &ProgressEventData, has_missed: bool) -> bool {
        let ProgressEventData { jid, minion, .. } = count;
        self.jid.as_ref().is_none_or(|wanted| wanted.as_str() == jid)
            && ((self.with_own
                && self.admits_tag(&format!("{OWN_TAGS}job/{jid}/progress/{minion}")))
                || (has_missed && self.admits_tag(&format!("salt/job/{jid}/prog/{minion}/0"))))
    }
}
