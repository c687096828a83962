//! Writes rows as sorted Parquet files, each within one partition.

mod deletes;
mod describe;
mod doubles;
mod encode;
mod export;
mod file;
mod settings;
mod sort;
mod target;
mod text;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use iceberg::spec::{DataFile, Struct};
use icebrew_metadata::ContentToken;
use indexmap::IndexMap;

pub(crate) use self::deletes::position_delete_fields;
pub(crate) use self::describe::chunk_bounds;
pub use self::export::write_parquet;
pub(crate) use self::file::is_full;
use self::file::{NewFile, Portion};
pub use self::settings::Codec;
pub(crate) use self::settings::{FileSettings, RowMode, check_properties};
pub(crate) use self::sort::sort_keys;
pub use self::sort::sorted_order;
pub use self::target::{FileDescription, WriteTarget};
use crate::{Engine, Result, TableError, cast_exactly, in_parallel};

/// Bytes of rows that are sorted together, and so the most that one file holds before compression.
const LARGEST_BUFFER: usize = 1 << 30;

impl Engine {
    /// Writes a query's rows as files for `target`. Columns are matched by name.
    pub async fn write(&self, target: &WriteTarget, rows: DataFrame) -> Result<Vec<DataFile>> {
        let mut writer = SortedWriter::new(self, target)?;
        writer.write_all(rows).await?;
        writer.finish().await
    }

    /// A file without rows, which stands in for files whose rows are all deleted and keeps their token.
    pub(crate) async fn write_empty(&self, target: &WriteTarget, partition: Struct) -> Result<DataFile> {
        let batch = RecordBatch::new_empty(Arc::new(iceberg::arrow::schema_to_arrow_schema(target.schema())?));
        let encoded =
            encode::parquet(&batch, UInt32Array::from_value(0, 0), None, target.settings.compression()?).await?;
        NewFile { partition, encoded }.store(self, target, &target.inherited.unwrap_or_default().file_suffix()).await
    }

    /// Deletes staged files that will never be committed.
    pub async fn discard<'a>(&self, locations: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let deletes: Vec<_> = locations.into_iter().map(|location| self.storage().delete(location)).collect();
        Ok(futures::future::try_join_all(deletes).await.map(drop)?)
    }
}

/// Collects rows and writes them as sorted files.
///
/// When its share of memory is full it writes what it has, so a large partition becomes several sorted files.
#[derive(Debug)]
pub struct SortedWriter {
    engine: Engine,
    target: Arc<WriteTarget>,
    columns: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The rows to write, counted through all of `batches`.
    chosen: Vec<u32>,
    rows: u32,
    bytes: usize,
    files: Vec<DataFile>,
}

