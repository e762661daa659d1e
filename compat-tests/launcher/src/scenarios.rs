//! Runs one client's scenarios in a process of their own.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::client::{Choice, Client};
use crate::cluster::Makers;

#[derive(Debug, clap::Args)]
pub struct Scenarios {
    /// The stock client whose scenarios to run
    #[arg(long, default_value = "5.5.1")]
    client: Client,
    #[command(flatten)]
    choice: Choice,
    /// Fail a run that takes longer
    #[arg(long, default_value = "20", value_name = "MINUTES")]
    time_limit: u32,
}

impl Scenarios {
    /// Cancelling this kills the process.
    pub async fn run(&self, control: SocketAddr, makers: Makers) -> Result<()> {
        let time_limit = Duration::from_secs(60) * self.time_limit;
        // Clients keep their logs and broadcast offsets in the home.
        let home = TempDir::with_prefix("compat-client-")?;
        let mut process = self
            .client
            .command(control, makers, &self.choice, home.path())?
            .env("HOME", home.path())
            .env_remove("NAMESRV_ADDR")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run the scenarios")?;
        let status = timeout(time_limit, process.wait())
            .await
            .with_context(|| format!("the scenarios took more than {time_limit:?}"))??;
        ensure!(status.success(), "the scenarios failed ({status})");
        Ok(())
    }
}
