//! Cuts a topic into batches, from where the last commit ended. Its calls block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use icebrew_actions::KafkaSpec;
use icebrew_actions::messages::{Landed, Messages};
use icebrew_table::Settings;
use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;

use crate::broker::{Broker, Survey};
use crate::{Result, StreamError, StreamOptions};

const LARGEST_BATCH: usize = 128 << 20;
const BETWEEN_SURVEYS: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);
/// 2011, before Kafka was. An earlier stamp is missing, or in seconds.
const EARLIEST_STAMP: i64 = 1_293_840_000_000_000;

pub(crate) struct Batch {
    pub(crate) rows: RecordBatch,
    /// With these rows.
    pub(crate) landed: Landed,
    /// By partition, the messages that are yet to be read.
    pub(crate) lag: BTreeMap<i32, i64>,
    /// Whether it has all that the topic held at the last survey.
    pub(crate) is_caught_up: bool,
    /// What went wrong meanwhile.
    pub(crate) trouble: Option<StreamError>,
    /// Messages that were given up, with permission.
    pub(crate) losses: Vec<String>,
}

pub(crate) struct Reader {
    broker: Arc<Broker>,
    landed: Landed,
    survey: Survey,
    surveyed: Instant,
    losses: Vec<String>,
    options: StreamOptions,
    settings: Settings,
    stop: Arc<AtomicBool>,
}

/// Where to go on from, and what that leaves out.
pub(crate) fn resume(
    stored: Option<Landed>,
    topic: &str,
    cluster: Option<String>,
    survey: &Survey,
) -> (Landed, Vec<String>) {
    let earliest = survey.offsets.iter().map(|(&id, held)| (id, held.start)).collect();
    let mut landed = Landed { cluster, topic: topic.to_owned(), offsets: earliest, caught_up: None };
    let Some(stored) = stored else { return (landed, Vec::new()) };
    if stored.topic != topic {
        return (
            landed,
            vec![format!("the table holds the topic `{}`, whose offsets mean nothing in `{topic}`", stored.topic)],
        );
    }
    if stored.cluster.as_ref().zip(landed.cluster.as_ref()).is_some_and(|(before, now)| before != now) {
        return (
            landed,
            vec!["the table was filled from another cluster, whose offsets mean nothing in this one".to_owned()],
        );
    }
    let mut losses = Vec::new();
    for (&id, held) in &survey.offsets {
        // A partition that is new to the table has had no message landed.
        match stored.offsets.get(&id).copied().unwrap_or(0) {
            next if next < held.start => losses.push(format!(
                "offsets {next} to {} of partition {id} were deleted before they landed",
                held.start - 1
            )),
            next if next > held.end => losses.push(format!(
                "partition {id} ends at offset {}, though {next} was reached: the topic was cut or made anew",
                held.end
            )),
            next => drop(landed.offsets.insert(id, next)),
        }
    }
    (Landed { caught_up: stored.caught_up, cluster: landed.cluster.or(stored.cluster), ..landed }, losses)
}

impl Reader {
    pub(crate) fn open(
        spec: &KafkaSpec,
        stored: Option<Landed>,
        options: StreamOptions,
        settings: Settings,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let broker = Broker::new(spec)?;
        let survey = broker.survey_unassigned()?;
        let (landed, losses) = resume(stored, &spec.topic, broker.cluster(), &survey);
        if !losses.is_empty() && !options.allow_loss {
            return Err(StreamError::Lost(losses.join("; ")));
        }
        broker.assign(landed.offsets.clone())?;
        Ok(Self { broker: Arc::new(broker), landed, survey, surveyed: Instant::now(), losses, options, settings, stop })
    }

    pub(crate) fn next(&mut self) -> Result<Batch> {
        let is_due = self.surveyed.elapsed() >= BETWEEN_SURVEYS;
        let mut trouble = if is_due { self.look_again().err() } else { None };
        let deadline = Instant::now() + self.broker.spec.batch_interval.duration();
        let is_surveyed = trouble.is_none();
        // One batch is read while another is written and parsed.
        let most_bytes = LARGEST_BATCH.min(self.settings.memory_limit / 16);
        let mut messages = Messages::with_capacity(if self.is_caught_up() { 0 } else { most_bytes + (1 << 20) });
        let broker = Arc::clone(&self.broker);
        let mut present = chrono::Utc::now().timestamp_micros();
        while messages.bytes() < most_bytes && Instant::now() < deadline && !self.stop.load(Ordering::Relaxed) {
            match broker.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let stamp = message
                        .timestamp()
                        .to_millis()
                        .map(|millis| millis.saturating_mul(1000))
                        .filter(|&stamp| stamp >= EARLIEST_STAMP);
                    if stamp.is_none_or(|stamp| stamp > present) {
                        present = chrono::Utc::now().timestamp_micros();
                    }
                    messages.push(
                        message.partition(),
                        message.offset(),
                        stamp.unwrap_or(present).min(present),
                        message.key(),
                        message.payload(),
                    );
                    self.landed.offsets.insert(message.partition(), message.offset() + 1);
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                    trouble = Some(StreamError::Lost("the topic no longer has the next offset".to_owned()));
                    break;
                }
                Some(Err(error)) => trouble = Some(self.broker.explain(error)),
                None => {
                    self.pass_marks();
                    if self.options.until_idle && is_surveyed && self.is_caught_up() {
                        break;
                    }
                }
            }
        }
        self.finish(messages, is_surveyed, trouble)
    }

    fn finish(&mut self, messages: Messages, is_surveyed: bool, trouble: Option<StreamError>) -> Result<Batch> {
        let rows = messages.finish(self.settings.zone, self.broker.spec.every)?;
        self.pass_marks();
        let is_caught_up = is_surveyed && self.is_caught_up();
        if is_caught_up {
            self.landed.caught_up = Some(self.settings.zone.slot_of(self.broker.spec.every, self.survey.time));
        }
        Ok(Batch {
            rows,
            landed: self.landed.clone(),
            lag: self.lag().collect(),
            is_caught_up,
            trouble,
            losses: std::mem::take(&mut self.losses),
        })
    }

    /// The marks of transactions take up offsets, and are handed to nobody.
    fn pass_marks(&mut self) {
        for (id, position) in self.broker.positions() {
            self.landed.offsets.entry(id).and_modify(|next| *next = position.max(*next));
        }
    }

    /// Takes up new partitions, from offset 0, so that a loss in them shows like any other.
    fn look_again(&mut self) -> Result<()> {
        (self.survey, self.surveyed) = (self.broker.survey()?, Instant::now());
        let new: Vec<_> =
            self.survey.offsets.keys().filter(|id| !self.landed.offsets.contains_key(id)).map(|&id| (id, 0)).collect();
        if !new.is_empty() {
            self.broker.assign(new.clone())?;
            self.landed.offsets.extend(new);
        }
        Ok(())
    }

    fn lag(&self) -> impl Iterator<Item = (i32, i64)> {
        self.survey
            .offsets
            .iter()
            .map(|(&id, held)| (id, (held.end - self.landed.offsets.get(&id).unwrap_or(&0)).max(0)))
    }

    fn is_caught_up(&self) -> bool {
        self.lag().all(|(_, behind)| behind == 0)
    }
}
