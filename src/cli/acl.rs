//! Carrying ACL 2.0's users over from a Java broker, which keeps them where we cannot read them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;

use super::credentials::{CredentialFlags, TlsFlag};
use crate::acl::{Signer, UserTable, users_file};
use crate::config::{AclMode, BrokerConfig, Environment, Settings};
use crate::protocol::acl::{AclInfo, UserInfo};
use crate::protocol::{Frame, request};
use crate::remoting::{Peer, connect};

const CALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Subcommand)]
pub enum AclCommand {
    /// Copy a running broker's ACL 2.0 users and policies into the file that BoosterMQ starts from
    Export {
        /// The broker's settings. They give its address, its store and, unless --access-key does, a super user
        #[arg(short = 'c', long = "configFile", value_name = "FILE")]
        file: PathBuf,
        /// Ask this broker, not the one that the settings describe
        #[arg(long, value_name = "HOST:PORT")]
        broker: Option<String>,
        #[command(flatten)]
        access: CredentialFlags,
        #[command(flatten)]
        tls: TlsFlag,
    },
}

async fn list<T: DeserializeOwned>(
    peer: &Peer,
    signer: &Signer,
    code: i32,
) -> anyhow::Result<Vec<T>> {
    let reply = peer.ask(signer.sign(Frame::new(code)), CALL_LIMIT).await?;
    // The parser's own message could quote a password.
    if reply.body.is_empty() {
        Ok(Vec::new())
    } else {
        reply.json().map_err(|_| anyhow!("its answer cannot be read"))
    }
}

impl AclCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Export { file, broker, access, tls } = self;
        tls.apply()?;
        let config = BrokerConfig::read(&mut Settings::load(&file)?, &Environment::detect()?)?;
        let from_settings = match &config.acl.mode {
            AclMode::Users(users) => users.first_users.last().cloned(),
            _ => None,
        };
        let signer = Signer::new(access.credentials()?.or(from_settings).as_ref());
        let address =
            broker.unwrap_or_else(|| config.identity.address(config.listen.address.port()));
        let ask = async {
            let peer = connect(&address).await?;
            let users: Vec<UserInfo> = list(&peer, &signer, request::AUTH_LIST_USER).await?;
            let acls: Vec<AclInfo> = list(&peer, &signer, request::AUTH_LIST_ACL).await?;
            ensure!(!users.is_empty(), "it has none");
            ensure!(
                users.iter().all(|user| user.password.is_some()),
                "it shows passwords only to a super user"
            );
            Ok((
                UserTable::from_parts(&users, &acls).map_err(|cause| anyhow!(cause))?,
                users.len(),
                acls.len(),
            ))
        };
        let (table, users, acls) = ask
            .await
            .with_context(|| format!("cannot read the users of the broker at {address}"))?;
        let path = users_file(&config.store.root);
        table.save(&path)?;
        Ok(writeln!(
            io::stdout(),
            "Wrote {users} users, {acls} of them with policies, to {}. It holds their passwords.",
            path.display()
        )?)
    }
}
