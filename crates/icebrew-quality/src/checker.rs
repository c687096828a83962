//! Measures and judges the constraints of some suites on the same rows.

use arrow::array::AsArray;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Schema};
use async_trait::async_trait;
use datafusion::logical_expr::{lit, try_cast};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_core::{Slot, describe};
use icebrew_table::{Engine, TableName, Warehouse, iceberg_schema, parse_type, type_name};
use itertools::Itertools;

use crate::probe::{Named, Plan};
use crate::scan::{Outcomes, measure};
use crate::state::State;
use crate::{
    CheckResult, Constraint, History, Metric, QualityError, Result, Rows, Status, Suite, invalid, remote, samples,
    value,
};

/// The name under which `custom_sql` sees the judged rows.
const OWN_ROWS: &str = "rows";
const DRIFT_DAYS: u16 = 7;

/// What some metrics compare the rows with.
#[async_trait]
pub trait Surroundings: Sync {
    /// Another table. With `days`, only its rows from the first to the last, if it has days.
    async fn table(&self, name: &TableName, days: Option<(Slot, Slot)>) -> Result<DataFrame>;

    /// The judged table's rows of an earlier day, if they are published.
    async fn earlier_rows(&self, _day: Slot) -> Result<Option<Rows>> {
        Ok(None)
    }
}

/// For rows that have no other tables around them.
pub struct Alone;

#[async_trait]
impl Surroundings for Alone {
    async fn table(&self, name: &TableName, _: Option<(Slot, Slot)>) -> Result<DataFrame> {
        invalid(format!("there is no table `{name}` here"))
    }
}

#[async_trait]
impl Surroundings for Warehouse {
    async fn table(&self, name: &TableName, _: Option<(Slot, Slot)>) -> Result<DataFrame> {
        Ok(self.engine().read(&Warehouse::table(self, name).await?)?)
    }
}

pub struct Checker<'a> {
    pub engine: &'a Engine,
    pub surroundings: &'a dyn Surroundings,
    /// For anomalies and drift.
    pub history: Option<&'a History>,
}

/// What is known of one constraint before it is judged.
#[derive(Default)]
struct Finding {
    value: Option<f64>,
    /// What the value does not tell.
    detail: Option<String>,
    lacks_history: bool,
    /// The keys that `references` looks in.
    others: Option<DataFrame>,
}

