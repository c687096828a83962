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
use datafusion::logical_expr::JoinType::Inner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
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
            None => {
                // Only a hash join keeps the nulls of `NOT IN`.
                let mut state = state.clone();
                state.config_mut().options_mut().optimizer.prefer_hash_join = true;
                DefaultPhysicalPlanner::default().create_physical_plan(query, &state).await
            }
        }
    }
}

impl Remote {
    /// The plan of `rows`, in at most `partitions`. It is `None` for a query that must run on the driver: one that
    /// reads no table, reads files by name, or would not survive the way.
    pub async fn plan(&self, rows: &DataFrame, partitions: usize) -> Result<Option<Plan>> {
        let (state, query) = rows.clone().into_parts();
        self.plan_query(&state.optimize(&query)?, &state, partitions).await
    }

    async fn plan_query(&self, query: &LogicalPlan, state: &SessionState, partitions: usize) -> Result<Option<Plan>> {
        let (mut rows, mut fewest, mut most, mut may_leave) = (None, 1, usize::MAX, true);
        query.apply_with_subqueries(|node| {
            match node {
                LogicalPlan::TableScan(scan) => {
                    rows = rows.max(source_as_provider(&scan.source).ok().and_then(|table| stored_rows(&*table)));
                }
                // With two partitions or more it is a sort-merge join, which would forget the nulls of `NOT IN`.
                LogicalPlan::Join(join) if join.null_aware => may_leave = false,
                LogicalPlan::Join(join) if !join.on.is_empty() => fewest = 2,
                LogicalPlan::Join(join) if join.join_type != Inner => most = 1,
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => may_leave = false,
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(rows) = rows.filter(|_| may_leave) else { return Ok(None) };
        let tasks = ((rows / ROWS_PER_TASK) as usize).min(self.slots().await?).min(partitions).max(fewest).min(most);
        let mut state = state.clone();
        state.config_mut().options_mut().execution.target_partitions = tasks;
        state.config_mut().set_extension(Arc::new(Planning(self.clone())));
        let mut plan = DefaultPhysicalPlanner::default().create_physical_plan(query, &state).await?;
        if partitions == 1 && plan.output_partitioning().partition_count() > 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        Ok((!plan.exists(|node| Ok(needs_one_process(node)))? && self.cluster.can_send(&plan)).then_some(plan))
    }
}

fn needs_one_process(node: &Plan) -> bool {
    let names_files = |scan: &DataSourceExec| scan.data_source().is::<FileScanConfig>();
    let shares_matches = |join: &NestedLoopJoinExec| {
        *join.join_type() != Inner && join.right().output_partitioning().partition_count() > 1
    };
    // Ballista drops the limit of a hash join, and swaps its sides though a later step relies on their order.
    node.is::<HashJoinExec>()
        || node.downcast_ref().is_some_and(names_files)
        || node.downcast_ref().is_some_and(shares_matches)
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
