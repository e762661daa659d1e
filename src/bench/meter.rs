//! Counting and timing, and what the broker's process spends meanwhile.

use std::cell::RefCell;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use hdrhistogram::Histogram;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde::Serialize;

use super::plan::BenchError;
use crate::clock;

#[derive(Debug)]
pub struct Meter {
    /// Bodies carry their intended send time, or their due time, as nanoseconds since this.
    pub epoch: Instant,
    /// The wall time at `epoch`, since the Unix epoch.
    pub epoch_on_wall: Duration,
    pid: Option<i32>,
    window: RefCell<Window>,
}

#[derive(Debug)]
struct Window {
    started: Instant,
    cpu_before: Duration,
    messages: u64,
    errors: u64,
    first_error: Option<String>,
    latency_ns: Histogram<u64>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub messages: u64,
    pub seconds: f64,
    pub per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    pub errors: u64,
    pub first_error: Option<String>,
    pub cpu_us_per_message: Option<f64>,
    /// Anonymous memory and page tables: all but the page cache.
    pub memory_mib: Option<f64>,
}

impl Window {
    fn new(cpu_before: Duration) -> Self {
        let latency_ns =
            Histogram::new_with_max(3_600_000_000_000, 3).expect("these bounds are valid");
        Self {
            started: Instant::now(),
            cpu_before,
            messages: 0,
            errors: 0,
            first_error: None,
            latency_ns,
        }
    }
}

impl Meter {
    pub fn new(pid: Option<i32>) -> Self {
        Self {
            epoch: Instant::now(),
            epoch_on_wall: clock::since_epoch(),
            pid,
            window: RefCell::new(Window::new(Duration::ZERO)),
        }
    }

    /// Forgets all so far.
    pub fn start(&self) -> Result<(), BenchError> {
        self.window.replace(Window::new(self.inspect(cpu_time)?.unwrap_or_default()));
        Ok(())
    }

    pub fn has_counted(&self) -> bool {
        let window = self.window.borrow();
        window.messages + window.errors > 0
    }

    pub fn count(&self, messages: u64, latency: Duration) {
        let mut window = self.window.borrow_mut();
        window.messages += messages;
        window.latency_ns.saturating_record_n(latency.as_nanos() as u64, messages);
    }

    /// For messages whose latency is not the one in question.
    pub fn count_untimed(&self, messages: u64) {
        self.window.borrow_mut().messages += messages;
    }

    pub fn count_error(&self, describe: impl FnOnce() -> String) {
        let mut window = self.window.borrow_mut();
        window.errors += 1;
        window.first_error.get_or_insert_with(describe);
    }

    fn inspect<T>(&self, measure: fn(i32) -> io::Result<T>) -> Result<Option<T>, BenchError> {
        self.pid
            .map(|pid| measure(pid).map_err(|error| BenchError::Process(pid, error)))
            .transpose()
    }

    pub fn report(&self) -> Result<Report, BenchError> {
        let window = self.window.borrow();
        let (seconds, messages) = (window.started.elapsed().as_secs_f64(), window.messages);
        let micros = |quantile| window.latency_ns.value_at_quantile(quantile) as f64 / 1e3;
        let cpu = self.inspect(cpu_time)?.filter(|_| messages > 0);
        Ok(Report {
            messages,
            seconds,
            per_second: messages as f64 / seconds,
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            p999_us: micros(0.999),
            max_us: micros(1.0),
            errors: window.errors,
            first_error: window.first_error.clone(),
            cpu_us_per_message: cpu.map(|cpu| {
                cpu.saturating_sub(window.cpu_before).as_secs_f64() * 1e6 / messages as f64
            }),
            memory_mib: self.inspect(memory_mib)?,
        })
    }
}

fn cpu_time(pid: i32) -> io::Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid))?.now()?.into())
}

fn memory_mib(pid: i32) -> io::Result<f64> {
    let kib = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["RssAnon:" | "VmPTE:", amount, _] => amount.parse::<f64>().ok(),
        _ => None,
    };
    Ok(fs::read_to_string(format!("/proc/{pid}/status"))?.lines().filter_map(kib).sum::<f64>()
        / 1024.0)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, seconds, per_second, p50_us, p99_us, p999_us, max_us, .. } = self;
        writeln!(out, "rate     {per_second:.0} messages/s ({messages} in {seconds:.1} s)")?;
        writeln!(
            out,
            "latency  p50 {p50_us:.0} µs, p99 {p99_us:.0} µs, p99.9 {p999_us:.0} µs, max {max_us:.0} µs"
        )?;
        if let (Some(cpu), Some(memory)) = (self.cpu_us_per_message, self.memory_mib) {
            writeln!(
                out,
                "server   {cpu:.2} µs of CPU a message, {memory:.0} MiB outside the page cache"
            )?;
        }
        write!(out, "errors   {}", self.errors)?;
        self.first_error.as_ref().map_or(Ok(()), |error| write!(out, " (the first: {error})"))
    }
}
