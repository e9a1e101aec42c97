//! Accepts connections on one port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tower::ServiceExt;

use super::connections::Connection;
use super::counters::Counters;
use super::tls::{Certificate, Certificates};
use super::{AppState, Limits, socket};
use crate::background::task_span;
use crate::config::{Config, Listener};
use crate::gateway::Gateway;

const BACKLOG: i32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A client that takes no bytes for this long, or has vanished, is dropped by the kernel.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A bound port that is not served yet, so that a failure to bind can stop the start.
pub(crate) struct Server {
    socket: std::net::TcpListener,
    tls: Option<Arc<Certificates>>,
    settings: Listener,
}

impl Server {
    pub fn bind(settings: Listener) -> Result<Self, String> {
        let certificate = settings.tls.as_ref().map(Certificate::read).transpose()?;
        let tls = certificate.map(|first| Certificates::new(settings.port, first).into());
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

    #[cfg(test)]
    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Serves until the gateway is closing.
    pub fn start(self, gateway: &Arc<Gateway>, limits: Arc<Limits>) -> io::Result<Arc<Serving>> {
        let listener = TcpListener::from_std(self.socket)?;
        let settings = self.settings;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        tracing::info!(
            "serving {} at {scheme}://{}",
            settings.flavor.section(),
            listener.local_addr()?
        );
        let config = gateway.config();
        let counters = Counters::new().into();
        let app = AppState {
            gateway: Arc::clone(gateway),
            config,
            settings,
            counters,
            limits: Arc::clone(&limits),
        };
        let serving =
            Arc::new(Serving { current: ArcSwap::from_pointee(routed(app)), tls: self.tls });
        if let Some(tls) = &serving.tls {
            gateway.supervisor.spawn_forever("certificate watch", Arc::clone(tls).follow_files());
        }
        let accepting = accept(listener, Arc::clone(gateway), Arc::clone(&serving), limits);
        let accepting = gateway.closing.clone().run_until_cancelled_owned(accepting).map(drop);
        gateway.supervisor.spawn_until("listener", gateway.closing.clone(), accepting);
        Ok(serving)
    }
}

async fn accept(
    listener: TcpListener,
    gateway: Arc<Gateway>,
    serving: Arc<Serving>,
    limits: Arc<Limits>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let (connection, permit) = limits.connections.admit(peer.ip()).await;
                let evicted = connection.evicted.clone();
                let served =
                    serve(Arc::clone(&gateway), Arc::clone(&serving), connection, stream, peer);
                let served = evicted.run_until_cancelled_owned(served).map(move |_| drop(permit));
                task_span("connection").in_scope(|| gateway.tasks.spawn(served));
            }
            Err(error) => {
                tracing::error!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// A port that is served. Each request takes the routes that are current, so a reload drops no connection.
pub(crate) struct Serving {
    current: ArcSwap<(Arc<AppState>, Router)>,
    tls: Option<Arc<Certificates>>,
}

fn routed(app: AppState) -> (Arc<AppState>, Router) {
    let app = Arc::new(app);
    (Arc::clone(&app), super::router(app))
}

impl Serving {
    /// Does the fallible part of a reload, and returns a closure that applies the new settings.
    pub fn prepare(
        &self,
        config: Arc<Config>,
        settings: Listener,
    ) -> Result<impl FnOnce(), String> {
        let certificate = settings.tls.as_ref().map(Certificate::read).transpose()?;
        Ok(move || {
            if let Some((tls, certificate)) = self.tls.as_ref().zip(certificate) {
                tls.replace(certificate);
            }
            let old = &self.current.load().0;
            let gateway = Arc::clone(&old.gateway);
            let counters = Arc::clone(&old.counters);
            let limits = Arc::clone(&old.limits);
            self.current
                .store(routed(AppState { gateway, config, settings, counters, limits }).into());
        })
    }
}

async fn serve(
    gateway: Arc<Gateway>,
    serving: Arc<Serving>,
    counted: Arc<Connection>,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Or the kernel takes megabytes at once, and a slow reader looks like one that has stopped.
    SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_TIMEOUT / 2))?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIMEOUT))?;
    let time_limit = gateway.config().own.read_timeout;
    let stream = match &serving.tls {
        Some(tls) => {
            Either::Right(timeout(time_limit, tls.acceptor().accept(stream)).await??.into())
        }
        None => Either::Left(stream),
    };
    let (lent, mut returned) = socket::lend(stream, Arc::clone(&counted));
    let for_requests = Arc::clone(&counted);
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        request.extensions_mut().insert(Arc::clone(&for_requests));
        serving.current.load().1.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    // Some clients look headers up by salt-api's exact spelling.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(time_limit)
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
