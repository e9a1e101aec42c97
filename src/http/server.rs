//! Accepts connections on one port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::{Gateway, socket, tls};
use crate::config::Listener;

const MAX_CONNECTIONS: usize = 16_384;
const BACKLOG: i32 = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A client that takes no bytes for this long, or has vanished, is dropped by the kernel.
const STALL: Duration = Duration::from_secs(120);

/// A bound port that is not served yet, so that a failure to bind can stop the start.
pub(crate) struct Server {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    settings: Listener,
}

impl Server {
    pub fn bind(settings: Listener) -> Result<Self, String> {
        let tls = settings.tls.as_ref().map(tls::acceptor).transpose()?;
        let bind = || {
            let socket = std::net::TcpListener::bind(settings.address())?;
            SockRef::from(&socket).listen(BACKLOG)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        let socket = bind().map_err(|error: io::Error| {
            format!("cannot listen on {}:{}: {error}", settings.host, settings.port)
        })?;
        Ok(Self { socket, tls, settings })
    }

    /// Serves until the gateway is closing.
    pub fn start(self, gateway: &Arc<Gateway>) -> io::Result<()> {
        let (listener, tls) = (TcpListener::from_std(self.socket)?, self.tls);
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!(
            "serving {} at {scheme}://{}",
            self.settings.flavor.section(),
            listener.local_addr()?
        );
        let router = super::router(Arc::clone(gateway), self.settings);
        let (gateway, closing) = (Arc::clone(gateway), gateway.closing.clone());
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tokio::spawn(closing.run_until_cancelled_owned(async move {
            while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, peer)) => {
                        let serving =
                            serve(Arc::clone(&gateway), router.clone(), tls.clone(), stream, peer);
                        gateway.tasks.spawn(async move { (serving.await, permit) });
                    }
                    Err(error) => {
                        tracing::error!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(200)).await;
                    }
                }
            }
        }));
        Ok(())
    }
}

async fn serve(
    gateway: Arc<Gateway>,
    router: Router,
    tls: Option<TlsAcceptor>,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL / 2))?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL))?;
    let patience = gateway.config.own.read_timeout;
    let (lent, mut returned) = socket::lend(match tls {
        Some(tls) => Either::Right(timeout(patience, tls.accept(stream)).await??.into()),
        None => Either::Left(stream),
    });
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        router.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    // Some clients look headers up by salt-api's exact spelling.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(MAX_HEAD_BYTES)
        .title_case_headers(true);
    let mut connection =
        Box::pin(builder.serve_connection(TokioIo::new(lent), service).with_upgrades());
    let ended = match gateway.closing.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            return connection.await.map_err(io::Error::other);
        }
    };
    drop(connection);
    match returned.try_recv() {
        Ok(socket) => socket.close(ended.is_err_and(|error| error.is_timeout())).await,
        // A WebSocket has it now, and still counts as a connection.
        Err(_) => drop(returned.await),
    }
    Ok(())
}
