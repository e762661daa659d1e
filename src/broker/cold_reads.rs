//! Pulls that go to the disk. Each group has a budget of bytes for them, and so has the broker.
//!
//! A pull that finds a budget spent waits for the next round, and is then served whatever it finds.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::clock::{EpochMillis, now_ms};
use crate::config::{ColdReadConfig, Live, Settings};
use crate::message::names;
use crate::protocol::admin::ReadAhead;
use crate::protocol::{Frame, Refusal};
use crate::remoting::Answer;

const ROUND: Duration = Duration::from_secs(5);
const FORGET_AFTER_MS: i64 = 60_000;
const MAX_GROUPS: usize = 50_000;

#[derive(Debug, Serialize)]
struct Spent {
    #[serde(rename = "coldAcc")]
    bytes: u64,
    #[serde(rename = "createTimeMills")]
    first_ms: EpochMillis,
    #[serde(rename = "lastColdReadTimeMills")]
    last_ms: EpochMillis,
}

#[derive(Debug)]
struct State {
    round_ends: Instant,
    total_bytes: u64,
    spent: BTreeMap<String, Spent>,
    /// Those that an operator has set. As in Java, they last until the broker stops.
    budgets: BTreeMap<String, u64>,
}

#[derive(Debug)]
pub struct ColdReads {
    live: Live,
    state: Mutex<State>,
}

impl ColdReads {
    pub fn new(live: Live) -> Self {
        let (total_bytes, spent, budgets) = Default::default();
        let state = State { round_ends: Instant::now(), total_bytes, spent, budgets };
        Self { live, state: Mutex::new(state) }
    }

    fn this_round(&self) -> parking_lot::MutexGuard<'_, State> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if now >= state.round_ends {
            (state.round_ends, state.total_bytes) = (now + ROUND, 0);
            let oldest = now_ms() - FORGET_AFTER_MS;
            state.spent.retain(|_, spent| spent.last_ms > oldest);
            state.spent.values_mut().for_each(|spent| spent.bytes = 0);
        }
        state
    }

    fn blocked_until(&self, group: &str) -> Option<Instant> {
        let ColdReadConfig { enforced, group_bytes, total_bytes } = self.live.load().cold_reads;
        let state = (enforced && group != names::TOOLS_GROUP).then(|| self.this_round())?;
        let budget = state.budgets.get(group).copied().unwrap_or(group_bytes);
        let is_spent = state.spent.get(group).is_some_and(|spent| spent.bytes >= budget);
        (is_spent || state.total_bytes >= total_bytes).then_some(state.round_ends)
    }

    /// Ready when `group` may read. Cancel safe.
    pub async fn allowance(&self, group: &str) {
        if let Some(time) = self.blocked_until(group) {
            sleep_until(time).await;
        }
    }

    pub fn note(&self, group: &str, bytes: usize) {
        let (mut state, now) = (self.this_round(), now_ms());
        state.total_bytes += bytes as u64;
        if state.spent.len() < MAX_GROUPS || state.spent.contains_key(group) {
            let fresh = Spent { bytes: 0, first_ms: now, last_ms: now };
            let spent = state.spent.entry(group.to_owned()).or_insert(fresh);
            (spent.bytes, spent.last_ms) = (spent.bytes + bytes as u64, now);
        }
    }

    /// `properties` has a line `group=bytes` for each.
    pub fn set_budgets(&self, properties: &[u8]) -> Result<Answer, Refusal> {
        let lines = Settings::parse("the request", properties).map_err(Refusal::system)?;
        let mut state = self.state.lock();
        let mut budgets = state.budgets.clone();
        for (group, bytes) in lines.given() {
            names::check_group(group).map_err(Refusal::invalid)?;
            let problem = |_| Refusal::invalid(format!("{bytes:?} is not a number of bytes"));
            budgets.insert(group.to_owned(), bytes.parse().map_err(problem)?);
        }
        if budgets.len() > MAX_GROUPS {
            return Err(Refusal::system(format!("at most {MAX_GROUPS} groups can have a budget")));
        }
        state.budgets = budgets;
        Ok(Frame::success().into())
    }

    pub fn remove_budget(&self, group: &[u8]) -> Answer {
        self.state.lock().budgets.remove(&*String::from_utf8_lossy(group));
        Frame::success().into()
    }

    pub fn describe(&self) -> Result<Answer, Refusal> {
        let (state, config) = (self.this_round(), self.live.load().cold_reads);
        let description = json!({
            "cgColdReadThreshold": config.group_bytes,
            "configTable": state.budgets,
            "globalAcc": state.total_bytes,
            "globalColdReadThreshold": config.total_bytes,
            "runtimeTable": state.spent,
        });
        Ok(Frame::success().with_json(&description)?.into())
    }
}

/// The log is always read with the kernel's normal read-ahead.
pub fn set_read_ahead(request: ReadAhead) -> Result<Answer, Refusal> {
    match request.mode {
        Some(0) => {
            Ok(Frame::success().with_remark("set commitlog readahead mode success, mode: 0").into())
        }
        Some(1) => Err(Refusal::unsupported("turning read-ahead off is")),
        _ => Err(Refusal::invalid("the read-ahead mode must be 0 or 1")),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::Tuning;

    #[test]
    fn a_spent_budget_blocks_only_its_own_group_until_the_total_is_spent_too() {
        let text =
            b"coldDataFlowControlEnable=true\ncgColdReadThreshold=10\nglobalColdReadThreshold=99";
        let tuning = Tuning::read(&mut Settings::parse("test", text).unwrap()).unwrap();
        let reads = ColdReads::new(Arc::new(Arc::new(tuning).into()));
        reads.state.lock().round_ends += 1000 * ROUND;
        let blocked =
            || ["plain", "rich", "idle"].map(|group| reads.blocked_until(group).is_some());
        reads.set_budgets(b"rich=1000").unwrap();
        reads.note("plain", 10);
        reads.note("rich", 10);
        assert_eq!(blocked(), [true, false, false]);
        reads.note("rich", 79);
        assert_eq!(blocked(), [true; 3]);
        reads.state.lock().round_ends = Instant::now();
        assert_eq!(blocked(), [false; 3]);
    }
}
