//! Lends a connection to hyper and takes it back, to end it in a way that the client can read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::compat::TIMED_OUT;
use super::connections::Connection;

const LINGER: Duration = Duration::from_secs(2);

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct Socket {
    stream: Stream,
    /// Whether the client has sent anything since we last did.
    awaits_answer: bool,
    connection: Arc<Connection>,
    /// Whether closing it resets it.
    resets: bool,
}

pub(super) struct Lent(Option<(Socket, oneshot::Sender<Socket>)>);

pub(super) fn lend(
    stream: Stream,
    connection: Arc<Connection>,
) -> (Lent, oneshot::Receiver<Socket>) {
    let (back, returned) = oneshot::channel();
    (
        Lent(Some((Socket { stream, awaits_answer: false, connection, resets: false }, back))),
        returned,
    )
}

impl Socket {
    /// In HTTP/1.0, which some proxies speak, an orderly close is the end of the answer. So in
    /// mid-answer any close must be a reset, even that of a process that is killed.
    fn set_resets(&mut self, resets: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.resets, resets) == resets {
            return Ok(());
        }
        let tcp = match &self.stream {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        };
        SockRef::from(tcp).set_linger(resets.then_some(Duration::ZERO))
    }

    /// Closes the connection, first sending a 408 if the client timed out in mid-request, which
    /// hyper does not do. An idle client gets no 408.
    pub async fn close(mut self, timed_out: bool) {
        if self.resets {
            return;
        }
        let closing = async {
            if timed_out && self.awaits_answer {
                let head = "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json";
                let answer =
                    format!("{head}\r\nContent-Length: {}\r\n\r\n{TIMED_OUT}", TIMED_OUT.len());
                self.stream.write_all(answer.as_bytes()).await?;
            }
            self.stream.shutdown().await?;
            // Closing with unread input resets the connection, and the client loses our answer.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, closing).await;
    }
}

impl Lent {
    fn socket(&mut self) -> &mut Socket {
        &mut self.0.as_mut().expect("it is taken only when dropped").0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some((socket, back)) = self.0.take() {
            let _ = back.send(socket);
        }
    }
}

impl AsyncRead for Lent {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = self.socket();
        let before = buffer.filled().len();
        ready!(Pin::new(&mut socket.stream).poll_read(context, buffer))?;
        socket.awaits_answer |= buffer.filled().len() > before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let socket = self.socket();
        socket.awaits_answer = false;
        if socket.connection.is_mid_answer() {
            socket.set_resets(true)?;
        }
        Pin::new(&mut socket.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = self.socket();
        ready!(Pin::new(&mut socket.stream).poll_flush(context))?;
        Poll::Ready(socket.set_resets(socket.connection.is_mid_answer()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = self.socket();
        if socket.connection.is_mid_answer() {
            return Poll::Ready(socket.set_resets(true));
        }
        socket.set_resets(false)?;
        Pin::new(&mut socket.stream).poll_shutdown(context)
    }
}
