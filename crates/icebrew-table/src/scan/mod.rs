//! Reads tables with DataFusion's Parquet reader. Files come from manifests; no folder is listed.

mod field_ids;
mod pruning;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::{Precision, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as QueryResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::DataFrame;
use iceberg::spec::{DataFile, DataFileFormat, Schema};
use icebrew_metadata::{Table, file_range, manifest_range};
use serde::{Deserialize, Serialize};

use self::field_ids::FieldIdAdapter;
use self::pruning::Pruner;
use crate::types::{retyped, row_schema};
use crate::{Engine, Result, TableError, external};

/// Enough to read a Parquet file with no manifest at hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub location: String,
    pub size: u64,
    pub rows: u64,
}

impl From<&DataFile> for StoredFile {
    fn from(file: &DataFile) -> Self {
        Self { location: file.file_path().to_owned(), size: file.file_size_in_bytes(), rows: file.record_count() }
    }
}

impl Engine {
    /// The table's current snapshot, for a DataFusion session of [`Engine::session`].
    pub fn provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Scan::new(self, table.schema(), Files::Of(Box::new(table.clone())))?.with_string_views()))
    }

    pub fn read(&self, table: &Table) -> Result<DataFrame> {
        Ok(self.session().read_table(self.provider(table)?)?)
    }

    /// Reads some files of a table, committed or not.
    pub fn read_files(&self, schema: &Schema, files: Vec<StoredFile>) -> Result<DataFrame> {
        let scan = Scan::new(self, schema, Files::Listed(files))?.with_string_views();
        Ok(self.session().read_table(Arc::new(scan))?)
    }

    /// Streams some columns of `files` in the files' order, with no query planning.
    pub fn stream_files(
        &self,
        schema: &Schema,
        files: &[StoredFile],
        columns: &[String],
    ) -> Result<SendableRecordBatchStream> {
        let scan = Scan::new(self, schema, Files::Listed(Vec::new()))?;
        let position = |name: &String| scan.columns.index_of(name).map_err(|_| TableError::MissingColumn(name.clone()));
        let projection: Vec<_> = columns.iter().map(position).collect::<Result<_>>()?;
        let plan = scan.plan(self.state(), files, 1, Some(&projection), None)?;
        Ok(plan.execute(0, self.state().task_ctx())?)
    }
}

#[derive(Debug)]
enum Files {
    Of(Box<Table>),
    Listed(Vec<StoredFile>),
}

#[derive(Debug)]
struct Scan {
    engine: Engine,
    schema: Arc<Schema>,
    columns: SchemaRef,
    files: Files,
}

impl Scan {
    fn new(engine: &Engine, schema: &Schema, files: Files) -> Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            schema: Arc::new(schema.clone()),
            columns: row_schema(schema, engine.zone())?,
            files,
        })
    }

    /// DataFusion filters, groups and joins views faster than plain strings.
    fn with_string_views(self) -> Self {
        Self { columns: retyped(&self.columns, &DataType::Utf8, &DataType::Utf8View), ..self }
    }

    async fn files_for(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<StoredFile>> {
        let table = match &self.files {
            Files::Listed(files) => return Ok(files.clone()),
            Files::Of(table) => table,
        };
        let pruner = Pruner::new(session, &self.schema, &self.columns, filters)?;
        let manifests = table.manifest_list().await?;
        let manifests =
            pruner.keep(manifests, |manifest, column| manifest_range(table.metadata(), manifest, column))?;
        let files = pruner.keep(table.files_of(manifests).await?, file_range)?;
        if let Some(file) = files.iter().find(|file| file.file_format() != DataFileFormat::Parquet) {
            return Err(table.unsupported(format!("{} data files", file.file_format())).into());
        }
        Ok(files.iter().map(StoredFile::from).collect())
    }

    fn plan(
        &self,
        session: &dyn Session,
        files: &[StoredFile],
        partitions: usize,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.columns, projection)?)));
        }
        let locate = |file: &StoredFile| {
            let mut located = PartitionedFile::new("", file.size);
            located.object_meta.location = self.engine.storage().object_path(&file.location)?;
            Ok(located)
        };
        let groups = FileGroup::new(files.iter().map(locate).collect::<Result<_>>()?);
        let groups = if partitions > 1 { groups.split_files(partitions) } else { vec![groups] };
        let rows = files.iter().map(|file| file.rows as usize).sum();
        let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
        let readers = CachedParquetFileReaderFactory::new(self.engine.storage().object_store(), footers);
        let source = ParquetSource::new(Arc::clone(&self.columns))
            .with_table_parquet_options(session.table_options().parquet.clone())
            .with_metadata_size_hint(64 << 10)
            .with_parquet_file_reader_factory(Arc::new(readers));
        let config = FileScanConfigBuilder::new(Engine::store_url()?, Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.columns).with_num_rows(Precision::Exact(rows)))
            .with_expr_adapter(Some(Arc::new(FieldIdAdapter::new(Arc::clone(&self.schema)))))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> QueryResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> QueryResult<Arc<dyn ExecutionPlan>> {
        let files = self.files_for(session, filters).await.map_err(external)?;
        self.plan(session, &files, session.config().target_partitions(), projection, limit).map_err(external)
    }
}
