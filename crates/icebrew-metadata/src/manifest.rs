//! A manifest held as columns, and handles to its entries.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray, BinaryArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow::error::ArrowError;
use bytes::Bytes;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, ManifestEntry, ManifestFile,
    ManifestStatus, PrimitiveLiteral, PrimitiveType, Schema,
};

use crate::avro::{Lists, Records, at, invalid};
use crate::manifest_list::live_files;
use crate::partitioning::Partitioning;

/// A file's partition values, in the order of its spec and in their columns' current types.
pub type Tuple = Vec<Option<PrimitiveLiteral>>;

/// Per file, a value for each of some field ids.
#[derive(Debug)]
pub(crate) struct ByField<A>(Lists<(Int64Array, A)>);

impl<A> ByField<A>
where
    for<'a> &'a A: ArrayAccessor,
{
    fn all(&self, row: usize) -> impl Iterator<Item = (i32, <&A as ArrayAccessor>::Item)> {
        self.0.at(row).into_iter().flat_map(|((ids, values), pairs)| {
            pairs.filter_map(move |pair| Some((ids.value(pair) as i32, at(values, pair)?)))
        })
    }

    pub(crate) fn get(&self, row: usize, id: i32) -> Option<<&A as ArrayAccessor>::Item> {
        let ((ids, values), mut pairs) = self.0.at(row)?;
        at(values, pairs.find(|&pair| ids.value(pair) == i64::from(id))?)
    }
}

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) file: ManifestFile,
    pub(crate) partitioning: Arc<Partitioning>,
    /// The rows that are not marked as deleted.
    live: Vec<usize>,
    removed: Vec<usize>,
    snapshot_ids: Int64Array,
    sequence_numbers: Int64Array,
    file_sequence_numbers: Int64Array,
    contents: Vec<DataContentType>,
    paths: StringArray,
    formats: Vec<DataFileFormat>,
    partitions: Vec<Tuple>,
    records: Int64Array,
    sizes: Int64Array,
    column_sizes: ByField<Int64Array>,
    value_counts: ByField<Int64Array>,
    pub(crate) null_counts: ByField<Int64Array>,
    pub(crate) nan_counts: ByField<Int64Array>,
    pub(crate) lower_bounds: ByField<BinaryArray>,
    pub(crate) upper_bounds: ByField<BinaryArray>,
    keys: BinaryArray,
    split_offsets: Lists<Int64Array>,
    equality_ids: Lists<Int64Array>,
    sort_orders: Int64Array,
    referenced_files: StringArray,
    content_offsets: Int64Array,
    content_sizes: Int64Array,
}

impl Manifest {
    pub(crate) fn decode(
        file: ManifestFile,
        partitioning: Arc<Partitioning>,
        bytes: Bytes,
    ) -> Result<Self, ArrowError> {
        let entries = Records::decode(bytes)?;
        let files = entries.record("data_file")?.ok_or_else(|| invalid("`data_file` is missing"))?;
        entries.require(&["status"])?;
        files.require(&["file_path", "file_format", "record_count", "file_size_in_bytes"])?;
        let statuses = entries.numbers("status")?;
        let (live, removed): (Vec<_>, _) =
            (0..entries.len()).partition(|&row| statuses.value(row) != ManifestStatus::Deleted as i64);
        if let Some(listed) = live_files(&file).filter(|&listed| listed > live.len()) {
            return Err(invalid(format!("it holds {} files, and its manifest list says {listed}", live.len())));
        }
        let counts = |name| files.record_lists(name, |pairs| Ok((pairs.numbers("key")?, pairs.numbers("value")?)));
        let bounds = |name| files.record_lists(name, |pairs| Ok((pairs.numbers("key")?, pairs.bytes("value")?)));
        let content = |code: Option<i64>| DataContentType::try_from(code.unwrap_or(0) as i32).map_err(invalid);
        let format = |name: Option<&str>| match name.unwrap_or_default() {
            "PARQUET" => Ok(DataFileFormat::Parquet),
            other => other.parse().map_err(invalid),
        };
        Ok(Self {
            live,
            removed,
            snapshot_ids: entries.numbers("snapshot_id")?,
            sequence_numbers: entries.numbers("sequence_number")?,
            file_sequence_numbers: entries.numbers("file_sequence_number")?,
            contents: files.numbers("content")?.iter().map(content).collect::<Result<_, _>>()?,
            paths: files.texts("file_path")?,
            formats: files.texts("file_format")?.iter().map(format).collect::<Result<_, _>>()?,
            partitions: tuples(&files, &partitioning.types)?,
            records: files.numbers("record_count")?,
            sizes: files.numbers("file_size_in_bytes")?,
            column_sizes: ByField(counts("column_sizes")?),
            value_counts: ByField(counts("value_counts")?),
            null_counts: ByField(counts("null_value_counts")?),
            nan_counts: ByField(counts("nan_value_counts")?),
            lower_bounds: ByField(bounds("lower_bounds")?),
            upper_bounds: ByField(bounds("upper_bounds")?),
            keys: files.bytes("key_metadata")?,
            split_offsets: files.number_lists("split_offsets")?,
            equality_ids: files.number_lists("equality_ids")?,
            sort_orders: files.numbers("sort_order_id")?,
            referenced_files: files.texts("referenced_data_file")?,
            content_offsets: files.numbers("content_offset")?,
            content_sizes: files.numbers("content_size_in_bytes")?,
            file,
            partitioning,
        })
    }

