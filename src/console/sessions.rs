//! Logging in and out, and the token that a visitor's forms carry.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::Shared;
use super::guard::{LOGIN_PATH, text_of};
use super::page::{Failure, html};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
/// A further login ends the oldest.
const MAX_SESSIONS: usize = 256;
/// Attempts take turns, so this bounds how fast anybody can guess.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

#[derive(Clone, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Clone)]
pub struct Visitor {
    /// `None` where there is no login.
    pub user: Option<String>,
    pub token: String,
}

struct Session {
    cookie: String,
    visitor: Visitor,
    began: Instant,
}

pub struct Sessions {
    login: Option<Login>,
    anybody: Visitor,
    /// Browsers share a host's cookies among its ports.
    cookie_name: String,
    open: Mutex<VecDeque<Session>>,
    attempts: tokio::sync::Mutex<()>,
}

/// In a time that tells nothing of either, not even the length.
pub fn is_same(given: &str, secret: &str) -> bool {
    Sha1::digest(given)[..].ct_eq(&Sha1::digest(secret)[..]).into()
}

fn new_secret() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl Sessions {
    pub fn new(login: Option<Login>, port: u16) -> io::Result<Self> {
        Ok(Self {
            login,
            anybody: Visitor { user: None, token: new_secret()? },
            cookie_name: format!("boostermq-{port}"),
            open: Mutex::default(),
            attempts: tokio::sync::Mutex::default(),
        })
    }

    pub fn needs_login(&self) -> bool {
        self.login.is_some()
    }

    fn cookie<'a>(&self, headers: &'a HeaderMap) -> &'a str {
        let mut pairs =
            text_of(headers, header::COOKIE).split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| name.trim() == self.cookie_name).map_or("", |(_, value)| value)
    }

    /// `None` if they have yet to log in.
    pub fn visitor(&self, headers: &HeaderMap) -> Option<Visitor> {
        if !self.needs_login() {
            return Some(self.anybody.clone());
        }
        let (cookie, mut open) = (self.cookie(headers), self.open.lock());
        open.retain(|session| session.began.elapsed() < SESSION_LIFE);
        open.iter()
            .find(|session| is_same(cookie, &session.cookie))
            .map(|session| session.visitor.clone())
    }

    /// Gives the value of the new cookie.
    fn begin(&self, user: String) -> io::Result<String> {
        let (cookie, visitor) = (new_secret()?, Visitor { user: Some(user), token: new_secret()? });
        let mut open = self.open.lock();
        open.truncate(MAX_SESSIONS - 1);
        open.push_front(Session { cookie: cookie.clone(), visitor, began: Instant::now() });
        Ok(cookie)
    }
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage {
    has_failed: bool,
}

pub async fn form(State(site): Shared) -> Response {
    match site.sessions.needs_login() {
        true => html(StatusCode::OK, &LoginPage { has_failed: false }),
        false => Redirect::to("/").into_response(),
    }
}

pub async fn log_in(
    State(site): Shared,
    headers: HeaderMap,
    Form(given): Form<Login>,
) -> Result<Response, Failure> {
    let sessions = &site.sessions;
    let _turn = sessions.attempts.lock().await;
    let is_right = |login: &Login| {
        is_same(&given.user, &login.user) & is_same(&given.password, &login.password)
    };
    if !sessions.login.as_ref().is_some_and(is_right) {
        tracing::warn!("a login to the console has failed");
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        return Ok(html(StatusCode::FORBIDDEN, &LoginPage { has_failed: true }));
    }
    let value = sessions.begin(given.user).map_err(Failure::internal)?;
    let secure =
        if text_of(&headers, header::ORIGIN).starts_with("https:") { "; Secure" } else { "" };
    let cookie =
        format!("{}={value}; Path=/; HttpOnly; SameSite=Strict{secure}", sessions.cookie_name);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

pub async fn log_out(State(site): Shared, headers: HeaderMap) -> Redirect {
    let cookie = site.sessions.cookie(&headers);
    site.sessions.open.lock().retain(|session| !is_same(cookie, &session.cookie));
    Redirect::to(LOGIN_PATH)
}
