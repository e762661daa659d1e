//! The port on which a master feeds its slaves.
//!
//! Java's HA protocol has no credentials, and gives away the whole log. So a broker that controls
//! access feeds only the addresses of its group's members, and those in `haAllowedPeers`.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;

use super::registration::Nameservers;
use crate::remoting::Listener;
use crate::replication::{Epoch, Slaves, feed};

const MAX_CONNECTIONS: usize = 64;

pub struct HaPort {
    /// `None` if the port is taken, which a lone master can live with.
    pub listener: Option<Listener>,
    /// As slaves are told.
    pub address: String,
    pub slaves: Arc<Slaves>,
    pub nameservers: Arc<Nameservers>,
    pub broker_name: String,
    /// `None` where anybody may read.
    pub allowed: Option<Vec<IpNet>>,
    /// Those who lately asked for this port, with the right to.
    pub introduced: Mutex<VecDeque<IpAddr>>,
}

impl HaPort {
    pub fn introduce(&self, peer: IpAddr) {
        let mut introduced = self.introduced.lock();
        introduced.retain(|known| *known != peer);
        introduced.push_front(peer);
        introduced.truncate(MAX_CONNECTIONS);
    }

    /// Feeds slaves as the tasks of `feeds`. `epochs` are those of the log in controller mode.
    /// Cancel safe.
    pub async fn serve(
        self: &Arc<Self>,
        feeds: &mut JoinSet<(SocketAddr, io::Error)>,
        epochs: Option<Arc<[Epoch]>>,
    ) -> ! {
        let Some(listener) = &self.listener else { std::future::pending().await };
        let mut last_complaint = None;
        loop {
            tokio::select! {
                (socket, peer) = listener.accept() => if feeds.len() < MAX_CONNECTIONS {
                    let (this, epochs) = (Arc::clone(self), epochs.clone());
                    feeds.spawn(async move {
                        let Err(error) = this.feed(socket, peer, epochs.as_deref()).await;
                        (peer, error)
                    });
                },
                Some(Ok((slave, error))) = feeds.join_next() => {
                    // A slave that is turned away comes back at once.
                    let complaint = Some((slave.ip(), error.to_string()));
                    if std::mem::replace(&mut last_complaint, complaint.clone()) != complaint {
                        tracing::warn!(%slave, %error, "no longer feeding a slave");
                    }
                }
            }
        }
    }

    async fn feed(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        epochs: Option<&[Epoch]>,
    ) -> io::Result<!> {
        if !self.admits(peer.ip().to_canonical()).await {
            return Err(io::Error::other(
                "no member of the group has registered with its address; add it to haAllowedPeers",
            ));
        }
        feed(&self.slaves, socket, peer, epochs).await
    }

    async fn admits(&self, peer: IpAddr) -> bool {
        let Some(allowed) = &self.allowed else { return true };
        if allowed.iter().any(|network| network.contains(&peer))
            || self.introduced.lock().contains(&peer)
        {
            return true;
        }
        let slaves = self.nameservers.members(&self.broker_name).await.split_off(&1);
        let lookups: FuturesUnordered<_> = slaves.into_values().map(lookup_host).collect();
        lookups
            .any(async |found| found.is_ok_and(|mut found| found.any(|member| member.ip() == peer)))
            .await
    }
}
