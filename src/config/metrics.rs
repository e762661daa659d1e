//! Settings of the port that serves metrics, health and readiness.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use super::{ConfigError, Settings};

/// Labels that some series has of its own. Prometheus rejects a page that repeats one.
const OWN_LABELS: [&str; 22] = [
    "consume_mode",
    "consumer_group",
    "directory",
    "is_long_polling",
    "is_retry",
    "is_system",
    "kind",
    "language",
    "le",
    "message_type",
    "otel_metric_overflow",
    "protocol_type",
    "put_status",
    "queue_id",
    "request_code",
    "response_code",
    "result",
    "storage_medium",
    "storage_type",
    "timer_bound_s",
    "topic",
    "version",
];

#[derive(Debug, Clone)]
pub struct MetricsConfig {
    /// `None` if metrics are off.
    pub address: Option<SocketAddr>,
    /// The operator's, for every series.
    pub labels: BTreeMap<String, String>,
    /// For each metric. 0 if metrics are off, so that nothing is counted.
    pub max_series: usize,
}

impl MetricsConfig {
    pub(super) fn read(
        settings: &mut Settings,
        bound: IpAddr,
        advertised: IpAddr,
    ) -> Result<Self, ConfigError> {
        const TYPE: &str = "metricsExporterType";
        const HOST: &str = "metricsPromExporterHost";
        let is_on = match settings.get(TYPE, "DISABLE".to_owned())?.to_ascii_uppercase().as_str() {
            "DISABLE" | "0" => false,
            "PROM" | "2" => true,
            "OTLP_GRPC" | "1" | "LOG" | "3" => {
                let problem = "this exporter is not supported; use PROM, which an OpenTelemetry \
                    collector can scrape, or DISABLE";
                return Err(settings.refuse(TYPE, problem));
            }
            _ => return Err(settings.refuse(TYPE, "expected PROM or DISABLE")),
        };
        let (host, port) =
            (settings.get(HOST, String::new())?, settings.get("metricsPromExporterPort", 5557)?);
        let labels = settings.get("metricsLabel", String::new())?;
        let max_series =
            settings.get_within("metricsOtelCardinalityLimit", 50_000, 1..=i32::MAX as usize)?;
        if !is_on {
            return Ok(Self { address: None, labels: BTreeMap::new(), max_series: 0 });
        }
        let address = if host.is_empty() {
            SocketAddr::new(if bound.is_unspecified() { advertised } else { bound }, port)
        } else {
            let found = (host.trim_matches(['[', ']']), port).to_socket_addrs();
            let found = found.map_err(|error| settings.refuse(HOST, error.to_string()))?;
            let first = found.min_by_key(SocketAddr::is_ipv6);
            first.ok_or_else(|| settings.refuse(HOST, "the name has no address"))?
        };
        let labels = labels.split(',').filter(|pair| !pair.trim().is_empty()).map(read_label);
        let labels = labels.collect::<Result<_, _>>();
        let labels = labels.map_err(|problem| settings.refuse("metricsLabel", problem))?;
        Ok(Self { address: Some(address), labels, max_series })
    }
}

fn read_label(pair: &str) -> Result<(String, String), String> {
    let Some((name, value)) = pair.split_once(':') else {
        return Err(format!("{pair:?} is not name:value; separate several with a comma"));
    };
    let name = name.trim().replace(['.', '-'], "_");
    if !name.starts_with(|first: char| first.is_ascii_alphabetic())
        || !name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_')
    {
        return Err(format!("the name {name:?} must be a letter, then letters, digits or _"));
    }
    if OWN_LABELS.contains(&name.as_str()) {
        return Err(format!("some metrics have a label {name} of their own"));
    }
    Ok((name, value.trim().to_owned()))
}
