//! `/hook`: turns a request into an event for the reactor.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::payload::{Payload, group};
use super::reply::Format;
use super::session::LoggedIn;
use crate::call::{Map, python};
use crate::http::credentials::Peer;
use crate::http::{ApiError, Port};
use crate::policy::Hook;

pub(super) async fn fire(
    State(port): State<Arc<Port>>,
    format: Format,
    request: Request,
) -> Result<Response, Response> {
    let (mut parts, body) = request.into_parts();
    if !port.settings.webhook_open {
        LoggedIn::from_request_parts(&mut parts, &port).await?;
    }
    let fired = fire_admitted(&port, Request::from_parts(parts, body)).await;
    Ok(fired.map(|()| format.reply(&json!({"success": true}))).into_response())
}

async fn fire_admitted(port: &Arc<Port>, request: Request) -> Result<(), ApiError> {
    let (uri, mut headers) = (request.uri().clone(), title_cased(request.headers()));
    if !port.is_tornado() {
        headers.insert("Remote-Addr".into(), Peer::of(request.extensions()).0.to_string().into());
    }
    let Payload { text, value } = Payload::from_request(request, port).await?;
    let mut post = if python::truthy(&value) { value } else { json!({}) };
    // salt-api reads any map as a command first, and reactors have come to rely on the list.
    if let Some(arg) = post.get_mut("arg").filter(|arg| !arg.is_array() && !port.is_tornado()) {
        *arg = vec![arg.take()].into();
    }
    let data = if port.is_tornado() {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        json!({"post": post, "get": group(query.map(|(name, value)| (name.into(), Value::from(value)))), "headers": headers})
    } else {
        json!({"body": text, "post": post, "headers": headers})
    };
    let suffix = super::below(uri.path(), &port.settings.webhook_path).unwrap_or_default();
    let hook =
        percent_decode_str(suffix).decode_utf8().ok().and_then(|suffix| Hook::new(&suffix, data));
    let (tag, data) = hook
        .ok_or_else(|| {
            ApiError::bad_request("a hook's path must be UTF-8 text without control characters")
        })?
        .into_event();
    Ok(port.master.fire(&tag, data).await?)
}

/// Names as Python's `title()` spells them, which is how reactors look them up.
fn title_cased(headers: &HeaderMap) -> Map {
    let title = |name: &str| {
        let words = name.split_inclusive(|c: char| !c.is_ascii_alphabetic());
        words.map(|word| word[..1].to_uppercase() + &word[1..]).collect::<String>()
    };
    let joined = |name| {
        headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    headers.keys().map(|name| (title(name.as_str()), joined(name).into())).collect()
}
