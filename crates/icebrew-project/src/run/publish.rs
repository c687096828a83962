//! A table's staged days, and the one commit that publishes them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use iceberg::spec::{DataFile, Datum};
use icebrew_core::Slot;
use icebrew_metadata::ValueRange;
use icebrew_table::{Change, Codec, ContentToken, Partitions, StoredFile, Table, Warehouse};

use super::Run;
use crate::graph::Node;
use crate::state::{Edit, Entry, Holds, Ledger, World};
use crate::{Accounting, DayState, DayStatus, Result, day_ranges};

pub(super) struct Draft<'a> {
    pub(super) node: &'a Node,
    /// With the layout that the commit will give it.
    pub(super) table: Table,
    /// As it will be committed.
    pub(super) ledger: Ledger,
    pub(super) accounting: Accounting,
    pub(super) outcomes: BTreeMap<Option<Slot>, DayStatus>,
    staged: BTreeMap<Slot, Vec<DataFile>>,
    /// New files of duplicates.
    companions: Vec<String>,
}

impl<'a> Draft<'a> {
    pub(super) async fn open(world: &World<'_>, node: &'a Node) -> Result<Self> {
        let warehouse = &world.project.warehouse;
        // The table must be the very version that the ledger was read from, or the commit could miss a conflict.
        let table = match world.tables.get(&node.name) {
            Some(table) => warehouse.check_holds(table).map(|()| table.clone())?,
            None => warehouse.table_for_writing(&node.name, &node.layout).await?,
        };
        if table.metadata().current_snapshot().is_some() && !world.tables.contains_key(&node.name) {
            return Err(icebrew_metadata::MetadataError::Conflict { table: node.name.clone(), what: "the rows" }.into());
        }
        let ledger = Ledger { definition: Some(node.definition.clone()), ..world.ledgers[&node.name].clone() };
        let (accounting, outcomes, staged, companions) = Default::default();
        let codec = node.set().and_then(|set| set.compression).or(world.project.file.compression);
        let table =
            table.with_layout(&node.layout)?.with_properties(codec.map(Codec::property).into_iter().collect())?;
        Ok(Self { node, table, ledger, accounting, outcomes, staged, companions })
    }

    pub(super) fn partitions(&self, slots: impl IntoIterator<Item = Slot>) -> Partitions {
        self.ledger.partitions(&self.node.name, slots)
    }

    /// The files of `days` as they will be after the commit, each with the bounds of its values in `column`.
    pub(super) async fn files_of(&self, days: Vec<Slot>, column: &str) -> Result<Vec<(StoredFile, ValueRange)>> {
        let (staged, stored): (Vec<_>, Vec<_>) = days.into_iter().partition(|day| self.staged.contains_key(day));
        let (column, mut files) = (self.table.schema().field_by_name(column), Vec::new());
        for file in staged.iter().flat_map(|day| &self.staged[day]) {
            let bound = |bounds: &HashMap<i32, Datum>| Some(bounds.get(&column?.id)?.literal().clone());
            files.push((
                file.into(),
                ValueRange {
                    lower: bound(file.lower_bounds()),
                    upper: bound(file.upper_bounds()),
                    ..ValueRange::default()
                },
            ));
        }
        if !stored.is_empty() {
            for file in self.table.files_in(&self.partitions(stored)).await? {
                files.push((
                    StoredFile::of(&self.table, &file)?,
                    column.map(|column| file.entry.column_range(column)).unwrap_or_default(),
                ));
            }
        }
        Ok(files)
    }

    /// Takes a day that was built from its inputs, which ends any manual change to it.
    pub(super) fn accept(&mut self, day: Slot, entry: Entry, files: Vec<DataFile>, companions: Vec<String>) {
        self.ledger.edits.remove(&day);
        let content = files.iter().map(|file| ContentToken::of_path(file.file_path())).sum();
        let before = self.ledger.days.get(&day).map(|before| before.restores.unwrap_or(0) + u64::from(before.dropped));
        self.ledger.days.insert(day, Entry { content, restores: before.filter(|count| *count > 0), ..entry });
        self.staged.insert(day, files);
        self.companions.extend(companions);
    }

    /// Says that a day was accepted with the rows of its manual change still in it.
    pub(super) fn keep_edit(&mut self, day: Slot, edit: Edit) {
        self.ledger.days.entry(day).and_modify(|entry| entry.content = entry.content - edit.content);
        self.ledger.edits.insert(day, edit);
    }

