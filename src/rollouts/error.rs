//! Why a rollout was not started or steered, or cannot go on.

use super::limit::MAX_UNFINISHED;
use crate::auth::AuthError;
use crate::dispatch::{Delivery, DispatchError, HasDelivery};
use crate::fleet::FleetError;
use crate::jobs::JobError;
use crate::model::RolloutState;
use crate::policy::Refusal;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RolloutError {
    #[error("there is no such rollout")]
    Unknown,
    #[error("the target matches no minion")]
    NoMinions,
    #[error("the rollout is {}", .0.name())]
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
