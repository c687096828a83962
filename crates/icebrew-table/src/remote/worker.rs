//! Runs tasks in an executor.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use icebrew_core::{Fingerprint, describe};
use icebrew_io::Storage;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::{Site, StageOrder, Task, packets, tasks};
use crate::{Engine, Settings};

pub type TaskResult = Result<(), Box<dyn Error + Send + Sync>>;
type Output = Sender<datafusion::error::Result<RecordBatch>>;
type Handler = dyn Fn(&str, Work) -> serde_json::Result<BoxFuture<'static, TaskResult>> + Send + Sync;

/// One partition of a task.
pub struct Work {
    pub engine: Engine,
    pub partition: usize,
    /// In the order of the stage's inputs. The lock only makes them `Sync`.
    inputs: Mutex<Vec<SendableRecordBatchStream>>,
    output: Output,
}

impl Work {
    pub fn inputs(&self) -> Vec<SendableRecordBatchStream> {
        std::mem::take(&mut self.inputs.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub async fn reply(&self, head: &(impl Serialize + Sync), rows: Option<&RecordBatch>) -> TaskResult {
        self.reply_to(0, head, rows).await
    }

    /// `address` is one of a [`Shuffle`](super::Shuffle)'s.
    pub async fn reply_to(
        &self,
        address: u64,
        head: &(impl Serialize + Sync),
        rows: Option<&RecordBatch>,
    ) -> TaskResult {
        self.send(packets::encode(address, head, rows)?).await
    }

    pub(crate) async fn send(&self, rows: RecordBatch) -> TaskResult {
        self.output.send(Ok(rows)).await.map_err(|_| "nobody reads this task any more".into())
    }
}

pub struct Worker {
    handlers: HashMap<&'static str, Box<Handler>>,
    /// Of one task.
    settings: Settings,
    runtime: Handle,
    engines: Mutex<HashMap<Fingerprint, Engine>>,
    /// Makes a failure survive its way to the driver.
    wrap_failure: fn(&str) -> String,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Worker")
    }
}

impl Worker {
    /// One that scans and writes tables. Each task gets `settings`, with its project's zone.
    pub fn new(settings: Settings, runtime: Handle, wrap_failure: fn(&str) -> String) -> Self {
        let worker = Self { handlers: HashMap::new(), settings, runtime, engines: Mutex::default(), wrap_failure };
        worker.on(crate::scan::ScanTask::run).on(tasks::Write::run).on(tasks::Reach::run)
    }

    pub fn on<T: Task, F>(mut self, run: impl Fn(T, Work) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = TaskResult> + Send + 'static,
    {
        self.handlers.insert(T::NAME, Box::new(move |task, work| Ok(run(serde_json::from_str(task)?, work).boxed())));
        self
    }

    pub(super) fn start(
        self: &Arc<Self>,
        order: Arc<StageOrder>,
        schema: SchemaRef,
        partition: usize,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(schema, 2);
        let (worker, output, wrap) = (Arc::clone(self), stream.tx(), self.wrap_failure);
        let inputs: Vec<_> = inputs.into_iter().map(|rows| reporting_errors(rows, output.clone())).collect();
        let run = async move {
            let work = Work { engine: worker.engine(&order.site)?, partition, inputs: inputs.into(), output };
            let handler = worker.handlers.get(&*order.name).ok_or("this executor does not know the task")?;
            handler(order.task.get(), work)?.await
        };
        let failed = move |error: Box<dyn Error + Send + Sync>| DataFusionError::Execution(wrap(&describe(&*error)));
        stream.spawn_on(run.map(move |done| done.map_err(failed)), &self.runtime);
        stream.build()
    }

    fn engine(&self, site: &Site) -> Result<Engine, Box<dyn Error + Send + Sync>> {
        const OWN: &str = env!("CARGO_PKG_VERSION");
        if site.version != OWN {
            return Err(
                format!("an executor has icebrew {OWN}, and the driver {}; they must be equal", site.version).into()
            );
        }
        let (mut engines, key) = (self.engines.lock().unwrap_or_else(PoisonError::into_inner), Fingerprint::of(site));
        if let Some(engine) = engines.get(&key) {
            return Ok(engine.clone());
        }
        let engine =
            Engine::new(Storage::with_settings(site.storage.clone())?, Settings { zone: site.zone, ..self.settings })?;
        Ok(engines.entry(key).or_insert(engine.without_views()).clone())
    }
}

/// An input's error goes out as it is. By its type the scheduler knows of rows that were lost, and makes them again.
fn reporting_errors(rows: SendableRecordBatchStream, output: Output) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let rows = rows.or_else(move |error| {
        let (output, copy) = (output.clone(), DataFusionError::Execution(error.to_string()));
        async move { output.send(Err(error)).map(|_| Err(copy)).await }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, rows))
}
