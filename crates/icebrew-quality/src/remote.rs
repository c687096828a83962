//! One scan of some rows on an executor. States that grow with the rows stay there, and only their summaries return.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_core::describe;
use icebrew_table::Engine;
use icebrew_table::remote::{self, Task, TaskResult, Work, Worker};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::probe::{Plan, Probe};
use crate::scan::{Outcome, needed_columns, scan_batches};
use crate::state::{State, Summary};
use crate::{Constraint, Result, invalid};

/// Its inputs are the rows' columns with no rows, the needed columns, and perhaps keys to mark.
#[derive(Serialize, Deserialize)]
struct Measure {
    /// Probes hold functions that cannot be sent, so the executor makes them again from these.
    constraints: Vec<Constraint>,
    identities: Vec<String>,
}

impl Task for Measure {
    const NAME: &str = "measure";
}

/// Lets an executor measure checks.
pub fn add_tasks(worker: Worker) -> Worker {
    worker.on(Measure::run)
}

/// `probes` are among those of `constraints`. `None` if there is no cluster, or it cannot read the rows.
pub(crate) async fn scan(
    engine: &Engine,
    rows: &DataFrame,
    constraints: &[&Constraint],
    probes: &[&Probe],
    marks: Option<&DataFrame>,
) -> Result<Option<Vec<Outcome>>> {
    let Some(remote) = engine.remote().filter(|_| !constraints.is_empty()) else { return Ok(None) };
    let mut inputs: Vec<remote::Plan> = vec![Arc::new(EmptyExec::new(Arc::clone(rows.schema().inner())))];
    for rows in [Some(&needed_columns(rows.clone(), probes)?), marks].into_iter().flatten() {
        let Some(plan) = remote.plan(rows, 1).await? else { return Ok(None) };
        let is_whole = plan.output_partitioning().partition_count() == 1;
        inputs.push(if is_whole { plan } else { Arc::new(CoalescePartitionsExec::new(plan)) });
    }
    let identities = probes.iter().map(|probe| probe.identity()).collect();
    let task = Measure { constraints: constraints.iter().copied().cloned().collect(), identities };
    Ok(Some(remote.replies(remote.over(&task, inputs)?).await?.into_iter().map(|reply| reply.head).collect()))
}

impl Measure {
    async fn run(self, work: Work) -> TaskResult {
        let (engine, mut inputs) = (&work.engine, work.inputs().into_iter());
        let (columns, rows) = inputs.next().zip(inputs.next()).ok_or("there are no rows to measure")?;
        let (schema, marks) = (columns.schema(), inputs.next());
        let plans = self.constraints.iter().filter_map(|constraint| Plan::new(engine, constraint, &schema).ok());
        let known: std::collections::HashMap<_, _> =
            plans.flat_map(|plan| plan.probes).map(|it| (it.identity(), it)).collect();
        let probes = self.identities.iter().map(|identity| known.get(identity)).collect::<Option<Vec<_>>>();
        let probes =
            probes.map_or_else(|| invalid("the executor reads a constraint in another way than the driver"), Ok)?;
        let mut outcomes = scan_batches(engine, &rows.schema(), vec![rows], &probes).await?;
        if let (Some(mut marks), [Ok(State::Frequencies(keys))]) = (marks, &mut outcomes[..]) {
            while let Some(batch) = marks.try_next().await? {
                keys.mark(batch.columns())?;
            }
        }
        let shares =
            self.constraints.iter().filter_map(|constraint| constraint.quantile).chain([0.25, 0.75]).collect_vec();
        for (probe, outcome) in probes.iter().zip(outcomes) {
            let outcome = match outcome {
                Ok(State::Frequencies(keys)) => {
                    Summary::of(&keys, probe.kind, &shares).map(State::Summary).map_err(|error| describe(&error))
                }
                small => small,
            };
            work.reply(&outcome, None).await?;
        }
        Ok(())
    }
}
