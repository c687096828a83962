//! The row of one set for each of some labels.
//!
//! A first pass over the set's keys and timestamps finds each label's row, and a second reads the values of only those
//! rows. So memory follows the number of labels, whatever the size of the set.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use icebrew_table::{Engine, StoredFile, bytes_in};
use tokio::sync::mpsc;

use super::MatchReport;
use super::index::{Block, Item, KeyTypes, LabelIndex, by_block};
use super::values::{FileValues, Values};
use crate::{FeatureSet, Result, TIMESTAMP, in_parallel};

/// The most that the keys and timestamps of stored rows take before they are offered to the labels.
const MOST_HELD_BYTES: usize = 128 << 20;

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
    values: Values,
    /// For each label, its row of `values`.
    picks: UInt32Array,
    pub(crate) report: MatchReport,
}

/// The newest row found so far for a label. Of equal timestamps, which only a manual write makes, the later file wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    timestamp: i64,
    file: u32,
    row: u32,
}

const NO_ROW: Candidate = Candidate { timestamp: i64::MIN, file: 0, row: 0 };

impl Found {
    pub(crate) fn columns(&self, first_label: usize, labels: usize) -> Result<Vec<ArrayRef>> {
        self.values.take(&self.picks.slice(first_label, labels))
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
        const INDEX_BYTES: usize = 80;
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
        let (first, last) = index.times.unwrap_or((i64::MIN, i64::MIN));
        let files = self.set.files_for(first.saturating_sub(self.wait), last.saturating_sub(self.wait)).await?;
        let (files, cores) = (StoredFile::all(&self.set.table, &files)?, self.engine.settings().cores);
        let candidates = self.newest_rows(index, &files).await?;
        let settled = self
            .on_each_block(index, candidates, |lookup, block, mut found| (lookup.settle(block, &mut found), found))
            .await?;
        let (mut report, mut wanted) =
            (MatchReport { labels: index.labels as u64, ..MatchReport::default() }, vec![Vec::new(); files.len()]);
        for (own, found) in &settled {
            report.add(own);
            for &Candidate { file, row, .. } in found.iter().filter(|found| **found != NO_ROW) {
                let bits = &mut wanted[file as usize];
                if bits.is_empty() {
                    *bits = vec![0u64; files[file as usize].rows.div_ceil(64) as usize];
                }
                bits[row as usize / 64] |= 1 << (row % 64);
            }
        }

        let job = |(file, wanted): (&StoredFile, &Vec<u64>)| {
            let wanted = BooleanBuffer::new(Buffer::from_slice_ref(wanted), 0, wanted.len() * 64);
            let batches = self.stream(std::slice::from_ref(file), &self.columns);
            async move { FileValues::read(batches?, wanted).await }
        };
        let jobs = files.iter().zip(&wanted).filter(|(_, wanted)| !wanted.is_empty()).map(job).collect();
        let index = Arc::clone(index);
        let picks =
            tokio::task::spawn_blocking(move || picks(&index, settled.into_iter().map(|(_, found)| found), &wanted));
        let files = in_parallel(jobs, 4 * cores).try_collect().await?;
        let values = Values::new(self.stream(&[], &self.columns)?.schema(), files)?;
        Ok(Found { values, picks: picks.await?, report })
    }

    /// Runs `work` on each block, with the item for it.
    async fn on_each_block<T: Send + 'static, U: Send + 'static>(
        self: &Arc<Self>,
        index: &Arc<LabelIndex>,
        items: impl IntoIterator<Item = T>,
        work: fn(&Self, &Block, T) -> U,
    ) -> Result<Vec<U>> {
        let job = |(block, item): (usize, T)| {
            let (lookup, index) = (Arc::clone(self), Arc::clone(index));
            async move { Ok(work(&lookup, &index.blocks[block], item)) }
        };
        let jobs = items.into_iter().enumerate().map(job).collect();
        in_parallel(jobs, 16 * self.engine.settings().cores).try_collect().await
    }

