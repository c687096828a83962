//! A source's new rejects and counts of lines, until they replace the old ones.

use std::collections::BTreeSet;

use datafusion::logical_expr::lit;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::DataFile;
use icebrew_actions::{rejects_layout, rejects_partitions};
use icebrew_core::{ARRIVED_BY, Every, Slot};
use icebrew_table::{Change, FileDescription, StoredFile, Table, TableName, Warehouse, WriteTarget, column};

use crate::Result;
use crate::graph::REJECTS;
use crate::state::LineRecord;

pub(super) struct Rejects {
    table: Table,
    every: Every,
    target: WriteTarget,
    files: Vec<DataFile>,
    /// Arrival days and actions. `None` is for malformed lines.
    replaced: Vec<(Option<Slot>, Option<String>)>,
    kept_files: BTreeSet<String>,
    pub(super) lines: Vec<(Option<Slot>, LineRecord)>,
}

impl Rejects {
    pub(super) async fn open(warehouse: &Warehouse, source: &str, every: Every) -> Result<Self> {
        let name = TableName::new(REJECTS, source);
        if warehouse
            .find(&name)
            .await?
            .is_some_and(|table| table.schema().field_by_name(ARRIVED_BY).is_some() == every.is_daily())
        {
            let problem =
                format!("the source `{source}` was read at another pace, so `every = {every}` needs a new name for it");
            return Err(crate::ProjectError::DefinitionChanged(problem));
        }
        let table = warehouse.table_for_writing(&name, &rejects_layout(every)?).await?;
        Ok(Self {
            every,
            target: WriteTarget::data(&table)?,
            table,
            files: Vec::new(),
            replaced: Vec::new(),
            kept_files: BTreeSet::new(),
            lines: Vec::new(),
        })
    }

    pub(super) fn target(&self) -> WriteTarget {
        self.target.clone()
    }

    /// Takes all rejects that parsing `day` for `actions` gave.
    pub(super) fn replace(&mut self, day: Option<Slot>, actions: Vec<String>, files: &[FileDescription]) -> Result<()> {
        self.replaced.extend(actions.into_iter().map(Some).chain([None]).map(|action| (day, action)));
        self.files.extend(self.target.data_files(files)?);
        Ok(())
    }

    /// Keeps the old rejects of raw files that are lost, and so were not parsed again.
    pub(super) fn keep_files(&mut self, names: impl IntoIterator<Item = String>) {
        self.kept_files.extend(names);
    }

    pub(super) async fn commit(mut self, warehouse: &Warehouse) -> Result<()> {
        let (table, lines) = (self.table.clone(), std::mem::take(&mut self.lines));
        let stores: Vec<_> = lines.into_iter().map(|(day, record)| record.store(&table, day)).collect();
        let stores = futures::stream::iter(stores).buffer_unordered(16).try_collect::<()>();
        futures::try_join!(stores, self.commit_rows(warehouse)).map(drop)
    }

    async fn commit_rows(mut self, warehouse: &Warehouse) -> Result<()> {
        let partitions = rejects_partitions(
            self.every,
            warehouse.engine().zone(),
            self.replaced.iter().map(|(day, action)| (*day, action.as_deref())),
        );
        let old = StoredFile::all(&self.table, &self.table.files_in(&partitions).await?)?;
        if old.is_empty() && self.files.is_empty() {
            return Ok(());
        }
        if !self.kept_files.is_empty() {
            let is_kept = column("file").in_list(self.kept_files.iter().map(lit).collect(), false);
            let kept = warehouse.engine().read_files(self.table.schema(), old)?.filter(is_kept)?;
            self.files.extend(warehouse.stage(&self.table, kept).await?);
        }
        Ok(self.table.commit(&Change::replace(partitions, self.files)).await.map(drop)?)
    }
}
