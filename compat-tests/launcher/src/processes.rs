//! Runs servers as child processes on loopback, each in a temporary home.

use std::cell::RefCell;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::java::JavaServers;
use crate::server::{Host, Program, Role, SETTINGS_FILE, Server, Signal, Spec};

const LOG_FILE: &str = "output.log";

pub struct Processes {
    binary: PathBuf,
    java: JavaServers,
    homes: TempDir,
    ports: Ports,
}

impl Processes {
    pub fn new(binary: PathBuf, java: JavaServers) -> Result<Self> {
        Ok(Self {
            binary,
            java,
            homes: TempDir::with_prefix("compat-servers-")?,
            ports: Ports::default(),
        })
    }

    /// Also puts into `home` what the program needs there.
    fn command_line(
        &self,
        role: Role,
        program: &Program,
        home: &Path,
    ) -> Result<(PathBuf, Vec<String>)> {
        let java = match (program, role) {
            (Program::Ours, _) => return Ok((self.binary.clone(), role.our_arguments(home))),
            (_, Role::Proxy) => JavaServers::fetch_proxy()?,
            (Program::Java(Some(version)), _) => JavaServers::fetch(version)?,
            (Program::Java(None), _) => self.java.clone(),
        };
        let (path, text) = java.log_settings(role);
        fs::write(home.join(path), text)?;
        Ok(("java".into(), java.arguments(role, home)))
    }
}

impl Host for Processes {
    type Server = Process;

    fn reserve(&self, _: u32, _: Role) -> Result<SocketAddr> {
        self.ports.reserve()
    }

    async fn create(&self, id: u32, address: SocketAddr, spec: &Spec) -> Result<Process> {
        let home = self.homes.path().join(id.to_string());
        let settings = spec.settings_file(address, &home)?;
        fs::create_dir_all(home.join("conf"))?;
        fs::write(home.join(SETTINGS_FILE), settings)?;
        File::create(home.join(LOG_FILE))?;
        spec.files.iter().try_for_each(|(name, text)| fs::write(home.join(name), text))?;

        let (program, arguments) = self.command_line(spec.role, &spec.program, &home)?;
        Ok(Process {
            program,
            arguments,
            variables: spec.variables(&home),
            address,
            home,
            child: None,
        })
    }

    fn reassign(&self, server: &mut Process, role: Role, program: &Program) -> Result<()> {
        (server.program, server.arguments) = self.command_line(role, program, &server.home)?;
        Ok(())
    }

    fn binary(&self) -> Result<&Path> {
        Ok(&self.binary)
    }

    async fn close(self) -> Result<()> {
        self.homes.close().context("cannot delete the stores")
    }
}

pub struct Process {
    program: PathBuf,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
    address: SocketAddr,
    home: PathBuf,
    child: Option<Child>,
}

impl Process {
    fn child(&mut self) -> Result<&mut Child> {
        self.child.as_mut().context("the server was never started")
    }
}

impl Server for Process {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn settings_path(&self) -> Result<PathBuf> {
        Ok(self.home.join(SETTINGS_FILE))
    }

    async fn start(&mut self) -> Result<()> {
        let log = File::options().append(true).open(self.home.join(LOG_FILE))?;
        let child = Command::new(&self.program)
            .args(&self.arguments)
            .current_dir(&self.home)
            .env("HOME", &self.home)
            .env_remove("NAMESRV_ADDR")
            .envs(self.variables.clone())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        self.child = Some(child);
        Ok(())
    }

    async fn signal(&mut self, signal: Signal) -> Result<()> {
        let id = self.child()?.id().context("the server has exited")?;
        let pid = Pid::from_raw(id.try_into()?).context("the server has no process id")?;
        let signal = match signal {
            Signal::Terminate => rustix::process::Signal::TERM,
            Signal::Kill => rustix::process::Signal::KILL,
            Signal::Freeze => rustix::process::Signal::STOP,
            Signal::Thaw => rustix::process::Signal::CONT,
        };
        Ok(kill_process(pid, signal)?)
    }

    async fn cut_off(&mut self, _: &[IpAddr]) -> Result<()> {
        bail!("only containers can be cut off")
    }

    async fn exit_code(&mut self) -> Result<Option<i64>> {
        let status = self.child()?.try_wait()?;
        let code = status.and_then(|status| status.code().or(status.signal().map(|n| 128 + n)));
        Ok(code.map(i64::from))
    }

    async fn log(&self) -> Result<String> {
        let bytes = fs::read(self.home.join(LOG_FILE))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn remove(&mut self) -> Result<()> {
        if let Some(mut child) = self.child.take()
            && child.try_wait()?.is_none()
        {
            child.kill().await?;
        }
        Ok(fs::remove_dir_all(&self.home)?)
    }
}

/// Hands out blocks of four ports: a broker's second port, a spare, the main port and HA.
///
/// Listening on the spare until the launcher ends reserves the block, against other launchers
/// and while its server is down. No address is reused, so a client left over from one scenario
/// never meets the server of another.
#[derive(Default)]
struct Ports {
    spares: RefCell<Vec<TcpListener>>,
}

impl Ports {
    /// Below the range from which the kernel takes the ports of outgoing connections.
    const RANGE: Range<u16> = 21_000..32_000;

    fn reserve(&self) -> Result<SocketAddr> {
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        for second in Self::RANGE.step_by(4) {
            let (main, ha) = (second + 2, second + 3);
            if let Ok(spare) = listen(second + 1)
                && [second, main, ha].iter().all(|&port| listen(port).is_ok())
            {
                self.spares.borrow_mut().push(spare);
                return Ok((Ipv4Addr::LOCALHOST, main).into());
            }
        }
        bail!("no free ports in {:?}", Self::RANGE)
    }
}
