//! Logging in and out.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use saltgate_api::session::{Login, LoginRequest, Session};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::extract::{Body, Caller, Nothing, Params};
use crate::auth::{self, AuthError};
use crate::http::peer::Peer;
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::model::Map;

pub(super) fn describe(app: &AppState, session: &auth::Session) -> Session {
    let who = &session.principal;
    Session {
        user: who.identity.name.clone(),
        eauth: who.identity.eauth.clone(),
        groups: who.groups.clone(),
        rules: app.policy.effective_rules(who),
        full_rights: app.policy.has_full_rights(who),
        api_key: who.key.as_ref().map(|key| key.id.clone()),
        expires_at: Timestamp::from_second(session.expires_at as i64).unwrap_or(Timestamp::MAX),
    }
}

/// Log in
///
/// Gives a token, and sets it as a cookie that scripts cannot read.
#[utoipa::path(post, path = "/session", tag = "session", security(()), request_body = LoginRequest,
    responses((status = CREATED, body = Login, description = "The new session")))]
pub(super) async fn log_in(
    State(app): State<Arc<AppState>>,
    from: Peer,
    Body(request, _): Body<LoginRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let given: [(_, Value); 5] = [
        ("username", request.username.into()),
        ("password", request.password.into()),
        ("token", request.token.into()),
        ("eauth", request.eauth.unwrap_or("pam".into()).into()),
        ("token_expire", request.expires_in_seconds.into()),
    ];
    let fields: Map = given
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), value))
        .collect();
    app.require_sessions()?;
    if !app.may_log_in(fields.get("username"), &from) {
        return Err(AuthError::Refused.into());
    }
    RequestPermit::pause_if_unauthenticated();
    let (session, token) =
        app.auth.log_in(&fields, &from.origin).await.map_err(AuthError::into_refusal)?;
    let login = Login { token: token.expose_secret().into(), session: describe(&app, &session) };
    Ok((
        StatusCode::CREATED,
        [(header::SET_COOKIE, app.cookie(Some((&session, &token))))],
        [(header::CACHE_CONTROL, "no-store")],
        Json(login),
    ))
}

/// Who am I
#[utoipa::path(get, path = "/session", tag = "session", responses((status = OK, body = Session, description = "The session of this token")))]
pub(super) async fn who_am_i(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    _: Params<Nothing>,
) -> Json<Session> {
    Json(describe(&app, &session))
}

/// Log out
///
/// Ends the session and its open streams.
#[utoipa::path(delete, path = "/session", tag = "session", responses((status = NO_CONTENT, description = "The token is no longer valid")))]
pub(super) async fn log_out(
    State(app): State<Arc<AppState>>,
    Caller(session): Caller,
    _: Body<Nothing>,
) -> Result<impl IntoResponse, ApiError> {
    app.auth.log_out(&session).await?;
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, app.cookie(None))]))
}
