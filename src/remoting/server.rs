//! Listening ports, and the tasks behind them.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use super::dial::secure_outgoing;
use super::door::{Door, TurnedAway};
use super::ledger::Ledger;
use super::peer::{Peer, next_connection_id};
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

    /// Cancel safe.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                // Most likely out of descriptors, which closing connections will cure.
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}

pub struct Server {
    stop: CancellationToken,
    tasks: TaskTracker,
    entrance: Arc<Entrance>,
}

/// What all ports of a server share.
struct Entrance {
    door: Door,
    idle_limit: Duration,
    ledger: Arc<Ledger>,
    places: Arc<Semaphore>,
    quiet_until: Mutex<Instant>,
}

impl Server {
    /// Also sees to it that the connections which the server opens use TLS, if they are to.
    pub fn new(config: &ListenConfig) -> io::Result<Self> {
        config.tls.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        secure_outgoing(&config.tls)?;
        let places = (config.memory_bytes / MEMORY_PER_CONNECTION).min(MAX_CONNECTIONS);
        let entrance = Arc::new(Entrance {
            door: Door::new(config)?,
            idle_limit: config.idle_limit,
            ledger: Ledger::new(config.memory_bytes / 2),
            places: Arc::new(Semaphore::new(places)),
            quiet_until: Mutex::new(Instant::now()),
        });
        Ok(Self { stop: CancellationToken::new(), tasks: TaskTracker::new(), entrance })
    }

    /// Serves each connection to `listener` with a session from `open`.
    pub fn serve<S: Session>(
        &self,
        listener: Listener,
        open: impl Fn(Peer) -> S + Send + Sync + 'static,
    ) {
        let (stop, tasks) = (self.stop.clone(), self.tasks.clone());
        let (entrance, open) = (Arc::clone(&self.entrance), Arc::new(open));
        self.tasks.spawn(async move {
            while let Some((socket, address)) = stop.run_until_cancelled(listener.accept()).await {
                match entrance.take_place() {
                    Ok(place) => {
                        // A token of its own, so that connections share no lock as they poll it.
                        let (entrance, open, stop) =
                            (Arc::clone(&entrance), Arc::clone(&open), stop.child_token());
                        tasks.spawn(async move {
                            (entrance.run(socket, address, &*open, stop).await, place).0
                        });
                    }
                    Err(cause) => entrance.note_refusal(address, cause),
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

impl Entrance {
    fn take_place(&self) -> Result<impl Send + use<>, &'static str> {
        let descriptor =
            DESCRIPTORS.try_acquire().map_err(|_| "there are as many as `ulimit -Hn` allows")?;
        let memory = Arc::clone(&self.places).try_acquire_owned();
        Ok((descriptor, memory.map_err(|_| "there are as many as memoryLimitBytes allows")?))
    }

    async fn run<S: Session>(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        open: impl Fn(Peer) -> S,
        stop: CancellationToken,
    ) {
        let id = next_connection_id();
        let mut account = self.ledger.open(id);
        let evicted = account.evicted();
        let (stream, source) = tokio::select! {
            admitted = self.door.admit(socket, address, &mut account) => match admitted {
                Ok(admitted) => admitted,
                Err(TurnedAway::Gone(_)) => return,
                Err(cause) => return self.note_refusal(address, cause),
            },
            () = sleep(self.idle_limit) => return,
            () = evicted.cancelled() => return,
            () = stop.cancelled() => return,
        };
        let (peer, outbox) = Peer::new(id, address, source);
        Connection::new(stream, peer.clone(), outbox, open(peer), account)
            .run(self.idle_limit, stop)
            .await;
    }

    /// Clients come straight back, so only some refusals are worth a warning.
    fn note_refusal(&self, peer: SocketAddr, cause: impl Display) {
        let (now, mut quiet_until) = (Instant::now(), self.quiet_until.lock());
        if *quiet_until <= now {
            *quiet_until = now + WARNING_INTERVAL;
            tracing::warn!(%peer, %cause, "refused a connection");
        } else {
            tracing::debug!(%peer, %cause, "refused a connection");
        }
    }
}
