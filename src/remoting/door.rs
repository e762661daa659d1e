//! How an accepted connection begins: perhaps a PROXY header, then plain frames or TLS.
//!
//! The first byte tells them apart, because that of a frame is always 0.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ipnet::IpNet;
use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::ledger::{Account, Usage};
use super::stream::Stream;
use super::tls::{self, Reloading};
use crate::config::{ListenConfig, TlsMode};

const TLS_HANDSHAKE: u8 = 0x16;
/// Of the PROXY protocol's versions 1 and 2.
const PROXY_HEADERS: [u8; 2] = *b"P\r";
const MAX_PROXY_HEADER_BYTES: usize = 4096;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A peer can make rustls gather a message of 64 KiB.
const HANDSHAKE_BYTES: usize = 80 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TurnedAway {
    #[error(transparent)]
    Gone(#[from] io::Error),
    #[error("it speaks TLS, and tls.server.mode is disabled")]
    Tls,
    #[error("it does not speak TLS, and tls.server.mode is enforcing")]
    Plain,
    #[error("it sent a PROXY header, and proxyProtocolPeers does not name it")]
    NoProxy,
    #[error("its PROXY header is malformed, or over {MAX_PROXY_HEADER_BYTES} bytes")]
    ProxyHeader,
    #[error("its TLS handshake failed: {0}")]
    Handshake(io::Error),
}

pub struct Door {
    tls: Option<Reloading<TlsAcceptor>>,
    is_enforcing: bool,
    proxies: Vec<IpNet>,
}

impl Door {
    pub fn new(config: &ListenConfig) -> io::Result<Self> {
        let mode = config.tls.mode;
        Ok(Self {
            tls: (mode != TlsMode::Disabled).then(|| tls::acceptor(&config.tls)).transpose()?,
            is_enforcing: mode == TlsMode::Enforcing,
            proxies: config.proxies.clone(),
        })
    }

    /// Also gives the address that the connection first came from. Waits for as long as the peer
    /// is silent.
    pub async fn admit(
        &self,
        mut socket: TcpStream,
        address: SocketAddr,
        account: &mut Account,
    ) -> Result<(Stream, SocketAddr), TurnedAway> {
        socket.set_nodelay(true)?;
        let (mut first, mut source) = (peek(&socket).await?, address);
        if PROXY_HEADERS.contains(&first) {
            if !self.proxies.iter().any(|proxies| proxies.contains(&address.ip().to_canonical())) {
                return Err(TurnedAway::NoProxy);
            }
            source = read_proxy_header(&mut socket).await?.unwrap_or(address);
            first = peek(&socket).await?;
        }
        match (first, &self.tls) {
            (TLS_HANDSHAKE, Some(tls)) => {
                account.book(Usage { buffered: HANDSHAKE_BYTES, waiting: 0 }, false);
                while !account.has_room() {
                    tokio::task::yield_now().await;
                }
                // Boxed, so that plain connections do not carry room for it.
                let handshake =
                    Box::pin(async { tls.current().await?.accept(socket.into()).await });
                let ended = timeout(HANDSHAKE_LIMIT, handshake).await.map_err(io::Error::from);
                let stream = ended.flatten().map_err(TurnedAway::Handshake)?;
                Ok((Stream::Tls(Box::new(stream.into())), source))
            }
            (TLS_HANDSHAKE, None) => Err(TurnedAway::Tls),
            _ if self.is_enforcing => Err(TurnedAway::Plain),
            _ => Ok((Stream::Plain(socket), source)),
        }
    }
}

async fn peek(socket: &TcpStream) -> io::Result<u8> {
    let mut first = [0];
    match socket.peek(&mut first).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(first[0]),
    }
}

/// A proxy names no source for a connection of its own, such as a health check.
async fn read_proxy_header(socket: &mut TcpStream) -> Result<Option<SocketAddr>, TurnedAway> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_PROXY_HEADER_BYTES {
        // Byte by byte, so that what follows stays in the socket.
        bytes.push(socket.read_u8().await?);
        match ProxyHeader::parse(&bytes, ParseConfig::default()) {
            Ok((header, _)) => return Ok(header.proxied_address().map(|ends| ends.source)),
            Err(proxy_header::Error::BufferTooShort) => {}
            Err(_) => break,
        }
    }
    Err(TurnedAway::ProxyHeader)
}
