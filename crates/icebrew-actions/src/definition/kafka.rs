use std::collections::BTreeMap;

use icebrew_core::{Every, Secret, Span};
use serde::{Deserialize, Deserializer};

use crate::{Result, invalid};

/// A topic whose messages are events.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaSpec {
    /// `HOST:PORT`, with commas between several.
    #[serde(deserialize_with = "text_or_list")]
    pub brokers: String,
    pub topic: String,
    /// The longest that a message waits for its commit.
    #[serde(default = "usual_interval")]
    pub batch_interval: Span,
    /// By default, on if there is a password or a `ca_file`.
    pub tls: Option<bool>,
    pub ca_file: Option<String>,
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
    pub username: String,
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
