//! One statement's changes to the rows of a table, from the first row to the commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::{DataFrame, Expr, JoinType};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::DataFile;
use icebrew_metadata::{Backoff, Change, LiveFile, MetadataError, Partitions, Table};
use roaring::RoaringTreemap;

use crate::scan::{Deletes, FILE_NUMBER, POSITION, ReadLog};
use crate::write::RowMode;
use crate::{Engine, Result, SortedWriter, StoredFile, WriteTarget, column};

/// What becomes of the rows that an edit does not name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Others {
    Stay,
    Go,
    /// Only those of the partitions that get new rows go.
    GoWhereWritten,
}

pub(crate) struct Edit {
    engine: Engine,
    pub(crate) table: Table,
    pub(crate) log: Arc<ReadLog>,
    pub(crate) writer: SortedWriter,
    target: WriteTarget,
    /// Positions, by the number that `log` gave their file.
    removed: BTreeMap<u32, RoaringTreemap>,
}

/// Each row's file and position, from the first two columns. A row that is not yet in the table has none.
pub(crate) fn places(rows: &RecordBatch) -> impl Iterator<Item = Option<(u32, u64)>> {
    let (files, positions) = (rows.column(0).as_primitive::<UInt32Type>(), rows.column(1).as_primitive::<UInt64Type>());
    files.iter().zip(positions).map(|(file, position)| file.zip(position))
}

impl Edit {
    pub(crate) fn new(engine: &Engine, table: &Table) -> Result<Self> {
        let target = WriteTarget::data(table)?;
        let (writer, log, removed) = (SortedWriter::new(engine, &target)?, Arc::default(), BTreeMap::new());
        Ok(Self { engine: engine.clone(), table: table.clone(), log, writer, target, removed })
    }

    /// False if the row was removed before.
    pub(crate) fn remove(&mut self, file: u32, position: u64) -> bool {
        self.removed.entry(file).or_default().insert(position)
    }

    /// Removes rows that a query found, with their places.
    pub(crate) async fn remove_all(&mut self, rows: DataFrame) -> Result<()> {
        let mut batches = rows.select([FILE_NUMBER, POSITION].map(column))?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            for (file, position) in places(&batch).flatten() {
                self.remove(file, position);
            }
        }
        Ok(())
    }

    /// An edit that changes nothing makes no snapshot.
    pub(crate) async fn commit(self, mode: RowMode, others: Others) -> Result<Table> {
        let (engine, table) = (self.engine.clone(), self.table.clone());
        let change = self.into_change(mode, others).await?;
        if change.is_empty() { Ok(table) } else { engine.commit_or_discard(&table, &change).await }
    }

    async fn into_change(mut self, mode: RowMode, others: Others) -> Result<Change> {
        let reads = self.log.take();
        let (mut gone, mut thinned) = (Vec::new(), Vec::new());
        for (number, positions) in std::mem::take(&mut self.removed) {
            let file = reads.files[number as usize].clone();
            if positions.len() == file.entry.records() {
                gone.push(file.entry.path().to_owned());
            } else {
                thinned.push((file, positions));
            }
        }
        if mode == RowMode::CopyOnWrite {
            gone.extend(thinned.iter().map(|(file, _)| file.entry.path().to_owned()));
            self.copy_survivors(std::mem::take(&mut thinned)).await?;
        }
        let deletes = self.write_deletes(thinned).await?;
        let files = self.writer.finish().await?;
        let change = match others {
            Others::Go => Change::replace(Partitions::all(), files),
            Others::GoWhereWritten if !files.is_empty() => {
                Change::replace(Partitions::of_files(&self.table, &files), files)
            }
            _ => Change::append(files),
        };
        let change = deletes.into_iter().fold(change, |change, (spec_id, file)| change.adding(spec_id, [file]));
        Ok(change.having_read(reads.selections).removing(gone))
    }

    async fn copy_survivors(&mut self, files: Vec<(LiveFile, RoaringTreemap)>) -> Result<()> {
        let mut stored = Vec::new();
        for (file, positions) in files {
            let mut file = StoredFile::of(&self.table, &file)?;
            file.delete(Deletes::Known(positions.iter().collect()));
            stored.push(file);
        }
        self.writer.write_all(self.engine.read_files(self.table.schema(), stored)?).await.map(drop)
    }

    async fn write_deletes(&self, files: Vec<(LiveFile, RoaringTreemap)>) -> Result<Vec<(i32, DataFile)>> {
        let target = Arc::new(self.target.clone());
        let writes = files.into_iter().map(|(LiveFile { entry, .. }, positions)| {
            let (engine, target) = (self.engine.clone(), Arc::clone(&target));
            let write =
                async move { Ok((entry.spec_id(), engine.write_position_deletes(&target, &entry, &positions).await?)) };
            async move { SpawnedTask::<Result<_>>::spawn(write).join_unwind().await? }
        });
        stream::iter(writes.collect::<Vec<_>>()).buffered(2 * self.engine.settings().cores).try_collect().await
    }
}

