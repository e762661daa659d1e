//! A private bridge network on which each server keeps its address across restarts.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, bail, ensure};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{
    EndpointIpamConfig, EndpointSettings, Ipam, NetworkCreateRequest, NetworkingConfig,
};

const ATTEMPTS: usize = 5;

pub struct Network {
    pub name: String,
    base: Ipv4Addr,
    prefix_bits: u32,
}

impl Network {
    /// The engine gives fixed addresses only in a subnet that its user named, yet only the engine
    /// knows which are free. So let it choose one, then make the network again with that subnet.
    pub async fn create(docker: &Docker, name: &str) -> Result<Self> {
        let request = |ipam| NetworkCreateRequest {
            name: name.to_owned(),
            // The host reaches the servers; they reach nothing beyond it.
            internal: Some(true),
            ipam,
            ..Default::default()
        };
        for _ in 0..ATTEMPTS {
            docker.create_network(request(None)).await?;
            let chosen = docker.inspect_network(name, None).await;
            docker.remove_network(name).await?;

            let pool = chosen?
                .ipam
                .and_then(|ipam| ipam.config?.into_iter().next())
                .context("the engine chose no address pool")?;
            let subnet = pool.subnet.as_deref().unwrap_or_default();
            let (base, prefix_bits) = subnet
                .split_once('/')
                .and_then(|(base, bits)| Some((base.parse().ok()?, bits.parse().ok()?)))
                .with_context(|| format!("{subnet:?} is not an IPv4 subnet"))?;
            let ipam = Ipam { config: Some(vec![pool]), ..Default::default() };
            match docker.create_network(request(Some(ipam))).await {
                Ok(_) => {
                    return Ok(Self { name: name.to_owned(), base, prefix_bits });
                }
                // Another launcher took the subnet in between.
                Err(Error::DockerResponseServerError { message, .. })
                    if message.contains("overlap") => {}
                Err(error) => return Err(error.into()),
            }
        }
        bail!("no subnet stayed free in {ATTEMPTS} attempts")
    }

    /// The address of server `id`, counted from 1.
    pub fn address(&self, id: u32) -> Result<Ipv4Addr> {
        // The first address is the gateway's, and the last is for broadcast.
        let host_number = id + 1;
        ensure!(host_number < u32::MAX >> self.prefix_bits, "the subnet has no address left");
        Ok(Ipv4Addr::from_bits(self.base.to_bits() + host_number))
    }

    pub fn attachment(&self, address: IpAddr) -> NetworkingConfig {
        let endpoint = EndpointSettings {
            ipam_config: Some(EndpointIpamConfig {
                ipv4_address: Some(address.to_string()),
                ..Default::default()
            }),
            ..Default::default()
        };
        NetworkingConfig { endpoints_config: Some([(self.name.clone(), endpoint)].into()) }
    }
}
