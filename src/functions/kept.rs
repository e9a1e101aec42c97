//! How much of a native call's value enters its record, which is fired, stored and kept as a whole.

use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Functions;
use super::context::Failure;
use crate::model::{ReadError, Returned};
use crate::salt::wire::markers::TRIMMED;
use crate::share::{FairPermit, FairSemaphore, Holder};

/// In memory, which is about 6 MB of JSON. A record is copied twice on its way.
const MOST_KEPT: usize = if cfg!(test) { 2 << 20 } else { 64 << 20 };
/// A value that is larger waits for its turn.
const ANY_TIME: usize = 1 << 20;
const QUEUE: usize = 32_768;
const WAIT: Duration = Duration::from_secs(600);

pub(super) fn turns() -> FairSemaphore {
    FairSemaphore::without_reserve(1, QUEUE)
}

pub(super) struct Kept {
    /// With Salt's marker for each minion's value, if `whole` is set.
    pub value: Value,
    /// For a caller who waits, where the record does not have all.
    pub whole: Option<Returned>,
    pub success: bool,
    /// To be held until the record is stored.
    pub turn: Option<FairPermit>,
}

impl Functions {
    /// A call that is not recorded keeps nothing that is lazy.
    pub(super) async fn keep(
        &self,
        holder: &Holder,
        returned: Returned,
        is_recorded: bool,
        stop: CancellationToken,
    ) -> Result<Kept, Failure> {
        if !returned.is_lazy() {
            return Ok(Kept::all(returned.into_value(), None));
        }
        if is_recorded {
            if let Some(value) = self.value_within(&returned, ANY_TIME).await? {
                return Ok(Kept::all(value, None));
            }
            if let Ok(turn) = self.large_records.take(holder, 1, WAIT).await
                && let Some(value) = self.value_within(&returned, MOST_KEPT).await?
            {
                return Ok(Kept::all(value, Some(turn)));
            }
        }
        let trimming = self.master.files(move |_| {
            let success =
                returned.field("data").map_or(Ok(true), |data| each_passes(data, &stop))?;
            let value = returned.clone().unread_as(&TRIMMED.into());
            Ok(Kept { value, whole: Some(returned), success, turn: None })
        });
        trimming.await?
    }

    async fn value_within(
        &self,
        returned: &Returned,
        mut room: usize,
    ) -> Result<Option<Value>, Failure> {
        let returned = returned.clone();
        match self.master.files(move |_| returned.value_within(&mut room)).await? {
            Err(ReadError::TooLarge) => Ok(None),
            read => Ok(Some(read?)),
        }
    }
}

impl Kept {
    fn all(value: Value, turn: Option<FairPermit>) -> Self {
        let success = value.get("data").is_none_or(|data| passes_as_states(data, false));
        Self { value, whole: None, success, turn }
    }
}

/// Salt reads any `data` in a result as a state run, and fails the call unless every state passed.
fn passes_as_states(data: &Value, nested: bool) -> bool {
    let states = data.as_object().filter(|states| !states.is_empty());
    states.is_some_and(|states| states.values().all(|state| one_passes(state, nested)))
}

fn one_passes(state: &Value, nested: bool) -> bool {
    match (state.as_object(), state.get("result")) {
        (None, _) => nested,
        (_, Some(result)) => *result != false,
        (_, None) => passes_as_states(state, true),
    }
}

/// [`passes_as_states`], an entry at a time. It blocks.
fn each_passes(data: Returned, stop: &CancellationToken) -> Result<bool, Failure> {
    let entries = match data.into_entries() {
        Ok((true, entries)) => entries,
        Ok((false, _)) => return Ok(false),
        Err(whole) => return Ok(passes_as_states(&whole.into_value(), false)),
    };
    let mut has_any = false;
    for entry in entries {
        if stop.is_cancelled() {
            return Err(Failure::Cancelled);
        }
        if !one_passes(&entry?.1.into_value(), false) {
            return Ok(false);
        }
        has_any = true;
    }
    Ok(has_any)
}
