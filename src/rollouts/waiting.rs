//! The reason of a rollout that is `running` but cannot go on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{RolloutError, Rollouts};
use crate::auth::AuthError;
use crate::fleet::FleetError;
use crate::jobs::JobError;
use crate::model::RolloutState;
use crate::policy::Refusal;
use crate::store::{RolloutRow, StoreError};

/// How long an unstored reason is shown. A lasting error recurs within this time, unless another
/// gateway has taken over the rollout.
const UNSTORED_LIFETIME: Duration = Duration::from_secs(60);

/// The reasons that could not be stored, by rollout. The database itself may be what failed.
#[derive(Default)]
pub(crate) struct UnstoredReasons(Mutex<HashMap<String, (String, Instant)>>);

impl UnstoredReasons {
    fn insert(&self, id: &str, reason: &str) {
        let mut reasons = self.0.lock();
        reasons.retain(|_, (_, since)| since.elapsed() < UNSTORED_LIFETIME);
        reasons.insert(id.into(), (reason.into(), Instant::now()));
    }

    pub(super) fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    /// Puts the reason in the row of a running rollout.
    pub(super) fn fill_in(&self, mut row: RolloutRow) -> RolloutRow {
        if let Some((reason, since)) = self.0.lock().get(&row.id)
            && since.elapsed() < UNSTORED_LIFETIME
            && row.state == RolloutState::Running
        {
            row.reason = Some(reason.clone());
        }
        row
    }
}

/// The reason shown for an error. As in API errors, the database's own message is only logged.
fn reason_for(error: &RolloutError) -> String {
    let store_error = match error {
        RolloutError::Store(error)
        | RolloutError::Auth(AuthError::Store(error))
        | RolloutError::Fleet(FleetError::Store(error))
        | RolloutError::Job(JobError::Store(error))
        | RolloutError::Refused(Refusal::Store(error)) => Some(error),
        RolloutError::Dispatch(error) => error.store_error(),
        _ => None,
    };
    let cause = match store_error {
        None | Some(StoreError::Audit) => error.to_string(),
        Some(_) => "the gateway's database is not available".into(),
    };
    format!("It waits, and tries again, because {cause}.")
}

impl Rollouts {
    pub(super) async fn note_error(&self, id: &str, error: &RolloutError) {
        self.note_waiting(id, &reason_for(error)).await;
    }

    /// Like [`Self::note_error`], without a write to the database.
    pub(super) fn remember_error(&self, id: &str, error: &RolloutError) {
        self.unstored_reasons.insert(id, &reason_for(error));
    }

    pub(super) async fn note_waiting(&self, id: &str, reason: &str) {
        self.unstored_reasons.insert(id, reason);
        if self.store_reason(id, Some(reason)).await.is_ok() {
            self.unstored_reasons.remove(id);
        }
    }

    /// Clears the reason of a rollout that has made a step, or waits only for its minions.
    pub(super) async fn note_progress(&self, row: &RolloutRow) -> Result<(), StoreError> {
        if row.reason.is_none() || row.state != RolloutState::Running {
            return Ok(());
        }
        self.unstored_reasons.remove(&row.id);
        self.store_reason(&row.id, None).await
    }

    async fn store_reason(&self, id: &str, reason: Option<&str>) -> Result<(), StoreError> {
        let Some(row) = self.store.rollout(id).await? else { return Ok(()) };
        if row.reason.as_deref() != reason && self.store.set_running_reason(id, reason).await? {
            self.announce(&row, RolloutState::Running, reason.map(String::from));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::DispatchError;

    #[test]
    fn the_databases_own_message_is_not_shown() {
        let failure = || StoreError::from(sqlx::Error::Protocol("INTERNAL".into()));
        let errors: [DispatchError; 3] =
            [failure().into(), JobError::from(failure()).into(), Refusal::from(failure()).into()];
        for error in errors {
            assert!(reason_for(&error.into()).ends_with("database is not available."));
        }
    }
}
