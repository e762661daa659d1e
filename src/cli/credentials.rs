//! The flags for a cluster that has access control or TLS.

use anyhow::Context;

use crate::config::{Credentials, TlsConfig};
use crate::remoting::secure_outgoing;

/// The secret has no flag, because anybody on the machine can read a command line.
const SECRET_VARIABLE: &str = "BOOSTERMQ_SECRET_KEY";

#[derive(Debug, clap::Args)]
pub struct CredentialFlags {
    /// Sign requests as this account, with the secret in BOOSTERMQ_SECRET_KEY
    #[arg(long, value_name = "NAME", env = "BOOSTERMQ_ACCESS_KEY", global = true)]
    access_key: Option<String>,
}

impl CredentialFlags {
    pub fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let with_secret = |access_key| {
            let secret_key = std::env::var(SECRET_VARIABLE).ok();
            let secret_key = secret_key
                .with_context(|| format!("--access-key needs its secret in {SECRET_VARIABLE}"))?;
            Ok(Credentials { access_key, secret_key })
        };
        self.access_key.clone().map(with_secret).transpose()
    }
}

#[derive(Debug, clap::Args)]
pub struct TlsFlag {
    /// Connect by TLS, with the -Dtls.* settings in JAVA_OPT_EXT. Without any, no certificate is checked
    #[arg(long, global = true)]
    tls: bool,
}

impl TlsFlag {
    pub fn apply(&self) -> anyhow::Result<()> {
        let config = TlsConfig::detect()?;
        let config = TlsConfig { outgoing: config.outgoing || self.tls, ..config };
        config
            .warnings
            .iter()
            .filter(|_| config.outgoing)
            .for_each(|warning| tracing::warn!("{warning}"));
        Ok(secure_outgoing(&config)?)
    }
}
