//! `MERGE`, `UPDATE` and `DELETE`: one query finds each row's clause and its new values.

use std::ops::ControlFlow;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt32Type;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::expr::Case as CaseExpr;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::prelude::DataFrame;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, Ident, JoinConstraint, JoinOperator, SelectItem, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use futures::TryStreamExt;
use iceberg::spec::{NestedField, NestedFieldRef, Type};
use icebrew_core::Zone;
use icebrew_metadata::{Table, column_position};
use itertools::Itertools;

use super::assign::{assigner, keep_digits};
use super::insert::check_count;
use super::scope::{Scope, select};
use super::syntax::{Action, Case, Clause, RowChange, Values};
use super::{Effect, SqlSession, wrong};
use crate::edit::{Edit, Others, places};
use crate::scan::{FILE_NUMBER, POSITION};
use crate::write::RowMode;
use crate::{Result, column};

const IN_SOURCE: &str = "__icebrew_in_source";
const CLAUSE: &str = "__icebrew_clause";

/// A clause, with its expressions as positions in the list that is planned.
struct Step {
    case: Case,
    condition: Option<usize>,
    /// `None` deletes. Each value has the ids of the fields that lead to its own.
    values: Option<Vec<(Vec<i32>, usize)>>,
}

impl SqlSession {
    pub(super) async fn change_rows(&self, scope: &mut Scope<'_>, change: RowChange) -> Result<Effect> {
        let mut edit = scope.edit(&change.table).await?;
        let (table, mode) = (edit.table.clone(), RowMode::of(&edit.table, change.verb)?);
        if change.verb == "delete" && change.filter.is_none() {
            return Ok(Effect::on_table(&edit.commit(mode, Others::Go).await?, "emptied"));
        }
        let target = change.alias.clone().unwrap_or_else(|| Ident::new(&table.name().table));
        let (from, source) = joined(&change, &target)?;
        let mut listed = Listed { table: &table, target, source, expressions: Vec::new() };
        let steps: Vec<_> = change.clauses.into_iter().map(|clause| listed.step(clause)).try_collect()?;
        let olds = table
            .schema()
            .as_struct()
            .fields()
            .iter()
            .map(|field| listed.add(member_of(&listed.target, &field.name)))
            .collect_vec();

        // The expressions are planned together with the join, and then put to use one by one.
        let items = listed.expressions.into_iter().enumerate();
        let items =
            items.map(|(at, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("__icebrew_{at}")) });
        let (state, plan) = scope.query(select(items.collect(), from, change.filter)?).await?.into_parts();
        let LogicalPlan::Projection(planned) = plan else {
            return wrong("this statement's expressions cannot be worked out row by row");
        };
        let expressions = planned.expr.into_iter().map(Expr::unalias).collect_vec();
        let rows = DataFrame::new(state, planned.input.as_ref().clone());
        let rows = rows
            .with_column(CLAUSE, clause_number(&steps, &expressions, change.source.is_some()))?
            .filter(column(CLAUSE).is_not_null())?;

        let mut outputs = [FILE_NUMBER, POSITION, CLAUSE].map(column).to_vec();
        if steps.iter().any(|step| step.values.is_some()) {
            for (field, old) in table.schema().as_struct().fields().iter().zip(olds) {
                outputs.push(
                    new_value(field, &expressions[old], &steps, &expressions, self.engine().zone())?.alias(&field.name),
                );
            }
        }
        let counts = apply(&mut edit, rows.select(outputs)?, &steps).await?;
        let count = |is_meant: fn(&Step) -> bool| {
            steps.iter().zip(&counts).filter(|(step, _)| is_meant(step)).map(|(_, count)| *count).sum1()
        };
        Ok(Effect {
            inserted: count(|step| step.case == Case::OnlyInSource),
            updated: count(|step| step.case != Case::OnlyInSource && step.values.is_some()),
            deleted: count(|step| step.values.is_none()),
            ..Effect::on_table(&edit.commit(mode, Others::Stay).await?, "changed")
        })
    }
}

