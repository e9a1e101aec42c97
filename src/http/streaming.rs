//! What all event streams share: their limits, and how they end.

use std::future::{Ready, ready};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;

use super::Port;
use crate::auth::{Principal, Session};
use crate::events::{Event, Subscription};
use crate::metrics::METRICS;
use crate::policy::{Policy, Viewer};

/// Clients send a greeting and nothing else.
const MAX_INCOMING: usize = 64 << 10;
const CLOSE_WAIT: Duration = Duration::from_secs(1);

impl Port {
    /// Completes when a stream must end: at logout, at expiry, or when the gateway stops.
    pub async fn stream_ended(&self, session: &Session) {
        let mut standing = self.auth.watch(session);
        let revoked = async { while standing.changed().await.is_ok() {} };
        self.closing.run_until_cancelled(tokio::time::timeout(session.time_left(), revoked)).await;
    }

    pub fn subscriber(&self, session: &Session) -> Subscriber {
        METRICS.subscribers.inc();
        let viewer = self.policy.viewer(&session.principal);
        Subscriber { policy: Arc::clone(&self.policy), standing: self.auth.watch(session), viewer }
    }
}

/// Whoever holds a stream, with the rights that they have now.
pub(super) struct Subscriber {
    policy: Arc<Policy>,
    standing: watch::Receiver<Principal>,
    viewer: Viewer,
}

impl Subscriber {
    /// `None` when the stream or the login has ended. Safe to cancel.
    pub async fn next(&mut self, events: &mut Subscription) -> Option<Arc<Event>> {
        loop {
            tokio::select! {
                biased;
                changed = self.standing.changed() => changed.ok()?,
                event = events.next_for(&self.viewer) => return event,
            }
            self.viewer = self.policy.viewer(&self.principal());
        }
    }

    pub fn principal(&self) -> Principal {
        self.standing.borrow().clone()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        METRICS.subscribers.dec();
    }
}

/// The defaults are 128 KiB of buffer for each client, and messages of 64 MiB.
pub(super) fn bounded(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    upgrade
        .read_buffer_size(1024)
        .write_buffer_size(0)
        .max_message_size(MAX_INCOMING)
        .max_frame_size(MAX_INCOMING)
}

/// Runs a WebSocket on threads that serve nothing else. One event wakes every stream, and among
/// those tasks a call would wait behind them all at each of its steps.
pub(super) fn set_apart(stream: impl Future<Output = ()> + Send + 'static) -> Ready<()> {
    static STREAMS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().thread_name("streams").enable_all().build().ok()
    });
    STREAMS.as_ref().map_or_else(Handle::current, |own| own.handle().clone()).spawn(stream);
    ready(())
}

pub(super) async fn close(mut socket: WebSocket) {
    let goodbye = Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }));
    let _ = tokio::time::timeout(CLOSE_WAIT, socket.send(goodbye)).await;
}
