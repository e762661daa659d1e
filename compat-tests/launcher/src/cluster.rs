//! The servers that scenarios have asked for, and the steps of their lives.
//!
//! Invariant: a server is listed before it starts, so `close` finds it even if its start was
//! cancelled.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::server::{Host, Maker, Program, Role, Server, Signal, Spec};

/// Generous, because several JVMs may be starting on two busy cores.
const PATIENCE: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TAIL_LINES: usize = 30;
const MAX_QUORUM: u32 = 7;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Makers {
    /// Whose broker to start
    #[arg(long, default_value = "ours")]
    pub broker: Maker,
    /// Whose nameserver to start
    #[arg(long, default_value = "ours")]
    pub namesrv: Maker,
    /// Whose controllers to start
    #[arg(long, default_value = "ours")]
    pub controller: Maker,
}

impl Makers {
    fn of(self, role: Role) -> Maker {
        match role {
            Role::Namesrv => self.namesrv,
            Role::Broker => self.broker,
            Role::Controller => self.controller,
            Role::Proxy => Maker::Java,
        }
    }
}

pub struct Cluster<H: Host> {
    host: H,
    makers: Makers,
    last_id: Cell<u32>,
    members: RefCell<BTreeMap<u32, SharedMember<H::Server>>>,
}

type SharedMember<S> = Rc<Mutex<Member<S>>>;

impl<H: Host> Cluster<H> {
    pub fn new(host: H, makers: Makers) -> Self {
        Self { host, makers, last_id: Cell::new(0), members: RefCell::default() }
    }

    /// Starts `count` servers side by side, as `program` or else as the run says. Controllers that
    /// start together are one quorum.
    pub async fn start(
        &self,
        role: Role,
        program: Option<Program>,
        count: u32,
        settings: &[&str],
    ) -> Result<Vec<(u32, SocketAddr)>> {
        ensure!((1..=MAX_QUORUM).contains(&count), "a quorum has 1 to {MAX_QUORUM} members");
        let program = program.unwrap_or_else(|| self.makers.of(role).into());
        let mut spec = Spec::new(role, program, settings)?;
        let first = self.last_id.replace(self.last_id.get() + count) + 1;
        let places = (first..first + count).map(|id| Ok((id, self.host.reserve(id, role)?)));
        let places = places.collect::<Result<Vec<_>>>()?;
        spec.quorum = places.iter().map(|&(_, address)| address).collect();
        let starts = places.iter().map(|&(id, address)| self.start_one(id, address, &spec));
        join_all(starts).await.into_iter().collect::<Result<()>>()?;
        Ok(places)
    }

    async fn start_one(&self, id: u32, address: SocketAddr, spec: &Spec) -> Result<()> {
        let member = Rc::new(Mutex::new(Member {
            id,
            role: spec.role,
            program: spec.program.clone(),
            server: self.host.create(id, address, spec).await?,
            state: State::Down,
            crashed: false,
        }));
        self.members.borrow_mut().insert(id, Rc::clone(&member));
        member.lock().await.boot().await
    }

    pub async fn resume(&self, id: u32) -> Result<()> {
        self.member(id)?.lock().await.boot().await
    }

    pub async fn resume_as(&self, id: u32, program: Program) -> Result<()> {
        let member = self.member(id)?;
        let member = &mut *member.lock().await;
        ensure!(member.state == State::Down, "{} is not stopped", member.name());
        self.host.reassign(&mut member.server, member.role, &program)?;
        member.program = program;
        member.boot().await
    }

    /// Sends a signal that the server outlives.
    pub async fn signal(&self, id: u32, signal: Signal) -> Result<()> {
        self.member(id)?.lock().await.server.signal(signal).await
    }

    pub async fn cut_off(&self, id: u32, peers: &[IpAddr]) -> Result<()> {
        self.member(id)?.lock().await.server.cut_off(peers).await
    }

    pub async fn settings_path(&self, id: u32) -> Result<PathBuf> {
        self.member(id)?.lock().await.server.settings_path()
    }

    pub fn binary(&self) -> Result<&Path> {
        self.host.binary()
    }

