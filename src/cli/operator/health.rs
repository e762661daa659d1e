//! `cluster` and `doctor`.

use std::time::Duration;

use anyhow::Result;

use super::output::{Exit, Output, or_dash};
use crate::cluster::text::{count, rate, relative};
use crate::cluster::{BrokerFigures, BrokerStatus, Cluster, ClusterError, WATCH};

/// Of one kind. JSON has them all.
const MAX_FINDINGS_SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Brokers {}

impl Brokers {
    pub async fn run(self, cluster: &Cluster, output: Output) -> Result<()> {
        let row = |BrokerStatus { node, figures }: &BrokerStatus| {
            let figure = |show: fn(&BrokerFigures) -> String| or_dash(figures.as_ref().map(show));
            [
                node.cluster.clone(),
                node.name.clone(),
                node.role(),
                node.address.clone(),
                figure(|figures| figures.version.clone()),
                figure(|figures| rate(figures.in_rate)),
                figure(|figures| rate(figures.out_rate)),
                figure(|figures| format!("{}%", figures.disk_percent)),
                figure(|figures| relative(figures.started_ms)),
            ]
        };
        output.print("brokers", &cluster.brokers().await?, |text, brokers| {
            let headings = [
                "CLUSTER", "BROKER", "ROLE", "ADDRESS", "VERSION", ">IN/S", ">OUT/S", ">DISK",
                "STARTED",
            ];
            text.table_or(ClusterError::NoBroker.to_string(), headings, brokers.iter().map(row));
        })
    }
}

#[derive(Debug, clap::Args)]
pub struct Doctor {
    /// If anything is behind, look again after this long to see whether it catches up
    #[arg(long, value_name = "SECONDS", default_value_t = WATCH.as_secs(), value_parser = clap::value_parser!(u64).range(1..=3600))]
    watch: u64,
}

impl Doctor {
    pub async fn run(self, cluster: &Cluster, output: Output) -> Result<()> {
        let earlier = cluster.survey().await?;
        let mut later = None;
        if earlier.found.has_backlog() {
            eprintln!("Something is behind; watching for {} s whether it catches up.", self.watch);
            tokio::time::sleep(Duration::from_secs(self.watch)).await;
            later = Some(cluster.survey().await?);
        }
        let now = later.as_ref().unwrap_or(&earlier);
        let report = cluster.diagnose(&earlier.found, now).await;
        let printed = output.print("findings", &report, |text, findings| {
            for kind in findings.chunk_by(|a, b| a.trouble == b.trouble) {
                for finding in kind.iter().take(MAX_FINDINGS_SHOWN) {
                    text.line(format!("{}: {}", finding.trouble.title(), finding.subject));
                    text.line(format!("  {}", finding.evidence));
                    text.line(format!("  Cure: {}", finding.cure));
                    finding.command.iter().for_each(|command| text.line(format!("    {command}")));
                    text.line("");
                }
                if let Some(more @ 1..) = kind.len().checked_sub(MAX_FINDINGS_SHOWN) {
                    text.line(format!("And {more} more of that kind, which --json lists."));
                    text.line("");
                }
            }
            text.line(format!(
                "{} in {} and {}.",
                if findings.is_empty() {
                    "No trouble found".into()
                } else {
                    count(findings.len() as u64, "finding")
                },
                count(now.found.brokers.len() as u64, "broker"),
                count(now.found.groups.len() as u64, "group")
            ));
        });
        if report.found.is_empty() { printed } else { Err(Exit::Trouble.into()) }
    }
}
