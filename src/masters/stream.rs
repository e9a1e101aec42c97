//! A job's events, made from the history. Any gateway can stream them, and resume another's stream.
//!
//! The store gives each change of a result a serial, in the order of the commits. A stream sends the
//! results by serial, so a result that changes again before it is read is sent once, in its last form.

mod events;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(super) use events::{outcome_tag, return_tag};
use tokio::time::{Instant, sleep, sleep_until};

use super::Masters;
use super::reads::Judged;
use super::resume::Position;
use crate::auth::Principal;
use crate::dispatch::DispatchError;
use crate::jobs::JobSummary;
use crate::model::Jid;
use crate::python::Glob;
use crate::relay::POLL;
use crate::store::{Prompt, ResultHead, ResultRow, Subject};

/// How many results are read, and held, at once.
const CHUNK: usize = 32;
/// The shortest time between two looks at the job, which may be saved much more often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// How often progress is read, and how long a verdict on who sees what is used.
const REFRESH: Duration = Duration::from_secs(1);
const SILENT_MASTER: &str = "a master that decides who sees its results does not answer";

/// An event that is made for one subscriber.
pub(crate) struct StreamedEvent {
    pub id: String,
    /// `{"tag": …, "data": …}`.
    pub json: String,
}

pub(crate) struct HistoryStream {
    masters: Arc<Masters>,
    jid: Jid,
    /// Empty for every tag.
    tags: Vec<Glob>,
    prompt: Prompt,
    /// After the last event in `queue`.
    position: Position,
    queue: VecDeque<StreamedEvent>,
    /// The changed results that are yet to be read, by serial.
    unread: VecDeque<ResultHead>,
    /// The job's version before `unread` was filled, and whether it was done.
    version: Option<(i64, bool)>,
    /// What the subscriber may see of `unread`, and when that was decided.
    verdict: Option<(Instant, Judged)>,
    looked_at: Instant,
    /// How many states each minion had ended when that was last sent.
    progress: HashMap<String, u32>,
    shows_progress: bool,
    has_told_of_silence: bool,
    /// Keeps apart the ids of events that leave the position as it is.
    extras: u64,
}

impl HistoryStream {
    pub(super) fn new(masters: &Arc<Masters>, jid: &Jid, tags: Vec<Glob>, from: Position) -> Self {
        Self {
            prompt: masters.store.watch(Subject::Job(jid.as_str())),
            masters: Arc::clone(masters),
            jid: jid.clone(),
            tags,
            position: from,
            queue: VecDeque::new(),
            unread: VecDeque::new(),
            version: None,
            verdict: None,
            looked_at: Instant::now(),
            progress: HashMap::new(),
            shows_progress: false,
            has_told_of_silence: false,
            extras: 0,
        }
    }

    /// An id to resume by, for a subscriber who has had no event yet, or none for a while.
    pub fn bookmark(&self) -> Option<String> {
        self.queue.is_empty().then(|| self.position.id())
    }

    /// `None` after the job's `done`, or once it is hidden from them. Safe to cancel.
    pub async fn next_for(&mut self, who: &Principal) -> Option<StreamedEvent> {
        while self.queue.is_empty() && !self.position.has_ended {
            if let Err(error) = self.advance(who).await {
                tracing::warn!(jid = %self.jid, %error, "a job's stream waits");
                sleep(REFRESH).await;
            }
        }
        self.queue.pop_front()
    }

