//! `compat` runs the stock-client scenarios against clusters that it starts on their request.
//!
//! `scenarios` runs a `client`'s tests, whose requests reach `control`. That drives `cluster`, which keeps
//! servers on a `server::Host`: `processes` or `containers`.

mod client;
mod cluster;
mod containers;
mod control;
mod java;
mod processes;
mod scenarios;
mod server;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{Cluster, Makers};
use crate::containers::Containers;
use crate::java::JavaServers;
use crate::processes::Processes;
use crate::scenarios::Scenarios;
use crate::server::Host;

/// Tests BoosterMQ and RocketMQ's Java servers with stock clients
#[derive(Debug, Parser)]
enum Invocation {
    /// Run the scenarios, then stop and delete every server
    Run {
        #[command(flatten)]
        servers: Servers,
        #[command(flatten)]
        scenarios: Scenarios,
    },
    /// Only serve the control port, until interrupted
    Serve {
        #[command(flatten)]
        servers: Servers,
    },
}

#[derive(Debug, clap::Args)]
struct Servers {
    #[command(flatten)]
    makers: Makers,
    /// Version of the Java servers
    #[arg(long, default_value = "5.5.1", value_name = "VERSION")]
    java_version: String,
    /// The boostermq binary [default: target/release/boostermq]
    #[arg(long, value_name = "PATH", conflicts_with = "containers")]
    binary: Option<PathBuf>,
    /// Run the servers in Docker containers, not as processes
    #[arg(long)]
    containers: bool,
    /// A local image whose entrypoint is boostermq
    #[arg(long, default_value = "boostermq", requires = "containers")]
    image: String,
    /// Save each server's whole log in this directory
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match execute(Invocation::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compat: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn execute(invocation: Invocation) -> Result<()> {
    let (servers, scenarios) = match invocation {
        Invocation::Run { servers, scenarios } => (servers, Some(scenarios)),
        Invocation::Serve { servers } => (servers, None),
    };
    let makers = servers.makers;
    let java = JavaServers::fetch(&servers.java_version)?;
    if servers.containers {
        let host = Containers::new(servers.image, java).await?;
        return launch(host, makers, servers.logs, scenarios).await;
    }
    let binary = match servers.binary {
        Some(path) => std::path::absolute(path)?,
        None => repository().join("target/release/boostermq"),
    };
    launch(Processes::new(binary, java)?, makers, servers.logs, scenarios).await
}

async fn launch(
    host: impl Host,
    makers: Makers,
    logs: Option<PathBuf>,
    scenarios: Option<Scenarios>,
) -> Result<()> {
    let cluster = Cluster::new(host, makers);
    let outcome = async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let control = listener.local_addr()?;
        let work = async {
            if let Some(scenarios) = &scenarios {
                return scenarios.run(control, makers).await;
            }
            println!("{control}");
            std::future::pending().await
        };
        tokio::select! {
            outcome = work => return outcome,
            failure = control::serve(&listener, &cluster) => {
                return failure.context("the control port failed");
            }
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        if scenarios.is_some() {
            bail!("interrupted");
        }
        Ok(())
    }
    .await;
    cluster.close(outcome, logs.as_deref()).await
}

/// The checkout that this launcher was built from.
fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
