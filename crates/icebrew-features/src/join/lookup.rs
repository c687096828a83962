//! The row of one set for each of some labels.
//!
//! A first pass over the set's keys and timestamps finds each label's row, and a second reads the values of only those
//! rows. So memory follows the number of labels, whatever the size of the set.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use icebrew_table::{Engine, StoredFile, bytes_in, concat_rows};
use itertools::Itertools;

use super::MatchReport;
use super::index::{KeyTypes, LabelIndex, NO_KEY};
use crate::{FeatureSet, Result, TIMESTAMP, in_parallel};

/// How one set is read.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub(crate) engine: Engine,
    pub(crate) set: FeatureSet,
    pub(crate) columns: Vec<String>,
    /// A row serves labels from this many microseconds after its timestamp,
    pub(crate) wait: i64,
    /// and until this many.
    pub(crate) ttl: Option<i64>,
}

pub(crate) struct Found {
    values: RecordBatch,
    /// For each label, its row of `values`.
    picks: UInt32Array,
    pub(crate) report: MatchReport,
}

/// The newest row found so far for a label. Of equal timestamps, which only a manual write makes, the later file wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Candidate {
    timestamp: i64,
    file: u32,
    row: u32,
}

const NO_ROW: Candidate = Candidate { timestamp: i64::MIN, file: 0, row: 0 };

impl Found {
    pub(crate) fn columns(&self, first_label: usize, labels: usize) -> Result<Vec<ArrayRef>> {
        Ok(take_arrays(self.values.columns(), &self.picks.slice(first_label, labels), None)?)
    }
}

impl Lookup {
    pub(crate) fn key_types(&self) -> Result<KeyTypes> {
        let schema = self.stream(&[], &self.set.key)?.schema();
        let widened = |data_type: &DataType| if data_type.is_integer() { DataType::Int64 } else { data_type.clone() };
        Ok(schema.fields().iter().map(|field| (field.name().clone(), widened(field.data_type()))).collect())
    }

    pub(crate) fn stream(&self, files: &[StoredFile], columns: &[String]) -> Result<SendableRecordBatchStream> {
        Ok(self.engine.stream_files(self.set.table.schema(), files, columns)?)
    }

