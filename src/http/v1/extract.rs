//! The parts of a request, each refused with the name of the field that is wrong.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::auth::Session;
use crate::http::body::{RawBody, parse_json};
use crate::http::{ApiError, AppState};

pub(super) struct Caller(pub Session);

impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, ApiError> {
        Ok(Self(app.session_of(parts).await?.0))
    }
}

/// A caller with full rights.
pub(super) struct Admin(pub Session);

impl FromRequestParts<Arc<AppState>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, ApiError> {
        let Caller(session) = Caller::from_request_parts(parts, app).await?;
        app.policy.require_full_rights(&session.principal, "this route")?;
        Ok(Self(session))
    }
}

/// An empty body or query, for routes that take none. Any field is refused, not ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// A JSON object, and no query. No body at all reads as `{}`.
pub(super) struct Body<T>(pub T, pub Value);

impl<T: DeserializeOwned> FromRequest<Arc<AppState>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<AppState>) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        Params::<Nothing>::from_request_parts(&mut parts, &()).await?;
        Self::read(Request::from_parts(parts, body), app).await
    }
}

impl<T: DeserializeOwned> Body<T> {
    /// The body alone, for a route that also takes a query.
    pub async fn read(request: Request, app: &Arc<AppState>) -> Result<Self, ApiError> {
        let body = RawBody::read(request, app).await?;
        let value = match body.media_type.as_ref().map(mime::Mime::essence_str) {
            _ if body.bytes.is_empty() => json!({}),
            Some("application/json") => parse_json(&body.text()?)?,
            _ => {
                return Err(ApiError::new(
                    StatusCode::UNSUPPORTED_MEDIA_TYPE,
                    "unsupported_type",
                    "`Content-Type` must be application/json",
                ));
            }
        };
        // serde would also fill a struct from a list.
        if !value.is_object() {
            return Err(ApiError::invalid_field("the body must be a JSON object"));
        }
        Ok(Self(serde_path_to_error::deserialize(&value).map_err(ApiError::invalid_field)?, value))
    }
}

pub(super) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = serde_html_form::Deserializer::from_bytes(
            parts.uri.query().unwrap_or_default().as_bytes(),
        );
        serde_path_to_error::deserialize(query)
            .map(Self)
            .map_err(|error| ApiError::invalid_field(format!("in the query, {error}")))
    }
}

/// The one variable part of a path.
pub(super) struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Path::from_request_parts(parts, state)
            .await
            .map(|Path(id)| Self(id))
            .map_err(ApiError::not_found)
    }
}
