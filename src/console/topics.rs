//! Topics and their queues.

use askama::Template;
use axum::extract::{Path, Query, State};

use super::Shared;
use super::page::{Listing, Outcome, Page, Pager};
use crate::cluster::{Topic, TopicDetail, TopicQueue, Traffic, text};

#[derive(Template)]
#[template(path = "topics.html")]
struct List<'a> {
    listing: &'a Listing,
    rows: Vec<(&'a Topic, Traffic)>,
    pager: Pager<'a>,
}

pub async fn list(State(site): Shared, Query(listing): Query<Listing>) -> Outcome {
    let topics = site.cluster.topics_like(&listing.q, listing.all).await?;
    let (shown, pager) = listing.cut(&topics.found);
    let mut traffic = site.cluster.traffic(shown).await?;
    traffic.gaps.extend(topics.gaps.iter().cloned());
    let rows = shown.iter().zip(traffic.found).collect();
    Page::new("Topics", &List { listing: &listing, rows, pager }, &traffic.gaps)
}

#[derive(Template)]
#[template(path = "topic.html")]
struct One<'a> {
    topic: &'a TopicDetail,
    queues: &'a [TopicQueue],
    fullest: u64,
    pager: Pager<'a>,
}

pub async fn show(
    State(site): Shared,
    Path(name): Path<String>,
    Query(listing): Query<Listing>,
) -> Outcome {
    let topic = site.cluster.topic(&name).await?;
    let fullest = topic.found.queues.iter().map(TopicQueue::messages).fold(1, u64::max);
    let (queues, pager) = listing.cut(&topic.found.queues);
    Ok(Page::new(&name, &One { topic: &topic.found, queues, fullest, pager }, &topic.gaps)?.live(3))
}
