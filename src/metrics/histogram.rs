//! A histogram that is a plain value, so that a batch can fill its own and add it in one step.

use std::ops::AddAssign;

/// Upper bounds, rising, in the unit that is recorded.
#[derive(Debug)]
pub struct Buckets<const N: usize> {
    pub bounds: [u64; N],
    /// How many recorded units make one of the unit that is shown.
    pub per_unit: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Histogram<const N: usize> {
    within: [u64; N],
    count: u64,
    sum: u64,
}

impl<const N: usize> Histogram<N> {
    pub fn record(&mut self, buckets: &Buckets<N>, value: u64, times: u64) {
        if let Some(bucket) = buckets.bounds.iter().position(|bound| value <= *bound) {
            self.within[bucket] += times;
        }
        self.count += times;
        self.sum = self.sum.saturating_add(value.saturating_mul(times));
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The sum, and each bound with the count of its own bucket, in the unit that is shown.
    pub(super) fn shown(&self, buckets: &Buckets<N>) -> (f64, Vec<(f64, u64)>) {
        let scale = |value: u64| value as f64 / buckets.per_unit as f64;
        let beyond = (f64::INFINITY, self.count - self.within.iter().sum::<u64>());
        let within = buckets.bounds.into_iter().map(scale).zip(self.within);
        (scale(self.sum), within.chain([beyond]).collect())
    }
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self { within: [0; N], count: 0, sum: 0 }
    }
}

impl<const N: usize> AddAssign for Histogram<N> {
    fn add_assign(&mut self, more: Self) {
        self.within.iter_mut().zip(more.within).for_each(|(count, more)| *count += more);
        self.count += more.count;
        self.sum = self.sum.saturating_add(more.sum);
    }
}
