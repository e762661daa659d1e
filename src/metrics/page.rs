//! One scrape, as OpenMetrics text.
//!
//! Invariant: a metric has no two series with the same labels, and at most `max_series` of them
//! beside the one that takes in the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{Buckets, Histogram, OVERFLOW};

pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &dyn ToString); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// Every series gets the `common` labels.
pub fn render(
    common: &BTreeMap<String, String>,
    max_series: usize,
    fill: impl Fn(&mut Page<'_>) -> fmt::Result + Send + Sync + 'static,
) -> Result<String, fmt::Error> {
    let common = common.iter().map(|(name, value)| (name.clone().into(), value.clone().into()));
    let (mut registry, mut page) = (Registry::with_labels(common), String::new());
    registry.register_collector(Box::new(Filler { max_series, fill }));
    text::encode(&mut page, &registry).map(|()| page)
}

struct Filler<F> {
    max_series: usize,
    fill: F,
}

impl<F> fmt::Debug for Filler<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Filler").finish_non_exhaustive()
    }
}

impl<F: Fn(&mut Page<'_>) -> fmt::Result + Send + Sync + 'static> Collector for Filler<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        (self.fill)(&mut Page { encoder, max_series: self.max_series })
    }
}

pub struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    max_series: usize,
}

impl Page<'_> {
    /// `name` is without `_total`.
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.metric((name, help, MetricType::Counter), series, u64::add_assign, |out, count| {
            out.encode_counter::<NoLabelSet, _, u64>(count, None)
        })
    }

    /// Series that fall together are added up.
    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.metric((name, help, MetricType::Gauge), series, u64::add_assign, |out, value| {
            out.encode_gauge(value)
        })
    }

    /// A gauge without labels of its own.
    pub fn single(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.gauge(name, help, [(Labels::new(), value)])
    }

    /// A gauge where, of series that fall together, the greatest counts.
    pub fn age(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let keep_greater = |age: &mut u64, other: u64| *age = other.max(*age);
        self.metric((name, help, MetricType::Gauge), series, keep_greater, |out, age| {
            out.encode_gauge(age)
        })
    }

    pub fn histogram<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        buckets: &Buckets<N>,
        series: impl IntoIterator<Item = (Labels, Histogram<N>)>,
    ) -> fmt::Result {
        let kind = MetricType::Histogram;
        self.metric((name, help, kind), series, Histogram::add_assign, |out, histogram| {
            let (sum, counts) = histogram.shown(buckets);
            out.encode_histogram::<NoLabelSet>(sum, histogram.count(), &counts, None)
        })
    }

    fn metric<T: Default>(
        &mut self,
        (name, help, kind): (&str, &str, MetricType),
        series: impl IntoIterator<Item = (Labels, T)>,
        merge: impl Fn(&mut T, T),
        encode: impl Fn(&mut MetricEncoder<'_>, &T) -> fmt::Result,
    ) -> fmt::Result {
        // In order, so that the same series overflow at every scrape.
        let (mut kept, mut overflow) = (BTreeMap::<Labels, T>::new(), None);
        for (labels, value) in series {
            if labels.iter().any(|(_, value)| value == OVERFLOW) {
                merge(overflow.get_or_insert_default(), value);
                continue;
            }
            merge(kept.entry(labels).or_default(), value);
            if kept.len() > self.max_series
                && let Some((_, last)) = kept.pop_last()
            {
                merge(overflow.get_or_insert_default(), last);
            }
        }
        kept.extend(overflow.map(|rest| (labels([("otel_metric_overflow", &true)]), rest)));
        let mut out = self.encoder.encode_descriptor(name, help, None, kind)?;
        kept.iter().try_for_each(|(labels, value)| encode(&mut out.encode_family(labels)?, value))
    }
}
