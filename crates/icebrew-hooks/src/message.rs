//! Delivers a message over HTTP.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Connection, ConnectionKind, HookError, Result};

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
        match self.courier()?.answer_to(Method::POST, "", &self.body(message)).await?.status() {
            status if status.is_success() => Ok(()),
            status => {
                Err(HookError::Undelivered { problem: format!("the receiver answered {status}"), retry_after: None })
            }
        }
    }

    fn body(&self, message: &Message) -> Value {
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
    }
}
