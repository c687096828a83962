//! The connection to Kafka. Its calls block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use icebrew_actions::KafkaSpec;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::{Result, StreamError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Exactly-once rests on these, so `properties` cannot change them.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("allow.auto.create.topics", "false"),
    ("enable.partition.eof", "false"),
];

const USUAL: [(&str, &str); 7] = [
    ("client.id", "icebrew"),
    ("isolation.level", "read_committed"),
    // Other requests wait behind a fetch.
    ("fetch.wait.max.ms", "100"),
    // After a full queue, the default sleeps for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    // The built-in OpenSSL does not know where this machine keeps its certificates.
    ("ssl.ca.location", "probe"),
];

/// librdkafka tells why a connection failed only here, while requests just time out.
#[derive(Default)]
pub(crate) struct Troubles(Mutex<Option<Trouble>>);

type Trouble = (Option<RDKafkaErrorCode>, String);

impl Troubles {
    fn last(&self) -> MutexGuard<'_, Option<Trouble>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Troubles {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if code != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Troubles {}

pub(crate) struct Broker {
    pub(crate) consumer: BaseConsumer<Troubles>,
    pub(crate) spec: KafkaSpec,
}

/// What a topic holds at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// Microseconds since the epoch, before the first request.
    pub(crate) time: i64,
    /// By partition. It ends before any open transaction.
    pub(crate) offsets: BTreeMap<i32, Range<i64>>,
}

impl Broker {
    pub(crate) fn new(spec: &KafkaSpec) -> Result<Self> {
        let mut config = ClientConfig::new();
        let protocol = match (spec.sasl.is_some(), spec.tls.unwrap_or(spec.sasl.is_some() || spec.ca_file.is_some())) {
            (true, true) => "sasl_ssl",
            (true, false) => "sasl_plaintext",
            (false, true) => "ssl",
            (false, false) => "plaintext",
        };
        // No group is joined, but librdkafka wants its name.
        let mut settings = [
            &USUAL[..],
            &[("bootstrap.servers", &spec.brokers), ("security.protocol", protocol), ("group.id", "icebrew")],
        ]
        .concat();
        let mechanism = spec.sasl.as_ref().map(|sasl| sasl.mechanism.to_uppercase()).unwrap_or_default();
        if let Some(sasl) = &spec.sasl {
            settings.extend([
                ("sasl.mechanism", &*mechanism),
                ("sasl.username", &sasl.username),
                ("sasl.password", sasl.password.expose()),
            ]);
        }
        settings.extend(spec.ca_file.as_deref().map(|file| ("ssl.ca.location", file)));
        if let Some((key, _)) = FIXED.iter().find(|(key, _)| spec.properties.keys().any(|given| given.ends_with(key))) {
            return Err(StreamError::Invalid(format!("`kafka.properties` cannot set `{key}`")));
        }
        settings.extend(spec.properties.iter().map(|(key, value)| (key.as_str(), value.expose())).chain(FIXED));
        for (key, value) in settings {
            config.set(key, value);
        }
        let consumer = config.create_with_context(Troubles::default()).map_err(|error| match error {
            // Its own text has the value, which may be a password.
            KafkaError::ClientConfig(_, _, key, _) => format!("Kafka has no property `{key}`, or not with that value"),
            other => other.to_string(),
        });
        Ok(Self { consumer: consumer.map_err(StreamError::Invalid)?, spec: spec.clone() })
    }

    pub(crate) fn cluster(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(REQUEST_TIMEOUT).filter(|id| !id.is_empty())
    }

    pub(crate) fn survey(&self) -> Result<Survey> {
        let (time, topic) = (chrono::Utc::now().timestamp_micros(), &self.spec.topic);
        let metadata =
            self.consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT).map_err(|error| self.explain(error))?;
        let mut partitions = Vec::new();
        for found in metadata.topics() {
            found.error().map_or(Ok(()), |code| Err(self.explain(KafkaError::MetadataFetch(code.into()))))?;
            partitions.extend(found.partitions().iter().map(|partition| partition.id()));
        }
        let offsets_at = |place| {
            let found = self
                .consumer
                .offsets_for_times(self.list(partitions.iter().map(|&id| (id, place)))?, REQUEST_TIMEOUT)?;
            let offset = |&id: &i32| match found
                .find_partition(topic, id)
                .map(|found| found.error().map(|()| found.offset()))
                .transpose()?
            {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable)),
            };
            partitions.iter().map(offset).collect::<Result<Vec<_>, _>>()
        };
        let ranges =
            offsets_at(Offset::Beginning).and_then(|starts| Ok(starts.into_iter().zip(offsets_at(Offset::End)?)));
        let ranges = ranges.map_err(|error| self.explain(error))?.map(|(start, end)| start..end);
        Ok(Survey { time, offsets: partitions.iter().copied().zip(ranges).collect() })
    }

    /// Adds partitions to those that are read, each from an offset on.
    pub(crate) fn assign(&self, starts: impl IntoIterator<Item = (i32, i64)>) -> Result<()> {
        let list = self.list(starts.into_iter().map(|(id, offset)| (id, Offset::Offset(offset))));
        list.and_then(|list| self.consumer.incremental_assign(&list)).map_err(|error| self.explain(error))
    }

    /// The next offset of each partition that has been read from. It is past the marks of transactions too.
    pub(crate) fn positions(&self) -> Vec<(i32, i64)> {
        let Ok(positions) = self.consumer.position() else { return Vec::new() };
        let known =
            positions.elements().into_iter().filter_map(|found| Some((found.partition(), found.offset().to_raw()?)));
        known.filter(|(_, offset)| *offset >= 0).collect()
    }

    fn list(&self, places: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList, KafkaError> {
        let mut list = TopicPartitionList::new();
        places
            .into_iter()
            .try_for_each(|(id, place)| list.add_partition_offset(&self.spec.topic, id, place))
            .map(|()| list)
    }

    /// Call it only where no partition is assigned, as it drops messages.
    pub(crate) fn survey_unassigned(&self) -> Result<Survey> {
        self.survey().or_else(|error| {
            // Polling hands over the reasons.
            (0..100).for_each(|_| drop(self.consumer.poll(Duration::ZERO)));
            let code = self.consumer.context().last().as_ref().and_then(|(code, _)| *code);
            code.map_or(Err(error), |code| Err(self.explain(KafkaError::Global(code))))
        })
    }

    pub(crate) fn explain(&self, error: KafkaError) -> StreamError {
        use RDKafkaErrorCode::*;
        let trouble = self.consumer.context().last().take();
        let code = error.rdkafka_error_code();
        let problem = match (code, trouble) {
            (Some(UnknownTopicOrPartition | UnknownTopic), _) => "there is no such topic".to_owned(),
            (_, Some((_, reason))) => reason,
            (code, None) => code.map_or(error.to_string(), |code| code.to_string()),
        };
        let is_lasting = matches!(
            code,
            Some(
                UnknownTopicOrPartition
                    | UnknownTopic
                    | InvalidTopic
                    | Authentication
                    | SaslAuthenticationFailed
                    | TopicAuthorizationFailed
                    | SSL
                    | Fatal
            )
        );
        StreamError::kafka(&self.spec, problem, is_lasting)
    }
}
