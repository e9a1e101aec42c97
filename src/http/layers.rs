//! What every request passes through, in order.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;

use super::connections::Connection;
use super::error::ADDRESS_REFUSED;
use super::observe::{note_route, observe};
use super::paths::{METRICS_PATH, SentPath, V1_PREFIX, is_probe, normalize};
use super::peer::Peer;
use super::place::RequestPermit;
use super::{ApiError, AppState, answer, compat, v1};

pub(super) fn around(routes: Router, app: Arc<AppState>) -> Router {
    // Around the router and not on its routes, because the path must be normalised before routing.
    let service = ServiceBuilder::new()
        .layer(from_fn_with_state(Arc::clone(&app), observe))
        .layer(from_fn_with_state(Arc::clone(&app), write_error))
        .layer(from_fn_with_state(Arc::clone(&app), cors))
        .layer(CatchPanicLayer::custom(|_| ApiError::crashed().into_response()))
        .layer(from_fn_with_state(app, admit))
        .service(routes.layer(from_fn(note_route)));
    Router::new().fallback_service(service)
}

/// Gives an error its body, in the shape of the API that the path belongs to.
async fn write_error(State(app): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let origin = Peer::of(request.extensions()).origin.clone();
    let is_v1 = normalize(request.uri(), &app.settings.root_prefix)
        .is_some_and(|uri| uri.path().starts_with(V1_PREFIX));
    let response = next.run(request).await;
    let error = response.extensions().get::<ApiError>().cloned();
    let mut response = if is_v1 {
        v1::as_problem(response, &origin)
    } else {
        compat::as_salt_api_error(response, &origin).await
    };
    // `observe` logs and audits it.
    if let Some(error) = error {
        response.extensions_mut().insert(error);
    }
    response
}

/// Answers preflights without a login, and lets only listed origins read anything.
async fn cors(State(app): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let origin = request
        .headers()
        .get(header::ORIGIN)
        .filter(|origin| app.cors_origins().any(|listed| listed != "*" && *origin == listed));
    let mut granted = HeaderMap::new();
    let mut grant = |name, value| granted.insert(name, HeaderValue::from_static(value));
    let is_preflight = request.method() == Method::OPTIONS;
    let is_own_api = request.uri().path().contains(V1_PREFIX);
    if origin.is_some() || app.cors_origins().any(|listed| listed == "*") {
        grant(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");
        grant(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            "X-Auth-Token, X-Saltgate-Served-By, X-Request-Id, Retry-After",
        );
        if is_preflight {
            grant(
                header::ACCESS_CONTROL_ALLOW_METHODS,
                if is_own_api { "GET, POST, DELETE" } else { "GET, POST" },
            );
            grant(header::ACCESS_CONTROL_MAX_AGE, "1400");
            let usual = HeaderValue::from_static("Content-Type, X-Auth-Token, X-Requested-With");
            let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
            granted.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(usual));
        }
    }
    if let Some(origin) = origin {
        granted.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        granted.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    if app.cors_origins().next().is_some() {
        granted.insert(header::VARY, HeaderValue::from_static("Origin"));
    }
    if is_preflight && !is_own_api {
        granted.extend(app.preflight_headers(request.headers()));
    }
    let mut response =
        if is_preflight { app.preflight_status().into_response() } else { next.run(request).await };
    response.headers_mut().extend(granted);
    response
}

/// Applies the limits and `authorized_ips`, and brings the path to the form that routes have.
async fn admit(
    State(app): State<Arc<AppState>>,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let uri = normalize(request.uri(), &app.settings.root_prefix)
        .ok_or_else(|| ApiError::not_found("there is no such route"))?;
    let authorized = &app.settings.authorized_ips;
    if !authorized.is_empty()
        && !Peer::of(request.extensions()).is_among(authorized)
        && !is_probe(uri.path())
    {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            ADDRESS_REFUSED,
            "this address is not in `authorized_ips`",
        ));
    }
    if !is_probe(uri.path()) {
        app.limits.count(&app.config.own, &Peer::of(request.extensions()).origin)?;
    }
    // Monitoring must go on when the gateway is overloaded.
    let is_capped = !is_probe(uri.path()) && uri.path() != METRICS_PATH;
    let sent = std::mem::replace(request.uri_mut(), uri);
    request.extensions_mut().insert(SentPath(sent.path().into()));
    if !is_capped {
        return Ok(next.run(request).await);
    }
    let sender = Peer::of(request.extensions()).origin.sender();
    let place =
        RequestPermit::enter(&app.limits, app.config.own.max_in_flight, connection, sender)?;
    place.set_has_acted(!request.method().is_safe());
    let mut response = Arc::clone(&place).around(next.run(request)).await;
    // The answers that come with an error are written further out.
    if response.extensions().get::<ApiError>().is_some_and(|error| error.completed.is_some()) {
        response.extensions_mut().insert(Arc::clone(&place));
    }
    answer::pace(place, response).await
}
