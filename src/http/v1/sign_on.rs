//! The available login methods, and the redirects of single sign-on.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use saltgate_api::session::{IdentityProvider, LoginMethods};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{Id, Nothing, Params};
use crate::auth::AuthError;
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
    let (next, seed) = match app.auth.begin_browser_login(&name).await {
        Ok((url, seed)) => (Redirect::to(&url), Some(seed)),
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
/// Where the identity provider sends the browser back to. It sets the session's cookie.
#[utoipa::path(get, path = "/oidc/{name}/callback", tag = "session", security(()), params(("name" = String, Path, description = "The provider's name"), Answer), responses((status = SEE_OTHER, description = "To `/ui`, or to `/ui?login_error=<code>`")))]
pub(super) async fn finish_sign_on(
    State(app): State<Arc<AppState>>,
    Id(name): Id,
    from: Peer,
    headers: HeaderMap,
    Params(answer): Params<Answer>,
) -> Result<impl IntoResponse, ApiError> {
    app.require_sessions()?;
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
    Ok((spent, AppendHeaders(session), to_console(&app, login.err().map(Into::into))))
}
