//! Answers in JSON, or in YAML where `Accept` prefers it.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::http::body::parse_media_type;
use crate::http::headers::header_text;
use crate::http::place::RequestPermit;
use crate::http::{ApiError, answer};
use crate::model::{Returned, Syntax};
use crate::python;
use crate::yaml;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn reply(self, body: &Value) -> Response {
        self.with_type(match self {
            Self::Json => python::json(body).into(),
            Self::Yaml => yaml::to_string(body).into(),
        })
    }

    /// For an answer of any size.
    pub async fn stream(self, body: Returned) -> Result<Response, ApiError> {
        let syntax = if self == Self::Json { Syntax::Json } else { Syntax::Yaml };
        let place = RequestPermit::required()?;
        match answer::write(&place, body, syntax).await {
            Ok(body) => Ok(self.with_type(body)),
            Err(error) if place.has_acted() => Err(error.not_to_be_retried()),
            Err(error) => Err(error),
        }
    }

    fn with_type(self, body: Body) -> Response {
        let name = if self == Self::Json { "application/json" } else { "application/x-yaml" };
        ([(header::CONTENT_TYPE, HeaderValue::from_static(name))], body).into_response()
    }

    fn preferred(accept: &str) -> Option<Self> {
        let ranges: Vec<_> = accept.split(',').filter_map(parse_media_type).collect();
        // The most specific range that covers a type gives its quality.
        let quality = |name: &str| {
            let covering = [name, "application/*", "*/*"].into_iter().enumerate();
            let (vagueness, range) = covering
                .filter_map(|(rank, name)| {
                    Some((rank, ranges.iter().find(|range| range.essence_str() == name)?))
                })
                .next()?;
            let quality =
                range.get_param("q").and_then(|q| q.as_str().parse::<f32>().ok()).unwrap_or(1.0);
            (quality > 0.0).then_some((quality, std::cmp::Reverse(vagueness)))
        };
        let (json, yaml) = (quality("application/json"), quality("application/x-yaml"));
        if yaml > json { Some(Self::Yaml) } else { json.map(|_| Self::Json) }
    }
}

impl<S: Sync> FromRequestParts<S> for Format {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        header_text(&parts.headers, header::ACCEPT)
            .map_or(Some(Self::Json), Self::preferred)
            .ok_or_else(|| {
                ApiError::new(
                    StatusCode::NOT_ACCEPTABLE,
                    "not_acceptable",
                    "`Accept` must allow application/json or application/x-yaml",
                )
            })
    }
}

#[cfg(test)]
mod tests {
    use super::Format::{self, Json, Yaml};

    #[test]
    fn quality_and_then_specificity_decide() {
        for (accept, format) in [
            ("*/*", Some(Json)),
            ("Application/X-YAML", Some(Yaml)),
            ("application/x-yaml, */*", Some(Yaml)),
            ("application/json ; q=0.2, application/x-yaml", Some(Yaml)),
            ("application/json;q=0, */*", Some(Yaml)),
            ("text/html, image/gif, *; q=.2, */*; q=.2", Some(Json)),
            ("image/png", None),
        ] {
            assert_eq!(Format::preferred(accept), format, "{accept}");
        }
    }
}
