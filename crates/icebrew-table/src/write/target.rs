use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::row::Rows;
use iceberg::spec::{
    DataFile, FormatVersion, NullOrder, PartitionSpec, Schema, SortDirection, SortOrder, Struct, StructType, Transform,
};
use icebrew_metadata::Table;
use serde::{Deserialize, Serialize};

use crate::{Result, TableError};

/// Where and how to write a table's files. It is plain data, so another process can do the writing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteTarget {
    folder: String,
    schema: Schema,
    pub(super) spec: PartitionSpec,
    pub(super) order: SortOrder,
}

/// A written file's manifest entry, as plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDescription(String);

impl WriteTarget {
    /// For the table's data files.
    pub fn data(table: &Table) -> Self {
        let metadata = table.metadata();
        Self {
            folder: format!("{}/data", metadata.location()),
            schema: Schema::clone(table.schema()),
            spec: PartitionSpec::clone(metadata.default_partition_spec()),
            order: SortOrder::clone(metadata.default_sort_order()),
        }
    }

    /// For rows with the same columns that stay outside the table: unpartitioned, unsorted, in `folder`.
    pub fn aside(&self, folder: String) -> Self {
        Self {
            folder,
            schema: self.schema.clone(),
            spec: PartitionSpec::unpartition_spec(),
            order: SortOrder::unsorted_order(),
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn describe(&self, files: Vec<DataFile>) -> Result<Vec<FileDescription>> {
        let partition = self.partition_type()?;
        let describe = |file| iceberg::spec::serialize_data_file_to_json(file, &partition, FormatVersion::V2);
        Ok(files.into_iter().map(|file| describe(file).map(FileDescription)).collect::<Result<_, _>>()?)
    }

    pub fn data_files(&self, descriptions: &[FileDescription]) -> Result<Vec<DataFile>> {
        let partition = self.partition_type()?;
        let read = |file: &FileDescription| {
            iceberg::spec::deserialize_data_file_from_json(&file.0, self.spec.spec_id(), &partition, &self.schema)
        };
        Ok(descriptions.iter().map(read).collect::<Result<_, _>>()?)
    }

    pub(super) fn new_location(&self) -> String {
        format!("{}/{}.parquet", self.folder, uuid::Uuid::now_v7())
    }

    fn partition_type(&self) -> Result<StructType> {
        Ok(self.spec.partition_type(&self.schema)?)
    }

    pub(super) fn partition_values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.spec.fields().iter().map(|field| self.transformed(batch, field.source_id, field.transform)).collect()
    }

    pub(super) fn partition_at(&self, values: &[ArrayRef], row: usize) -> Result<Struct> {
        let partition = self.partition_type()?;
        let literal = |(values, field): (&ArrayRef, &Arc<iceberg::spec::NestedField>)| {
            Ok(iceberg::arrow::arrow_primitive_to_literal(&values.slice(row, 1), &field.field_type)?.pop().flatten())
        };
        values.iter().zip(partition.fields()).map(literal).collect()
    }

    pub(super) fn first_sort_column(&self) -> Option<&str> {
        self.schema.name_by_field_id(self.order.fields.first()?.source_id)
    }

    pub(super) fn sort_keys(&self, batch: &RecordBatch) -> Result<Option<Rows>> {
        let mut columns = Vec::new();
        for field in &self.order.fields {
            let options =
                SortOptions::new(field.direction == SortDirection::Descending, field.null_order == NullOrder::First);
            columns.push((self.transformed(batch, field.source_id, field.transform)?, options));
        }
        super::sort::keys(columns)
    }

    fn transformed(&self, batch: &RecordBatch, column_id: i32, transform: Transform) -> Result<ArrayRef> {
        let name = self.schema.name_by_field_id(column_id).unwrap_or_default();
        let values = batch.column_by_name(name).ok_or_else(|| TableError::MissingColumn(name.to_owned()))?;
        Ok(iceberg::transform::create_transform_function(&transform)?.transform(Arc::clone(values))?)
    }
}
