//! Writes position and equality delete files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt32Array};
use datafusion::prelude::DataFrame;
use iceberg::spec::{DataContentType, DataFile, Datum, Literal, NestedField, PrimitiveType, Schema};
use icebrew_metadata::{Change, DELETED_PATH_ID, DELETED_POSITION_ID, FileEntry, Table};
use roaring::RoaringTreemap;

use super::{WriteTarget, describe, encode};
use crate::{Engine, Result, TableError};

pub(crate) fn position_delete_fields() -> [NestedField; 2] {
    [
        NestedField::required(DELETED_PATH_ID, "file_path", PrimitiveType::String.into()),
        NestedField::required(DELETED_POSITION_ID, "pos", PrimitiveType::Long.into()),
    ]
}

impl Engine {
    /// One delete file for one data file, so that each can be dropped with the other.
    pub(crate) async fn write_position_deletes(
        &self,
        target: &WriteTarget,
        data: &FileEntry,
        positions: &RoaringTreemap,
    ) -> Result<DataFile> {
        let schema = Schema::builder().with_fields(position_delete_fields().map(Arc::new)).build()?;
        let count = positions.len() as usize;
        // A plain column would repeat the path for every row.
        let paths = arrow::array::DictionaryArray::new(
            arrow::array::Int8Array::from_value(0, count),
            Arc::new(StringArray::from(vec![data.path()])),
        );
        let columns: [ArrayRef; 2] =
            [Arc::new(paths), Arc::new(Int64Array::from_iter_values(positions.iter().map(|position| position as i64)))];
        let stored = iceberg::arrow::schema_to_arrow_schema(&schema)?;
        let fields = stored
            .fields()
            .iter()
            .zip(&columns)
            .map(|(field, values)| field.as_ref().clone().with_data_type(values.data_type().clone()));
        let batch =
            RecordBatch::try_new(Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>())), columns.into())?;
        let order = UInt32Array::from_iter_values(0..count as u32);
        let encoded = encode::parquet(&batch, order, Some("file_path"), target.settings.compression()?).await?;

        let location = target.new_location("-deletes");
        let bounds = |position: Option<u64>| {
            let position = Datum::long(position.unwrap_or_default() as i64);
            HashMap::from([(DELETED_PATH_ID, Datum::string(data.path())), (DELETED_POSITION_ID, position)])
        };
        let mut file = describe::data_file(&schema, &location, &encoded);
        file.content(DataContentType::PositionDeletes)
            .partition(data.partition().iter().map(|value| value.clone().map(Literal::Primitive)).collect())
            .partition_spec_id(data.spec_id())
            .referenced_data_file(Some(data.path().to_owned()))
            .lower_bounds(bounds(positions.min()))
            .upper_bounds(bounds(positions.max()));
        self.storage().stage(&location, encoded.bytes).await?;
        describe::finish(&file)
    }

    /// Stages deletes of all rows whose values equal a row of `keys`, in the columns that `keys` has. Nulls are equal.
    ///
    /// It reads nothing of the table. The deletes spare rows that the same change [adds](Change::adding), which makes
    /// an upsert. Commit the change to the table that is returned.
    pub async fn stage_equality_deletes(&self, table: &Table, keys: DataFrame) -> Result<(Table, Change)> {
        let column = |field: &arrow::datatypes::FieldRef| {
            let column = table.schema().as_struct().field_by_name(field.name());
            let is_key = |column: &&Arc<NestedField>| {
                column
                    .field_type
                    .as_primitive_type()
                    .is_some_and(|key| !matches!(key, PrimitiveType::Float | PrimitiveType::Double))
            };
            let problem =
                || format!("`{}` is no column that can be a key: those are neither nested nor floats", field.name());
            column.filter(is_key).cloned().ok_or_else(|| TableError::from(table.refused(problem())))
        };
        let schema = Schema::builder()
            .with_fields(keys.schema().fields().iter().map(column).collect::<Result<Vec<_>>>()?)
            .build()?;
        // A delete within a partition reaches only the files of its own spec.
        let spec = table.metadata().default_partition_spec();
        let is_local = spec.fields().iter().all(|field| schema.field_by_id(field.source_id).is_some())
            && table.manifest_list().await?.iter().all(|manifest| manifest.partition_spec_id == spec.spec_id());
        let (table, spec) =
            if is_local { (table.clone(), Arc::clone(spec)) } else { table.with_unpartitioned_spec().await? };
        let files = self.write(&WriteTarget::data(&table)?.equality_deletes(schema, &spec), keys).await?;
        Ok((table, Change::default().adding(spec.spec_id(), files)))
    }
}
