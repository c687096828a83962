//! Requests below a connection's address.

use std::time::Duration;

use icebrew_core::describe;
use indexmap::IndexMap;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Url};

use crate::{Connection, ConnectionKind, HookError, Result};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// By default, `GET`.
    pub method: Option<String>,
    /// A path and query, already percent-encoded, that is added to the connection's.
    pub endpoint: String,
    pub headers: IndexMap<String, String>,
    /// JSON, unless a header says otherwise.
    pub body: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    /// Cut off after 1 MiB.
    pub text: String,
}

impl Connection {
    /// One attempt, with no limit on how long the server may work. Any status is an answer.
    pub async fn request(&self, request: &Request) -> Result<Answer> {
        let method = request.method.as_deref().unwrap_or("GET").to_uppercase();
        let method = method.parse::<Method>().map_err(|_| HookError::Invalid(format!("`{method}` is no method")))?;
        let mut headers = self.header_map()?;
        add_headers(&mut headers, request.headers.iter().map(|(name, value)| (name, value.as_str())))?;
        let call = client()?.request(method, self.endpoint(&request.endpoint)?).headers(headers);
        let call = request.body.iter().fold(call, |call, body| call.body(body.clone()));
        let answer = call.send().await.map_err(unanswered)?;
        Ok(Answer { status: answer.status().as_u16(), text: text_of(answer).await? })
    }

    pub(crate) async fn probe_http(&self) -> Result<String> {
        let call = client()?.head(self.address()?).headers(self.header_map()?).timeout(TIMEOUT);
        let status = call.send().await.map_err(unanswered)?.status();
        let said = format!("the receiver answered {status} to a HEAD request");
        match status.as_u16() {
            404 if self.kind == ConnectionKind::Http => Ok(said),
            401 | 403 | 404 | 410 => Err(HookError::Undelivered { problem: said, retry_after: None }),
            _ => Ok(said),
        }
    }

    pub(crate) fn address(&self) -> Result<Url> {
        let address = Url::parse(self.url.expose()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        address.ok_or_else(|| HookError::Invalid("`url` must be an http or https address, in quotes".to_owned()))
    }

    pub(crate) fn header_map(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        add_headers(&mut headers, self.headers.iter().map(|(name, value)| (name, value.expose())))?;
        Ok(headers)
    }

    /// No endpoint can name another host, which would get the connection's headers.
    pub(crate) fn endpoint(&self, endpoint: &str) -> Result<Url> {
        let mut url = self.address()?;
        let (path, query) = endpoint.split_once('?').map_or((endpoint, None), |(path, query)| (path, Some(query)));
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
        }
        let query = url.query().into_iter().chain(query).collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Ok(url)
    }
}

fn add_headers<'a>(headers: &mut HeaderMap, more: impl Iterator<Item = (&'a String, &'a str)>) -> Result<()> {
    for (name, value) in more {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let forbidden = || HookError::Invalid(format!("the header `{name}` has a character that HTTP forbids"));
        let (name, value) = header.ok_or_else(forbidden)?;
        headers.insert(name, value);
    }
    Ok(())
}

pub(crate) fn client() -> Result<Client> {
    // A redirect would hand the message and its headers to someone else.
    let client = icebrew_io::http_client().redirect(reqwest::redirect::Policy::none()).build();
    client.map_err(|error| HookError::Invalid(describe(&error)))
}

pub(crate) async fn text_of(mut answer: reqwest::Response) -> Result<String> {
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(unanswered)?.filter(|_| body.len() < MAX_ANSWER_BYTES) {
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn unanswered(error: reqwest::Error) -> HookError {
    HookError::Undelivered { problem: describe(&error.without_url()), retry_after: None }
}
