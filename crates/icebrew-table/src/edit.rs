//! One statement's changes to the rows of a table, from the first row to the commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::DataFile;
use icebrew_metadata::{Change, LiveFile, MetadataError, Partitions, Table};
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
    pub(crate) async fn commit(mut self, mode: RowMode, others: Others) -> Result<Table> {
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
        if files.is_empty() && gone.is_empty() && deletes.is_empty() && others != Others::Go {
            return Ok(self.table);
        }
        let change = match others {
            Others::Stay => Change::append(files),
            Others::Go => Change::replace(Partitions::all(), files),
            Others::GoWhereWritten => Change::replace(Partitions::of_files(&self.table, &files), files),
        };
        let change = deletes.into_iter().fold(change, |change, (spec_id, file)| change.adding(spec_id, [file]));
        self.engine.commit_or_discard(&self.table, &change.having_read(reads.selections).removing(gone)).await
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
