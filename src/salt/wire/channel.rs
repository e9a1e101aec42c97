//! The master's request channel, over ZeroMQ, TCP or TLS: one request at a time on each connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::Either;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::client::TlsStream;
use tokio_util::codec::FramedRead;
use tokio_util::either;

use super::frames::Frames;
use super::tls::Tls;
use super::{pack, zeromq};
use crate::config::{MasterSettings, Transport};
use crate::share::{FairSemaphore, Holder, NoRoom};

/// Usually more than the master has workers, so that requests queue at the master and not here.
const CONNECTIONS: usize = 64;
/// Usually more than can be in flight, so that `QUEUE_WAIT` is the limit that applies.
pub(in crate::salt) const QUEUE: usize = 16_384;
const QUEUE_WAIT: Duration = Duration::from_secs(10);
const CONNECT_WAIT: Duration = Duration::from_millis(1500);
/// The kernel accepts a connection, but a handshake waits for the master itself.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RequestError {
    /// The master did not take the request, so nothing ran and nothing will.
    #[error("the Salt master is not available: {0}")]
    NotSent(String),
    /// The master may have the request, and may act on it later.
    #[error("the request was sent, but {0}")]
    NoReply(String),
}

type Stream = either::Either<TcpStream, Box<TlsStream<TcpStream>>>;

enum Connection {
    ZeroMq(zeromq::Socket),
    Tcp(FramedRead<Stream, Frames>),
}

impl Connection {
    fn is_open(&self) -> bool {
        match self {
            Self::ZeroMq(socket) => socket.is_connected(),
            Self::Tcp(stream) => {
                let socket = match stream.get_ref() {
                    Stream::Left(plain) => plain,
                    Stream::Right(secure) => secure.get_ref().0,
                };
                socket
                    .try_read(&mut [0])
                    .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            }
        }
    }
}

pub(in crate::salt) struct Channel {
    address: SocketAddr,
    /// `None` for `transport: tcp`.
    context: Option<tmq::Context>,
    tls: Option<Tls>,
    turns: FairSemaphore,
    idle: Mutex<Vec<Connection>>,
}

fn not_sent(error: impl ToString) -> RequestError {
    RequestError::NotSent(error.to_string())
}

pub(in crate::salt) fn crowded(what: &str, cause: NoRoom) -> RequestError {
    let whose = if cause == NoRoom::ShareTaken { " from this caller" } else { "" };
    not_sent(format!("{what}{whose}"))
}

/// Fails once `send_by` has passed. A port calls it after its last wait.
pub(in crate::salt) fn check_deadline(send_by: Option<Instant>) -> Result<(), RequestError> {
    match send_by {
        Some(deadline) if Instant::now() >= deadline => {
            Err(not_sent("the request's deadline passed while it waited to be sent"))
        }
        _ => Ok(()),
    }
}

fn no_reply(error: impl std::fmt::Display) -> RequestError {
    RequestError::NoReply(format!("the reply was lost: {error}"))
}

impl Channel {
    pub fn new(master: &MasterSettings) -> Self {
        Self {
            address: SocketAddr::new(master.address, master.ret_port),
            context: (master.transport == Transport::ZeroMq).then(zeromq::start),
            tls: master.tls.clone().map(Tls::new),
            turns: FairSemaphore::new(CONNECTIONS, QUEUE),
            idle: Mutex::default(),
        }
    }

    pub fn drop_connections(&self) {
        self.idle.lock().clear();
    }

    pub fn has_room(&self) -> bool {
        self.turns.running() < CONNECTIONS && self.turns.queued() == 0
    }

    /// Sends `load` at most once, and not after `send_by`. The reply is given up on when `gone`
    /// completes.
    pub async fn request(
        &self,
        holder: &Holder,
        load: &Value,
        send_by: Option<Instant>,
        time_limit: Duration,
        gone: impl Future<Output = ()>,
    ) -> Result<Value, RequestError> {
        let mut gone = std::pin::pin!(gone);
        let within_deadline = |wait: Duration| {
            send_by.map_or(wait, |by| wait.min(by.saturating_duration_since(Instant::now())))
        };
        let _turn = tokio::select! {
            turn = self.turns.take(holder, 1, within_deadline(QUEUE_WAIT)) => {
                turn.map_err(|cause| crowded("too many requests are waiting for it", cause))?
            }
            () = &mut gone => return Err(not_sent("it went away")),
        };
        let request = json!({"enc": "clear", "version": 3, "load": load});
        let connect_wait = if self.tls.is_some() { HANDSHAKE_WAIT } else { CONNECT_WAIT };
        let connect_by = Instant::now() + within_deadline(connect_wait);
        let unreachable = || not_sent(format!("nothing answers at {}", self.address));
        let connection =
            timeout_at(connect_by, self.connection()).await.map_err(|_| unreachable())?;
        check_deadline(send_by)?;
        // A connection goes back to the pool only after a whole exchange; any other is dropped.
        let exchange =
            match connection.map_err(|error| not_sent(format!("{}: {error}", self.address)))? {
                Connection::ZeroMq(mut socket) => {
                    let sending = timeout_at(connect_by, socket.send(pack::encode(&request)));
                    sending.await.map_err(|_| unreachable())?.map_err(not_sent)?;
                    Either::Left(async move {
                        let reply = pack::decode(&socket.reply().await.map_err(no_reply)?);
                        Ok((reply.map_err(no_reply)?, Connection::ZeroMq(socket)))
                    })
                }
                Connection::Tcp(stream) => Either::Right(exchange_tcp(stream, request)),
            };
        let (reply, connection) = tokio::select! {
            biased;
            done = timeout(time_limit, exchange) => done.map_err(|_| {
                RequestError::NoReply(format!("the master did not reply in {} s", time_limit.as_secs()))
            })??,
            () = gone => return Err(RequestError::NoReply("the master went away before it replied".into())),
        };
        self.idle.lock().push(connection);
        routed(reply)
    }

