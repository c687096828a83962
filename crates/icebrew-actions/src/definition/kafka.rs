use std::collections::BTreeMap;

use icebrew_core::{Every, Secret, Span};
use serde::{Deserialize, Deserializer};

use crate::{Result, invalid};

/// A topic whose messages are events.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaSpec {
    /// Each is `HOST:PORT`. One text may hold several, with commas between them.
    #[serde(deserialize_with = "text_or_list")]
    pub brokers: String,
    /// The topic to read.
    pub topic: String,
    /// The longest that a message waits for its commit, from 10ms to 1h. By default, `10s`.
    #[serde(default = "usual_interval")]
    pub batch_interval: Span,
    /// Whether to connect with TLS. By default, on with `sasl` or `ca_file`.
    pub tls: Option<bool>,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<String>,
    /// Logs in with a user name and a password.
    pub sasl: Option<Sasl>,
    /// More of librdkafka's settings.
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
    /// That of its source.
    #[serde(skip)]
    pub every: Every,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sasl {
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub mechanism: String,
    /// The user to log in as.
    pub username: String,
    /// The user's password.
    pub password: Secret,
}

impl KafkaSpec {
    pub(super) fn check(&self) -> Result<()> {
        if self.brokers.trim().is_empty() || self.topic.trim().is_empty() {
            return invalid("`kafka` needs `brokers` and a `topic`");
        }
        if !(10_000..=Span::seconds(3600).micros()).contains(&self.batch_interval.micros()) {
            return invalid("`batch_interval` must be from 10ms to 1h");
        }
        Ok(())
    }
}

fn usual_interval() -> Span {
    Span::seconds(10)
}

fn text_or_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "\"HOST:PORT\", or a list of those")]
    enum Brokers {
        One(String),
        Several(Vec<String>),
    }
    Ok(match Brokers::deserialize(deserializer)? {
        Brokers::One(text) => text,
        Brokers::Several(list) => list.join(","),
    })
}