    /// The memory that a label takes, judged by the newest rows unless all columns have a fixed size.
    pub(crate) async fn bytes_per_label(&self) -> Result<usize> {
        const INDEX_BYTES: usize = 48;
        let fixed: Option<usize> = self
            .stream(&[], &self.columns)?
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width())
            .sum();
        if let Some(bytes) = fixed {
            return Ok(INDEX_BYTES + bytes);
        }
        let files = self.set.files_for(i64::MAX, i64::MAX).await?;
        let sample = self.stream(&StoredFile::all(&self.set.table, files.last())?, &self.columns)?.try_next().await?;
        Ok(INDEX_BYTES + sample.map_or(0, |rows| bytes_in(&rows) / rows.num_rows().max(1)))
    }

    pub(crate) async fn find(self: &Arc<Self>, index: &Arc<LabelIndex>) -> Result<Found> {
        let (first, last) = index
            .slots
            .iter()
            .map(|&(time, _)| time.saturating_sub(self.wait))
            .minmax()
            .into_option()
            .unwrap_or((i64::MIN, i64::MIN));
        let files = StoredFile::all(&self.set.table, &self.set.files_for(first, last).await?)?;
        let mut candidates = self.newest_rows(index, &files).await?;
        let (report, wanted) = self.settle(index, &files, &mut candidates);

        let job = |(file, wanted): (&StoredFile, &Vec<u64>)| {
            let wanted = BooleanArray::from(BooleanBuffer::new(Buffer::from_slice_ref(wanted), 0, wanted.len() * 64));
            let batches = self.stream(std::slice::from_ref(file), &self.columns);
            async move {
                let (mut batches, mut kept, mut start) = (batches?, Vec::new(), 0);
                while let Some(rows) = batches.try_next().await? {
                    kept.push(filter_record_batch(&rows, &wanted.slice(start, rows.num_rows()))?);
                    start += rows.num_rows();
                }
                Ok(kept)
            }
        };
        let jobs = files.iter().zip(&wanted).filter(|(_, wanted)| !wanted.is_empty()).map(job).collect();
        let index = Arc::clone(index);
        let picks = tokio::task::spawn_blocking(move || picks(&index, &candidates, &wanted));
        let batches: Vec<_> = in_parallel(jobs, 2 * self.engine.settings().cores).try_concat().await?;
        Ok(Found {
            values: concat_rows(&self.stream(&[], &self.columns)?.schema(), batches)?,
            picks: picks.await?,
            report,
        })
    }

    /// For each slot, the newest row that serves it and no earlier label of its key.
    async fn newest_rows(self: &Arc<Self>, index: &Arc<LabelIndex>, files: &[StoredFile]) -> Result<Vec<Candidate>> {
        let columns = [&self.set.key[..], &[TIMESTAMP.to_owned()]].concat();
        let job = |file: &StoredFile| {
            let (batches, index) = (self.stream(std::slice::from_ref(file), &columns), Arc::clone(index));
            async move {
                let (mut batches, mut read) = (batches?, Vec::new());
                while let Some(rows) = batches.try_next().await? {
                    let (key, timestamps) = rows.columns().split_at(rows.num_columns() - 1);
                    read.push((index.numbers(key)?, timestamps[0].as_primitive::<TimestampMicrosecondType>().clone()));
                }
                Ok(read)
            }
        };
        let mut read = in_parallel(files.iter().map(job).collect(), self.engine.lanes() + 1);
        let (mut candidates, mut file) = (vec![NO_ROW; index.slots.len()], 0);
        while let Some(batches) = read.try_next().await? {
            let rows = batches.iter().flat_map(|(keys, timestamps)| keys.iter().zip(timestamps));
            rows.zip(0..).for_each(|((&key, timestamp), row)| {
                let Some(timestamp) = timestamp.filter(|_| key != NO_KEY) else { return };
                let (slots, from) = (index.slots_of(key), timestamp.saturating_add(self.wait));
                let slot = slots.start + index.slots[slots.clone()].partition_point(|&(time, _)| time < from);
                if slot < slots.end && candidates[slot].timestamp <= timestamp {
                    candidates[slot] = Candidate { timestamp, file, row };
                }
            });
            file += 1;
        }
        Ok(candidates)
    }

    /// Gives each slot its final row or none. Returns a bit for each row that is wanted, by file.
    fn settle(
        &self,
        index: &LabelIndex,
        files: &[StoredFile],
        candidates: &mut [Candidate],
    ) -> (MatchReport, Vec<Vec<u64>>) {
        let mut report = MatchReport { labels: index.labels as u64, ..MatchReport::default() };
        let mut wanted = vec![Vec::new(); files.len()];
        for key in 0..index.key_count() {
            let mut newest = NO_ROW;
            for slot in index.slots_of(key) {
                let (time, own) = (index.slots[slot].0, std::mem::replace(&mut candidates[slot], NO_ROW));
                newest = if own == NO_ROW { newest } else { own };
                // A key that has left a computed set has no value, whatever it had before.
                if newest == NO_ROW
                    || self.set.is_computed()
                        && self.set.built_by(time.saturating_sub(self.wait)) != Some(newest.timestamp)
                {
                    continue;
                }
                let age = time.saturating_sub(newest.timestamp);
                if self.ttl.is_some_and(|ttl| age > ttl) {
                    report.expired += 1;
                    continue;
                }
                report.count_match(age);
                candidates[slot] = newest;
                let bits = &mut wanted[newest.file as usize];
                bits.resize(files[newest.file as usize].rows.div_ceil(64) as usize, 0);
                bits[newest.row as usize / 64] |= 1 << (newest.row % 64);
            }
        }
        (report, wanted)
    }
}

/// For each label, the position of its row among all that are wanted.
fn picks(index: &LabelIndex, candidates: &[Candidate], wanted: &[Vec<u64>]) -> UInt32Array {
    let mut total = 0;
    let mut before = |word: &u64| {
        total += word.count_ones();
        total - word.count_ones()
    };
    let before: Vec<Vec<u32>> = wanted.iter().map(|words| words.iter().map(&mut before).collect()).collect();
    // Counted from 1, so that 0 can stand for none.
    let mut picks = vec![0; index.labels];
    for (&(_, label), found) in index.slots.iter().zip(candidates).filter(|(_, found)| **found != NO_ROW) {
        let (file, word, bit) = (found.file as usize, found.row as usize / 64, found.row % 64);
        picks[label as usize] = before[file][word] + (wanted[file][word] << (63 - bit)).count_ones();
    }
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(picks.len(), |label| picks[label] > 0));
    picks.iter_mut().for_each(|pick| *pick = pick.saturating_sub(1));
    UInt32Array::new(picks.into(), Some(nulls))
}
