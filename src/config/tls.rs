//! Java's `tls.*` settings. They are `-D` flags, over which the file `tls.config.file` wins.

use std::path::{Path, PathBuf};

use super::settings::Value;
use super::{ConfigError, Settings, environment};

const DEFAULT_FILE: &str = "/etc/rocketmq/tls.properties";
const MODE: &str = "tls.server.mode";
const ENABLE: &str = "tls.enable";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    Permissive,
    Enforcing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Optional,
    Require,
}

macro_rules! named_values {
    ($($type:ty: $($variant:ident),*;)*) => {$(
        impl Value for $type {
            fn read(text: &str) -> Result<Self, String> {
                let all = [$(Self::$variant),*];
                let named = all.into_iter().find(|value| value.show().eq_ignore_ascii_case(text));
                named.ok_or_else(|| format!("expected one of {:?}", all.map(|value| value.show())))
            }
            fn show(&self) -> String {
                format!("{self:?}").to_lowercase()
            }
        }
    )*};
}

named_values! {
    TlsMode: Disabled, Permissive, Enforcing;
    ClientAuth: None, Optional, Require;
}

#[derive(Debug, Clone)]
pub struct TlsConfig {
    pub mode: TlsMode,
    /// Whether the connections that we open use TLS.
    pub outgoing: bool,
    /// A server makes up its certificate, and nobody checks any.
    pub test_mode: bool,
    pub client_auth: ClientAuth,
    pub server: TlsFiles,
    pub client: TlsFiles,
    /// By Java's names. Empty for all that we have.
    pub ciphers: Vec<String>,
    pub protocols: Vec<String>,
    /// Settings that protect less than they seem to, here as in Java.
    pub warnings: Vec<&'static str>,
}

/// What one end shows, and what it checks.
#[derive(Debug, Clone, Default)]
pub struct TlsFiles {
    /// The certificate chain and its key.
    pub identity: Option<[PathBuf; 2]>,
    pub password: Password,
    /// Without them, any certificate of the other end will do.
    pub trusted: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("(hidden)")
    }
}

struct Keys {
    identity: [&'static str; 2],
    password: &'static str,
    verifies: &'static str,
    trusted: &'static str,
}

const SERVER_KEYS: Keys = Keys {
    identity: ["tls.server.certPath", "tls.server.keyPath"],
    password: "tls.server.keyPassword",
    verifies: "tls.server.authClient",
    trusted: "tls.server.trustCertPath",
};
const CLIENT_KEYS: Keys = Keys {
    identity: ["tls.client.certPath", "tls.client.keyPath"],
    password: "tls.client.keyPassword",
    verifies: "tls.client.authServer",
    trusted: "tls.client.trustCertPath",
};

impl TlsConfig {
    /// From this process's `JAVA_OPT` and `JAVA_OPT_EXT`.
    pub fn detect() -> Result<Self, ConfigError> {
        Self::from_flags(&environment::java_options())
    }

    pub fn from_flags(flags: &str) -> Result<Self, ConfigError> {
        let mut settings = Settings::default();
        environment::java_properties(flags).for_each(|(key, value)| settings.set(key, value));
        let mode = settings.get(MODE, TlsMode::Permissive)?;
        let outgoing = settings.get(ENABLE, mode == TlsMode::Enforcing)?;

        let mut warnings = Vec::new();
        let default_file = Some(PathBuf::from(DEFAULT_FILE)).filter(|path| path.is_file());
        if let Some(path) = path(&mut settings, "tls.config.file")?.or(default_file) {
            let mut file = Settings::load(&path)?;
            if file.get(MODE, mode)? != mode || file.get(ENABLE, outgoing)? != outgoing {
                warnings.push(
                    "tls.server.mode and tls.enable count only as -D flags, not in tls.config.file",
                );
            }
            file.given().for_each(|(key, value)| settings.set(key, value));
        }

        let test_mode = settings.get("tls.test.mode.enable", true)?;
        let client_auth = settings.get("tls.server.need.client.auth", ClientAuth::None)?;
        let (server, client) = (
            TlsFiles::read(&mut settings, &SERVER_KEYS, test_mode)?,
            TlsFiles::read(&mut settings, &CLIENT_KEYS, test_mode)?,
        );
        let names_files = settings.given().any(|(key, value)| {
            key.starts_with("tls.") && key.ends_with("Path") && !value.is_empty()
        });
        if test_mode && (names_files || client_auth != ClientAuth::None) {
            warnings.push("no certificate file is used and no peer is checked until tls.test.mode.enable=false");
        } else if client_auth != ClientAuth::None && server.trusted.is_none() {
            warnings.push("any client certificate is accepted until tls.server.authClient=true");
        }
        let mut list = |key| {
            let text = settings.get(key, String::new())?;
            Ok(text
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect())
        };
        Ok(Self {
            mode,
            outgoing,
            client_auth: if test_mode { ClientAuth::None } else { client_auth },
            server,
            client,
            ciphers: list("tls.ciphers")?,
            protocols: list("tls.protocols")?,
            test_mode,
            warnings,
        })
    }
}

impl TlsFiles {
    fn read(settings: &mut Settings, keys: &Keys, test_mode: bool) -> Result<Self, ConfigError> {
        if test_mode {
            return Ok(Self::default());
        }
        let identity = match (path(settings, keys.identity[0])?, path(settings, keys.identity[1])?)
        {
            (Some(chain), Some(key)) => Some([chain, key]),
            (None, None) => None,
            (Some(_), None) => {
                return Err(settings.refuse(keys.identity[1], "the certificate needs its key"));
            }
            (None, Some(_)) => {
                return Err(settings.refuse(keys.identity[0], "the key needs its certificate"));
            }
        };
        let trusted = match (settings.get(keys.verifies, false)?, path(settings, keys.trusted)?) {
            // Java would trust every public authority, and it checks no name.
            (true, None) => {
                return Err(settings.refuse(keys.verifies, format!("it needs {}", keys.trusted)));
            }
            (verifies, trusted) => trusted.filter(|_| verifies),
        };
        // Not through `get`, whose errors quote the value.
        let password = settings.given().find(|(key, _)| *key == keys.password);
        let password = Password(password.map(|(_, value)| value.to_owned()).unwrap_or_default());
        Ok(Self { identity, password, trusted })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.identity.iter().flatten().chain(&self.trusted).map(PathBuf::as_path)
    }
}

fn path(settings: &mut Settings, key: &'static str) -> Result<Option<PathBuf>, ConfigError> {
    Ok(Some(settings.get(key, PathBuf::new())?).filter(|path| !path.as_os_str().is_empty()))
}
