//! Web pages over [`crate::cluster`]. Their templates are in `templates/`, and `assets/` has the rest.
//!
//! Every request passes `guard` first. Pages that show all groups come from `sampler`, and all
//! others ask the cluster as they are made.

mod chart;
mod dead_letters;
mod groups;
mod guard;
mod health;
mod messages;
mod page;
mod sampler;
mod sessions;
mod topics;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get, post};
use axum::{Router, middleware};
pub use sessions::Login;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::cluster::Cluster;
use crate::metrics::serve_http;
use crate::tasks::Tasks;

/// Each may have been expanded to 64 MiB.
const BODIES_AT_ONCE: usize = 4;

pub struct ConsoleConfig {
    pub address: SocketAddr,
    pub login: Option<Login>,
    /// Beside `localhost` and IP addresses.
    pub host_names: Vec<String>,
    /// Whether the charts are kept up while nobody looks at them.
    pub samples_unseen: bool,
}

/// What every page may use.
struct Site {
    cluster: Arc<Cluster>,
    sampler: Arc<sampler::Sampler>,
    sessions: sessions::Sessions,
    host_names: Vec<String>,
    bodies: Arc<Semaphore>,
}

type Shared = axum::extract::State<Arc<Site>>;

/// It stops when it is dropped.
pub struct Console {
    address: SocketAddr,
    tasks: Tasks,
}

impl Console {
    pub async fn start(config: &ConsoleConfig, cluster: Cluster) -> io::Result<Self> {
        let address = config.address;
        if config.login.is_none() && !address.ip().is_loopback() {
            return Err(io::Error::other(format!(
                "whoever can reach {address} could read and change the cluster; listen on loopback, or add --user and set BOOSTERMQ_CONSOLE_PASSWORD"
            )));
        }
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let text =
                format!("the console cannot listen on {address}: {error}; choose another port");
            io::Error::new(error.kind(), text)
        })?;
        let (address, cluster, mut tasks) =
            (listener.local_addr()?, Arc::new(cluster), Tasks::default());
        let site = Arc::new(Site {
            sampler: sampler::Sampler::start(
                Arc::clone(&cluster),
                config.samples_unseen,
                &mut tasks,
            ),
            cluster,
            sessions: sessions::Sessions::new(config.login.clone(), address.port())?,
            host_names: config.host_names.clone(),
            bodies: Arc::new(Semaphore::new(BODIES_AT_ONCE)),
        });
        tasks.spawn(|stop| serve_http(listener, routes(site), stop));
        Ok(Self { address, tasks })
    }

    pub fn url(&self) -> String {
        match self.address.ip().is_unspecified() {
            true => format!("http://localhost:{}/", self.address.port()),
            false => format!("http://{}/", self.address),
        }
    }

    /// Cancel safe.
    pub async fn died(&mut self) -> io::Error {
        self.tasks.died().await
    }
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Site>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

fn routes(site: Arc<Site>) -> Router {
    Router::new()
        .route("/", get(health::overview))
        .route("/doctor", get(health::doctor))
        .route("/topics", get(topics::list))
        .route("/topics/{topic}", get(topics::show))
        .route("/groups", get(groups::list))
        .route("/groups/{group}", get(groups::show))
        .route("/groups/{group}/reset", get(groups::preview_reset).post(groups::reset))
        .route("/messages", get(messages::find))
        .route("/messages/{broker}/{offset}", get(messages::show))
        .route("/messages/{broker}/{offset}/body", get(messages::download))
        .route("/delayed", get(messages::delayed))
        .route("/dead-letters", get(dead_letters::groups))
        .route("/dead-letters/{group}", get(dead_letters::list))
        .route(
            "/dead-letters/{group}/resend",
            get(dead_letters::preview).post(dead_letters::resend),
        )
        .route(guard::LOGIN_PATH, get(sessions::form).post(sessions::log_in))
        .route("/logout", post(sessions::log_out))
        .route("/assets/console.css", asset("text/css", include_str!("../../assets/console.css")))
        .route(
            "/assets/console.js",
            asset("text/javascript", include_str!("../../assets/console.js")),
        )
        .route("/assets/logo.svg", asset("image/svg+xml", include_str!("../../assets/logo.svg")))
        .fallback(async || page::Failure::new(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(middleware::from_fn_with_state(Arc::clone(&site), guard::guard))
        .with_state(site)
}
