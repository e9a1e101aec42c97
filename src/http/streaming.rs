//! What all event streams share: their limits, and how they end.

use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};

use super::Port;
use crate::auth::Session;

/// Clients send a greeting and nothing else.
const MAX_INCOMING: usize = 64 << 10;
const CLOSE_WAIT: Duration = Duration::from_secs(1);

impl Port {
    /// Completes when a stream must end: at logout, at expiry, or when the gateway stops.
    pub async fn stream_ended(&self, session: &Session) {
        self.closing.run_until_cancelled(self.auth.ended(session)).await;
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

pub(super) async fn close(mut socket: WebSocket) {
    let goodbye = Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }));
    let _ = tokio::time::timeout(CLOSE_WAIT, socket.send(goodbye)).await;
}
