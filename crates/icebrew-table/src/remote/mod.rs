//! Work on other machines. This is all that the other crates know of a cluster; `icebrew-cluster` supplies one.
//!
//! A job is a DataFusion plan. icebrew's own steps are [`Stage`]s in it, each a [`Task`] as plain data. A task may
//! run more than once, so it only writes files under new names, and says what it did in its replies.

mod packets;
mod planner;
mod stage;
mod tasks;
mod worker;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::Zone;
use icebrew_io::StorageSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::packets::{Packet, Shuffle, packets_in};
pub(crate) use self::planner::{ClusterPlanner, Planning};
pub use self::stage::{Stage, StageOrder};
pub use self::worker::{TaskResult, Work, Worker};
use crate::{Result, TableError};

/// An executor may die after a job has ended, and take its part of the result with it.
const ATTEMPTS: usize = 3;

pub type Plan = Arc<dyn ExecutionPlan>;

#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// Turns off what cannot work across machines.
    fn configure(&self, config: SessionConfig) -> SessionConfig;

    /// How many tasks it runs at once. It fails if that is none.
    async fn slots(&self) -> Result<usize>;

    fn can_send(&self, plan: &Plan) -> bool;

    /// Returns once the job has ended. The stream fails only if rows were lost with an executor.
    async fn execute(&self, plan: Plan, config: SessionConfig) -> Result<SendableRecordBatchStream>;
}

/// Names a kind of work among all that a [`Worker`] does.
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
}

/// What an executor must know of a project. Credentials do not serialise.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Site {
    version: String,
    zone: Zone,
    storage: StorageSettings,
}

/// An engine's cluster.
#[derive(Clone, Debug)]
pub struct Remote {
    cluster: Arc<dyn Cluster>,
    site: Site,
    config: SessionConfig,
}

impl Remote {
    pub(crate) fn new(cluster: Arc<dyn Cluster>, zone: Zone, storage: StorageSettings, config: SessionConfig) -> Self {
        Self { cluster, site: Site { version: env!("CARGO_PKG_VERSION").to_owned(), zone, storage }, config }
    }

    pub async fn slots(&self) -> Result<usize> {
        self.cluster.slots().await
    }

    /// `task`, once for each of `partitions`. Its output is its replies.
    pub fn spread<T: Task>(&self, task: &T, partitions: usize) -> Result<Plan> {
        Ok(Arc::new(Stage::new(self.order(task, partitions)?, packets::schema(), Vec::new())))
    }

    /// `task`, once for each partition of `inputs`, which have equally many.
    pub fn over<T: Task>(&self, task: &T, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Stage::new(self.order(task, 1)?, packets::schema(), inputs)))
    }

    pub(crate) fn order<T: Task>(&self, task: &T, partitions: usize) -> Result<StageOrder> {
        let task = serde_json::value::to_raw_value(task).map_err(unsendable)?;
        Ok(StageOrder { name: T::NAME.to_owned(), site: self.site.clone(), partitions, rows: None, task })
    }

    /// Runs a job whose last stage is a task. Each partition's replies come in order, and from one attempt.
    pub async fn replies<R: DeserializeOwned>(&self, plan: Plan) -> Result<Vec<Packet<R>>> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let config = packets::config_for(&plan, self.config.clone());
            match packets_in(self.cluster.execute(Arc::clone(&plan), config).await?).try_collect().await {
                Err(_) if attempt < ATTEMPTS => {}
                replies => return replies,
            }
        }
    }

    /// Once some rows are handed out, a lost executor is an error.
    async fn rows(&self, plan: Plan) -> Result<SendableRecordBatchStream> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut rows = self.cluster.execute(Arc::clone(&plan), self.config.clone()).await?;
            match rows.next().await {
                Some(Err(_)) if attempt < ATTEMPTS => {}
                first => {
                    return Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), stream::iter(first).chain(rows))));
                }
            }
        }
    }
}

fn unsendable(error: impl std::fmt::Display) -> TableError {
    TableError::Cluster(format!("a message between the driver and an executor is not valid: {error}"))
}
