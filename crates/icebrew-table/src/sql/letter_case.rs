//! Names match in any letter case, as in Spark. DataFusion sees them all in lower case, and results get theirs back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::Expr;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Ident};
use itertools::Itertools;

use crate::Result;

#[derive(Default)]
pub(super) struct Spellings {
    columns: HashMap<String, String>,
    /// Of the members of structs, which keep their names.
    members: HashMap<String, String>,
    /// The columns and members that have members.
    nested: HashSet<String>,
}

impl Spellings {
    /// `table` with its columns in lower case.
    pub(super) fn fold(
        &mut self,
        session: &SessionContext,
        table: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        let schema = table.schema();
        let counts = schema.fields().iter().counts_by(|field| field.name().to_ascii_lowercase());
        let mut names = Vec::new();
        for (position, field) in schema.fields().iter().enumerate() {
            let lower = field.name().to_ascii_lowercase();
            // A name that could mean two columns means neither.
            let name = if counts[&lower] > 1 { format!("{lower} ({})", position + 1) } else { lower };
            self.columns.entry(name.clone()).or_insert_with(|| field.name().clone());
            self.note_members(field);
            names.push(name);
        }
        if schema.fields().iter().map(|field| field.name()).eq(&names) {
            return Ok(table);
        }
        Ok(renamed(session.read_table(table)?, names)?.into_view())
    }

    fn note_members(&mut self, field: &Field) {
        match field.data_type() {
            DataType::List(inner) | DataType::LargeList(inner) | DataType::Map(inner, _) => self.note_members(inner),
            DataType::Struct(members) => members.iter().for_each(|member| {
                self.members.entry(member.name().to_ascii_lowercase()).or_insert_with(|| member.name().clone());
                self.note_members(member);
            }),
            _ => return,
        }
        self.nested.insert(field.name().to_ascii_lowercase());
    }

    pub(super) fn note_alias(&mut self, alias: String) {
        self.columns.insert(alias.to_ascii_lowercase(), alias);
    }

    /// Spells the members that `expression` names as their struct does.
    pub(super) fn respell_members(&self, expression: &mut ast::Expr) {
        let respell = |name: &mut Ident| {
            if let Some(spelling) = self.members.get(&name.value.to_ascii_lowercase()) {
                *name = Ident::with_quote('"', spelling);
            }
        };
        match expression {
            ast::Expr::CompoundIdentifier(parts) => {
                parts
                    .iter_mut()
                    .skip_while(|part| !self.nested.contains(&part.value.to_ascii_lowercase()))
                    .skip(1)
                    .for_each(respell);
            }
            ast::Expr::CompoundFieldAccess { access_chain, .. } => {
                for step in access_chain.iter_mut().skip_while(|step| matches!(step, AccessExpr::Dot(_))) {
                    if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step {
                        respell(name);
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn restore(&self, rows: DataFrame) -> Result<DataFrame> {
        let folded = rows.schema().fields().iter().map(|field| field.name()).collect_vec();
        let names = folded.iter().map(|&name| self.columns.get(name).unwrap_or(name).clone()).collect_vec();
        if names.iter().eq(folded) { Ok(rows) } else { renamed(rows, names) }
    }
}

fn renamed(rows: DataFrame, names: Vec<String>) -> Result<DataFrame> {
    let rename = |(column, name): (datafusion::common::Column, String)| {
        Expr::Column(column.clone()).alias_qualified(column.relation, name)
    };
    let columns = rows.schema().columns().into_iter().zip(names).map(rename).collect_vec();
    Ok(rows.select(columns)?)
}
