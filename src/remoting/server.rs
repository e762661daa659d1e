//! Listening ports, and the tasks behind them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, Session};
use super::peer::Peer;

const MAX_CONNECTIONS_PER_PORT: usize = 100_000;
const ACCEPT_BACKLOG: u32 = 4096;

/// A port that is ours, though nobody answers on it yet.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(ACCEPT_BACKLOG)? })
        };
        bind().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[derive(Debug, Default)]
pub struct Server {
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    /// Serves each connection to `listener` with a session from `open`.
    pub fn serve<S: Session>(
        &self,
        listener: Listener,
        idle_limit: Duration,
        open: impl Fn(Peer) -> S + Send + 'static,
    ) {
        let (stop, tasks) = (self.stop.clone(), self.tasks.clone());
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_PORT));
        self.tasks.spawn(async move {
            while let Some(accepted) = stop.run_until_cancelled(listener.socket.accept()).await {
                let (socket, address) = match accepted {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        // Most likely out of descriptors, which closing connections will cure.
                        tracing::warn!(%error, "cannot accept a connection");
                        stop.run_until_cancelled(tokio::time::sleep(Duration::from_millis(250))).await;
                        continue;
                    }
                };
                let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
                    tracing::warn!(peer = %address, limit = MAX_CONNECTIONS_PER_PORT, "refused a connection: too many");
                    continue;
                };
                let (peer, outbox) = Peer::new(address);
                if let Ok(connection) = Connection::new(socket, peer.clone(), outbox, open(peer)) {
                    // A token of its own, so that connections share no lock as they poll it.
                    let run = connection.run(idle_limit, stop.child_token());
                    tasks.spawn(async move { (run.await, place).0 });
                }
            }
        });
    }

    /// Cancelled when the server begins to stop, for requests that would otherwise wait long.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Stops reading, answers what was read, and closes every connection.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
