//! The OpenAPI document, and a page that shows it with no outside request.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use serde_json::{Value, json};
use utoipa_swagger_ui::Config;

use super::extract::Id;
use crate::http::paths::V1_PREFIX;
use crate::http::{ApiError, AppState, openapi};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";
const ASSETS: [&str; 2] = ["swagger-ui.css", "swagger-ui-bundle.js"];
const START: &str = include_str!("docs_start.js");

/// Get this document
#[utoipa::path(get, path = "/openapi.json", tag = "gateway", security(()),
    responses((status = OK, body = std::collections::BTreeMap<String, Value>, description = "The OpenAPI document")))]
pub(super) async fn get_openapi(State(app): State<Arc<AppState>>) -> Json<Value> {
    let mut document = openapi::document().clone();
    if !app.settings.root_prefix.is_empty() {
        document["servers"] = json!([{"url": app.settings.root_prefix}]);
    }
    Json(document)
}

pub(super) async fn page(State(app): State<Arc<AppState>>) -> impl IntoResponse {
    // The config allows only plain characters in the prefix, so it needs no escaping.
    let base = format!("{}{V1_PREFIX}", app.settings.root_prefix);
    let page = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>saltgate API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{base}/docs/swagger-ui.css">
<body data-document="{base}/openapi.json">
<div id="page"></div>
<script src="{base}/docs/swagger-ui-bundle.js"></script>
<script src="{base}/docs/start.js"></script>
"#
    );
    ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(page))
}

pub(super) async fn asset(Id(name): Id) -> Result<Response, ApiError> {
    if name == "start.js" {
        return Ok(([(header::CONTENT_TYPE, "text/javascript")], START).into_response());
    }
    let found = ASSETS
        .contains(&name.as_str())
        .then(|| utoipa_swagger_ui::serve(&name, Config::default().into()).ok().flatten());
    let file = found.flatten().ok_or_else(|| ApiError::not_found("there is no such file"))?;
    Ok((
        [(header::CONTENT_TYPE, format!("{}; charset=utf-8", file.content_type))],
        file.bytes.into_owned(),
    )
        .into_response())
}
