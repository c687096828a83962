//! Decodes a manifest list of any format version.

use arrow::error::ArrowError;
use bytes::Bytes;
use iceberg::spec::{FieldSummary, ManifestContentType, ManifestFile};

use crate::avro::{Records, at};

pub(crate) fn decode(content: Bytes) -> Result<Vec<ManifestFile>, ArrowError> {
    let list = Records::decode(content)?;
    list.require(&["manifest_path", "manifest_length", "partition_spec_id"])?;
    let (paths, keys) = (list.texts("manifest_path")?, list.bytes("key_metadata")?);
    let columns = [
        "manifest_length",
        "partition_spec_id",
        "content",
        "sequence_number",
        "min_sequence_number",
        "added_snapshot_id",
        "added_files_count|added_data_files_count",
        "existing_files_count|existing_data_files_count",
        "deleted_files_count|deleted_data_files_count",
        "added_rows_count",
        "existing_rows_count",
        "deleted_rows_count",
    ];
    let numbers = columns.iter().map(|names| list.numbers(names)).collect::<Result<Vec<_>, _>>()?;
    let summaries = list.record_lists("partitions", |fields| {
        let flags = (fields.numbers("contains_null")?, fields.numbers("contains_nan")?);
        Ok((flags, fields.bytes("lower_bound")?, fields.bytes("upper_bound")?))
    })?;
    let manifest = |row| {
        let [length, spec, content, sequence, min_sequence, snapshot, added, existing, deleted, rows @ ..]: [_; 12] =
            std::array::from_fn(|column| at(&numbers[column], row));
        let [added_rows_count, existing_rows_count, deleted_rows_count] = rows.map(|count| Some(count? as u64));
        let partitions = summaries.at(row).map(|(((nulls, nans), lower, upper), fields)| {
            let summary = |field| FieldSummary {
                contains_null: at(nulls, field) != Some(0),
                contains_nan: at(nans, field).map(|flag| flag != 0),
                lower_bound: at(lower, field).map(|bound| bound.to_vec().into()),
                upper_bound: at(upper, field).map(|bound| bound.to_vec().into()),
            };
            fields.map(summary).collect()
        });
        ManifestFile {
            manifest_path: paths.value(row).to_owned(),
            manifest_length: length.unwrap_or(0),
            partition_spec_id: spec.unwrap_or(0) as i32,
            content: if content == Some(1) { ManifestContentType::Deletes } else { ManifestContentType::Data },
            sequence_number: sequence.unwrap_or(0),
            min_sequence_number: min_sequence.unwrap_or(0),
            added_snapshot_id: snapshot.unwrap_or(0),
            added_files_count: added.map(|count| count as u32),
            existing_files_count: existing.map(|count| count as u32),
            deleted_files_count: deleted.map(|count| count as u32),
            added_rows_count,
            existing_rows_count,
            deleted_rows_count,
            partitions,
            key_metadata: at(&keys, row).map(<[u8]>::to_vec),
            first_row_id: None,
        }
    };
    Ok((0..list.len()).map(manifest).collect())
}

/// How many live files a manifest holds, if its list says.
pub(crate) fn live_files(manifest: &ManifestFile) -> Option<usize> {
    Some(manifest.added_files_count? as usize + manifest.existing_files_count? as usize)
}
