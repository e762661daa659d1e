//! How to run RocketMQ's Java servers from their Maven Central jars.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::repository;
use crate::server::{Role, SETTINGS_FILE};

/// Packages whose internals the broker uses to unmap its files.
const OPENED_PACKAGES: [&str; 4] = ["java.nio", "sun.nio.ch", "jdk.internal.ref", "java.lang"];
const PROXY_VERSION: &str = "5.5.1";

#[derive(Clone, Debug)]
pub struct JavaServers {
    version: String,
    pub lib: PathBuf,
}

impl JavaServers {
    pub fn fetch(version: &str) -> Result<Self> {
        Self::fetch_with(version, None)
    }

    pub fn fetch_proxy() -> Result<Self> {
        Self::fetch_with(PROXY_VERSION, Some("proxy"))
    }

    fn fetch_with(version: &str, extra: Option<&str>) -> Result<Self> {
        let output = Command::new(repository().join("scripts/java-servers"))
            .arg(version)
            .args(extra)
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run scripts/java-servers")?;
        ensure!(output.status.success(), "cannot fetch the Java servers {version}");
        Ok(Self {
            version: version.to_owned(),
            lib: String::from_utf8(output.stdout)?.trim_end().into(),
        })
    }

    /// The arguments that follow `java`.
    pub fn arguments(&self, role: Role, home: &Path) -> Vec<String> {
        let command: &[&str] = match role {
            Role::Namesrv => &["org.apache.rocketmq.namesrv.NamesrvStartup", "-c"],
            Role::Broker => &["org.apache.rocketmq.broker.BrokerStartup", "-c"],
            Role::Controller => &["org.apache.rocketmq.controller.ControllerStartup", "-c"],
            Role::Proxy => &["org.apache.rocketmq.proxy.ProxyStartup", "-pm", "cluster", "-pc"],
        };
        let (home, log_settings) = (home.display(), log_settings_path(role));
        let mut arguments = OPENED_PACKAGES
            .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED"))
            .to_vec();
        arguments.extend([
            "-Xmx512m".to_owned(),
            "-XX:TieredStopAtLevel=1".to_owned(),
            "-XX:+UseSerialGC".to_owned(),
            "-XX:-UsePerfData".to_owned(),
            format!("-Duser.home={home}"),
            format!("-Djava.io.tmpdir={home}"),
            format!("-Drocketmq.home.dir={home}"),
            format!("-Drmq.logback.configurationFile={home}/{log_settings}"),
            "-cp".to_owned(),
            format!("{}/*", self.lib.display()),
        ]);
        arguments.extend(command.iter().map(|&word| word.to_owned()));
        arguments.push(format!("{home}/{SETTINGS_FILE}"));
        arguments
    }

    /// The path in the home, and the text, of a file that sends warnings to standard output.
    pub fn log_settings(&self, role: Role) -> (String, String) {
        // 5.x carries its own, relocated Logback.
        let relocation =
            if self.version.starts_with("4.") { "" } else { "org.apache.rocketmq.logging." };
        let text = format!(
            r#"<configuration>
  <appender name="out" class="{relocation}ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %t - %m%n</pattern></encoder>
  </appender>
  <!-- It prints a stack trace for each message that an SQL92 filter cannot read. -->
  <logger name="RocketmqFilter" level="OFF"/>
  <root level="WARN"><appender-ref ref="out"/></root>
</configuration>
"#
        );
        (log_settings_path(role), text)
    }
}

/// 4.x insists on this path.
fn log_settings_path(role: Role) -> String {
    format!("conf/logback_{role}.xml")
}
