//! The event stream, over server-sent events or a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::extract::Params;
use super::jobs;
use crate::auth::Session;
use crate::events::{Event, Subscription};
use crate::http::headers::header_text;
use crate::http::{ApiError, AppState, streaming};
use crate::jobs::DoneEventData;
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
) -> Result<Option<Subscription>, ApiError> {
    if params.tag.len() > MAX_TAGS {
        return Err(ApiError::invalid_field(format!(
            "`tag` may be given at most {MAX_TAGS} times"
        )));
    }
    let after = params.after.as_deref();
    let tags = params.tag.iter().map(|tag| Glob::new(tag)).collect();
    let Some(jid) = params.jid else { return Ok(Some(app.events.resume(after, tags))) };
    let job = jobs::summary_as_stored(app, &session.principal, &jobs::parse_jid(&jid)?).await?;
    if !job.done && app.history.is_of_another_master(&job.jid).await {
        return Err(ApiError::conflict(
            "this job's events go to a gateway beside another master; ask that one, or wait with `GET /jobs/{jid}`",
        ));
    }
    let done =
        job.done.then(|| json!(DoneEventData { jid, counts: job.counts, warnings: job.warnings }));
    Ok(app.events.replay(&job.jid, after, tags, done).await?)
}

struct Stream {
    app: Arc<AppState>,
    events: Subscription,
    subscriber: streaming::Subscriber,
}

impl Stream {
    /// The event's id, and the event as `{id, time, tag, data}`.
    fn encode(&self, event: &Event) -> (String, String) {
        let id = self.app.events.id_of(event);
        let time = json!(event.time());
        let rest = event.json.trim_start_matches('{');
        let json = format!(r#"{{"id": "{id}", "time": {time}, {rest}"#);
        (id, json)
    }

    /// An id without data is no event, but lets a client resume from here.
    fn bookmark(&self) -> String {
        self.events.position().map(|id| format!("id: {id}\n")).unwrap_or_default()
    }

    fn into_server_sent(self, session: Session) -> Response {
        let app = Arc::clone(&self.app);
        let opening = format!("retry: 1000\n{}\n", self.bookmark());
        let frames = stream::unfold(self, async |mut stream| {
            let frame = match timeout(HEARTBEAT, stream.subscriber.next(&mut stream.events)).await {
                Ok(event) => {
                    let (id, json) = stream.encode(&*event?);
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
                next = timeout(HEARTBEAT, self.subscriber.next(&mut self.events)) => match next {
                    Ok(Some(event)) => Message::text(self.encode(&event).1),
                    Ok(None) => return Ok(()),
                    Err(_) => Message::Ping(Default::default()),
                },
                incoming = socket.recv() => if incoming.transpose()?.is_some() { continue } else { return Ok(()) },
            };
            socket.send(message).await?;
        }
    }
}
