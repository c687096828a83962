use icebrew_core::{Day, fill_template};
use serde::Deserialize;

use crate::{Result, invalid};

/// Rows of a PostgreSQL database, copied once a day.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresSpec {
    /// The name of a connection.
    pub connection: String,
    /// A table or view, named as in SQL.
    pub table: Option<String>,
    /// In place of `table`: a SQL query.
    pub query: Option<String>,
    /// The column that says when a row last changed. With it, only changed rows are copied.
    pub updated_at: Option<String>,
    /// The columns that tell which earlier row a changed one replaces.
    #[serde(default)]
    pub key: Vec<String>,
    /// The first copy also stands for the days from this one on.
    pub since: Option<Day>,
}

impl PostgresSpec {
    pub(super) fn check(&self) -> Result<()> {
        if self.table.is_some() == self.query.is_some() {
            invalid("`postgres` needs either a `table` or a `query`")
        } else if self.updated_at.is_some() == self.key.is_empty() {
            invalid("`updated_at` and `key` go together; without them, each copy is whole")
        } else if self.query.as_ref().is_some_and(|query| fill_template(query, &[("ds", "")]) != *query) {
            invalid("`query` takes no {{ ds }}: a copy is of the database as it is now")
        } else {
            Ok(())
        }
    }
}
