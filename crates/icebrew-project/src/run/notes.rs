//! Changes in the raw events that fail nothing, and that someone should know of.

use itertools::Itertools;

use super::publish::Draft;
use super::source::SourceBuild;
use crate::DayStatus;
use crate::state::Entry;

const TYPES_SHOWN: usize = 20;

impl SourceBuild<'_, '_> {
    pub(super) fn notes(&self) -> Vec<String> {
        let nothing_matched = (self.lines.matched == 0 && self.lines.unmatched > 0).then(|| {
            format!("No line of `{}` matched any action; check each `match`, or use `icebrew try`.", self.name)
        });
        let jumps = self.actions.iter().flat_map(|action| null_rate_jumps(&action.draft));
        let actions = self.run.world.graph.actions_of(self.name).map(|(_, action)| action);
        let near_misses =
            icebrew_actions::near_misses(actions, self.event_types.iter().map(|(name, &(count, _))| (name, count)));
        nothing_matched.into_iter().chain(near_misses).chain(self.new_event_types()).chain(jumps).collect()
    }

    /// Types that no earlier run met. On a first run, those that no action names.
    fn new_event_types(&self) -> Option<String> {
        let world = &self.run.world;
        let actions = || world.graph.actions_of(self.name);
        let known = || actions().map(|(node, _)| &world.ledgers[&node.name].event_types);
        let is_first_run = known().all(|types| types.is_empty());
        let is_named = |name: &str| {
            actions().flat_map(|(_, action)| action.matches.values().flatten()).any(|value| *value == name.into())
        };
        let is_new =
            |name: &String| if is_first_run { !is_named(name) } else { known().all(|types| !types.contains(name)) };
        let new: Vec<_> = self
            .event_types
            .iter()
            .filter(|(name, _)| is_new(name))
            .sorted_by_key(|(_, (count, _))| std::cmp::Reverse(count))
            .collect();
        let list = new.iter().take(TYPES_SHOWN).map(|(name, (count, day))| {
            format!("{name:?} ({count}{})", day.iter().map(|day| format!(" since {day}")).join(""))
        });
        let more =
            if new.len() > TYPES_SHOWN { format!(" and {} more", new.len() - TYPES_SHOWN) } else { String::new() };
        let which = if is_first_run { "Event types without an action" } else { "New event types" };
        (!new.is_empty()).then(|| format!("{which} in `{}`: {}{more}.", self.name, list.format(", ")))
    }
}

/// Compares each new day with the built day before it.
fn null_rate_jumps(draft: &Draft) -> Vec<String> {
    let is_new = |day| draft.outcomes.get(&Some(day)) == Some(&DayStatus::built(day));
    let days = draft.ledger.days.iter().filter(|(_, entry)| entry.rows > 0).tuple_windows();
    let mut notes = Vec::new();
    for ((_, before), (&day, after)) in days.filter(|(_, (day, _))| is_new(**day)) {
        for (column, (from, to)) in after.nulls.keys().filter_map(|column| Some((column, jump(before, after, column)?)))
        {
            let (table, from, to) = (&draft.node.name, 100.0 * from, 100.0 * to);
            notes
                .push(format!("The null rate of `{column}` in `{table}` jumped from {from:.0}% to {to:.0}% on {day}."));
        }
    }
    notes
}

/// The two rates, if the rise is ten points or more and four standard errors, which chance alone rarely gives.
fn jump(before: &Entry, after: &Entry, column: &str) -> Option<(f64, f64)> {
    let [(old_nulls, old_rows), (new_nulls, new_rows)] =
        [before, after].map(|entry| (entry.nulls.get(column).copied().unwrap_or(0) as f64, entry.rows as f64));
    let (from, to, pooled) =
        (old_nulls / old_rows, new_nulls / new_rows, (old_nulls + new_nulls) / (old_rows + new_rows));
    let standard_error = (pooled * (1.0 - pooled) * (1.0 / old_rows + 1.0 / new_rows)).sqrt();
    (before.definition == after.definition && to - from >= f64::max(0.1, 4.0 * standard_error)).then_some((from, to))
}
