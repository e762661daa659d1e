//! A connection's bytes, plain or under TLS.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// What rustls keeps at most for a socket that takes no more.
const TLS_UNSENT_BYTES: usize = 64 << 10;
const TLS_READ_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<ReadAhead>>),
}

impl Stream {
    /// Ready if a read may find something, which saves an idle connection from making a buffer.
    pub(super) fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(socket) => socket.poll_read_ready(context),
            Self::Tls(tls) => match tls.get_ref() {
                (ahead, state) if ahead.bytes.is_empty() && state.wants_read() => {
                    ahead.socket.poll_read_ready(context)
                }
                _ => Poll::Ready(Ok(())),
            },
        }
    }

    #[inline]
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => &mut **tls,
        })
    }

    /// The memory that it holds beyond that of an idle one.
    pub(super) fn buffered(&self) -> usize {
        let Self::Tls(tls) = self else { return 0 };
        let (ahead, state) = tls.get_ref();
        ahead.bytes.capacity() + if state.wants_write() { TLS_UNSENT_BYTES } else { 0 }
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let tls = match self.get_mut() {
            Self::Plain(socket) => return Pin::new(socket).poll_read(context, into),
            Self::Tls(tls) => tls,
        };
        // A call gives about one record, and sends are stored together only if read together.
        let start = into.filled().len();
        loop {
            let before = into.filled().len();
            match Pin::new(&mut **tls).poll_read(context, into) {
                Poll::Ready(Ok(())) if into.filled().len() > before && into.remaining() > 0 => {}
                // After an error the next read fails too.
                _ if into.filled().len() > start => return Poll::Ready(Ok(())),
                outcome => return outcome,
            }
        }
    }
}

/// rustls asks for 4 KiB at a time. This reads more in one system call, and holds nothing when idle.
#[derive(Debug)]
pub struct ReadAhead {
    socket: TcpStream,
    bytes: Vec<u8>,
    taken: usize,
}

impl ReadAhead {
    fn writer(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.socket)
    }
}

impl From<TcpStream> for ReadAhead {
    fn from(socket: TcpStream) -> Self {
        Self { socket, bytes: Vec::new(), taken: 0 }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, bytes, taken } = self.get_mut();
        if bytes.is_empty() {
            ready!(socket.poll_read_ready(context))?;
            let mut fresh = Vec::with_capacity(TLS_READ_BYTES);
            ready!(pin!(socket.read_buf(&mut fresh)).poll(context))?;
            *bytes = fresh;
        }
        let len = into.remaining().min(bytes.len() - *taken);
        into.put_slice(&bytes[*taken..][..len]);
        *taken += len;
        if *taken == bytes.len() {
            (*bytes, *taken) = (Vec::new(), 0);
        }
        Poll::Ready(Ok(()))
    }
}

macro_rules! pass_writes_on {
    ($($type:ty),*) => {$(
        impl AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write(context, bytes)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                parts: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write_vectored(context, parts)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_flush(context)
            }

            fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_shutdown(context)
            }
        }
    )*};
}

pass_writes_on!(Stream, ReadAhead);