    pub async fn end(&self, id: u32, signal: Signal) -> Result<()> {
        self.member(id)?.lock().await.end(signal).await
    }

    pub async fn remove(&self, id: u32) -> Result<()> {
        self.member(id)?.lock().await.remove().await
    }

    /// Removes every server and passes `outcome` on, or fails if a server had died unasked.
    /// Any failure is preceded by the end of each server's log.
    pub async fn close(self, mut outcome: Result<()>, logs: Option<&Path>) -> Result<()> {
        let mut tails = String::new();
        for member in self.members.into_inner().into_values() {
            let mut member = member.lock().await;
            outcome = outcome.and(member.remove().await);
            if member.crashed {
                outcome = outcome.and(Err(anyhow!("{} died unasked", member.name())));
            }
            if let State::Removed { log } = &member.state {
                tails += &format!("---- {}\n{}\n", member.name(), tail(log));
                if let Some(directory) = logs {
                    let file = directory.join(format!("{}-{}.log", member.role, member.id));
                    let saved = fs::create_dir_all(directory).and_then(|()| fs::write(file, log));
                    outcome = outcome.and(saved.context("cannot save a log"));
                }
            }
        }
        if outcome.is_err() {
            eprint!("{tails}");
        }
        let closed = self.host.close().await;
        if let (Err(_), Err(error)) = (&outcome, &closed) {
            eprintln!("cannot clean up: {error:#}");
        }
        outcome.and(closed)
    }

    fn member(&self, id: u32) -> Result<SharedMember<H::Server>> {
        let member = self.members.borrow().get(&id).cloned();
        member.with_context(|| format!("there is no server {id}"))
    }
}

#[derive(PartialEq, Eq)]
enum State {
    Down,
    Up,
    Removed { log: String },
}

struct Member<S> {
    id: u32,
    role: Role,
    program: Program,
    server: S,
    state: State,
    crashed: bool,
}

impl<S: Server> Member<S> {
    fn name(&self) -> String {
        format!("{} {} ({}, {})", self.role, self.id, self.program, self.server.address())
    }

    async fn boot(&mut self) -> Result<()> {
        ensure!(self.state == State::Down, "{} is not stopped", self.name());
        let boot_line = self.role.boot_line();
        let earlier_runs = self.server.log().await?.len();
        self.server.start().await?;
        let booted = async {
            loop {
                // In this order, so that the log of a server that has exited is whole.
                let exit_code = self.server.exit_code().await?;
                let log = self.server.log().await?;
                let log = log.get(earlier_runs..).unwrap_or_default();
                if let Some(code) = exit_code {
                    bail!("exited with {code}: {}", tail(log));
                }
                if log.contains(boot_line) {
                    return Ok(());
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        patiently(booted).await.with_context(|| format!("{} did not boot", self.name()))?;
        self.state = State::Up;
        Ok(())
    }

    async fn end(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.state == State::Up, "{} is not running", self.name());
        self.notice_crash().await?;
        ensure!(self.state == State::Up, "{} had died already", self.name());
        self.state = State::Down;
        self.server.signal(signal).await?;
        let exited = async {
            loop {
                if let Some(code) = self.server.exit_code().await? {
                    return Ok(code);
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let code =
            patiently(exited).await.with_context(|| format!("{} did not exit", self.name()))?;
        // A JVM reports the signal even after a clean stop.
        if let (Program::Ours, Signal::Terminate) = (&self.program, signal) {
            ensure!(code == 0, "{} stopped with exit code {code}", self.name());
        }
        Ok(())
    }

    async fn remove(&mut self) -> Result<()> {
        if matches!(self.state, State::Removed { .. }) {
            return Ok(());
        }
        self.notice_crash().await?;
        self.state = State::Removed { log: self.server.log().await? };
        patiently(self.server.remove()).await
    }

    async fn notice_crash(&mut self) -> Result<()> {
        if self.state == State::Up && self.server.exit_code().await?.is_some() {
            self.state = State::Down;
            self.crashed = true;
        }
        Ok(())
    }
}

async fn patiently<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let result = timeout(PATIENCE, step).await;
    result.with_context(|| format!("gave up after {PATIENCE:?}"))?
}

fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
