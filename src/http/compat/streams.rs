//! The event streams: server-sent events, and WebSockets in three framings.

use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{RawPathParams, RawQuery, Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::stream;

use super::formatted::Formatted;
use super::session::LoggedIn;
use crate::events::Subscription;
use crate::http::streaming::{self, Subscriber};
use crate::http::{ApiError, AppState};

const READY: &str = "websocket client ready";

pub(super) async fn events(
    State(app): State<Arc<AppState>>,
    RawQuery(query): RawQuery,
    session: Result<LoggedIn, Response>,
) -> Result<Response, Response> {
    if query.is_some_and(|query| !query.is_empty()) && !app.is_tornado() {
        let message = "/events takes no query parameters, since a token there ends up in logs; send `X-Auth-Token` or the cookie";
        return Err(ApiError::bad_request(message).into_response());
    }
    let LoggedIn(session) = session?;
    let watching = (app.events.subscribe(), app.subscriber(&session));
    let frames = stream::unfold(watching, async |(mut events, mut subscriber)| {
        let event = subscriber.next(&mut events).await?;
        // A minion chooses its tags, and a line break would let it forge frames.
        let frame =
            format!("tag: {}\ndata: {}\n\n", event.tag.replace(['\r', '\n'], " "), event.json);
        Some((frame, (events, subscriber)))
    });
    Ok(app.server_sent(session, "text/event-stream;charset=utf-8", "retry: 400\n".into(), frames))
}

enum Framing {
    /// `/ws`
    Prefixed,
    /// `/all_events`
    Bare,
    Formatted(Box<Formatted>),
}

pub(super) async fn websocket(
    State(app): State<Arc<AppState>>,
    in_path: RawPathParams,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut parts, _) = request.into_parts();
    let session = match in_path.iter().next() {
        Some((_, token)) => app.session_with(&token.into(), &parts).await?,
        None => app.session_of(&parts).await?.0,
    };
    app.check_websocket_origin(&parts.headers)?;
    let is_formatted = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
        .any(|(name, _)| name == "format_events");
    let route = parts.uri.path().split('/').nth(1).unwrap_or_default();
    let (framing, acknowledges) = match route {
        "ws" if is_formatted => (Framing::Formatted(Formatted::for_cherrypy().into()), true),
        "ws" => (Framing::Prefixed, true),
        "all_events" => (Framing::Bare, false),
        _ => (Framing::Formatted(Formatted::for_tornado().into()), false),
    };
    let upgrade = streaming::upgrade(&mut parts).await?;
    let subscriber = app.subscriber(&session);
    Ok(upgrade.on_upgrade(move |mut socket| {
        streaming::spawn_on_stream_runtime(async move {
            app.hold(&session, converse(&app, subscriber, &mut socket, framing, acknowledges))
                .await;
            streaming::close(socket).await;
        })
    }))
}

async fn converse(
    app: &AppState,
    mut subscriber: Subscriber,
    socket: &mut WebSocket,
    mut framing: Framing,
    acknowledges: bool,
) -> Result<(), axum::Error> {
    let mut events: Option<Subscription> = None;
    loop {
        let event = tokio::select! {
            Some(event) = async { subscriber.next(events.as_mut()?).await } => event,
            message = socket.recv() => {
                let Some(message) = message.transpose()? else { return Ok(()) };
                let is_data = matches!(message, Message::Text(_) | Message::Binary(_));
                if is_data && events.is_none() && message.into_data() == READY {
                    events = Some(app.events.subscribe());
                    if let Framing::Formatted(state) = &framing {
                        state.start(app, &subscriber.principal()).await;
                    }
                }
                if is_data && acknowledges {
                    socket.send(Message::text("server received message")).await?;
                }
                continue;
            }
        };
        let texts = match &mut framing {
            Framing::Prefixed => vec![format!("data: {}\n\n", event.json)],
            Framing::Bare => vec![event.json.clone()],
            Framing::Formatted(state) => state.apply(app, &subscriber.principal(), &event).await,
        };
        for text in texts {
            socket.send(Message::text(text)).await?;
        }
    }
}
