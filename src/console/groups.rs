//! Groups, with their members and lag, and resetting their offsets.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use axum::{Extension, Form};
use serde::Deserialize;

use super::Shared;
use super::chart::{Chart, Series};
use super::page::{Arrival, Failure, Listing, Outcome, Page, Pager, after_change};
use super::sessions::Visitor;
use crate::cluster::{Cluster, Group, GroupQueue, Reset, text};

#[derive(Template)]
#[template(path = "groups.html")]
struct List<'a> {
    listing: &'a Listing,
    groups: &'a [&'a Group],
    pager: Pager<'a>,
}

pub async fn list(State(site): Shared, Query(listing): Query<Listing>) -> Outcome {
    let survey = site.sampler.latest().await?.now;
    let mut groups = Vec::from_iter(&survey.found.groups);
    groups.retain(|group| text::holds(&group.name, &listing.q));
    groups.sort_by_key(|group| Reverse(group.lag));
    let (groups, pager) = listing.cut(&groups);
    Ok(Page::new("Groups", &List { listing: &listing, groups, pager }, &survey.gaps)?.live(2))
}

#[derive(Template)]
#[template(path = "group.html")]
struct One<'a> {
    group: &'a Group,
    queues: &'a [GroupQueue],
    pager: Pager<'a>,
    chart: Chart,
    was_reset: bool,
}

pub async fn show(
    State(site): Shared,
    Path(name): Path<String>,
    Query(listing): Query<Listing>,
    Query(arrival): Query<Arrival>,
) -> Outcome {
    site.sampler.note_visit();
    let group = site.cluster.group_with_members(&name).await?;
    let (history, none) = (site.sampler.history.lock(), Series::default());
    let chart =
        Chart::new("Unread messages", &[("lag", history.lag_of.get(&name).unwrap_or(&none))]);
    let (queues, pager) = listing.cut(&group.found.queues);
    let page = One { group: &group.found, queues, pager, chart, was_reset: arrival.done };
    Ok(Page::new(&name, &page, &group.gaps)?.live(2))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResetForm {
    topic: String,
    /// A position, or `time` for the one in the next field.
    to: String,
    time: String,
}

impl ResetForm {
    async fn plan(&self, cluster: &Cluster, group: &str) -> Result<Reset, Failure> {
        let position = if self.to == "time" { &self.time } else { &self.to };
        let position = position.parse().map_err(Failure::bad_input)?;
        Ok(cluster.plan_reset(group, self.topic.trim(), position).await?)
    }
}

#[derive(Template)]
#[template(path = "reset.html")]
struct ResetPage<'a> {
    group: &'a Group,
    form: &'a ResetForm,
    plan: Option<Result<Reset, Failure>>,
    token: &'a str,
}

pub async fn preview_reset(
    State(site): Shared,
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Query(mut form): Query<ResetForm>,
) -> Outcome {
    let group = site.cluster.group(&name).await?.found;
    if form.topic.is_empty() {
        form.topic = group.topics().first().copied().unwrap_or_default().to_owned();
    }
    let plan = if form.to.is_empty() { None } else { Some(form.plan(&site.cluster, &name).await) };
    let page = ResetPage { group: &group, form: &form, plan, token: &visitor.token };
    Page::new("Reset offsets", &page, &BTreeSet::new())
}

pub async fn reset(
    State(site): Shared,
    Path(name): Path<String>,
    Form(form): Form<ResetForm>,
) -> Result<Redirect, Failure> {
    let plan = form.plan(&site.cluster, &name).await?;
    tracing::info!("from the console: {}", plan.summary());
    let outcome = site.cluster.reset(&plan).await;
    site.sampler.note_change();
    after_change(&outcome?, "/groups", &name)
}
