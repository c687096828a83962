//! A catalog with faults.

use async_trait::async_trait;
use iceberg::TableUpdate;
use icebrew::catalog::{Catalog, CatalogError, CommitOutcome, SqliteCatalog, TableName, TableVersion};

use crate::store::Faulty;

type Result<T> = std::result::Result<T, CatalogError>;

fn error() -> CatalogError {
    CatalogError::Database { catalog: "simulated".to_owned(), cause: "a simulated fault".into() }
}

#[async_trait]
impl Catalog for Faulty<SqliteCatalog> {
    async fn tables(&self) -> Result<Vec<TableName>> {
        self.1.around(false, self.0.tables(), || Err(error())).await
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableVersion>> {
        self.1.around(false, self.0.load(name), || Err(error())).await
    }

    async fn commit(&self, name: &TableName, base: &TableVersion, updates: Vec<TableUpdate>) -> Result<CommitOutcome> {
        self.1.around(true, self.0.commit(name, base, updates), || Ok(CommitOutcome::Unconfirmed(error()))).await
    }

    async fn register(&self, name: &TableName, metadata_file: &str) -> Result<bool> {
        self.0.register(name, metadata_file).await
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.0.rename(from, to).await
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        self.0.drop_table(name).await
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        self.0.namespaces().await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<()> {
        self.0.create_namespace(namespace).await
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        self.0.drop_namespace(namespace).await
    }
}
