//! Who may ask, and what a browser may do with the answer.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::ServerOptions;
use crate::problem::{Problem, Result};
use crate::site::Site;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn admit(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match check(&site.options, &request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(options: &ServerOptions, request: &Request) -> Result<()> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let forbidden = |why: &str| Err(Problem(StatusCode::FORBIDDEN, why.to_owned()));
    let host = header("host").unwrap_or_default();
    if !host.parse::<Authority>().is_ok_and(|host| is_own(host.host(), options)) {
        return forbidden("this server is not known under that name; start it with --allow-host NAME");
    }
    let path = request.uri().path();
    if !path.starts_with("/api/") && path != "/metrics" {
        // The pages hold no data, and links to them may come from anywhere.
        return Ok(());
    }
    let is_same_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host));
    if !header("origin").is_none_or(is_same_origin)
        || matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
    {
        return forbidden("requests from the pages of other sites are refused");
    }
    let given = header("authorization").and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim());
    // These hashes compare in constant time.
    match options
        .token
        .as_ref()
        .is_none_or(|token| blake3::hash(token.expose().as_bytes()) == blake3::hash(given.as_bytes()))
    {
        true => Ok(()),
        false => Err(Problem(StatusCode::UNAUTHORIZED, "the token is missing or wrong".to_owned())),
    }
}

/// Another site can point a name of its own at this server, but not an address or `localhost`.
fn is_own(host: &str, options: &ServerOptions) -> bool {
    let mut names = options.allowed_hosts.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
}
