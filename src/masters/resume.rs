//! Chooses the source of a job's stream, and finds where to resume one that another gateway began.
//!
//! A gateway beside the job's only master streams from its journal, which has all of Salt's events.
//! A journal's ids mean nothing elsewhere, so each also carries checksums of what has been delivered.
//! Another gateway looks for the point in the history that has the same checksums. If there is none,
//! it sends a gap and starts over.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::Masters;
use super::stream::{HistoryStream, outcome_tag, return_tag};
use crate::dispatch::DispatchError;
use crate::events::{Event, OWN_TAGS, Subscription};
use crate::jobs::{DoneEventData, JobSummary};
use crate::model::Outcome;
use crate::python::Glob;
use crate::salt::{CallStep, TagKind};
use crate::store::{self, OLDEST_SERIAL, ResultHead, StoreError, minion_of};

/// A return is on a journal's stream a moment before it is in the history.
const SAVE_LAG: Duration = Duration::from_millis(500);
const NO_MATCH: &str = "the id is from another gateway, and the history does not show its place";

/// How far a stream from the history has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Position {
    pub has_opened: bool,
    /// The serials up to which `ret` events, and outcomes, have been sent.
    pub returns: i64,
    pub outcomes: i64,
    pub has_ended: bool,
}

impl Position {
    const START: Self = Self {
        has_opened: false,
        returns: OLDEST_SERIAL,
        outcomes: OLDEST_SERIAL,
        has_ended: false,
    };

    pub fn id(&self) -> String {
        match self {
            Self { has_ended: true, .. } => "job_done".into(),
            Self { has_opened: false, .. } => "job_start".into(),
            Self { returns, outcomes, .. } => format!("job_{returns}_{outcomes}"),
        }
    }

    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.strip_prefix("job_")?.split('_');
        Some(match parts.next()? {
            "start" => Self::START,
            "done" => Self { has_ended: true, ..Self::START },
            returns => Self {
                has_opened: true,
                returns: returns.parse().ok()?,
                outcomes: parts.next()?.parse().ok()?,
                has_ended: false,
            },
        })
    }
}

/// What a stream from a journal has delivered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delivered {
    has_opened: bool,
    has_ended: bool,
    /// The sums of the checksums of `ret` events, and of outcomes other than `pending` and `running`.
    returns: u32,
    outcomes: u32,
    /// The checksum of the last outcome, if that was `pending` or `running`.
    last_open: u32,
}

fn checksum(tag: &str, outcome: Option<Outcome>) -> u32 {
    let digest = store::digest(&format!("{tag} {}", outcome.map_or("", Outcome::name)));
    u32::from_str_radix(&digest[..8], 16).unwrap_or_default()
}

impl Delivered {
    pub fn note(&mut self, event: &Event) {
        let tag = &event.tag;
        match tag.kind() {
            TagKind::JobNew { .. } | TagKind::Call { step: CallStep::New, .. } => {
                self.has_opened = true
            }
            TagKind::JobReturn { .. } | TagKind::Call { step: CallStep::Return, .. } => {
                self.returns = self.returns.wrapping_add(checksum(tag, None))
            }
            _ if !tag.starts_with(OWN_TAGS) => {}
            _ => match tag.split('/').nth(3) {
                Some("done") => self.has_ended = true,
                Some("outcome") => {
                    let outcome = event.data()["outcome"].as_str().and_then(|it| it.parse().ok());
                    let sum = checksum(tag, outcome);
                    match outcome.is_some_and(Outcome::is_open) {
                        true => self.last_open = sum,
                        false => {
                            (self.outcomes, self.last_open) = (self.outcomes.wrapping_add(sum), 0)
                        }
                    }
                }
                _ => {}
            },
        }
    }

    /// A journal's id, with what has been delivered up to it.
    pub fn extend(&self, id: &str) -> String {
        let flags = u32::from(self.has_opened) + 2 * u32::from(self.has_ended);
        format!("{id}.{flags:x}.{:x}.{:x}.{:x}", self.returns, self.outcomes, self.last_open)
    }

    /// Undoes [`Self::extend`].
    pub fn split(id: &str) -> (&str, Option<Self>) {
        let Some((own, rest)) = id.split_once('.') else { return (id, None) };
        let numbers: Option<Vec<_>> =
            rest.split('.').map(|it| u32::from_str_radix(it, 16).ok()).collect();
        let Some(&[flags, returns, outcomes, last_open]) = numbers.as_deref() else {
            return (own, None);
        };
        let (has_opened, has_ended) = (flags & 1 != 0, flags & 2 != 0);
        (own, Some(Self { has_opened, has_ended, returns, outcomes, last_open }))
    }

