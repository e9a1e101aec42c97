//! Why a job was not started, and whether it may run all the same.

use crate::functions::FunctionError;
use crate::jobs::JobError;
use crate::model::Jid;
use crate::policy::Refusal;
use crate::relay::{ErrorKind, RemoteError};
use crate::salt::{CommandError, RequestError};
use crate::store::StoreError;

/// What a failed request has sent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Delivery {
    /// Nothing, and a repeat would be refused too.
    Refused,
    /// Nothing. A repeat may succeed.
    NotSent,
    /// It may have run, or may yet, under this jid if that is known. It must not be sent again.
    MaybeSent(Option<Jid>),
}

pub(crate) trait HasDelivery {
    fn delivery(&self) -> Delivery;

    /// Whether it failed only because a repeat of the request took over its `Idempotency-Key`.
    fn has_lost_its_key(&self) -> bool;
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct DispatchError(pub Box<Cause>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0}")]
    InvalidArguments(String),
    #[error("the target matches no minion, so nothing was sent")]
    NoMinions,
    /// With the warning about other masters.
    #[error("the target matches no minion of this master, so nothing was sent. {0}")]
    NoMinionsHere(String),
    #[error("{0}")]
    CannotCancel(&'static str),
    #[error("this `Idempotency-Key` was used with another request")]
    KeyMismatch,
    /// saltctl tells this conflict from others by the header's name in the message.
    #[error(
        "the first request with this `Idempotency-Key` is still going, or was cut off and may have run; it is not run again"
    )]
    KeyHeld(Option<Jid>),
    #[error("another request with this `Idempotency-Key` has failed; nothing was sent")]
    KeyReleased,
    /// The task that did the work panicked, or the gateway is stopping.
    #[error("the gateway failed while handling it")]
    Interrupted,
    /// The job's data is marked as deleted, but may not be erased everywhere.
    #[error(transparent)]
    PartlyDeleted(StoreError),
    #[error(transparent)]
    Refusal(#[from] Refusal),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Function(#[from] FunctionError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Another master's gateway refused it, failed, or did not answer.
    #[error(transparent)]
    Remote(#[from] RemoteError),
}

impl<T: Into<Cause>> From<T> for DispatchError {
    fn from(cause: T) -> Self {
        Self(Box::new(cause.into()))
    }
}

impl DispatchError {
    /// Set if the gateway's database is the cause, at whichever step.
    pub fn store_error(&self) -> Option<&StoreError> {
        match &*self.0 {
            Cause::Store(error)
            | Cause::Refusal(Refusal::Store(error))
            | Cause::Job(JobError::Store(error))
            | Cause::Function(FunctionError::Store(error)) => Some(error),
            _ => None,
        }
    }
}

impl HasDelivery for DispatchError {
    fn delivery(&self) -> Delivery {
        match &*self.0 {
            Cause::InvalidArguments(_)
            | Cause::NoMinions
            | Cause::NoMinionsHere(_)
            | Cause::CannotCancel(_)
            | Cause::KeyMismatch => Delivery::Refused,
            Cause::KeyReleased | Cause::Store(_) => Delivery::NotSent,
            Cause::KeyHeld(jid) => Delivery::MaybeSent(jid.clone()),
            Cause::Interrupted | Cause::PartlyDeleted(_) => Delivery::MaybeSent(None),
            Cause::Refusal(refusal) => of_refusal(refusal),
            Cause::Job(error) => of_job(error),
            Cause::Function(error) => of_function(error),
            Cause::Remote(error) => match error.kind {
                ErrorKind::Unavailable => Delivery::NotSent,
                ErrorKind::Unknown => {
                    Delivery::MaybeSent(error.jid.as_deref().and_then(Jid::parse))
                }
                _ => Delivery::Refused,
            },
        }
    }

    fn has_lost_its_key(&self) -> bool {
        matches!(self.store_error(), Some(StoreError::KeyTakenOver))
    }
}

impl From<DispatchError> for RemoteError {
    fn from(error: DispatchError) -> Self {
        let kind = match (error.delivery(), &*error.0) {
            (_, Cause::Remote(error)) => return error.clone(),
            (Delivery::MaybeSent(jid), _) => {
                let jid = jid.map(|jid| jid.to_string());
                return Self { jid, ..Self::new(ErrorKind::Unknown, error) };
            }
            (Delivery::NotSent, _) => match error.store_error() {
                Some(cause) => return Self::of_store(cause),
                None => ErrorKind::Unavailable,
            },
            (_, Cause::NoMinions | Cause::NoMinionsHere(_)) => ErrorKind::NoMinions,
            (_, Cause::CannotCancel(_)) => ErrorKind::Conflict,
            (
                _,
                Cause::Refusal(Refusal::Denied(_) | Refusal::ClientDisabled(_))
                | Cause::Job(JobError::Master(CommandError::Denied))
                | Cause::Function(
                    FunctionError::Refused(Refusal::Denied(_) | Refusal::ClientDisabled(_))
                    | FunctionError::Master(CommandError::Denied),
                ),
            ) => ErrorKind::Forbidden,
            (Delivery::Refused, _) => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

impl From<Refusal> for RemoteError {
    fn from(error: Refusal) -> Self {
        DispatchError::from(error).into()
    }
}

impl From<JobError> for RemoteError {
    fn from(error: JobError) -> Self {
        DispatchError::from(error).into()
    }
}

fn of_refusal(refusal: &Refusal) -> Delivery {
    match refusal {
        Refusal::Denied(_)
        | Refusal::ClientDisabled(_)
        | Refusal::Name(_)
        | Refusal::Target(_)
        | Refusal::OverBudget(_) => Delivery::Refused,
        Refusal::Files(_) | Refusal::Store(_) => Delivery::NotSent,
    }
}

fn of_command(error: &CommandError) -> Delivery {
    match error {
        CommandError::Denied | CommandError::Rejected(_) => Delivery::Refused,
        CommandError::Request(RequestError::NoReply(_)) => Delivery::MaybeSent(None),
        CommandError::Request(RequestError::NotSent(_)) => Delivery::NotSent,
    }
}

fn of_job(error: &JobError) -> Delivery {
    match error {
        JobError::JidTaken(_) | JobError::Target(_) => Delivery::Refused,
        JobError::ShareTaken | JobError::Full | JobError::Files(_) | JobError::Store(_) => {
            Delivery::NotSent
        }
        JobError::Unconfirmed { jid, .. } => Delivery::MaybeSent(Some(jid.clone())),
        JobError::Master(error) => of_command(error),
    }
}

fn of_function(error: &FunctionError) -> Delivery {
    match error {
        FunctionError::Unknown(_)
        | FunctionError::UnknownKeyword(_)
        | FunctionError::Destructive
        | FunctionError::SecretResult(_)
        | FunctionError::Unsafe(_)
        | FunctionError::Replayed(_) => Delivery::Refused,
        FunctionError::TooManyReads
        | FunctionError::NoPython(_)
        | FunctionError::NoWorker(_)
        | FunctionError::Store(_) => Delivery::NotSent,
        FunctionError::Worker { jid, .. }
        | FunctionError::Stopped { jid, .. }
        | FunctionError::NotStarted(jid)
        | FunctionError::NoResult(jid) => Delivery::MaybeSent(Some(jid.clone())),
        FunctionError::Refused(refusal) => of_refusal(refusal),
        FunctionError::Master(error) => of_command(error),
    }
}
