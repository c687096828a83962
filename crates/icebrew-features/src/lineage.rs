//! Which input columns each column of a feature set comes from.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use icebrew_table::{Engine, TableName};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::{FeatureSetSpec, Inputs, Op, Result, Timeline};

/// Columns of input tables.
pub type Origins = BTreeSet<(TableName, String)>;

#[derive(Clone, Debug, Default)]
pub struct ColumnLineage {
    /// What each column's values are computed from.
    pub columns: IndexMap<String, Origins>,
    /// What decides which rows there are: the columns that are filtered, joined, grouped or sorted on.
    pub rows: Origins,
}

impl FeatureSetSpec {
    /// It reads no rows. A Python function may use any column of its inputs, so all count as deciding its rows.
    pub async fn lineage(&self, engine: &Engine, inputs: &Inputs) -> Result<ColumnLineage> {
        let mut lineage = ColumnLineage::default();
        if let Some(sql) = self.sql_for(engine, inputs, engine.zone().current(self.every))? {
            let empty = inputs.iter().map(|(name, input)| {
                (name.clone(), Arc::new(EmptyTable::new(Arc::clone(input.rows.schema().inner()))) as _)
            });
            let plan = engine.query(&sql, empty.collect()).await?.into_unoptimized_plan();
            let names = plan.schema().fields().iter().map(|field| field.name().clone());
            lineage.columns = names.zip(trace(&plan, &mut lineage.rows)).collect();
        } else if let Some((table, input)) = self.from.as_ref().and_then(|from| inputs.get_key_value(from)) {
            let read = |sql: &String| columns_in(engine, sql, input.rows.schema().as_arrow());
            let named = |name: &String| crate::field(input.rows.schema().as_arrow(), name).ok().map(|at| at.name());
            let origin = |name: &String| (table.clone(), name.clone());
            let time = if let Timeline::Events { time } = &input.timeline { Some(time) } else { None };
            lineage
                .columns
                .extend(self.key.iter().map(|key| (key.clone(), named(key).iter().map(|&it| origin(it)).collect())));
            lineage.rows.extend(self.key.iter().filter_map(named).chain(time).map(origin));
            for (name, aggregate) in &self.aggregate {
                let time = time.filter(|_| aggregate.op == Op::TimeSinceLast);
                let mut origins: Origins =
                    aggregate.column.iter().chain(&aggregate.by).filter_map(named).chain(time).map(origin).collect();
                origins.extend(aggregate.filter.iter().flat_map(read).map(|name| origin(&name)));
                lineage
                    .columns
                    .extend(aggregate.windows.iter().map(|days| (format!("{name}_{days}"), origins.clone())));
            }
        } else {
            for (table, input) in inputs {
                let fields = input.rows.schema().fields().iter();
                lineage.rows.extend(fields.map(|field| (table.clone(), field.name().clone())));
            }
        }
        if !self.derived.is_empty() {
            let schema = iceberg::arrow::schema_to_arrow_schema(&self.layout(engine, inputs).await?.schema)?;
            for (name, sql) in &self.derived {
                let used = columns_in(engine, sql, &schema);
                let origins = used.iter().filter_map(|name| lineage.columns.get(name)).flatten().cloned().collect();
                lineage.columns.insert(name.clone(), origins);
            }
        }
        Ok(lineage)
    }
}

fn columns_in(engine: &Engine, sql: &str, schema: &arrow::datatypes::Schema) -> Vec<String> {
    let parsed = engine.parse_expression(sql, schema).ok();
    parsed.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect()
}

/// The origins of each column of `plan`. Those that decide its rows are added to `rows`.
fn trace(plan: &LogicalPlan, rows: &mut Origins) -> Vec<Origins> {
    let inputs = plan.inputs().into_iter().map(|input| (input.schema(), trace(input, rows))).collect_vec();
    let of_column = |column: &_| inputs.iter().find_map(|(schema, all)| all.get(schema.maybe_index_of_column(column)?));
    let of = |expression: &Expr, rows: &mut Origins| {
        let mut origins = Origins::new();
        let _ = expression.apply(|part| {
            match part {
                Expr::Column(column) => origins.extend(of_column(column).into_iter().flatten().cloned()),
                Expr::ScalarSubquery(query) => origins.extend(trace(&query.subquery, rows).into_iter().flatten()),
                Expr::InSubquery(test) => origins.extend(trace(&test.subquery.subquery, rows).into_iter().flatten()),
                Expr::Exists(test) => drop(trace(&test.subquery.subquery, rows)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
        origins
    };
    let deciding = match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_) => plan.expressions(),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.clone(),
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.on_expr.clone(),
        _ => Vec::new(),
    };
    for expression in &deciding {
        let origins = of(expression, rows);
        rows.extend(origins);
    }
    let (columns, expressions) = (plan.schema().columns(), plan.expressions());
    let origins = columns.iter().enumerate().map(|(at, column)| match plan {
        LogicalPlan::TableScan(scan) => {
            let table = scan.table_name.schema().map(|namespace| TableName::new(namespace, scan.table_name.table()));
            table.map(|table| (table, column.name.clone())).into_iter().collect()
        }
        LogicalPlan::Projection(projection) => of(&projection.expr[at], rows),
        LogicalPlan::Distinct(Distinct::On(distinct)) => of(&distinct.select_expr[at], rows),
        LogicalPlan::Unnest(unnest) => inputs[0].1[unnest.dependency_indices[at]].clone(),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::RecursiveQuery(_) => {
            inputs.iter().filter_map(|(_, all)| all.get(at)).flatten().cloned().collect()
        }
        _ => match expressions.iter().find(|expression| expression.schema_name().to_string() == column.name) {
            Some(computed) => of(computed, rows),
            None => of_column(column).cloned().unwrap_or_default(),
        },
    });
    origins.collect()
}
