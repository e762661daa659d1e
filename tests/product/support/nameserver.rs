//! A nameserver in the test's process.

use std::sync::Arc;

use boostermq::config::{NamesrvConfig, Settings};
use boostermq::disk::OsDisk;
use boostermq::namesrv::Namesrv;
use boostermq::protocol::routing::{GetRoute, TopicRoute};
use boostermq::protocol::{Frame, request};
use boostermq::remoting::{Peer, connect};
use tempfile::{TempDir, tempdir};

use super::{call, environment};

pub struct Nameserver {
    pub server: Namesrv,
    pub peer: Peer,
    _home: TempDir,
}

impl Nameserver {
    pub async fn start() -> Self {
        Self::with("").await
    }

    pub async fn with(more: &str) -> Self {
        let text = format!("bindAddress=127.0.0.1\nlistenPort=0\n{more}");
        let home = tempdir().unwrap();
        let mut settings = Settings::parse("test", text.as_bytes()).unwrap();
        let config = NamesrvConfig::read(&mut settings, &environment(home.path())).unwrap();
        let server = Namesrv::start(config, settings, Arc::new(OsDisk)).unwrap();
        Self { peer: connect(&server.address().to_string()).await.unwrap(), server, _home: home }
    }

    pub fn address(&self) -> String {
        self.server.address().to_string()
    }

    pub async fn route(&self, topic: &str) -> Option<TopicRoute> {
        let header = GetRoute { topic, ..GetRoute::default() };
        let request = Frame::new(request::GET_ROUTEINFO_BY_TOPIC).with_header(&header);
        Some(call(&self.peer, request).await.accepted().ok()?.json().unwrap())
    }

    pub async fn knows_the_broker(&self) -> bool {
        self.route("broker-a").await.is_some()
    }
}
