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
use iceberg::spec::Schema;
use icebrew_table::{Engine, StoredFile};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::MatchReport;
use super::index::{Block, Item, KeyTypes, LabelIndex, by_block};
use super::values::{FileValues, Values};
use crate::store::built_by;
use crate::{Result, TIMESTAMP, in_parallel};

/// The most that the keys and timestamps of stored rows take before they are offered to the labels.
const MOST_HELD_BYTES: usize = 128 << 20;

/// How one set is read, as plain data.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(super) schema: Schema,
    pub(super) key: Vec<String>,
    /// For a computed set, the timestamp of each built day, in order.
    pub(super) built: Option<Vec<i64>>,
    pub(super) columns: Vec<String>,
    /// A row serves labels from this many microseconds after its timestamp,
    pub(super) wait: i64,
    /// and until this many.
    pub(super) ttl: Option<i64>,
}

pub(crate) struct Search {
    pub(crate) engine: Engine,
    pub(super) terms: Terms,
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

impl Search {
    pub(crate) fn key_types(&self) -> Result<KeyTypes> {
        let schema = self.stream(&[], &self.terms.key)?.schema();
        let widened = |data_type: &DataType| if data_type.is_integer() { DataType::Int64 } else { data_type.clone() };
        Ok(schema.fields().iter().map(|field| (field.name().clone(), widened(field.data_type()))).collect())
    }

    pub(crate) fn stream(&self, files: &[StoredFile], columns: &[String]) -> Result<SendableRecordBatchStream> {
        Ok(self.engine.stream_files(&self.terms.schema, files, columns)?)
    }

    pub(crate) async fn find(self: &Arc<Self>, index: &Arc<LabelIndex>, files: &[StoredFile]) -> Result<Found> {
        let cores = self.engine.settings().cores;
        let candidates = self.newest_rows(index, files).await?;
        let settled = self
            .on_each_block(index, candidates, |search, block, mut found| (search.settle(block, &mut found), found))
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
            let batches = self.stream(std::slice::from_ref(file), &self.terms.columns);
            async move { FileValues::read(batches?, wanted).await }
        };
        let jobs = files.iter().zip(&wanted).filter(|(_, wanted)| !wanted.is_empty()).map(job).collect();
        let index = Arc::clone(index);
        let picks =
            tokio::task::spawn_blocking(move || picks(&index, settled.into_iter().map(|(_, found)| found), &wanted));
        let files = in_parallel(jobs, 4 * cores).try_collect().await?;
        let values = Values::new(self.stream(&[], &self.terms.columns)?.schema(), files)?;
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
            let (search, index) = (Arc::clone(self), Arc::clone(index));
            async move { Ok(work(&search, &index.blocks[block], item)) }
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
        let (columns, (hands, mut dealt)) = ([&self.terms.key[..], &[TIMESTAMP.to_owned()]].concat(), mpsc::channel(2));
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
            if let Some(slot) = block.first_slot(item, item.time.saturating_add(self.terms.wait)) {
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
                    || self.terms.built.as_ref().is_some_and(|built| {
                        built_by(built, time.saturating_sub(self.terms.wait)) != Some(newest.timestamp)
                    })
                {
                    continue;
                }
                let age = time.saturating_sub(newest.timestamp);
                if self.terms.ttl.is_some_and(|ttl| age > ttl) {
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
