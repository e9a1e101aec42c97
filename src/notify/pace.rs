//! When a queue is due: to be gathered, for a retry, or to be taken from a gateway that has died.
//!
//! Each wait runs from when this gateway saw the queue's row change, by the monotonic clock. A date
//! in the row could come from a clock that has jumped, or from another gateway's.

use std::time::Duration;

use tokio::time::Instant;

use super::post::TIME_LIMIT;
use crate::store::QueueRow;

/// (quiet seconds, longest seconds) for each level. Gathering ends when either has passed. Each
/// round raises the level, so a first notice goes out quickly and a flood makes few messages.
const GATHERING: [(u64, u64); 7] =
    [(2, 5), (2, 30), (2, 60), (3, 120), (5, 300), (10, 300), (30, 300)];
/// A queue drops one level in [`GATHERING`] for each idle period of this length.
const IDLE_PER_LEVEL: Duration = Duration::from_secs(60);

const LEASE: Duration = TIME_LIMIT.saturating_add(Duration::from_secs(5));
const FIRST_RETRY: Duration = Duration::from_secs(4);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const RETRY_FOR: Duration = Duration::from_hours(24);

/// The pause after this many failed attempts.
fn retry_pause(attempts: i64) -> Duration {
    (FIRST_RETRY * (1 << (attempts - 1).clamp(0, 16))).min(LONGEST_RETRY)
}

/// Whether the pauses before this attempt add up to a day. Time in which no gateway ran is left out.
pub(super) fn is_last_attempt(number: i64) -> bool {
    (1..number).map(retry_pause).sum::<Duration>() >= RETRY_FOR
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Gather,
    Send,
}

pub(super) struct Pace {
    seen: QueueRow,
    newest_at: Instant,
    /// When the oldest notice that waits was first seen.
    waiting_since: Instant,
    attempt_at: Instant,
    /// Whether to retry soon, however long the pause has grown.
    is_hurried: bool,
    level: usize,
    round_at: Instant,
}

impl Pace {
    pub fn new(seen: QueueRow) -> Self {
        let now = Instant::now();
        Self {
            seen,
            newest_at: now,
            waiting_since: now,
            attempt_at: now,
            is_hurried: true,
            level: 0,
            round_at: now,
        }
    }

    pub fn see(&mut self, row: QueueRow) {
        let now = Instant::now();
        let seen = &self.seen;
        if row.newest != seen.newest {
            self.newest_at = now;
        }
        if (&row.message_id, row.attempts, row.sending)
            != (&seen.message_id, seen.attempts, seen.sending)
        {
            self.attempt_at = now;
            self.is_hurried = false;
        }
        if row.rounds != seen.rounds {
            self.level = (self.calmed_level() + 1).min(GATHERING.len() - 1);
            self.round_at = now;
        }
        if seen.waiting == 0 || row.version != seen.version {
            self.waiting_since = now;
        }
        self.seen = row;
    }

    fn calmed_level(&self) -> usize {
        let calm = self.waiting_since.duration_since(self.round_at);
        self.level.saturating_sub((calm.as_secs() / IDLE_PER_LEVEL.as_secs()) as usize)
    }

    /// For a new config, which may have mended the destination.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Restarts the lease after a database failure, during which the sender could not record its
    /// result.
    pub fn extend_lease(&mut self) {
        if self.seen.sending {
            self.attempt_at = Instant::now();
        }
    }

    pub fn due(&self) -> Option<Action> {
        let row = &self.seen;
        if row.message_id.is_some() {
            let pause = match row.attempts {
                0 => Duration::ZERO,
                _ if row.sending => LEASE,
                _ if self.is_hurried => FIRST_RETRY,
                attempts => retry_pause(attempts),
            };
            return (self.attempt_at.elapsed() >= pause).then_some(Action::Send);
        }
        let (quiet, longest) = GATHERING[self.calmed_level()];
        let has_gathered = self.newest_at.elapsed().as_secs() >= quiet
            || self.waiting_since.elapsed().as_secs() >= longest;
        (row.round_end.is_some() || (row.waiting > 0 && has_gathered)).then_some(Action::Gather)
    }
}
