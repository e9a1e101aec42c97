//! The audit trail.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Admin, Params};
use super::paging;
use crate::audit::{ActionName, AuditRecord, Verdict};
use crate::http::{ApiError, AppState};
use crate::model::RetentionClass;
use crate::store::{AuditFilter, AuditKeys};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AuditParams {
    user: Option<String>,
    eauth: Option<String>,
    action: Option<ActionName>,
    verdict: Option<Verdict>,
    /// Calls of this function, or of one that matches this glob; in a list of functions too.
    function: Option<String>,
    /// Calls that reached this minion or were meant for it, and changes of its key.
    minion: Option<String>,
    /// Calls with this text in an argument, or in a `keyword=value`. Masked secrets are not found.
    argument: Option<String>,
    /// What was done with the API key of this id.
    api_key: Option<String>,
    jid: Option<String>,
    request_id: Option<String>,
    /// `false` leaves out what was allowed and only read.
    reads: Option<bool>,
    /// Records of this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Records before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// Records in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct AuditRecordList {
    items: Vec<AuditRecord>,
    #[schema(required)]
    next_cursor: Option<String>,
}

/// List audit records
///
/// Newest first. Needs full rights.
#[utoipa::path(get, path = "/audit", tag = "access", params(AuditParams), responses((status = OK, body = AuditRecordList, description = "One page")))]
pub(super) async fn list_audit_records(
    State(app): State<Arc<AppState>>,
    Admin(session): Admin,
    Params(params): Params<AuditParams>,
) -> Result<Json<AuditRecordList>, ApiError> {
    let AuditParams { user, eauth, action, verdict, function, jid, request_id, .. } = params;
    let action = action.map(|name| name.0);
    let verdict = verdict.map(Verdict::name);
    let without = (params.reads == Some(false)).then_some(RetentionClass::Reads);
    let keys = AuditKeys { user, eauth, action, verdict, jid, request_id };
    let AuditParams { minion, argument, api_key, .. } = params;
    let hidden_masters = app.registry.without_full_rights(&session.principal).await?;
    let filter = AuditFilter { keys, function, minion, argument, api_key, without, hidden_masters };
    let before = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let page = app.audit.list(&filter, (params.since, params.until), before, limit).await?;
    Ok(Json(AuditRecordList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}
