//! How a controller reaches others. A simulation puts its own network here.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::protocol::{Frame, Refusal};
use crate::remoting::{CallError, Peer, connect};

/// Brokers that are being dialled at once. One that is left out learns by its next poll.
static NOTICES: Semaphore = Semaphore::const_new(4096);

pub trait Transport: Send + Sync + 'static {
    /// Gives the reply, whatever its code, or fails within `limit`.
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Frame<'static>,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Frame<'static>, CallError>>;

    /// Sends a one-way request, and does not wait.
    fn notify(&self, address: &str, request: Frame<'static>);
}

impl dyn Transport {
    /// One of the requests that only BoosterMQ's controllers know: plain JSON both ways.
    pub async fn exchange<R: DeserializeOwned>(
        &self,
        address: &str,
        request: Result<Frame<'static>, Refusal>,
        limit: Duration,
    ) -> Result<R, CallError> {
        Ok(unpack(&self.call(address, request?, limit).await?.accepted()?.body)?)
    }
}

pub fn pack(code: i32, body: &impl Serialize) -> Result<Frame<'static>, Refusal> {
    Ok(Frame::new(code).with_body(serde_json::to_vec(body).map_err(Refusal::system)?))
}

pub fn unpack<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| Refusal::invalid(format_args!("cannot read the body: {error}")))
}

/// Keeps a connection to each address that answered its last call.
#[derive(Default)]
pub struct Sockets {
    peers: Mutex<HashMap<String, Peer>>,
}

impl Sockets {
    async fn peer(&self, address: &str, limit: Duration) -> Result<Peer, CallError> {
        if let Some(peer) = self.peers.lock().get(address).filter(|peer| !peer.is_closed()) {
            return Ok(peer.clone());
        }
        let peer = timeout(limit, connect(address)).await.map_err(|elapsed| {
            CallError::Connect { address: address.to_owned(), cause: io::Error::from(elapsed) }
        })??;
        let mut peers = self.peers.lock();
        peers.retain(|_, peer| !peer.is_closed());
        peers.insert(address.to_owned(), peer.clone());
        Ok(peer)
    }
}

impl Transport for Sockets {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Frame<'static>,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Frame<'static>, CallError>> {
        async move {
            let reply = self.peer(address, limit).await?.call(request, limit).await;
            // After a partition a new connection works at once; an old one waits out TCP's back-off.
            reply.inspect_err(|_| drop(self.peers.lock().remove(address)))
        }
        .boxed()
    }

    /// On a connection of its own, because one that was kept may have died without a sign.
    fn notify(&self, address: &str, request: Frame<'static>) {
        let (Ok(place), address) = (NOTICES.try_acquire(), address.to_owned()) else { return };
        tokio::spawn(async move {
            if let Err(error) = connect(&address).await.and_then(|peer| peer.notify(request)) {
                tracing::warn!(%error, "cannot tell a broker its role");
            }
            drop(place);
        });
    }
}
