//! Counts one minion's states in one run.

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::Progress;
use crate::salt::StateEvent;

/// A longer id of a state is cut, to this many characters.
pub(super) const LONGEST_STATE_ID: usize = 200;
/// Before 3008 a state with requisites fires its event again, right after the first.
const REMEMBERED_NUMBERS: usize = 8;

pub(super) struct Tally {
    pub progress: Progress,
    recent_numbers: [Option<u64>; REMEMBERED_NUMBERS],
    /// Every event up to this time is in the count.
    complete_until: Timestamp,
    pub changed_at: Instant,
    pub has_returned: bool,
    /// Whether subscribers, and the store, have this count.
    pub is_published: bool,
    pub is_saved: bool,
    pub has_row: bool,
}

impl Tally {
    /// For a job that was published at this time.
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            progress: Progress::default(),
            recent_numbers: Default::default(),
            complete_until: started_at,
            changed_at: Instant::now(),
            has_returned: false,
            is_published: false,
            is_saved: true,
            has_row: false,
        }
    }

    /// Counts a state, unless it has been counted. The gateway has heard all events since `joined`.
    pub fn add(&mut self, state: &StateEvent, joined: Timestamp) {
        if self.recent_numbers.contains(&Some(state.run_number)) {
            return;
        }
        self.recent_numbers.rotate_right(1);
        self.recent_numbers[0] = Some(state.run_number);
        let mut done = self.progress.done.saturating_add(1);
        if self.complete_until < joined {
            // Only its number tells how many states ended unheard. It can be a little too high.
            done = done.max(state.run_number.saturating_add(1).try_into().unwrap_or(u32::MAX));
        }
        let done = done.min(state.total);
        self.progress = Progress {
            done,
            total: Some(state.total),
            failed: self.progress.failed.saturating_add(state.has_failed.into()).min(done),
            last: state.id.map(|id| id.chars().take(LONGEST_STATE_ID).collect()),
        };
        self.complete_until = Timestamp::now();
        self.changed_at = Instant::now();
        (self.has_returned, self.is_published, self.is_saved) = (false, false, false);
    }
}
