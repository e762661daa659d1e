//! Partitions, as rules in a container's own network namespace. The machine's rules stay as they are.

use std::net::IpAddr;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Replaces the filter rules of the namespace that process `pid` is in, in one step.
pub async fn drop_only(pid: i64, peers: &[IpAddr]) -> Result<()> {
    let rule = |peer| format!("-A INPUT -s {peer} -j DROP\n-A OUTPUT -d {peer} -j DROP\n");
    let table = format!("*filter\n{}COMMIT\n", peers.iter().map(rule).collect::<String>());
    let mut child = Command::new("nsenter")
        .args(["--net", "--target", &pid.to_string(), "iptables-restore"])
        .stdin(Stdio::piped())
        .spawn()
        .context("cannot run nsenter")?;
    child.stdin.take().context("nsenter has no input")?.write_all(table.as_bytes()).await?;
    ensure!(child.wait().await?.success(), "a partition needs root and iptables-restore");
    Ok(())
}
