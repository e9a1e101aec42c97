//! The event stream, over server-sent events or a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::extract::Params;
use super::jobs;
use crate::auth::Session;
use crate::background::boxed;
use crate::http::headers::header_text;
use crate::http::{ApiError, AppState, streaming};
use crate::masters::{Delivered, EventSource};
use crate::python::Glob;

const HEARTBEAT: Duration = Duration::from_secs(10);
const MAX_TAGS: usize = 64;
const PROTOCOL: &str = "saltgate";
const TOKEN_PROTOCOL: &str = "bearer.";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EventParams {
    /// Only events whose tag fits one of these globs. A gap always passes.
    #[serde(default)]
    #[param(max_items = 64)]
    tag: Vec<String>,
    /// Only this job's events, from its start; the stream ends after its `done`.
    jid: Option<String>,
    /// Resume after the event with this id.
    after: Option<String>,
}

/// Stream events
///
/// A WebSocket if the request is an upgrade, else server-sent events. Each message is one `Event`.
/// Resuming by id loses and repeats nothing; where events are gone, a `saltgate/gap` event says so.
/// A browser can use the login's cookie, or offer the WebSocket protocols `saltgate` and
/// `bearer.<token>`.
#[utoipa::path(get, path = "/events", tag = "events",
    params(EventParams, ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "As `after`, which it outranks")),
    responses(
        (status = OK, body = String, content_type = "text/event-stream", description = "Frames whose `data` is an `Event`, and a comment after 10 idle seconds"),
        (status = NO_CONTENT, description = "The job's stream has already ended at that id"),
    ))]
pub(super) async fn stream_events(
    State(app): State<Arc<AppState>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut parts, _) = request.into_parts();
    let mut protocols =
        header_text(&parts.headers, header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default().split(',');
    let session = match protocols.find_map(|protocol| protocol.trim().strip_prefix(TOKEN_PROTOCOL))
    {
        Some(token) => app.session_with(&token.into(), &parts).await?,
        None => app.session_of(&parts).await?.0,
    };
    let Params(mut params) = Params::<EventParams>::from_request_parts(&mut parts, &()).await?;
    // A browser reconnects with the first URL, and the newer id in the header.
    let last_id = header_text(&parts.headers, "last-event-id").filter(|id| !id.is_empty());
    params.after = last_id.map(String::from).or(params.after);
    let Some(events) = subscribe(&app, &session, params).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let stream = Stream { subscriber: app.subscriber(&session), app, events };
    if !parts.headers.contains_key(header::UPGRADE)
        || header_text(&parts.headers, header::SEC_WEBSOCKET_KEY).is_none()
    {
        return Ok(stream.into_server_sent(session));
    }
    let upgrade = streaming::upgrade(&mut parts).await?.protocols([PROTOCOL]);
    Ok(upgrade.on_upgrade(move |mut socket| {
        streaming::spawn_on_stream_runtime(async move {
            Arc::clone(&stream.app).hold(&session, stream.send_over(&mut socket)).await;
            streaming::close(socket).await;
        })
    }))
}

async fn subscribe(
    app: &AppState,
    session: &Session,
    params: EventParams,
) -> Result<Option<EventSource>, ApiError> {
    boxed(async move {
        if params.tag.len() > MAX_TAGS {
            return Err(ApiError::invalid_field(format!(
                "`tag` may be given at most {MAX_TAGS} times"
            )));
        }
        let after = params.after.as_deref();
        let tags = params.tag.iter().map(|tag| Glob::new(tag)).collect();
        let Some(jid) = params.jid else {
            // The id may be from a job's stream.
            let after = after.map(|id| Delivered::split(id).0);
            return Ok(Some(EventSource::Journal(app.events.resume(after, tags).into(), None)));
        };
        let job = jobs::summary_as_stored(app, &session.principal, &jobs::parse_jid(&jid)?).await?;
        Ok(app.masters.stream(job, after, tags).await?)
    })
    .await
}

struct Stream {
    app: Arc<AppState>,
    events: EventSource,
    subscriber: streaming::Subscriber,
}

/// The event's id, and the event as `{id, time, tag, data}`.
fn encode(id: String, time: Option<Timestamp>, json: &str) -> (String, String) {
    let json =
        format!(r#"{{"id": "{id}", "time": {}, {}"#, json!(time), json.trim_start_matches('{'));
    (id, json)
}

impl Stream {
    /// `None` when the stream or the login has ended. Safe to cancel.
    async fn next(&mut self) -> Option<(String, String)> {
        match &mut self.events {
            EventSource::Journal(events, delivered) => {
                let event = self.subscriber.next(events).await?;
                let mut id = self.app.events.id_of(&event);
                if let Some(delivered) = delivered {
                    delivered.note(&event);
                    id = delivered.extend(&id);
                }
                Some(encode(id, event.time(), &event.json))
            }
            EventSource::History(events) => {
                // Boxed, so that its future does not enlarge every idle stream.
                let event = Box::pin(self.subscriber.next_from_history(events)).await?;
                Some(encode(event.id, None, &event.json))
            }
        }
    }

    /// An id without data is no event, but lets a client resume from here.
    fn bookmark(&self) -> String {
        let id = match &self.events {
            EventSource::Journal(events, None) => events.position(),
            EventSource::Journal(events, Some(it)) => events.position().map(|id| it.extend(&id)),
            EventSource::History(events) => events.bookmark(),
        };
        id.map(|id| format!("id: {id}\n")).unwrap_or_default()
    }

    fn into_server_sent(self, session: Session) -> Response {
        let app = Arc::clone(&self.app);
        let opening = format!("retry: 1000\n{}\n", self.bookmark());
        let frames = stream::unfold(self, async |mut stream| {
            let frame = match timeout(HEARTBEAT, stream.next()).await {
                Ok(event) => {
                    let (id, json) = event?;
                    format!("id: {id}\ndata: {json}\n\n")
                }
                Err(_) => format!(": heartbeat\n{}\n", stream.bookmark()),
            };
            Some((frame, stream))
        });
        app.server_sent(session, "text/event-stream", opening, frames)
    }

    async fn send_over(mut self, socket: &mut WebSocket) -> Result<(), axum::Error> {
        loop {
            let message = tokio::select! {
                next = timeout(HEARTBEAT, self.next()) => match next {
                    Ok(Some((_, json))) => Message::text(json),
                    Ok(None) => return Ok(()),
                    Err(_) => Message::Ping(Default::default()),
                },
                incoming = socket.recv() => if incoming.transpose()?.is_some() { continue } else { return Ok(()) },
            };
            socket.send(message).await?;
        }
    }
}
