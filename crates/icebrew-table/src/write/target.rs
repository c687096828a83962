use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::row::Rows;
use iceberg::spec::{
    DataFile, FormatVersion, NullOrder, PartitionSpec, Schema, SortDirection, SortOrder, Struct, StructType, Transform,
};
use icebrew_metadata::{ContentToken, Table, literals};
use serde::{Deserialize, Serialize};

use super::FileSettings;
use crate::types::{member_at, path_to, transformed};
use crate::{Result, TableError};

/// Where and how to write a table's files. It is plain data, so another process can do the writing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteTarget {
    folder: String,
    schema: Schema,
    pub(super) spec: PartitionSpec,
    pub(super) order: SortOrder,
    pub(super) settings: FileSettings,
    /// Whether each row deletes the rows that equal it.
    pub(super) deletes_equal_rows: bool,
    pub(super) is_presorted: bool,
    /// The token of the files whose rows these are, which the new files must add up to.
    pub(super) inherited: Option<ContentToken>,
}

/// A written file's manifest entry, as plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDescription(String);

impl WriteTarget {
    /// For the table's data files. While `table` or a clone lives, upkeep leaves those files alone.
    pub fn data(table: &Table) -> Result<Self> {
        table.begin_write()?;
        let metadata = table.metadata();
        let folder = metadata.properties().get("write.data.path").cloned();
        Ok(Self {
            folder: folder.unwrap_or_else(|| format!("{}/data", metadata.location())).trim_end_matches('/').to_owned(),
            schema: Schema::clone(table.schema()),
            spec: PartitionSpec::clone(metadata.default_partition_spec()),
            order: SortOrder::clone(metadata.default_sort_order()),
            settings: FileSettings::of(table)?,
            deletes_equal_rows: false,
            is_presorted: false,
            inherited: None,
        })
    }

    /// For rows with the same columns that stay outside the table: unpartitioned, unsorted, in `folder`.
    pub fn aside(&self, folder: String) -> Self {
        Self { folder, spec: PartitionSpec::unpartition_spec(), order: SortOrder::unsorted_order(), ..self.clone() }
    }

    /// For rows that come in the table's order.
    pub fn presorted(&self) -> Self {
        Self { is_presorted: true, ..self.clone() }
    }

    pub(crate) fn inheriting(&self, token: ContentToken) -> Self {
        Self { inherited: Some(token), ..self.clone() }
    }

    pub(super) fn equality_deletes(self, schema: Schema, spec: &PartitionSpec) -> Self {
        Self { schema, spec: spec.clone(), order: SortOrder::unsorted_order(), deletes_equal_rows: true, ..self }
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

    pub(super) fn new_location(&self, suffix: &str) -> String {
        format!("{}/{}{suffix}.parquet", self.folder, uuid::Uuid::now_v7())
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
            let value = field.field_type.as_primitive_type().map(|stored| literals(&values.slice(row, 1), stored));
            Ok(value.transpose()?.and_then(|mut value| value.pop()?).map(iceberg::spec::Literal::Primitive))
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
        super::sort_keys(columns)
    }

    fn transformed(&self, batch: &RecordBatch, column_id: i32, transform: Transform) -> Result<ArrayRef> {
        let path = path_to(self.schema.as_struct(), column_id);
        let path = path.ok_or_else(|| TableError::MissingColumn(format!("with the field id {column_id}")))?;
        let values = Arc::clone(batch.column(path[0].0));
        transformed(
            &path[1..].iter().try_fold(values, |values, (position, _)| member_at(&values, *position))?,
            transform,
        )
    }
}
