//! What all event streams share: their limits, and how they end.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;
use tracing::Instrument;

use super::place::{InUse, RequestPermit};
use super::{ApiError, AppState};
use crate::auth::{Principal, Session};
use crate::events::{Event, Subscription};
use crate::idle_memory;
use crate::masters::{HistoryStream, StreamedEvent};
use crate::metrics::METRICS;
use crate::policy::{Policy, Viewer};

/// Clients send a greeting and nothing else.
const MAX_INCOMING: usize = 64 << 10;
const CLOSE_WAIT: Duration = Duration::from_secs(1);

impl AppState {
    /// Completes when a stream must end: at logout, at expiry, or when the gateway stops.
    async fn stream_ended(&self, session: &Session) {
        let mut principal = self.auth.watch(session);
        let revoked = async { while principal.changed().await.is_ok() {} };
        self.closing.run_until_cancelled(tokio::time::timeout(session.time_left(), revoked)).await;
    }

    /// An answer that sends `opening`, and then the frames for as long as the session lasts.
    pub fn server_sent(
        self: Arc<Self>,
        session: Session,
        content_type: &'static str,
        opening: String,
        frames: impl Stream<Item = String> + Send + 'static,
    ) -> Response {
        let frames = stream::once(ready(opening))
            .chain(frames.take_until(async move { self.stream_ended(&session).await }));
        let headers = [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-cache")];
        (headers, [("x-accel-buffering", "no")], Body::from_stream(frames.map(Ok::<_, Infallible>)))
            .into_response()
    }

    /// Lets a WebSocket's conversation go on for as long as the session lasts.
    pub async fn hold(&self, session: &Session, conversation: impl Future) {
        tokio::select! {
            biased;
            () = self.stream_ended(session) => {}
            _ = conversation => {}
        }
    }

    /// Call this from the handler, before any upgrade: it takes over the request's connection slot.
    pub fn subscriber(&self, session: &Session) -> Subscriber {
        METRICS.subscribers.inc();
        let viewer = self.policy.viewer(&session.principal);
        Subscriber {
            policy: Arc::clone(&self.policy),
            principal: self.auth.watch(session),
            viewer,
            _connection: RequestPermit::keep_connection(),
        }
    }
}

/// Whoever holds a stream, with the rights that they have now.
pub(super) struct Subscriber {
    policy: Arc<Policy>,
    principal: watch::Receiver<Principal>,
    viewer: Viewer,
    _connection: Option<InUse>,
}

impl Subscriber {
    /// `None` when the stream or the login has ended. Safe to cancel.
    pub async fn next(&mut self, events: &mut Subscription) -> Option<Arc<Event>> {
        loop {
            tokio::select! {
                biased;
                changed = self.principal.changed() => changed.ok()?,
                event = events.next_for(&self.viewer) => return event,
            }
            self.viewer = self.policy.viewer(&self.principal());
        }
    }

    /// [`Self::next`] for a job's stream from the history.
    pub async fn next_from_history(&mut self, events: &mut HistoryStream) -> Option<StreamedEvent> {
        loop {
            let who = self.principal();
            tokio::select! {
                biased;
                changed = self.principal.changed() => changed.ok()?,
                event = events.next_for(&who) => return event,
            }
        }
    }

    pub fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        METRICS.subscribers.dec();
    }
}

/// Starts a WebSocket upgrade with small limits. The defaults are 128 KiB of buffer for each
/// client, and messages of 64 MiB.
pub(super) async fn upgrade(parts: &mut Parts) -> Result<WebSocketUpgrade, ApiError> {
    let upgrade =
        WebSocketUpgrade::from_request_parts(parts, &()).await.map_err(ApiError::bad_request)?;
    Ok(upgrade
        .read_buffer_size(1024)
        .write_buffer_size(0)
        .max_message_size(MAX_INCOMING)
        .max_frame_size(MAX_INCOMING))
}

/// Runs a WebSocket on a separate runtime. One event wakes every stream, so on a shared runtime
/// ordinary requests would queue behind them all at every await.
pub(super) fn spawn_on_stream_runtime(
    stream: impl Future<Output = ()> + Send + 'static,
) -> Ready<()> {
    static STREAMS: LazyLock<Option<Runtime>> =
        LazyLock::new(|| idle_memory::runtime("streams").ok());
    STREAMS
        .as_ref()
        .map_or_else(Handle::current, |own| own.handle().clone())
        .spawn(stream.in_current_span());
    ready(())
}

pub(super) async fn close(mut socket: WebSocket) {
    let goodbye = Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }));
    let _ = tokio::time::timeout(CLOSE_WAIT, socket.send(goodbye)).await;
}
