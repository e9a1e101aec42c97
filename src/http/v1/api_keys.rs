//! API keys.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::paging;
use crate::auth::{KeyRequest, Principal};
use crate::fleet::RuleGrant;
use crate::http::{ApiError, AppState};
use crate::model::Page;
use crate::store::{ApiKeyRow, timestamp};
use crate::{policy, yaml};

const LONGEST_RULES_TEXT: usize = 16 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "deploy", "rules": [{"web*": ["state.apply"]}]}))]
pub(super) struct ApiKeyRequest {
    #[schema(min_length = 1, max_length = 100)]
    name: String,
    /// 90 days unless given, and at most 10 years.
    #[schema(minimum = 1, maximum = 315_360_000)]
    expires_in_seconds: Option<u32>,
    /// As in `external_auth`. The key may do only what both these and your own rules allow.
    #[schema(max_items = 32)]
    rules: Option<Vec<Value>>,
}

/// An API key, without its secret.
#[derive(Serialize, ToSchema)]
pub(super) struct ApiKey {
    id: String,
    #[schema(example = "deploy")]
    name: String,
    /// Its owner.
    user: String,
    eauth: String,
    /// Null if it has all of its owner's rights.
    #[schema(required)]
    rules: Option<Vec<Value>>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
    /// To within a minute.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    last_used_at: Option<Timestamp>,
}

impl From<ApiKeyRow> for ApiKey {
    fn from(row: ApiKeyRow) -> Self {
        Self {
            rules: row.narrowing_rules(),
            id: row.id,
            name: row.name,
            user: row.owner_name,
            eauth: row.owner_eauth,
            created_at: timestamp(row.created_at),
            expires_at: timestamp(row.expires_at),
            last_used_at: row.last_used_at.map(timestamp),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct NewApiKey {
    /// Shown only now. It works wherever a token does, and in place of a password.
    token: String,
    #[serde(flatten)]
    key: ApiKey,
    /// What its rules admit besides what they show, and which of its tasks it cannot run.
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ApiKeyList {
    items: Vec<ApiKey>,
    #[schema(required)]
    next_cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    /// Keys in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

fn warnings_of(app: &AppState, owner: &Principal, rules: &[Value]) -> Vec<String> {
    let tasks = app.task_runner.granted(owner, &app.config);
    policy::key_warnings(rules, |name| tasks.iter().any(|task| task.name == name))
}

/// Create an API key
///
/// It has your current rights or fewer. One made with a key has no more, and lasts no longer.
#[utoipa::path(post, path = "/api-keys", tag = "access", request_body = ApiKeyRequest, responses((status = CREATED, body = NewApiKey, description = "The key, with its secret")))]
pub(super) async fn create_api_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Body(request, _): Body<ApiKeyRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let lifetime = request.expires_in_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let request = KeyRequest { name: request.name, lifetime, rules: request.rules };
    policy::check_key_request(&request, &app.config.master.nodegroups)
        .map_err(ApiError::invalid_field)?;
    let rules = request.rules.as_deref().unwrap_or_default();
    app.policy.check_key_targets(&session.principal, rules).await?;
    let warnings = warnings_of(&app, &session.principal, rules);
    let (row, secret) = app.auth.create_api_key(&session, request).await?;
    let created = NewApiKey { token: secret.expose_secret().into(), key: row.into(), warnings };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(created)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"rules_yaml": "[{web*: [test.ping]}]"}))]
pub(super) struct ApiKeyPreviewRequest {
    /// A list as in `external_auth`, written in YAML or JSON.
    #[schema(max_length = 16_384)]
    rules_yaml: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ApiKeyPreview {
    /// The rules as they were read, to be given to `POST /api-keys`.
    rules: Vec<Value>,
    /// One for each rule.
    grants: Vec<RuleGrant>,
    /// As `POST /api-keys` would give them.
    warnings: Vec<String>,
}

fn read_rules(text: &str) -> Result<Vec<Value>, String> {
    if text.len() > LONGEST_RULES_TEXT {
        return Err("the rules are longer than 16 KiB".into());
    }
    match yaml::parse(text).map_err(|error| format!("the rules are not YAML: {error}"))? {
        Value::Array(rules) => Ok(rules),
        _ => Err("the rules must be a list, such as `[{web*: [test.ping]}]`".into()),
    }
}

/// Preview an API key
///
/// What a key with these rules could do, and on which minions. It refuses the rules that
/// `POST /api-keys` would refuse, and makes no key.
#[utoipa::path(post, path = "/api-keys/preview", tag = "access", request_body = ApiKeyPreviewRequest, responses((status = OK, body = ApiKeyPreview, description = "What each rule would grant")))]
pub(super) async fn preview_api_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Body(request, _): Body<ApiKeyPreviewRequest>,
) -> Result<Json<ApiKeyPreview>, ApiError> {
    let rules = read_rules(&request.rules_yaml).map_err(ApiError::invalid_field)?;
    policy::check_key_rules(&rules, &app.config.master.nodegroups)
        .map_err(ApiError::invalid_field)?;
    let grants = app.fleet.preview_api_key(&session.principal, &rules).await?;
    let warnings = warnings_of(&app, &session.principal, &rules);
    Ok(Json(ApiKeyPreview { rules, grants, warnings }))
}

/// List API keys
///
/// Oldest first: your own, or with full rights everyone's. An expired key is listed for 30 days.
#[utoipa::path(get, path = "/api-keys", tag = "access", params(ListParams), responses((status = OK, body = ApiKeyList, description = "One page")))]
pub(super) async fn list_api_keys(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<ListParams>,
) -> Result<Json<ApiKeyList>, ApiError> {
    let after = paging::from_cursor(params.cursor)?;
    let limit = paging::limit(params.limit, 100)?;
    let holder = app.policy.keyholder(&session.principal);
    let rows = app.auth.api_keys(holder, after.as_deref(), limit as u32 + 1).await?;
    let page = Page::cut(rows, limit, |row| &row.id);
    Ok(Json(ApiKeyList {
        items: page.items.into_iter().map(Into::into).collect(),
        next_cursor: paging::to_cursor(page.next),
    }))
}

/// Revoke an API key
///
/// With it go the keys and logins that were made with it, and its open streams.
#[utoipa::path(delete, path = "/api-keys/{id}", tag = "access", params(("id" = String, Path, description = "The key's id")), responses((status = NO_CONTENT, description = "The key is no longer valid")))]
pub(super) async fn revoke_api_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    _: Body<Nothing>,
) -> Result<StatusCode, ApiError> {
    let who = &session.principal;
    app.auth.revoke_api_key(app.policy.keyholder(who), &id, &who.origin).await?;
    Ok(StatusCode::NO_CONTENT)
}
