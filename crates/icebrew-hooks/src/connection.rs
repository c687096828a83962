//! Delivers a message over HTTP.

use std::time::Duration;

use icebrew_core::{Secret, describe};
use indexmap::IndexMap;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{HookError, Result};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A receiver that asks for more is left to the caller's next try.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub kind: ConnectionKind,
    pub url: Secret,
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionKind {
    /// An incoming webhook of Slack, which gets a message's text.
    Slack,
    /// It gets the whole message as JSON.
    Webhook,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The same in every attempt, so that a receiver can drop repeats.
    pub id: String,
    pub text: String,
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Connection {
    pub fn check(&self) -> Result<()> {
        self.address().and(self.header_map()).map(drop)
    }

    /// Tries again after a time-out, a broken connection, or a status that may pass.
    pub async fn send(&self, message: &Message) -> Result<()> {
        let client = client()?;
        let (address, headers, body, mut attempt) = (self.address()?, self.header_map()?, self.body(message), 0);
        loop {
            let answer = client.post(address.clone()).headers(headers.clone()).body(body.clone()).send().await;
            let (problem, may_pass, retry_after) = match answer {
                Ok(answer) if answer.status().is_success() => return Ok(()),
                Ok(answer) => (
                    format!("the receiver answered {}", answer.status()),
                    may_pass(answer.status()),
                    asked_pause(&answer),
                ),
                Err(error) => (describe(&error.without_url()), true, None),
            };
            let pause = retry_after.unwrap_or(FIRST_PAUSE * 2u32.pow(attempt));
            attempt += 1;
            if !may_pass || attempt == ATTEMPTS || pause > LONGEST_PAUSE {
                return Err(HookError::Undelivered { problem, retry_after });
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Asks the receiver for nothing, and returns its status. Nobody gets a message.
    pub async fn probe(&self) -> Result<u16> {
        let problem = match client()?.head(self.address()?).headers(self.header_map()?).send().await {
            Ok(answer) if ![401, 403, 404, 410].contains(&answer.status().as_u16()) => {
                return Ok(answer.status().as_u16());
            }
            Ok(answer) => format!("the receiver answered {} to a HEAD request", answer.status()),
            Err(error) => describe(&error.without_url()),
        };
        Err(HookError::Undelivered { problem, retry_after: None })
    }

    fn address(&self) -> Result<Url> {
        let address = Url::parse(self.url.expose()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        address.ok_or_else(|| HookError::Invalid("`url` must be an http or https address, in quotes".to_owned()))
    }

    fn header_map(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.expose()).ok());
            let (name, value) = header
                .ok_or_else(|| HookError::Invalid(format!("the header `{name}` has a character that HTTP forbids")))?;
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn body(&self, message: &Message) -> String {
        match self.kind {
            ConnectionKind::Webhook => json!(message),
            // Slack reads these three as mentions and links.
            ConnectionKind::Slack => json!({
                "text": message.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
                "mrkdwn": false,
                "unfurl_links": false,
                "unfurl_media": false,
            }),
        }
        .to_string()
    }
}

fn client() -> Result<Client> {
    // A redirect would hand the message and its headers to someone else.
    let client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
    client.map_err(|error| HookError::Invalid(describe(&error)))
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
}

/// `Retry-After` is in seconds, or a date.
fn asked_pause(answer: &Response) -> Option<Duration> {
    let text = answer.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
