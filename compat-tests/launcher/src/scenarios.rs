//! Runs the JUnit scenarios in a JVM of their own.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

use crate::cluster::Makers;
use crate::repository;

const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(Debug, clap::Args)]
pub struct Scenarios {
    /// Version of the stock Java client
    #[arg(long, default_value = "5.5.1", value_name = "VERSION")]
    client: String,
    /// Run only the scenario classes whose name contains a match
    #[arg(long, value_name = "REGEX")]
    only: Option<String>,
}

impl Scenarios {
    /// Cancelling this kills the JVM.
    pub async fn run(&self, control: SocketAddr, makers: Makers) -> Result<()> {
        let client = &self.client;
        let built = repository().join("compat-tests/scenarios/target").join(client);
        ensure!(
            built.join("test-classes").is_dir(),
            "build the scenarios first: \
             mvn -q -f compat-tests/scenarios/pom.xml -Drocketmq.version={client} package"
        );
        let built = built.display();
        let only = self.only.as_deref().unwrap_or_default();
        let home = TempDir::with_prefix("compat-client-")?;

        let mut jvm = Command::new("java")
            .arg("-XX:TieredStopAtLevel=1")
            .arg(format!("-Duser.home={}", home.path().display()))
            .arg(format!("-Dcompat.control={control}"))
            .arg(format!("-Dcompat.broker={}", makers.broker))
            .arg(format!("-Dcompat.namesrv={}", makers.namesrv))
            .arg(format!("-Dcompat.client={client}"))
            .args(["-cp", &format!("{built}/test-classes:{built}/lib/*")])
            .args(["org.junit.platform.console.ConsoleLauncher", "execute"])
            .args(["--scan-classpath", "--fail-if-no-tests"])
            .args(["--disable-banner", "--disable-ansi-colors"])
            .arg(format!("--include-classname=(?=.*(?:{only})).*Scenarios"))
            .env_remove("NAMESRV_ADDR")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run java")?;
        let status = timeout(TIME_LIMIT, jvm.wait())
            .await
            .with_context(|| format!("the scenarios took more than {TIME_LIMIT:?}"))??;
        ensure!(status.success(), "the scenarios failed ({status})");
        Ok(())
    }
}
