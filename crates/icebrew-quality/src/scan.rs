//! The states of some probes, in at most one scan. A probe that fails does not stop the others.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::prelude::DataFrame;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};
use icebrew_core::describe;
use icebrew_table::{Engine, RowExpression, check_repeatable, column};
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::probe::{Plan, Probe};
use crate::state::State;
use crate::{Constraint, QualityError, Result, Rows, remote};

/// A probe's state, or why it has none.
pub(crate) type Outcome = Result<State, String>;
/// By [`Probe::identity`].
pub(crate) type Outcomes = HashMap<String, Outcome>;

/// A cluster needs the `constraints` that the probes are of.
pub(crate) async fn measure(
    engine: &Engine,
    rows: &Rows,
    constraints: &[&Constraint],
    probes: &[&Probe],
) -> Result<Outcomes> {
    let (probes, mut all) = (probes.iter().copied().unique_by(|probe| probe.identity()), Outcomes::new());
    let is_whole = |probe: &&Probe| rows.parts.is_empty() || engine.remote().is_some() && probe.kind.is_grouping();
    let (whole, by_part): (Vec<_>, Vec<_>) = probes.partition(is_whole);
    let scans = rows.parts.iter().map(|part| (part, &by_part)).chain([(rows, &whole)]);
    for (part, probes) in scans.filter(|(_, probes)| !probes.is_empty()).collect_vec() {
        for (identity, outcome) in measure_part(engine, part, constraints, probes).await? {
            let merged = if let Some(known) = all.remove(&identity) { merged(known, outcome) } else { outcome };
            all.insert(identity, merged);
        }
    }
    Ok(all)
}

pub(crate) fn states_of<'a>(plan: &Plan, outcomes: &'a Outcomes) -> Result<Vec<&'a State>> {
    plan.probes
        .iter()
        .map(|probe| outcomes[&probe.identity()].as_ref().map_err(|problem| QualityError::Invalid(problem.clone())))
        .collect()
}

fn merged(a: Outcome, b: Outcome) -> Outcome {
    let mut state = a?;
    state.merge(b?).map(|()| state).map_err(|error| describe(&error))
}

async fn measure_part(
    engine: &Engine,
    rows: &Rows,
    constraints: &[&Constraint],
    probes: &[&Probe],
) -> Result<Outcomes> {
    let (mut stored, mut outcomes, mut unknown) = (rows.load_states(engine).await, Outcomes::new(), Vec::new());
    for &probe in probes {
        match rows.listed_state(probe).or_else(|| stored.get(&probe.identity()).cloned()) {
            Some(state) => drop(outcomes.insert(probe.identity(), Ok(state))),
            None => unknown.push(probe),
        }
    }
    if !unknown.is_empty() {
        let before = stored.len();
        let scanned = match remote::scan(engine, &rows.frame, constraints, &unknown, None).await? {
            Some(outcomes) => outcomes,
            None => {
                let needed = needed_columns(rows.frame.clone(), &unknown)?;
                let schema = Arc::clone(needed.schema().inner());
                scan_batches(engine, &schema, needed.execute_stream_partitioned().await?, &unknown).await?
            }
        };
        for (probe, outcome) in unknown.iter().zip(scanned) {
            let is_lasting = !probe.kind.is_grouping()
                && probe.values.iter().chain(&probe.filter).all(|value| check_repeatable(value).is_ok());
            stored.extend(outcome.iter().filter(|_| is_lasting).map(|state| (probe.identity(), state.clone())));
            outcomes.insert(probe.identity(), outcome);
        }
        if stored.len() > before {
            rows.store_states(engine, stored).await;
        }
    }
    Ok(outcomes)
}

struct Compiled {
    blank: State,
    values: Vec<RowExpression>,
    filter: Option<RowExpression>,
    /// Of the scan's columns, those that `values` need.
    columns: Vec<usize>,
}

