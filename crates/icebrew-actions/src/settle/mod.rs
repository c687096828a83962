//! The second stage of a build: one action's rows of one arrival day, de-duplicated, sorted and written.

mod duplicates;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use futures::TryStreamExt;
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
        }
    }

    pub async fn run(&self, engine: &Engine, rows: DayRows) -> Result<Settled> {
        self.settle(engine, rows, true).await
    }

    /// Settles a built day against other earlier days than before. It needs no raw files.
    pub async fn run_again(
        &self,
        engine: &Engine,
        published: &[StoredFile],
        shadowed: &[StoredFile],
    ) -> Result<Settled> {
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
        let mut kept = SortedWriter::new(engine, &self.table)?;
        let (mut shadowed, mut outranked) =
            (SortedWriter::new(engine, &self.aside)?, SortedWriter::new(engine, &self.aside)?);
        let mut settled = Settled::default();
        for buckets in &groups {
            let batches: Vec<_> = rows.take(buckets)?.try_collect()?;
            let Some(schema) = batches.first().map(RecordBatch::schema) else { continue };
            let batch = concat_rows(&schema, batches)?;
            let Some(dedup) = &self.dedup else {
                settled.written += batch.num_rows() as u64;
                kept.write(&batch).await?;
                continue;
            };
            let mut judge = Judge::new(&batch, dedup, &self.time, engine.zone())?;
            match &mut earlier_by_bucket {
                Some(earlier) => earlier.take(buckets)?.try_for_each(|earlier| judge.meet_earlier(&earlier?))?,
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
