//! Today's copy of a database.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, RecordBatch};
use datafusion::common::runtime::SpawnedTask;
use iceberg::spec::DataFile;
use icebrew_actions::PostgresSpec;
use icebrew_core::{ARRIVAL_DAY, Day, Fingerprint, Slot, describe};
use icebrew_table::{Engine, SortedWriter, WriteTarget};
use itertools::Itertools;

use super::publish::Draft;
use super::{Run, Work};
use crate::database::Reading;
use crate::erase::Cleaner;
use crate::graph::{Node, copy_layout};
use crate::state::{Copied, Entry};
use crate::{DayStatus, ProjectError, Result};

/// Each file is written while the next is read, so the last one is all that the server's work does not hide.
const BYTES_PER_FILE: usize = 32 << 20;

impl Run<'_> {
    pub(super) async fn build_copy(&mut self, node: &Node, spec: &PostgresSpec) -> Result<()> {
        let Some(today) = self.stale_days(&node.name).find_map(|status| status.day) else { return Ok(()) };
        self.progress.start(&node.name.to_string(), Work::Days(1));
        let mut draft = Draft::open(&self.world, node).await?;
        match self.stage_copy(&mut draft, spec, today).await {
            Err(error @ (ProjectError::Hook(_) | ProjectError::Feature(_))) => draft.hold_back(today, describe(&error)),
            staged => staged?,
        }
        self.publish(vec![draft]).await
    }

    async fn stage_copy(&self, draft: &mut Draft<'_>, spec: &PostgresSpec, today: Slot) -> Result<()> {
        let (engine, reading) = (self.world.project.engine(), Reading::begin(self.world.project, spec).await?);
        let layout = copy_layout(&reading)?;
        let lost = layout.columns_lost_from(draft.table.schema());
        if !lost.is_empty() && !draft.ledger.days.is_empty() {
            let lost = lost.join("`, `");
            draft.hold_back(
                today,
                format!("`{lost}` is gone or has another type; restore it in a `query`, or give the source a new name"),
            );
            return Ok(());
        }
        draft.table = draft.table.with_layout(&layout)?;
        let day = spec.since.filter(|_| draft.ledger.days.is_empty()).map_or(today, |since| today.min(since.into()));
        let copied = Copied { on: today.day(), at: reading.time, of: reading.fingerprint() };
        let before = draft.ledger.days.range(..day).next_back().and_then(|(_, entry)| entry.copied);
        let since = before.filter(|before| before.of == copied.of).map(|before| before.at);

        let (target, cleaner) = (WriteTarget::data(&draft.table)?, self.erased.rows_by_name());
        let copy = write_rows(engine.clone(), target, reading, since, day.day(), cleaner);
        let (files, erased) = SpawnedTask::spawn(copy).join_unwind().await??;
        let rows: u64 = files.iter().map(DataFile::record_count).sum();
        (draft.accounting.rows, draft.accounting.erased) = (rows + erased, erased);
        let mut failure = None;
        if !spec.key.is_empty() {
            let checked = icebrew_features::check_keys(engine, draft.table.schema(), &files, &spec.key).await;
            failure = checked.err().map(|error| describe(&error));
        }
        if let Some(failure) = if failure.is_some() { failure } else { draft.gate(self, today, &files).await? } {
            draft.withhold(self, today, &files, failure).await?;
            draft.accounting.withheld = rows;
            return Ok(engine.discard(files.iter().map(DataFile::file_path).collect_vec()).await?);
        }
        let (definition, input) =
            (draft.node.definition.fingerprint(), Fingerprint::of(&uuid::Uuid::new_v4().as_u128()));
        draft.accept(
            day,
            Entry { definition, input, rows, copied: Some(copied), ..Entry::default() },
            files,
            Vec::new(),
        );
        draft.accounting.written = rows;
        draft.outcomes.insert(Some(today), DayStatus::built(today));
        Ok(())
    }
}

/// Returns the files, and the number of rows that were left out as erased.
async fn write_rows(
    engine: Engine,
    target: WriteTarget,
    reading: Reading,
    since: Option<i64>,
    day: Day,
    cleaner: Cleaner,
) -> Result<(Vec<DataFile>, u64)> {
    let most_bytes = BYTES_PER_FILE.min(SortedWriter::capacity(&engine) / 2);
    let (batches, mut unwritten) = tokio::sync::mpsc::channel::<RecordBatch>((most_bytes >> 20).max(1));
    let write = async move {
        let (mut writer, mut bytes, mut files, mut erased) = (SortedWriter::new(&engine, &target)?, 0, Vec::new(), 0);
        while let Some(batch) = unwritten.recv().await {
            let (batch, removed) = cleaner.clean(&batch)?;
            (bytes, erased) = (bytes + icebrew_table::bytes_in(&batch), erased + removed);
            let days: ArrayRef = Arc::new(Date32Array::from_value(day.epoch_days(), batch.num_rows()));
            let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
            writer
                .write(&RecordBatch::try_from_iter(
                    names.zip(batch.columns().iter().cloned()).chain([(ARRIVAL_DAY, days)]),
                )?)
                .await?;
            if bytes >= most_bytes {
                files.extend(std::mem::replace(&mut writer, SortedWriter::new(&engine, &target)?).finish().await?);
                bytes = 0;
            }
        }
        files.extend(writer.finish().await?);
        Ok((files, erased))
    };
    let write: SpawnedTask<Result<_>> = SpawnedTask::spawn(write);
    let send = move |batch| {
        let batches = batches.clone();
        async move { batches.send(batch).await.is_ok() }
    };
    reading.rows(since, send).await?;
    write.join_unwind().await?
}
