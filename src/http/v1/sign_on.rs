//! The available login methods, and the redirects of single sign-on.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use saltgate_api::session::{
    IdentityProvider, Login, LoginMethods, SignOn, SignOnProof, SignOnRequest,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Body, Id, Nothing, Params};
use super::session::describe;
use crate::auth::{AuthError, BrowserLogin, LOWEST_LOOPBACK_PORT, loopback_port};
use crate::http::credentials::cookie_named;
use crate::http::peer::Peer;
use crate::http::{ApiError, AppState};

const SEED_COOKIE: &str = "saltgate_oidc";
const TIME_TO_SIGN_ON: Duration = Duration::minutes(10);

/// List the ways to log in
#[utoipa::path(get, path = "/login-methods", tag = "session", security(()), responses((status = OK, body = LoginMethods, description = "What a login page can offer")))]
pub(super) async fn get_login_methods(
    State(app): State<Arc<AppState>>,
    _: Params<Nothing>,
) -> Json<LoginMethods> {
    let own = &app.config.own;
    let backends = app.config.access.backends().map(|(name, _)| name);
    let providers = own.issuers.iter().filter(|issuer| issuer.client.is_some());
    Json(LoginMethods {
        eauth: backends.filter(|name| own.issuer(name).is_none()).cloned().collect(),
        oidc: providers
            .map(|issuer| IdentityProvider {
                name: issuer.name.clone(),
                label: issuer.label.clone(),
            })
            .collect(),
    })
}

/// Without a seed, it removes the cookie.
fn seed_cookie(app: &AppState, seed: Option<&SecretString>) -> String {
    Cookie::build((SEED_COOKIE, seed.map_or("", ExposeSecret::expose_secret)))
        .path("/")
        .http_only(true)
        .secure(app.settings.tls.is_some())
        .same_site(SameSite::Lax)
        .max_age(if seed.is_some() { TIME_TO_SIGN_ON } else { Duration::ZERO })
        .to_string()
}

/// Redirects to the console, with the error's code for it to show. The browser navigated here, so
/// no script could read an error body.
fn to_console(app: &AppState, error: Option<ApiError>) -> Redirect {
    let query = error.map(|error| format!("?login_error={}", error.code)).unwrap_or_default();
    Redirect::to(&format!("{}/ui{query}", app.settings.root_prefix))
}

/// Begin a single sign-on
///
/// For a browser, which is sent to the identity provider.
#[utoipa::path(get, path = "/oidc/{name}/login", tag = "session", security(()), params(("name" = String, Path, description = "The provider's name")), responses((status = SEE_OTHER, description = "To the provider, or to `/ui?login_error=<code>`")))]
pub(super) async fn begin_sign_on(
    State(app): State<Arc<AppState>>,
    Id(name): Id,
) -> Result<impl IntoResponse, ApiError> {
    app.require_sessions()?;
    let (next, seed) = match app.auth.begin_browser_login(&name, None).await {
        Ok(BrowserLogin { url, seed, .. }) => (Redirect::to(&url), Some(seed)),
        Err(error @ AuthError::Unknown(_)) => return Err(error.into()),
        Err(error) => (to_console(&app, Some(error.into())), None),
    };
    let cookie = [(header::SET_COOKIE, seed_cookie(&app, seed.as_ref()))];
    Ok((cookie, [(header::CACHE_CONTROL, "no-store")], next))
}

/// Providers add parameters of their own.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Answer {
    state: Option<String>,
    code: Option<String>,
}

/// Finish a single sign-on
///
/// Where the identity provider sends the browser back to. It sets the session's cookie, or sends
/// the browser on to the program that began the sign-on.
#[utoipa::path(get, path = "/oidc/{name}/callback", tag = "session", security(()), params(("name" = String, Path, description = "The provider's name"), Answer), responses((status = SEE_OTHER, description = "To `/ui`, to `/ui?login_error=<code>`, or to a program on `127.0.0.1`")))]
pub(super) async fn finish_sign_on(
    State(app): State<Arc<AppState>>,
    Id(name): Id,
    from: Peer,
    headers: HeaderMap,
    Params(answer): Params<Answer>,
) -> Result<Response, ApiError> {
    app.require_sessions()?;
    let has_client = app.config.own.issuer(&name).is_some_and(|issuer| issuer.client.is_some());
    if let Some(program) = to_program(&answer).filter(|_| has_client) {
        return Ok(([(header::CACHE_CONTROL, "no-store")], program).into_response());
    }
    let seed = cookie_named(&headers, SEED_COOKIE);
    let answer = answer.state.zip(answer.code);
    let login = match app.auth.finish_browser_login(&name, seed, answer, &from.origin).await {
        Err(error @ AuthError::Unknown(_)) => return Err(error.into()),
        login => login,
    };
    let session = login.iter().map(|(session, token)| app.cookie(Some((session, token))));
    let session: Vec<_> = session.map(|cookie| (header::SET_COOKIE, cookie)).collect();
    let spent =
        [(header::SET_COOKIE, seed_cookie(&app, None)), (header::CACHE_CONTROL, "no-store".into())];
    Ok((spent, AppendHeaders(session), to_console(&app, login.err().map(Into::into)))
        .into_response())
}

/// Nothing but the port is the caller's choice, so this leads to no other host.
fn to_program(answer: &Answer) -> Option<Redirect> {
    let state = answer.state.as_deref()?;
    let port = loopback_port(state)?;
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("state", state)
        .extend_pairs(answer.code.iter().map(|code| ("code", code)))
        .finish();
    Some(Redirect::to(&format!("http://127.0.0.1:{port}/callback?{query}")))
}

/// Begin a program's single sign-on
///
/// For a program on the user's computer, such as `saltctl`. It opens `url` in a browser, and gets a
/// code on its port for `POST /oidc/{name}/session`.
#[utoipa::path(post, path = "/oidc/{name}/login", tag = "session", security(()), params(("name" = String, Path, description = "The provider's name")),
    request_body = SignOnRequest, responses((status = OK, body = SignOn, description = "Where to send the browser")))]
pub(super) async fn begin_program_sign_on(
    State(app): State<Arc<AppState>>,
    Id(name): Id,
    Body(request, _): Body<SignOnRequest>,
) -> Result<impl IntoResponse, ApiError> {
    app.require_sessions()?;
    if request.port < LOWEST_LOOPBACK_PORT {
        let why = format!("`port` must be {LOWEST_LOOPBACK_PORT} or more");
        return Err(ApiError::invalid_field(why));
    }
    let BrowserLogin { url, state, seed } =
        app.auth.begin_browser_login(&name, Some(request.port)).await?;
    let sign_on = SignOn { url, state, secret: seed.expose_secret().into() };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(sign_on)))
}

/// Finish a program's single sign-on
///
/// Gives a token for the code that the browser brought. It sets no cookie.
#[utoipa::path(post, path = "/oidc/{name}/session", tag = "session", security(()), params(("name" = String, Path, description = "The provider's name")),
    request_body = SignOnProof, responses((status = CREATED, body = Login, description = "The new session")))]
pub(super) async fn finish_program_sign_on(
    State(app): State<Arc<AppState>>,
    Id(name): Id,
    from: Peer,
    Body(proof, _): Body<SignOnProof>,
) -> Result<impl IntoResponse, ApiError> {
    app.require_sessions()?;
    let (seed, answer) = (Some(proof.secret.into()), Some((proof.state, proof.code)));
    let (session, token) = app.auth.finish_browser_login(&name, seed, answer, &from.origin).await?;
    let login = Login { token: token.expose_secret().into(), session: describe(&app, &session) };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(login)))
}
