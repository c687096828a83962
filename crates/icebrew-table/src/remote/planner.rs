//! Plans an engine's queries for its cluster.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result as QueryResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::{Plan, Remote, stage};
use crate::scan::stored_rows;
use crate::{Result, external};

/// Fewer rows than this are not worth a task of their own.
const ROWS_PER_TASK: u64 = 1 << 19;

/// In a session's settings, it makes scans into stages.
pub(crate) struct Planning(pub(crate) Remote);

#[derive(Debug)]
pub(crate) struct ClusterPlanner(pub(crate) Remote);

#[async_trait]
impl QueryPlanner for ClusterPlanner {
    async fn create_physical_plan(&self, query: &LogicalPlan, state: &SessionState) -> QueryResult<Plan> {
        // One partition is asked for to keep the order of the files, which a cluster would not.
        let keeps_order = state.config().target_partitions() == 1;
        match if keeps_order { None } else { self.0.plan_query(query, state, usize::MAX).await.map_err(external)? } {
            Some(job) => {
                Ok(Arc::new(Job { properties: stage::properties(job.schema(), 1), remote: self.0.clone(), job }))
            }
            None => DefaultPhysicalPlanner::default().create_physical_plan(query, state).await,
        }
    }
}

impl Remote {
    /// The plan of `rows`, in at most `partitions`. It is `None` for a query that must run on the driver: one that
    /// reads no table, or reads files by name, or cannot be sent.
    pub async fn plan(&self, rows: &DataFrame, partitions: usize) -> Result<Option<Plan>> {
        let (state, query) = rows.clone().into_parts();
        self.plan_query(&state.optimize(&query)?, &state, partitions).await
    }

    async fn plan_query(&self, query: &LogicalPlan, state: &SessionState, partitions: usize) -> Result<Option<Plan>> {
        let mut rows = None;
        query.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                rows = rows.max(source_as_provider(&scan.source).ok().and_then(|table| stored_rows(&*table)));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let is_query = !matches!(query, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
        let Some(rows) = rows.filter(|_| is_query) else { return Ok(None) };
        let mut state = state.clone();
        let most = partitions.min(self.slots().await?);
        state.config_mut().options_mut().execution.target_partitions =
            (rows / ROWS_PER_TASK).clamp(1, most as u64) as usize;
        state.config_mut().set_extension(Arc::new(Planning(self.clone())));
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(query, &state).await?;
        let names_files = |node: &Plan| {
            Ok(node.downcast_ref::<DataSourceExec>().is_some_and(|scan| scan.data_source().is::<FileScanConfig>()))
        };
        Ok((!plan.exists(names_files)? && self.cluster.can_send(&plan)).then_some(plan))
    }
}

/// On the driver, it stands for a plan that the cluster runs.
#[derive(Debug)]
struct Job {
    remote: Remote,
    job: Plan,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for Job {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ClusterJob")
    }
}

impl ExecutionPlan for Job {
    fn name(&self) -> &str {
        "ClusterJob"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> QueryResult<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> QueryResult<SendableRecordBatchStream> {
        let (remote, job) = (self.remote.clone(), Arc::clone(&self.job));
        let rows = futures::stream::once(async move { remote.rows(job).await.map_err(external) }).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
