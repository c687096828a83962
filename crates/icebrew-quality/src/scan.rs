//! Measures all constraints in one scan. One that fails to compile or run does not stop the others.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_core::{Day, Suggestion, describe};
use icebrew_table::{Engine, RowExpression, TableError, column};
use itertools::Itertools;

use crate::{CheckResult, Constraint, Metric, MetricState, QualityError, Result, Suite, invalid};

/// A constraint's state, or why it has none.
type Outcome = Result<MetricState, String>;

impl Suite {
    /// Judges `rows` by several named suites, in one scan. Results are in the order written.
    /// `day` only labels them: `rows` are that day's.
    pub async fn run_all(
        engine: &Engine,
        suites: &[(&str, &Suite)],
        rows: DataFrame,
        day: Option<Day>,
    ) -> Result<Vec<CheckResult>> {
        let constraints =
            || suites.iter().flat_map(|&(name, suite)| suite.constraints.iter().map(move |each| (name, suite, each)));
        let schema = rows.schema().as_arrow().clone();
        let parsed: Vec<_> =
            constraints().map(|(.., constraint)| Measure::parse(engine, constraint, &schema)).collect();
        let expressions = parsed.iter().flatten().flat_map(|measure| measure.values.iter().chain(&measure.filter));
        let used: Vec<_> = expressions.flat_map(Expr::column_refs).map(|used| used.name.clone()).unique().collect();
        let rows = rows.select(used.iter().map(|name| column(name)).collect::<Vec<_>>())?;

        let compile = |measure: Result<Measure<Expr>>| measure?.compile(engine, rows.schema().as_arrow());
        let measures: Arc<[_]> =
            parsed.into_iter().map(|measure| compile(measure).map_err(|error| describe(&error))).collect();
        let streams = rows.execute_stream_partitioned().await?;
        let scans: Vec<_> =
            streams.into_iter().map(|batches| SpawnedTask::spawn(scan(Arc::clone(&measures), batches))).collect();
        let mut outcomes = blank(&measures);
        for scan in scans {
            let part = scan.join_unwind().await.map_err(TableError::from)??;
            outcomes = outcomes.into_iter().zip(part).map(|(state, part)| Ok(state?.merge(part?))).collect();
        }
        let judge = |((name, suite, constraint), outcome): (_, Outcome)| {
            CheckResult::new(name, suite, constraint, day, outcome.map(|state| state.value()))
        };
        Ok(constraints().zip(outcomes).map(judge).collect())
    }

    /// An `error` for each constraint, for when the rows cannot be read at all.
    pub fn unmeasured(&self, name: &str, day: Option<Day>, problem: &str) -> Vec<CheckResult> {
        self.constraints
            .iter()
            .map(|constraint| CheckResult::new(name, self, constraint, day, Err(problem.to_owned())))
            .collect()
    }
}

struct Measure<E> {
    metric: Metric,
    values: Vec<E>,
    filter: Option<E>,
}

impl Measure<Expr> {
    fn parse(engine: &Engine, constraint: &Constraint, schema: &Schema) -> Result<Self> {
        let named = |name: &String| {
            // The exact name wins over one in another letter case.
            let same = schema.fields().iter().filter(|field| field.name().eq_ignore_ascii_case(name));
            match same.max_by_key(|field| field.name() == name) {
                Some(field) if constraint.metric == Metric::Mean && field.data_type().is_temporal() => {
                    invalid(format!("`{name}` holds times, not numbers"))
                }
                Some(field) => Ok(column(field.name())),
                None => {
                    let nearest = Suggestion::nearest(name, schema.fields().iter().map(|field| field.name()));
                    Err(QualityError::UnknownColumn { column: name.clone(), nearest })
                }
            }
        };
        let condition = |sql: &String| Ok(engine.parse_condition(sql, schema)?);
        Ok(Self {
            metric: constraint.metric,
            values: constraint
                .column_names()
                .map(named)
                .chain(constraint.predicate.iter().map(condition))
                .try_collect()?,
            filter: constraint.filter.as_ref().map(condition).transpose()?,
        })
    }

    fn compile(self, engine: &Engine, schema: &Schema) -> Result<Measure<RowExpression>> {
        let compile = |expression| engine.compile(expression, schema);
        Ok(Measure {
            metric: self.metric,
            values: self.values.into_iter().map(compile).try_collect()?,
            filter: self.filter.map(compile).transpose()?,
        })
    }
}

impl Measure<RowExpression> {
    fn update(&self, state: &mut MetricState, batch: &RecordBatch) -> Result<()> {
        let batch = match &self.filter {
            Some(filter) => &filter_record_batch(batch, &filter.holds(batch)?)?,
            None => batch,
        };
        let values: Vec<_> = self.values.iter().map(|value| value.evaluate(batch)).try_collect()?;
        state.update(batch.num_rows(), &values)
    }
}

type Measures = Arc<[Result<Measure<RowExpression>, String>]>;

fn blank(measures: &Measures) -> Vec<Outcome> {
    measures
        .iter()
        .map(|measure| measure.as_ref().map(|measure| MetricState::new(measure.metric)).map_err(String::clone))
        .collect()
}

async fn scan(measures: Measures, mut batches: SendableRecordBatchStream) -> Result<Vec<Outcome>> {
    let mut outcomes = blank(&measures);
    while let Some(batch) = batches.try_next().await? {
        for (measure, outcome) in measures.iter().zip(&mut outcomes) {
            if let (Ok(measure), Ok(state)) = (measure, &mut *outcome)
                && let Err(error) = measure.update(state, &batch)
            {
                *outcome = Err(describe(&error));
            }
        }
    }
    Ok(outcomes)
}
