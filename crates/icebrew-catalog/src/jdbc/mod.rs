//! The tables of Iceberg's JDBC catalog, which Spark, Trino and PyIceberg open too.

#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

use std::fmt::Debug;

use async_trait::async_trait;
use iceberg::TableUpdate;
use icebrew_io::Storage;

#[cfg(feature = "postgres")]
pub use self::postgres::PostgresCatalog;
pub use self::sqlite::SqliteCatalog;
use crate::pointer::{self, Pointers};
use crate::{Catalog, CommitOutcome, Result, TableName, TableVersion};

const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5) DEFAULT 'TABLE',
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

const IS_NAMED: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

/// Runs one statement, whose parameters and results are all text. `?1` is the first parameter.
#[async_trait]
pub trait Database: Debug + Send + Sync {
    async fn rows(&self, statement: &Statement<'_>, parameters: Vec<String>) -> Result<Vec<Vec<String>>>;
}

pub struct Statement<'a>(&'a str);

impl Statement<'_> {
    fn only_reads(&self) -> bool {
        self.0.starts_with("SELECT")
    }

    /// The older layout has no views, nor a column for them.
    fn text(&self, has_views: bool) -> String {
        self.0.replace("{is_table}", if has_views { "coalesce(iceberg_type, 'TABLE') = 'TABLE'" } else { "true" })
    }
}

/// A catalog in an SQL database. Several can share one, each under its name.
#[derive(Debug)]
pub struct JdbcCatalog<D> {
    database: D,
    name: String,
    storage: Storage,
}

impl<D: Database> JdbcCatalog<D> {
    /// The first parameter is the catalog's name.
    async fn rows(&self, statement: &str, others: &[&str]) -> Result<Vec<Vec<String>>> {
        let parameters = [self.name.as_str()].into_iter().chain(others.iter().copied()).map(str::to_owned).collect();
        self.database.rows(&Statement(statement), parameters).await
    }

    /// False if it changed no row.
    async fn change(&self, statement: &str, name: &TableName, others: &[&str]) -> Result<bool> {
        let parameters = [&[name.namespace.as_str(), &name.table], others].concat();
        Ok(!self.rows(&format!("{statement} RETURNING table_name"), &parameters).await?.is_empty())
    }
}

impl<D: Database> Pointers for JdbcCatalog<D> {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let query = format!("SELECT metadata_location FROM iceberg_tables WHERE {IS_NAMED} AND {{is_table}}");
        Ok(self.rows(&query, &[&name.namespace, &name.table]).await?.concat().pop())
    }

    async fn swap(&self, name: &TableName, base: Option<&str>, next: &TableVersion) -> Result<bool> {
        let Some(base) = base else {
            self.create_namespace(&name.namespace).await?;
            let insert = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                          VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
            return self.change(insert, name, &[&next.location]).await;
        };
        let update = format!(
            "UPDATE iceberg_tables SET metadata_location = ?5, previous_metadata_location = ?4
             WHERE {IS_NAMED} AND metadata_location = ?4"
        );
        self.change(&update, name, &[base, &next.location]).await
    }
}

#[async_trait]
impl<D: Database> Catalog for JdbcCatalog<D> {
    async fn tables(&self) -> Result<Vec<TableName>> {
        let query = "SELECT table_namespace, table_name FROM iceberg_tables WHERE catalog_name = ?1 AND {is_table}";
        let mut names: Vec<_> =
            self.rows(query, &[]).await?.iter().map(|row| TableName::new(&row[0], &row[1])).collect();
        names.sort();
        Ok(names)
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableVersion>> {
        pointer::load(self, name).await
    }

    async fn commit(&self, name: &TableName, base: &TableVersion, updates: Vec<TableUpdate>) -> Result<CommitOutcome> {
        pointer::commit(self, name, base, updates).await
    }

    async fn register(&self, name: &TableName, metadata_file: &str) -> Result<bool> {
        pointer::register(self, name, metadata_file).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET table_namespace = ?4, table_name = ?5 WHERE {IS_NAMED} AND NOT EXISTS (
                 SELECT 1 FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?4 AND table_name = ?5)"
        );
        self.create_namespace(&to.namespace).await?;
        self.change(&update, from, &[&to.namespace, &to.table]).await
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        self.change(&format!("DELETE FROM iceberg_tables WHERE {IS_NAMED} AND {{is_table}}"), name, &[]).await
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        let query = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = ?1
                     UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = ?1";
        let mut names = self.rows(query, &[]).await?.concat();
        names.sort();
        Ok(names)
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let insert = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                      VALUES (?1, ?2, 'exists', 'true') ON CONFLICT DO NOTHING";
        self.rows(insert, &[namespace]).await.map(drop)
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2";
        self.rows(delete, &[namespace]).await.map(drop)
    }
}
