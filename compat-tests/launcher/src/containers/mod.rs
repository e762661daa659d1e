//! Runs servers as containers, on a network of their own, each with its home in a volume.
//!
//! Clients dial the containers' addresses, so the engine must run on this machine's kernel.

mod borrowed_jdk;
mod firewall;
mod network;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use bollard::models::{ContainerCreateBody, ContainerState, HealthConfig, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions, RemoveImageOptions, UploadToContainerOptions,
};
use bollard::{Docker, body_full};
use futures_util::TryStreamExt;

use self::borrowed_jdk::{BorrowedJdk, create_empty_image};
use self::network::Network;
use crate::java::JavaServers;
use crate::server::{Host, Program, Role, SETTINGS_FILE, Server, Signal, Spec};

const VOLUME: &str = "/compat";
/// A directory of the volume that, unlike its root, any image's user may write.
const HOME: &str = "home";
const RUN_LABEL: &str = "boostermq.compat.run";

pub struct Containers {
    docker: Docker,
    /// Names this run's network and empty image, and labels its containers.
    run: String,
    network: Network,
    image: String,
    java: JavaServers,
    jdk: BorrowedJdk,
}

impl Containers {
    pub async fn new(image: String, java: JavaServers) -> Result<Self> {
        let docker = async { Docker::connect_with_defaults()?.negotiate_version().await }
            .await
            .context("no Docker engine answers")?;
        let jdk = BorrowedJdk::locate(&java.lib)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let run = format!("compat-{now}-{}", std::process::id());
        let network = Network::create(&docker, &run).await.context("cannot make a network")?;
        if let Err(error) = create_empty_image(&docker, &run).await {
            docker.remove_network(&network.name).await?;
            return Err(error.context("cannot make an image for the Java servers"));
        }
        Ok(Self { docker, run, network, image, java, jdk })
    }
}

impl Host for Containers {
    type Server = Container;

    fn reserve(&self, id: u32, role: Role) -> Result<SocketAddr> {
        let port = match role {
            Role::Namesrv => 9876,
            Role::Broker => 10911,
            Role::Controller => 9878,
            Role::Proxy => bail!("the proxy runs only as a process"),
        };
        Ok((self.network.address(id)?, port).into())
    }

    async fn create(&self, id: u32, address: SocketAddr, spec: &Spec) -> Result<Container> {
        let home = Path::new(VOLUME).join(HOME);
        let settings = spec.settings_file(address, &home)?;
        let mut files = vec![(SETTINGS_FILE.to_owned(), settings)];
        files.extend(spec.files.clone());
        let mut variables = spec.variables(&home);
        variables.push(("HOME", home.display().to_string()));

        let mut host_config =
            HostConfig { network_mode: Some(self.network.name.clone()), ..Default::default() };
        let mut body = ContainerCreateBody {
            env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            labels: Some([(RUN_LABEL.to_owned(), self.run.clone())].into()),
            volumes: Some(vec![VOLUME.to_owned()]),
            networking_config: Some(self.network.attachment(address.ip())),
            // An image's check asks on loopback, where these servers do not listen.
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..Default::default()
            }),
            ..Default::default()
        };
        match spec.program {
            Program::Ours => {
                body.image = Some(self.image.clone());
                body.cmd = Some(spec.role.our_arguments(&home));
            }
            Program::Java(Some(_)) => {
                bail!("containers run only the Java version of the whole run")
            }
            Program::Java(None) => {
                files.push(self.java.log_settings(spec.role));
                host_config.binds = Some(self.jdk.binds.clone());
                body.image = Some(self.run.clone());
                body.entrypoint = Some(vec![self.jdk.program.clone()]);
                body.cmd = Some(self.java.arguments(spec.role, &home));
            }
        }
        body.host_config = Some(host_config);

        let name = format!("{}-{}-{id}", self.run, spec.role);
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        self.docker.create_container(Some(options), body).await?;
        let destination =
            UploadToContainerOptions { path: VOLUME.to_owned(), ..Default::default() };
        let archive = body_full(home_archive(&files)?.into());
        self.docker.upload_to_container(&name, Some(destination), archive).await?;
        Ok(Container { docker: self.docker.clone(), name, address })
    }

    fn reassign(&self, _: &mut Container, _: Role, _: &Program) -> Result<()> {
        bail!("a container cannot change its program")
    }

    fn binary(&self) -> Result<&Path> {
        bail!("the binary is inside the image")
    }

    async fn close(self) -> Result<()> {
        // A creation that failed or was cancelled halfway leaves a container that nobody holds.
        let label = format!("{RUN_LABEL}={}", self.run);
        let of_this_run = ListContainersOptions {
            all: true,
            filters: Some([("label".to_owned(), vec![label])].into()),
            ..Default::default()
        };
        let strays = self.docker.list_containers(Some(of_this_run)).await?;
        for id in strays.into_iter().filter_map(|stray| stray.id) {
            remove_with_volumes(&self.docker, &id).await?;
        }
        self.docker.remove_network(&self.network.name).await?;
        self.docker.remove_image(&self.run, None::<RemoveImageOptions>, None).await?;
        Ok(())
    }
}

pub struct Container {
    docker: Docker,
    name: String,
    address: SocketAddr,
}

impl Container {
    async fn state(&self) -> Result<ContainerState> {
        let details = self.docker.inspect_container(&self.name, None).await?;
        details.state.context("the engine told no state")
    }
}

impl Server for Container {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn settings_path(&self) -> Result<PathBuf> {
        bail!("the settings file is inside the container")
    }

    async fn start(&mut self) -> Result<()> {
        self.docker.start_container(&self.name, None).await?;
        Ok(())
    }

    async fn signal(&mut self, signal: Signal) -> Result<()> {
        let signal = match signal {
            Signal::Terminate => "SIGTERM",
            Signal::Kill => "SIGKILL",
            Signal::Freeze => "SIGSTOP",
            Signal::Thaw => "SIGCONT",
        };
        let options = KillContainerOptions { signal: signal.to_owned() };
        Ok(self.docker.kill_container(&self.name, Some(options)).await?)
    }

    async fn cut_off(&mut self, peers: &[IpAddr]) -> Result<()> {
        let pid = self.state().await?.pid.filter(|&pid| pid > 0);
        firewall::drop_only(pid.context("the container is not running")?, peers).await
    }

    async fn exit_code(&mut self) -> Result<Option<i64>> {
        let state = self.state().await?;
        Ok(state.exit_code.filter(|_| state.running == Some(false)))
    }

    async fn log(&self) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, ..Default::default() };
        let pieces = self.docker.logs(&self.name, Some(options));
        Ok(pieces.map_ok(|piece| piece.to_string()).try_collect().await?)
    }

    async fn remove(&mut self) -> Result<()> {
        remove_with_volumes(&self.docker, &self.name).await
    }
}

async fn remove_with_volumes(docker: &Docker, container: &str) -> Result<()> {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    Ok(docker.remove_container(container, Some(options)).await?)
}

/// A tar archive of the home directory, holding `files` as pairs of path and text.
fn home_archive(files: &[(String, String)]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |kind, mode, path: &str, text: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes())
    };
    append(tar::EntryType::Directory, 0o777, HOME, "")?;
    for (path, text) in files {
        // Writable, because a server saves changed settings to its file.
        append(tar::EntryType::Regular, 0o666, &format!("{HOME}/{path}"), text)?;
    }
    Ok(archive.into_inner()?)
}
