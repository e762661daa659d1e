//! Runs one client's scenarios in a process of their own.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::client::Client;
use crate::cluster::Makers;

const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(Debug, clap::Args)]
pub struct Scenarios {
    /// The stock client whose scenarios to run
    #[arg(long, default_value = "5.5.1")]
    client: Client,
    /// Run only the matching JUnit classes or Go tests (a regex), or pytest tests (as its -k)
    #[arg(long, value_name = "PATTERN")]
    only: Option<String>,
}

impl Scenarios {
    /// Cancelling this kills the process.
    pub async fn run(&self, control: SocketAddr, makers: Makers) -> Result<()> {
        let only = self.only.as_deref().unwrap_or_default();
        // Clients keep their logs and broadcast offsets in the home.
        let home = TempDir::with_prefix("compat-client-")?;
        let mut process = self
            .client
            .command(control, makers, only, home.path())?
            .env("HOME", home.path())
            .env_remove("NAMESRV_ADDR")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run the scenarios")?;
        let status = timeout(TIME_LIMIT, process.wait())
            .await
            .with_context(|| format!("the scenarios took more than {TIME_LIMIT:?}"))??;
        ensure!(status.success(), "the scenarios failed ({status})");
        Ok(())
    }
}
