//! Signed calls to other brokers, over one connection to each.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::acl::Signer;
use crate::protocol::Frame;
use crate::remoting::{CallError, Peer, connect};

#[derive(Debug)]
pub struct Peers {
    signer: Signer,
    connections: Mutex<HashMap<String, Peer>>,
}

impl Peers {
    pub fn new(signer: Signer) -> Self {
        Self { signer, connections: Mutex::default() }
    }

    /// Returns the reply, whatever its code. Cancel safe.
    pub async fn call(
        &self,
        address: &str,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        let known = self.connections.lock().get(address).filter(|peer| !peer.is_closed()).cloned();
        let peer = match known {
            Some(peer) => peer,
            None => {
                let peer = connect(address).await?;
                // Requests that came together share one connection.
                let mut connections = self.connections.lock();
                connections.retain(|_, peer| !peer.is_closed());
                connections.entry(address.to_owned()).or_insert(peer).clone()
            }
        };
        let reply = peer.call(self.signer.sign(request), limit).await;
        if matches!(reply, Err(CallError::Timeout(..))) {
            // The address may stand for another machine by now.
            self.connections.lock().remove(address);
        }
        reply
    }

    /// Like [`Peers::call`], but any reply other than success is an error.
    pub async fn ask(
        &self,
        address: &str,
        request: Frame<'static>,
        limit: Duration,
    ) -> Result<Frame<'static>, CallError> {
        Ok(self.call(address, request, limit).await?.accepted()?)
    }
}