    /// It changes the stream only after its last await, so that cancelling it loses nothing.
    async fn advance(&mut self, who: &Principal) -> Result<(), DispatchError> {
        let masters = Arc::clone(&self.masters);
        let mut fresh = None;
        if self.unread.is_empty() {
            let version = masters.store.job_version(self.jid.as_str()).await?;
            let wants_progress = self.shows_progress && self.looked_at.elapsed() >= REFRESH;
            if version.is_some() && version == self.version && !wants_progress {
                self.prompt.or_after(POLL).await;
                sleep_until(self.looked_at + SHORTEST_PAUSE).await;
                return Ok(());
            }
            let after = self.position.returns.min(self.position.outcomes);
            fresh = Some((version, masters.store.changed_results(self.jid.as_str(), after).await?));
        }
        let is_current = |(at, _): &(Instant, Judged)| fresh.is_none() && at.elapsed() < REFRESH;
        let (judged_at, mut judged) = match self.verdict.take().filter(is_current) {
            Some(verdict) => verdict,
            // After the results were listed, so that the verdict covers them all.
            None => (Instant::now(), masters.judge_one(who, &self.jid).await?),
        };
        let Some(mut job) = judged.job.take() else {
            self.gap("the job has left the history, or is no longer yours to see");
            self.position.has_ended = true;
            return Ok(());
        };
        if !self.position.has_opened {
            return self.open(who, job).await;
        }
        let unread = fresh.as_ref().map_or(&self.unread, |(_, changed)| changed);
        let heads: Vec<_> = unread.iter().take(CHUNK).cloned().collect();
        let own_warnings = job.warnings.len();
        let rows = self.read(who, &mut job, &heads).await?;
        // A return that could not be read gets a gap, and no warning in `done`.
        job.warnings.truncate(own_warnings);
        let progress = match job.shows_progress && fresh.is_some() {
            true => masters.store.open_progress(self.jid.as_str()).await?,
            false => Vec::new(),
        };

        if let Some((version, changed)) = fresh {
            (self.version, self.unread) = (version, changed);
        }
        self.looked_at = Instant::now();
        self.shows_progress = job.shows_progress;
        if !judged.silent.is_empty() && !std::mem::replace(&mut self.has_told_of_silence, true) {
            self.gap(SILENT_MASTER);
        }
        self.unread.drain(..heads.len());
        for head in &heads {
            // A result that has changed again comes later, under its new serial.
            let row = rows.get(&head.key).filter(|row| row.outcome == head.outcome);
            self.queue_result(&job, head.serial.unwrap_or_default(), row);
        }
        for (head, progress) in progress {
            if job.shows(&head.key)
                && job.shows_progress_of(head.master.as_deref())
                && self.progress.insert(head.key.clone(), progress.done) != Some(progress.done)
            {
                self.queue_extra(events::progress(&job, &head, progress));
            }
        }
        if self.unread.is_empty() && self.version.is_some_and(|(_, is_done)| is_done) {
            self.position.has_ended = true;
            self.queue(events::done(&job));
        }
        if !self.unread.is_empty() {
            judged.job = Some(job);
            self.verdict = Some((judged_at, judged));
        }
        Ok(())
    }

    /// Queues the job's `new` event, once every master has said which minions it expects.
    async fn open(&mut self, who: &Principal, mut job: JobSummary) -> Result<(), DispatchError> {
        if job.masters.iter().any(|part| part.state.is_pending()) {
            self.prompt.or_after(REFRESH).await;
            return Ok(());
        }
        self.masters.complete_call(who, &mut job).await?;
        let results = self.masters.store.result_heads(self.jid.as_str()).await?;
        self.position.has_opened = true;
        self.queue(events::opening(&job, &results));
        Ok(())
    }

    /// The results that the user sees, by key.
    async fn read(
        &self,
        who: &Principal,
        job: &mut JobSummary,
        heads: &[ResultHead],
    ) -> Result<HashMap<String, ResultRow>, DispatchError> {
        let mut keys: Vec<_> = heads.iter().map(|it| &*it.key).filter(|it| job.shows(it)).collect();
        keys.sort_unstable();
        let live = self.masters.live(&self.jid).await?;
        let mut rows = HashMap::new();
        while !keys.is_empty() {
            let mut page = self.masters.jobs.results_by_key(job, live.as_deref(), &keys).await?;
            self.masters.restore_returns(who, job, &mut page).await;
            let Some(last) = page.last() else { break };
            keys.retain(|key| *key > last.minion.as_str());
            rows.extend(page.into_iter().map(|row| (row.minion.clone(), row)));
        }
        Ok(rows)
    }

    /// Moves past this serial, with the events of its result if there is one to show.
    fn queue_result(&mut self, job: &JobSummary, serial: i64, row: Option<&ResultRow>) {
        if serial > self.position.returns {
            self.position.returns = serial;
            match row.filter(|row| row.outcome.is_return()).map(|row| events::returned(job, row)) {
                Some(Ok(event)) => self.queue(event),
                Some(Err(tag)) if self.admits(&tag) => self.gap(events::RETURN_GONE),
                Some(Err(_)) | None => {}
            }
        }
        if serial > self.position.outcomes {
            self.position.outcomes = serial;
            if let Some(row) = row {
                self.queue(events::outcome(job, row));
            }
        }
    }

    pub(super) fn admits(&self, tag: &str) -> bool {
        self.tags.is_empty() || self.tags.iter().any(|glob| glob.matches(tag))
    }

    fn queue(&mut self, event: events::Event) {
        if self.admits(&event.tag) {
            self.queue.push_back(StreamedEvent { id: self.position.id(), json: event.into_json() });
        }
    }

    fn queue_extra(&mut self, event: events::Event) {
        if event.tag == events::GAP_TAG || self.admits(&event.tag) {
            self.extras += 1;
            let id = format!("{}_{}", self.position.id(), self.extras);
            self.queue.push_back(StreamedEvent { id, json: event.into_json() });
        }
    }

    pub(super) fn gap(&mut self, reason: &str) {
        self.queue_extra(events::gap(reason));
    }

    pub(super) fn move_to(&mut self, position: Position) {
        self.position = position;
    }
}
