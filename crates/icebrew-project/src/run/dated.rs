//! A dated source: one parse per arrival day, in order, each while the day before is settled
//! unless a cluster does both.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_core::Slot;

use super::Work;
use super::action::{ActionDraft, ParsedDay};
use super::source::SourceBuild;
use crate::state::{Origin, dated_token};
use crate::{DayState, Result};

impl SourceBuild<'_, '_> {
    pub(super) async fn build_dated(&mut self) -> Result<()> {
        let world = &self.run.world;
        let to_parse: BTreeSet<Slot> =
            self.actions.iter().flat_map(|action| action.to_parse.iter().flatten()).copied().collect();
        let bytes = to_parse.iter().flat_map(|&day| world.raw_files(self.name, Some(day))).map(|file| file.size).sum();
        self.run.progress.start(self.name, Work::Bytes(bytes));
        let built = self.actions.iter().flat_map(|action| action.draft.ledger.days.keys());
        let days: BTreeSet<Slot> = built.chain(&to_parse).copied().collect();

        let mut ahead = None;
        for day in days {
            let mut by_action = BTreeMap::new();
            if to_parse.contains(&day) {
                let parse = if let Some(parse) = ahead.take() { parse } else { self.start_parse(Some(day)).await? };
                let parsed = parse.join_unwind().await?;
                if let Some(&next) =
                    to_parse.range(day + 1..).next().filter(|_| world.project.engine().remote().is_none())
                {
                    ahead = Some(self.start_parse(Some(next)).await?);
                }
                if let Some(parsed) = self.absorb(Some(day), parsed)? {
                    by_action = self.rows_by_action(day, parsed).await?;
                    self.keep_rejects_of_lost_files(day).await?;
                }
            }
            self.settle_day(day, by_action).await?;
        }
        Ok(())
    }

    async fn rows_by_action(
        &self,
        day: Slot,
        mut parsed: icebrew_actions::Parsed,
    ) -> Result<BTreeMap<usize, ParsedDay>> {
        let world = &self.run.world;
        let files = world.raw_files(self.name, Some(day));
        let input = dated_token(world.source(self.name), files);
        let actions = self.actions.iter().filter(|action| action.to_parse.contains(&Some(day)));
        let store = |action: &ActionDraft| Origin::store(action.draft.table.clone(), world.amounts(self.name, day));
        let origins = futures::future::try_join_all(actions.clone().map(store).collect::<Vec<_>>()).await?;
        let positions = actions.map(|action| action.position);
        let parsed_day = |(position, origin)| ParsedDay {
            rows: parsed.rows.remove(&(position, day)).unwrap_or_default(),
            input,
            origin,
            rejected: parsed
                .counts
                .iter()
                .filter_map(|file| file.actions.get(&position))
                .map(|counts| counts.rejected)
                .sum(),
            hold: self.too_much_bad_input(position, files, &parsed.counts),
        };
        Ok(positions.clone().zip(positions.zip(origins).map(parsed_day)).collect())
    }

    /// A new action may be built from a day on which others are frozen. Their malformed lines must stay.
    async fn keep_rejects_of_lost_files(&mut self, day: Slot) -> Result<()> {
        let world = &self.run.world;
        for (node, _) in world.graph.actions_of(self.name) {
            let state =
                world.statuses.get(&node.name).and_then(|statuses| statuses.get(&Some(day))).map(|status| status.state);
            if let Some(entry) =
                world.ledgers[&node.name].days.get(&day).filter(|_| state.is_none_or(|state| state == DayState::Frozen))
            {
                self.rejects.keep_files(world.lost_files(&node.name, self.name, day, entry).await?);
            }
        }
        Ok(())
    }
}
