//! The command that runs a controller, and those that manage a quorum of them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};

use super::credentials::{CredentialFlags, TlsFlag};
use super::servers::{ServerFlags, list_ignored, load, start_controller, stop_signal};
use crate::acl::Signer;
use crate::config::{ControllerConfig, Environment, Seat};
use crate::controller::{Export, Group, Operation, Operator};

/// For controllers that have only just started, or are electing.
const LEADER_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct ControllerCommand {
    #[command(flatten)]
    flags: ServerFlags,
    #[command(subcommand)]
    errand: Option<Errand>,
}

#[derive(Debug, clap::Subcommand)]
enum Errand {
    /// Save the ids, epochs and sync-state sets of running Java controllers to a file
    Export {
        file: PathBuf,
        #[command(flatten)]
        controllers: Controllers,
        /// The nameservers, which know the names of the broker groups
        #[arg(short = 'n', long = "namesrvAddr", value_name = "ADDRS")]
        #[arg(env = "NAMESRV_ADDR", value_delimiter = ';', required = true)]
        nameservers: Vec<String>,
    },
    /// Carry such a file into BoosterMQ's controllers, once Java's are stopped
    Import {
        file: PathBuf,
        #[command(flatten)]
        controllers: Controllers,
        /// A group's master, if its brokers cannot tell. A wrong one loses messages
        #[arg(long = "master", value_name = "GROUP=ID", value_parser = group_and_id)]
        masters: Vec<(String, u64)>,
        #[command(flatten)]
        credentials: CredentialFlags,
    },
    /// Give a running controller a vote
    Add {
        #[arg(value_name = "NAME-HOST:PORT")]
        seat: Seat,
        #[command(flatten)]
        controllers: Controllers,
    },
    /// Take a controller out of the quorum
    Remove {
        name: String,
        #[command(flatten)]
        controllers: Controllers,
    },
}

#[derive(Debug, clap::Args)]
struct Controllers {
    /// The controllers, as host:port;host:port. One is enough
    #[arg(short = 'a', long = "controllerAddress", value_name = "ADDRS")]
    #[arg(value_delimiter = ';', required = true)]
    addresses: Vec<String>,
    #[command(flatten)]
    tls: TlsFlag,
}

impl Controllers {
    fn operator(&self) -> anyhow::Result<Operator> {
        self.tls.apply().map(|()| Operator::default())
    }

    async fn leader(&self, operator: &Operator) -> anyhow::Result<Seat> {
        let deadline = Instant::now() + LEADER_PATIENCE;
        loop {
            match operator.leader(&self.addresses).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn change(&self, operation: Operation) -> anyhow::Result<()> {
        let operator = self.operator()?;
        operator.perform::<()>(&self.leader(&operator).await?, &operation).await?;
        let reminder = "Done. Now list the same controllers in their files and in controllerAddr.";
        Ok(writeln!(io::stdout(), "{reminder}")?)
    }
}

fn group_and_id(text: &str) -> Result<(String, u64), &'static str> {
    let pair = text.rsplit_once('=').and_then(|(name, id)| Some((name.into(), id.parse().ok()?)));
    pair.ok_or("expected a broker name and an id, as in broker-a=1")
}

fn print_group(verb: &str, name: &str, group: &Group) -> io::Result<()> {
    let master = group.master.map_or("none".to_owned(), |id| id.to_string());
    let (ids, epoch, set) = (group.members.keys(), group.master_epoch, &group.set.members);
    writeln!(
        io::stdout(),
        "{verb} {name:?}: ids {ids:?}, master {master}, epoch {epoch}, set {set:?}"
    )
}

impl ControllerCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(errand) = self.errand {
            return errand.run().await;
        }
        let mut settings = load(self.flags.file.as_ref())?;
        let config = ControllerConfig::read(&mut settings, &Environment::detect()?)?;
        list_ignored(&settings);
        if self.flags.print {
            return Ok(write!(io::stdout(), "{}", settings.effective_text())?);
        }
        let stop = stop_signal()?;
        let mut controller = start_controller(config, settings, "Controller Server").await?;
        tokio::select! {
            () = stop => Ok(controller.stop().await?),
            error = controller.died() => Err(error).context("the controller failed"),
        }
    }
}

impl Errand {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Export { file, controllers, nameservers } => {
                let export =
                    controllers.operator()?.export(&controllers.addresses, &nameservers).await?;
                std::fs::write(&file, serde_json::to_vec_pretty(&export)?)
                    .with_context(|| format!("cannot write {}", file.display()))?;
                for (name, group) in &export.groups {
                    print_group("exported", name, group)?;
                }
                Ok(())
            }
            Self::Import { file, controllers, masters, credentials } => {
                let read = || anyhow::Ok(serde_json::from_slice::<Export>(&std::fs::read(&file)?)?);
                let export = read().with_context(|| format!("cannot read {}", file.display()))?;
                let (operator, signer) =
                    (controllers.operator()?, Signer::new(credentials.credentials()?.as_ref()));
                let groups =
                    operator.confirm(export, &masters.into_iter().collect(), &signer).await?;
                let leader = controllers.leader(&operator).await?;
                for (name, group) in &groups {
                    let imported = operator.import(&leader, name, group).await;
                    match imported.with_context(|| format!("cannot import {name:?}"))? {
                        true => print_group("imported", name, group)?,
                        false => writeln!(io::stdout(), "{name:?} was imported before")?,
                    }
                }
                Ok(())
            }
            Self::Add { seat, controllers } => controllers.change(Operation::Add(seat)).await,
            Self::Remove { name, controllers } => controllers.change(Operation::Remove(name)).await,
        }
    }
}
