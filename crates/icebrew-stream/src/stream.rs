//! Lands batches with their offsets. After any failure it starts again from what the table says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use icebrew_actions::KafkaSpec;
use icebrew_actions::messages::{Landed, Messages};
use icebrew_core::{Suggestion, describe};
use icebrew_metadata::MetadataError;
use icebrew_project::{CheckResult, Progress, Project, Watch};
use icebrew_table::{Change, SortedWriter, Table, TableError, TableName, WriteTarget};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;

use crate::broker::Broker;
use crate::reader::{Batch, Reader, resume};
use crate::upkeep::Upkeep;
use crate::{Meter, Result, StreamError, StreamReport};

/// How long an outage may last before a stream that is meant to end gives up.
const PATIENCE: Duration = Duration::from_secs(30);
const BETWEEN_ALERT_ATTEMPTS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOptions {
    /// Ends once it has caught up.
    pub until_idle: bool,
    /// At the start, goes on from the earliest message if the stored offsets are gone.
    pub allow_loss: bool,
}

pub struct Stream<'a> {
    project: &'a Project,
    source: &'a str,
    spec: &'a KafkaSpec,
    table: &'a TableName,
    options: StreamOptions,
    meter: Meter,
}

/// What lasts from one start to the next.
struct Landing<'a> {
    stream: &'a Stream<'a>,
    options: StreamOptions,
    progress: &'a dyn Progress,
    watch: Watch<'a>,
    upkeep: Upkeep,
    news: mpsc::UnboundedSender<Vec<CheckResult>>,
    stop: Stop,
    last_success: Instant,
    last_warning: Option<Instant>,
}

