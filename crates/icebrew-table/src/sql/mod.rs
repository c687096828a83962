//! SQL over the catalog's tables: Spark's statements around DataFusion's queries.

mod assign;
mod define;
mod insert;
mod letter_case;
mod merge;
mod scope;
mod session;
mod show;
mod syntax;

use std::sync::Arc;

use datafusion::catalog::{MemorySchemaProvider, TableProvider};
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::prelude::{DataFrame, SessionContext};
use icebrew_catalog::TableName;

pub use self::session::{Effect, Outcome, SqlSession};
pub use self::syntax::{Statement, parse_type, type_name};
use crate::engine::CATALOG;
use crate::{Engine, Result, TableError, Warehouse};

impl Engine {
    /// Plans a query that sees only `tables`.
    pub async fn query(&self, sql: &str, tables: Vec<(TableName, Arc<dyn TableProvider>)>) -> Result<DataFrame> {
        let session = self.session();
        for (name, table) in tables {
            register(&session, name, table)?;
        }
        Ok(session.sql_with_options(sql, read_only()).await?)
    }

    /// The tables that a query names.
    pub fn tables_in(&self, sql: &str) -> Result<Vec<TableName>> {
        let statement = self.state().sql_to_statement(sql, &self.state().config_options().sql_parser.dialect)?;
        let references = self.state().resolve_table_references(&statement)?;
        let name = |table: &TableReference| TableName::new(table.schema().unwrap_or("default"), table.table());
        let is_function = |table: &&TableReference| self.state().table_functions().contains_key(&table.to_string());
        Ok(references.iter().filter(|table| !is_function(table)).map(name).collect())
    }
}

impl Warehouse {
    /// Runs statements in a [`SqlSession`] of their own, and returns the rows of the last.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        SqlSession::new(self.clone()).run(sql).await
    }
}

fn read_only() -> SQLOptions {
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false)
}

fn wrong<T>(problem: impl Into<String>) -> Result<T> {
    Err(TableError::Statement(problem.into()))
}

fn register(session: &SessionContext, name: TableName, table: Arc<dyn TableProvider>) -> Result<()> {
    let catalog = session.catalog(CATALOG).ok_or_else(|| plan_datafusion_err!("the session has no catalog"))?;
    if catalog.schema(&name.namespace).is_none() {
        catalog.register_schema(&name.namespace, Arc::new(MemorySchemaProvider::new()))?;
    }
    session.register_table(TableReference::partial(name.namespace, name.table), table)?;
    Ok(())
}

/// The cause of a DataFusion error, without the names of the layers that passed it on.
pub(crate) fn message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::External(cause) => icebrew_core::describe(cause.as_ref()),
        DataFusionError::SQL(cause, _) => cause.to_string().replace("sql parser error", "the SQL is not valid"),
        DataFusionError::ResourcesExhausted(cause) => format!("out of memory; raise `memory_limit`. {cause}"),
        root => root.message().into_owned(),
    }
}
