//! The broker's figures, under Java's keys and in Java's forms, which tools parse.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::off_the_workers;
use crate::broker::delay::Cursors;
use crate::broker::deliveries::Tally;
use crate::broker::rates::{Period, Rates, Sums, Totals};
use crate::broker::timer::Board;
use crate::broker::timings::{BOUNDS_MS, Buckets, percentile_ms};
use crate::clock::{EpochMillis, now_ms};
use crate::disk::Table;
use crate::message::names::{SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::protocol::inspection::{GetStats, Stats, StatsData};
use crate::protocol::routing::KeyValues;
use crate::protocol::{Frame, Refusal, VERSION};
use crate::remoting::Answer;
use crate::store::{Reach, Spaces, Store};

/// Java's buckets for the time of a send, each with the bound that it ends before.
const SEND_BUCKETS: [(&str, u64); 13] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1000),
    ("1~2s", 2000),
    ("2~3s", 3000),
    ("3~4s", 4000),
    ("4~5s", 5000),
    ("5~10s", 10_000),
    ("10s~", u64::MAX),
];

pub struct Status {
    pub store: Arc<Store>,
    pub rates: Arc<Rates>,
    pub delay_cursors: Arc<Table<Cursors>>,
    pub timers: Arc<Board>,
    pub cluster: String,
    pub log_directories: Vec<PathBuf>,
    pub started_ms: EpochMillis,
}

#[derive(Default)]
struct Figures(BTreeMap<String, String>);

impl Figures {
    fn put(&mut self, key: impl Into<String>, value: impl Display) {
        self.0.insert(key.into(), value.to_string());
    }
}

impl Status {
    pub fn runtime_info(self: &Arc<Self>) -> Answer {
        off_the_workers(self, |this| {
            let mut figures = Figures::default();
            this.of_the_process(&mut figures);
            this.of_traffic(&mut figures);
            this.of_send_times(&mut figures);
            this.of_the_store(&mut figures)?;
            this.of_parked_messages(&mut figures);
            Frame::success().with_json(&KeyValues { table: figures.0 })
        })
    }

    fn of_the_process(&self, figures: &mut Figures) {
        let seconds = (now_ms() - self.started_ms).max(0) / 1000;
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        figures.put("bootTimestamp", self.started_ms);
        figures.put(
            "runtime",
            format_args!(
                "[ {days} days, {hours} hours, {minutes} minutes, {} seconds ]",
                seconds % 60
            ),
        );
        figures.put("brokerActive", true);
        // Java 5.5 has dropped the number, but the exporter needs it.
        figures.put("brokerVersion", VERSION);
        figures.put("brokerVersionDesc", "V5_5_1");
        figures.put("boostermqVersion", env!("CARGO_PKG_VERSION"));
        // Nothing here waits for a thread, for a buffer or for dispatch, but tools need the keys.
        for pool in ["send", "pull", "litePull", "query", "ack"] {
            for measure in ["Size", "Capacity", "HeadWaitTimeMills"] {
                figures.put(format!("{pool}ThreadPoolQueue{measure}"), 0);
            }
        }
        for key in [
            "EndTransactionQueueSize",
            "EndTransactionThreadPoolQueueCapacity",
            "dispatchBehindBytes",
            "dispatchMaxBuffer",
            "pageCacheLockTimeMills",
            "startAcceptSendRequestTimeStamp",
        ] {
            figures.put(key, 0);
        }
        figures.put("remainTransientStoreBufferNumbs", i32::MAX);
    }

    fn of_traffic(&self, figures: &mut Figures) {
        let (now, [yesterday, today]) = (self.rates.totals().sums, self.rates.mornings());
        for (when, sums) in
            [("YesterdayMorning", yesterday), ("TodayMorning", today), ("TodayNow", now)]
        {
            figures.put(format!("msgPutTotal{when}"), sums.stored_for_users);
            figures.put(format!("msgGetTotal{when}"), sums.sent_for_users);
        }
        let Tally { messages, bytes, .. } = now.stored;
        figures.put("putMessageTimesTotal", messages);
        figures.put("putMessageSizeTotal", bytes);
        figures.put("putMessageAverageSize", decimal(bytes as f64 / messages.max(1) as f64));

        let spans = [10, 60, 600].map(|seconds| self.rates.sums_over(seconds));
        let mut put_rates = |key: &str, total: fn(&Sums) -> u64| {
            figures.put(key, spans.each_ref().map(|span| decimal(span.rate_of(total))).join(" "));
        };
        put_rates("putTps", |sums| sums.stored.messages);
        put_rates("getFoundTps", |sums| sums.sent.times);
        put_rates("getMissTps", |sums| sums.empty_pulls);
        put_rates("getTotalTps", |sums| sums.sent.times + sums.empty_pulls);
        put_rates("getTransferredTps", |sums| sums.sent.messages);
        // The spelling of 4.x tools.
        put_rates("getTransferedTps", |sums| sums.sent.messages);
    }

