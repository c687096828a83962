//! Parquet files with field ids and no deletes, read by DataFusion's own Parquet reader.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::{Precision, Statistics};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::Schema;

use super::field_ids::FieldIds;
use super::shape::{Shape, Source};
use super::{NO_FIELD_IDS, Request, Scan, StoredFile};
use crate::Engine;

pub(super) const FOOTER_SIZE_HINT: usize = 64 << 10;

impl Scan {
    pub(super) fn plan_plain(
        &self,
        session: &dyn Session,
        files: &[StoredFile],
        request: &Request,
    ) -> crate::Result<Arc<dyn ExecutionPlan>> {
        let locate = |file: &StoredFile| {
            let mut located = PartitionedFile::new("", file.size);
            located.object_meta.location = self.engine.storage().object_path(&file.location)?;
            Ok(located)
        };
        let groups = FileGroup::new(files.iter().map(locate).collect::<crate::Result<_>>()?);
        let groups = if request.partitions > 1 { groups.split_files(request.partitions) } else { vec![groups] };
        let rows = files.iter().map(|file| file.rows as usize).sum();
        let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
        let readers = CachedParquetFileReaderFactory::new(self.engine.storage().object_store(), footers);
        let source = ParquetSource::new(Arc::clone(&self.columns))
            .with_table_parquet_options(session.table_options().parquet.clone())
            .with_metadata_size_hint(FOOTER_SIZE_HINT)
            .with_parquet_file_reader_factory(Arc::new(readers));
        let adapter =
            ByFieldId { schema: Arc::clone(&self.schema), partition_columns: request.partition_columns.clone() };
        let config = FileScanConfigBuilder::new(Engine::store_url()?, Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.columns).with_num_rows(Precision::Exact(rows)))
            .with_expr_adapter(Some(Arc::new(adapter)))
            .with_projection_indices(Some(request.projection.clone()))?
            .with_limit(request.limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[derive(Clone, Debug)]
struct ByFieldId {
    schema: Arc<Schema>,
    partition_columns: Vec<i32>,
}

impl PhysicalExprAdapterFactory for ByFieldId {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let ids = FieldIds::of_parquet(file.fields());
        if ids.are_missing() {
            return exec_err!("{NO_FIELD_IDS}");
        }
        Ok(Arc::new(FileColumns { scan: self.clone(), table, file, ids }))
    }
}

#[derive(Debug)]
struct FileColumns {
    scan: ByFieldId,
    table: SchemaRef,
    file: SchemaRef,
    ids: FieldIds,
}

impl FileColumns {
    fn column(&self, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
        let field = self
            .scan
            .schema
            .as_struct()
            .field_by_name(name)
            .ok_or_else(|| internal_datafusion_err!("no column {name}"))?;
        let data_type = self.table.field_with_name(name)?.data_type().clone();
        let (position, shape) = match Source::new(field, &data_type, &self.ids, None)? {
            Source::Stored(position, shape) => (position, shape),
            Source::Constant(_) if self.scan.partition_columns.contains(&field.id) => {
                return exec_err!("a data file lacks the partition column `{name}`, and the table has no name mapping");
            }
            Source::Constant(value) => return Ok(Arc::new(Literal::new(value))),
        };
        let stored = self.file.field(position);
        let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(stored.name(), position));
        // The reader skips rows by their statistics only through columns and casts. Those of floats leave NaN out.
        Ok(match stored.data_type() {
            same if *same == data_type && !same.is_nested() && !same.is_floating() => column,
            other if other.is_nested() || other.is_floating() || matches!(other, DataType::Timestamp(_, None)) => {
                Arc::new(Reshape { column, shape, data_type })
            }
            _ => Arc::new(CastExpr::new(column, data_type, None)),
        })
    }
}

impl PhysicalExprAdapter for FileColumns {
    fn rewrite(&self, expression: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        expression
            .transform_up(|part| match part.downcast_ref::<Column>() {
                Some(column) => self.column(column.name()).map(Transformed::yes),
                None => Ok(Transformed::no(part)),
            })
            .data()
    }
}

#[derive(Debug)]
struct Reshape {
    column: Arc<dyn PhysicalExpr>,
    shape: Shape,
    data_type: DataType,
}

impl PhysicalExpr for Reshape {
    fn data_type(&self, _: &ArrowSchema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &ArrowSchema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<ColumnarValue> {
        self.shape.apply(&self.column.evaluate(rows)?.into_array(rows.num_rows())?).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { column: children.remove(0), shape: self.shape.clone(), data_type: self.data_type.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.column.fmt_sql(f)
    }
}

impl fmt::Display for Reshape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reshape({})", self.column)
    }
}

impl PartialEq for Reshape {
    fn eq(&self, other: &Self) -> bool {
        *self.column == *other.column && self.shape == other.shape
    }
}

impl Eq for Reshape {}

impl Hash for Reshape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.column, &self.shape).hash(state);
    }
}