    pub(super) fn conclude(&mut self, status: DayStatus) {
        self.outcomes.insert(status.day, status);
    }

    pub(super) fn hold_back(&mut self, day: impl Into<Option<Slot>>, reason: impl Into<String>) {
        self.conclude(DayStatus::new(day, DayState::HeldBack, reason));
    }

    pub(super) fn has_holds(&self) -> bool {
        self.outcomes.values().any(|status| status.state == DayState::HeldBack)
    }

    /// Commits, if there is anything to commit. Returns the new table and ledger.
    async fn commit(&mut self, world: &World<'_>) -> Result<Option<(Table, Ledger)>> {
        let mut committed = None;
        if let Some(problem) = self.would_lose_columns(world) {
            self.abandon(&world.project.warehouse, &problem).await?;
        } else if !self.staged.is_empty() || !self.has_holds() && self.ledger != world.ledgers[&self.node.name] {
            let days = self.partitions(self.staged.keys().copied());
            let mut change = Change::replace(days, std::mem::take(&mut self.staged).into_values().flatten().collect());
            if let Some(set) = self.node.set() {
                change = set.recorded(change, world.project.file.timezone, self.ledger.days.keys().copied());
            }
            let (table, ledger, change) =
                (self.table.clone(), self.ledger.clone(), change.with_companions(self.companions.drain(..)));
            // A task of its own, since encoding manifests takes the processor.
            committed = Some(
                tokio::spawn(async move { ledger.commit(&table, change).await.map(|table| (table, ledger)) }).await??,
            );
        }
        Holds::update(&self.table, &self.outcomes.values().cloned().collect::<Vec<_>>()).await?;
        Ok(committed)
    }

    /// Days that are not built anew would show null in a column that is dropped or changes its type.
    fn would_lose_columns(&self, world: &World) -> Option<String> {
        let lost = self.node.layout.columns_lost_from(world.tables.get(&self.node.name)?.schema());
        let is_new =
            |day: &Slot| self.outcomes.get(&Some(*day)).is_some_and(|status| *status == DayStatus::built(*day));
        let kept: Vec<_> = self
            .ledger
            .days
            .iter()
            .filter(|(day, entry)| !entry.dropped && !is_new(day))
            .map(|(&day, _)| day)
            .collect();
        (!lost.is_empty() && !kept.is_empty()).then(|| {
            let (columns, days) = (lost.join("`, `"), day_ranges(kept));
            format!("{days} cannot be rebuilt, and would lose the column `{columns}`; add a new version, or pass --allow-loss if they are frozen")
        })
    }

    async fn abandon(&mut self, warehouse: &Warehouse, problem: &str) -> Result<()> {
        let staged = std::mem::take(&mut self.staged);
        let locations: Vec<_> = staged
            .values()
            .flatten()
            .map(DataFile::file_path)
            .chain(self.companions.iter().map(String::as_str))
            .collect();
        warehouse.engine().discard(locations).await?;
        self.outcomes.retain(|_, status| status.state != DayState::Built);
        self.hold_back(None, problem);
        self.accounting.withheld += std::mem::take(&mut self.accounting.written);
        Ok(())
    }
}

impl Run<'_> {
    /// Commits each table, then stores the check results with the snapshots that they speak of.
    pub(super) async fn publish(&mut self, mut drafts: Vec<Draft<'_>>) -> Result<()> {
        // Each commit runs to its end, even if another fails.
        let days: Vec<BTreeSet<_>> = drafts.iter().map(|draft| draft.staged.keys().copied().collect()).collect();
        let commits: Vec<_> = drafts.iter_mut().map(|draft| draft.commit(&self.world)).collect();
        let committed = futures::future::join_all(commits).await;
        for (draft, committed, days) in itertools::izip!(drafts, committed, days) {
            let name = &draft.node.name;
            if let Some((table, ledger)) = committed? {
                self.inspector.attribute(name, &days, table.snapshot().map(|snapshot| snapshot.snapshot_id()));
                draft.release(&self.world.project.warehouse, days).await?;
                self.world.tables.insert(name.clone(), table);
                self.world.ledgers.insert(name.clone(), ledger);
            }
            self.record(name, draft.outcomes.into_values().collect(), draft.accounting);
        }
        self.inspector.store().await
    }
}