    /// For each slot of each block, the newest row that serves it and no earlier label of its key.
    async fn newest_rows(
        self: &Arc<Self>,
        index: &Arc<LabelIndex>,
        files: &[StoredFile],
    ) -> Result<Vec<Vec<Candidate>>> {
        let most_held = (self.engine.settings().memory_limit / 8).min(MOST_HELD_BYTES) / size_of::<Item>();
        let (columns, (hands, mut dealt)) = ([&self.set.key[..], &[TIMESTAMP.to_owned()]].concat(), mpsc::channel(2));
        let job = |(file, number): (&StoredFile, u32)| {
            let (batches, dealer, hands) =
                (self.stream(std::slice::from_ref(file), &columns), index.dealer.clone(), hands.clone());
            let (rows_per_hand, mut first_row) = ((most_held / 8).clamp(1, file.rows.max(1) as usize), 0);
            async move {
                let (mut batches, mut hand, mut count) = (batches?, dealer.room_for(rows_per_hand), 0);
                while let Some(rows) = batches.try_next().await? {
                    if count >= rows_per_hand {
                        let _ = hands
                            .send((
                                std::mem::take(&mut count),
                                std::mem::replace(&mut hand, dealer.room_for(rows_per_hand)),
                            ))
                            .await;
                    }
                    let (key, timestamps) = rows.columns().split_at(rows.num_columns() - 1);
                    dealer.deal(key, timestamps[0].as_primitive(), number, first_row, &mut hand)?;
                    (first_row, count) = (first_row + rows.num_rows() as u32, count + rows.num_rows());
                }
                let _ = hands.send((count + hand.len(), hand)).await;
                Ok(())
            }
        };
        let reads = in_parallel(files.iter().zip(0..).map(job).collect(), 2 * self.engine.lanes()).try_collect::<()>();
        drop(hands);
        let matches = async {
            let (mut candidates, mut held, mut count, mut is_done) =
                (vec![Vec::new(); index.blocks.len()], Vec::new(), 0, false);
            while !is_done {
                let next = dealt.recv().await;
                (is_done, count) = (next.is_none(), count + next.as_ref().map_or(0, |(count, _)| *count));
                held.extend(next.map(|(_, hand)| hand));
                if is_done || count >= most_held {
                    let blocks = candidates.into_iter().zip(by_block(std::mem::take(&mut held), index.blocks.len()));
                    (candidates, count) = (self.on_each_block(index, blocks, Self::offer).await?, 0);
                }
            }
            Ok(candidates)
        };
        Ok(futures::try_join!(reads, matches)?.1)
    }

    fn offer(&self, block: &Block, (mut candidates, rows): (Vec<Candidate>, Vec<Vec<Item>>)) -> Vec<Candidate> {
        candidates.resize(block.times.len(), NO_ROW);
        for item in rows.iter().flatten() {
            let offered = Candidate { timestamp: item.time, file: item.file, row: item.row };
            if let Some(slot) = block.first_slot(item, item.time.saturating_add(self.wait)) {
                candidates[slot] = candidates[slot].max(offered);
            }
        }
        candidates
    }

    /// Gives each slot its final row or none.
    fn settle(&self, block: &Block, candidates: &mut [Candidate]) -> MatchReport {
        let mut report = MatchReport::default();
        for slots in block.keys() {
            let mut newest = NO_ROW;
            for slot in slots {
                let time = block.times[slot];
                newest = newest.max(std::mem::replace(&mut candidates[slot], NO_ROW));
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
                } else {
                    report.count_match(age);
                    candidates[slot] = newest;
                }
            }
        }
        report
    }
}

/// For each label, the position of its row among all that are wanted.
fn picks(index: &LabelIndex, candidates: impl Iterator<Item = Vec<Candidate>>, wanted: &[Vec<u64>]) -> UInt32Array {
    let mut total = 0;
    let mut before = |word: &u64| {
        total += word.count_ones();
        total - word.count_ones()
    };
    let before: Vec<Vec<u32>> = wanted.iter().map(|words| words.iter().map(&mut before).collect()).collect();
    // Counted from 1, so that 0 can stand for none.
    let mut picks = vec![0; index.labels];
    for (block, candidates) in index.blocks.iter().zip(candidates) {
        for (&label, found) in block.labels.iter().zip(candidates).filter(|(_, found)| *found != NO_ROW) {
            let (file, word, bit) = (found.file as usize, found.row as usize / 64, found.row % 64);
            picks[label as usize] = before[file][word] + (wanted[file][word] << (63 - bit)).count_ones();
        }
    }
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(picks.len(), |label| picks[label] > 0));
    picks.iter_mut().for_each(|pick| *pick = pick.saturating_sub(1));
    UInt32Array::new(picks.into(), Some(nulls))
}
