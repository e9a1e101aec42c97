//! What salt-api's clients expect of every answer on the port.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use serde_json::json;

use crate::http::error::{ADDRESS_REFUSED, FORBIDDEN};
use crate::http::place::RequestPermit;
use crate::http::{ApiError, AppState, answer};
use crate::model::{Origin, Returned, Syntax};
use crate::python;

/// The body of a 408. It has salt-api's shape on every route, since the path is not known yet.
pub(in crate::http) const TIMED_OUT: &str =
    r#"{"status": 408, "return": "the request's headers did not arrive in time"}"#;

impl AppState {
    /// The `Server` header. Jenkins uses it to detect rest_tornado's response format.
    pub(in crate::http) fn server_name(&self) -> &'static str {
        if self.is_tornado() { "TornadoServer/6 (saltgate)" } else { "saltgate" }
    }

    pub(in crate::http) fn preflight_status(&self) -> StatusCode {
        if self.is_tornado() { StatusCode::NO_CONTENT } else { StatusCode::OK }
    }

    /// rest_tornado gives these to every preflight. Without an allowed origin they grant nothing.
    pub(in crate::http) fn preflight_headers(&self, request: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if self.is_tornado() {
            let fixed = HeaderValue::from_static;
            headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, fixed("OPTIONS, GET, POST"));
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, fixed("X-Auth-Token"));
            if let Some(asked) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
                headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
            }
        }
        headers
    }

    /// rest_tornado's `cors_origin` also says which sites may open a WebSocket, whatever their token.
    pub(super) fn check_websocket_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let is_limited = self.is_tornado()
            && !self.settings.cors_origins.is_empty()
            && self.cors_origins().all(|origin| origin != "*");
        if is_limited && self.is_from_another_site(headers) {
            let message = "this origin may not open a WebSocket; list it in `cors_origin`";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "cross_origin", message));
        }
        Ok(())
    }
}

impl ApiError {
    /// Makes a 502 of an error that says that nothing ran, so that clients do not run it twice.
    pub(super) fn not_to_be_retried(mut self) -> Self {
        if matches!(
            self.status,
            StatusCode::SERVICE_UNAVAILABLE
                | StatusCode::INTERNAL_SERVER_ERROR
                | StatusCode::UNPROCESSABLE_ENTITY
        ) {
            self.status = StatusCode::BAD_GATEWAY;
            self.retry_after = None;
        }
        self
    }

    /// Adds the answers of the commands that have already run.
    pub(super) fn after(mut self, completed: Vec<Returned>) -> Self {
        self.completed =
            Some(completed.into_iter().chain(self.completed.into_iter().flatten()).collect());
        self.not_to_be_retried()
    }
}

/// Writes an error of any layer in salt-api's shape, where a refusal is a 401 like a failed login.
pub(in crate::http) async fn as_salt_api_error(response: Response, from: &Origin) -> Response {
    let (mut parts, body) = response.into_parts();
    let place = parts.extensions.remove::<Arc<RequestPermit>>();
    // rest_tornado answers some refusals with a redirect or a 200, which keep their own bodies.
    let error = parts.extensions.remove::<ApiError>().filter(|error| error.status == parts.status);
    let Some(error) = error else { return Response::from_parts(parts, body) };
    let (status, preamble) = match error.code {
        FORBIDDEN => (StatusCode::UNAUTHORIZED, "Authorization error occurred: "),
        ADDRESS_REFUSED => (error.status, "Bad IP: "),
        _ => (error.status, ""),
    };
    let mut body =
        json!({"status": status.as_u16(), "return": format!("{preamble}{}", error.message)});
    if let Some(jid) = error.jid {
        body["jid"] = jid.as_str().into();
    }
    if error.completed.is_some() {
        body["completed"] = json!([]);
    }
    body["request_id"] = from.request_id().into();
    parts.status = status;
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let Some((completed, place)) = error.completed.zip(place) else {
        return Response::from_parts(parts, Body::from(python::json(&body)));
    };
    place.set_has_acted(true);
    let whole = Returned::from(body.clone()).with_field("completed", Returned::List(completed));
    let written = async {
        let written = answer::write(&place, whole, Syntax::Json).await?;
        answer::pace(place, Response::from_parts(parts.clone(), written)).await
    };
    written.await.unwrap_or_else(|_| {
        // An empty list would say that nothing ran.
        body.as_object_mut().map(|body| body.shift_remove("completed"));
        Response::from_parts(parts, Body::from(python::json(&body)))
    })
}
