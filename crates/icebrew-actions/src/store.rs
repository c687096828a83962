//! Holds rows between parsing and de-duplication: in memory while they fit, and on disk after that.
//!
//! Spilled rows are grouped by a hash of their key. Duplicates share a bucket, so a day too large for memory can
//! be settled a few buckets at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt8Array, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, UInt8Type, UInt64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use icebrew_core::Day;
use icebrew_table::{Engine, WriteTarget, bytes_in, concat_rows};

use crate::{ActionError, Result, Settled, locked};

pub(crate) type Buckets = Range<usize>;

const BUCKETS: usize = 256;
/// How much is regrouped at a time.
const SPILL_BYTES: usize = 16 << 20;
/// A shuffle copies its rows several times, so they should stay in the cache.
const SHARE_BYTES: usize = 256 << 10;
/// A smaller segment would cost more to frame than to write, so it takes in several buckets.
const SEGMENT_BYTES: usize = 128 << 10;

/// One action's parsed rows for one arrival day.
#[derive(Debug, Default)]
pub struct DayRows {
    batches: Vec<RecordBatch>,
    bytes_in_memory: usize,
    /// What [`DayRows::group`] has made of `batches`, by each group's first bucket.
    grouped: BTreeMap<usize, Vec<RecordBatch>>,
    segments: Vec<Segment>,
    file: Arc<SpillFile>,
    key: Vec<usize>,
    rows: u64,
    event_days: BTreeSet<Day>,
    /// In place of the rows, if a cluster has settled them, and whether it did so against earlier days.
    pub(crate) settled: Option<(Settled, bool)>,
}

#[derive(Debug)]
struct Segment {
    buckets: Buckets,
    offset: u64,
    bytes: usize,
}

impl DayRows {
    pub fn count(&self) -> u64 {
        self.rows
    }

    /// The days on which the events happened.
    pub fn event_days(&self) -> &BTreeSet<Day> {
        &self.event_days
    }

    /// Their size, in memory and on disk together.
    pub fn bytes(&self) -> usize {
        self.bytes_in_memory + self.segments.iter().map(|segment| segment.bytes).sum::<usize>()
    }

    /// For rows that will not be published: deletes the files that a cluster has written of them.
    pub async fn discard(self, engine: &Engine, table: &WriteTarget) -> Result<()> {
        if let Some((settled, _)) = &self.settled { settled.discard(engine, table).await } else { Ok(()) }
    }

    pub(crate) fn key(&self) -> &[usize] {
        &self.key
    }

    pub(crate) fn add_settled(&mut self, rows: u64, event_days: BTreeSet<Day>, settled: Settled, met_earlier: bool) {
        self.rows += rows;
        self.event_days.extend(event_days);
        self.settled.get_or_insert((Settled::default(), met_earlier)).0.add(settled);
    }

