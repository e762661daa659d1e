//! Surveys the cluster in the background, and keeps a quarter of an hour for the charts.
//!
//! It rests ten times as long as a survey took, within bounds, so a large cluster is asked less often.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::chart::{HISTORY_MS, Series};
use super::page::Failure;
use crate::clock::EpochMillis;
use crate::cluster::{BrokerFigures, Cluster, Partial, Survey, WATCH};
use crate::tasks::Tasks;

const MIN_REST: Duration = Duration::from_secs(2);
const MAX_REST: Duration = Duration::from_secs(15);
/// After the last page, unless it samples unseen.
const ATTENTION: Duration = Duration::from_secs(1800);
const MAX_CHARTED_GROUPS: usize = 5000;

#[derive(Clone)]
pub struct Sample {
    pub now: Arc<Partial<Survey>>,
    /// The newest that is [`WATCH`] older, once there is one.
    pub earlier: Option<Arc<Partial<Survey>>>,
}

#[derive(Default)]
pub struct History {
    pub in_rate: Series,
    pub out_rate: Series,
    pub lag: Series,
    pub lag_of: HashMap<String, Series>,
}

impl History {
    fn note(&mut self, survey: &Survey) {
        let time = survey.taken_ms;
        let sum = |of: fn(&BrokerFigures) -> f64| -> f64 {
            survey.brokers.iter().filter_map(|broker| broker.figures.as_ref()).map(of).sum()
        };
        self.in_rate.push(time, sum(|figures| figures.in_rate));
        self.out_rate.push(time, sum(|figures| figures.out_rate));
        self.lag.push(time, survey.groups.iter().map(|group| group.lag as f64).sum());
        self.lag_of.retain(|_, series| series.last_time() > time - HISTORY_MS);
        for group in &survey.groups {
            if self.lag_of.len() < MAX_CHARTED_GROUPS || self.lag_of.contains_key(&group.name) {
                self.lag_of.entry(group.name.clone()).or_default().push(time, group.lag as f64);
            }
        }
    }
}

/// A sample or why there is none, and when the survey for it began.
type Latest = Option<(Instant, Result<Sample, String>)>;

pub struct Sampler {
    latest: watch::Sender<Latest>,
    pub history: Mutex<History>,
    samples_unseen: bool,
    seen_at: Mutex<Option<Instant>>,
    /// No page gets a sample from before this.
    changed_at: Mutex<Instant>,
    hurry: Notify,
}

impl Sampler {
    pub fn start(cluster: Arc<Cluster>, samples_unseen: bool, tasks: &mut Tasks) -> Arc<Self> {
        let sampler = Arc::new(Self {
            latest: watch::Sender::default(),
            history: Mutex::default(),
            samples_unseen,
            seen_at: Mutex::default(),
            changed_at: Mutex::new(Instant::now()),
            hurry: Notify::new(),
        });
        let running = Arc::clone(&sampler);
        tasks.spawn(|stop| async move {
            stop.run_until_cancelled(running.run(&cluster)).await;
            Ok(())
        });
        sampler
    }

    fn is_wanted(&self) -> bool {
        self.samples_unseen || self.seen_at.lock().is_some_and(|at| at.elapsed() < ATTENTION)
    }

    async fn run(&self, cluster: &Cluster) {
        let mut recent = VecDeque::<Arc<Partial<Survey>>>::new();
        loop {
            if !self.is_wanted() {
                recent.clear();
                self.hurry.notified().await;
            }
            let began = Instant::now();
            let sample = cluster.survey().await.map_err(|error| error.to_string()).map(|survey| {
                self.history.lock().note(&survey.found);
                let ripe_ms = survey.found.taken_ms - WATCH.as_millis() as EpochMillis;
                let is_ripe = |old: &&Arc<Partial<Survey>>| old.found.taken_ms <= ripe_ms;
                // The count is a bound too, for hurried samples and a clock that is set back.
                while recent.get(1).as_ref().is_some_and(is_ripe) || recent.len() > 16 {
                    recent.pop_front();
                }
                let sample = Sample {
                    now: Arc::new(survey),
                    earlier: recent.front().filter(is_ripe).cloned(),
                };
                recent.push_back(Arc::clone(&sample.now));
                sample
            });
            self.latest.send_replace(Some((began, sample)));
            let _ =
                timeout((10 * began.elapsed()).clamp(MIN_REST, MAX_REST), self.hurry.notified())
                    .await;
        }
    }

    /// Makes the next page wait for a new survey.
    pub fn note_change(&self) {
        *self.changed_at.lock() = Instant::now();
        self.hurry.notify_one();
    }

    pub fn note_visit(&self) {
        let was_resting = !self.is_wanted();
        *self.seen_at.lock() = Some(Instant::now());
        if was_resting {
            self.note_change();
        }
    }

    pub async fn latest(&self) -> Result<Sample, Failure> {
        self.note_visit();
        let (changed_at, mut samples) = (*self.changed_at.lock(), self.latest.subscribe());
        loop {
            if let Some((_, sample)) =
                samples.borrow_and_update().clone().filter(|(began, _)| *began >= changed_at)
            {
                return sample.map_err(|cause| Failure::new(StatusCode::BAD_GATEWAY, cause));
            }
            samples.changed().await.map_err(Failure::internal)?;
        }
    }
}
