//! `INSERT INTO` and `INSERT OVERWRITE`.

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::prelude::DataFrame;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr};
use iceberg::spec::{NestedFieldRef, Transform};
use icebrew_metadata::{Table, column_position};
use itertools::Itertools;

use super::assign::{assigner, keep_digits};
use super::scope::{Scope, select};
use super::syntax::Insert;
use super::{Effect, SqlSession, wrong};
use crate::edit::{Edit, Others};
use crate::write::RowMode;
use crate::{Result, column};

/// The columns of these names, of which none may be named twice.
pub(super) fn columns_named<'a>(
    table: &Table,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<NestedFieldRef>> {
    let fields = table.schema().as_struct().fields();
    let find = |name: &String| {
        column_position(fields, name).map(|at| fields[at].clone()).map_err(|problem| table.refused(problem))
    };
    let columns: Vec<_> = names.into_iter().map(find).try_collect()?;
    match columns.iter().duplicates_by(|column| column.id).next() {
        Some(twice) => wrong(format!("column `{}` is named twice", twice.name)),
        None => Ok(columns),
    }
}

pub(super) fn check_count(table: &Table, columns: &[NestedFieldRef], given: usize) -> Result<()> {
    if given == columns.len() {
        return Ok(());
    }
    let names = columns.iter().map(|column| &column.name).join(", ");
    wrong(format!("`{}` needs {} values in a row ({names}), and gets {given}", table.name(), columns.len()))
}

impl SqlSession {
    pub(super) async fn insert(&self, scope: &mut Scope<'_>, insert: Insert) -> Result<Effect> {
        let mut edit = scope.edit(&insert.table).await?;
        let table = edit.table.clone();
        let fixed = self.fixed_values(scope, &table, &insert)?;
        let is_free = |column: &&NestedFieldRef| fixed.iter().all(|(other, _)| other.id != column.id);
        let mut columns = match &insert.columns {
            Some(names) => columns_named(&table, names)?,
            None => table.schema().as_struct().fields().iter().filter(is_free).cloned().collect(),
        };
        let rows = if insert.by_name {
            scope.query(*insert.rows).await?
        } else {
            self.rows_for(scope, &table, &columns, *insert.rows).await?
        };
        if insert.by_name {
            columns = columns_named(&table, rows.schema().fields().iter().map(|field| field.name()))?;
        }
        if let Some(twice) = columns.iter().find(|column| !is_free(column)) {
            return wrong(format!("column `{}` already has a value in PARTITION (…)", twice.name));
        }
        let inserted = self.write(&mut edit, rows, &columns, &fixed).await?;

        let is_dynamic = fixed.len() < insert.partition.len() || fixed.is_empty() && self.overwrites_dynamically;
        let others = match insert.overwrites {
            true if is_dynamic => Others::GoWhereWritten,
            true if fixed.is_empty() => Others::Go,
            true => self.clear_partition(scope, &mut edit, fixed).await.map(|()| Others::Stay)?,
            false => Others::Stay,
        };
        let table = edit.commit(RowMode::of(&table, "delete")?, others).await?;
        Ok(Effect {
            inserted: Some(inserted),
            ..Effect::on_table(&table, if insert.overwrites { "overwritten" } else { "changed" })
        })
    }

    /// Writes `rows` into `columns`, in order. The other columns get their value in `fixed`, or else null.
    pub(super) async fn write(
        &self,
        edit: &mut Edit,
        rows: DataFrame,
        columns: &[NestedFieldRef],
        fixed: &[(NestedFieldRef, Expr)],
    ) -> Result<u64> {
        check_count(&edit.table, columns, rows.schema().fields().len())?;
        let given = columns.iter().cloned().zip(rows.schema().columns().into_iter().map(Expr::Column));
        let mut given: std::collections::HashMap<_, _> =
            given.chain(fixed.iter().cloned()).map(|(column, value)| (column.id, value)).collect();
        let mut values = Vec::new();
        for column in edit.table.schema().as_struct().fields() {
            let value = given.remove(&column.id).unwrap_or(lit(ScalarValue::Null));
            values.push(assigner(column, self.engine().zone())?(value).alias(&column.name));
        }
        edit.writer.write_all(rows.select(values)?).await
    }

    /// Plans rows whose values are meant for `columns`, in order.
    pub(super) async fn rows_for(
        &self,
        scope: &mut Scope<'_>,
        table: &Table,
        columns: &[NestedFieldRef],
        mut query: ast::Query,
    ) -> Result<DataFrame> {
        let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        match &mut *query.body {
            // Each value goes straight to its column's type: a type that all rows share could round some.
            SetExpr::Values(values) if is_bare => {
                let assigners: Vec<_> =
                    columns.iter().map(|column| assigner(column, self.engine().zone())).try_collect()?;
                let mut rows = Vec::new();
                for row in values.rows.drain(..) {
                    check_count(table, columns, row.content.len())?;
                    let cells =
                        itertools::izip!(row.content, columns, &assigners).map(|(mut value, column, assign)| {
                            keep_digits(&mut value, column);
                            scope.constant(value).map(assign)
                        });
                    rows.push(cells.try_collect()?);
                }
                return Ok(DataFrame::new(scope.context().state(), LogicalPlanBuilder::values(rows)?.build()?));
            }
            SetExpr::Select(select) => {
                for (item, column) in select.projection.iter_mut().zip(columns) {
                    let (SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }) = item else {
                        break;
                    };
                    keep_digits(value, column);
                }
            }
            _ => {}
        }
        scope.query(query).await
    }

    /// The values that `PARTITION (…)` gives.
    fn fixed_values(
        &self,
        scope: &mut Scope<'_>,
        table: &Table,
        insert: &Insert,
    ) -> Result<Vec<(NestedFieldRef, Expr)>> {
        let (spec, mut fixed) = (table.metadata().default_partition_spec(), Vec::new());
        for (column, (_, value)) in
            columns_named(table, insert.partition.iter().map(|(name, _)| name))?.into_iter().zip(&insert.partition)
        {
            if !spec.fields().iter().any(|field| (field.source_id, field.transform) == (column.id, Transform::Identity))
            {
                return wrong(format!(
                    "`{}` is not partitioned by the plain values of `{}`",
                    table.name(),
                    column.name
                ));
            }
            if let Some(mut value) = value.clone() {
                keep_digits(&mut value, &column);
                let value = assigner(&column, self.engine().zone())?(scope.constant(value)?);
                fixed.push((column, value));
            }
        }
        Ok(fixed)
    }

    async fn clear_partition(
        &self,
        scope: &mut Scope<'_>,
        edit: &mut Edit,
        values: Vec<(NestedFieldRef, Expr)>,
    ) -> Result<()> {
        use datafusion::logical_expr::{Operator, binary_expr};
        let from = ast::TableWithJoins { relation: Scope::target(&Ident::new("target"))?, joins: Vec::new() };
        let mut rows = scope.query(select(Vec::new(), from, None)?).await?;
        for (field, value) in values {
            let stored = column(&field.name.to_ascii_lowercase());
            // The second part alone is right. The first lets the scan skip other partitions.
            let is_near = stored.clone().eq(value.clone()).or(value.clone().is_null());
            rows = rows.filter(is_near.and(binary_expr(stored, Operator::IsNotDistinctFrom, value)))?;
        }
        edit.remove_all(rows).await
    }
}
