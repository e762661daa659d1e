//! `/metrics`, `/health` and `/ready`. A connection carries one request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::tasks::Tasks;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_LIMIT: Duration = Duration::from_secs(5);
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
/// Pages that are being made or written. Each may be large, so further scrapes wait.
const MAX_PAGES: usize = 4;
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A server, as its monitoring sees it.
pub trait Observed: Send + Sync {
    /// May block.
    fn metrics(self: Arc<Self>) -> Result<String, fmt::Error>;

    /// The error says why not.
    fn readiness(&self) -> Result<(), String>;
}

pub struct Port {
    address: SocketAddr,
    observed: Mutex<Option<Arc<dyn Observed>>>,
    pages: Arc<Semaphore>,
}

type Refused = (StatusCode, String);

fn unavailable(cause: impl fmt::Display) -> Refused {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}

impl Port {
    pub async fn open(address: SocketAddr, tasks: &mut Tasks) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let settings = "metricsPromExporterHost and metricsPromExporterPort";
            io::Error::new(
                error.kind(),
                format!("cannot listen on {address} ({settings}): {error}"),
            )
        })?;
        let (address, pages) = (listener.local_addr()?, Arc::new(Semaphore::new(MAX_PAGES)));
        let port = Arc::new(Self { address, observed: Mutex::default(), pages });
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/health", get(async || "ok\n"))
            .route("/ready", get(ready))
            .with_state(Arc::clone(&port));
        tasks.spawn(|stop| serve_http(listener, routes, stop));
        Ok(port)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// While there is nothing to show, the server is healthy but not ready.
    pub fn show(&self, observed: Option<Arc<dyn Observed>>) {
        *self.observed.lock() = observed;
    }

    fn observed(&self) -> Result<Arc<dyn Observed>, Refused> {
        self.observed.lock().clone().ok_or_else(|| unavailable("starting or stopping"))
    }
}

/// Answers HTTP requests until `stop`, within bounds on connections, headers and time.
pub async fn serve_http(
    listener: TcpListener,
    routes: Router,
    stop: CancellationToken,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_LIMIT);
    http.max_buf_size(MAX_HEADER_BYTES).keep_alive(false);
    let mut connections = JoinSet::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                let service = TowerToHyperService::new(routes.clone());
                let served = http.serve_connection(TokioIo::new(socket), service);
                connections.spawn(timeout(CONNECTION_LIMIT, served));
            }
            Ok((_, peer)) => tracing::debug!(%peer, "refused an HTTP connection: too many"),
            Err(error) => {
                // Most likely out of descriptors, which closing connections will cure.
                tracing::warn!(%error, "cannot accept an HTTP connection");
                stop.run_until_cancelled(sleep(Duration::from_secs(1))).await;
            }
        }
    }
    Ok(())
}

async fn ready(State(port): State<Arc<Port>>) -> Result<&'static str, Refused> {
    port.observed()?.readiness().map(|()| "ready\n").map_err(unavailable)
}

/// Keeps its place among the pages until the last byte is written.
struct HeldPage {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for HeldPage {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

async fn metrics(State(port): State<Arc<Port>>) -> Result<impl IntoResponse, Refused> {
    let observed = port.observed()?;
    let _place = Arc::clone(&port.pages).acquire_owned().await.map_err(unavailable)?;
    let made = spawn_blocking(move || observed.metrics().map(|text| HeldPage { text, _place }));
    let page = made.await.map_err(unavailable)?.map_err(unavailable)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Bytes::from_owner(page)))
}
