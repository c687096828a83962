//! Reads tables. Files come from manifests; no folder is listed.

mod deletes;
mod explain;
mod field_ids;
mod formats;
mod general;
mod name_mapping;
mod plain;
mod pruning;
mod reads;
mod shape;
mod stored;
mod task;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as QueryResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::prelude::DataFrame;
use iceberg::spec::{Schema, Transform, Type};
use icebrew_metadata::{Filter, LiveFile, Selection, Table};
use itertools::Itertools;

pub use self::explain::Explanation;
use self::pruning::Pruner;
pub(crate) use self::reads::{FILE_NUMBER, POSITION, ReadLog};
pub(crate) use self::stored::Deletes;
pub use self::stored::StoredFile;
pub(crate) use self::task::{ScanTask, stored_rows};
use crate::remote::Planning;
use crate::types::{retyped, row_schema};
use crate::{Engine, Result, TableError, external};

const NO_FIELD_IDS: &str = "a data file has no Iceberg field ids, and the table has no `schema.name-mapping.default`";

impl Engine {
    /// The snapshot that `table` shows, for a DataFusion session of [`Engine::session`].
    pub fn provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Scan::of(self, table)?))
    }

    /// Like [`Engine::provider`], noting what is read. `with_places` adds [`FILE_NUMBER`] and [`POSITION`].
    pub(crate) fn logged_provider(
        &self,
        table: &Table,
        log: &Arc<ReadLog>,
        with_places: bool,
    ) -> Result<Arc<dyn TableProvider>> {
        let scan = Scan { log: Some(Arc::clone(log)), ..Scan::of(self, table)? };
        Ok(Arc::new(if with_places { scan.with_places() } else { scan }))
    }

    pub fn read(&self, table: &Table) -> Result<DataFrame> {
        Ok(self.session().read_table(self.provider(table)?)?)
    }

    /// Reads some files of a table, committed or not.
    pub fn read_files(&self, schema: &Schema, files: Vec<StoredFile>) -> Result<DataFrame> {
        let scan = Scan::new(self, schema, Files::listed(files))?.with_string_views();
        Ok(self.session().read_table(Arc::new(scan))?)
    }

    /// Streams some columns of `files` in the files' order, with no query planning.
    pub fn stream_files(
        &self,
        schema: &Schema,
        files: &[StoredFile],
        columns: &[String],
    ) -> Result<SendableRecordBatchStream> {
        let scan = Scan::new(self, schema, Files::listed(Vec::new()))?;
        let position = |name: &String| scan.columns.index_of(name).map_err(|_| TableError::MissingColumn(name.clone()));
        let projection = columns.iter().map(position).collect::<Result<_>>()?;
        let request = Request { projection, partitions: 1, ..Request::default() };
        let plan = scan.plan(self.state(), (0..).zip(files.to_vec()).collect(), &request)?;
        Ok(plan.execute(0, self.state().task_ctx())?)
    }
}

#[derive(Debug)]
enum Files {
    Of(Box<Table>),
    /// Each with its number. See [`Request`] for `partition_columns`.
    Listed {
        files: Vec<(u32, StoredFile)>,
        partition_columns: Vec<i32>,
    },
}

impl Files {
    fn listed(files: Vec<StoredFile>) -> Self {
        Self::Listed { files: (0..).zip(files).collect(), partition_columns: Vec::new() }
    }
}

#[derive(Debug)]
struct Scan {
    engine: Engine,
    schema: Arc<Schema>,
    columns: SchemaRef,
    files: Files,
    log: Option<Arc<ReadLog>>,
}

#[derive(Default)]
struct Request {
    projection: Vec<usize>,
    filter: Option<Arc<dyn Filter>>,
    limit: Option<usize>,
    /// With one, rows come in the order of the files.
    partitions: usize,
    /// The ids of the columns by whose values every file is partitioned.
    partition_columns: Vec<i32>,
}

impl Scan {
    fn new(engine: &Engine, schema: &Schema, files: Files) -> Result<Self> {
        let columns = row_schema(schema, engine.zone())?;
        Ok(Self { engine: engine.clone(), schema: Arc::new(schema.clone()), columns, files, log: None })
    }

