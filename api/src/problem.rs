//! Errors.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An error, as RFC 9457 describes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[schema(example = "about:blank")]
    pub r#type: String,
    #[schema(example = "Unprocessable Entity")]
    pub title: String,
    #[schema(example = 422)]
    pub status: u16,
    /// Stable, for programs: `bad_request`, `invalid_field`, `invalid_target`, `no_minions`,
    /// `unknown_function`, `unauthenticated`, `forbidden`, `client_disabled`, `not_found`,
    /// `conflict`, `idempotency_mismatch`, `master_unavailable`, `timeout` and others.
    #[schema(example = "no_minions")]
    pub code: String,
    /// The cause, for people.
    #[schema(example = "the target matches no minion, so nothing was sent")]
    pub detail: String,
    /// Set where a job was sent, and may still run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub jid: Option<String>,
    /// For a task's run, the field of the request that is wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, example = "inputs.version")]
    pub field: Option<String>,
    /// As in `X-Request-Id`, the log and the audit trail.
    #[schema(example = "5f0c1d7e9ab34c21")]
    pub request_id: String,
}
