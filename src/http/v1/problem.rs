//! Errors as RFC 9457 problem documents.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
pub(in crate::http) use saltgate_api::problem::Problem;
use serde_json::json;

use crate::http::ApiError;
use crate::model::Origin;

/// Rewrites an error of any layer, keeping its headers.
pub(in crate::http) fn as_problem(response: Response, from: &Origin) -> Response {
    let (mut parts, body) = response.into_parts();
    let error = match parts.extensions.remove::<ApiError>() {
        Some(error) => error,
        None if parts.status == StatusCode::METHOD_NOT_ALLOWED => ApiError::wrong_method(),
        None => return Response::from_parts(parts, body),
    };
    // Well formed, but it names nothing that exists.
    let is_unprocessable = matches!(error.code, "invalid_target" | "unknown_function");
    parts.status = if is_unprocessable { StatusCode::UNPROCESSABLE_ENTITY } else { error.status };
    let problem = Problem {
        r#type: "about:blank".into(),
        title: parts.status.canonical_reason().unwrap_or_default().into(),
        status: parts.status.as_u16(),
        code: error.code.into(),
        detail: error.message,
        jid: error.jid.map(|jid| jid.to_string()),
        field: error.field.as_deref().cloned(),
        request_id: from.request_id().unwrap_or_default().into(),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    parts
        .headers
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    if parts.status == StatusCode::UNAUTHORIZED {
        parts.headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    Response::from_parts(parts, Body::from(json!(problem).to_string()))
}
