//! A source's stream: its table, its alerts and its lag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use icebrew_actions::KafkaSpec;
use icebrew_actions::messages::{Landed, Messages};
use icebrew_core::{Suggestion, describe};
use icebrew_project::{CheckResult, Progress, Project};
use icebrew_table::{Table, TableName};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;

use crate::broker::Broker;
use crate::landing::Landing;
use crate::reader::resume;
use crate::{Meter, Result, StreamError, StreamReport};

const BETWEEN_ALERT_ATTEMPTS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOptions {
    /// Ends once it has caught up.
    pub until_idle: bool,
    /// At the start, goes on from the earliest message if the stored offsets are gone.
    pub allow_loss: bool,
}

pub struct Stream<'a> {
    pub(crate) project: &'a Project,
    source: &'a str,
    pub(crate) spec: &'a KafkaSpec,
    pub(crate) table: &'a TableName,
    pub(crate) options: StreamOptions,
    pub(crate) meter: Meter,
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
        let (flag, stopped) = (Arc::<AtomicBool>::default(), Notify::new());
        let landing = Landing::new(self, progress, watch, news, Arc::clone(&flag));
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

    pub(crate) async fn open_table(&self) -> Result<Table> {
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