impl SortedWriter {
    pub fn new(engine: &Engine, target: &WriteTarget) -> Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            target: Arc::new(target.clone()),
            columns: Arc::new(iceberg::arrow::schema_to_arrow_schema(target.schema())?),
            batches: Vec::new(),
            chosen: Vec::new(),
            rows: 0,
            bytes: 0,
            files: Vec::new(),
        })
    }

    /// The bytes of rows that one of [`Engine::lanes`] writers holds. Sorting and encoding them takes as much again.
    pub fn capacity(engine: &Engine) -> usize {
        (engine.settings().memory_limit / 6 / engine.lanes()).min(LARGEST_BUFFER)
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_rows(batch, 0..batch.num_rows() as u32).await
    }

    /// Returns the number of rows.
    pub async fn write_all(&mut self, rows: DataFrame) -> Result<u64> {
        // An inherited token must be made up by the last file, which takes one writer.
        if let Some(remote) = self.engine.remote().filter(|_| self.target.inherited.is_none())
            && let Some(plan) = remote.plan(&rows, usize::MAX).await?
        {
            let files = remote.write(&self.target, plan).await?;
            let count = files.iter().map(DataFile::record_count).sum();
            self.files.extend(files);
            return Ok(count);
        }
        let (mut batches, mut count) = (rows.execute_stream().await?, 0);
        while let Some(batch) = batches.try_next().await? {
            count += batch.num_rows() as u64;
            self.write(&batch).await?;
        }
        Ok(count)
    }

    /// Writes only the rows of `batch` at `positions`, in rising order, which saves filtering it first.
    pub async fn write_rows(&mut self, batch: &RecordBatch, positions: impl IntoIterator<Item = u32>) -> Result<()> {
        let mut positions = positions.into_iter().peekable();
        if positions.peek().is_none() {
            return Ok(());
        }
        let column = |field: &arrow::datatypes::FieldRef| {
            let values =
                batch.column_by_name(field.name()).ok_or_else(|| TableError::MissingColumn(field.name().clone()))?;
            if !field.is_nullable() && values.logical_null_count() > 0 {
                return Err(TableError::Null(field.name().clone()));
            }
            cast_exactly(field.name(), values, field.data_type())
        };
        let columns = self.columns.fields().iter().map(column).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(Arc::clone(&self.columns), columns)?;
        // Before the rows are added, so that `finish` always has a file to write.
        if self.bytes > Self::capacity(&self.engine) / 2
            || self.bytes + get_record_batch_memory_size(&batch) > LARGEST_BUFFER
        {
            self.flush(true).await?;
        }
        self.push(batch, positions);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        self.flush(false).await?;
        Ok(self.files)
    }

    fn push(&mut self, batch: RecordBatch, positions: impl IntoIterator<Item = u32>) {
        self.chosen.extend(positions.into_iter().map(|position| self.rows + position));
        self.rows += batch.num_rows() as u32;
        self.bytes += get_record_batch_memory_size(&batch) + batch.num_rows() * size_of::<u32>();
        self.batches.push(batch);
    }

    async fn flush(&mut self, more_to_come: bool) -> Result<()> {
        if self.chosen.is_empty() {
            return Ok(());
        }
        let batch = concat_rows(&self.columns, std::mem::take(&mut self.batches))?;
        let chosen = std::mem::take(&mut self.chosen);
        (self.rows, self.bytes) = (0, 0);
        let mut partitions = self.partitions(&batch, &chosen)?;
        if more_to_come {
            // Small partitions wait, or every flush would add a tiny file to each.
            partitions.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
            let mut waiting = Vec::new();
            while let Some((_, rows)) = partitions.pop_if(|(_, rows)| waiting.len() + rows.len() <= chosen.len() / 4) {
                waiting.extend(rows);
            }
            let count = waiting.len() as u32;
            self.push(take_record_batch(&batch, &UInt32Array::from(waiting))?, 0..count);
        }
        let keys = if self.target.is_presorted { None } else { self.target.sort_keys(&batch)?.map(Arc::new) };
        // Compaction is what makes one order of them.
        if self.target.inherited.is_none() && keys.is_some() {
            partitions = partitions.into_iter().flat_map(in_runs).collect();
        }
        let count = partitions.len();
        let writes = partitions.into_iter().enumerate().map(|(number, (partition, rows))| {
            let is_full = more_to_come && rows.len() > chosen.len() / 2;
            let portion = Portion { batch: batch.clone(), keys: keys.clone(), partition, rows, is_full };
            let holds_last = self.target.inherited.is_some() && !more_to_come && number + 1 == count;
            portion.write(self.engine.clone(), Arc::clone(&self.target), holds_last)
        });
        // Twice the cores, since each write also waits for the disk.
        let mut writes = in_parallel(writes.collect(), 2 * self.engine.settings().cores);
        drop(keys);
        while let Some((files, held)) = writes.try_next().await? {
            self.files.extend(files);
            if let Some((last, inherited)) = held.zip(self.target.inherited) {
                let rest = inherited - self.files.iter().map(|file| ContentToken::of_path(file.file_path())).sum();
                self.files.push(last.store(&self.engine, &self.target, &rest.file_suffix()).await?);
            }
        }
        Ok(())
    }

    fn partitions(&self, batch: &RecordBatch, chosen: &[u32]) -> Result<Vec<(Struct, Vec<u32>)>> {
        let values = self.target.partition_values(batch)?;
        if values.is_empty() {
            return Ok(vec![(Struct::empty(), chosen.to_vec())]);
        }
        // Neighbours mostly share their partition, so only the first row of each run is looked up.
        let runs = arrow::compute::partition(&values)?.ranges();
        let starts = UInt32Array::from_iter_values(runs.iter().map(|run| run.start as u32));
        let firsts = arrow::compute::take_arrays(&values, &starts, None)?;
        let keys = sort_keys(firsts.into_iter().map(|values| (values, Default::default())))?;
        let mut groups = IndexMap::<_, Vec<u32>, ahash::RandomState>::default();
        let mut rest = chosen;
        for (run, key) in runs.iter().zip(keys.iter().flatten()) {
            let (rows, later) = rest.split_at(rest.iter().take_while(|&&row| (row as usize) < run.end).count());
            groups.entry(key).or_default().extend(rows);
            rest = later;
        }
        let groups = groups.into_values().filter(|rows| !rows.is_empty());
        groups.map(|rows| Ok((self.target.partition_at(&values, rows[0] as usize)?, rows))).collect()
    }
}

/// One sort of very many rows would take one core, and miss the cache for each value that it then gathers.
fn in_runs((partition, rows): (Struct, Vec<u32>)) -> Vec<(Struct, Vec<u32>)> {
    const ROWS_PER_RUN: usize = 2 << 20;
    match rows.len() / ROWS_PER_RUN {
        ..2 => vec![(partition, rows)],
        runs => rows.chunks(rows.len().div_ceil(runs)).map(|run| (partition.clone(), run.to_vec())).collect(),
    }
}

/// Joins batches one column at a time, freeing each as it goes, so that the rows are never in memory twice.
pub fn concat_rows(schema: &SchemaRef, mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    if batches.len() <= 1 {
        return Ok(batches.pop().unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(schema))));
    }
    let mut pieces: Vec<Vec<ArrayRef>> = vec![Vec::new(); schema.fields().len()];
    for batch in batches {
        pieces.iter_mut().zip(batch.into_parts().1).for_each(|(pieces, piece)| pieces.push(piece));
    }
    let join = |pieces: Vec<ArrayRef>| arrow::compute::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    Ok(RecordBatch::try_new(Arc::clone(schema), pieces.into_iter().map(join).collect::<Result<_, _>>()?)?)
}

/// The memory that the rows take. Of a slice, it counts only the part that is shown.
pub fn bytes_in(rows: &RecordBatch) -> usize {
    let bytes =
        |values: &ArrayRef| values.to_data().get_slice_memory_size().unwrap_or_else(|_| values.get_array_memory_size());
    let text = |values: &ArrayRef| values.as_string_view_opt().map_or(0, |views| views.total_buffer_bytes_used());
    rows.columns().iter().map(|values| bytes(values) + text(values)).sum()
}
