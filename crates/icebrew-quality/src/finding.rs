//! A constraint's value. Some need more than states: the schema, a query, another table or earlier days.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::logical_expr::{lit, try_cast};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icebrew_table::{TableName, parse_type, type_name};
use itertools::Itertools;

use crate::named::Named;
use crate::probe::Plan;
use crate::scan::{measure, states_of};
use crate::state::State;
use crate::{CheckResult, Checker, Constraint, Metric, QualityError, Result, Rows, invalid, remote, value};

/// The name under which `custom_sql` sees the judged rows.
const OWN_ROWS: &str = "rows";
const DRIFT_DAYS: u16 = 7;

/// One constraint on some rows, after their scan.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    /// Its result, not yet measured.
    pub(crate) blank: &'a CheckResult,
    pub(crate) constraint: &'a Constraint,
    pub(crate) plan: &'a Plan,
    pub(crate) rows: &'a Rows,
    /// Of the plan's probes.
    pub(crate) states: &'a [&'a State],
}

/// What is known of one constraint before it is judged.
#[derive(Default)]
pub(crate) struct Finding {
    pub(crate) value: Option<f64>,
    /// What the value does not tell.
    pub(crate) detail: Option<String>,
    pub(crate) lacks_history: bool,
    /// The keys that `references` looks in.
    pub(crate) others: Option<DataFrame>,
}

impl Checker<'_> {
    pub(crate) async fn find(&self, case: Case<'_>) -> Result<Finding> {
        let Case { constraint, plan, rows, states, .. } = case;
        let (schema, present) = (rows.frame.schema().as_arrow(), chrono::Utc::now().timestamp_micros());
        // A past day is as fresh as it was at its end.
        let now = rows.days().map_or(present, |(_, last)| present.min(self.engine.zone().end_of(last)));
        let own_value =
            |states: &[&State]| value::value(constraint, states, now as f64 / 1e6, self.engine.settings().cores);
        let value = match (constraint.metric, &constraint.table) {
            (Metric::ColumnCount, _) => Some(schema.fields().len() as f64),
            (Metric::ColumnExists, _) => {
                Some(f64::from(constraint.column_names().all(|name| Named::find(schema, name).is_ok())))
            }
            (Metric::Schema, _) => return compare_schema(constraint, schema),
            (Metric::CustomSql, _) => self.query(case).await?,
            (Metric::DistributionDrift, _) => return self.drift(case).await,
            (Metric::RowCountMatch, Some(other)) => {
                let (own, theirs) = (
                    own_value(states)?.unwrap_or(0.0),
                    self.surroundings.table(other, rows.days()).await?.count().await?,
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

    async fn drift(&self, Case { blank, constraint, plan, rows, states }: Case<'_>) -> Result<Finding> {
        let Some((day, _)) = rows.days() else {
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

    async fn query(&self, Case { blank, constraint, plan, rows, .. }: Case<'_>) -> Result<Option<f64>> {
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
                let number = icebrew_table::cast_strictly(only.column(0), &DataType::Float64)?;
                Ok(number.as_primitive::<Float64Type>().iter().next().flatten())
            }
            _ => invalid("the query must give one row of one column"),
        }
    }
}

/// The share of the expected columns that are there, with their type.
fn compare_schema(constraint: &Constraint, schema: &Schema) -> Result<Finding> {
    let (expected, mut differences) = (constraint.expect.iter().flatten().collect_vec(), Vec::new());
    for &(name, wanted) in &expected {
        let wanted = type_name(&parse_type(wanted)?);
        match Named::find(schema, name).map(|column| column.sql_type()) {
            Ok(found) if found.eq_ignore_ascii_case(&wanted) => {}
            Ok(found) => differences.push(format!("`{name}` is {found}, not {wanted}")),
            Err(_) => differences.push(format!("`{name}` is missing")),
        }
    }
    let value = (!expected.is_empty()).then(|| 1.0 - differences.len() as f64 / expected.len() as f64);
    Ok(Finding { value, detail: Some(differences.join(", ")), ..Finding::default() })
}