    fn of(engine: &Engine, table: &Table) -> Result<Self> {
        let is_variant = |field: &&iceberg::spec::NestedFieldRef| matches!(*field.field_type, Type::Variant(_));
        if let Some(field) = table.schema().field_id_to_fields().values().find(is_variant) {
            return Err(table.unsupported(format!("the variant column `{}`", field.name)).into());
        }
        Ok(Self::new(engine, table.schema(), Files::Of(Box::new(table.clone())))?.with_string_views())
    }

    /// DataFusion filters, groups and joins views faster than plain strings.
    fn with_string_views(self) -> Self {
        if !self.engine.has_views {
            return self;
        }
        Self { columns: retyped(&self.columns, &DataType::Utf8, &DataType::Utf8View), ..self }
    }

    fn with_places(self) -> Self {
        let places = [Field::new(FILE_NUMBER, DataType::UInt32, true), Field::new(POSITION, DataType::UInt64, true)];
        let fields = self.columns.fields().iter().cloned().chain(places.map(Arc::new));
        Self { columns: Arc::new(ArrowSchema::new(fields.collect_vec())), ..self }
    }

    fn selection(&self, session: &dyn Session, filters: &[Expr]) -> Result<Selection> {
        let pruner = Pruner::new(session, &self.schema, &self.columns, filters)?;
        Ok(pruner.map_or(Selection::All, |pruner| Selection::Matching(Arc::new(pruner))))
    }

    async fn plan_query(
        &self,
        session: &dyn Session,
        filters: &[Expr],
        mut request: Request,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let selection = self.selection(session, filters)?;
        if let Selection::Matching(filter) = &selection {
            request.filter = Some(Arc::clone(filter));
        }
        let files = match &self.files {
            Files::Listed { files, partition_columns } => {
                request.partition_columns.clone_from(partition_columns);
                files.clone()
            }
            Files::Of(table) => {
                let live = table.plan(&selection).await?.files;
                request.partition_columns = partition_columns(&live);
                let numbers = self.log.as_ref().map_or_else(|| vec![0; live.len()], |log| log.record(selection, &live));
                numbers.into_iter().zip(StoredFile::all(table, &live)?).collect()
            }
        };
        match session.config().get_extension::<Planning>() {
            Some(planning) => self.stage(&planning.0, files, filters, request),
            None => self.plan(session, files, &request),
        }
    }

    fn plan(
        &self,
        session: &dyn Session,
        files: Vec<(u32, StoredFile)>,
        request: &Request,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let needs_places =
            request.projection.iter().any(|&position| position >= self.schema.as_struct().fields().len());
        let keeps_order = request.partitions == 1 && files.iter().any(|(_, file)| file.reading.is_some());
        let (general, plain): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(_, file)| needs_places || keeps_order || file.reading.is_some());
        let mut plans = Vec::new();
        if !plain.is_empty() {
            plans.push(self.plan_plain(session, &plain.into_iter().map(|(_, file)| file).collect_vec(), request)?);
        }
        if !general.is_empty() {
            plans.push(self.plan_general(general, request)?);
        }
        if plans.is_empty() {
            return Ok(Arc::new(EmptyExec::new(Arc::new(self.columns.project(&request.projection)?))));
        }
        Ok(UnionExec::try_new(plans)?)
    }
}

fn partition_columns(files: &[LiveFile]) -> Vec<i32> {
    let of_specs = files.iter().unique_by(|file| file.entry.spec_id()).map(|file| {
        let fields = file.entry.partitioning().spec.fields().iter();
        fields.filter(|field| field.transform == Transform::Identity).map(|field| field.source_id).collect_vec()
    });
    of_specs.reduce(|shared, own| shared.into_iter().filter(|id| own.contains(id)).collect()).unwrap_or_default()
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
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.fields().len()).collect());
        let request =
            Request { projection, limit, partitions: session.config().target_partitions(), ..Request::default() };
        self.plan_query(session, filters, request).await.map_err(external)
    }
}
