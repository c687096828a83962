//! Rows to Parquet bytes, a column per task.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, is_not_null, take};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::common::runtime::SpawnedTask;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnPath, SchemaDescriptor};

use super::text::{self, TextRange};
use crate::Result;

pub(super) const ROWS_PER_GROUP: usize = 512 * 1024;
/// Few enough that the gathered values are still in the cache when they are encoded.
const ROWS_PER_GATHER: usize = 4096;

pub(super) struct Encoded {
    pub(super) bytes: Vec<u8>,
    pub(super) footer: ParquetMetaData,
    /// By the name of each float column.
    pub(super) nans: HashMap<String, u64>,
    /// By the name of each text column that has no statistics in the footer.
    pub(super) texts: HashMap<String, TextRange>,
}

/// Encodes the rows of `batch` at `order`, in that order, which is first by the column `sorted_by`.
pub(super) async fn parquet(
    batch: &RecordBatch,
    order: UInt32Array,
    sorted_by: Option<&str>,
    compression: Compression,
) -> Result<Encoded> {
    let schema = batch.schema();
    let columns = || schema.fields().iter().zip(batch.columns());
    let nans: HashMap<_, _> =
        columns().filter_map(|(field, values)| Some((field.name().clone(), count_nans(values, &order)?))).collect();

    // Unsorted text spans its whole range in every page, so statistics within a file would rule nothing out.
    let unsorted_text = schema
        .fields()
        .iter()
        .filter(|field| field.data_type() == &DataType::Utf8 && Some(field.name().as_str()) != sorted_by);
    let mut texts: HashMap<_, _> = unsorted_text.map(|field| (field.name().clone(), TextRange::EMPTY)).collect();

    // Plain and dictionary encodings only: Spark's vectorised reader fails on the others.
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_write_batch_size(ROWS_PER_GATHER)
        .set_data_page_row_count_limit(ROWS_PER_GROUP / 4);
    for (field, values) in columns().filter(|(_, values)| !values.data_type().is_nested()) {
        let path = ColumnPath::new(vec![field.name().clone()]);
        let rows = sample_rows(values.data_type(), order.len()).map(|row| order.value(row));
        let sample = take(values, &UInt32Array::from_iter_values(rows), None)?;
        properties = properties.set_column_dictionary_enabled(path.clone(), repeats_often(&sample)?);
        // Parquet's bounds leave NaN out, and readers would skip rows that hold it.
        if nans.get(field.name()).is_some_and(|&count| count > 0) || texts.contains_key(field.name()) {
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
        }
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (mut file, groups) =
        ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options)?.into_serialized_writer()?;

    let rows_per_group = order.len().div_ceil(order.len().div_ceil(ROWS_PER_GROUP).max(1)).max(1);
    for (number, rows) in slices(&order, rows_per_group).enumerate() {
        let mut tasks = Vec::new();
        for ((field, values), writers) in columns().zip(column_writers(&groups, file.schema_descr(), number)?) {
            let (field, values, rows) = (Arc::clone(field), Arc::clone(values), rows.clone());
            tasks.push(SpawnedTask::spawn(async move { encode_column(&field, &values, &rows, writers) }));
        }
        let mut group = file.next_row_group()?;
        for (task, field) in tasks.into_iter().zip(schema.fields()) {
            let (chunks, range) = task.join_unwind().await??;
            texts.entry(field.name().clone()).and_modify(|known| *known = known.merge(range));
            for chunk in chunks {
                chunk.append_to_row_group(&mut group)?;
            }
        }
        group.close()?;
    }
    let footer = file.finish()?;
    Ok(Encoded { bytes: std::mem::take(file.inner_mut()), footer, nans, texts })
}

/// For each top-level column of a row group, the writers of its leaves.
pub(super) fn column_writers(
    groups: &ArrowRowGroupWriterFactory,
    leaves: &SchemaDescriptor,
    group: usize,
) -> Result<Vec<Vec<ArrowColumnWriter>>> {
    let mut columns: Vec<_> = leaves.root_schema().get_fields().iter().map(|_| Vec::new()).collect();
    for (leaf, writer) in groups.create_column_writers(group)?.into_iter().enumerate() {
        columns[leaves.get_column_root_idx(leaf)].push(writer);
    }
    Ok(columns)
}

fn encode_column(
    field: &FieldRef,
    values: &ArrayRef,
    rows: &UInt32Array,
    mut writers: Vec<ArrowColumnWriter>,
) -> Result<(Vec<ArrowColumnChunk>, TextRange)> {
    let mut range = TextRange::EMPTY;
    let text = values.as_string_opt::<i32>();
    let field = if text.is_some() { Field::clone(field).with_data_type(DataType::Binary) } else { Field::clone(field) };
    for rows in slices(rows, ROWS_PER_GATHER) {
        let (gathered, own_range) = match text {
            Some(values) => text::gather(values, rows.values()),
            None => (take(values, &rows, None)?, TextRange::EMPTY),
        };
        range = range.merge(own_range);
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&field, &gathered)?) {
            writer.write(&leaf)?;
        }
    }
    Ok((writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?, range))
}

pub(super) fn slices(rows: &UInt32Array, length: usize) -> impl Iterator<Item = UInt32Array> {
    (0..rows.len()).step_by(length).map(move |start| rows.slice(start, length.min(rows.len() - start)))
}

/// Which of so many rows [`repeats_often`] must see.
pub(super) fn sample_rows(data_type: &DataType, rows: usize) -> impl Iterator<Item = usize> + use<> {
    let size = if data_type.is_floating() { 8 } else { 2 } * rows.isqrt();
    let scatter = ahash::RandomState::with_seeds(1, 2, 3, 4);
    (0..size).map(|pick| scatter.hash_one(pick) as usize % rows).collect::<HashSet<_>>().into_iter()
}

/// Whether a dictionary would pay, judged by the repeats in a sample.
///
/// `s` rows drawn from `d` distinct values hold about `s² / 2d` repeats. A dictionary pays when `d` is under an
/// eighth of the rows. Floats compress and decompress so slowly that for them it pays up to two fifths.
pub(super) fn repeats_often(sample: &ArrayRef) -> Result<bool> {
    let least_repeats = if sample.data_type().is_floating() { 80 } else { 16 };
    let sample = filter(sample, &is_not_null(sample)?)?;
    let keys = super::sort_keys([(Arc::clone(&sample), Default::default())])?;
    Ok(keys.is_some_and(|keys| sample.len() - keys.iter().collect::<HashSet<_>>().len() >= least_repeats))
}

fn count_nans(values: &ArrayRef, rows: &UInt32Array) -> Option<u64> {
    fn count<T: ArrowPrimitiveType>(values: &ArrayRef, rows: &UInt32Array, is_nan: impl Fn(T::Native) -> bool) -> u64 {
        let (floats, rows) = (values.as_primitive::<T>(), rows.values().iter().map(|&row| row as usize));
        rows.filter(|&row| is_nan(floats.value(row)) && floats.is_valid(row)).count() as u64
    }
    match values.data_type() {
        DataType::Float32 => Some(count::<Float32Type>(values, rows, f32::is_nan)),
        DataType::Float64 => Some(count::<Float64Type>(values, rows, f64::is_nan)),
        _ => None,
    }
}
