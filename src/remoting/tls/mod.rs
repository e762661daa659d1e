//! TLS for either end of a connection, from files that may change while we run.

mod keys;

mod trust;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustls::crypto::CryptoProvider;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ProtocolVersion, ServerConfig, SupportedProtocolVersion};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::trust::Trust;
use crate::config::{ClientAuth, TlsConfig, TlsFiles};

/// A handshake looks at the files again if the last look is this long ago.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// One end's settings, as of the last good state of its files.
pub struct Reloading<T> {
    source: Arc<Source<T>>,
    state: Arc<Mutex<State<T>>>,
}

struct Source<T> {
    config: TlsConfig,
    files: TlsFiles,
    build: fn(&TlsConfig) -> io::Result<T>,
}

struct State<T> {
    value: T,
    contents: Vec<Option<Vec<u8>>>,
    checked_at: Instant,
}

impl<T> Source<T> {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        self.files.paths().map(|path| fs::read(path).ok()).collect()
    }

    fn refresh(&self, state: &mut State<T>) {
        let contents = self.contents();
        if contents != state.contents {
            match (self.build)(&self.config) {
                Ok(value) => {
                    state.value = value;
                    tracing::info!("loaded the changed TLS files");
                }
                Err(error) => tracing::warn!(%error, "keeping the TLS files that were last good"),
            }
        }
        (state.contents, state.checked_at) = (contents, Instant::now());
    }
}

impl<T: Clone + Send + 'static> Reloading<T> {
    fn new(
        config: &TlsConfig,
        files: &TlsFiles,
        build: fn(&TlsConfig) -> io::Result<T>,
    ) -> io::Result<Self> {
        let source = Source { config: config.clone(), files: files.clone(), build };
        // The contents first, so that a change in between is seen as one.
        let state = State {
            contents: source.contents(),
            value: build(config)?,
            checked_at: Instant::now(),
        };
        Ok(Self { source: Arc::new(source), state: Arc::new(Mutex::new(state)) })
    }

    pub async fn current(&self) -> io::Result<T> {
        let mut state = Arc::clone(&self.state).lock_owned().await;
        if state.contents.is_empty() || state.checked_at.elapsed() < RECHECK_INTERVAL {
            return Ok(state.value.clone());
        }
        let source = Arc::clone(&self.source);
        let refresh = move || {
            source.refresh(&mut state);
            state.value.clone()
        };
        Ok(spawn_blocking(refresh).await?)
    }
}

pub fn acceptor(config: &TlsConfig) -> io::Result<Reloading<TlsAcceptor>> {
    Reloading::new(config, &config.server, |config| {
        let identity: Arc<dyn ResolvesServerCert> = match &config.server.identity {
            Some([chain, key]) => {
                Arc::new(SingleCertAndKey::from(keys::load(chain, key, &config.server.password)?))
            }
            None if config.test_mode => Arc::new(keys::SelfSigned::default()),
            None => {
                return Err(io::Error::other(
                    "with tls.test.mode.enable=false a server needs tls.server.certPath and tls.server.keyPath, or tls.server.mode=disabled",
                ));
            }
        };
        let (provider, versions) = algorithms(config)?;
        let builder = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(io::Error::other)?;
        let builder = match config.client_auth {
            ClientAuth::None => builder.with_no_client_auth(),
            auth => builder.with_client_cert_verifier(Trust::load(
                &config.server,
                auth == ClientAuth::Require,
            )?),
        };
        let mut server = builder.with_cert_resolver(identity);
        // Connections last for days, and a resumed session would skip the check of a certificate.
        server.send_tls13_tickets = 0;
        server.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Arc::new(server).into())
    })
}

pub fn connector(config: &TlsConfig) -> io::Result<Reloading<TlsConnector>> {
    Reloading::new(config, &config.client, |config| {
        let (provider, versions) = algorithms(config)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Trust::load(&config.client, true)?);
        let mut client = match &config.client.identity {
            Some([chain, key]) => {
                let identity = keys::load(chain, key, &config.client.password)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        client.resumption = rustls::client::Resumption::disabled();
        Ok(Arc::new(client).into())
    })
}

/// Those that the settings name, of those that we have.
fn algorithms(
    config: &TlsConfig,
) -> io::Result<(Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>)> {
    let allows =
        |names: &[String], name: &str| names.is_empty() || names.iter().any(|given| given == name);
    let mut provider = keys::provider();
    provider.cipher_suites.retain(|suite| {
        let is_newest = suite.version().version == ProtocolVersion::TLSv1_3;
        let cipher = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        allows(&config.ciphers, &cipher)
            && allows(&config.protocols, if is_newest { "TLSv1.3" } else { "TLSv1.2" })
    });
    let mut versions = rustls::ALL_VERSIONS.to_vec();
    versions
        .retain(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version));
    if versions.is_empty() {
        return Err(io::Error::other(
            "tls.protocols and tls.ciphers leave nothing that we have: TLSv1.3, and TLSv1.2 with ECDHE and GCM or ChaCha20",
        ));
    }
    Ok((Arc::new(provider), versions))
}