/// Returns the number of rows of each step.
async fn apply(edit: &mut Edit, rows: DataFrame, steps: &[Step]) -> Result<Vec<u64>> {
    let only_deletes = steps.iter().all(|step| step.case != Case::Matched || step.values.is_none());
    let (mut batches, mut counts) = (rows.execute_stream().await?, vec![0; steps.len()]);
    while let Some(batch) = batches.try_next().await? {
        let clauses = batch.column(2).as_primitive::<UInt32Type>().values();
        for (place, &clause) in places(&batch).zip(clauses) {
            if place.is_none_or(|(file, position)| edit.remove(file, position)) {
                counts[clause as usize] += 1;
            } else if !only_deletes {
                return wrong(format!(
                    "a row of `{}` matches more than one row of the source; give the source one row per key",
                    edit.table.name()
                ));
            }
        }
        let is_written: BooleanArray =
            clauses.iter().map(|&clause| Some(steps[clause as usize].values.is_some())).collect();
        edit.writer.write(&filter_record_batch(&batch, &is_written)?).await?;
    }
    Ok(counts)
}

/// What follows `FROM`, and the name of the source.
fn joined(change: &RowChange, target: &Ident) -> Result<(ast::TableWithJoins, Option<Ident>)> {
    let target = Scope::target(target)?;
    let Some((source, on)) = change.source.clone() else {
        return Ok((ast::TableWithJoins { relation: target, joins: Vec::new() }, None));
    };
    let name = match &source {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => {
            name.0.iter().filter_map(|part| part.as_ident()).rfind(|part| part.quote_style != Some('['))
        }
        _ => None,
    };
    let name = Ident::with_quote('"', name.map_or("source".to_owned(), |name| name.value.to_ascii_lowercase()));
    let mut marked = Parser::new(&GenericDialect)
        .try_with_sql(&format!("(SELECT *, true AS {IN_SOURCE}) AS {name}"))?
        .parse_table_factor()?;
    if let TableFactor::Derived { subquery, .. } = &mut marked
        && let ast::SetExpr::Select(select) = &mut *subquery.body
    {
        select.from = vec![ast::TableWithJoins { relation: source, joins: Vec::new() }];
    }
    let has = |case| change.clauses.iter().any(|clause| clause.case == case);
    let join = match (has(Case::OnlyInSource), has(Case::OnlyInTarget)) {
        (false, false) => JoinOperator::Inner,
        (true, false) => JoinOperator::LeftOuter,
        (false, true) => JoinOperator::RightOuter,
        (true, true) => JoinOperator::FullOuter,
    };
    let joins = vec![ast::Join { relation: target, global: false, join_operator: join(JoinConstraint::On(on)) }];
    Ok((ast::TableWithJoins { relation: marked, joins }, Some(name)))
}

fn member_of(table: &Ident, column: &str) -> ast::Expr {
    ast::Expr::CompoundIdentifier(
        [&table.value, column].map(|part| Ident::with_quote('"', part.to_ascii_lowercase())).to_vec(),
    )
}

/// The expressions of all clauses.
struct Listed<'a> {
    table: &'a Table,
    target: Ident,
    source: Option<Ident>,
    expressions: Vec<ast::Expr>,
}

impl Listed<'_> {
    fn add(&mut self, expression: ast::Expr) -> usize {
        self.expressions.push(expression);
        self.expressions.len() - 1
    }

    fn step(&mut self, Clause { case, condition, action }: Clause) -> Result<Step> {
        let (first, fields) = (self.expressions.len(), self.table.schema().as_struct().fields());
        let condition = condition.map(|condition| self.add(condition));
        let whole = |values: Vec<_>| fields.iter().map(|field| vec![field.name.clone()]).zip(values).collect();
        let named: Option<Vec<_>> = match action {
            Action::Delete => None,
            Action::Write(Values::Named(named)) => Some(named),
            Action::Write(Values::InOrder(values)) => {
                Some(check_count(self.table, fields, values.len()).map(|()| whole(values))?)
            }
            Action::Write(Values::OfSource) => Some(whole(
                self.source
                    .iter()
                    .flat_map(|source| fields.iter().map(|field| member_of(source, &field.name)))
                    .collect(),
            )),
        };
        let values = named.map(|named| self.values(named)).transpose()?;
        let only_side = match case {
            Case::Matched => None,
            Case::OnlyInSource => self.source.as_ref(),
            Case::OnlyInTarget => Some(&self.target),
        };
        if let Some(side) = only_side {
            for expression in &mut self.expressions[first..] {
                let _ = expression.visit(&mut Qualify { side, depth: 0 });
            }
        }
        Ok(Step { case, condition, values })
    }

    fn values(&mut self, named: Vec<(Vec<String>, ast::Expr)>) -> Result<Vec<(Vec<i32>, usize)>> {
        let mut values: Vec<(Vec<i32>, usize)> = Vec::new();
        for (path, mut value) in named {
            let is_qualified = path.len() > 1 && path[0].eq_ignore_ascii_case(&self.target.value);
            let (mut fields, mut ids): (&[NestedFieldRef], _) = (self.table.schema().as_struct().fields(), Vec::new());
            for name in &path[usize::from(is_qualified)..] {
                let field = &fields[column_position(fields, name).map_err(|problem| self.table.refused(problem))?];
                keep_digits(&mut value, field);
                ids.push(field.id);
                fields = if let Type::Struct(members) = &*field.field_type { members.fields() } else { &[] };
            }
            if values.iter().any(|(other, _)| other.starts_with(&ids) || ids.starts_with(other)) {
                return wrong(format!("`{}` gets two values", path.join(".")));
            }
            values.push((ids, self.add(value)));
        }
        Ok(values)
    }
}

