//! Minions, keys and previews.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use saltgate_api::keys::{AcceptRequest, KeyList};
use saltgate_api::minions::{MinionList, PreviewRequest};
use saltgate_api::targets::{Target, TargetType};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::job_schemas::ParseTarget;
use super::paging;
use crate::auth::Session;
use crate::dispatch::exact_work;
use crate::fleet::{ExpectedKey, FleetError, InventoryFilter, Key, KeyChange, KeyStatus, Preview};
use crate::http::{ApiError, AppState};
use crate::salt::Presence;

const USUAL_GRAINS: &str = "os,osrelease,saltversion";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct MinionParams {
    /// Only the minions that match, by their ids and cached data.
    target: Option<String>,
    /// `glob` unless given.
    target_type: Option<TargetType>,
    key_state: Option<KeyStatus>,
    presence: Option<Presence>,
    /// The grains to show, joined by commas, such as `os,site:dc`; `*` is all of them. Unless
    /// given, `os,osrelease,saltversion`.
    grains: Option<String>,
    /// Minions in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List minions
///
/// By id, from the master's keys and cache; nothing is published. Without the right to
/// `key.list_all`, only the accepted minions that you may target.
#[utoipa::path(get, path = "/minions", tag = "minions", params(MinionParams), responses((status = OK, body = MinionList, description = "One page")))]
pub(super) async fn list_minions(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<MinionParams>,
) -> Result<Json<MinionList>, ApiError> {
    let filter = InventoryFilter {
        target: params
            .target
            .map(|target| Target::Expression(target).parse(params.target_type, &app))
            .transpose()?,
        key_state: params.key_state,
        presence: params.presence,
        grains: params
            .grains
            .as_deref()
            .unwrap_or(USUAL_GRAINS)
            .split(',')
            .map(|grain| grain.trim().into())
            .collect(),
        after: paging::from_cursor(params.cursor)?,
        limit: paging::limit(params.limit, 100)?,
    };
    let page = app.fleet.minions(&session.principal, filter).await?;
    Ok(Json(MinionList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

/// Preview a job
///
/// Whom would this target reach, may I run this there, and by which rule? Nothing is published.
#[utoipa::path(post, path = "/preview", tag = "jobs", operation_id = "preview_job", request_body = PreviewRequest,
    responses((status = OK, body = Preview, description = "The forecast and the verdict")))]
pub(super) async fn preview(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Body(request, _): Body<PreviewRequest>,
) -> Result<Json<Preview>, ApiError> {
    let work = request
        .function
        .map(|function| exact_work(&function, request.args, request.kwargs))
        .transpose()?;
    Ok(Json(
        app.fleet
            .preview(&session.principal, request.target.parse(request.target_type, &app)?, work)
            .await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyParams {
    state: Option<KeyStatus>,
    /// Keys in a page; 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List keys
///
/// By id, with fingerprints. Needs the right to `key.list_all`.
#[utoipa::path(get, path = "/keys", tag = "keys", params(KeyParams), responses((status = OK, body = KeyList, description = "One page")))]
pub(super) async fn list_keys(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Params(params): Params<KeyParams>,
) -> Result<Json<KeyList>, ApiError> {
    let page = app
        .fleet
        .keys(
            &session.principal,
            params.state,
            paging::from_cursor(params.cursor)?,
            paging::limit(params.limit, 100)?,
        )
        .await?;
    Ok(Json(KeyList { items: page.items, next_cursor: paging::to_cursor(page.next) }))
}

async fn change(
    app: Arc<AppState>,
    session: Session,
    id: String,
    change: KeyChange,
    expected: ExpectedKey,
) -> Result<Option<Key>, ApiError> {
    let fleet = Arc::clone(&app.fleet);
    let changing = app
        .tasks
        .spawn(async move { fleet.change_key(&session.principal, &id, change, expected).await });
    Ok(changing.await.map_err(|_| ApiError::crashed())??)
}

/// Accept a key
///
/// A pending or a rejected one. Needs the right to `key.accept`.
#[utoipa::path(post, path = "/keys/{id}/accept", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob")),
    request_body = AcceptRequest, responses((status = OK, body = Key, description = "The accepted key")))]
pub(super) async fn accept_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Body(request, _): Body<AcceptRequest>,
) -> Result<Json<Key>, ApiError> {
    let expected = ExpectedKey { state: request.state, fingerprint: request.fingerprint };
    let key = change(app, session, id, KeyChange::Accept, expected).await?;
    Ok(Json(key.ok_or(FleetError::UnknownKey)?))
}

/// Reject a key
///
/// A pending or an accepted one; the master then rotates its AES key. Needs the right to `key.reject`.
#[utoipa::path(post, path = "/keys/{id}/reject", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob")),
    request_body = ExpectedKey, responses((status = OK, body = Key, description = "The rejected key")))]
pub(super) async fn reject_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Body(expected, _): Body<ExpectedKey>,
) -> Result<Json<Key>, ApiError> {
    let key = change(app, session, id, KeyChange::Reject, expected).await?;
    Ok(Json(key.ok_or(FleetError::UnknownKey)?))
}

/// Delete a key
///
/// With `state`, only that key; without it, every key under the id. The master then rotates its AES
/// key. Needs the right to `key.delete`. With `state`, it needs `key.delete_dict` instead if the id
/// has several keys, or you may not list keys.
#[utoipa::path(delete, path = "/keys/{id}", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob"), ExpectedKey),
    responses((status = NO_CONTENT, description = "The key is gone")))]
pub(super) async fn delete_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Params(expected): Params<ExpectedKey>,
    request: Request,
) -> Result<StatusCode, ApiError> {
    Body::<Nothing>::read(request, &app).await?;
    change(app, session, id, KeyChange::Delete, expected).await.map(|_| StatusCode::NO_CONTENT)
}