impl Compiled {
    fn new(engine: &Engine, probe: &Probe, schema: &Schema, memory: usize) -> Result<Self> {
        let names = probe.values.iter().flat_map(Expr::column_refs).map(|used| used.name.as_str()).unique();
        let columns: Vec<_> = names.map(|name| schema.index_of(name)).try_collect()?;
        let own = schema.project(&columns)?;
        Ok(Self {
            blank: State::new(probe.kind, memory),
            values: probe.values.iter().map(|value| engine.compile(value.clone(), &own)).try_collect()?,
            filter: probe.filter.clone().map(|filter| engine.compile(filter, schema)).transpose()?,
            columns,
        })
    }

    fn update(&self, state: &mut State, batch: &RecordBatch) -> Result<()> {
        let mut rows = batch.project(&self.columns)?;
        if let Some(filter) = &self.filter {
            rows = arrow::compute::filter_record_batch(&rows, &filter.holds(batch)?)?;
        }
        state.update(
            rows.num_rows(),
            &self.values.iter().map(|value| value.evaluate(&rows)).collect::<Result<Vec<_>, _>>()?,
        )
    }
}

pub(crate) fn needed_columns(rows: DataFrame, probes: &[&Probe]) -> Result<DataFrame> {
    let expressions = probes.iter().flat_map(|probe| probe.values.iter().chain(&probe.filter));
    Ok(rows.select(
        expressions.flat_map(Expr::column_refs).map(|used| used.name.as_str()).unique().map(column).collect_vec(),
    )?)
}

pub(crate) async fn scan_batches(
    engine: &Engine,
    schema: &Schema,
    streams: Vec<SendableRecordBatchStream>,
    probes: &[&Probe],
) -> Result<Vec<Outcome>> {
    let (settings, groupings) = (engine.settings(), probes.iter().filter(|probe| probe.kind.is_grouping()).count());
    let memory = settings.memory_limit / 8 / settings.cores / groupings.max(1);
    let compile = |probe: &&Probe| Compiled::new(engine, probe, schema, memory).map_err(|error| describe(&error));
    let compiled: Arc<[_]> = probes.iter().map(compile).collect();
    // A day is often one file, and so one stream. Workers without a stream of their own share one.
    let streams = streams.into_iter().map(|batches| Mutex::new(batches.fuse()));
    let streams: Arc<[_]> = streams.collect();
    // Each has a thread, because tokio keeps tasks that wake one another on one core.
    let start = |first| {
        let scan = scan_streams(Arc::clone(&compiled), Arc::downgrade(&streams), first);
        SpawnedTask::spawn_blocking(move || Handle::current().block_on(scan))
    };
    let scans = (0..settings.cores).map(start).collect_vec();
    let mut outcomes = blank(&compiled);
    for scan in scans {
        outcomes = outcomes.into_iter().zip(scan.join_unwind().await??).map(|(a, b)| merged(a, b)).collect();
    }
    Ok(outcomes)
}

fn blank(probes: &[Result<Compiled, String>]) -> Vec<Outcome> {
    probes.iter().map(|probe| probe.as_ref().map(|probe| probe.blank.clone()).map_err(String::clone)).collect()
}

/// It stops early once nobody else holds `streams`.
async fn scan_streams(
    probes: Arc<[Result<Compiled, String>]>,
    streams: Weak<[Mutex<Fuse<SendableRecordBatchStream>>]>,
    first: usize,
) -> Result<Vec<Outcome>> {
    let mut outcomes = blank(&probes);
    let count = streams.upgrade().map_or(0, |streams| streams.len());
    for turn in first..first + count {
        while let Some(streams) = streams.upgrade()
            && let Some(batch) = async { streams[turn % count].lock().await.try_next().await }.await?
        {
            for (probe, outcome) in probes.iter().zip(&mut outcomes) {
                if let (Ok(probe), Ok(state)) = (probe, &mut *outcome)
                    && let Err(error) = probe.update(state, &batch)
                {
                    *outcome = Err(describe(&error));
                }
            }
        }
    }
    Ok(outcomes)
}
