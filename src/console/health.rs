//! The front page, and the doctor's.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::State;

use super::Shared;
use super::chart::Chart;
use super::page::{Outcome, Page};
use crate::cluster::{Finding, Group, Survey, WATCH, text};

const GROUPS_SHOWN: usize = 5;
const FINDINGS_OF_A_KIND: usize = 20;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    survey: &'a Survey,
    rates: Chart,
    lag: Chart,
    answering: usize,
    consumers: u64,
    total_lag: u64,
    dead_letters: u64,
    furthest_behind: Vec<&'a Group>,
}

pub async fn overview(State(site): Shared) -> Outcome {
    let sample = site.sampler.latest().await?;
    let (survey, history) = (&sample.now.found, site.sampler.history.lock());
    let sum = |of: fn(&Group) -> u64| survey.groups.iter().map(of).fold(0, u64::saturating_add);
    let mut furthest_behind: Vec<_> = survey.groups.iter().filter(|group| group.lag > 0).collect();
    furthest_behind.sort_by_key(|group| Reverse(group.lag));
    furthest_behind.truncate(GROUPS_SHOWN);
    let overview = Overview {
        survey,
        rates: Chart::new(
            "Messages a second",
            &[("in", &history.in_rate), ("out", &history.out_rate)],
        ),
        lag: Chart::new("Lag of all groups", &[("lag", &history.lag)]),
        answering: survey.brokers.iter().filter(|broker| broker.figures.is_some()).count(),
        consumers: sum(|group| group.members.len() as u64),
        total_lag: sum(|group| group.lag),
        dead_letters: sum(|group| group.dead_letters),
        furthest_behind,
    };
    Ok(Page::new("Overview", &overview, &sample.now.gaps)?.live(2))
}

#[derive(Template)]
#[template(path = "doctor.html")]
struct Doctor<'a> {
    survey: &'a Survey,
    kinds: Vec<&'a [Finding]>,
    is_watching: bool,
}

pub async fn doctor(State(site): Shared) -> Outcome {
    let sample = site.sampler.latest().await?;
    let survey = &sample.now.found;
    let none = Survey::default();
    let earlier = sample.earlier.as_ref().map_or(&none, |earlier| &earlier.found);
    let report = site.cluster.diagnose(earlier, &sample.now).await;
    let is_watching = sample.earlier.is_none() && survey.has_backlog();
    let kinds = report.found.chunk_by(|a, b| a.trouble == b.trouble).collect();
    let page = Page::new("Doctor", &Doctor { survey, kinds, is_watching }, &report.gaps)?;
    Ok(page.live(if is_watching { 3 } else { 0 }))
}
