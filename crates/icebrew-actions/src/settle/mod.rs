//! The second stage of a build: one action's rows of one arrival day, de-duplicated, sorted and written.

mod duplicates;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use futures::TryStreamExt;
use icebrew_core::Day;
use icebrew_table::{Engine, FileDescription, SortedWriter, StoredFile, WriteTarget, concat_rows};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::duplicates::{Judge, Verdict};
use crate::parse::POSITION;
use crate::store::RowStore;
use crate::{ActionDefinition, DayRows, Dedup, Result};

/// Stored rows have no file and line, so their position says whether they were shadowed.
const WAS_SHADOWED: u64 = u64::MAX;

/// How to settle one arrival day of one action, as plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettleStage {
    pub time: String,
    pub dedup: Option<Dedup>,
    pub table: WriteTarget,
    /// For duplicates that must be kept.
    pub aside: WriteTarget,
    /// Rows of earlier arrival days, which win over this day's. With `within`, the rows that lost there count too.
    pub earlier: Vec<StoredFile>,
    /// For the first of those: the first and last event day of which it may hold duplicates.
    pub reaches: Vec<(Day, Day)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settled {
    /// The files for the table.
    pub files: Vec<FileDescription>,
    pub written: u64,
    pub duplicates: u64,
    /// Rows that lost only to an earlier arrival day. They come back if that day loses its row.
    pub shadowed: Vec<StoredFile>,
    /// Rows that lost within their own day. They are kept only with `within`, where they still outrank later ones.
    pub outranked: Vec<StoredFile>,
    /// Written rows that had been shadowed.
    pub returned: u64,
}

impl Settled {
    pub(crate) fn add(&mut self, other: Self) {
        (self.written, self.duplicates) = (self.written + other.written, self.duplicates + other.duplicates);
        self.returned += other.returned;
        self.files.extend(other.files);
        self.shadowed.extend(other.shadowed);
        self.outranked.extend(other.outranked);
    }

    /// Deletes its files, which were written for `table` and will not be committed.
    pub async fn discard(&self, engine: &Engine, table: &WriteTarget) -> Result<()> {
        let (files, aside) = (table.data_files(&self.files)?, self.shadowed.iter().chain(&self.outranked));
        let locations = files.iter().map(|file| file.file_path()).chain(aside.map(|file| file.location.as_str()));
        Ok(engine.discard(locations.collect_vec()).await?)
    }
}

impl SettleStage {
    pub fn new(
        definition: &ActionDefinition,
        table: WriteTarget,
        aside_folder: String,
        earlier: Vec<StoredFile>,
    ) -> Self {
        Self {
            time: definition.time.clone(),
            dedup: definition.dedup.clone(),
            aside: table.aside(aside_folder),
            table,
            earlier,
            reaches: Vec::new(),
        }
    }

    /// Without the earlier files that can hold no duplicates of events on these days.
    pub fn near(self, event_days: &BTreeSet<Day>) -> Self {
        let is_near = |at: usize| {
            self.reaches.get(at).is_none_or(|&(first, last)| event_days.range(first..=last).next().is_some())
        };
        let near = self.earlier.iter().enumerate().filter(|(at, _)| is_near(*at));
        let (earlier, reaches): (_, Vec<_>) =
            near.map(|(at, file)| (file.clone(), self.reaches.get(at).copied())).unzip();
        Self { earlier, reaches: reaches.into_iter().flatten().collect(), ..self }
    }

    pub async fn run(&self, engine: &Engine, mut rows: DayRows) -> Result<Settled> {
        let first = match rows.settled.take() {
            None => return self.settle(engine, rows, true).await,
            Some((settled, met_earlier)) if met_earlier || self.earlier.is_empty() => return Ok(settled),
            Some((settled, _)) => settled,
        };
        // The days of an undated source were settled all at once, so this is as if the earlier ones had come late.
        let files: Vec<_> = self.table.data_files(&first.files)?.iter().map(StoredFile::from).collect();
        let again = self.run_again(engine, &files, &[]).await?;
        engine.discard(files.iter().map(|file| file.location.as_str()).collect_vec()).await?;
        Ok(Settled { duplicates: first.duplicates + again.duplicates, outranked: first.outranked, ..again })
    }

    /// Settles a built day against other earlier days than before. It needs no raw files.
    pub async fn run_again(
        &self,
        engine: &Engine,
        published: &[StoredFile],
        shadowed: &[StoredFile],
    ) -> Result<Settled> {
        if let Some(remote) = engine.remote() {
            return self.run_again_on(remote, published, shadowed).await;
        }
        let columns: Vec<_> = self.table.schema().as_struct().fields().iter().map(|field| field.name.clone()).collect();
        let key: Vec<_> =
            self.key().iter().filter_map(|name| columns.iter().position(|column| column == name)).collect();
        let store = RowStore::with_budget(SortedWriter::capacity(engine));
        for (files, position) in [(published, 0), (shadowed, WAS_SHADOWED)] {
            let mut batches = engine.stream_files(self.table.schema(), files, &columns)?;
            while let Some(batch) = batches.try_next().await? {
                let positions: ArrayRef = Arc::new(UInt64Array::from_value(position, batch.num_rows()));
                let named = columns.iter().map(String::as_str).zip(batch.into_parts().1).chain([(POSITION, positions)]);
                let batch = RecordBatch::try_from_iter_with_nullable(named.map(|(name, values)| (name, values, true)))?;
                store.put((), batch, &key, BTreeSet::new())?;
            }
        }
        self.settle(engine, store.take().remove(&()).unwrap_or_default(), false).await
    }