    pub(crate) fn removed_entries(self: &Arc<Self>) -> Vec<FileEntry> {
        self.removed.iter().map(|&row| FileEntry { manifest: Arc::clone(self), row }).collect()
    }

    pub(crate) fn live_entries(self: &Arc<Self>) -> Vec<FileEntry> {
        self.live.iter().map(|&row| FileEntry { manifest: Arc::clone(self), row }).collect()
    }
}

fn tuples(files: &Records, types: &[PrimitiveType]) -> Result<Vec<Tuple>, ArrowError> {
    let partition = files.record("partition")?;
    let columns = partition.as_ref().map_or(&[][..], |partition| partition.0.columns());
    if columns.len() != types.len() {
        return Err(invalid("its partition values do not fit its partition spec"));
    }
    let mut tuples = vec![Tuple::new(); files.len()];
    for (values, wanted) in columns.iter().zip(types) {
        tuples.iter_mut().zip(literals(values, wanted)?).for_each(|(tuple, value)| tuple.push(value));
    }
    Ok(tuples)
}

/// A column's values as Iceberg holds those of the type `wanted`.
pub fn literals(values: &ArrayRef, wanted: &PrimitiveType) -> Result<Vec<Option<PrimitiveLiteral>>, ArrowError> {
    use {PrimitiveLiteral as Value, PrimitiveType as Type};
    fn each<T>(values: impl IntoIterator<Item = Option<T>>, to: impl Fn(T) -> Value) -> Vec<Option<Value>> {
        values.into_iter().map(|value| value.map(&to)).collect()
    }
    let cast = |data_type| arrow::compute::cast(values, &data_type);
    Ok(match wanted {
        _ if values.logical_null_count() == values.len() => vec![None; values.len()],
        Type::Boolean => each(cast(DataType::Boolean)?.as_boolean(), Value::Boolean),
        Type::Int | Type::Date => {
            each(cast(DataType::Int64)?.as_primitive::<Int64Type>(), |value| Value::Int(value as i32))
        }
        Type::Float => each(cast(DataType::Float32)?.as_primitive::<Float32Type>(), |value| Value::Float(value.into())),
        Type::Double => {
            each(cast(DataType::Float64)?.as_primitive::<Float64Type>(), |value| Value::Double(value.into()))
        }
        Type::Decimal { scale, .. } => {
            each(cast(DataType::Decimal128(38, *scale as i8))?.as_primitive::<Decimal128Type>(), Value::Int128)
        }
        Type::String => each(cast(DataType::Utf8)?.as_string::<i32>(), |text| Value::String(text.to_owned())),
        Type::Uuid => each(cast(DataType::Binary)?.as_binary::<i32>(), |bytes| {
            Value::UInt128(bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte)))
        }),
        Type::Fixed(_) | Type::Binary => {
            each(cast(DataType::Binary)?.as_binary::<i32>(), |bytes| Value::Binary(bytes.into()))
        }
        _ => each(cast(DataType::Int64)?.as_primitive::<Int64Type>(), Value::Long),
    })
}

/// A data or delete file, as its manifest describes it.
#[derive(Clone)]
pub struct FileEntry {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) row: usize,
}

/// The field id of `file_path` in position delete files.
pub const DELETED_PATH_ID: i32 = 2_147_483_546;
/// The field id of `pos` there.
pub const DELETED_POSITION_ID: i32 = 2_147_483_545;

impl FileEntry {
    /// As it is recorded. [`Table::locate`](crate::Table::locate) tells where to read it.
    pub fn path(&self) -> &str {
        self.manifest.paths.value(self.row)
    }

    pub fn content(&self) -> DataContentType {
        self.manifest.contents[self.row]
    }

    pub fn format(&self) -> DataFileFormat {
        self.manifest.formats[self.row]
    }

    pub fn partitioning(&self) -> &Arc<Partitioning> {
        &self.manifest.partitioning
    }

    pub fn spec_id(&self) -> i32 {
        self.manifest.file.partition_spec_id
    }

    pub fn partition(&self) -> &Tuple {
        &self.manifest.partitions[self.row]
    }

    pub fn records(&self) -> u64 {
        self.manifest.records.value(self.row) as u64
    }

