//! What all pages share: the frame around them, failures, and long lists.

use std::collections::BTreeSet;
use std::fmt::Display;

use askama::Template;
use askama::filters::urlencode_strict;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::sessions::Visitor;
use crate::cluster::{ClusterError, Gap, Partial, text};

pub const ROWS: usize = 50;

/// Path, name, and the outline of an icon.
const SECTIONS: [(&str, &str, &str); 7] = [
    ("/", "Overview", "M3 12h4l3-8 4 16 3-8h4"),
    ("/topics", "Topics", "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5"),
    (
        "/groups",
        "Groups",
        "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7zM2 20c0-4 3-6 7-6s7 2 7 6M16 4.5a3.5 3.5 0 0 1 0 6M19 15c2 1 3 2.5 3 5",
    ),
    ("/messages", "Messages", "M11 18a7 7 0 1 0 0-14 7 7 0 0 0 0 14zM16 16l5 5"),
    ("/delayed", "Delayed", "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM12 7v5l3 2"),
    ("/dead-letters", "Dead letters", "M3 5h18v14H3zM3 7l9 6 9-6"),
    ("/doctor", "Doctor", "M9 3h6v6h6v6h-6v6H9v-6H3V9h6z"),
];

/// The middle of a page. [`framed`] adds the rest on its way out.
#[derive(Clone)]
pub struct Page {
    title: String,
    content: String,
    gaps: BTreeSet<Gap>,
    /// Seconds after which the browser fetches its live parts again; 0 for never.
    refresh: u32,
}

pub type Outcome = Result<Page, Failure>;

impl Page {
    pub fn new(title: &str, content: &impl Template, gaps: &BTreeSet<Gap>) -> Outcome {
        let content = content.render().map_err(Failure::internal)?;
        Ok(Self { title: title.to_owned(), content, gaps: gaps.clone(), refresh: 0 })
    }

    pub fn live(self, refresh: u32) -> Self {
        Self { refresh, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    page: Page,
    section: &'a str,
    visitor: Option<&'a Visitor>,
    nameservers: &'a [String],
}

pub fn html(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(text) => (status, Html(text)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Passes on as it is what is not a [`Page`].
pub fn framed(
    mut response: Response,
    path: &str,
    visitor: Option<&Visitor>,
    nameservers: &[String],
) -> Response {
    let Some(page) = response.extensions_mut().remove::<Page>() else { return response };
    let section = SECTIONS.iter().rfind(|(start, ..)| path.starts_with(start));
    let section = section.map_or("", |(start, ..)| start);
    // Those who have not logged in learn nothing of the cluster.
    let nameservers = visitor.map_or(&[][..], |_| nameservers);
    html(response.status(), &Frame { page, section, visitor, nameservers })
}

#[derive(Template)]
#[template(path = "failure.html")]
pub struct Failure {
    status: StatusCode,
    cause: String,
}

impl Failure {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        let mut cause = text::plain(cause.to_string());
        if let Some(first) = cause.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        Self { status, cause }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    pub fn bad_input(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    fn title(&self) -> &'static str {
        match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::BAD_GATEWAY => "The cluster gave no answer",
            _ => "That did not work",
        }
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        let status = match error {
            ClusterError::NoSuchBroker(_)
            | ClusterError::NoSuchTopic(_)
            | ClusterError::NoSuchGroup(_)
            | ClusterError::NoSuchMessage(_) => StatusCode::NOT_FOUND,
            ClusterError::Name(_) | ClusterError::Unsuitable(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // A page that waits for its cluster comes back by itself.
        let refresh = if self.status == StatusCode::BAD_GATEWAY { 3 } else { 0 };
        match Page::new(self.title(), &self, &BTreeSet::new()) {
            Ok(page) => (self.status, page.live(refresh)).into_response(),
            Err(failure) => (failure.status, failure.cause).into_response(),
        }
    }
}

/// Leads to the page of `name` under `list` if every broker has made the change.
pub fn after_change(outcome: &Partial<()>, list: &str, name: &str) -> Result<Redirect, Failure> {
    if !outcome.gaps.is_empty() {
        let cause =
            format!("it was done only in part, so try again: {}", text::some_of(&outcome.gaps));
        return Err(Failure::new(StatusCode::CONFLICT, cause));
    }
    let Ok(name) = urlencode_strict(name);
    Ok(Redirect::to(&format!("{list}/{name}?done=true")))
}

/// The query of a page that [`after_change`] leads to.
#[derive(Deserialize)]
pub struct Arrival {
    #[serde(default)]
    pub done: bool,
}

/// The query of a long list.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub q: String,
    pub all: bool,
    page: usize,
}

#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager<'a> {
    listing: &'a Listing,
    /// From 0.
    page: usize,
    total: usize,
}

impl askama::filters::HtmlSafe for Pager<'_> {}

impl Pager<'_> {
    fn end(&self) -> usize {
        self.total.min((self.page + 1) * ROWS)
    }
}

impl Listing {
    /// The rows of the page that was asked for, or of the last.
    pub fn cut<'a, T>(&self, rows: &'a [T]) -> (&'a [T], Pager<'_>) {
        let page = self.page.min(rows.len().saturating_sub(1) / ROWS);
        (
            rows.chunks(ROWS).nth(page).unwrap_or_default(),
            Pager { listing: self, page, total: rows.len() },
        )
    }
}