    /// Takes out all rows, some at a time, each time as a batch for each of `shares`.
    ///
    /// A row's share follows from its key, or with none from its line, so a task that runs again deals it alike.
    pub(crate) fn deal(&mut self, shares: usize) -> Result<impl Iterator<Item = Result<Vec<RecordBatch>>> + use<'_>> {
        let key = self.key.clone();
        Ok(gathered(self.take(&(0..BUCKETS)), shares * SHARE_BYTES).map(move |batch| {
            let batch = batch?;
            if shares == 1 {
                return Ok(vec![batch]);
            }
            let key: Vec<_> = key.iter().map(|&column| Arc::clone(batch.column(column))).collect();
            let lines = batch[crate::parse::POSITION].as_primitive::<UInt64Type>().values();
            let mut rows = vec![Vec::new(); shares];
            for (row, hash) in hashes(&key, batch.num_rows())?.into_iter().enumerate() {
                // Other bits than those of buckets and hash tables.
                let lot = if has_no_duplicates(&key, row) { lines[row] } else { (hash >> 20) & 0xf_ffff };
                rows[(lot % shares as u64) as usize].push(row as u32);
            }
            rows.into_iter().map(|rows| Ok(take_record_batch(&batch, &UInt32Array::from(rows))?)).collect()
        }))
    }

    /// Splits the buckets into groups of about `bytes` each.
    pub(crate) fn groups(&self, bytes: usize) -> Vec<Buckets> {
        let count = self.bytes().div_ceil(bytes.max(1)).clamp(1, BUCKETS);
        (0..count).map(|group| group * BUCKETS / count..(group + 1) * BUCKETS / count).collect()
    }

    /// Prepares for taking out each of `groups`. Rows that all fit in memory stay there.
    pub(crate) fn group(&mut self, groups: &[Buckets]) -> Result<()> {
        if groups.len() == 1 {
            return Ok(());
        }
        let batches = std::mem::take(&mut self.batches);
        if !self.segments.is_empty() {
            self.segments.extend(self.file.spill(batches, &self.key)?);
            return Ok(());
        }
        for batch in gathered(batches.into_iter().map(Ok), groups.len() * SHARE_BYTES) {
            let (batch, mut rows) = (batch?, vec![Vec::new(); groups.len()]);
            for (&bucket, row) in buckets_of(&batch, &self.key)?.values().iter().zip(0_u32..) {
                rows[groups.partition_point(|group| group.end <= bucket.into())].push(row);
            }
            for (group, rows) in groups.iter().zip(rows) {
                self.grouped.entry(group.start).or_default().push(take_record_batch(&batch, &UInt32Array::from(rows))?);
            }
        }
        Ok(())
    }

    /// Takes out the rows of all buckets, or of one of those given to [`DayRows::group`].
    pub(crate) fn take(&mut self, buckets: &Buckets) -> impl Iterator<Item = Result<RecordBatch>> + use<'_> {
        let in_memory = self.grouped.remove(&buckets.start).unwrap_or(std::mem::take(&mut self.batches));
        let (buckets, file) = (buckets.clone(), &self.file);
        let (start, end) = (buckets.start, buckets.end);
        let spilled =
            self.segments.iter().filter(move |segment| segment.buckets.start < end && start < segment.buckets.end);
        spilled.map(move |segment| file.read(segment, &buckets)).chain(in_memory.into_iter().map(Ok))
    }
}

/// Rows by `K`, within a quarter of the memory limit: one day is parsed while the day before is settled.
pub(crate) struct RowStore<K> {
    budget: usize,
    file: Arc<SpillFile>,
    /// The bytes in memory, and the rows.
    state: Mutex<(usize, BTreeMap<K, DayRows>)>,
}

impl<K: Ord + Clone> RowStore<K> {
    pub(crate) fn new(engine: &Engine) -> Self {
        Self::with_budget(engine.settings().memory_limit / 4)
    }

    pub(crate) fn with_budget(budget: usize) -> Self {
        Self { budget, file: Arc::default(), state: Mutex::default() }
    }

    /// `key` names the columns that duplicates share.
    pub(crate) fn put(&self, shelf: K, batch: RecordBatch, key: &[usize], event_days: BTreeSet<Day>) -> Result<()> {
        self.put_sized(shelf, batch.get_array_memory_size(), batch, key, event_days)
    }

    pub(crate) fn put_sized(
        &self,
        shelf: K,
        bytes: usize,
        batch: RecordBatch,
        key: &[usize],
        event_days: BTreeSet<Day>,
    ) -> Result<()> {
        let mut state = locked(&self.state);
        let (in_memory, shelves) = &mut *state;
        let new = || DayRows { file: Arc::clone(&self.file), key: key.to_vec(), ..DayRows::default() };
        let rows = shelves.entry(shelf).or_insert_with(new);
        rows.rows += batch.num_rows() as u64;
        rows.bytes_in_memory += bytes;
        rows.event_days.extend(event_days);
        rows.batches.push(batch);
        *in_memory += bytes;
        if *in_memory <= self.budget {
            return Ok(());
        }
        let Some((largest, rows)) = shelves.iter_mut().max_by_key(|(_, rows)| rows.bytes_in_memory) else {
            return Ok(());
        };
        *in_memory -= std::mem::take(&mut rows.bytes_in_memory);
        let (largest, batches, key) = (largest.clone(), std::mem::take(&mut rows.batches), rows.key.clone());
        drop(state);
        let segments = self.file.spill(batches, &key)?;
        locked(&self.state).1.entry(largest).and_modify(|rows| rows.segments.extend(segments));
        Ok(())
    }

