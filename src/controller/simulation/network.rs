//! Frames as datagrams, which the simulation delays, reorders and drops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use turmoil::net::UdpSocket;

use crate::controller::transport::Transport;
use crate::protocol::{Envelope, Frame, decode};
use crate::remoting::CallError;

pub const PORT: u16 = 9878;

pub struct Datagrams;

pub async fn bind(port: u16) -> Arc<UdpSocket> {
    Arc::new(UdpSocket::bind(("0.0.0.0", port)).await.unwrap())
}

pub async fn send(socket: &UdpSocket, to: SocketAddr, envelope: Envelope, frame: &Frame<'_>) {
    let mut bytes = Vec::new();
    frame.encode(envelope, &mut bytes);
    socket.send_to(&bytes, to).await.unwrap();
}

pub async fn receive(socket: &UdpSocket) -> (Frame<'static>, SocketAddr) {
    let mut bytes = vec![0; 64 << 10];
    let (len, from) = socket.recv_from(&mut bytes).await.unwrap();
    (decode(&mut &bytes[..len]).unwrap().unwrap().into_owned(), from)
}

fn resolve(address: &str) -> SocketAddr {
    SocketAddr::new(turmoil::lookup(address.split_once(':').unwrap().0), PORT)
}

impl Transport for Datagrams {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Frame<'static>,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Frame<'static>, CallError>> {
        async move {
            let socket = bind(0).await;
            send(&socket, resolve(address), Envelope::request(0), &request).await;
            let reply = timeout(limit, receive(&socket)).await.map(|(reply, _)| reply);
            let cause = io::ErrorKind::TimedOut.into();
            reply.map_err(|_| CallError::Connect { address: address.to_owned(), cause })
        }
        .boxed()
    }

    fn notify(&self, address: &str, request: Frame<'static>) {
        let to = resolve(address);
        tokio::spawn(
            async move { send(&*bind(0).await, to, Envelope::one_way(0), &request).await },
        );
    }
}
