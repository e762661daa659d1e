//! Listening ports, and the tasks behind them.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::ledger::Ledger;
use super::peer::Peer;
use super::replies::Session;
use crate::config::ListenConfig;
use crate::disk::raise_descriptor_limit;

const MAX_CONNECTIONS: usize = 200_000;
/// A server takes one connection for each so many bytes of its memory.
const MEMORY_PER_CONNECTION: usize = 32 << 10;
/// Beside a quarter of the limit for queue files: for the log, the tables and our own calls.
const RESERVED_DESCRIPTORS: u64 = 256;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const ACCEPT_BACKLOG: u32 = 4096;

/// Descriptors belong to the process, so all its servers share these.
static DESCRIPTORS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = raise_descriptor_limit();
    let spare = (limit - limit / 4).saturating_sub(RESERVED_DESCRIPTORS).max(limit / 16);
    Semaphore::new(spare.min(Semaphore::MAX_PERMITS as u64) as usize)
});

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

#[derive(Debug)]
pub struct Server {
    stop: CancellationToken,
    tasks: TaskTracker,
    ledger: Arc<Ledger>,
    places: Arc<Semaphore>,
}

impl Default for Server {
    fn default() -> Self {
        Self::new(ListenConfig::default_memory_bytes())
    }
}

impl Server {
    /// Frames and waiting requests get half of `memory_bytes`.
    pub fn new(memory_bytes: usize) -> Self {
        let places = (memory_bytes / MEMORY_PER_CONNECTION).min(MAX_CONNECTIONS);
        Self {
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            ledger: Ledger::new(memory_bytes / 2),
            places: Arc::new(Semaphore::new(places)),
        }
    }

    /// Serves each connection to `listener` with a session from `open`.
    pub fn serve<S: Session>(
        &self,
        listener: Listener,
        idle_limit: Duration,
        open: impl Fn(Peer) -> S + Send + 'static,
    ) {
        let (stop, tasks) = (self.stop.clone(), self.tasks.clone());
        let (ledger, places) = (Arc::clone(&self.ledger), Arc::clone(&self.places));
        self.tasks.spawn(async move {
            let mut quiet_until = Instant::now();
            while let Some(accepted) = stop.run_until_cancelled(listener.socket.accept()).await {
                let (socket, address) = match accepted {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        // Most likely out of descriptors, which closing connections will cure.
                        tracing::warn!(%error, "cannot accept a connection");
                        stop.run_until_cancelled(sleep(Duration::from_millis(250))).await;
                        continue;
                    }
                };
                let place = match take_place(&places) {
                    Ok(place) => place,
                    Err(limit) => {
                        if quiet_until <= Instant::now() {
                            quiet_until = Instant::now() + WARNING_INTERVAL;
                            tracing::warn!(peer = %address, limit, "refusing connections: too many");
                        }
                        continue;
                    }
                };
                let (peer, outbox) = Peer::new(address);
                let (account, session) = (ledger.open(peer.id()), open(peer.clone()));
                if let Ok(connection) = Connection::new(socket, peer, outbox, session, account) {
                    // A token of its own, so that connections share no lock as they poll it.
                    let stop = stop.child_token();
                    tasks.spawn(async move { (connection.run(idle_limit, stop).await, place).0 });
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

/// The error names the limit that was met.
fn take_place(places: &Arc<Semaphore>) -> Result<impl Send + use<>, &'static str> {
    let descriptor = DESCRIPTORS.try_acquire().map_err(|_| "ulimit -n")?;
    Ok((descriptor, Arc::clone(places).try_acquire_owned().map_err(|_| "memoryLimitBytes")?))
}
