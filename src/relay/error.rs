//! Why another master did not do what it was asked, in a form that crosses the database.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::auth::AuthError;
use crate::model::TargetError;
use crate::salt::OverBudget;
use crate::store::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrorKind {
    Forbidden,
    Invalid,
    NotFound,
    Conflict,
    NoMinions,
    /// Nothing was done, and nothing will be. A repeat may succeed.
    Unavailable,
    /// It may have been done, or may yet be.
    Unknown,
}

impl ErrorKind {
    /// Whether the master said no, so that a repeat would be refused too.
    pub fn is_refusal(self) -> bool {
        !matches!(self, Self::Unavailable | Self::Unknown)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RemoteError {
    pub kind: ErrorKind,
    /// For the caller. It does not name the master that was asked.
    pub message: String,
    /// The job that may have been started.
    pub jid: Option<String>,
}

impl RemoteError {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), jid: None }
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Logs the cause and leaves it out, since it may name the database's host.
    pub fn of_store(error: &StoreError) -> Self {
        tracing::error!(%error, "the store failed");
        match error {
            StoreError::Audit | StoreError::PastDeadline => Self::unavailable(error),
            _ => Self::unavailable("the gateways' database is not available"),
        }
    }

    /// Puts the master's name before the message.
    pub fn of_master(self, master: &str) -> Self {
        let what = match self.kind {
            ErrorKind::Unavailable => "was not reached",
            ErrorKind::Unknown => "may have done it",
            _ => "refused it",
        };
        Self { message: format!("the master {master} {what}: {}", self.message), ..self }
    }
}

impl From<StoreError> for RemoteError {
    fn from(error: StoreError) -> Self {
        Self::of_store(&error)
    }
}

impl From<io::Error> for RemoteError {
    fn from(error: io::Error) -> Self {
        match OverBudget::of(&error) {
            Some(over_budget) => Self::new(ErrorKind::Invalid, over_budget),
            None => Self::unavailable(format!("its files cannot be read: {error}")),
        }
    }
}

impl From<TargetError> for RemoteError {
    fn from(error: TargetError) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }
}

impl From<AuthError> for RemoteError {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Store(error) => error.into(),
            AuthError::Busy | AuthError::IssuerUnavailable | AuthError::Master(_) => {
                Self::unavailable(error)
            }
            _ => Self::new(ErrorKind::Forbidden, error),
        }
    }
}
