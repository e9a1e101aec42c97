//! The master's request channel, over ZeroMQ or TCP: one request at a time on each connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tmq::request_reply::RequestSender;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::codec::FramedRead;

use super::frames::{Frames, MAX_MESSAGE};
use super::pack;
use crate::config::{MasterSettings, Transport};

/// More than a master has workers, as a rule, so the queue is the master's and not ours.
const CONNECTIONS: usize = 64;
const QUEUE_WAIT: Duration = Duration::from_secs(10);
const CONNECT_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RequestError {
    /// No byte was written, so nothing ran and nothing will.
    #[error("the Salt master is not available: {0}")]
    NotSent(String),
    /// The master may have the request, and may act on it later.
    #[error("the request was sent, but {0}")]
    NoReply(String),
}

enum Connection {
    ZeroMq(RequestSender),
    Tcp(FramedRead<TcpStream, Frames>),
}

pub(super) struct Channel {
    transport: Transport,
    address: SocketAddr,
    context: tmq::Context,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

fn not_sent(error: impl ToString) -> RequestError {
    RequestError::NotSent(error.to_string())
}

fn no_reply(error: impl std::fmt::Display) -> RequestError {
    RequestError::NoReply(format!("the reply was lost: {error}"))
}

impl Channel {
    pub fn new(master: &MasterSettings) -> Self {
        Self {
            transport: master.transport,
            address: SocketAddr::new(master.address, master.ret_port),
            context: tmq::Context::new(),
            permits: Semaphore::new(CONNECTIONS),
            idle: Mutex::default(),
        }
    }

    fn idle(&self) -> parking_lot::MutexGuard<'_, Vec<Connection>> {
        self.idle.lock()
    }

    pub fn drop_connections(&self) {
        self.idle().clear();
    }

    pub fn has_room(&self) -> bool {
        self.permits.available_permits() > 0
    }

    /// Sends `load` at most once. The reply is given up on when `gone` completes.
    pub async fn request(
        &self,
        load: &Value,
        patience: Duration,
        gone: impl Future<Output = ()>,
    ) -> Result<Value, RequestError> {
        let mut gone = std::pin::pin!(gone);
        let _permit = tokio::select! {
            permit = timeout(QUEUE_WAIT, self.permits.acquire()) => {
                permit.map_err(|_| not_sent("too many requests are waiting for it"))?
            }
            () = &mut gone => return Err(not_sent("it went away")),
        };
        let request = json!({"enc": "clear", "version": 3, "load": load});
        let connect_by = Instant::now() + CONNECT_WAIT;
        let unreachable = || not_sent(format!("nothing answers at {}", self.address));
        let connection =
            timeout_at(connect_by, self.connection()).await.map_err(|_| unreachable())?;
        // A connection goes back to the pool only after a whole exchange; any other is dropped.
        let exchange = match connection
            .map_err(|error| not_sent(format!("{}: {error}", self.address)))?
        {
            Connection::ZeroMq(socket) => {
                let sending =
                    timeout_at(connect_by, socket.send(vec![pack::encode(&request)].into()));
                let waiting = sending.await.map_err(|_| unreachable())?.map_err(not_sent)?;
                futures_util::future::Either::Left(async move {
                    let (mut frames, socket) = waiting.recv().await.map_err(no_reply)?;
                    let reply =
                        pack::decode(&frames.pop_back().ok_or_else(|| no_reply("it is empty"))?);
                    Ok((reply.map_err(no_reply)?, Connection::ZeroMq(socket)))
                })
            }
            Connection::Tcp(stream) => {
                futures_util::future::Either::Right(exchange_tcp(stream, request))
            }
        };
        let (reply, connection) = tokio::select! {
            biased;
            done = timeout(patience, exchange) => done.map_err(|_| {
                RequestError::NoReply(format!("the master did not reply in {} s", patience.as_secs()))
            })??,
            () = gone => return Err(RequestError::NoReply("the master went away before it replied".into())),
        };
        self.idle().push(connection);
        Ok(reply)
    }

    async fn connection(&self) -> io::Result<Connection> {
        while let Some(kept) = self.idle().pop() {
            let closed = matches!(&kept, Connection::Tcp(stream)
                if !stream.get_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
            if !closed {
                return Ok(kept);
            }
        }
        match self.transport {
            Transport::ZeroMq => tmq::request(&self.context)
                // Else libzmq queues the request while the master is down, and sends it later.
                .set_immediate(true)
                .set_linger(0)
                .set_ipv6(self.address.is_ipv6())
                .set_maxmsgsize(MAX_MESSAGE as i64)
                .connect(&format!("tcp://{}", self.address))
                .map(Connection::ZeroMq)
                .map_err(io::Error::other),
            Transport::Tcp => {
                let stream = TcpStream::connect(self.address).await?;
                stream.set_nodelay(true)?;
                Ok(Connection::Tcp(FramedRead::new(stream, Frames::new())))
            }
        }
    }
}

async fn exchange_tcp(
    mut stream: FramedRead<TcpStream, Frames>,
    request: Value,
) -> Result<(Value, Connection), RequestError> {
    let message = pack::encode(&json!({"head": {"mid": 1}, "body": request}));
    stream.get_mut().write_all(&message).await.map_err(no_reply)?;
    let frame = stream.next().await.ok_or_else(|| no_reply("the connection closed"))?;
    let mut reply = pack::decode(&frame.map_err(no_reply)?).map_err(no_reply)?;
    let body = reply.get_mut("body").map(Value::take).unwrap_or_default();
    Ok((body, Connection::Tcp(stream)))
}
