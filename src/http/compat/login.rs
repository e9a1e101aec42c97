//! `/login`, `/logout` and `/token`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::calls::run_with_credentials;
use super::payload::Payload;
use super::reply::Format;
use super::session::LoggedIn;
use crate::auth::{API_KEY_PREFIX, AuthError, Principal, Rights};
use crate::config::entries_for;
use crate::http::credentials::TOKEN_HEADER;
use crate::http::peer::Peer;
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState};
use crate::model::{Map, Returned};
use crate::python;

pub(super) async fn invite(State(app): State<Arc<AppState>>, format: Format) -> Response {
    let (status, shown) = if app.is_tornado() {
        (StatusCode::UNAUTHORIZED, Some("401 Unauthorized"))
    } else {
        (StatusCode::OK, None)
    };
    (
        status,
        [(header::WWW_AUTHENTICATE, "Session")],
        format.reply(&json!({"status": shown, "return": "Please log in"})),
    )
        .into_response()
}

pub(super) async fn log_in(
    State(app): State<Arc<AppState>>,
    from: Peer,
    format: Format,
    payload: Payload,
) -> Result<Response, ApiError> {
    let fields = payload.first()?;
    if !app.may_log_in(fields.get("username"), &from) {
        return Err(AuthError::Refused.into());
    }
    if app.is_tornado() {
        require_login_fields(&fields)?;
    }
    RequestPermit::pause_if_unauthenticated();
    // rest_cherrypy answers a login that lacks a field as it does a wrong one.
    let (session, token) = app
        .auth
        .log_in(&fields, &from.origin)
        .await
        .map_err(|error| if app.is_tornado() { error } else { error.into_refusal() })?;
    let who = &session.principal;
    let perms = perms(&app, &session.principal);
    let body = json!({"return": [{
        "token": token.expose_secret(), "expire": session.expires_at, "start": session.started_at,
        "user": who.identity.name, "eauth": who.identity.eauth,
        "perms": if perms.is_empty() && !app.is_tornado() { json!({}) } else { perms.into() },
    }]});
    let in_header = (!app.is_tornado()).then(|| [(TOKEN_HEADER, token.expose_secret())]);
    let cookie = [(header::SET_COOKIE, app.cookie(Some((&session, &token))))];
    Ok((in_header, cookie, [(header::CACHE_CONTROL, "no-store")], format.reply(&body))
        .into_response())
}

/// rest_tornado wants all three, also for a back end such as `auto` that reads no password.
fn require_login_fields(fields: &Map) -> Result<(), AuthError> {
    let password = fields.get("password").and_then(Value::as_str);
    // An API key names its user, and a back end may take a `token` of its own.
    if password.is_some_and(|text| text.starts_with(API_KEY_PREFIX)) || fields.contains_key("token")
    {
        return Ok(());
    }
    let missing =
        ["eauth", "username", "password"].into_iter().find(|name| !fields.contains_key(*name));
    missing.map_or(Ok(()), |name| Err(AuthError::Incomplete(name)))
}

/// salt-api always adds the rules of `*` here, so this can show more than is enforced.
fn perms(app: &AppState, who: &Principal) -> Vec<Value> {
    if who.narrowed_key().is_some() {
        return app.policy.effective_rules(who).unwrap_or_default();
    }
    if let Rights::Rules { rules, kept: true } = &who.rights {
        return rules.clone();
    }
    let users = app.config.access.backend(&who.identity.eauth).filter(|users| users.is_object());
    let mut rules = users
        .map(|users| entries_for(users, &who.identity.name, &who.groups, true))
        .unwrap_or_default();
    rules.sort_by_cached_key(|rule| (!rule.is_string(), python::text(rule).into_owned()));
    rules.dedup();
    rules
}

pub(super) async fn log_out(
    State(app): State<Arc<AppState>>,
    LoggedIn(session): LoggedIn,
    format: Format,
) -> Result<Response, ApiError> {
    app.auth.log_out(&session).await?;
    Ok((
        [(header::SET_COOKIE, app.cookie(None))],
        format.reply(&json!({"return": "Your token has been cleared"})),
    )
        .into_response())
}

/// Gives a token of Salt's own, which Salt's other tools accept too.
pub(super) async fn make_token(
    State(app): State<Arc<AppState>>,
    from: Peer,
    format: Format,
    payload: Payload,
) -> Result<Response, ApiError> {
    let command = |fields: Map| {
        let given = ["username", "password", "eauth"]
            .into_iter()
            .map(|name| Some((name.to_owned(), fields.get(name)?.clone())));
        let mut command: Map = given.collect::<Option<_>>()?;
        let mut kwarg = command.clone();
        kwarg.extend(
            fields.get("token_expire").map(|seconds| ("token_expire".into(), seconds.clone())),
        );
        command.extend([
            ("client".into(), "runner".into()),
            ("fun".into(), "auth.mk_token".into()),
            ("kwarg".into(), kwarg.into()),
        ]);
        Some(command)
    };
    let commands = payload.commands()?.into_iter().map(command).collect::<Option<_>>();
    let commands = commands.ok_or_else(|| {
        ApiError::bad_request(r#"Require "username", "password", and "eauth" params"#)
    })?;
    let answers = run_with_credentials(&app, &from.origin, commands, |_| None).await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], answers.reply(format, Returned::List).await?)
        .into_response())
}
