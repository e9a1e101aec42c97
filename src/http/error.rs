//! Turns every module's failures into statuses.
//!
//! 503 promises that nothing was sent. After a send there is only 502 or 504, never 500 or 408:
//! clients retry those, and would run the job twice.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::auth::AuthError;
use crate::dispatch::{Cause, DispatchError};
use crate::fleet::FleetError;
use crate::functions::FunctionError;
use crate::jobs::JobError;
use crate::metrics::METRICS;
use crate::model::{Jid, Returned, TargetError};
use crate::policy::Refusal;
use crate::registry::RegistryError;
use crate::relay::{ErrorKind, RemoteError};
use crate::rollouts::RolloutError;
use crate::salt::{CommandError, OverBudget, RequestError};
use crate::store::StoreError;
use crate::tasks::TaskError;

/// The code of a call that the user's rights do not cover.
pub(super) const FORBIDDEN: &str = "forbidden";
pub(super) const UNAUTHENTICATED: &str = "unauthenticated";
pub(super) const ADDRESS_REFUSED: &str = "address_refused";
/// The `Retry-After` of a user who has too many jobs or rollouts.
const UNTIL_WORK_ENDS: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    /// Stable, for programs.
    pub code: &'static str,
    pub message: String,
    pub jid: Option<Jid>,
    /// The field of the request that is wrong. A thin pointer keeps the error small.
    pub field: Option<Arc<String>>,
    /// The answers of the commands of a list that ran before this one.
    pub completed: Option<Vec<Returned>>,
    pub retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self {
            status,
            code,
            message: message.to_string(),
            jid: None,
            field: None,
            completed: None,
            retry_after: None,
        }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn invalid_field(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_field", message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub fn no_minions() -> Self {
        Self::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "no_minions",
            "the target matches no minion, so nothing was sent",
        )
    }

    pub fn wrong_method() -> Self {
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong_method",
            "this route does not take that method; see `Allow`",
        )
    }

    /// After a panic. Not 500, which clients retry: a job may have gone out.
    pub fn crashed() -> Self {
        Self::new(
            StatusCode::BAD_GATEWAY,
            "internal",
            "the gateway failed while handling this request; its log has the cause",
        )
    }

    pub fn timeout(message: impl Display, jid: Option<Jid>) -> Self {
        Self { jid, ..Self::new(StatusCode::GATEWAY_TIMEOUT, "timeout", message) }
    }

    /// For a failure to read back a change that was made, which a client must not simply retry.
    pub fn after_change(self, change: impl Display, jid: Option<Jid>) -> Self {
        Self::timeout(format!("{change}, but cannot be read yet: {}", self.message), jid)
    }

    /// A 429. `limit` is the name of the limit in the metrics.
    pub fn too_many(limit: &'static str, message: impl Display, wait: Duration) -> Self {
        METRICS.limited.count(limit);
        let error = Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", message);
        Self { retry_after: Some(wait), ..error }
    }

    fn unavailable(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }
}

/// Without a body: `layers::write_error` adds one, in the shape of the route's API.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry = self.retry_after.map(|wait| [(header::RETRY_AFTER, wait.as_secs() + 1)]);
        (self.status, retry, Extension(self), ()).into_response()
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotSent(_) => Self::unavailable("master_unavailable", error),
            RequestError::NoReply(_) => Self::timeout(error, None),
        }
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Request(error) => error.into(),
            CommandError::Denied => Self::new(StatusCode::FORBIDDEN, FORBIDDEN, error),
            CommandError::Rejected(_) => {
                Self::new(StatusCode::BAD_GATEWAY, "master_rejected", error)
            }
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "the store failed");
        if matches!(error, StoreError::Audit) {
            return Self::unavailable(
                "audit_unavailable",
                "the audit record cannot be written, so nothing was done; the log has the cause",
            );
        }
        Self::unavailable(
            "store_unavailable",
            "the gateway's database is not available; its log has the cause",
        )
    }
}