/// Staged files that take the place of the stored rows with an equal key.
#[derive(Clone, Debug)]
pub struct Upsert {
    pub files: Vec<DataFile>,
    pub key: Vec<String>,
    /// True for all rows that may be replaced. Other files are not read, and their writers cause no conflict.
    pub within: Expr,
}

impl Upsert {
    /// `stored`, less or only its rows that are replaced.
    fn compare(&self, engine: &Engine, table: &Table, stored: DataFrame, keeping: JoinType) -> Result<DataFrame> {
        const BYTES_PER_KEY: u64 = 256;
        let new_name = |position| format!("__icebrew_new_{position}");
        let keys = self.key.iter().enumerate().map(|(position, name)| column(name).alias(new_name(position)));
        let new = self.new_rows(engine, table)?.select(keys.collect::<Vec<_>>())?;
        let equal = self.key.iter().enumerate().map(|(position, name)| column(name).eq(column(&new_name(position))));
        let (mut state, plan) = stored.filter(self.within.clone())?.join_on(new, keeping, equal)?.into_parts();
        // Only the slower kind of join can spill.
        let bytes = self.files.iter().map(DataFile::record_count).sum::<u64>() * BYTES_PER_KEY;
        state.config_mut().options_mut().optimizer.prefer_hash_join = bytes < engine.settings().memory_limit as u64;
        Ok(DataFrame::new(state, plan))
    }

    fn new_rows(&self, engine: &Engine, table: &Table) -> Result<DataFrame> {
        engine.read_files(table.schema(), self.files.iter().map(StoredFile::from).collect())
    }

    /// The rows of `within` as they will be after the commit.
    pub fn rows_after(&self, engine: &Engine, table: &Table) -> Result<DataFrame> {
        let kept = self.compare(engine, table, engine.read(table)?, JoinType::LeftAnti)?;
        Ok(kept.union(self.new_rows(engine, table)?)?)
    }

    /// Commits, with what `complete` adds to the change. Returns the new table and the number of rows replaced.
    pub async fn commit(
        &self,
        engine: &Engine,
        table: &Table,
        complete: impl Fn(Change) -> Change,
    ) -> Result<(Table, u64)> {
        let (mut base, mut backoff, spec_id) =
            (table.clone(), Backoff::default(), table.metadata().default_partition_spec_id());
        loop {
            let mut edit = Edit::new(engine, &base)?;
            let stored = engine.session().read_table(engine.logged_provider(&base, &edit.log, true)?)?;
            edit.remove_all(self.compare(engine, &base, stored, JoinType::LeftSemi)?).await?;
            let replaced = edit.removed.values().map(RoaringTreemap::len).sum();
            let removal = edit.into_change(RowMode::of(&base, "merge")?, Others::Stay).await?;
            match base.commit(&complete(removal.clone().adding(spec_id, self.files.clone()))).await {
                Err(MetadataError::Conflict { .. }) if backoff.pause().await => {
                    engine.discard(removal.new_files().collect::<Vec<_>>()).await?
                }
                committed => return Ok((committed?, replaced)),
            }
            base = base.reload().await?;
            if (base.metadata().uuid(), base.schema()) != (table.metadata().uuid(), table.schema()) {
                return Err(MetadataError::Conflict { table: table.name().clone(), what: "the columns" }.into());
            }
        }
    }
}

impl Engine {
    /// Commits, and deletes the change's new files if it surely did not land.
    pub(crate) async fn commit_or_discard(&self, table: &Table, change: &Change) -> Result<Table> {
        let committed = table.commit(change).await;
        if committed.as_ref().is_err_and(|error| !matches!(error, MetadataError::Unconfirmed { .. })) {
            self.discard(change.new_files().collect::<Vec<_>>()).await?;
        }
        Ok(committed?)
    }
}
