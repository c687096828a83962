//! Avro files as Arrow columns, which is many times faster than building a value per record.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, ListArray, RecordBatchIterator, RecordBatchReader, StringArray,
    StructArray,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use bytes::Bytes;
use serde_json::Value;

use crate::avro_blocks::Batches;

type Result<T> = std::result::Result<T, ArrowError>;

pub(crate) fn invalid(problem: impl ToString) -> ArrowError {
    ArrowError::AvroError(problem.to_string())
}

/// Opens an Avro container file. Returns its schema too, which holds the field ids.
///
/// A batch is made of whole blocks, so `batch_size` is only about how many rows it has.
pub fn open_avro(content: Bytes, batch_size: usize) -> Result<(impl RecordBatchReader + Send, Value)> {
    let batches = Batches::new(content, batch_size)?;
    let (columns, schema) = (batches.columns()?, batches.schema.clone());
    Ok((RecordBatchIterator::new(batches, columns), schema))
}

/// Records, with each column read by name. A column that the file lacks is all null.
#[derive(Clone, Debug)]
pub(crate) struct Records(pub(crate) StructArray);

impl Records {
    pub(crate) fn decode(content: Bytes) -> Result<Self> {
        let mut file = Batches::new(content, usize::MAX)?;
        let batches = file.by_ref().collect::<Result<Vec<_>>>()?;
        let columns = batches.first().map_or_else(|| file.columns(), |first| Ok(first.schema()))?;
        Ok(Self(concat_batches(&columns, &batches)?.into()))
    }

    fn of(values: &ArrayRef) -> Result<Self> {
        values.as_struct_opt().cloned().map(Self).ok_or_else(|| invalid("a record is expected"))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// `names` holds the name, and any that older writers gave the column.
    fn column(&self, names: &str, data_type: &DataType) -> Result<ArrayRef> {
        match names.split('|').find_map(|name| self.0.column_by_name(name)) {
            Some(values) => cast(values, data_type),
            None => Ok(arrow::array::new_null_array(data_type, self.len())),
        }
    }

    pub(crate) fn require(&self, names: &[&str]) -> Result<()> {
        let is_missing = |name: &&&str| self.0.column_by_name(name).is_none_or(|values| values.null_count() > 0);
        names.iter().find(is_missing).map_or(Ok(()), |name| Err(invalid(format!("`{name}` is missing"))))
    }

    pub(crate) fn numbers(&self, names: &str) -> Result<Int64Array> {
        Ok(self.column(names, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    }

    pub(crate) fn texts(&self, name: &str) -> Result<StringArray> {
        Ok(self.column(name, &DataType::Utf8)?.as_string().clone())
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<BinaryArray> {
        Ok(self.column(name, &DataType::Binary)?.as_binary().clone())
    }

    pub(crate) fn record(&self, name: &str) -> Result<Option<Self>> {
        self.0.column_by_name(name).map(Self::of).transpose()
    }

    /// A column of lists, with what `read` makes of all their elements.
    pub(crate) fn lists<T>(&self, name: &str, read: impl FnOnce(&ArrayRef) -> Result<T>) -> Result<Lists<T>> {
        let lists = self.0.column_by_name(name).and_then(|values| values.as_list_opt::<i32>());
        Ok(Lists(lists.map(|lists| read(lists.values()).map(|elements| (lists.clone(), elements))).transpose()?))
    }

    pub(crate) fn number_lists(&self, name: &str) -> Result<Lists<Int64Array>> {
        self.lists(name, |values| Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
    }

    pub(crate) fn record_lists<T>(&self, name: &str, read: impl FnOnce(Self) -> Result<T>) -> Result<Lists<T>> {
        self.lists(name, |values| read(Self::of(values)?))
    }
}

#[derive(Debug)]
pub(crate) struct Lists<T>(Option<(ListArray, T)>);

impl<T> Lists<T> {
    /// All elements, and where those of `row` stand among them. `None` for a null list.
    pub(crate) fn at(&self, row: usize) -> Option<(&T, std::ops::Range<usize>)> {
        let (lists, elements) = self.0.as_ref().filter(|(lists, _)| lists.is_valid(row))?;
        let offsets = lists.value_offsets();
        Some((elements, offsets[row] as usize..offsets[row + 1] as usize))
    }
}

/// The value at `row`, unless it is null.
pub(crate) fn at<A: arrow::array::ArrayAccessor>(values: A, row: usize) -> Option<A::Item> {
    values.is_valid(row).then(|| values.value(row))
}