    pub(crate) fn take(&self) -> BTreeMap<K, DayRows> {
        std::mem::take(&mut *locked(&self.state)).1
    }
}

/// Made when first needed. It has no name, so the system frees it even after a crash.
#[derive(Debug, Default)]
struct SpillFile(Mutex<Option<File>>);

impl SpillFile {
    fn spill(&self, batches: Vec<RecordBatch>, key: &[usize]) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for batch in gathered(batches.into_iter().map(Ok), SPILL_BYTES) {
            let (batch, buckets) = with_buckets(batch?, key)?;
            let bytes = bytes_in(&batch);
            let width = BUCKETS / (bytes / SEGMENT_BYTES).next_power_of_two().min(BUCKETS);
            let mut groups = vec![Vec::new(); BUCKETS / width];
            buckets
                .values()
                .iter()
                .zip(0_u32..)
                .for_each(|(&bucket, row)| groups[usize::from(bucket) / width].push(row));
            for (group, rows) in groups.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                writer.write(&take_record_batch(&batch, &UInt32Array::from(rows))?)?;
                let encoded = writer.into_inner()?;
                let offset = self.with_file(|file| {
                    file.seek(SeekFrom::End(0)).and_then(|end| file.write_all(&encoded).map(|()| end))
                })?;
                segments.push(Segment { buckets: group * width..(group + 1) * width, offset, bytes: encoded.len() });
            }
        }
        Ok(segments)
    }

    fn read(&self, segment: &Segment, buckets: &Buckets) -> Result<RecordBatch> {
        let mut encoded = vec![0; segment.bytes];
        self.with_file(|file| file.seek(SeekFrom::Start(segment.offset)).and_then(|_| file.read_exact(&mut encoded)))?;
        let batch = StreamReader::try_new(encoded.as_slice(), None)?.next();
        let mut batch = batch.ok_or_else(|| ActionError::Spill(io::ErrorKind::UnexpectedEof.into()))??;
        let bucket_column = batch.remove_column(batch.num_columns() - 1);
        let wanted = BooleanArray::from_unary(bucket_column.as_primitive::<UInt8Type>(), |bucket| {
            buckets.contains(&bucket.into())
        });
        Ok(filter_record_batch(&batch, &wanted)?)
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let mut file = locked(&self.0);
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(ActionError::Spill)?),
        };
        work(file).map_err(ActionError::Spill)
    }
}

/// A row that can have no duplicate may go anywhere, so those are spread.
fn buckets_of(batch: &RecordBatch, key: &[usize]) -> Result<UInt8Array> {
    let key: Vec<_> = key.iter().map(|&column| Arc::clone(batch.column(column))).collect();
    let bucket = |(row, hash): (usize, u64)| match has_no_duplicates(&key, row) {
        true => row as u8,
        // Hash tables use the lowest and the highest bits, which must not be equal within a bucket.
        false => (hash >> 40) as u8,
    };
    Ok(UInt8Array::from_iter_values(hashes(&key, batch.num_rows())?.into_iter().enumerate().map(bucket)))
}

/// Adds each row's bucket as a last column.
fn with_buckets(batch: RecordBatch, key: &[usize]) -> Result<(RecordBatch, UInt8Array)> {
    let buckets = buckets_of(&batch, key)?;
    let (schema, mut columns, _) = batch.into_parts();
    columns.push(Arc::new(buckets.clone()));
    let fields: Vec<_> =
        schema.fields().iter().cloned().chain([Field::new("_bucket", DataType::UInt8, false).into()]).collect();
    Ok((RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?, buckets))
}

fn has_no_duplicates(key: &[ArrayRef], row: usize) -> bool {
    key.is_empty() || key.iter().any(|values| values.is_null(row))
}

/// The same rows in batches of about `most` bytes.
fn gathered(
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    most: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut next = move || {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while bytes < most
            && let Some(batch) = batches.next().transpose()?
        {
            bytes += bytes_in(&batch);
            part.push(batch);
        }
        Ok(part.first().map(RecordBatch::schema).map(|schema| concat_rows(&schema, part)).transpose()?)
    };
    std::iter::from_fn(move || next().transpose())
}

pub(crate) fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}
