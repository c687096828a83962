//! Avro files as Arrow columns, which is many times faster than building a value per record.

use std::io::Cursor;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, ListArray, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{Reader, ReaderBuilder, read_header_info};
use arrow_avro::schema::AvroSchema;
use bytes::Bytes;
use serde_json::Value;

use crate::avro_blocks::as_one_record;

type Result<T> = std::result::Result<T, ArrowError>;

pub(crate) fn invalid(problem: impl ToString) -> ArrowError {
    ArrowError::AvroError(problem.to_string())
}

/// Opens an Avro container file. Returns its schema too, which holds the field ids.
pub fn open_avro(content: Bytes, batch_size: usize) -> Result<(Reader<Cursor<Bytes>>, Value)> {
    let header = read_header_info(&*content)?;
    // The reader would end quietly at the last whole block.
    if !content.ends_with(&header.sync()) {
        return Err(invalid("the file is cut short"));
    }
    let mut schema: Value = serde_json::from_str(&header.writer_schema()?.json_string).map_err(invalid)?;
    let mut reader = ReaderBuilder::new().with_batch_size(batch_size);
    if remove_empty_records(&mut schema) {
        reader = reader.with_reader_schema(AvroSchema::new(schema.to_string()));
    }
    Ok((reader.build(Cursor::new(content))?, schema))
}

/// The reader fails on a record without fields, such as the partition of an unpartitioned file.
fn remove_empty_records(record: &mut Value) -> bool {
    if let Some(items) = record.get_mut("items") {
        return remove_empty_records(items);
    }
    let Some(fields) = record.get_mut("fields").and_then(Value::as_array_mut) else { return false };
    let before = fields.len();
    fields.retain(|field| !field["type"]["fields"].as_array().is_some_and(Vec::is_empty));
    let mut removed = fields.len() < before;
    for field_type in fields.iter_mut().filter_map(|field| field.get_mut("type")) {
        removed |= remove_empty_records(field_type);
    }
    removed
}

/// Records, with each column read by name. A column that the file lacks is all null.
#[derive(Clone, Debug)]
pub(crate) struct Records(pub(crate) StructArray);

impl Records {
    pub(crate) fn decode(content: Bytes) -> Result<Self> {
        let header = read_header_info(&*content)?;
        let first = |content, rows| {
            let (mut reader, _) = open_avro(content, rows)?;
            Ok::<_, ArrowError>(
                reader.next().transpose()?.unwrap_or(arrow::array::RecordBatch::new_empty(reader.schema())),
            )
        };
        let codec @ (None | Some(CompressionCodec::Deflate)) = header.compression()? else {
            return Ok(Self(first(content, i32::MAX as usize)?.into()));
        };
        let (sync, blocks) = (header.sync(), &content[header.header_len() as usize..]);
        let file =
            first(as_one_record(&header.writer_schema()?.json_string, &sync, blocks, codec.is_some())?.into(), 1)?;
        match (file["records"].as_list_opt::<i32>(), file["end"].as_fixed_size_binary_opt()) {
            (Some(list), Some(end)) if end.value_data() == sync => Self::of(list.values()),
            _ => Err(invalid("its records are damaged")),
        }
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
