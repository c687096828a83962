//! One arrival day of one action: settled, checked, then accepted or held back.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::runtime::SpawnedTask;
use iceberg::spec::{DataFile, PrimitiveLiteral};
use icebrew_actions::{ActionCounts, ActionDefinition, ActionError, DayRows, SettleStage, Settled};
use icebrew_core::{Day, Fingerprint, Slot};
use icebrew_metadata::ValueRange;
use icebrew_table::WriteTarget;

use super::Run;
use super::memory::Memory;
use super::publish::Draft;
use crate::graph::Node;
use crate::state::{Difference, Entry, Ledger, Origin, World};
use crate::{DayState, DayStatus, Result};

pub(super) struct ActionDraft<'a> {
    pub(super) draft: Draft<'a>,
    definition: &'a ActionDefinition,
    /// Among the source's actions.
    pub(super) position: usize,
    pub(super) to_parse: BTreeSet<Option<Slot>>,
}

pub(super) struct ParsedDay {
    pub(super) rows: DayRows,
    pub(super) input: Fingerprint,
    pub(super) origin: Origin,
    pub(super) rejected: u64,
    /// Why it must be held back whatever its checks say.
    pub(super) hold: Option<String>,
}

/// A day whose rows are being written.
struct Started {
    day: Slot,
    event_days: BTreeSet<Day>,
    parsed: ParsedDay,
    task: SpawnedTask<Result<Settled, ActionError>>,
}

impl<'a> ActionDraft<'a> {
    pub(super) async fn open(
        world: &World<'_>,
        node: &'a Node,
        definition: &'a ActionDefinition,
        position: usize,
        to_parse: BTreeSet<Option<Slot>>,
    ) -> Result<Self> {
        Ok(Self { draft: Draft::open(world, node).await?, definition, position, to_parse })
    }

    pub(super) fn count(&mut self, counts: &ActionCounts) {
        let ActionCounts { rows, filtered, rejected, erased, nulled } = *counts;
        self.draft.accounting += crate::Accounting { rows, filtered, rejected, erased, nulled, ..Default::default() };
    }

    /// Settles one day: from `parsed` rows if there are some, or else from stored ones if it must.
    /// Earlier days must be settled first.
    pub(super) async fn settle(
        &mut self,
        run: &Run<'_>,
        memory: &Memory,
        day: Slot,
        parsed: Option<ParsedDay>,
    ) -> Result<()> {
        if let Some(parsed) = parsed {
            let started = self.start(run, memory, day, parsed).await?;
            self.finish(run, started).await?;
        }
        if self.draft.ledger.is_unsettled(day, self.definition.duplicate_reach()) {
            self.settle_again(run, memory, day).await?;
        }
        Ok(())
    }

    /// Settles every day of an undated source. There, only `within` makes a day depend on another.
    pub(super) async fn settle_undated(
        &mut self,
        run: &Run<'_>,
        memory: &Memory,
        mut parsed: BTreeMap<Slot, ParsedDay>,
    ) -> Result<()> {
        if self.definition.duplicate_reach().unwrap_or(0) == 0 {
            let mut started = Vec::new();
            for (day, parsed) in std::mem::take(&mut parsed) {
                started.push(self.start(run, memory, day, parsed).await?);
            }
            for next in started {
                self.finish(run, next).await?;
            }
        }
        for day in self.draft.ledger.days.keys().chain(parsed.keys()).copied().collect::<BTreeSet<_>>() {
            self.settle(run, memory, day, parsed.remove(&day)).await?;
        }
        Ok(())
    }

    async fn start(&self, run: &Run<'_>, memory: &Memory, day: Slot, mut parsed: ParsedDay) -> Result<Started> {
        let (engine, rows) = (run.world.project.engine().clone(), std::mem::take(&mut parsed.rows));
        let event_days = rows.event_days().clone();
        let stage = self.stage(&run.world, day, &event_days).await?;
        let task = memory.spawn(rows.bytes(), async move { stage.run(&engine, rows).await });
        Ok(Started { day, event_days, parsed, task })
    }

    async fn finish(&mut self, run: &Run<'_>, started: Started) -> Result<()> {
        let Started { day, event_days, parsed: ParsedDay { input, origin, rejected, hold, .. }, task } = started;
        let (settled, definition) = (task.join_unwind().await??, self.draft.node.definition.fingerprint());
        let files = WriteTarget::data(&self.draft.table)?.data_files(&settled.files)?;
        let hold = match hold.or_else(|| self.new_column_rejects(run, day, input, rejected)) {
            None => self.draft.gate(run, day, &files).await?,
            hold => hold,
        };
        self.draft.accounting.duplicates += settled.duplicates;
        if let Some(reason) = hold {
            self.draft.accounting.withheld += settled.written;
            self.draft.withhold(run, day, &files, reason).await?;
            return self.discard(run, &settled).await;
        }
        self.draft.accounting.written += settled.written;
        self.draft.conclude(DayStatus::built(day));
        let rejected = (rejected > 0).then_some(rejected);
        let outranked = settled.outranked.clone();
        self.accept(
            day,
            Entry { definition, input, origin: Some(origin), event_days, rejected, outranked, ..Entry::default() },
            files,
            settled,
        );
        Ok(())
    }

