//! Opening a connection. As in Java, TLS is on or off for all that a process opens.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::stream::Stream;
use super::tls::{self, Reloading};
use crate::config::TlsConfig;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

static OUTGOING_TLS: ArcSwapOption<Reloading<TlsConnector>> = ArcSwapOption::const_empty();

/// If `config` asks for it, every connection that this process opens from now on uses TLS.
pub fn secure_outgoing(config: &TlsConfig) -> io::Result<()> {
    if config.outgoing {
        OUTGOING_TLS.store(Some(Arc::new(tls::connector(config)?)));
    }
    Ok(())
}

/// Connects to `host:port`, resolving the name afresh, and says to which address.
pub async fn dial(address: &str) -> io::Result<(Stream, SocketAddr)> {
    let socket = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await??;
    socket.set_nodelay(true)?;
    let reached = socket.peer_addr()?;
    let Some(tls) = OUTGOING_TLS.load_full() else { return Ok((Stream::Plain(socket), reached)) };
    // A load balancer may route by this name.
    let host =
        address.rsplit_once(':').and_then(|(host, _)| ServerName::try_from(host.to_owned()).ok());
    let handshake =
        tls.current().await?.connect(host.unwrap_or(reached.ip().into()), socket.into());
    let ended = timeout(HANDSHAKE_LIMIT, Box::pin(handshake)).await.map_err(io::Error::from);
    let stream = ended.flatten().map_err(|error| {
        io::Error::new(error.kind(), format!("the TLS handshake failed: {error}"))
    })?;
    Ok((Stream::Tls(Box::new(stream.into())), reached))
}
