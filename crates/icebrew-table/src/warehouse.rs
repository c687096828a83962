use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::prelude::DataFrame;
use iceberg::spec::DataFile;
use icebrew_catalog::{Catalog, SqliteCatalog, TableName};
use icebrew_core::Suggestion;
use icebrew_io::{Storage, is_within};
use icebrew_metadata::{Change, Layout, Relocation, Table};
use itertools::Itertools;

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

    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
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
        if let Some(table) = self.find_in_any_case(name).await? {
            return Ok(table);
        }
        let nearest = Suggestion::nearest(&name.to_string(), self.tables().await?.iter().map(ToString::to_string));
        Err(TableError::NoSuchTable { name: name.clone(), nearest })
    }

    /// The table of this name, or else the only one whose name differs from it in letter case alone.
    pub(crate) async fn find_in_any_case(&self, name: &TableName) -> Result<Option<Table>> {
        if let Some(table) = self.find(name).await? {
            return Ok(Some(table));
        }
        let is_alike = |other: &TableName| other.to_string().eq_ignore_ascii_case(&name.to_string());
        match self.tables().await?.into_iter().filter(is_alike).exactly_one() {
            Ok(other) => self.find(&other).await,
            Err(_) => Ok(None),
        }
    }

    /// Like [`Warehouse::table`], for a table that is to be changed.
    pub async fn table_to_change(&self, name: &TableName) -> Result<Table> {
        let table = self.table(name).await?;
        self.check_changeable(&table).await.map(|()| table)
    }

    /// The table, created if needed, with `layout` applied for its next commit.
    pub async fn table_for_writing(&self, name: &TableName, layout: &Layout) -> Result<Table> {
        let table = match self.find(name).await? {
            Some(table) => table,
            None => {
                let location = self.free_location(name).await?;
                Table::load_or_create(&self.catalog, self.engine.storage(), name, &location, layout).await?
            }
        };
        self.check_holds(&table)?;
        Ok(table.with_layout(layout)?)
    }

    /// A table that comes to exist with its first commit.
    pub async fn draft(&self, name: &TableName, layout: &Layout, properties: HashMap<String, String>) -> Result<Table> {
        Ok(Table::draft(
            &self.catalog,
            self.engine.storage(),
            name,
            &self.free_location(name).await?,
            layout,
            properties,
        )
        .await?)
    }

    /// Adopts the table that `metadata_file` describes. With `prefixes`, each an old and a new one, it is read-only.
    pub async fn register(
        &self,
        name: &TableName,
        metadata_file: &str,
        prefixes: Vec<(String, String)>,
    ) -> Result<Table> {
        let relocation = Relocation { prefixes, folder: self.free_location(name).await? };
        let relocation = Some(relocation).filter(|relocation| !relocation.prefixes.is_empty());
        Ok(Table::register(&self.catalog, self.engine.storage(), name, metadata_file, relocation).await?)
    }

    /// A folder for a new table. A dropped or renamed table may still lie in the usual one.
    pub(crate) async fn free_location(&self, name: &TableName) -> Result<String> {
        let safe = |part: &str| part.replace(|char: char| !char.is_alphanumeric() && char != '-', "_");
        let usual = format!("{}/{}/{}", self.location, safe(&name.namespace), safe(&name.table));
        // Where the catalog hands out credentials, there are none before the table is there.
        let is_free =
            self.engine.storage().list(&format!("{usual}/metadata")).await.is_ok_and(|files| files.is_empty());
        Ok(if is_free { usual } else { format!("{usual}-{}", uuid::Uuid::new_v4().simple()) })
    }

    /// Whether the table's files lie in this warehouse.
    pub fn holds(&self, table: &Table) -> bool {
        let storage = self.engine.storage();
        is_within(&storage.identity(table.metadata().location()), &storage.identity(&self.location))
    }

    /// Fails for a read-only table, and for one whose warehouse was copied here: a write would fill the original's folders.
    pub(crate) async fn check_changeable(&self, table: &Table) -> Result<()> {
        table.check_writable()?;
        let folders = table.metadata_file().rsplitn(5, '/').take(4).collect_vec();
        let copy = format!("{}/{}", self.location, folders.iter().rev().join("/"));
        if self.holds(table) || !self.engine.storage().exists(&copy).await.unwrap_or(false) {
            Ok(())
        } else {
            self.check_holds(table)
        }
    }

    pub fn check_holds(&self, table: &Table) -> Result<()> {
        if self.holds(table) {
            return Ok(());
        }
        Err(TableError::Moved {
            table: table.name().clone(),
            location: table.metadata().location().to_owned(),
            warehouse: self.location.clone(),
        })
    }

    /// Writes `rows` as files of `table`. No reader sees them until a [`Change`] with them is committed.
    pub async fn stage(&self, table: &Table, rows: DataFrame) -> Result<Vec<DataFile>> {
        self.engine.write(&WriteTarget::data(table)?, rows).await
    }

    pub async fn append(&self, table: &Table, rows: DataFrame) -> Result<Table> {
        Ok(table.commit(&Change::append(self.stage(table, rows).await?)).await?)
    }
}