    /// Settles a published day from its stored rows, after an earlier day has changed.
    async fn settle_again(&mut self, run: &Run<'_>, memory: &Memory, day: Slot) -> Result<()> {
        let (engine, entry) = (run.world.project.engine().clone(), self.draft.ledger.days[&day].clone());
        let stage = self.stage(&run.world, day, &entry.event_days).await?;
        let published: Vec<_> =
            self.draft.files_of(vec![day], &self.definition.time).await?.into_iter().map(|(file, _)| file).collect();
        let shadowed = entry.shadowed.clone();
        let settled = memory
            .spawn(usize::MAX, async move { stage.run_again(&engine, &published, &shadowed).await })
            .join_unwind()
            .await??;
        let files = WriteTarget::data(&self.draft.table)?.data_files(&settled.files)?;
        // Taking duplicates out publishes nothing new, and leaving them in would count events twice.
        // So only rows that come back must pass the checks.
        if let Some(failure) = self.draft.gate(run, day, &files).await?.filter(|_| settled.returned > 0) {
            self.draft.withhold(run, day, &files, failure).await?;
            return self.discard(run, &settled).await;
        }
        // A day that is frozen, or needs parsing too, stays so.
        let known = run.world.statuses[&self.draft.node.name].get(&Some(day));
        if known.is_none_or(|known| {
            matches!(known.state, DayState::Built | DayState::Stale) && !World::needs_parsing(known)
        }) {
            let status = DayStatus::new(day, DayState::Built, "de-duplicated again, as an earlier day changed");
            self.draft.outcomes.entry(Some(day)).or_insert(status);
        }
        let edit = self.draft.ledger.edits.get(&day).copied();
        self.accept(day, entry, files, settled);
        edit.into_iter().for_each(|edit| self.draft.keep_edit(day, edit));
        Ok(())
    }

    pub(super) async fn stage(&self, world: &World<'_>, day: Slot, event_days: &BTreeSet<Day>) -> Result<SettleStage> {
        let (table, reach) = (&self.draft.table, self.definition.duplicate_reach());
        let rivals: Vec<_> = self.draft.ledger.rivals(day, event_days, reach).collect();
        let (zone, reach) = (world.project.file.timezone, reach.unwrap_or(0));
        let reached = |times: ValueRange| match (times.lower, times.upper) {
            (Some(PrimitiveLiteral::Long(first)), Some(PrimitiveLiteral::Long(last))) => {
                (zone.day_of(first) - reach, zone.day_of(last) + reach)
            }
            _ => (Day::MIN, Day::MAX),
        };
        let published =
            self.draft.files_of(rivals.iter().map(|&(day, _)| day).collect(), &self.definition.time).await?;
        let (mut earlier, reaches): (Vec<_>, _) =
            published.into_iter().map(|(file, times)| (file, reached(times))).unzip();
        if reach > 0 {
            earlier.extend(rivals.iter().flat_map(|(_, entry)| entry.shadowed.iter().chain(&entry.outranked)).cloned());
        }
        let folder = format!("{}/duplicates", Ledger::folder(table));
        let stage = SettleStage::new(self.definition, WriteTarget::data(table)?, folder, earlier);
        Ok(SettleStage { reaches, ..stage }.near(event_days))
    }

    /// A string column is added without a new version, yet an object in its place would reject the row.
    fn new_column_rejects(&self, run: &Run<'_>, day: Slot, input: Fingerprint, rejected: u64) -> Option<String> {
        let (node, before) = (self.draft.node, self.draft.ledger.days.get(&day).filter(|entry| !entry.dropped)?);
        let more = rejected.checked_sub(before.rejected.unwrap_or(0)).filter(|&more| more > 0)?;
        let is_only_added =
            !run.scope.permits(&node.name).rebuild && !matches!(run.world.difference(node), Difference::Refused(_));
        (is_only_added && before.input == input && before.definition != node.definition.fingerprint()).then(|| {
            format!(
                "the changed definition rejects {more} more rows; give new columns `on_error = null`, or pass --rebuild"
            )
        })
    }

    async fn discard(&self, run: &Run<'_>, settled: &Settled) -> Result<()> {
        Ok(settled.discard(run.world.project.engine(), &WriteTarget::data(&self.draft.table)?).await?)
    }

    fn accept(&mut self, day: Slot, entry: Entry, files: Vec<DataFile>, settled: Settled) {
        let schema = self.draft.table.schema();
        let mut nulls: BTreeMap<String, u64> = BTreeMap::new();
        for (&id, &count) in files.iter().flat_map(DataFile::null_value_counts).filter(|(_, count)| **count > 0) {
            *nulls.entry(schema.name_by_field_id(id).unwrap_or_default().to_owned()).or_default() += count;
        }
        let earlier = self.draft.ledger.earlier_token(day, &entry.event_days, self.definition.duplicate_reach());
        let companions = settled.shadowed.iter().chain(&settled.outranked).map(|file| file.location.clone()).collect();
        self.draft.accept(
            day,
            Entry { rows: settled.written, earlier, nulls, shadowed: settled.shadowed, ..entry },
            files,
            companions,
        );
    }
}
