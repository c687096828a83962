//! Upkeep of all of a project's tables.

use std::collections::HashSet;

use icebrew_core::describe;
use icebrew_metadata::{ORPHAN_AGE, Removal};
use icebrew_table::{Maintenance, Table, TableName};
use serde::Serialize;

use crate::Dropped;
use crate::graph::Graph;
use crate::run::lock;
use crate::state::{Holds, LINES_FOLDER, Ledger, TrainingSets};
use crate::{Progress, Project, Result};

#[derive(Clone, Debug, Serialize)]
pub struct TableUpkeep {
    pub table: TableName,
    pub dropped: Option<Dropped>,
    #[serde(flatten)]
    pub done: Maintenance,
    /// Why its upkeep stopped short. The other tables still get theirs.
    pub error: Option<String>,
}

impl Project {
    /// Does what each of `tables` needs. With none, it takes all that lie in the warehouse and can be written.
    pub async fn maintain(
        &self,
        tables: &[TableName],
        dry_run: bool,
        progress: &dyn Progress,
    ) -> Result<Vec<TableUpkeep>> {
        for name in tables {
            self.warehouse.table_to_change(name).await?;
        }
        if self.has_retention() {
            Graph::compile(self).await?;
        }
        let names = if tables.is_empty() { self.warehouse.tables().await? } else { tables.to_vec() };
        let _lock =
            if dry_run || names.is_empty() { None } else { Some(lock::acquire(self, lock::RUN, progress).await?) };
        let mut reports = Vec::new();
        for name in names {
            let mut dropped = None;
            let done = self.maintain_table(&name, !tables.is_empty(), dry_run, &mut dropped).await;
            let error = done.as_ref().err().map(|error| describe(error));
            reports.push(TableUpkeep { table: name, dropped, done: done.unwrap_or_default(), error });
        }
        Ok(reports)
    }

    async fn maintain_table(
        &self,
        name: &TableName,
        is_named: bool,
        dry_run: bool,
        dropped: &mut Option<Dropped>,
    ) -> Result<Maintenance> {
        let table = self.warehouse.table(name).await?;
        let skipped = |why: &str| Ok(Maintenance { notes: vec![why.to_owned()], ..Maintenance::default() });
        if table.check_writable().is_err() {
            return skipped("it is read-only");
        } else if !is_named && !self.warehouse.holds(&table) {
            return skipped("it lies outside the warehouse, so it is maintained only when named");
        }
        *dropped = self.drop_old_days(&table, dry_run).await?;
        let mut done = self.engine().maintain(&table.reload().await?, dry_run).await?;
        if table.check_may_delete().is_ok() {
            let records = remove_unused_records(&table.reload().await?, ORPHAN_AGE, dry_run).await?;
            done.orphans.files.extend(records.files);
            done.orphans.bytes += records.bytes;
        }
        Ok(done)
    }
}

/// Deletes the ledgers of expired snapshots, and their files of duplicates.
pub(crate) async fn remove_unused_records(
    table: &Table,
    least_age: std::time::Duration,
    dry_run: bool,
) -> Result<Removal> {
    let storage = table.storage();
    let mut files = storage.list(&storage.identity(&Ledger::folder(table))).await?;
    // These folders replace their own files.
    let caches = [icebrew_features::PARTIALS_FOLDER, icebrew_quality::STATES_FOLDER, LINES_FOLDER].map(Some);
    files.retain(|file| !caches.contains(&file.location.rsplit('/').nth(1)));
    // A younger one may belong to a run on another machine.
    files.retain(|file| file.modified.elapsed().is_ok_and(|age| age >= least_age));
    if !files.is_empty() {
        let used = Ledger::files_in_use(table).await?.into_iter().chain([
            Holds::location(table),
            TrainingSets::location(table),
            crate::quality::alert_location(table),
        ]);
        let used: HashSet<_> = used.map(|file| storage.identity(&file)).collect();
        files.retain(|file| !used.contains(&file.location));
    }
    let bytes = files.iter().map(|file| file.size).sum();
    Ok(table.remove(Removal { bytes, files: files.into_iter().map(|file| file.location).collect() }, dry_run).await?)
}
