//! Why a rollout was not started or steered, or cannot go on.

use super::limit::MAX_UNFINISHED;
use crate::auth::AuthError;
use crate::dispatch::{Delivery, DispatchError, HasDelivery};
use crate::fleet::FleetError;
use crate::jobs::JobError;
use crate::model::RolloutState;
use crate::policy::Refusal;
use crate::relay::{ErrorKind, RemoteError};
use crate::store::StoreError;

fn way_on(state: &RolloutState) -> &'static str {
    match state {
        RolloutState::Halted => "; a halted rollout is continued by retrying it",
        RolloutState::Cancelled => "; a cancelled rollout is continued by retrying it",
        _ => "",
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RolloutError {
    #[error("there is no such rollout")]
    Unknown,
    #[error("the target matches no minion")]
    NoMinions,
    #[error("the rollout is {}{}", .0.name(), way_on(.0))]
    WrongState(RolloutState),
    #[error("{0}")]
    Invalid(String),
    /// A retry does not fit the rollout as it is now.
    #[error("{0}")]
    Conflict(String),
    #[error(
        "this user has {MAX_UNFINISHED} rollouts that are running or paused, which is the most that one may have"
    )]
    TooMany,
    /// A commit whose reply is lost may still have happened.
    #[error(
        "the database did not confirm the rollout {0}, which may have started; look it up before starting another"
    )]
    Unconfirmed(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
}

/// For the errors of starting a rollout, which sends nothing itself.
impl HasDelivery for RolloutError {
    fn delivery(&self) -> Delivery {
        match self {
            Self::Unconfirmed(_) => Delivery::MaybeSent(None),
            Self::Dispatch(error) => error.delivery(),
            Self::Unknown
            | Self::NoMinions
            | Self::WrongState(_)
            | Self::Invalid(_)
            | Self::Conflict(_)
            | Self::Refused(_) => Delivery::Refused,
            Self::TooMany | Self::Auth(_) | Self::Fleet(_) | Self::Job(_) | Self::Store(_) => {
                Delivery::NotSent
            }
        }
    }

    fn has_lost_its_key(&self) -> bool {
        matches!(self, Self::Store(StoreError::KeyTakenOver))
    }
}

impl From<RemoteError> for RolloutError {
    fn from(error: RemoteError) -> Self {
        Self::Dispatch(error.into())
    }
}

/// For the errors of a survey.
impl From<RolloutError> for RemoteError {
    fn from(error: RolloutError) -> Self {
        match error {
            RolloutError::Refused(error) => error.into(),
            RolloutError::Auth(error) => error.into(),
            RolloutError::Fleet(error) => error.into(),
            RolloutError::Job(error) => error.into(),
            RolloutError::Store(error) => error.into(),
            RolloutError::Dispatch(error) => error.into(),
            other => Self::new(ErrorKind::Invalid, other),
        }
    }
}
