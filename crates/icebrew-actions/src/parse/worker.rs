//! The threads of a parse stage, and where their rows go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use icebrew_core::{Day, Slot};
use icebrew_table::{Engine, SortedWriter, WriteTarget, concat_rows};
use itertools::Itertools;
use tokio::runtime::Handle;

use super::chunk::{ChunkParser, ParsedChunk, Plan};
use super::{FileCounts, ParseStage, Parsed, rejects};
use crate::read::{Chunk, ReaderPool};
use crate::store::RowStore;
use crate::{Registry, Result, locked};

/// Undated rows are split by day in batches of this size, or shuffled input would give batches of a few rows.
const UNSPLIT_BYTES: usize = 16 << 20;

pub(super) struct Job {
    plan: Plan,
    readers: ReaderPool,
    store: RowStore<(usize, Slot)>,
    rejects: tokio::sync::Mutex<Option<SortedWriter>>,
    tally: Mutex<Parsed>,
    progress: Box<dyn Fn(u64) + Send + Sync>,
}

impl Job {
    pub(super) fn new(
        stage: ParseStage,
        engine: &Engine,
        registry: &Registry,
        rejects: &WriteTarget,
        progress: Box<dyn Fn(u64) + Send + Sync>,
    ) -> Result<Self> {
        let plan = Plan::new(stage, engine, registry)?;
        Ok(Self {
            readers: ReaderPool::new(engine.clone(), plan.stage.files.clone(), plan.wanted_columns()),
            store: RowStore::new(engine),
            rejects: tokio::sync::Mutex::new(Some(SortedWriter::new(engine, rejects)?)),
            tally: Mutex::new(Parsed {
                counts: vec![FileCounts::default(); plan.stage.files.len()],
                ..Parsed::default()
            }),
            plan,
            progress,
        })
    }

    /// Parses chunks until none are left.
    pub(super) fn work(&self, files_before: usize) -> Result<()> {
        let (mut parser, mut chunk) = (ChunkParser::new(&self.plan), Chunk { files_before, ..Chunk::default() });
        let (mut unsplit, mut unsplit_bytes) = (Vec::new(), 0);
        while self.readers.read(&mut chunk)? {
            let ParsedChunk { batches, rejects, mut counts } = parser.parse(&chunk)?;
            for (action, batch) in batches.into_iter().filter(|(_, batch)| batch.num_rows() > 0) {
                if let Some(day) = self.plan.stage.arrival_day {
                    self.keep(action, day, batch)?;
                    continue;
                }
                let days = counts.days.entry(action).or_default();
                self.arrival_days(action, &batch)
                    .dedup_with_count()
                    .for_each(|(rows, day)| *days.entry(day).or_default() += rows as u64);
                unsplit_bytes += batch.get_array_memory_size();
                unsplit.push((action, batch));
            }
            if unsplit_bytes > UNSPLIT_BYTES {
                self.split_by_day(std::mem::take(&mut unsplit))?;
                unsplit_bytes = 0;
            }
            if !rejects.is_empty() {
                let batch = rejects::batch(
                    self.plan.stage.arrival_day,
                    self.plan.zone,
                    &chunk.file_name(&self.plan.stage.files),
                    &rejects,
                )?;
                if let Some(writer) = self.rejects.blocking_lock().as_mut() {
                    Handle::current().block_on(writer.write(&batch))?;
                }
            }
            locked(&self.tally).counts[chunk.file].merge(counts);
            (self.progress)(chunk.stored_bytes);
        }
        parser.event_types.add_counts_to(&mut locked(&self.tally).event_types);
        self.split_by_day(unsplit)
    }

    pub(super) fn stop(&self) {
        self.readers.stop();
    }

    /// Call it once every worker has returned.
    pub(super) async fn finish(&self, rejects: &WriteTarget) -> Result<Parsed> {
        let files = match self.rejects.lock().await.take() {
            Some(writer) => writer.finish().await?,
            None => Vec::new(),
        };
        Ok(Parsed {
            rows: self.store.take(),
            rejects: rejects.describe(files)?,
            ..std::mem::take(&mut locked(&self.tally))
        })
    }

    fn arrival_days<'a>(&self, action: usize, batch: &'a RecordBatch) -> impl Iterator<Item = Slot> + use<'a> {
        let days = batch.column(self.plan.actions[action].columns.len()).as_primitive::<Date32Type>();
        days.values().iter().map(|&day| Day::from_epoch_days(day).into())
    }

    fn split_by_day(&self, batches: Vec<(usize, RecordBatch)>) -> Result<()> {
        for (action, batches) in batches.into_iter().into_group_map() {
            let batch = concat_rows(&self.plan.actions[action].parsed_schema, batches)?;
            let mut days: BTreeMap<Slot, Vec<u32>> = BTreeMap::new();
            self.arrival_days(action, &batch).zip(0..).for_each(|(day, row)| days.entry(day).or_default().push(row));
            for (day, rows) in days {
                self.keep(action, day, take_record_batch(&batch, &UInt32Array::from(rows))?)?;
            }
        }
        Ok(())
    }

    fn keep(&self, number: usize, arrival_day: Slot, batch: RecordBatch) -> Result<()> {
        let action = &self.plan.actions[number];
        let times = batch.column(action.time).as_primitive::<TimestampMicrosecondType>().values();
        let event_days: BTreeSet<_> = times.iter().copied().map(self.plan.zone.day_finder()).dedup().collect();
        self.store.put((number, arrival_day), batch, &action.key, event_days)
    }
}
