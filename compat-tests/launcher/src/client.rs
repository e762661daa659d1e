//! The stock clients, and the command that runs the scenarios of each.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tokio::process::Command;

use crate::cluster::Makers;
use crate::repository;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Client {
    #[value(name = "4.9.8")]
    Java4,
    #[value(name = "5.5.1")]
    Java5,
    Spring,
    Grpc,
    Go,
    Cpp,
    /// Client 5.5.1, with the scenarios in which brokers change places on one store
    Handover,
    /// Client 5.5.1, with the scenarios of brokers that copy one another
    Replication,
    /// Client 5.5.1, with the fault suite, which needs --containers
    Faults,
    /// That release's mqadmin, against a Java broker and ours side by side
    #[value(name = "mqadmin-4.9.8")]
    Mqadmin4,
    #[value(name = "mqadmin-5.5.1")]
    Mqadmin5,
}

/// Which of a client's scenarios run, and how.
#[derive(Debug, clap::Args)]
pub struct Choice {
    /// Run only the matching JUnit classes or Go tests (a regex), or pytest tests (as its -k)
    #[arg(long, value_name = "PATTERN")]
    only: Option<String>,
    /// Run the JUnit class NAMEBenchmark in place of the scenarios
    #[arg(long, value_name = "NAME", conflicts_with = "only")]
    benchmark: Option<String>,
    /// Give JUnit classes the system property compat.NAME
    #[arg(long = "set", value_name = "NAME=VALUE")]
    options: Vec<String>,
}

impl Choice {
    fn only(&self) -> &str {
        self.only.as_deref().unwrap_or_default()
    }

    fn class_pattern(&self) -> String {
        match &self.benchmark {
            Some(name) => format!(r".*\.{name}Benchmark"),
            None => format!("(?=.*(?:{})).*Scenarios", self.only()),
        }
    }
}

impl Client {
    pub fn command(
        self,
        control: SocketAddr,
        makers: Makers,
        choice: &Choice,
        home: &Path,
    ) -> Result<Command> {
        let only = choice.only();
        match self {
            Self::Java4
            | Self::Java5
            | Self::Spring
            | Self::Grpc
            | Self::Handover
            | Self::Replication
            | Self::Faults
            | Self::Mqadmin4
            | Self::Mqadmin5 => self.junit(control, makers, choice, home),
            Self::Go => self.go_test(control, only),
            Self::Cpp => self.pytest(control, makers, only),
        }
    }

    fn junit(
        self,
        control: SocketAddr,
        makers: Makers,
        choice: &Choice,
        home: &Path,
    ) -> Result<Command> {
        let name = self.name();
        let classes = self.built(&format!("scenarios/target/{name}/test-classes"))?;
        let jars = classes.with_file_name("lib/*");
        let mut command = Command::new("java");
        command
            .arg("-XX:TieredStopAtLevel=1")
            // A new client fails if an interface goes while it lists them. This hides those of
            // containers, which have only an IPv6 address.
            .arg("-Djava.net.preferIPv4Stack=true")
            .arg(format!("-Duser.home={}", home.display()))
            .arg(format!("-Djava.io.tmpdir={}", home.display()))
            .arg(format!("-Dcompat.control={control}"))
            .arg(format!("-Dcompat.broker={}", makers.broker))
            .arg(format!("-Dcompat.namesrv={}", makers.namesrv))
            .arg(format!("-Dcompat.controller={}", makers.controller))
            .arg(format!("-Dcompat.client={name}"))
            .arg(format!("-Dcompat.repository={}", repository().display()))
            .args(choice.options.iter().map(|option| format!("-Dcompat.{option}")))
            .args(["-cp", &format!("{}:{}", classes.display(), jars.display())])
            .args(["org.junit.platform.console.ConsoleLauncher", "execute"])
            .args(["--scan-classpath", "--fail-if-no-tests"])
            .args(["--disable-banner", "--disable-ansi-colors"])
            .arg(format!("--include-classname={}", choice.class_pattern()));
        Ok(command)
    }

    fn go_test(self, control: SocketAddr, only: &str) -> Result<Command> {
        let mut command = Command::new(self.built("go/target/scenarios")?);
        // The tests mostly wait, so far more of them run at once than there are cores.
        command
            .args(["-test.v", "-test.parallel=32", "-test.run", only])
            .env("COMPAT_CONTROL", control.to_string());
        Ok(command)
    }

    fn pytest(self, control: SocketAddr, makers: Makers, only: &str) -> Result<Command> {
        let mut command = Command::new(self.built("cpp/target/venv/bin/python")?);
        command
            .args(["-m", "pytest", "-v", "-p", "no:cacheprovider", "-k", only])
            .current_dir(repository().join("compat-tests/cpp"))
            .env("COMPAT_BROKER", makers.broker.to_string())
            .env("COMPAT_CONTROL", control.to_string());
        Ok(command)
    }

    fn built(self, path: &str) -> Result<PathBuf> {
        let path = repository().join("compat-tests").join(path);
        ensure!(path.exists(), "build the scenarios first: scripts/build-client {}", self.name());
        Ok(path)
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no variant is hidden").get_name().to_owned()
    }
}
