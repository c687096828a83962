//! A Parquet footer as an Iceberg manifest entry.

use std::collections::HashMap;

use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, PrimitiveType, Schema};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use super::encode::Encoded;
use crate::Result;

/// All but its partition and order.
pub(super) fn data_file(schema: &Schema, location: &str, encoded: &Encoded) -> DataFileBuilder {
    let footer = &encoded.footer;
    let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let id = column.self_type().get_basic_info().id();
        let chunks: Vec<_> = footer.row_groups().iter().map(|group| group.column(leaf)).collect();
        sizes.insert(id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum());
        // Counts and bounds of list elements would be read as those of rows.
        let primitive = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        let Some(primitive) = primitive.filter(|_| column.max_rep_level() == 0) else { continue };
        values.insert(id, chunks.iter().map(|chunk| chunk.num_values() as u64).sum());
        if let Some(range) = encoded.texts.get(column.name()).filter(|_| column.path().parts().len() == 1) {
            nulls.insert(id, range.nulls);
            lower.extend(range.lower_bound().map(|bound| (id, Datum::string(bound))));
            upper.extend(range.upper_bound().map(|bound| (id, Datum::string(bound))));
            continue;
        }
        nulls.extend(chunks.iter().map(|chunk| null_count(chunk)).sum::<Option<u64>>().map(|count| (id, count)));
        let [lowest, highest] = chunk_bounds(&chunks, primitive).map(|bound| bound.map(|bound| (id, bound)));
        lower.extend(lowest);
        upper.extend(highest);
    }
    let nans = encoded.nans.iter().filter_map(|(name, &count)| Some((schema.field_id_by_name(name)?, count)));
    let mut file = DataFileBuilder::default();
    file.content(DataContentType::Data)
        .file_path(location.to_owned())
        .file_format(DataFileFormat::Parquet)
        .record_count(footer.file_metadata().num_rows() as u64)
        .file_size_in_bytes(encoded.bytes.len() as u64)
        .split_offsets(Some(footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect()))
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nans.collect())
        .lower_bounds(lower)
        .upper_bounds(upper);
    file
}

pub(super) fn finish(file: &DataFileBuilder) -> Result<DataFile> {
    Ok(file.build().map_err(|error| iceberg::Error::new(iceberg::ErrorKind::Unexpected, error.to_string()))?)
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// The lower and upper bound of a column over some row groups.
pub(crate) fn chunk_bounds(chunks: &[&ColumnChunkMetaData], primitive: &PrimitiveType) -> [Option<Datum>; 2] {
    [
        bound(chunks, primitive, Statistics::min_bytes_opt, |a, b| a < b),
        bound(chunks, primitive, Statistics::max_bytes_opt, |a, b| a > b),
    ]
}

/// The outermost of the row groups' bounds, or none if a row group with values lacks one.
///
/// Parquet cuts long strings to 64 bytes and rounds the upper bound up, so its bounds hold for Iceberg too.
fn bound(
    chunks: &[&ColumnChunkMetaData],
    primitive: &PrimitiveType,
    side: fn(&Statistics) -> Option<&[u8]>,
    is_further: fn(&Datum, &Datum) -> bool,
) -> Option<Datum> {
    let mut furthest = None;
    for chunk in chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64)) {
        let statistics = chunk.statistics()?;
        let mut bytes = side(statistics)?.to_vec();
        // Small decimals are little-endian integers in Parquet, and big-endian in Iceberg.
        if matches!(
            (primitive, statistics),
            (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_))
        ) {
            bytes.reverse();
        }
        let bound = Datum::try_from_bytes(&bytes, primitive.clone()).ok()?;
        if furthest.as_ref().is_none_or(|furthest| is_further(&bound, furthest)) {
            furthest = Some(bound);
        }
    }
    furthest
}