    /// The place among these results, which are in the order of their serials.
    fn position(
        &self,
        job: &JobSummary,
        results: &[ResultHead],
        admits: impl Fn(&str) -> bool,
    ) -> Option<Position> {
        let mut returns = (self.returns == 0).then_some(OLDEST_SERIAL);
        let mut outcomes = (self.outcomes == 0).then_some(OLDEST_SERIAL);
        let [mut return_sum, mut outcome_sum] = [0_u32; 2];
        for result in results {
            let minion = minion_of(&result.key, result.master.as_deref());
            let tag = return_tag(job, minion);
            if result.outcome.is_return() && admits(&tag) {
                return_sum = return_sum.wrapping_add(checksum(&tag, None));
                returns = returns.or(result.serial.filter(|_| return_sum == self.returns));
            }
            let tag = outcome_tag(job, minion);
            let sum = checksum(&tag, Some(result.outcome));
            if result.outcome.is_open() {
                let is_last_delivered = sum == self.last_open && outcome_sum == self.outcomes;
                outcomes = result.serial.filter(|_| is_last_delivered).or(outcomes);
            } else if admits(&tag) {
                outcome_sum = outcome_sum.wrapping_add(sum);
                outcomes = outcomes.or(result.serial.filter(|_| outcome_sum == self.outcomes));
            }
        }
        let (returns, outcomes) = returns.zip(outcomes)?;
        let has_opened = self.has_opened || returns.max(outcomes) > OLDEST_SERIAL;
        Some(Position { has_opened, returns: returns.max(outcomes), outcomes, has_ended: false })
    }
}

pub(crate) enum EventSource {
    /// With what it has delivered, if another gateway may have to resume it.
    Journal(Box<Subscription>, Option<Delivered>),
    History(Box<HistoryStream>),
}

impl Masters {
    /// The job's events from its start or after an id; `None` if that id is past its `done`.
    pub async fn stream(
        self: &Arc<Self>,
        job: JobSummary,
        after: Option<&str>,
        tags: Vec<Glob>,
    ) -> Result<Option<EventSource>, DispatchError> {
        let (own_id, delivered) = after.map(Delivered::split).unzip();
        let delivered = delivered.unwrap_or(self.store.is_shared().then(Delivered::default));
        let position = after.and_then(Position::parse);
        let is_foreign = own_id.is_some_and(|id| !self.events.gave_out(id));
        let needs_history = self.store.is_shared()
            && (job.has_parts
                || position.is_some()
                || (is_foreign && delivered.is_some())
                || self.jobs.is_of_another_master(&job.jid).await);
        if !needs_history {
            let JobSummary { jid, done, counts, warnings, .. } = job;
            let done =
                done.then(|| json!(DoneEventData { jid: jid.to_string(), counts, warnings }));
            let events = self.events.replay(&jid, own_id, tags, done).await?;
            return Ok(events.map(|events| EventSource::Journal(events.into(), delivered)));
        }
        if position.is_some_and(|it| it.has_ended) || delivered.is_some_and(|it| it.has_ended) {
            return Ok(None);
        }
        let mut stream =
            HistoryStream::new(self, &job.jid, tags, position.unwrap_or(Position::START));
        if after.is_some() && position.is_none() {
            let found = match delivered {
                Some(delivered) => self.find_position(&job, &stream, delivered).await?,
                None => None,
            };
            match found {
                Some(position) => stream.move_to(position),
                None => stream.gap(NO_MATCH),
            }
        }
        Ok(Some(EventSource::History(stream.into())))
    }

    async fn find_position(
        &self,
        job: &JobSummary,
        stream: &HistoryStream,
        delivered: Delivered,
    ) -> Result<Option<Position>, StoreError> {
        for pause in [Duration::ZERO, SAVE_LAG] {
            sleep(pause).await;
            let mut results = self.store.changed_results(job.jid.as_str(), OLDEST_SERIAL).await?;
            results.retain(|result| job.shows(&result.key));
            let found =
                delivered.position(job, results.make_contiguous(), |tag| stream.admits(tag));
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
