//! The control port, through which scenarios start and stop servers.
//!
//! A connection carries one request line and one reply line, of TAB-separated words:
//!
//! ```text
//! start-namesrv [key=value ...]    ok <id> <host:port>
//! start-broker  [key=value ...]    ok <id> <host:port>
//! start-proxy   [key=value ...]    ok <id> <host:port>
//! start-namesrv-as | start-broker-as <program> [key=value ...]    ok <id> <host:port>
//! start-controllers <count> [key=value ...]    ok <id> <host:port> ...
//! start-controllers-as <program> <count> [key=value ...]    ok <id> <host:port> ...
//! stop | kill | freeze | thaw | resume | remove <id>    ok
//! cut <id> [ip ...]    ok
//! resume-as <id> <program>    ok
//! settings-file <id>    ok <path>
//! binary    ok <path>
//! ```
//!
//! A program is `ours`, `java` or a version of the Java servers.
//! A failure is answered with `error <text>`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::server::{Host, Program, Role, Signal};

const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves connections side by side until the listener fails. Cancelling it abandons the commands
/// in flight; `Cluster::close` clears up after them.
pub async fn serve(listener: &TcpListener, cluster: &Cluster<impl Host>) -> Result<()> {
    let mut conversations = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => conversations.push(converse(accepted?.0, cluster)),
            Some(()) = conversations.next() => {}
        }
    }
}

async fn converse(mut stream: TcpStream, cluster: &Cluster<impl Host>) {
    let outcome = async { execute(&read_request(&mut stream).await?, cluster).await };
    let reply = match outcome.await {
        Ok(reply) => reply,
        Err(error) => format!("error\t{error:#}").replace(['\r', '\n'], " | "),
    };
    if let Err(error) = stream.write_all(format!("{reply}\n").as_bytes()).await {
        eprintln!("cannot deliver the reply {reply:?}: {error}");
    }
}

async fn read_request(stream: &mut TcpStream) -> Result<String> {
    let mut line = String::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES));
    timeout(REQUEST_TIMEOUT, reader.read_line(&mut line)).await.context("no request came")??;
    ensure!(line.ends_with('\n'), "the request is not a whole line");
    Ok(line.trim_end_matches(['\r', '\n']).to_owned())
}

async fn execute(request: &str, cluster: &Cluster<impl Host>) -> Result<String> {
    let start = async |role, program: Option<&&str>, count, settings| {
        let program = program.map(|name| Program::named(name));
        let started = cluster.start(role, program, count, settings).await?;
        let places = started.iter().map(|(id, address)| format!("\t{id}\t{address}"));
        Ok(format!("ok{}", places.collect::<String>()))
    };
    let found = |path: &Path| Ok(format!("ok\t{}", path.display()));
    let parse = |word: &str| word.parse().with_context(|| format!("{word:?} is not a number"));
    let words: Vec<_> = request.split('\t').collect();
    match words.as_slice() {
        ["start-namesrv", pairs @ ..] => return start(Role::Namesrv, None, 1, pairs).await,
        ["start-broker", pairs @ ..] => return start(Role::Broker, None, 1, pairs).await,
        ["start-proxy", pairs @ ..] => return start(Role::Proxy, None, 1, pairs).await,
        ["start-controllers", count, pairs @ ..] => {
            return start(Role::Controller, None, parse(count)?, pairs).await;
        }
        ["start-namesrv-as", program, pairs @ ..] => {
            return start(Role::Namesrv, Some(program), 1, pairs).await;
        }
        ["start-broker-as", program, pairs @ ..] => {
            return start(Role::Broker, Some(program), 1, pairs).await;
        }
        ["start-controllers-as", program, count, pairs @ ..] => {
            return start(Role::Controller, Some(program), parse(count)?, pairs).await;
        }
        ["settings-file", id] => return found(&cluster.settings_path(parse(id)?).await?),
        ["binary"] => return found(cluster.binary()?),
        ["stop", id] => cluster.end(parse(id)?, Signal::Terminate).await?,
        ["kill", id] => cluster.end(parse(id)?, Signal::Kill).await?,
        ["resume", id] => cluster.resume(parse(id)?).await?,
        ["resume-as", id, program] => {
            cluster.resume_as(parse(id)?, Program::named(program)).await?
        }
        ["freeze", id] => cluster.signal(parse(id)?, Signal::Freeze).await?,
        ["thaw", id] => cluster.signal(parse(id)?, Signal::Thaw).await?,
        ["cut", id, peers @ ..] => {
            let peers = peers.iter().map(|ip| ip.parse()).collect::<Result<Vec<_>, _>>()?;
            cluster.cut_off(parse(id)?, &peers).await?
        }
        ["remove", id] => cluster.remove(parse(id)?).await?,
        _ => bail!("unknown request {request:?}"),
    }
    Ok("ok".to_owned())
}
