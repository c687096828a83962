use std::path::Path;
use std::sync::Arc;

use datafusion::prelude::DataFrame;
use iceberg::spec::DataFile;
use icebrew_catalog::{Catalog, SqliteCatalog, TableName};
use icebrew_core::Suggestion;
use icebrew_io::Storage;
use icebrew_metadata::{Change, Layout, Table};

use crate::{Engine, Result, Settings, TableError, WriteTarget};

/// A catalog of tables, the place where new ones go, and an engine to read and write them.
#[derive(Clone, Debug)]
pub struct Warehouse {
    engine: Engine,
    catalog: Arc<dyn Catalog>,
    location: String,
}

impl Warehouse {
    pub fn new(engine: Engine, catalog: Arc<dyn Catalog>, location: String) -> Self {
        Self { engine, catalog, location }
    }

    /// A warehouse in a local folder, with its catalog in `catalog.db` there.
    pub fn local(folder: &Path, settings: Settings) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(|cause| TableError::InvalidFile {
            file: folder.display().to_string(),
            problem: cause.to_string(),
        })?;
        let storage = Storage::new()?;
        let catalog = SqliteCatalog::new(&folder.join("catalog.db"), "icebrew", storage.clone());
        Ok(Self::new(Engine::new(storage, settings)?, Arc::new(catalog), icebrew_io::resolve(&folder, "")))
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub async fn tables(&self) -> Result<Vec<TableName>> {
        Ok(self.catalog.tables().await?)
    }

    pub async fn find(&self, name: &TableName) -> Result<Option<Table>> {
        Ok(Table::load(&self.catalog, self.engine.storage(), name).await?)
    }

    /// Like [`Warehouse::find`], for a table that must exist.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        if let Some(table) = self.find(name).await? {
            return Ok(table);
        }
        let nearest = Suggestion::nearest(&name.to_string(), self.tables().await?.iter().map(ToString::to_string));
        Err(TableError::NoSuchTable { name: name.clone(), nearest })
    }

    /// The table, created if needed, with `layout` applied for its next commit.
    pub async fn table_for_writing(&self, name: &TableName, layout: &Layout) -> Result<Table> {
        let location = format!("{}/{}/{}", self.location, name.namespace, name.table);
        let table = Table::load_or_create(&self.catalog, self.engine.storage(), name, &location, layout).await?;
        self.check_holds(&table)?;
        Ok(table.with_layout(layout)?)
    }

    /// Fails for a table whose catalog was copied or moved: writing to it would fill the original's folders.
    pub fn check_holds(&self, table: &Table) -> Result<()> {
        let location = table.metadata().location();
        if location.strip_prefix(&self.location).is_some_and(|rest| rest.starts_with('/')) {
            return Ok(());
        }
        Err(TableError::Moved {
            table: table.name().clone(),
            location: location.to_owned(),
            warehouse: self.location.clone(),
        })
    }

    /// Writes `rows` as files of `table`. No reader sees them until a [`Change`] with them is committed.
    pub async fn stage(&self, table: &Table, rows: DataFrame) -> Result<Vec<DataFile>> {
        self.engine.write(&WriteTarget::data(table), rows).await
    }

    pub async fn append(&self, table: &Table, rows: DataFrame) -> Result<Table> {
        Ok(table.commit(&Change::append(self.stage(table, rows).await?)).await?)
    }
}
