//! Which nameservers there are: those that are set, all addresses of their names, or the list of
//! an address server.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::config::RegistrationConfig;

const LOOKUP_LIMIT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 16 << 10;

/// `given` is the setting `namesrvAddr`. An answer is never empty unless nothing is set.
pub async fn find(given: &[String], config: &RegistrationConfig) -> io::Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    match config.address_server.clone().filter(|_| given.is_empty()) {
        Some(url) => found.extend(spawn_blocking(move || fetch_list(&url)).await??),
        None if config.expands_names => {
            for name in given {
                let addresses = timeout(LOOKUP_LIMIT, lookup_host(name)).await?;
                let named = |error| io::Error::other(format!("{name}: {error}"));
                found.extend(addresses.map_err(named)?.map(|address| address.to_string()));
            }
        }
        None => found.extend(given.iter().cloned()),
    }
    Ok(found)
}

/// The first line of the reply is `host:port;host:port`. Blocks.
fn fetch_list(url: &str) -> io::Result<Vec<String>> {
    let failure = |cause: &dyn std::fmt::Display| io::Error::other(format!("{url}: {cause}"));
    let reply = minreq::get(url)
        .with_timeout(LOOKUP_LIMIT.as_secs())
        .with_follow_redirects(false)
        .with_max_status_line_length(MAX_REPLY_BYTES)
        .with_max_headers_size(MAX_REPLY_BYTES)
        .send_lazy()
        .map_err(|error| failure(&error))?;
    if reply.status_code != 200 {
        return Err(failure(&format_args!("status {}", reply.status_code)));
    }
    let text =
        io::read_to_string(reply.take(MAX_REPLY_BYTES as u64)).map_err(|error| failure(&error))?;
    if text.len() == MAX_REPLY_BYTES {
        return Err(failure(&format_args!(
            "the reply reaches the limit of {MAX_REPLY_BYTES} bytes"
        )));
    }
    match RegistrationConfig::split_addresses(text.trim().lines().next().unwrap_or_default()) {
        Ok(list) if list.is_empty() => Err(failure(&"the list is empty")),
        list => list.map_err(|problem| failure(&problem)),
    }
}
