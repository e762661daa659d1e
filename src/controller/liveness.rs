//! Which brokers this controller hears. Its caller owns clock and sockets.
//!
//! Invariant: silence counts against a broker only while we were able to listen. After our own
//! start, pause or rise to leader, a broker is in doubt until it has had time to be heard.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::registry::{MAX_GROUPS, MAX_MEMBERS};
use crate::protocol::controller::Heartbeat;
use crate::remoting::ConnectionId;

/// How often the caller must tell the time, if nothing else happens.
pub const TICK: Duration = Duration::from_millis(100);
/// A longer gap between two such calls means that we were not running.
const PAUSE: Duration = Duration::from_millis(250);
/// Java's default, and enough for a Java broker to find a controller that has just started.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// Past this many entries, only registered brokers get one.
const MAX_ENTRIES: usize = MAX_GROUPS * MAX_MEMBERS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// Neither to be elected nor to be deposed.
    InDoubt,
    Dead,
}

/// Epoch, end of log and priority: the greatest makes the best master.
pub type Standing = (i32, i64, Reverse<i32>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Line {
    /// No heartbeat has come yet, or its connection closed after it had fallen silent.
    None,
    Open(ConnectionId),
    Closed,
}

#[derive(Debug, Clone, Copy)]
struct Pulse {
    heard: Instant,
    timeout: Duration,
    line: Line,
    standing: Standing,
    /// Whether we have made it master since this connection began.
    is_crowned: bool,
}

impl Pulse {
    fn awaited(since: Instant) -> Self {
        let standing = Standing::default();
        Self {
            heard: since,
            timeout: DEFAULT_TIMEOUT,
            line: Line::None,
            standing,
            is_crowned: false,
        }
    }

    fn is_heard_within(&self, span: Duration, now: Instant) -> bool {
        matches!(self.line, Line::Open(_)) && now < self.heard + span
    }
}

#[derive(Debug)]
pub struct Liveness {
    groups: BTreeMap<String, BTreeMap<u64, Pulse>>,
    entries: usize,
    now: Instant,
    listening_since: Instant,
    /// When our last pause ended, and how long it was.
    pause: (Instant, Duration),
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        let pause = (now, Duration::ZERO);
        Self { groups: BTreeMap::new(), entries: 0, now, listening_since: now, pause }
    }

    /// Comes before every other call.
    pub fn advance(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(self.now);
        if gap > PAUSE {
            let (woke, length) = self.pause;
            let left = (woke + length.min(DEFAULT_TIMEOUT)).saturating_duration_since(self.now);
            self.pause = (now, gap.max(left));
        }
        self.now = self.now.max(now);
    }

    /// For a controller that may have been cut off until now.
    pub fn listen_afresh(&mut self) {
        self.listening_since = self.now;
    }

    /// Says whether the broker could not have been elected before.
    pub fn hear(
        &mut self,
        heartbeat: &Heartbeat<'_>,
        id: u64,
        connection: ConnectionId,
        is_registered: bool,
    ) -> bool {
        let last = self.pulse(heartbeat.name, id);
        if last.is_none() && !is_registered && self.entries >= MAX_ENTRIES {
            return false;
        }
        let is_news = self.standing(heartbeat.name, id).is_none();
        let timeout = heartbeat.timeout_millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        let line = match last.map(|last| last.line) {
            // A straggler on the old connection must not make that one's close count.
            Some(Line::Open(newer)) if newer > connection => newer,
            _ => connection,
        };
        let continues = |last: Pulse| [Line::None, Line::Open(line)].contains(&last.line);
        let pulse = Pulse {
            is_crowned: last.is_some_and(|last| last.is_crowned && continues(last)),
            heard: self.now,
            timeout: timeout.clamp(TICK, MAX_TIMEOUT),
            line: Line::Open(line),
            standing: (
                heartbeat.epoch.unwrap_or(-1),
                heartbeat.max_offset.unwrap_or(-1),
                Reverse(heartbeat.election_priority.unwrap_or(i32::MAX)),
            ),
        };
        self.put(heartbeat.name, id, pulse);
        is_news
    }

    /// A broker is being made master, perhaps before its first heartbeat has come.
    pub fn crown(&mut self, name: &str, id: u64) {
        let alive = self.pulse(name, id).filter(|_| self.life(name, id) == Life::Alive);
        self.put(name, id, Pulse { is_crowned: true, ..alive.unwrap_or(Pulse::awaited(self.now)) });
    }

    /// Whether the process that we hear is surely the one that was made master.
    pub fn is_crowned(&self, name: &str, id: u64) -> bool {
        self.standing(name, id).and(self.pulse(name, id)).is_some_and(|pulse| pulse.is_crowned)
    }

    pub fn disconnect(&mut self, connection: ConnectionId) {
        let pulses = self.groups.values_mut().flat_map(BTreeMap::values_mut);
        for pulse in pulses.filter(|pulse| pulse.line == Line::Open(connection)) {
            let was_alive = pulse.is_heard_within(pulse.timeout, self.now);
            pulse.line = if was_alive { Line::Closed } else { Line::None };
            pulse.is_crowned = false;
        }
    }

    /// Drops the brokers that are neither heard nor registered.
    pub fn prune(&mut self, is_registered: impl Fn(&str, u64) -> bool) {
        self.groups.retain(|name, pulses| {
            pulses.retain(|id, pulse| {
                self.now < pulse.heard + pulse.timeout || is_registered(name, *id)
            });
            !pulses.is_empty()
        });
        self.entries = self.groups.values().map(BTreeMap::len).sum();
    }

    pub fn life(&self, name: &str, id: u64) -> Life {
        match self.pulse(name, id) {
            Some(pulse) if pulse.is_heard_within(pulse.timeout, self.now) => Life::Alive,
            _ if self.now < self.deadline(name, id) => Life::InDoubt,
            _ => Life::Dead,
        }
    }

    /// From when a broker counts as dead, unless it is heard again.
    pub fn deadline(&self, name: &str, id: u64) -> Instant {
        let pulse = self.pulse(name, id).unwrap_or(Pulse::awaited(self.listening_since));
        // What came during a pause is still unread: a heartbeat, or a broker's next connection.
        let caught_up = self.pause.0 + self.pause.1.min(pulse.timeout);
        match pulse.line {
            Line::Closed => caught_up,
            _ => caught_up.max(pulse.heard.max(self.listening_since) + pulse.timeout),
        }
    }

    /// Only for a broker that was heard lately. One that fell silent together with its master
    /// is not dead yet, but electing it would leave the set with no live member.
    pub fn standing(&self, name: &str, id: u64) -> Option<Standing> {
        let pulse = self.pulse(name, id)?;
        pulse.is_heard_within(pulse.timeout / 2, self.now).then_some(pulse.standing)
    }

    /// The ids of a group whose heartbeats came over a connection that is still open.
    pub fn connected(&self, name: &str) -> impl Iterator<Item = u64> {
        let pulses = self.groups.get(name).into_iter().flatten();
        pulses.filter(|(_, pulse)| matches!(pulse.line, Line::Open(_))).map(|(id, _)| *id)
    }

    fn pulse(&self, name: &str, id: u64) -> Option<Pulse> {
        self.groups.get(name)?.get(&id).copied()
    }

    fn put(&mut self, name: &str, id: u64, pulse: Pulse) {
        let replaced = self.groups.entry(name.to_owned()).or_default().insert(id, pulse);
        self.entries += usize::from(replaced.is_none());
    }
}
