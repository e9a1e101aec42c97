//! The first layer: gives each request an id and a span, and counts, logs and audits its answer.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

use super::credentials::Carrier;
use super::error::UNAUTHENTICATED;
use super::paths::{METRICS_PATH, TOKEN_PATHS, V1_PREFIX, is_probe};
use super::peer::Peer;
use super::{ApiError, AppState};
use crate::audit::{Action, Entry};
use crate::auth::API_KEY_PREFIX;
use crate::metrics::METRICS;
use crate::model::Origin;

/// The tracing target of the line that each request gets.
pub(crate) const ACCESS_LOG: &str = "saltgate::access";

/// Runs inside the router, which alone knows the route.
pub(super) async fn note_route(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let mut response = next.run(request).await;
    if let Some(route) = route {
        response.extensions_mut().insert(route);
    }
    response
}

pub(super) async fn observe(
    State(app): State<Arc<AppState>>,
    ConnectInfo(socket): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let counted = app.counters.begin_request();
    let peer = Peer::new(socket.ip(), request.headers(), &app.config.own.trusted_proxies);
    request.extensions_mut().insert(peer.clone());
    let method = request.method().clone();
    let uri = request.uri().clone();
    let origin = &peer.origin;
    let request_id = origin.request_id();
    let carrier = Carrier::of(request.headers());
    // At the level `error`, so that no log level filters the span out.
    let span = tracing::error_span!(parent: None, "request", request_id);
    let mut response = next.run(request).instrument(span).await;

    // A path is cut where a token begins, or an API key given in place of its id. The query may
    // hold one too, and is left out.
    let marks = TOKEN_PATHS.into_iter().chain([API_KEY_PREFIX]);
    let end = marks.filter_map(|mark| Some(uri.path().find(mark)? + mark.len())).min();
    let path = &uri.path()[..end.unwrap_or(uri.path().len())];
    let route = response.extensions_mut().remove::<MatchedPath>();
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let error = response.extensions_mut().remove::<ApiError>();
    let error = error.as_ref();
    let failure = error.filter(|_| !is_probe(route)).map(Failure::of);
    if !is_probe(route) {
        audit(&app, origin, &RequestLine { method: &method, path, route, carrier }, error);
    }
    let status = response.status().as_u16();
    let took = counted.elapsed();
    if let Some(Failure { code, cause }) = failure {
        let from = origin.address();
        if response.status().is_server_error() {
            tracing::warn!(request_id, %from, path, status, code, cause, "request failed");
        } else {
            tracing::info!(request_id, %from, path, status, code, cause, "request refused");
        }
    }
    METRICS.request(route, method.as_str(), status, took);
    tracing::debug!(target: ACCESS_LOG, request_id, from = %origin.address(), %method, path, status, ms = took.as_millis() as u64);
    add_headers(&app, &peer, &mut response);
    response
}

/// What the log gets of an error.
struct Failure {
    code: &'static str,
    cause: Option<String>,
}

impl Failure {
    fn of(error: &ApiError) -> Self {
        // Other messages may quote the body, and so a password.
        let is_safe = error.status.is_server_error() || error.code == UNAUTHENTICATED;
        Self { code: error.code, cause: is_safe.then(|| error.message.clone()) }
    }
}

/// The request's details for the audit trail, saved because the handler consumes the request.
struct RequestLine<'a> {
    method: &'a Method,
    path: &'a str,
    route: &'a str,
    carrier: Carrier,
}

impl RequestLine<'_> {
    /// Whether this is the console checking who is logged in before it shows the login page. With
    /// no token, or an ended login's cookie, the 401 is expected and is not audited as a refusal.
    fn is_login_check(&self, origin: &Origin) -> bool {
        let is_nobody = match self.carrier {
            Carrier::None => true,
            Carrier::Cookie => origin.last_credential().is_some_and(|its| its.api_key.is_none()),
            Carrier::Header => false,
        };
        is_nobody
            && self.method == Method::GET
            && matches!(self.route.strip_prefix(V1_PREFIX), Some("/session" | "/permissions"))
    }

    /// An open page of the console repeats all its reads.
    fn is_console_poll(&self) -> bool {
        matches!(self.carrier, Carrier::Cookie) && self.route.starts_with(V1_PREFIX)
    }
}

/// Audits the refusals and reads that no handler has audited.
fn audit(app: &AppState, origin: &Origin, line: &RequestLine, error: Option<&ApiError>) {
    let subject = || format!("{} {}", line.method, line.path);
    let Some(error) = error else {
        if let Some(caller) = origin.caller()
            && !origin.is_audited(false)
            && line.route != METRICS_PATH
        {
            let entry = Entry::of_request(Action::Request, origin).about(subject()).reading();
            if line.is_console_poll() {
                let key = (caller.identity, caller.api_key, origin.address(), line.path);
                app.audit.note_poll(&format!("{key:?}"), entry);
            } else {
                app.audit.note(entry);
            }
        }
        return;
    };
    if origin.is_audited(true) {
        return;
    }
    // The master, or a change by someone else, may refuse what is already recorded as allowed.
    let overrule = |with_calls| {
        error.completed.is_none() && app.audit.overrule(origin, &error.message, with_calls)
    };
    let needs_record = match error.status {
        StatusCode::UNAUTHORIZED => !line.is_login_check(origin),
        StatusCode::FORBIDDEN => !overrule(true),
        StatusCode::CONFLICT => {
            !line.method.is_safe() && !overrule(false) && !origin.is_audited(false)
        }
        status => status == StatusCode::TOO_MANY_REQUESTS,
    };
    if needs_record {
        app.audit.note(Entry::of_refused_request(origin, &error.message).about(subject()));
    }
}

fn add_headers(app: &AppState, peer: &Peer, response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert(header::SERVER, HeaderValue::from_static(app.server_name()));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(id) = peer.origin.request_id().and_then(|id| id.parse().ok()) {
        headers.insert("x-request-id", id);
    }
    if peer.was_encrypted && app.settings.tls.is_none() {
        for (_, cookie) in headers.iter_mut().filter(|(name, _)| *name == header::SET_COOKIE) {
            let secure = HeaderValue::try_from([cookie.as_bytes(), b"; Secure"].concat());
            *cookie = secure.expect("a valid header stays valid");
        }
    }
}
