//! Line charts, drawn on the server as SVG.

use std::collections::VecDeque;

use askama::Template;

use crate::clock::EpochMillis;
use crate::cluster::text;

pub const HISTORY_MS: EpochMillis = 15 * 60_000;
const MIN_SPAN_MS: EpochMillis = 60_000;
const MAX_POINTS: usize = 512;
/// A longer silence breaks the line.
const MAX_STEP_MS: EpochMillis = 45_000;

#[derive(Debug, Default)]
pub struct Series(VecDeque<(EpochMillis, f64)>);

impl Series {
    pub fn push(&mut self, time: EpochMillis, value: f64) {
        self.0.retain(|(old, _)| (time - HISTORY_MS..time).contains(old));
        if self.0.len() == MAX_POINTS {
            self.0.pop_front();
        }
        self.0.push_back((time, value));
    }

    pub fn last_time(&self) -> EpochMillis {
        self.0.back().map_or(0, |(time, _)| *time)
    }

    pub fn last_value(&self) -> f64 {
        self.0.back().map_or(0.0, |(_, value)| *value)
    }
}

struct Line {
    /// Also its class in the style sheet.
    name: &'static str,
    value: f64,
    stroke: String,
    area: String,
}

/// Its coordinates run from 0 to 1000 across, and from 0 to 100 down.
#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    title: &'static str,
    lines: Vec<Line>,
    top: f64,
    times: [String; 3],
}

impl askama::filters::HtmlSafe for Chart {}

/// A round number from `value` up, whose half is round too.
fn round_top(value: f64) -> f64 {
    let unit = 10_f64.powf(value.max(1.0).log10().floor());
    [2.0, 4.0, 6.0, 10.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= value)
        .unwrap_or(value)
}

impl Chart {
    pub fn new(title: &'static str, all: &[(&'static str, &Series)]) -> Self {
        let points = || all.iter().flat_map(|(_, series)| &series.0);
        let end = points().map(|(time, _)| *time).max().unwrap_or_else(crate::clock::now_ms);
        let start = points().map(|(time, _)| *time).fold(end - MIN_SPAN_MS, i64::min);
        let top = round_top(points().map(|(_, value)| *value).fold(0.0, f64::max));
        let x = |time: EpochMillis| (time - start) as f64 * 1000.0 / (end - start) as f64;
        let draw = |(name, series): &(&'static str, &Series)| {
            let (mut stroke, mut area) = (String::new(), String::new());
            let points = Vec::from_iter(series.0.iter().copied());
            for run in points.chunk_by(|a, b| b.0 - a.0 <= MAX_STEP_MS) {
                let pair = |(time, value): &(_, f64)| {
                    format!(" {:.1},{:.1}", x(*time), 100.0 - 100.0 * value / top)
                };
                let pairs: String = run.iter().map(pair).collect();
                // The step of no length makes a lone point a dot.
                stroke += &format!("M{pairs}h0");
                area += &format!("M{pairs}V100H{:.1}Z", x(run[0].0));
            }
            Line { name, value: series.last_value(), stroke, area }
        };
        let times = [start, start.midpoint(end), end].map(|time| text::time_as(time, "%T"));
        Self { title, lines: all.iter().map(draw).collect(), top, times }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_bounded_by_age_and_by_count() {
        let mut series = Series::default();
        (0..2000).for_each(|time| series.push(time, 1.0));
        assert_eq!(series.0.len(), MAX_POINTS);
        series.push(1999 + HISTORY_MS, 2.0);
        assert_eq!(series.0, [(1999, 1.0), (1999 + HISTORY_MS, 2.0)]);
    }

    #[test]
    fn a_line_is_scaled_to_a_round_top_and_breaks_where_samples_are_missing() {
        let series = Series([(0, 0.0), (10_000, 300.0), (100_000, 100.0)].into());
        let chart = Chart::new("", &[("lag", &series)]);
        assert_eq!(chart.top, 400.0);
        assert_eq!(chart.lines[0].stroke, "M 0.0,100.0 100.0,25.0h0M 1000.0,75.0h0");
    }
}
