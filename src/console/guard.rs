//! What every request must pass, and what every response carries.
//!
//! The Host check stops a site that points its own name at us. A change needs both our Origin and
//! the token from one of our forms. The policy lets no script run but ours.

use std::net::IpAddr;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::sessions::{Visitor, is_same};
use super::{Shared, Site, page};

pub const LOGIN_PATH: &str = "/login";
const MAX_FORM_BYTES: usize = 16 << 10;

const PROTECTIONS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With no referrer at all, browsers would also withhold the Origin of our own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

type Refused = (StatusCode, &'static str);

pub fn text_of(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn check_host(site: &Site, headers: &HeaderMap) -> Result<(), Refused> {
    let authority = text_of(headers, header::HOST).parse::<Authority>();
    let name = authority.as_ref().map_or("", Authority::host);
    let is_own_address = |ip: IpAddr| ip.is_loopback() || site.sessions.needs_login();
    let is_own = name.trim_matches(['[', ']']).parse().is_ok_and(is_own_address)
        || name.eq_ignore_ascii_case("localhost")
        || site.host_names.iter().any(|own| own.eq_ignore_ascii_case(name));
    let advice = "The console does not answer to this host name. Use its address, or add the name with --host.\n";
    is_own.then_some(()).ok_or((StatusCode::FORBIDDEN, advice))
}

fn check_origin(headers: &HeaderMap, is_change: bool) -> Result<(), Refused> {
    let is_ours = match text_of(headers, header::ORIGIN).split_once("://") {
        // Behind a proxy that ends TLS, the scheme is not the one that we speak.
        Some(("http" | "https", host)) => host.eq_ignore_ascii_case(text_of(headers, header::HOST)),
        _ => !is_change && !headers.contains_key(header::ORIGIN),
    };
    // Another site may link to a page, but not have the browser fetch one behind its user's back.
    let fetch = |name| text_of(headers, HeaderName::from_static(name));
    let is_embedded =
        fetch("sec-fetch-site").ends_with("-site") && fetch("sec-fetch-dest") != "document";
    let advice = "This request does not come from the console's own pages. A proxy must pass on Host and Origin.\n";
    (is_ours && !is_embedded).then_some(()).ok_or((StatusCode::FORBIDDEN, advice))
}

/// Reads the form, checks its token unless `visitor` has none yet, and puts it back.
async fn check_form(request: Request, visitor: Option<&Visitor>) -> Result<Request, Refused> {
    #[derive(Deserialize)]
    struct Signed {
        token: String,
    }
    let (head, body) = request.into_parts();
    let form = to_bytes(body, MAX_FORM_BYTES).await;
    let form =
        form.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "A form may have 16 KiB at most.\n"))?;
    let signed = serde_urlencoded::from_bytes::<Signed>(&form);
    if visitor.is_some_and(|visitor| !signed.is_ok_and(|form| is_same(&form.token, &visitor.token)))
    {
        return Err((
            StatusCode::FORBIDDEN,
            "This form is out of date. Go back, load the page again, and retry.\n",
        ));
    }
    Ok(Request::from_parts(head, Body::from(form)))
}

async fn answer(site: &Site, mut request: Request, next: Next) -> Result<Response, Refused> {
    let is_change = !matches!(*request.method(), Method::GET | Method::HEAD);
    check_host(site, request.headers())?;
    check_origin(request.headers(), is_change)?;
    let path = request.uri().path().to_owned();
    let is_public = path == LOGIN_PATH || path.starts_with("/assets/");
    let visitor = if is_public { None } else { site.sessions.visitor(request.headers()) };
    if visitor.is_none() && !is_public {
        return Ok(Redirect::to(LOGIN_PATH).into_response());
    }
    if is_change {
        request = check_form(request, visitor.as_ref()).await?;
    }
    if let Some(visitor) = &visitor {
        request.extensions_mut().insert(visitor.clone());
    }
    let response = match is_change {
        // A task of its own, so that a browser that hangs up does not leave the change half made.
        true => tokio::spawn(next.run(request))
            .await
            .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "The change broke off.\n"))?,
        false => next.run(request).await,
    };
    Ok(page::framed(response, &path, visitor.as_ref(), site.cluster.nameservers()))
}

pub async fn guard(State(site): Shared, request: Request, next: Next) -> Response {
    let mut response = answer(&site, request, next).await.into_response();
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