    async fn connection(&self) -> io::Result<Connection> {
        if let Some(kept) = std::iter::from_fn(|| self.idle.lock().pop()).find(Connection::is_open)
        {
            return Ok(kept);
        }
        match &self.context {
            Some(context) => zeromq::Socket::open(context, self.address).map(Connection::ZeroMq),
            None => {
                let stream = TcpStream::connect(self.address).await?;
                stream.set_nodelay(true)?;
                let stream = match &self.tls {
                    Some(tls) => Stream::Right(tls.connect(stream).await?.into()),
                    None => Stream::Left(stream),
                };
                Ok(Connection::Tcp(FramedRead::new(stream, Frames::new())))
            }
        }
    }
}

/// Since 3008 a router stands before the master's workers, and may answer any request itself.
fn routed(reply: Value) -> Result<Value, RequestError> {
    match reply["error"].as_str() {
        _ if reply["load"]["cluster_retry"] == true => Err(not_sent("its cluster is not ready")),
        // Also when a worker dies, or takes over a minute, after it got the request.
        Some(error @ ("Internal routing error" | "Routing error")) => Err(no_reply(error)),
        Some(error) if error.starts_with("No client for pool") => Err(not_sent(error)),
        _ => Ok(reply),
    }
}

/// Under TLS 1.3, a master that refuses our certificate says so only after we have written.
fn read_failure(error: io::Error) -> RequestError {
    use rustls::AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, UnknownCA, UnsupportedCertificate,
    };
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(
            BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | UnknownCA
            | UnsupportedCertificate,
        )) => not_sent(format!("it refused the certificate in `ssl.certfile`: {error}")),
        _ => no_reply(error),
    }
}

async fn exchange_tcp(
    mut stream: FramedRead<Stream, Frames>,
    request: Value,
) -> Result<(Value, Connection), RequestError> {
    let message = pack::encode(&json!({"head": {"mid": 1}, "body": request}));
    stream.get_mut().write_all(&message).await.map_err(no_reply)?;
    stream.get_mut().flush().await.map_err(no_reply)?;
    let frame = stream.next().await.ok_or_else(|| no_reply("the connection closed"))?;
    let mut reply = pack::decode(&frame.map_err(read_failure)?).map_err(no_reply)?;
    let body = reply.get_mut("body").map(Value::take).unwrap_or_default();
    Ok((body, Connection::Tcp(stream)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over plain TCP, with one turn.
    fn channel_to(address: SocketAddr) -> Channel {
        let turns = FairSemaphore::new(1, QUEUE);
        Channel { address, context: None, tls: None, turns, idle: Mutex::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_for_a_turn_only_until_its_deadline() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = channel_to(listener.local_addr().unwrap());
        let (holder, load) = (Holder::Gateway, json!({"cmd": "publish"}));
        let held = channel.turns.take(&holder, 1, QUEUE_WAIT).await;
        assert!(held.is_ok());
        let began = Instant::now();
        let send_by = Some(began + Duration::from_secs(2));
        let sent = channel.request(&holder, &load, send_by, QUEUE_WAIT, std::future::pending());
        assert!(matches!(sent.await, Err(RequestError::NotSent(_))));
        assert_eq!(began.elapsed().as_secs(), 2);
    }

    #[tokio::test]
    async fn an_open_connection_gets_no_request_after_its_deadline() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = channel_to(listener.local_addr().unwrap());
        let open = channel.connection().await.unwrap();
        channel.idle.lock().push(open);
        let (holder, load) = (Holder::Gateway, json!({"cmd": "publish"}));
        let send_by = Some(Instant::now());
        let sent = channel.request(&holder, &load, send_by, CONNECT_WAIT, std::future::pending());
        assert!(sent.await.unwrap_err().to_string().contains("deadline passed"));
    }

    #[test]
    fn a_refused_certificate_means_that_nothing_ran() {
        let alert = |alert| read_failure(io::Error::other(rustls::Error::AlertReceived(alert)));
        assert!(matches!(alert(rustls::AlertDescription::UnknownCA), RequestError::NotSent(_)));
        assert!(matches!(alert(rustls::AlertDescription::InternalError), RequestError::NoReply(_)));
    }

    #[test]
    fn a_routers_answer_says_that_nothing_ran_only_if_it_forwarded_nothing() {
        let lost = json!({"error": "Internal routing error", "success": false});
        assert!(matches!(routed(lost), Err(RequestError::NoReply(_))));
        for held_back in [
            json!({"enc": "clear", "load": {"ret": false, "cluster_retry": true}}),
            json!({"error": "No client for pool default"}),
        ] {
            assert!(matches!(routed(held_back), Err(RequestError::NotSent(_))));
        }
        for of_a_worker in [json!(""), json!({"error": {"name": "AuthorizationError"}})] {
            assert_eq!(routed(of_a_worker.clone()).unwrap(), of_a_worker);
        }
    }
}
