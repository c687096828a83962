//! The driver's side: it hands plans to a scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::describe;
use icebrew_table::TableError;
use icebrew_table::remote::{Cluster, Plan};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::codec::Codec;
use crate::{Address, failure};

const COUNT_EVERY: Duration = Duration::from_secs(5);
/// A job waits this many counts for an executor to come back.
const PATIENCE: u32 = 12;

#[derive(Debug)]
pub struct Ballista {
    address: Address,
    http: reqwest::Client,
    codec: Codec,
    slots: Mutex<Option<(Instant, usize)>>,
}

impl Ballista {
    /// It connects when it first has work.
    pub fn new(address: Address) -> Result<Self, TableError> {
        // Ballista has no TLS, and loading the system's certificates would take longer than a small job.
        let http = icebrew_io::http_client().tls_certs_only([]).no_proxy().timeout(Duration::from_secs(10)).build();
        let http = http.map_err(|error| TableError::Cluster(describe(&error)))?;
        Ok(Self { address, http, codec: Codec::default(), slots: Mutex::default() })
    }

    fn url(&self) -> String {
        format!("http://{}:{}", self.address.host, self.address.port)
    }

    async fn count_slots(&self) -> Result<usize, TableError> {
        let executors = async {
            self.http.get(format!("{}/api/executors", self.url())).send().await?.error_for_status()?.json().await
        };
        let executors: Vec<Value> = executors.await.map_err(|error| {
            TableError::Cluster(format!(
                "there is no scheduler at {}: {}",
                self.address,
                describe(&error.without_url())
            ))
        })?;
        match executors.iter().filter_map(|executor| executor["specification"]["task_slots"].as_u64()).sum() {
            0 => Err(TableError::Cluster(format!(
                "{0} has no executors; start one with `icebrew cluster executor --scheduler {0}`",
                self.address
            ))),
            slots => Ok(slots as usize),
        }
    }

    async fn submit(&self, plan: Plan, config: SessionConfig) -> Result<SendableRecordBatchStream, DataFusionError> {
        let (session, own) = (uuid::Uuid::new_v4().to_string(), config.ballista_config());
        execute_physical_plan::<PhysicalPlanNode>(self.url(), &own, plan, &self.codec, session, config).await
    }

    /// Keeps a job from waiting for ever, and returns if it has no executors left.
    ///
    /// Ballista 54 resets a lost executor's tasks, but offers tasks only when a job comes, a task ends or an executor
    /// joins. If the others are idle, none of that happens, so this sends an empty job: `revive_offers` is private.
    /// Executors that pull their tasks need no prompt, but they fall silent while all their slots are busy, and a
    /// long task would then have them taken for lost.
    async fn watch(&self, config: &SessionConfig) -> TableError {
        let mut misses = 0;
        loop {
            tokio::time::sleep(COUNT_EVERY).await;
            match self.slots().await {
                Err(error) if misses == PATIENCE => return error,
                Err(_) => misses += 1,
                Ok(_) => {
                    let nothing = Arc::new(EmptyExec::new(Schema::empty().into()));
                    let _ = tokio::time::timeout(COUNT_EVERY, self.submit(nothing, config.clone())).await;
                    misses = 0;
                }
            }
        }
    }
}

#[async_trait]
impl Cluster for Ballista {
    fn configure(&self, config: SessionConfig) -> SessionConfig {
        // If it fails, plans with functions cannot be sent, and run on the driver.
        let _ = self.codec.session(config.options().execution.time_zone.as_deref().unwrap_or_default());
        crate::configured(config)
    }

    async fn slots(&self) -> Result<usize, TableError> {
        let mut known = self.slots.lock().await;
        match *known {
            Some((counted, slots)) if counted.elapsed() < COUNT_EVERY => Ok(slots),
            _ => Ok(known.insert((Instant::now(), self.count_slots().await?)).1),
        }
    }

    fn can_send(&self, plan: &Plan) -> bool {
        // The encoding forgets that an aggregate reads its rows backwards.
        let is_backwards = |step: &AggregateExec| step.aggr_expr().iter().any(|aggregate| aggregate.is_reversed());
        let read_back = || {
            let encoded = PhysicalPlanNode::try_from_physical_plan(Arc::clone(plan), &self.codec)?;
            encoded.try_into_physical_plan(&self.codec.session("UTC")?.task_ctx(), &self.codec)
        };
        !plan.exists(|node| Ok(node.downcast_ref().is_some_and(is_backwards))).unwrap_or(true) && read_back().is_ok()
    }

    async fn execute(&self, plan: Plan, config: SessionConfig) -> Result<SendableRecordBatchStream, TableError> {
        let schema = plan.schema();
        let rows = tokio::select! {
            rows = self.submit(plan, config.clone()) => rows,
            error = self.watch(&config) => return Err(error),
        };
        let rows = match rows {
            Ok(rows) => rows.left_stream(),
            // Ballista gives up on lost rows if their error has passed through a join.
            Err(error) if error.message().contains("FetchFailed(") => stream::iter([Err(error)]).right_stream(),
            Err(error) => return Err(TableError::Cluster(failure::cause(&error.message()))),
        };
        let lost = |error| {
            TableError::Cluster(format!("an executor was lost with a part of the result; run it again ({error})"))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            rows.map_err(move |error| DataFusionError::External(lost(error).into())),
        )))
    }
}
