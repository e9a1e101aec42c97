//! All that passes between the gateway and a running master.
//!
//! Tests replace it with `salt::fake`. That writes the master's files as Salt does, so the code
//! that reads them is tested too.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::Instant;

use super::channel::RequestError;
use crate::share::Holder;

pub(crate) enum BusItem {
    /// Reading has begun; whatever was fired since the last item is lost.
    Connected,
    Event {
        tag: String,
        data: Value,
    },
}

pub(crate) trait MasterPort: Send + Sync {
    /// Reads the event bus until the master is lost, and tells why it was. It awaits `on_ready`
    /// once requests and events can be sent. `stamp` is the present time as Salt writes it.
    fn connect<'a>(
        &'a self,
        stamp: String,
        deliver: &'a mut (dyn FnMut(BusItem) + Send),
        on_ready: BoxFuture<'a, io::Result<()>>,
    ) -> BoxFuture<'a, io::Error>;

    /// Sends `load` to the request channel, at most once and not after `send_by`. It gives up on
    /// the reply after `time_limit`, or when `disconnected` completes.
    fn request<'a>(
        &'a self,
        holder: &'a Holder,
        load: &'a Value,
        send_by: Option<Instant>,
        time_limit: Duration,
        disconnected: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<Value, RequestError>>;

    /// Whether a ping has been waiting for so long that the master must be busy or frozen.
    fn is_slow(&self) -> bool {
        false
    }

    /// Fires an event whose data is packed already.
    fn fire<'a>(
        &'a self,
        tag: &'a str,
        packed: &'a [u8],
    ) -> BoxFuture<'a, Result<(), RequestError>>;
}
