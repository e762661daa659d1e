//! Dead letters, and sending them again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use axum::{Extension, Form};
use serde::Deserialize;

use super::Shared;
use super::page::{Arrival, Failure, Listing, Outcome, Page, Pager, ROWS, after_change};
use super::sessions::Visitor;
use crate::cluster::{
    Cluster, ClusterError, DeadLetters, Destination, Group, Letters, Resend, text,
};
use crate::message::names::dead_letter_topic;

#[derive(Template)]
#[template(path = "dead_letter_groups.html")]
struct Groups<'a> {
    groups: &'a [&'a Group],
    pager: Pager<'a>,
}

pub async fn groups(State(site): Shared, Query(listing): Query<Listing>) -> Outcome {
    let survey = site.sampler.latest().await?.now;
    let mut groups: Vec<_> =
        survey.found.groups.iter().filter(|group| group.dead_letters > 0).collect();
    groups.sort_by_key(|group| Reverse(group.dead_letters));
    let (groups, pager) = listing.cut(&groups);
    Ok(Page::new("Dead letters", &Groups { groups, pager }, &survey.gaps)?.live(2))
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct List<'a> {
    group: &'a str,
    found: &'a DeadLetters,
    was_sent: bool,
}

pub async fn list(
    State(site): Shared,
    Path(group): Path<String>,
    Query(arrival): Query<Arrival>,
) -> Outcome {
    let found = site.cluster.dead_letters(&group, ROWS).await?;
    let page = List { group: &group, found: &found.found, was_sent: arrival.done };
    Page::new("Dead letters", &page, &found.gaps)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResendForm {
    /// Empty for all that wait.
    id: String,
    to: Destination,
}

impl ResendForm {
    async fn plan(&self, cluster: &Cluster, group: &str) -> Result<Resend, ClusterError> {
        let which = if self.id.is_empty() { Letters::Waiting } else { Letters::One(&self.id) };
        cluster.plan_resend(group, which, self.to).await
    }
}

#[derive(Template)]
#[template(path = "resend.html")]
struct Preview<'a> {
    plan: &'a Resend,
    id: &'a str,
    token: &'a str,
}

pub async fn preview(
    State(site): Shared,
    Extension(visitor): Extension<Visitor>,
    Path(group): Path<String>,
    Query(form): Query<ResendForm>,
) -> Outcome {
    let plan = form.plan(&site.cluster, &group).await?;
    Page::new(
        "Send again",
        &Preview { plan: &plan, id: &form.id, token: &visitor.token },
        &BTreeSet::new(),
    )
}

pub async fn resend(
    State(site): Shared,
    Path(group): Path<String>,
    Form(form): Form<ResendForm>,
) -> Result<Redirect, Failure> {
    let plan = form.plan(&site.cluster, &group).await?;
    tracing::info!("from the console: {}", plan.summary());
    let outcome = site.cluster.resend(&plan).await;
    site.sampler.note_change();
    after_change(&outcome?, "/dead-letters", &group)
}
