//! Lends this machine's JDK to containers, so that Java servers need no image from a registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bollard::query_parameters::CreateImageOptions;
use bollard::{Docker, body_full};
use futures_util::TryStreamExt;

pub struct BorrowedJdk {
    pub program: String,
    /// Read-only bind mounts that make `program` run in an empty image.
    pub binds: Vec<String>,
}

impl BorrowedJdk {
    pub fn locate(jars: &Path) -> Result<Self> {
        let home = java_home()?;
        let mut directories = vec![home.clone(), jars.to_owned()];
        // The JDK links against the system's libraries.
        directories.extend(["/usr", "/lib", "/lib64"].map(PathBuf::from));
        // Distributions move the JDK's settings to /etc/java*.
        for entry in fs::read_dir("/etc")? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("java") {
                directories.push(entry.path());
            }
        }
        let binds = directories
            .iter()
            .filter(|directory| directory.is_dir())
            .map(|directory| format!("{0}:{0}:ro", directory.display()));
        Ok(Self { program: format!("{}/bin/java", home.display()), binds: binds.collect() })
    }
}

pub async fn create_empty_image(docker: &Docker, name: &str) -> Result<()> {
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(name.to_owned()),
        ..Default::default()
    };
    let nothing = tar::Builder::new(Vec::new()).into_inner()?;
    let progress = docker.create_image(Some(options), Some(body_full(nothing.into())), None);
    progress.try_collect::<Vec<_>>().await?;
    Ok(())
}

/// Asks the JVM, since the `java` on the path may be a version manager's script.
fn java_home() -> Result<PathBuf> {
    let output = Command::new("java")
        .args(["-XshowSettings:properties", "-version"])
        .output()
        .context("cannot run java")?;
    String::from_utf8_lossy(&output.stderr)
        .lines()
        .find_map(|line| line.trim().strip_prefix("java.home = "))
        .map(PathBuf::from)
        .context("java did not tell its home")
}