    fn key(&self) -> &[String] {
        self.dedup.as_ref().map_or(&[], |dedup| &dedup.key)
    }

    async fn settle(&self, engine: &Engine, mut rows: DayRows, rank_own_rows: bool) -> Result<Settled> {
        let groups = rows.groups(SortedWriter::capacity(engine));
        let mut earlier_by_bucket = if groups.len() > 1 { Some(self.spill_earlier(engine).await?) } else { None };
        earlier_by_bucket.iter_mut().chain([&mut rows]).try_for_each(|rows| rows.group(&groups))?;
        let mut kept = SortedWriter::new(engine, &self.table)?;
        let (mut shadowed, mut outranked) =
            (SortedWriter::new(engine, &self.aside)?, SortedWriter::new(engine, &self.aside)?);
        let mut settled = Settled::default();
        for buckets in &groups {
            let batches: Vec<_> = rows.take(buckets).try_collect()?;
            let Some(schema) = batches.first().map(RecordBatch::schema) else { continue };
            let batch = concat_rows(&schema, batches)?;
            let Some(dedup) = &self.dedup else {
                settled.written += batch.num_rows() as u64;
                kept.write(&batch).await?;
                continue;
            };
            let mut judge = Judge::new(&batch, dedup, &self.time, engine.zone())?;
            match &mut earlier_by_bucket {
                Some(earlier) => earlier.take(buckets).try_for_each(|earlier| judge.meet_earlier(&earlier?))?,
                None => {
                    let mut batches = self.stream_earlier(engine)?;
                    while let Some(earlier) = batches.try_next().await? {
                        judge.meet_earlier(&earlier)?;
                    }
                }
            }
            let verdicts = judge.verdicts(rank_own_rows)?;
            let with = |wanted| {
                verdicts.iter().zip(0_u32..).filter(move |(verdict, _)| **verdict == wanted).map(|(_, row)| row)
            };
            let positions = batch[POSITION].as_primitive::<UInt64Type>();
            let written = with(Verdict::Kept).count();
            settled.written += written as u64;
            settled.duplicates += (verdicts.len() - written) as u64;
            settled.returned +=
                with(Verdict::Kept).filter(|&row| positions.value(row as usize) == WAS_SHADOWED).count() as u64;
            write_few(&mut shadowed, &batch, with(Verdict::Shadowed).collect()).await?;
            if dedup.within.is_some() {
                write_few(&mut outranked, &batch, with(Verdict::Outranked).collect()).await?;
            }
            kept.write_rows(&batch, with(Verdict::Kept).collect::<Vec<_>>()).await?;
        }
        let (kept, shadowed, outranked) = futures::try_join!(kept.finish(), shadowed.finish(), outranked.finish())?;
        settled.files = self.table.describe(kept)?;
        settled.shadowed = shadowed.iter().map(StoredFile::from).collect();
        settled.outranked = outranked.iter().map(StoredFile::from).collect();
        Ok(settled)
    }

    /// The earlier rows' keys, then their time unless it is in the key.
    fn stream_earlier(&self, engine: &Engine) -> Result<datafusion::execution::SendableRecordBatchStream> {
        let columns: Vec<_> = self.key().iter().chain([&self.time]).unique().cloned().collect();
        Ok(engine.stream_files(self.table.schema(), &self.earlier, &columns)?)
    }

    /// Groups the earlier rows as this day's are, so that they are read once and not once per group.
    async fn spill_earlier(&self, engine: &Engine) -> Result<DayRows> {
        let store = RowStore::with_budget(SortedWriter::capacity(engine) / 2);
        let mut batches = self.stream_earlier(engine)?;
        let key: Vec<_> = self.key().iter().map(|name| batches.schema().index_of(name)).try_collect()?;
        while let Some(batch) = batches.try_next().await? {
            store.put((), batch, &key, BTreeSet::new())?;
        }
        Ok(store.take().remove(&()).unwrap_or_default())
    }
}

/// Copies the rows out, so that the writer does not hold the whole batch for their sake.
async fn write_few(writer: &mut SortedWriter, batch: &RecordBatch, rows: Vec<u32>) -> Result<()> {
    Ok(writer.write(&arrow::compute::take_record_batch(batch, &arrow::array::UInt32Array::from(rows))?).await?)
}
