//! Delivers JSON over HTTP, with retries.

use std::time::Duration;

use icebrew_core::describe;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, Response, StatusCode};
use serde_json::Value;

use crate::http::{TIMEOUT, client, text_of};
use crate::{Connection, HookError, Result};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A receiver that asks for more is left to the caller's next try.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SHOWN_CHARS: usize = 300;

/// It keeps its connection open, and tries again after a time-out, a broken connection, or a status that may pass.
pub struct Courier<'a> {
    connection: &'a Connection,
    client: Client,
}

impl Connection {
    pub fn courier(&self) -> Result<Courier<'_>> {
        Ok(Courier { connection: self, client: client()? })
    }
}

impl Courier<'_> {
    /// Returns the text of the answer.
    pub async fn post(&self, endpoint: &str, body: &Value) -> Result<String> {
        self.exchange(Method::POST, endpoint, body).await
    }

    pub async fn put(&self, endpoint: &str, body: &Value) -> Result<String> {
        self.exchange(Method::PUT, endpoint, body).await
    }

    async fn exchange(&self, method: Method, endpoint: &str, body: &Value) -> Result<String> {
        let answer = self.answer_to(method, endpoint, body).await?;
        let (status, text) = (answer.status(), text_of(answer).await?);
        if status.is_success() {
            return Ok(text);
        }
        // A server may quote the token that it refuses.
        let secrets = self.connection.secrets().into_iter().filter(|secret| !secret.expose().is_empty());
        let text =
            secrets.fold(text, |text, secret| text.replace(secret.expose(), "***")).chars().take(SHOWN_CHARS).collect();
        Err(HookError::Refused { endpoint: endpoint.to_owned(), status: status.as_u16(), text })
    }

    /// The first answer that another attempt would not change.
    pub(crate) async fn answer_to(&self, method: Method, endpoint: &str, body: &Value) -> Result<Response> {
        let (address, headers) = (self.connection.endpoint(endpoint)?, self.connection.header_map()?);
        let mut attempt = 0;
        loop {
            let request = self.client.request(method.clone(), address.clone()).headers(headers.clone());
            let (problem, retry_after) = match request.body(body.to_string()).timeout(TIMEOUT).send().await {
                Ok(answer) if !may_pass(answer.status()) => return Ok(answer),
                Ok(answer) => (format!("the receiver answered {}", answer.status()), asked_pause(&answer)),
                Err(error) => (describe(&error.without_url()), None),
            };
            let pause = retry_after.unwrap_or(FIRST_PAUSE * 2u32.pow(attempt));
            attempt += 1;
            if attempt == ATTEMPTS || pause > LONGEST_PAUSE {
                return Err(HookError::Undelivered { problem, retry_after });
            }
            tokio::time::sleep(pause).await;
        }
    }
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
