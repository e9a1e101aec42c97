//! The [`MasterPort`] of a real master: its request channel, and the two sockets of its bus.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, select_ok};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::channel::{Channel, RequestError};
use super::frames::{self, Framing};
use super::port::{BusItem, MasterPort};
use super::{bus, pack};
use crate::config::{BusAddress, MasterSettings};
use crate::large;
use crate::salt::master::SLOW_COMMANDS;
use crate::share::Holder;

const ECHO_TIMEOUT: Duration = Duration::from_millis(250);
const WRITER_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A busy master can be slow for a long time; only one that answers nothing counts as down.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
const SLOW_PING: Duration = Duration::from_secs(4);
const HELLO: &str = "saltgate/hello/";
/// A message in the wrong framing is lost. The usual one comes first, and is given time.
const FRAMINGS: [Framing; 4] = [Framing::Length, Framing::Length, Framing::Length, Framing::Bare];

pub(crate) struct Sockets {
    channel: Channel,
    bus_read: BusAddress,
    bus_write: BusAddress,
    /// Set while the bus is joined.
    writer: Mutex<Option<bus::Writer>>,
    /// Set while the heartbeat waits for its answer.
    pinged_at: parking_lot::Mutex<Option<Instant>>,
}

impl MasterPort for Sockets {
    fn connect<'a>(
        &'a self,
        stamp: String,
        deliver: &'a mut (dyn FnMut(BusItem) + Send),
        on_ready: BoxFuture<'a, io::Result<()>>,
    ) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            self.writer.lock().await.take();
            let Err(error) = self.read_bus(&stamp, deliver, on_ready).await;
            *self.pinged_at.lock() = None;
            self.channel.drop_connections();
            error
        })
    }

    fn request<'a>(
        &'a self,
        holder: &'a Holder,
        load: &'a Value,
        send_by: Option<Instant>,
        time_limit: Duration,
        disconnected: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<Value, RequestError>> {
        Box::pin(self.channel.request(holder, load, send_by, time_limit, disconnected))
    }

    fn is_slow(&self) -> bool {
        self.pinged_at.lock().is_some_and(|at| at.elapsed() > SLOW_PING)
    }

    fn fire<'a>(
        &'a self,
        tag: &'a str,
        packed: &'a [u8],
    ) -> BoxFuture<'a, Result<(), RequestError>> {
        Box::pin(async move {
            let not_sent = |why: &str| RequestError::NotSent(why.into());
            let writer = timeout(WRITER_TIMEOUT, self.writer.lock()).await;
            let mut writer = writer.map_err(|_| not_sent("its event bus takes no events"))?;
            let writer = writer.as_mut().ok_or_else(|| not_sent("it went away"))?;
            writer.fire(tag, packed).await.map_err(|error| not_sent(&error.to_string()))
        })
    }
}

impl Sockets {
    /// Opens nothing yet.
    pub fn new(master: &MasterSettings) -> Self {
        Self {
            channel: Channel::new(master),
            bus_read: master.bus_read.clone(),
            bus_write: master.bus_write.clone(),
            writer: Mutex::default(),
            pinged_at: parking_lot::Mutex::default(),
        }
    }

    async fn read_bus(
        &self,
        stamp: &str,
        deliver: &mut (dyn FnMut(BusItem) + Send),
        on_ready: BoxFuture<'_, io::Result<()>>,
    ) -> io::Result<Infallible> {
        let mut reader = bus::reader(&self.bus_read).await?;
        deliver(BusItem::Connected);
        let hello = format!("{HELLO}{:016x}/", rand::random::<u64>());
        let (echo, echoed) = watch::channel(None);
        let reading = async {
            while let Some(message) = reader.next().await {
                let message = message?;
                match large::work_on(message.len(), || frames::decode_event(&message)) {
                    Some((tag, _)) if tag.starts_with(HELLO) => {
                        let attempt = tag
                            .strip_prefix(&hello)
                            .and_then(|attempt| attempt.parse::<usize>().ok());
                        if let Some(framing) = attempt.and_then(|attempt| FRAMINGS.get(attempt)) {
                            echo.send_replace(Some(*framing));
                        }
                    }
                    Some((tag, data)) => deliver(BusItem::Event { tag, data }),
                    None => tracing::warn!("skipping an event that cannot be read"),
                }
                // One read brings hundreds of events, so the socket alone would seldom yield.
                tokio::task::coop::consume_budget().await;
            }
            Err(io::Error::other("it closed its event bus"))
        };
        let watching = async {
            self.ping().await?;
            let framing = self.learn_framing(&hello, stamp, echoed).await?;
            *self.writer.lock().await = Some(bus::Writer::new(&self.bus_write, framing));
            on_ready.await?;
            loop {
                sleep(HEARTBEAT).await;
                *self.pinged_at.lock() = Some(Instant::now());
                self.ping_while_up().await?;
                *self.pinged_at.lock() = None;
            }
        };
        tokio::select! {
            ended = reading => ended,
            ended = watching => ended,
        }
    }

    /// Asks the master's workers for an echo, whether or not the bus is joined.
    pub async fn ping(&self) -> io::Result<()> {
        match self
            .channel
            .request(
                &Holder::Gateway,
                &json!({"cmd": "ping"}),
                None,
                PING_TIMEOUT,
                std::future::pending(),
            )
            .await
        {
            Ok(echo) if echo["cmd"] == "ping" => Ok(()),
            Ok(_) => Err(io::Error::other("it refused a ping")),
            Err(RequestError::NotSent(reason) | RequestError::NoReply(reason)) => {
                Err(io::Error::other(reason))
            }
        }
    }

    /// Opens both sockets of the bus, and closes them unused.
    pub async fn reach_bus(&self) -> io::Result<()> {
        bus::reader(&self.bus_read).await?;
        bus::reader(&self.bus_write).await.map(drop)
    }

    /// One failure is not enough to leave the bus: a burst of calls can fill the channel.
    async fn ping_while_up(&self) -> io::Result<()> {
        if self.ping().await.is_err() && self.channel.has_room() {
            // The master hands requests to its workers in turn, also to those that slow calls hold.
            let pings = (0..=2 * SLOW_COMMANDS).map(|_| Box::pin(self.ping()));
            return select_ok(pings).await.map(drop);
        }
        Ok(())
    }

    /// Fires a tag in each framing until one comes back, which also proves that we are heard.
    async fn learn_framing(
        &self,
        hello: &str,
        stamp: &str,
        mut echoed: watch::Receiver<Option<Framing>>,
    ) -> io::Result<Framing> {
        for (attempt, framing) in FRAMINGS.into_iter().enumerate().cycle().take(60) {
            let mut writer = bus::Writer::new(&self.bus_write, framing);
            let data = pack::encode(&json!({"_stamp": stamp}));
            writer.fire(&format!("{hello}{attempt}"), &data).await?;
            if let Ok(Ok(echo)) = timeout(ECHO_TIMEOUT, echoed.wait_for(Option::is_some)).await
                && let Some(framing) = *echo
            {
                return Ok(framing);
            }
        }
        Err(io::Error::other("its event bus relays no events"))
    }
}
