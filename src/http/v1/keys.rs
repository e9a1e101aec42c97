//! Minion keys.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use saltgate_api::keys::{
    AcceptKeysRequest, AcceptRequest, AcceptedKeys, ChangedKey, KeyChangeReport, KeyList,
    RejectRequest,
};
use saltgate_api::masters::MasterChoice;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Caller, Id, Nothing, Params};
use super::{masters, paging};
use crate::auth::Session;
use crate::background::boxed;
use crate::fleet::{ExpectedKey, Key, KeyChange, KeyFilter, KeyPage, KeyStatus};
use crate::http::{ApiError, AppState};

const MOST_KEYS_AT_ONCE: usize = 500;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyParams {
    state: Option<KeyStatus>,
    /// Only the keys whose id contains this text, in upper or lower case. Text with a colon, such as
    /// `5a:1c`, is also looked for in fingerprints.
    search: Option<String>,
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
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
    let filter = KeyFilter {
        state: params.state,
        search: params.search.map(|text| text.trim().to_lowercase()),
        after: paging::from_cursor(params.cursor)?,
        limit: paging::limit(params.limit, 100)?,
    };
    let mut views = masters::views(&app, &session.principal, params.masters, None).await?;
    let KeyPage { page, total } = match &mut views {
        Some(views) => app.fleet.keys_on(views, filter).await?,
        None => app.fleet.keys(&session.principal, filter).await?,
    };
    let (masters, warnings) = masters::parts(views);
    let next_cursor = paging::to_cursor(page.next);
    Ok(Json(KeyList { items: page.items, next_cursor, total, masters, warnings }))
}

async fn change(
    app: Arc<AppState>,
    session: Session,
    masters: Option<MasterChoice>,
    id: String,
    change: KeyChange,
    expected: ExpectedKey,
) -> Result<(Key, Option<KeyChangeReport>), ApiError> {
    boxed(async move {
        let fleet = Arc::clone(&app.fleet);
        let changing = app.tasks.spawn(async move {
            fleet.change_key_on(&session.principal, masters.as_ref(), &id, change, expected).await
        });
        let (found, report) = changing.await.map_err(|_| ApiError::crashed())??;
        Ok((found.key, report))
    })
    .await
}

fn changed_key((key, report): (Key, Option<KeyChangeReport>)) -> Json<ChangedKey> {
    let (masters, rest) = report.map(|it| (it.masters, (it.remains, it.warnings))).unzip();
    let (remains, warnings) = rest.unzip();
    let Key { id, state, fingerprint, .. } = key;
    Json(ChangedKey { id, state, fingerprint, masters, remains, warnings })
}

/// Accept a key
///
/// A pending or a rejected one. Needs the right to `key.accept`.
#[utoipa::path(post, path = "/keys/{id}/accept", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob")),
    request_body = AcceptRequest, responses((status = OK, body = ChangedKey, description = "The accepted key")))]
pub(super) async fn accept_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Body(request, _): Body<AcceptRequest>,
) -> Result<Json<ChangedKey>, ApiError> {
    let expected = ExpectedKey { state: request.state, fingerprint: request.fingerprint };
    change(app, session, request.masters, id, KeyChange::Accept, expected).await.map(changed_key)
}

/// Accept many keys
///
/// Each is accepted only if it is pending and has the given fingerprint. One that is not does not
/// stop the others. Needs the right to `key.accept`.
#[utoipa::path(post, path = "/accept-keys", tag = "keys", request_body = AcceptKeysRequest,
    responses((status = OK, body = AcceptedKeys, description = "What became of each")))]
pub(super) async fn accept_keys(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Body(request, _): Body<AcceptKeysRequest>,
) -> Result<Json<AcceptedKeys>, ApiError> {
    let AcceptKeysRequest { keys, masters } = request;
    if !(1..=MOST_KEYS_AT_ONCE).contains(&keys.len()) {
        let why = format!("`keys` must have from 1 to {MOST_KEYS_AT_ONCE} items");
        return Err(ApiError::invalid_field(why));
    } else if HashSet::<_>::from_iter(&keys).len() < keys.len() {
        return Err(ApiError::invalid_field("`keys` has the same minion key twice"));
    }
    let fleet = Arc::clone(&app.fleet);
    let accepting = (app.tasks)
        .spawn(async move { fleet.accept_keys(&session.principal, masters.as_ref(), keys).await });
    Ok(Json(accepting.await.map_err(|_| ApiError::crashed())??))
}

/// Reject a key
///
/// A pending or an accepted one; the master then rotates its AES key. Needs the right to `key.reject`.
#[utoipa::path(post, path = "/keys/{id}/reject", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob")),
    request_body = RejectRequest, responses((status = OK, body = ChangedKey, description = "The rejected key")))]
pub(super) async fn reject_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Body(request, _): Body<RejectRequest>,
) -> Result<Json<ChangedKey>, ApiError> {
    let expected = ExpectedKey { state: request.state, fingerprint: request.fingerprint };
    change(app, session, request.masters, id, KeyChange::Reject, expected).await.map(changed_key)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DeleteParams {
    /// Delete only the key in this state; 409 if there is none.
    state: Option<KeyStatus>,
    /// Delete the key only if it has this fingerprint; else 409.
    fingerprint: Option<String>,
    /// `all`, or masters' names. Unless given, this gateway's master.
    #[serde(default)]
    #[param(required = false)]
    masters: Vec<String>,
}

/// Delete a key
///
/// With `state`, only that key; without it, every key under the id. The master then rotates its AES
/// key. Needs the right to `key.delete`. With `state`, it needs `key.delete_dict` instead if the id
/// has several keys, or you may not list keys.
#[utoipa::path(delete, path = "/keys/{id}", tag = "keys", params(("id" = String, Path, description = "The minion's id, not a glob"), DeleteParams),
    responses((status = NO_CONTENT, description = "The key is gone"),
        (status = OK, body = KeyChangeReport, description = "With `masters`, or if another master may still have the key")))]
pub(super) async fn delete_key(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    Id(id): Id,
    Params(params): Params<DeleteParams>,
    request: Request,
) -> Result<Response, ApiError> {
    Body::<Nothing>::read(request, &app).await?;
    let expected = ExpectedKey { state: params.state, fingerprint: params.fingerprint };
    let masters = MasterChoice::from_query(params.masters);
    Ok(match change(app, session, masters, id, KeyChange::Delete, expected).await? {
        (_, Some(report)) => Json(report).into_response(),
        (_, None) => StatusCode::NO_CONTENT.into_response(),
    })
}
