//! Runs statements, one commit each.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use arrow::datatypes::DataType::{Int64, Utf8};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{self, Ident};
use icebrew_catalog::TableName;
use icebrew_metadata::{AsOf, Backoff, MetadataError, Table};
use serde::Serialize;
use serde_json::json;

use super::scope::{Scope, select};
use super::syntax::{Command, Notes, Statement, parse_condition};
use super::wrong;
use crate::item_rows::rows_of;
use crate::{Engine, Explanation, Result, TableError, Warehouse};

/// Runs SQL on a warehouse, and remembers `USE` and `SET`.
#[derive(Clone, Debug)]
pub struct SqlSession {
    pub(super) warehouse: Warehouse,
    pub(super) folder: PathBuf,
    pub(super) namespace: String,
    pub(super) overwrites_dynamically: bool,
    pub(super) defined_elsewhere: BTreeSet<TableName>,
}

#[derive(Debug)]
pub enum Outcome {
    /// A query, planned and not yet run.
    Rows(Box<DataFrame>),
    Done(Effect),
}

/// What a statement did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Effect {
    /// Such as `created` or `changed`.
    pub action: &'static str,
    /// The table or namespace.
    pub name: String,
    pub inserted: Option<u64>,
    pub updated: Option<u64>,
    /// `None` also where whole files went unread.
    pub deleted: Option<u64>,
    pub snapshot_id: Option<i64>,
}

impl Effect {
    pub(super) fn on(name: impl ToString, action: &'static str) -> Self {
        Self { action, name: name.to_string(), ..Self::default() }
    }

    pub(super) fn on_table(table: &Table, action: &'static str) -> Self {
        Self { snapshot_id: table.snapshot().map(|snapshot| snapshot.snapshot_id()), ..Self::on(table.name(), action) }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.action)?;
        let counts = [(self.inserted, "inserted"), (self.updated, "updated"), (self.deleted, "deleted")];
        counts.into_iter().try_for_each(|(count, verb)| count.map_or(Ok(()), |count| write!(f, ", {count} {verb}")))
    }
}

impl SqlSession {
    pub fn new(warehouse: Warehouse) -> Self {
        let (folder, namespace) = (std::env::current_dir().unwrap_or_default(), "default".to_owned());
        Self { warehouse, folder, namespace, overwrites_dynamically: false, defined_elsewhere: BTreeSet::new() }
    }

    /// Where relative paths in statements start. By default it is the current folder.
    pub fn with_folder(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    /// Names tables whose columns, partitioning and order a project sets, and SQL therefore may not.
    /// The name `*` stands for all of a namespace.
    pub fn with_defined_tables(self, tables: impl IntoIterator<Item = TableName>) -> Self {
        Self { defined_elsewhere: tables.into_iter().collect(), ..self }
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    pub(super) fn engine(&self) -> &Engine {
        self.warehouse.engine()
    }

    /// Runs statements in order, and returns the rows of the last. For a change, that is its [`Effect`] as one row.
    pub async fn run(&mut self, sql: &str) -> Result<DataFrame> {
        let mut last = None;
        for statement in Statement::parse_all(sql)? {
            last = Some(self.execute(&statement).await?);
        }
        match last {
            Some(Outcome::Rows(rows)) => Ok(*rows),
            Some(Outcome::Done(effect)) => Ok(self.engine().session().read_batch(rows_of(
                [effect],
                &[
                    ("action", Utf8, &|it| json!(it.action)),
                    ("name", Utf8, &|it| json!(it.name)),
                    ("inserted", Int64, &|it| json!(it.inserted)),
                    ("updated", Int64, &|it| json!(it.updated)),
                    ("deleted", Int64, &|it| json!(it.deleted)),
                    ("snapshot_id", Int64, &|it| json!(it.snapshot_id)),
                ],
            )?)?),
            None => wrong("there is no statement to run"),
        }
    }

    /// A change that conflicts with another writer's runs again, on the rows as they then are.
    pub async fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut backoff = Backoff::default();
        loop {
            match self.attempt(statement).await {
                Err(TableError::Metadata(MetadataError::Conflict { .. })) if backoff.pause().await => {}
                outcome => return outcome,
            }
        }
    }

    /// Boxed, since each crate that awaits an `async fn` compiles it anew, with all that it awaits.
    fn attempt<'a>(&'a mut self, statement: &'a Statement) -> futures::future::BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.carry_out(statement))
    }

    async fn carry_out(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut scope = Scope::new(self, &statement.notes);
        let effect = match statement.command.clone() {
            Command::Query(query) => {
                let rows = scope.plan(*query).await?;
                return Ok(Outcome::Rows(scope.respelled(rows)?.into()));
            }
            Command::Show(what) => return Ok(Outcome::Rows(self.show(&mut scope, what).await?.into())),
            Command::Insert(insert) => self.insert(&mut scope, *insert).await?,
            Command::Change(change) => self.change_rows(&mut scope, *change).await?,
            Command::Define(definition) => self.define(&mut scope, *definition).await?,
            Command::Use(namespace) => {
                self.namespace = self.existing_namespace(&namespace).await?;
                Effect::on(&self.namespace, "in use")
            }
            Command::OverwriteDynamically(is_dynamic) => {
                self.overwrites_dynamically = is_dynamic;
                Effect::on("partitionOverwriteMode", if is_dynamic { "dynamic" } else { "static" })
            }
        };
        Ok(Outcome::Done(effect))
    }

    /// What each layer of a table's metadata would prune for a query with this condition.
    pub async fn explain(&self, name: &TableName, condition: Option<&str>) -> Result<Explanation> {
        let (condition, notes) = parse_condition(condition.unwrap_or("true"))?;
        let mut scope = Scope::new(self, &notes);
        let path = [&name.namespace, &name.table].map(|part| Ident::with_quote('"', part));
        let table = scope.table(&path).await?;
        let from = ast::TableWithJoins { relation: Scope::named(path.to_vec())?, joins: Vec::new() };
        self.engine().explain_scan(&table, scope.query(select(Vec::new(), from, Some(condition))?).await?).await
    }

    /// The microseconds after the epoch of a time as SQL has it within quotes.
    pub async fn instant(&self, time: &str) -> Result<i64> {
        Scope::new(self, &Notes::default())
            .instant(ast::Expr::value(ast::Value::SingleQuotedString(time.to_owned())))
            .await
    }

    pub async fn point_at(&self, time: &str) -> Result<AsOf> {
        Ok(AsOf::at_micros(self.instant(time).await?))
    }
}
