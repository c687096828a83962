//! A stream of rows as one Parquet file, encoded on every core.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::encode::{ROWS_PER_GROUP, column_writers, repeats_often, sample_rows};
use crate::Result;

enum Chunk {
    Doubles(bytes::Bytes, parquet::column::writer::ColumnCloseResult),
    Other(ArrowColumnChunk),
}

/// Keeps the order of the rows.
pub async fn write_parquet(rows: SendableRecordBatchStream, out: impl Write + Send, memory_limit: usize) -> Result<()> {
    let (schema, most_bytes) = (rows.schema(), (memory_limit / 16).min(256 << 20));
    let mut rows = rows.fuse();
    let mut batches = next_group(&mut rows, most_bytes).await?;
    let column =
        |batches: &[RecordBatch], at| batches.iter().map(|batch| Arc::clone(batch.column(at))).collect::<Vec<_>>();
    let mut count = 0;
    let next_start = |batch: &RecordBatch| {
        count += batch.num_rows();
        count - batch.num_rows()
    };
    let starts: Vec<_> = batches.iter().map(next_start).collect();
    let place = |row: usize| {
        let batch = starts.partition_point(|&start| start <= row) - 1;
        (batch, row - starts[batch])
    };
    let mut repeating_doubles = Vec::new();
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(4096)
        .set_data_page_row_count_limit(ROWS_PER_GROUP / 4);
    for (at, field) in
        schema.fields().iter().enumerate().filter(|(_, field)| !field.data_type().is_nested() && !batches.is_empty())
    {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(at).as_ref()).collect();
        let rows: Vec<_> = sample_rows(field.data_type(), count).map(place).collect();
        let repeats = repeats_often(&arrow::compute::interleave(&pieces, &rows)?)?;
        let path = ColumnPath::new(vec![field.name().clone()]);
        properties = properties.set_column_dictionary_enabled(path.clone(), repeats);
        repeating_doubles.extend((repeats && field.data_type() == &DataType::Float64).then_some(at));
        // Packing whole numbers takes a fraction of the time that compressing them plain does, and less room.
        if !repeats && matches!(field.data_type(), DataType::Int32 | DataType::Int64 | DataType::Timestamp(..)) {
            properties = properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        // Parquet's bounds leave NaN out, and readers would skip rows that hold it.
        if field.data_type().is_floating() {
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
        }
    }
    // Without Arrow's own schema, readers see plain strings and not the views that a scan uses.
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (mut file, groups) =
        ArrowWriter::try_new_with_options(out, Arc::clone(&schema), options)?.into_serialized_writer()?;
    // One group is encoded while the one before it is written, and the rows of the next are made.
    let (mut earlier, mut number): (Vec<SpawnedTask<Result<Vec<Chunk>>>>, _) = (Vec::new(), 0);
    while !batches.is_empty() || !earlier.is_empty() {
        let encode = |(at, writers): (usize, Vec<_>)| {
            let (field, pieces) = (Arc::clone(&schema.fields()[at]), column(&batches, at));
            let leaves = file.schema_descr();
            let leaf = || (0..leaves.num_columns()).find(|&leaf| leaves.get_column_root_idx(leaf) == at);
            let doubles = repeating_doubles.contains(&at).then(leaf).flatten().map(|leaf| leaves.column(leaf));
            SpawnedTask::spawn(async move {
                match doubles.map(|leaf| super::doubles::encode(leaf, &pieces)).transpose()?.flatten() {
                    Some((bytes, closed)) => Ok(vec![Chunk::Doubles(bytes, closed)]),
                    None => Ok(encode_column(&field, pieces, writers)?.into_iter().map(Chunk::Other).collect()),
                }
            })
        };
        let writers =
            if batches.is_empty() { Vec::new() } else { column_writers(&groups, file.schema_descr(), number)? };
        let tasks = writers.into_iter().enumerate().map(encode).collect();
        let mut chunks = Vec::new();
        for task in std::mem::replace(&mut earlier, tasks) {
            chunks.extend(task.join_unwind().await??);
        }
        if !chunks.is_empty() {
            let mut group = file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| match chunk {
                Chunk::Doubles(bytes, closed) => group.append_column(&bytes, closed),
                Chunk::Other(chunk) => chunk.append_to_row_group(&mut group),
            })?;
            group.close()?;
        }
        drop(batches);
        (batches, number) = (next_group(&mut rows, most_bytes).await?, number + 1);
    }
    Ok(file.close().map(drop)?)
}

async fn next_group(rows: &mut Fuse<SendableRecordBatchStream>, most_bytes: usize) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut count, mut bytes) = (Vec::new(), 0, 0);
    // Each group builds and stores its dictionaries anew.
    while count < 4 * ROWS_PER_GROUP && bytes < most_bytes {
        let Some(batch) = rows.try_next().await? else { break };
        count += batch.num_rows();
        bytes += super::bytes_in(&batch);
        batches.extend((batch.num_rows() > 0).then_some(batch));
    }
    Ok(batches)
}

fn encode_column(
    field: &FieldRef,
    pieces: Vec<ArrayRef>,
    mut writers: Vec<ArrowColumnWriter>,
) -> Result<Vec<ArrowColumnChunk>> {
    for values in pieces {
        writers.iter_mut().zip(compute_leaves(field, &values)?).try_for_each(|(writer, leaf)| writer.write(&leaf))?;
    }
    Ok(writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?)
}
