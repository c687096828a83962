//! An undated source: one parse of all files, after which only the days that changed are written.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use icebrew_actions::{DayRows, Parsed};
use icebrew_core::Slot;
use icebrew_table::WriteTarget;

use super::Work;
use super::action::ParsedDay;
use super::source::SourceBuild;
use crate::Result;
use crate::state::{Amounts, Entry, Origin, frozen_status, undated_token};

impl SourceBuild<'_, '_> {
    pub(super) async fn build_undated(&mut self) -> Result<()> {
        let files = self.run.world.raw_files(self.name, None);
        let mut days: Vec<BTreeMap<Slot, ParsedDay>> = self.actions.iter().map(|_| BTreeMap::new()).collect();
        let mut complete = Vec::new();
        if self.actions.iter().any(|action| action.to_parse.contains(&None)) {
            self.run.progress.start(self.name, Work::Bytes(files.iter().map(|file| file.size).sum()));
            let parsed = self.start_parse(None).await?.join_unwind().await?;
            if let Some(mut parsed) = self.absorb(None, parsed)? {
                for (number, days) in days.iter_mut().enumerate() {
                    if self.actions[number].to_parse.contains(&None) && self.sort_out(number, &mut parsed, days).await?
                    {
                        complete.push(number);
                    }
                }
            }
        }
        let settle =
            self.actions.iter_mut().zip(days).map(|(action, days)| action.settle_undated(self.run, &self.memory, days));
        futures::future::try_join_all(settle.collect::<Vec<_>>()).await?;
        for (number, action) in
            self.actions.iter_mut().enumerate().filter(|(_, action)| action.to_parse.contains(&None))
        {
            action.draft.ledger.whole_source =
                (complete.contains(&number) && !action.draft.has_holds()).then(|| undated_token(files));
        }
        Ok(())
    }

    /// Adds one action's changed days to `days`. Returns false if it left out any that are outside the run's range.
    async fn sort_out(
        &mut self,
        number: usize,
        parsed: &mut Parsed,
        days: &mut BTreeMap<Slot, ParsedDay>,
    ) -> Result<bool> {
        let (run, position, node) = (self.run, self.actions[number].position, self.actions[number].draft.node);
        let files = run.world.raw_files(self.name, None);
        let holds: Vec<_> = (0..files.len())
            .map(|file| self.too_much_bad_input(position, &files[file..=file], &parsed.counts[file..=file]))
            .collect();
        let draft = &mut self.actions[number].draft;

        let mut contributors: BTreeMap<Slot, Vec<(usize, u64)>> =
            draft.ledger.days.keys().map(|&day| (day, Vec::new())).collect();
        for (file, counts) in parsed.counts.iter().enumerate() {
            let own_days = counts.days.get(&position);
            own_days
                .into_iter()
                .flatten()
                .for_each(|(&day, &rows)| contributors.entry(day).or_default().push((file, rows)));
            // Nothing tells which days such a file was meant for.
            if let (None, Some(hold)) = (own_days, &holds[file]) {
                draft.hold_back(None, hold);
            }
        }
        let present: HashMap<_, _> = files.iter().map(|file| file.name.as_str()).zip(0..).collect();
        let (definition, mut complete, mut lost_files) = (node.definition.fingerprint(), true, BTreeSet::new());
        let files_changed = draft.ledger.whole_source != Some(undated_token(files));
        let was_frozen = std::mem::take(&mut draft.ledger.frozen);
        for (day, contributors) in contributors {
            let rows: DayRows = parsed.rows.remove(&(position, day)).unwrap_or_default();
            let input = undated_token(contributors.iter().map(|&(file, _)| &files[file]));
            let amounts: Amounts = contributors.iter().map(|&(file, rows)| (files[file].name.clone(), rows)).collect();
            let permits = if run.scope.is_asked(&node.name, Some(day)) {
                run.scope.permits(&node.name)
            } else {
                Default::default()
            };
            let entry = draft.ledger.days.get(&day);
            let is_dropped = entry.is_some_and(|entry| entry.dropped) && !permits.restore;
            // Erased rows are still in their files.
            let amount = |name: &str| {
                let counts = &parsed.counts[*present.get(name)?];
                let erased = counts.actions.get(&position).map_or(0, |counts| counts.erased);
                amounts.get(name).map(|rows| rows + erased).or((erased > 0).then_some(erased))
            };
            // A file that was overwritten with newer events has lost the old ones. But if no file has changed,
            // fewer rows come from a changed definition.
            let may_have_lost =
                |entry: &&Entry| entry.input != input && (files_changed || was_frozen.contains_key(&day));
            let lost = match entry
                .filter(may_have_lost)
                .and_then(|entry| entry.origin.as_ref())
                .filter(|_| !permits.allow_loss)
            {
                Some(origin) => origin.lost(&draft.table, amount).await?,
                None => Vec::new(),
            };
            let is_fresh = is_dropped
                || entry.is_some_and(|entry| (entry.definition, entry.input) == (definition, input))
                    && !permits.rebuild;
            let is_covered = run.scope.covers(&node.name, Some(day));
            if lost.is_empty() && !is_fresh && is_covered {
                let hold = contributors.iter().find_map(|&(file, _)| holds[file].clone());
                // The counts are this action's and day's own, so a separate list would be shared by nothing.
                let origin = Origin::Files(amounts);
                days.insert(day, ParsedDay { rows, input, origin, rejected: 0, hold });
                continue;
            }
            // The accounting covers only the days that are built.
            draft.accounting.rows -= rows.count();
            rows.discard(run.world.project.engine(), &WriteTarget::data(&draft.table)?).await?;
            complete &= is_fresh || !lost.is_empty();
            if !lost.is_empty() {
                draft.conclude(frozen_status(day, &lost));
                lost_files.extend(lost.iter().filter(|name| !present.contains_key(name.as_str())).cloned());
                draft.ledger.frozen.insert(day, lost);
            }
        }
        self.rejects.keep_files(lost_files);
        Ok(complete)
    }
}
