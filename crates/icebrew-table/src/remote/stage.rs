use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::stats::{Precision, Statistics};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use serde::{Deserialize, Serialize};

use super::{Plan, Site, Worker};

/// A task, as only executors read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageOrder {
    pub(super) name: String,
    pub(super) site: Site,
    pub(super) partitions: usize,
    /// About how many it gives.
    pub(crate) rows: Option<usize>,
    pub(super) task: Box<serde_json::value::RawValue>,
}

/// The node of a plan that runs a task on each partition.
#[derive(Clone, Debug)]
pub struct Stage {
    order: Arc<StageOrder>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    worker: Option<Arc<Worker>>,
}

pub(super) fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    )
    .into()
}

impl Stage {
    pub fn new(order: impl Into<Arc<StageOrder>>, schema: SchemaRef, inputs: Vec<Plan>) -> Self {
        let order = order.into();
        let partitions = inputs.first().map_or(order.partitions, |input| input.output_partitioning().partition_count());
        Self { properties: properties(schema, partitions), order, inputs, worker: None }
    }

    /// Only with a worker can it run.
    pub fn with_worker(self, worker: Option<Arc<Worker>>) -> Self {
        Self { worker, ..self }
    }

    pub fn order(&self) -> &StageOrder {
        &self.order
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stage: {}", self.order.name)
    }
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(Arc::clone(&self.order), self.schema(), inputs).with_worker(self.worker.clone())))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = self.order.rows.map(|rows| rows / partition.map_or(1, |_| self.order.partitions));
        Ok(Statistics::new_unknown(&self.schema())
            .with_num_rows(rows.map_or(Precision::Absent, Precision::Inexact))
            .into())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(worker) = &self.worker else { return datafusion::common::internal_err!("only executors run stages") };
        let inputs = self.inputs.iter().map(|input| input.execute(partition, Arc::clone(&context)));
        Ok(worker.start(Arc::clone(&self.order), self.schema(), partition, inputs.collect::<Result<_>>()?))
    }
}