impl<'a> Checker<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, surroundings: &Alone, history: None }
    }

    /// Judges `rows` by several named suites, in one scan. Results are in the order written.
    pub async fn check(&self, suites: &[(&str, &Suite)], rows: &Rows) -> Result<Vec<CheckResult>> {
        let constraints = suites
            .iter()
            .flat_map(|&(name, suite)| suite.constraints.iter().map(move |each| (name, suite, each)))
            .collect_vec();
        let plans = constraints
            .iter()
            .map(|(.., constraint)| Plan::new(self.engine, constraint, rows.frame.schema().as_arrow()))
            .collect_vec();
        let probes = plans.iter().flatten().flat_map(|plan| &plan.probes).collect_vec();
        let outcomes =
            measure(self.engine, rows, &constraints.iter().map(|&(.., each)| each).collect_vec(), &probes).await?;
        let (days, mut results) = (days_of(rows), Vec::new());
        for ((name, suite, constraint), plan) in constraints.into_iter().zip(plans) {
            let last_day = days.map(|(_, last)| last).filter(|_| rows.day.is_none());
            let blank =
                CheckResult { last_day, ..CheckResult::new(name, suite, constraint, days.map(|(first, _)| first)) };
            let judged = async { self.judge(blank.clone(), constraint, &plan?, rows, &outcomes).await };
            results.push(judged.await.unwrap_or_else(|error| blank.broken(&describe(&error))));
        }
        Ok(results)
    }

    async fn judge(
        &self,
        blank: CheckResult,
        constraint: &Constraint,
        plan: &Plan,
        rows: &Rows,
        outcomes: &Outcomes,
    ) -> Result<CheckResult> {
        let states = states_of(plan, outcomes)?;
        let Finding { value, detail, mut lacks_history, others } =
            self.find(&blank, constraint, plan, rows, &states).await?;
        let mut bounds = constraint.bounds();
        if let Some(anomaly) = &constraint.anomaly {
            let (day, history) = (
                rows.day.unwrap_or(self.engine.zone().today().into()),
                self.history.filter(|_| blank.last_day.is_none()),
            );
            let usual = history.and_then(|history| anomaly.bounds(&history.passed(&blank, day, anomaly.reach())));
            lacks_history |= usual.is_none();
            bounds = usual.map_or(bounds, |usual| bounds.and(usual));
        }
        let (measure, detail) = (&blank.measure, detail.iter().map(|detail| format!(": {detail}")).join(""));
        let (status, message) = match value {
            Some(value) if value.is_nan() => (Status::Failed, Some(format!("{measure} is NaN, which keeps no bound"))),
            Some(value) if !bounds.allows(value) => {
                let reason = if constraint.bounds().allows(value) { "earlier days make it" } else { "must be" };
                (Status::Failed, Some(format!("{measure} is {value}, and {reason} {bounds}{detail}")))
            }
            None if !lacks_history || constraint.metric != Metric::DistributionDrift => {
                (Status::NoData, Some(format!("{measure} has no values to measure")))
            }
            _ => (
                Status::Passed,
                lacks_history.then(|| format!("{measure} has too little history to be compared with earlier days")),
            ),
        };
        let mut samples = Vec::new();
        if let (Status::Failed, Some(value)) = (status, value) {
            // A failure stands whether or not its rows can be shown.
            samples = samples::of_failure(constraint, plan, rows.frame.clone(), (value, bounds), others)
                .await
                .unwrap_or_default();
        }
        Ok(CheckResult {
            value,
            status,
            message,
            samples,
            bins: value::bins(constraint, &states),
            ..blank.within(bounds)
        })
    }

    async fn find(
        &self,
        blank: &CheckResult,
        constraint: &Constraint,
        plan: &Plan,
        rows: &Rows,
        states: &[&State],
    ) -> Result<Finding> {
        let (schema, present) = (rows.frame.schema().as_arrow(), chrono::Utc::now().timestamp_micros());
        // A past day is as fresh as it was at its end.
        let now = days_of(rows).map_or(present, |(_, last)| present.min(self.engine.zone().end_of(last)));
        let own_value =
            |states: &[&State]| value::value(constraint, states, now as f64 / 1e6, self.engine.settings().cores);
        let value = match (constraint.metric, &constraint.table) {
            (Metric::ColumnCount, _) => Some(schema.fields().len() as f64),
            (Metric::ColumnExists, _) => {
                Some(f64::from(constraint.column_names().all(|name| Named::find(schema, name).is_ok())))
            }
            (Metric::Schema, _) => return compare_schema(constraint, schema),
            (Metric::CustomSql, _) => self.query(blank, constraint, plan, rows).await?,
            (Metric::DistributionDrift, _) => return self.drift(blank, constraint, plan, rows, states).await,
            (Metric::RowCountMatch, Some(other)) => {
                let (own, theirs) = (
                    own_value(states)?.unwrap_or(0.0),
                    self.surroundings.table(other, days_of(rows)).await?.count().await?,
                );
                let detail = Some(format!("there are {own} rows here and {theirs} there"));
                return Ok(Finding {
                    value: (own > 0.0 || theirs > 0).then(|| own / theirs as f64),
                    detail,
                    ..Finding::default()
                });
            }
            (Metric::References, Some(other)) if let [State::Frequencies(keys)] = states => {
                let (mut keys, others) = (keys.clone(), self.keys_of(other, constraint, plan).await?);
                let mut batches = others.clone().execute_stream().await?;
                while let Some(batch) = batches.try_next().await? {
                    keys.mark(batch.columns())?;
                }
                return Ok(Finding {
                    value: own_value(&[&State::Frequencies(keys)])?,
                    others: Some(others),
                    ..Finding::default()
                });
            }
            (Metric::References, Some(other)) if let [State::Summary(_)] = states => {
                let (others, probes) = (self.keys_of(other, constraint, plan).await?, plan.probes.iter().collect_vec());
                let marked = remote::scan(self.engine, &rows.frame, &[constraint], &probes, Some(&others)).await?;
                let Some(marked) = marked.and_then(|mut outcomes| outcomes.pop()) else {
                    return invalid(format!("the cluster cannot read `{other}`"));
                };
                let value = own_value(&[&marked.map_err(QualityError::Invalid)?])?;
                return Ok(Finding { value, others: Some(others), ..Finding::default() });
            }
            _ => own_value(states)?,
        };
        Ok(Finding { value, ..Finding::default() })
    }

    /// The other table's keys, in the types of the judged ones. A key that such a type cannot hold matches nothing.
    async fn keys_of(&self, table: &TableName, constraint: &Constraint, plan: &Plan) -> Result<DataFrame> {
        let (mut rows, mut keys) = (self.surroundings.table(table, None).await?, Vec::new());
        for (position, (name, own)) in
            constraint.to.iter().flatten().chain(constraint.column_names()).zip(&plan.columns).enumerate()
        {
            let other = Named::find(rows.schema().as_arrow(), name)?;
            let key = try_cast(other.value.clone(), own.data_type.clone());
            if !(other.data_type.is_string() && own.data_type.is_string() || other.data_type == own.data_type) {
                rows = rows.filter(try_cast(key.clone(), other.data_type).eq(other.value))?;
            }
            keys.push(key.alias(format!("__icebrew_key_{position}")));
        }
        Ok(rows.select(keys)?)
    }

    async fn drift(
        &self,
        blank: &CheckResult,
        constraint: &Constraint,
        plan: &Plan,
        rows: &Rows,
        states: &[&State],
    ) -> Result<Finding> {
        let Some((day, _)) = days_of(rows) else {
            return invalid("drift compares days; give the suite a `time` column");
        };
        let mut earlier = Vec::new();
        let days = (day.day() - i32::from(constraint.days.unwrap_or(DRIFT_DAYS))).through(day.day() - 1);
        for day in days.map(|earlier| day.on(earlier)) {
            if !self.history.is_some_and(|history| history.has_failed(blank, day)) {
                earlier.extend(self.surroundings.earlier_rows(day).await?);
            }
        }
        let value = match earlier.is_empty() {
            true => None,
            false => value::drift(
                states,
                &states_of(
                    plan,
                    &measure(self.engine, &Rows::joined(earlier)?, &[constraint], &plan.probes.iter().collect_vec())
                        .await?,
                )?,
            )?,
        };
        // Against itself, only a day with no rows has no value.
        Ok(Finding {
            value,
            lacks_history: value.is_none() && value::drift(states, states)?.is_some(),
            ..Finding::default()
        })
    }

    async fn query(
        &self,
        blank: &CheckResult,
        constraint: &Constraint,
        plan: &Plan,
        rows: &Rows,
    ) -> Result<Option<f64>> {
        let sql = constraint.sql.as_deref().unwrap_or_default();
        let sql = blank.day.map_or(sql.to_owned(), |day| day.fill(sql));
        let mut tables = Vec::new();
        for name in self.engine.tables_in(&sql)? {
            let is_own = name == TableName::new("default", OWN_ROWS) || name.to_string() == blank.subject;
            let table = if is_own {
                rows.frame.clone().filter(plan.filter.clone().unwrap_or(lit(true)))?
            } else {
                self.surroundings.table(&name, None).await?
            };
            tables.push((name, table.into_view()));
        }
        let found = self.engine.query(&sql, tables).await?.limit(0, Some(2))?.collect().await?;
        match found.iter().filter(|batch| batch.num_rows() > 0).exactly_one() {
            Ok(only) if (only.num_rows(), only.num_columns()) == (1, 1) => {
                let number = cast_with_options(
                    only.column(0),
                    &DataType::Float64,
                    &CastOptions { safe: false, ..CastOptions::default() },
                )?;
                Ok(number.as_primitive::<Float64Type>().iter().next().flatten())
            }
            _ => invalid("the query must give one row of one column"),
        }
    }
}