impl From<OverBudget> for ApiError {
    fn from(error: OverBudget) -> Self {
        METRICS.limited.count("matching");
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "matching_limit", error)
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        if let Some(over_budget) = OverBudget::of(&error) {
            return over_budget.into();
        }
        tracing::error!(%error, "the master's files cannot be read");
        Self::unavailable(
            "master_unavailable",
            format!("the master's files cannot be read: {error}"),
        )
    }
}

impl From<TargetError> for ApiError {
    fn from(error: TargetError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_target", error)
    }
}

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Missing | AuthError::Refused | AuthError::BadToken => {
                Self::new(StatusCode::UNAUTHORIZED, UNAUTHENTICATED, error)
            }
            // The real cause would reveal that the password was right.
            AuthError::NotAdmitted(_) => AuthError::Refused.into(),
            AuthError::Incomplete(_) | AuthError::Lifetime | AuthError::Invalid(_) => {
                Self::bad_request(error)
            }
            AuthError::Throttled(wait) => Self::too_many("wrong_passwords", error, wait),
            AuthError::TooMany(wait) => Self::too_many("user", error, wait),
            AuthError::IssuerUnavailable => Self::unavailable("issuer_unavailable", error),
            AuthError::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, FORBIDDEN, error),
            AuthError::Unknown(_) => Self::not_found(error),
            AuthError::Busy => Self::unavailable("busy", error),
            // The cause names the master's paths, and this caller has not logged in.
            AuthError::Master(_) => Self::unavailable(
                "master_unavailable",
                "the Salt master, which checks these credentials, is not available",
            ),
            AuthError::Store(error) => error.into(),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(error: Refusal) -> Self {
        match error {
            Refusal::Denied(_) => Self::new(StatusCode::FORBIDDEN, FORBIDDEN, error),
            Refusal::ClientDisabled(_) => {
                Self::new(StatusCode::FORBIDDEN, "client_disabled", error)
            }
            Refusal::Name(_) => Self::bad_request(error),
            Refusal::Target(error) => error.into(),
            Refusal::OverBudget(error) => error.into(),
            Refusal::Files(error) => error.into(),
            Refusal::Store(error) => error.into(),
        }
    }
}

impl From<JobError> for ApiError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::JidTaken(_) => Self::bad_request(error),
            JobError::Unconfirmed { ref jid, .. } => Self::timeout(&error, Some(jid.clone())),
            JobError::ShareTaken => Self::too_many("jobs_share", error, UNTIL_WORK_ENDS),
            JobError::Full => {
                METRICS.limited.count("jobs");
                Self::unavailable("busy", error)
            }
            JobError::Master(error) => error.into(),
            JobError::Target(error) => error.into(),
            JobError::Files(error) => error.into(),
            JobError::Store(error) => error.into(),
        }
    }
}

impl From<FunctionError> for ApiError {
    fn from(error: FunctionError) -> Self {
        match error {
            FunctionError::Unknown(_) => {
                Self::new(StatusCode::BAD_REQUEST, "unknown_function", error)
            }
            FunctionError::Destructive
            | FunctionError::SecretResult(_)
            | FunctionError::Unsafe(_) => Self::bad_request(error),
            FunctionError::TooManyReads => {
                METRICS.limited.count("reads");
                Self::unavailable("busy", error)
            }
            FunctionError::Replayed(_) => Self::conflict(error),
            FunctionError::UnknownKeyword(_) => Self::invalid_field(error),
            FunctionError::NoPython(_) | FunctionError::NoWorker(_) => {
                Self::unavailable("worker_unavailable", error)
            }
            FunctionError::Worker { ref jid, .. }
            | FunctionError::Stopped { ref jid, .. }
            | FunctionError::NoResult(ref jid) => Self {
                jid: Some(jid.clone()),
                ..Self::new(StatusCode::BAD_GATEWAY, "call_failed", &error)
            },
            FunctionError::NotStarted(ref jid) => Self::timeout(&error, Some(jid.clone())),
            FunctionError::Refused(error) => error.into(),
            FunctionError::Master(error) => error.into(),
            FunctionError::Store(error) => error.into(),
        }
    }
}