    pub fn size(&self) -> u64 {
        self.manifest.sizes.value(self.row) as u64
    }

    /// The snapshot that added the file.
    pub fn snapshot_id(&self) -> i64 {
        at(&self.manifest.snapshot_ids, self.row).unwrap_or(self.manifest.file.added_snapshot_id)
    }

    pub fn sequence_number(&self) -> i64 {
        at(&self.manifest.sequence_numbers, self.row).unwrap_or(self.manifest.file.sequence_number)
    }

    pub fn sort_order_id(&self) -> Option<i64> {
        at(&self.manifest.sort_orders, self.row)
    }

    pub fn is_encrypted(&self) -> bool {
        at(&self.manifest.keys, self.row).is_some_and(|key| !key.is_empty())
    }

    pub fn equality_ids(&self) -> Option<Vec<i32>> {
        self.manifest.equality_ids.at(self.row).map(|(ids, range)| range.map(|at| ids.value(at) as i32).collect())
    }

    /// Where a deletion vector lies within its Puffin file.
    pub fn content_range(&self) -> Option<std::ops::Range<u64>> {
        let start = at(&self.manifest.content_offsets, self.row)? as u64;
        Some(start..start.saturating_add(at(&self.manifest.content_sizes, self.row)? as u64))
    }

    /// The bounds on the paths of the data files that position deletes name.
    pub(crate) fn deleted_paths(&self) -> Option<(&[u8], &[u8])> {
        let Manifest { lower_bounds, upper_bounds, .. } = &*self.manifest;
        lower_bounds.get(self.row, DELETED_PATH_ID).zip(upper_bounds.get(self.row, DELETED_PATH_ID))
    }

    /// The one data file that position deletes name, if there is only one.
    pub fn referenced_file(&self) -> Option<&str> {
        let only = || str::from_utf8(self.deleted_paths().filter(|(lower, upper)| lower == upper)?.0).ok();
        at(&self.manifest.referenced_files, self.row).or_else(only)
    }

    /// The whole description. Bounds of columns that `schema` lacks are left out.
    pub(crate) fn to_data_file(&self, schema: &Schema) -> iceberg::Result<DataFile> {
        let (manifest, row) = (&*self.manifest, self.row);
        let counts = |counts: &ByField<Int64Array>| counts.all(row).map(|(id, count)| (id, count as u64)).collect();
        let bounds = |bounds: &ByField<BinaryArray>| -> HashMap<_, _> {
            let bound = |(id, bytes): (i32, &[u8])| {
                let stored = match id {
                    DELETED_PATH_ID => &PrimitiveType::String,
                    DELETED_POSITION_ID => &PrimitiveType::Long,
                    _ => schema.field_by_id(id)?.field_type.as_primitive_type()?,
                };
                Some((id, Datum::try_from_bytes(bytes, stored.clone()).ok()?))
            };
            bounds.all(row).filter_map(bound).collect()
        };
        let mut file = DataFileBuilder::default();
        file.content(self.content())
            .file_path(self.path().to_owned())
            .file_format(self.format())
            .partition(self.partition().iter().map(|value| value.clone().map(Literal::Primitive)).collect())
            .partition_spec_id(self.spec_id())
            .record_count(self.records())
            .file_size_in_bytes(self.size())
            .column_sizes(counts(&manifest.column_sizes))
            .value_counts(counts(&manifest.value_counts))
            .null_value_counts(counts(&manifest.null_counts))
            .nan_value_counts(counts(&manifest.nan_counts))
            .lower_bounds(bounds(&manifest.lower_bounds))
            .upper_bounds(bounds(&manifest.upper_bounds))
            .key_metadata(at(&manifest.keys, row).map(<[u8]>::to_vec))
            .split_offsets(manifest.split_offsets.at(row).map(|(offsets, range)| offsets.values()[range].to_vec()))
            .equality_ids(self.equality_ids())
            .referenced_data_file(at(&manifest.referenced_files, row).map(str::to_owned));
        if let Some(order) = self.sort_order_id() {
            file.sort_order_id(order as i32);
        }
        file.build().map_err(|error| iceberg::Error::new(iceberg::ErrorKind::Unexpected, error.to_string()))
    }

    pub(crate) fn to_entry(&self, status: ManifestStatus) -> iceberg::Result<ManifestEntry> {
        let manifest = &self.manifest;
        Ok(ManifestEntry {
            status,
            snapshot_id: Some(self.snapshot_id()),
            sequence_number: Some(self.sequence_number()),
            file_sequence_number: at(&manifest.file_sequence_numbers, self.row).or(Some(manifest.file.sequence_number)),
            data_file: self.to_data_file(&manifest.partitioning.schema)?,
        })
    }
}

impl fmt::Debug for FileEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileEntry").field(&self.path()).finish()
    }
}