/// In a clause for the rows of one side, a bare name means that side's column.
struct Qualify<'a> {
    side: &'a Ident,
    depth: usize,
}

impl VisitorMut for Qualify<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<()> {
        match expression {
            ast::Expr::Identifier(name) if self.depth == 0 => *expression = member_of(self.side, &name.value),
            ast::Expr::CompoundFieldAccess { .. } => self.depth += 1,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<()> {
        self.depth -= usize::from(matches!(expression, ast::Expr::CompoundFieldAccess { .. }));
        ControlFlow::Continue(())
    }
}

/// The position of the first step that applies to a row, or null.
fn clause_number(steps: &[Step], expressions: &[Expr], has_source: bool) -> Expr {
    let applies = |step: &Step| {
        let is_case = match step.case {
            Case::Matched if has_source => column(POSITION).is_not_null().and(column(IN_SOURCE).is_not_null()),
            Case::Matched => lit(true),
            Case::OnlyInSource => column(POSITION).is_null(),
            Case::OnlyInTarget => column(IN_SOURCE).is_null(),
        };
        step.condition.into_iter().fold(is_case, |is_case, condition| is_case.and(expressions[condition].clone()))
    };
    Expr::Case(CaseExpr::new(
        None,
        steps.iter().zip(0u32..).map(|(step, number)| (applies(step).into(), lit(number).into())).collect(),
        None,
    ))
}

fn new_value(field: &NestedField, old: &Expr, steps: &[Step], expressions: &[Expr], zone: Zone) -> Result<Expr> {
    let (assign, mut branches) = (assigner(field, zone)?, Vec::new());
    for (step, number) in steps.iter().zip(0u32..) {
        let Some(values) = &step.values else { continue };
        let values = values.iter().map(|(ids, at)| (&ids[..], &expressions[*at])).collect_vec();
        // For an inserted row the old value is null, as the join found no row.
        branches.push((Box::new(lit(number)), Box::new(assign(changed(field, old.clone(), &values)))));
    }
    Ok(match &branches[..] {
        [(_, only)] if steps.len() == 1 => (**only).clone(),
        _ => Expr::Case(CaseExpr::new(
            Some(column(CLAUSE).into()),
            branches,
            Some(assign(lit(ScalarValue::Null)).into()),
        )),
    })
}

/// `old`, with those of `values` that are meant for `field` or its members.
fn changed(field: &NestedField, old: Expr, values: &[(&[i32], &Expr)]) -> Expr {
    let own = values.iter().filter_map(|&(ids, value)| Some((ids.strip_prefix(&[field.id])?, value))).collect_vec();
    match (&own[..], &*field.field_type) {
        ([([], value)], _) => (*value).clone(),
        ([_, ..], Type::Struct(members)) => {
            let member = |member: &NestedFieldRef| {
                [lit(&member.name), changed(member, get_field(old.clone(), member.name.as_str()), &own)]
            };
            named_struct(members.fields().iter().flat_map(member).collect())
        }
        _ => old,
    }
}
