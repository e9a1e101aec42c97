//! What a request holds of the memory for answers, and its turns to make them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::StatusCode;

use super::{RETRY_AFTER, RequestPermit};
use crate::http::ApiError;
use crate::http::answer::{SLICE_BYTES, WHOLE_BYTES};
use crate::http::limits::{ANSWER_BYTES, REQUEST_ANSWER_BYTES};
use crate::metrics::METRICS;
use crate::share::{FairPermit, FairSemaphore, Holder, NoRoom};

const TURN_WAIT: Duration = Duration::from_secs(60);

/// The start of each answer is free, so that small ones always work. No answer counts for more than
/// fits in an idle gateway, so that one call is never too large.
fn counted(bytes: usize) -> usize {
    bytes.saturating_sub(SLICE_BYTES).min(REQUEST_ANSWER_BYTES)
}

fn busy(limit: &'static str, message: String) -> ApiError {
    METRICS.limited.count(limit);
    let busy = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", message);
    ApiError { retry_after: Some(RETRY_AFTER), ..busy }
}

fn refusal(cause: NoRoom) -> ApiError {
    let pool = format!("the {} MiB of memory for answers", ANSWER_BYTES >> 20);
    match cause {
        NoRoom::Full => busy("answers", format!("answers that are being sent have taken {pool}")),
        NoRoom::ShareTaken => busy(
            "answers_share",
            format!("this user's unread answers have taken its share of {pool}"),
        ),
    }
}

impl RequestPermit {
    /// Says whether the request may have sent or changed anything. If so, it is no longer refused.
    pub fn set_has_acted(&self, has_acted: bool) {
        self.has_acted.store(has_acted, Relaxed);
    }

    pub fn has_acted(&self) -> bool {
        self.has_acted.load(Relaxed)
    }

    pub fn is_of_user(&self) -> bool {
        matches!(self.held.lock().holder, Holder::User(_))
    }

    /// Counts the answer as `bytes` from now on. Fails only if the request has not acted.
    pub fn hold_answer(&self, bytes: usize) -> Result<(), ApiError> {
        if !self.has_acted() {
            self.held.lock().answer.grow_to(counted(bytes)).map_err(refusal)?;
        }
        self.count_answer(bytes);
        Ok(())
    }

    /// For an answer that can no longer be refused. It may use up its user's share, and leaves the
    /// rest to others. Returns whether all of it fits.
    pub fn count_answer(&self, bytes: usize) -> bool {
        self.held.lock().answer.resize_within_share(counted(bytes)) == counted(bytes)
    }

    /// Call this before sending a job whose answer may be large.
    pub fn require_room_for_answer(&self) -> Result<(), ApiError> {
        self.held.lock().answer.could_grow_by(WHOLE_BYTES).map_err(refusal)
    }

    pub fn has_room_for_answer(&self) -> bool {
        self.held.lock().answer.could_grow_by(WHOLE_BYTES).is_ok()
    }

    /// For a blocking thread that unpacks values, which are counted only once they are written.
    pub async fn turn_to_write(&self) -> Result<FairPermit, ApiError> {
        self.turn(&self.limits.answer_writers).await
    }

    /// For reading a page of results, whose size is known only afterwards.
    pub async fn turn_to_read_page(&self) -> Result<FairPermit, ApiError> {
        self.turn(&self.limits.page_readers).await
    }

    async fn turn(&self, turns: &FairSemaphore) -> Result<FairPermit, ApiError> {
        let holder = self.held.lock().holder.clone();
        let late = |_| busy("answer_turns", "too many large answers are being made at once".into());
        turns.take(&holder, 1, TURN_WAIT).await.map_err(late)
    }
}
