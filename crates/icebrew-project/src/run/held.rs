//! The rows of days that failed their checks: kept for inspection, and published on purpose.

use std::collections::BTreeSet;
use std::sync::Arc;

use iceberg::spec::DataFile;
use icebrew_core::Slot;
use icebrew_quality::Rows;
use icebrew_table::{Change, Layout, StoredFile, TableName, Warehouse};

use super::publish::Draft;
use super::{Days, Progress, Run, RunOptions};
use crate::graph::{ACTIONS, FEATURES, RAW};
use crate::quality::Waiver;
use crate::state::Holds;
use crate::{Project, ProjectError, Result, RunReport};

const HELD: &str = "held_";

/// Where the held-back rows of `table` are.
pub fn held_table(table: &TableName) -> TableName {
    TableName::new(format!("{HELD}{}", table.namespace), &table.table)
}

impl Holds {
    /// Undoes [`held_table`]. Any other table is its own owner, a user's `held_stock.items` too.
    pub(crate) fn owner_of(table: &TableName) -> TableName {
        let built = table.namespace.strip_prefix(HELD).filter(|rest| [ACTIONS, FEATURES, RAW].contains(rest));
        TableName::new(built.unwrap_or(&table.namespace), &table.table)
    }
}

impl Project {
    /// Builds a held-back day again, and publishes it whatever its checks say. Their results record `reason`.
    pub async fn publish(
        &self,
        table: &TableName,
        day: impl Into<Slot>,
        reason: &str,
        progress: Arc<dyn Progress>,
    ) -> Result<RunReport> {
        let table = self.warehouse.table(table).await?;
        if reason.trim().is_empty() {
            return Err(ProjectError::InvalidRequest("the reason is empty".to_owned()));
        }
        let day = self.every_of(table.name()).first_in(day);
        if !Holds::of(&table).await?.has(day) {
            return Err(ProjectError::InvalidRequest(format!("{day} of `{}` is not held back", table.name())));
        }
        let options = RunOptions {
            targets: vec![table.name().to_string()],
            days: Days::only(day.day()),
            ..RunOptions::default()
        };
        let waiver = Some(Waiver { table: table.name().clone(), day, reason: reason.to_owned() });
        let report = self.run_with(&options, Arc::clone(&progress), waiver.clone()).await?;
        // A day that failed under --rebuild is not stale. The run above has shown that its definition is unchanged.
        if report.succeeded() && Holds::of(&table).await?.has(day) {
            return self.run_with(&RunOptions { rebuild: true, ..options }, progress, waiver).await;
        }
        Ok(report)
    }
}

impl Draft<'_> {
    /// Checks a day's staged files. Returns why it must be held back, if it must.
    pub(super) async fn gate(&self, run: &Run<'_>, day: Slot, files: &[DataFile]) -> Result<Option<String>> {
        let rows = || Ok(Rows::of_staged(run.world.project.engine(), &self.table, day, files)?);
        run.inspector.gate(self.table.name(), day, rows).await
    }

    /// Holds a day back, with a copy of its rows in place of any earlier one.
    pub(super) async fn withhold(
        &mut self,
        run: &Run<'_>,
        day: Slot,
        files: &[DataFile],
        reason: String,
    ) -> Result<()> {
        let warehouse = &run.world.project.warehouse;
        let layout = Layout { schema: self.table.schema().as_ref().clone(), ..self.node.layout.clone() };
        let held = warehouse.table_for_writing(&held_table(&self.node.name), &layout).await?;
        let rows = warehouse.engine().read_files(self.table.schema(), files.iter().map(StoredFile::from).collect())?;
        held.commit(&Change::replace(self.partitions([day]), warehouse.stage(&held, rows).await?)).await?;
        self.hold_back(day, reason);
        Ok(())
    }

    /// Drops the copies of days that are now published.
    pub(super) async fn release(&self, warehouse: &Warehouse, days: BTreeSet<Slot>) -> Result<()> {
        let days = self.partitions(days);
        if let Some(held) = warehouse.find(&held_table(&self.node.name)).await?
            && !held.files_in(&days).await?.is_empty()
        {
            held.commit(&Change::replace(days, Vec::new())).await?;
        }
        Ok(())
    }
}
