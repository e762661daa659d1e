//! The other end of a connection, as something to send requests to.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connection;
use super::dial::dial;
use super::ledger::Ledger;
use super::replies::{Replies, Session};
use crate::protocol::{Envelope, Frame, Refusal};

/// Requests that may wait for their connection's next turn.
const OUTBOX_FRAMES: usize = 1024;
/// A peer that has this much to read is sent no further request.
const MAX_UNSENT_BYTES: usize = 32 << 20;
const CLIENT_IDLE_LIMIT: Duration = Duration::from_secs(120);

/// Unique within the process.
pub type ConnectionId = u64;

pub(super) fn next_connection_id() -> ConnectionId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection to {0} is closed")]
    Closed(SocketAddr),
    #[error("{0} is not reading its requests")]
    Congested(SocketAddr),
    #[error("{0} did not answer within {1:?}")]
    Timeout(SocketAddr, Duration),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Boxed, because even an empty channel has room for 32.
type Posted = Box<(Envelope, Frame<'static>)>;
pub(super) type Outbox = mpsc::Receiver<Posted>;

#[derive(Debug, Clone)]
pub struct Peer {
    shared: Arc<Shared>,
    /// On a connection that we opened, this closes it when the last handle goes.
    _owner: Option<Arc<DropGuard>>,
}

#[derive(Debug)]
struct Shared {
    id: ConnectionId,
    address: SocketAddr,
    source: SocketAddr,
    outbox: mpsc::Sender<Posted>,
    unsent_bytes: AtomicUsize,
    next_opaque: AtomicI32,
    calls: Mutex<HashMap<i32, oneshot::Sender<Frame<'static>>>>,
}

impl Peer {
    pub(super) fn new(id: ConnectionId, address: SocketAddr, source: SocketAddr) -> (Self, Outbox) {
        // The C++ client cannot read a record with an IPv6 host, so avoid needless ones.
        let [address, source] =
            [address, source].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        let (outbox, receiver) = mpsc::channel(OUTBOX_FRAMES);
        let shared = Shared {
            id,
            address,
            source,
            outbox,
            unsent_bytes: AtomicUsize::new(0),
            next_opaque: AtomicI32::new(0),
            calls: Mutex::default(),
        };
        (Self { shared: Arc::new(shared), _owner: None }, receiver)
    }

    pub fn id(&self) -> ConnectionId {
        self.shared.id
    }

    /// The other end of the socket, which may be a proxy.
    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    /// Whom the connection is from, by the word of a proxy that we trust. Access rules go by this.
    pub fn source(&self) -> SocketAddr {
        self.shared.source
    }

    pub fn is_closed(&self) -> bool {
        self.shared.outbox.is_closed()
    }

    /// Cancel safe.
    pub async fn closed(&self) {
        self.shared.outbox.closed().await;
    }

    /// Sends a request that takes no reply.
    pub fn notify(&self, request: Frame<'static>) -> Result<(), CallError> {
        self.post(Envelope::one_way(self.next_opaque()), request)
    }

    /// Sends a request and returns its reply, whatever the code. Cancel safe.
    pub async fn call(
        &self,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        let call = Call { shared: &self.shared, opaque: self.next_opaque() };
        let (sender, reply) = oneshot::channel();
        self.shared.calls.lock().insert(call.opaque, sender);
        self.post(Envelope::request(call.opaque), request)?;
        tokio::select! {
            biased;
            reply = timeout(limit, reply) => match reply {
                Ok(reply) => reply.map_err(|_| CallError::Closed(self.address())),
                Err(_) => Err(CallError::Timeout(self.address(), limit)),
            },
            () = self.closed() => Err(CallError::Closed(self.address())),
        }
    }

    /// Like [`Peer::call`], but any reply other than success is an error.
    pub async fn ask(
        &self,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        Ok(self.call(request, limit).await?.accepted()?)
    }

    /// A reply that nobody waits for any more is dropped.
    pub(super) fn deliver(&self, reply: Frame<'_>) {
        if let Some(caller) = self.shared.calls.lock().remove(&reply.envelope.opaque) {
            let _ = caller.send(reply.into_owned());
        }
    }

    pub(super) fn note_unsent(&self, bytes: usize) {
        self.shared.unsent_bytes.store(bytes, Ordering::Relaxed);
    }

    fn next_opaque(&self) -> i32 {
        self.shared.next_opaque.fetch_add(1, Ordering::Relaxed)
    }

    fn post(&self, envelope: Envelope, request: Frame<'static>) -> Result<(), CallError> {
        if self.shared.unsent_bytes.load(Ordering::Relaxed) >= MAX_UNSENT_BYTES {
            return Err(CallError::Congested(self.address()));
        }
        self.shared.outbox.try_send(Box::new((envelope, request))).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => CallError::Congested(self.address()),
            mpsc::error::TrySendError::Closed(_) => CallError::Closed(self.address()),
        })
    }
}

struct Call<'a> {
    shared: &'a Shared,
    opaque: i32,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.shared.calls.lock().remove(&self.opaque);
    }
}

/// The session of a connection that we opened: we ask, and serve nothing.
struct Caller;

impl Session for Caller {
    fn serve(&mut self, request: &Frame<'_>, replies: &mut Replies) {
        replies.answer(request.envelope, Err(Refusal::unknown_request(request.code)));
    }
}

/// Connects to `host:port`, resolving the name afresh.
pub async fn connect(address: &str) -> Result<Peer, CallError> {
    let attempt = async {
        let (socket, reached) = dial(address).await?;
        let (peer, outbox) = Peer::new(next_connection_id(), reached, reached);
        let stop = CancellationToken::new();
        // We choose how many of these there are, so the bounds of each are enough.
        let account = Ledger::new(usize::MAX).open(peer.id());
        let connection = Connection::new(socket, peer.clone(), outbox, Caller, account);
        tokio::spawn(connection.run(CLIENT_IDLE_LIMIT, stop.clone()));
        Ok(Peer { _owner: Some(Arc::new(stop.drop_guard())), ..peer })
    };
    attempt.await.map_err(|cause| CallError::Connect { address: address.to_owned(), cause })
}