impl From<DispatchError> for ApiError {
    fn from(error: DispatchError) -> Self {
        let cause = *error.0;
        match cause {
            Cause::InvalidArguments(_) => Self::invalid_field(cause),
            Cause::NoMinions => Self::no_minions(),
            Cause::NoMinionsHere(_) => Self { message: cause.to_string(), ..Self::no_minions() },
            Cause::CannotCancel(_) => Self::conflict(cause),
            Cause::KeyMismatch => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_mismatch", cause)
            }
            Cause::KeyHeld(ref jid) => Self { jid: jid.clone(), ..Self::conflict(&cause) },
            Cause::KeyReleased => Self::unavailable("busy", cause),
            Cause::Interrupted => Self::crashed(),
            Cause::PartlyDeleted(error) => {
                let why = Self::from(error).message;
                Self::timeout(
                    format!("the deletion may be incomplete, so send it again: {why}"),
                    None,
                )
            }
            Cause::Refusal(error) => error.into(),
            Cause::Job(error) => error.into(),
            Cause::Function(error) => error.into(),
            Cause::Store(error) => error.into(),
            Cause::Remote(error) => error.into(),
        }
    }
}

impl From<RemoteError> for ApiError {
    fn from(error: RemoteError) -> Self {
        match error.kind {
            ErrorKind::Forbidden => Self::new(StatusCode::FORBIDDEN, FORBIDDEN, error),
            ErrorKind::Invalid => Self::invalid_field(error),
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::Conflict => Self::conflict(error),
            ErrorKind::NoMinions => Self { message: error.message, ..Self::no_minions() },
            ErrorKind::Unavailable => Self::unavailable("master_unavailable", error),
            ErrorKind::Unknown => Self::timeout(&error, error.jid.as_deref().and_then(Jid::parse)),
        }
    }
}

impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Refused(error) => error.into(),
            RegistryError::Files(error) => error.into(),
            RegistryError::Store(error) => error.into(),
            other => RemoteError::from(other).into(),
        }
    }
}

impl From<FleetError> for ApiError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Moved(_) | FleetError::NoMinionData => {
                Self::new(StatusCode::CONFLICT, "data_moved", error)
            }
            FleetError::Cache(_) => Self::unavailable("worker_unavailable", error),
            FleetError::UnknownKey => Self::not_found(error),
            FleetError::Conflict(_) => Self::conflict(error),
            FleetError::Refused(error) => error.into(),
            FleetError::Registry(error) => error.into(),
            FleetError::Remote(error) => error.into(),
            FleetError::Dispatch(error) => error.into(),
            FleetError::Function(error) => error.into(),
            FleetError::Job(error) => error.into(),
            FleetError::Files(error) => error.into(),
            FleetError::Store(error) => error.into(),
        }
    }
}

impl From<TaskError> for ApiError {
    fn from(error: TaskError) -> Self {
        let at = |field: &str| Self {
            field: Some(Arc::new(field.into())),
            ..Self::invalid_field(&error)
        };
        match error {
            TaskError::Unknown => Self::not_found(error),
            TaskError::Changed => Self::conflict(error),
            TaskError::Input(ref input) => at(&format!("inputs.{}", input.name)),
            TaskError::Field(field, _) => at(field),
            TaskError::Refused(error) => error.into(),
            TaskError::Rollout(error) => error.into(),
            TaskError::Fleet(error) => error.into(),
            TaskError::Dispatch(error) => error.into(),
        }
    }
}

impl From<RolloutError> for ApiError {
    fn from(error: RolloutError) -> Self {
        match error {
            RolloutError::Unknown => Self::not_found(error),
            RolloutError::NoMinions => Self::no_minions(),
            RolloutError::WrongState(_) | RolloutError::Conflict(_) => Self::conflict(error),
            RolloutError::Invalid(_) => Self::invalid_field(error),
            RolloutError::TooMany => Self::too_many("rollouts", error, UNTIL_WORK_ENDS),
            RolloutError::Refused(error) => error.into(),
            RolloutError::Unconfirmed(_) => Self::timeout(error, None),
            RolloutError::Dispatch(error) => error.into(),
            RolloutError::Auth(error) => error.into(),
            RolloutError::Fleet(error) => error.into(),
            RolloutError::Job(error) => error.into(),
            RolloutError::Store(error) => error.into(),
        }
    }
}
