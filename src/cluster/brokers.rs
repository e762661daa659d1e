//! The brokers, and how each is doing.

use std::str::FromStr;

use serde::Serialize;

use super::links::Link;
use super::{Cluster, ClusterError, Node, Partial};
use crate::clock::EpochMillis;
use crate::config::Settings;
use crate::message::LogOffset;
use crate::protocol::routing::KeyValues;
use crate::protocol::{Frame, Refusal, request};
use crate::remoting::CallError;

#[derive(Debug, Clone, Serialize)]
pub struct BrokerStatus {
    #[serde(flatten)]
    pub node: Node,
    /// `None` if it gave none.
    pub figures: Option<BrokerFigures>,
}

#[derive(Debug, Clone, Serialize)]
pub struct BrokerFigures {
    pub version: String,
    pub started_ms: EpochMillis,
    /// Messages a second, over the last ten.
    pub in_rate: f64,
    pub out_rate: f64,
    pub disk_percent: f64,
    pub log_end: LogOffset,
    pub waiting_timers: u64,
}

/// The first word of a figure. Releases differ in which they have.
fn figure<T: FromStr + Default>(figures: &KeyValues, keys: &[&str]) -> T {
    let text = keys.iter().find_map(|key| figures.table.get(*key));
    text.and_then(|text| text.split(' ').next()?.parse().ok()).unwrap_or_default()
}

impl Link {
    pub async fn figures(&self) -> Result<BrokerFigures, CallError> {
        let all: KeyValues = self.json(Frame::new(request::GET_BROKER_RUNTIME_INFO)).await?;
        let java: String = figure(&all, &["brokerVersionDesc"]);
        let ratios =
            ["commitLogDiskRatio", "consumeQueueDiskRatio"].map(|key| figure(&all, &[key]));
        Ok(BrokerFigures {
            version: match all.table.get("boostermqVersion") {
                Some(version) => format!("BoosterMQ {version}"),
                None => format!("RocketMQ {}", java.trim_start_matches('V').replace('_', ".")),
            },
            started_ms: figure(&all, &["bootTimestamp"]),
            in_rate: figure(&all, &["putTps"]),
            out_rate: figure(&all, &["getTransferredTps", "getTransferedTps"]),
            disk_percent: (100.0 * ratios.into_iter().fold(0.0, f64::max)).round(),
            log_end: figure(&all, &["commitLogMaxOffset"]),
            waiting_timers: figure(&all, &["timerCongestNum"]),
        })
    }

    pub async fn setting<T: FromStr>(&self, key: &str) -> Result<Option<T>, CallError> {
        let reply = self.ask(Frame::new(request::GET_BROKER_CONFIG)).await?;
        let settings = Settings::parse("its settings", &reply.body).map_err(Refusal::system)?;
        let Some((_, text)) = settings.given().find(|(name, _)| *name == key) else {
            return Ok(None);
        };
        Ok(Some(
            text.parse().map_err(|_| Refusal::system(format!("cannot read its {key}={text}")))?,
        ))
    }
}

impl Cluster {
    /// Masters and replicas, whether they answer or not.
    pub async fn brokers(&self) -> Result<Partial<Vec<BrokerStatus>>, ClusterError> {
        let nodes = self.nodes().await?;
        let ask = |link: Link| async move { Ok((link.figures().await?, link.node)) };
        Ok(self.on_each(nodes.clone(), ask).await.map(|answers| {
            let status = |node: Node| {
                let answer = answers.iter().find(|(_, of)| *of == node);
                BrokerStatus { figures: answer.map(|(figures, _)| figures.clone()), node }
            };
            nodes.into_iter().map(status).collect()
        }))
    }
}
