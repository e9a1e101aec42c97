//! Bounds what the answers of a list of commands hold while its later commands run.

use axum::http::StatusCode;

use crate::background;
use crate::http::ApiError;
use crate::http::limits::REQUEST_ANSWER_BYTES;
use crate::http::place::RequestPermit;
use crate::metrics::METRICS;
use crate::model::{ReadError, Returned};

#[derive(Default)]
pub(super) struct ListMemory {
    weight: usize,
    /// How many entries `weight` covers.
    weighed: usize,
}

fn too_large() -> ApiError {
    METRICS.limited.count("list_answers");
    let message = format!(
        "the answers of a list may hold {} MiB of memory before its last command; send its commands one by one",
        REQUEST_ANSWER_BYTES >> 20
    );
    ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "answer_too_large", message)
}

impl ListMemory {
    /// Call this before each further command. If that `may_change` anything, what the earlier
    /// answers have yet to read is read first.
    pub async fn hold(
        &mut self,
        place: &RequestPermit,
        entries: &mut [Returned],
        may_change: bool,
    ) -> Result<(), ApiError> {
        self.weight += entries[self.weighed..].iter().map(Returned::weight).sum::<usize>();
        self.weighed = entries.len();
        let mut room = REQUEST_ANSWER_BYTES.checked_sub(self.weight).ok_or_else(too_large)?;
        for entry in entries.iter_mut().filter(|entry| may_change && entry.may_change()) {
            let turn = place.turn_to_write().await?;
            let unread = entry.clone();
            let reading = background::blocking(move || {
                unread.read_within(&mut room).map(|read| (read, room, turn))
            });
            let _turn;
            (*entry, room, _turn) = reading.await.map_err(|error| match error {
                ReadError::TooLarge => too_large(),
                ReadError::Files(error) => error.into(),
            })?;
            self.weight = REQUEST_ANSWER_BYTES - room;
            place.hold_answer(self.weight)?;
        }
        place.hold_answer(self.weight)
    }
}
