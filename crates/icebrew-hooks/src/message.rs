//! Delivers a message over HTTP.

use std::time::Duration;

use icebrew_core::describe;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::http::{TIMEOUT, client};
use crate::{Connection, ConnectionKind, HookError, Result};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A receiver that asks for more is left to the caller's next try.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The same in every attempt, so that a receiver can drop repeats.
    pub id: String,
    pub text: String,
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Connection {
    pub fn takes_messages(&self) -> bool {
        matches!(self.kind, ConnectionKind::Slack | ConnectionKind::Webhook)
    }

    /// Tries again after a time-out, a broken connection, or a status that may pass.
    pub async fn send(&self, message: &Message) -> Result<()> {
        let client = client()?;
        let (address, headers, body, mut attempt) = (self.address()?, self.header_map()?, self.body(message), 0);
        loop {
            let answer =
                client.post(address.clone()).headers(headers.clone()).body(body.clone()).timeout(TIMEOUT).send().await;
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

    fn body(&self, message: &Message) -> String {
        match self.kind {
            // Slack reads these three as mentions and links.
            ConnectionKind::Slack => json!({
                "text": message.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
                "mrkdwn": false,
                "unfurl_links": false,
                "unfurl_media": false,
            }),
            _ => json!(message),
        }
        .to_string()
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
