//! What metrics are made of: counts by name, histograms, the page that shows them, and its port.
//!
//! Each part keeps its own counts as plain numbers, and adds to them once a batch. Labels and
//! gauges exist only during a scrape.

mod family;
mod histogram;
mod http;
mod page;

pub use family::{Family, OVERFLOW};
pub use histogram::{Buckets, Histogram};
pub use http::{Observed, Port, serve_http};
pub use page::{Labels, Page, labels, render};
