//! Finding and reading messages, and those that wait for their time.

use std::collections::BTreeSet;
use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

use super::page::{Failure, Outcome, Page, ROWS};
use super::{Shared, Site};
use crate::clock::EpochMillis;
use crate::cluster::{Body, Cluster, Delayed, Partial, Search, Stored, Trace, text};
use crate::message::LogOffset;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SearchForm {
    topic: String,
    /// A key or an id.
    q: String,
    since: String,
    until: String,
}

impl SearchForm {
    async fn find(&self, cluster: &Cluster) -> Result<Partial<Vec<Stored>>, Failure> {
        let time = |text: &str| {
            let given = Some(text.trim()).filter(|text| !text.is_empty());
            given.map(text::parse_time).transpose().map_err(Failure::bad_input)
        };
        let (since, until, topic) = (time(&self.since)?, time(&self.until)?, self.topic.trim());
        let search = Search { topic, since, until, limit: ROWS, ..Search::default() };
        let word = Some(self.q.trim()).filter(|word| !word.is_empty());
        let found = cluster.find(&Search { key: word, ..search }).await?;
        if word.is_some() && found.found.is_empty() {
            return Ok(cluster.find(&Search { id: word, ..search }).await?);
        }
        Ok(found)
    }
}

/// Where the next page ends. It repeats the last millisecond, which may hold more messages,
/// unless this page has nothing else.
fn older_than(page: &[Stored]) -> EpochMillis {
    let [newest, oldest] = [page.first(), page.last()].map(|end| end.map_or(0, |end| end.store_ms));
    oldest.min(newest.saturating_sub(1))
}

#[derive(Template)]
#[template(path = "messages.html")]
struct Found<'a> {
    form: &'a SearchForm,
    /// To suggest.
    topics: Vec<String>,
    found: Option<Result<Vec<Stored>, Failure>>,
}

pub async fn find(State(site): Shared, Query(form): Query<SearchForm>) -> Outcome {
    let (mut page, mut gaps) =
        (Found { form: &form, topics: Vec::new(), found: None }, BTreeSet::new());
    if form.topic.is_empty() {
        let topics = site.cluster.topics_like("", false).await?;
        page.topics = topics.found.into_iter().take(10 * ROWS).map(|topic| topic.name).collect();
        gaps = topics.gaps;
    } else {
        page.found = Some(form.find(&site.cluster).await.map(|found| {
            gaps = found.gaps;
            found.found
        }));
    }
    Page::new("Messages", &page, &gaps)
}

/// A body that keeps its place among those in memory.
struct HeldBody {
    body: Body,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for HeldBody {
    fn as_ref(&self) -> &[u8] {
        &self.body.bytes
    }
}

type Place = Path<(String, LogOffset)>;

async fn read(site: &Site, Path((broker, offset)): Place) -> Result<(Stored, HeldBody), Failure> {
    let _place = Arc::clone(&site.bodies).acquire_owned().await.map_err(Failure::internal)?;
    let (message, body) = site.cluster.message_at(&broker, offset).await?;
    Ok((message, HeldBody { body, _place }))
}

#[derive(Template)]
#[template(path = "message.html")]
struct One<'a> {
    message: &'a Stored,
    body: &'a Body,
    trace: Result<Trace, Failure>,
}

pub async fn show(State(site): Shared, place: Place) -> Outcome {
    let (message, held) = read(&site, place).await?;
    let mut all = Partial::from(());
    let trace =
        site.cluster.trace(&message).await.map(|trace| all.absorb(trace)).map_err(Failure::from);
    Page::new("Message", &One { message: &message, body: &held.body, trace }, &all.gaps)
}

pub async fn download(State(site): Shared, place: Place) -> Result<impl IntoResponse, Failure> {
    let (message, held) = read(&site, place).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename={}.bin", message.offset_id)),
    ];
    Ok((headers, Bytes::from_owner(held)))
}

#[derive(Template)]
#[template(path = "delayed.html")]
struct Waiting<'a> {
    delayed: &'a Delayed,
}

pub async fn delayed(State(site): Shared) -> Outcome {
    let delayed = site.cluster.delayed(ROWS).await?;
    Page::new("Delayed messages", &Waiting { delayed: &delayed.found }, &delayed.gaps)
}