/// Also stops the reader's thread if the stream is dropped.
struct Stop(Arc<AtomicBool>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<'a> Stream<'a> {
    pub fn new(project: &'a Project, source: &str, options: StreamOptions) -> Result<Self> {
        let Some((source, spec, table)) = project.topics().find(|(name, ..)| *name == source) else {
            let nearest = Suggestion::nearest(source, project.topics().map(|(name, ..)| name));
            return Err(StreamError::Invalid(format!(
                "there is no source `{source}` with `kafka {{ brokers, topic }}`{nearest}"
            )));
        };
        Ok(Self { project, source, spec, table, options, meter: Meter::new(source) })
    }

    pub fn meter(&self) -> Meter {
        self.meter.clone()
    }

    /// Runs until `stop` is ready, and then commits what it has read. Warnings go to `progress`.
    pub async fn run(&self, progress: &dyn Progress, stop: impl Future<Output = ()>) -> Result<StreamReport> {
        let (watch, (news, unsent)) = (self.project.watch(self.source).await?, mpsc::unbounded_channel());
        self.open_table().await?;
        let (upkeep, flag, stopped) = (Upkeep::default(), Arc::<AtomicBool>::default(), Notify::new());
        let (options, last_success) = (self.options, Instant::now());
        let landing = Landing {
            stream: self,
            options,
            progress,
            watch,
            upkeep,
            news,
            stop: Stop(Arc::clone(&flag)),
            last_success,
            last_warning: None,
        };
        let listen = async {
            stop.await;
            flag.store(true, Ordering::Relaxed);
            stopped.notify_one();
            std::future::pending().await
        };
        tokio::select! {
            (landed, ()) = futures::future::join(landing.run(&stopped), self.alert(unsent, progress)) => landed.map(|()| self.meter.report()),
            never = listen => never,
        }
    }

    /// How far the table is behind the topic.
    pub(crate) async fn lag(&self) -> Result<String> {
        let spec = self.spec.clone();
        let (survey, cluster) = spawn_blocking(move || {
            Broker::new(&spec).and_then(|broker| Ok((broker.survey_unassigned()?, broker.cluster())))
        })
        .await??;
        // A catalog that is down has its own diagnosis.
        let stored = self
            .project
            .warehouse()
            .find(self.table)
            .await
            .ok()
            .flatten()
            .map(|table| Landed::of(&table))
            .transpose()?;
        let (landed, losses) = resume(stored.flatten(), &self.spec.topic, cluster, &survey);
        if !losses.is_empty() {
            return Err(StreamError::Lost(losses.join("; ")));
        }
        let behind: i64 = survey.offsets.iter().map(|(id, held)| held.end - landed.offsets[id]).sum();
        Ok(format!(
            "`{}` has {} partitions, and {behind} messages that have not landed",
            self.spec.topic,
            survey.offsets.len()
        ))
    }

    async fn open_table(&self) -> Result<Table> {
        let (warehouse, layout) = (self.project.warehouse(), Messages::layout(self.spec.every)?);
        let has_other_columns = |table: &Table| {
            let lacks_intervals =
                !self.spec.every.is_daily() && table.schema().field_by_name(icebrew_core::ARRIVED_BY).is_none();
            lacks_intervals || !layout.columns_lost_from(table.schema()).is_empty()
        };
        if warehouse.find(self.table).await?.is_some_and(|table| has_other_columns(&table)) {
            return Err(StreamError::Invalid(format!(
                "`{}` has other columns than a stream with this `every` writes; give the source another `table`",
                self.table
            )));
        }
        Ok(warehouse.table_for_writing(self.table, &layout).await?)
    }

    /// Beside the landing, so that a slow receiver holds up no message.
    async fn alert(&self, mut news: mpsc::UnboundedReceiver<Vec<CheckResult>>, progress: &dyn Progress) {
        let (mut unqueued, mut is_open) = (std::collections::VecDeque::<Vec<_>>::new(), true);
        while is_open {
            if let Ok(next) = tokio::time::timeout(BETWEEN_ALERT_ATTEMPTS, news.recv()).await {
                is_open = next.is_some();
                unqueued.extend(next);
            }
            let send = async {
                while let Some(results) = unqueued.front() {
                    self.project.queue_alerts(results).await?;
                    unqueued.pop_front();
                }
                self.project.send_alerts().await
            };
            let problem =
                send.await.map_or_else(|error| Some(describe(&error)), |waiting| waiting.into_iter().next()?.problem);
            problem.inspect(|problem| progress.message(&format!("warning: an alert has yet to arrive: {problem}")));
        }
    }
}

impl Landing<'_> {
    async fn run(mut self, stopped: &Notify) -> Result<()> {
        let mut pause = Duration::ZERO;
        while let Err(error) = self.start().await {
            let is_overtaken =
                matches!(error, StreamError::Table(TableError::Metadata(MetadataError::Conflict { .. })));
            let may_pass = matches!(error, StreamError::Kafka { is_lasting: false, .. } | StreamError::Table(_));
            if is_overtaken {
                self.last_success = Instant::now();
                self.warn("another consumer landed these messages first; going on from where it got to".to_owned());
            } else if !may_pass || self.has_waited_too_long() {
                return Err(error);
            } else {
                self.stream.meter.edit().is_connected = false;
                self.warn(format!("{}; trying again", describe(&error)));
            }
            pause = (2 * pause).clamp(Duration::from_millis(100), Duration::from_secs(5));
            if tokio::time::timeout(pause, stopped.notified()).await.is_ok() || self.is_stopped() {
                // What did not land is still in the topic.
                return Ok(());
            }
        }
        if !self.is_stopped() {
            let outcome =
                tokio::select! { outcome = self.upkeep.finish() => outcome, () = stopped.notified() => Ok(()) };
            self.note_upkeep(outcome);
        }
        Ok(())
    }

    async fn start(&mut self) -> Result<()> {
        let mut table = self.stream.open_table().await?;
        let (mut stored, spec, options) = (Landed::of(&table)?, self.stream.spec.clone(), self.options);
        let (settings, stop, from) =
            (self.stream.project.warehouse().engine().settings(), Arc::clone(&self.stop.0), stored.clone());
        let read = |mut reader: Reader| spawn_blocking(move || reader.next().map(|batch| (batch, reader)));
        let mut reading = read(spawn_blocking(move || Reader::open(&spec, from, options, settings, stop)).await??);
        loop {
            let (mut batch, reader) = reading.await??;
            let trouble = batch.trouble.take();
            let has_ended = self.is_stopped() || self.options.until_idle && batch.is_caught_up;
            let must_start_again =
                matches!(trouble, Some(StreamError::Lost(_) | StreamError::Kafka { is_lasting: true, .. }));
            let next = (!has_ended && !must_start_again).then(|| read(reader));
            if stored.as_ref() != Some(&batch.landed) {
                table = self.land(&table, &batch).await?;
                (stored, self.last_success, self.options.allow_loss) = (Some(batch.landed), Instant::now(), false);
            }
            self.stream.meter.count(batch.rows.num_rows(), batch.lag, &self.watch);
            self.stream.meter.edit().is_connected = trouble.is_none();
            match trouble {
                _ if has_ended => return Ok(()),
                // The next start finds out whether it lasts, and names the offsets that are lost.
                Some(StreamError::Lost(problem) | StreamError::Kafka { problem, .. }) if must_start_again => {
                    return Err(StreamError::kafka(self.stream.spec, problem, false));
                }
                Some(error) if self.has_waited_too_long() => return Err(error),
                Some(error) => self.warn(format!("{}; trying again", describe(&error))),
                None => (self.last_success, self.last_warning) = (Instant::now(), None),
            }
            let Some(next) = next else { return Ok(()) };
            reading = next;
        }
    }

    async fn land(&mut self, table: &Table, batch: &Batch) -> Result<Table> {
        let engine = self.stream.project.warehouse().engine();
        let rows = self.watch.without_erased(&batch.rows).await?;
        let commit = async {
            let mut writer = SortedWriter::new(engine, &WriteTarget::data(table)?)?;
            writer.write(&rows).await?;
            let change = batch.landed.recorded_in(Change::append(writer.finish().await?));
            let committed = table.commit(&change).await;
            if matches!(committed, Err(MetadataError::Conflict { .. })) {
                engine.discard(change.new_files().collect::<Vec<_>>()).await?;
            }
            Ok::<_, StreamError>(committed?)
        };
        let (table, news) = futures::join!(commit, self.watch.inspect(&rows));
        match news {
            Ok(news) if news.is_empty() => {}
            Ok(news) => {
                news.iter()
                    .filter(|result| !result.has_passed())
                    .for_each(|result| self.progress.message(&format!("failing: {}", verdict_text(result))));
                let _ = self.news.send(news);
            }
            // Messages must land even if they cannot be judged.
            Err(error) => {
                self.progress.message(&format!("warning: a batch could not be checked: {}", describe(&error)))
            }
        }
        let table = table?;
        self.stream.meter.edit().commits += 1;
        batch.losses.iter().for_each(|loss| self.progress.message(&format!("warning: {loss}")));
        let outcome = self.upkeep.after_commit(engine, &table).await;
        self.note_upkeep(outcome);
        Ok(table)
    }

    fn is_stopped(&self) -> bool {
        self.stop.0.load(Ordering::Relaxed)
    }

    fn has_waited_too_long(&self) -> bool {
        self.options.until_idle && self.last_success.elapsed() > PATIENCE
    }

    fn note_upkeep(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.progress.message(&format!(
                "warning: `{}` could not be compacted: {}",
                self.stream.table,
                describe(&error)
            ));
        }
    }

    /// While a trouble lasts, it is told of once a minute.
    fn warn(&mut self, warning: String) {
        if self.last_warning.is_none_or(|time| time.elapsed() >= Duration::from_secs(60)) {
            self.last_warning = Some(Instant::now());
            self.progress.message(&format!("warning: {warning}"));
        }
    }
}

pub(crate) fn verdict_text(result: &CheckResult) -> String {
    format!("`{}` on {}: {}", result.suite, result.subject, result.message.as_deref().unwrap_or_default())
}