/// The first and last.
fn days_of(rows: &Rows) -> Option<(Slot, Slot)> {
    rows.parts.iter().chain([rows]).filter_map(|rows| rows.day).minmax().into_option()
}

pub(crate) fn states_of<'a>(plan: &Plan, outcomes: &'a Outcomes) -> Result<Vec<&'a State>> {
    plan.probes
        .iter()
        .map(|probe| outcomes[&probe.identity()].as_ref().map_err(|problem| QualityError::Invalid(problem.clone())))
        .collect()
}

/// A column's type as SQL names it.
pub(crate) fn sql_type(data_type: &DataType) -> String {
    let stored = iceberg_schema(&Schema::new(vec![arrow::datatypes::Field::new("column", data_type.clone(), true)]));
    stored.map_or_else(|_| data_type.to_string(), |schema| type_name(&schema.as_struct().fields()[0].field_type))
}

/// The share of the expected columns that are there, with their type.
fn compare_schema(constraint: &Constraint, schema: &Schema) -> Result<Finding> {
    let (expected, mut differences) = (constraint.expect.iter().flatten().collect_vec(), Vec::new());
    for &(name, wanted) in &expected {
        let wanted = type_name(&parse_type(wanted)?);
        match Named::find(schema, name).map(|column| sql_type(&column.data_type)) {
            Ok(found) if found.eq_ignore_ascii_case(&wanted) => {}
            Ok(found) => differences.push(format!("`{name}` is {found}, not {wanted}")),
            Err(_) => differences.push(format!("`{name}` is missing")),
        }
    }
    let value = (!expected.is_empty()).then(|| 1.0 - differences.len() as f64 / expected.len() as f64);
    Ok(Finding { value, detail: Some(differences.join(", ")), ..Finding::default() })
}