    fn of_send_times(&self, figures: &mut Figures) {
        let (timings, minute) = (&self.rates.timings, self.rates.sums_over(60));
        figures.put("putMessageFailedTimes", timings.failed_sends.load(Relaxed));
        figures.put("putMessageEntireTimeMax", timings.longest_send_ms.load(Relaxed));
        figures.put("getMessageEntireTimeMax", timings.longest_disk_read_ms.load(Relaxed));
        let buckets: Buckets =
            std::array::from_fn(|at| minute.last.send_times[at] - minute.first.send_times[at]);
        figures.put("putLatency99", format_args!("{:.2}", percentile_ms(&buckets, 0.99)));
        figures.put("putLatency999", format_args!("{:.2}", percentile_ms(&buckets, 0.999)));
        let mut ours = BOUNDS_MS.into_iter().zip(buckets).peekable();
        let counts = SEND_BUCKETS.map(|(name, end)| {
            let within = std::iter::from_fn(|| ours.next_if(|(bound, _)| *bound <= end));
            format!("[{name}]:{} ", within.map(|(_, count)| count).sum::<u64>())
        });
        figures.put("putMessageDistributeTime", counts.concat());
    }

    fn of_the_store(&self, figures: &mut Figures) -> Result<(), Refusal> {
        let (start, end) = (self.store.log_start(), self.store.log_end());
        figures.put("commitLogMinOffset", start);
        figures.put("commitLogMaxOffset", end);
        figures.put("remainHowManyDataToFlush", in_units(end.saturating_sub(self.store.durable())));
        let first = self.store.reader(Reach::Disk).record_at(start).unwrap_or_default();
        figures.put(
            "earliestMessageTimeStamp",
            first.records().next().map_or(-1, |first| first.store_ms),
        );

        let Spaces { log, root } = self.store.space().map_err(Refusal::system)?;
        // Java rounds up to whole percents, as `df` does.
        let [log_ratio, root_ratio] =
            [log, root].map(|space| decimal((space.used_ratio() * 100.0).ceil() / 100.0));
        if let [only] = &self.log_directories[..] {
            figures.put(format!("commitLogDiskRatio_{}", only.display()), &log_ratio);
        }
        figures.put("commitLogDiskRatio", log_ratio);
        figures.put("consumeQueueDiskRatio", root_ratio);
        let [total, free] = [log.used + log.available, log.available].map(in_units);
        figures.put("commitLogDirCapacity", format_args!("Total : {total}, Free : {free}."));
        Ok(())
    }

    fn of_parked_messages(&self, figures: &mut Figures) {
        for (level, cursor) in &self.delay_cursors.read().offset_table {
            let end = self.store.bounds(SCHEDULE_TOPIC, level.saturating_sub(1)).end;
            figures.put(format!("scheduleMessageOffset_{level}"), format_args!("{cursor},{end}"));
        }
        let (timers, recent) = (self.timers.status(), self.rates.sums_over(10));
        let unfiled = self.store.bounds(TIMER_TOPIC, 0).end.saturating_sub(timers.next_record);
        let behind_ms = if timers.waiting == 0 { 0 } else { now_ms() - timers.first_unfired };
        figures.put("timerReadBehind", behind_ms.max(0) / 1000);
        figures.put("timerOffsetBehind", unfiled);
        figures.put("timerCongestNum", timers.waiting);
        figures.put("timerEnqueueTps", decimal(recent.rate_of(|sums| sums.timers_stored)));
        figures.put("timerDequeueTps", decimal(recent.rate_of(|sums| sums.timers_fired)));
    }

    pub fn stats(&self, GetStats { name, key }: GetStats<'_>) -> Result<Answer, Refusal> {
        let tally = |totals: &Totals| {
            let delivered = totals.delivered.get(key);
            match name {
                "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => totals.stored.get(key).copied(),
                "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => delivered.map(|delivered| delivered.sent),
                "SNDBCK_PUT_NUMS" => {
                    delivered.map(|delivered| Tally::singles(delivered.sent_back, 0))
                }
                "BROKER_PUT_NUMS" if key == self.cluster => Some(totals.sums.stored),
                "BROKER_GET_NUMS" if key == self.cluster => Some(totals.sums.sent),
                _ => None,
            }
            .filter(|tally| tally.messages > 0)
        };
        let over = |period| {
            let span = self.rates.over(period);
            let gained =
                tally(&span.last).unwrap_or_default().since(tally(&span.first).unwrap_or_default());
            let sum = if name.ends_with("_SIZE") { gained.bytes } else { gained.messages };
            Stats {
                average: sum as f64 / gained.times.max(1) as f64,
                sum,
                per_second: span.per_second(sum),
            }
        };
        // Tools take this code for "no traffic yet".
        tally(&self.rates.over(Period::Minute).last)
            .ok_or_else(|| Refusal::system(format!("The stats <{name}> <{key}> not exist")))?;
        let [stats_minute, stats_hour, stats_day] =
            [Period::Minute, Period::Hour, Period::Day].map(over);
        Ok(Frame::success().with_json(&StatsData { stats_day, stats_hour, stats_minute })?.into())
    }
}

/// With a point, even when it is whole.
fn decimal(number: f64) -> String {
    format!("{number:?}")
}

fn in_units(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            let prefix = char::from(b"KMGTPE"[power as usize - 1]);
            format!("{:.1} {prefix}iB", bytes as f64 / 1024_f64.powi(power.cast_signed()))
        }
    }
}
