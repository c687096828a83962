//! Lands batches with their offsets. After any failure it starts again from what the table says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use icebrew_actions::messages::Landed;
use icebrew_core::describe;
use icebrew_metadata::MetadataError;
use icebrew_project::{CheckResult, Progress, Watch};
use icebrew_table::{Change, SortedWriter, Table, TableError, WriteTarget};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;

use crate::meter::verdict_text;
use crate::reader::{Batch, Reader};
use crate::upkeep::Upkeep;
use crate::{Result, Stream, StreamError, StreamOptions};

/// How long an outage may last before a stream that is meant to end gives up.
const PATIENCE: Duration = Duration::from_secs(30);

/// What lasts from one start to the next.
pub(crate) struct Landing<'a> {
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

impl<'a> Landing<'a> {
    /// Changes in what the checks say go to `news`. It ends once `stop` is set.
    pub(crate) fn new(
        stream: &'a Stream<'a>,
        progress: &'a dyn Progress,
        watch: Watch<'a>,
        news: mpsc::UnboundedSender<Vec<CheckResult>>,
        stop: Arc<AtomicBool>,
    ) -> Self {
        Self {
            stream,
            options: stream.options,
            progress,
            watch,
            upkeep: Upkeep::default(),
            news,
            stop: Stop(stop),
            last_success: Instant::now(),
            last_warning: None,
        }
    }

    pub(crate) async fn run(mut self, stopped: &Notify) -> Result<()> {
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
