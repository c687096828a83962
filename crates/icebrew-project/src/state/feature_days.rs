//! Which days of a feature set are stale, and which are blocked by their inputs.

use std::collections::BTreeSet;

use icebrew_core::{Day, Fingerprint};
use icebrew_features::{Timeline, Window};
use icebrew_table::TableName;
use itertools::Itertools;

use super::action_days::why_stale;
use super::{Permits, World};
use crate::graph::Node;
use crate::run::MAX_DAYS;
use crate::{DayState, DayStatus};

/// The days of one input.
struct InputDays {
    name: TableName,
    window: Window,
    /// All days that it should have, built or not.
    days: BTreeSet<Day>,
    /// Those that are not built, with their state. `None` stands for every day.
    unbuilt: std::collections::BTreeMap<Option<Day>, DayState>,
    /// The first and last day of each run of those. Naming the run gives all days over one gap the same reason.
    runs: Vec<(Day, Day)>,
}

impl InputDays {
    fn run_around(&self, day: Day) -> String {
        let (first, last) = self.runs[self.runs.partition_point(|&(_, last)| last < day)];
        if first == last { first.to_string() } else { format!("{first} to {last}") }
    }
}

impl World<'_> {
    pub(super) fn feature_days(
        &self,
        node: &Node,
        permits: Permits,
        last: Option<Day>,
        inputs_are_final: bool,
    ) -> Vec<DayStatus> {
        let (ledger, today) = (&self.ledgers[&node.name], self.project.file.timezone.today());
        let timed =
            node.inputs().into_iter().filter_map(|(input, window)| Some((self.graph.nodes.get(&input)?, window)));
        let mut inputs: Vec<_> = timed.map(|(input, window)| self.input_days(input, window, last)).collect();
        let mut days: BTreeSet<_> =
            inputs.iter().flat_map(|input| &input.days).chain(ledger.days.keys()).copied().collect();
        if inputs.is_empty() {
            // A written set has no ledger, so all of its days are edits.
            let written =
                node.inputs().into_iter().filter(|(input, _)| self.graph.timeline(input) == Timeline::Features);
            let span = written.flat_map(|(input, _)| self.ledgers[&input].edits.keys().copied()).minmax().into_option();
            let (first, end) = span.unwrap_or((last.unwrap_or(today - 1), last.unwrap_or(today - 1)));
            days.extend(first.max(today - MAX_DAYS).through(end.min(today).max(last.unwrap_or(Day::MIN))));
        }
        let end = days.last().copied();
        inputs.iter_mut().for_each(|input| self.find_unbuilt(input, end));

        let definition = node.definition.fingerprint();
        let status = |day: Day| {
            if day >= today {
                return DayStatus::new(day, DayState::Waiting, "the day has not ended");
            }
            let mut unbuilt = inputs.iter().flat_map(|input| {
                let covered = input.unbuilt.range(Some(input.window.first_day(day))..=Some(day));
                input
                    .unbuilt
                    .get_key_value(&None)
                    .into_iter()
                    .chain(covered)
                    .map(move |(&day, &state)| (input, day, state))
            });
            if let Some((input, input_day, state)) =
                unbuilt.clone().find(|(.., state)| inputs_are_final || *state != DayState::Stale)
            {
                // Waiting for the day itself is normal. Waiting for an earlier one holds up all that follow.
                let is_due = state == DayState::Waiting && input_day.is_none_or(|input_day| input_day == day);
                let what = input_day.iter().map(|&day| format!("{} of ", input.run_around(day))).join("");
                return DayStatus::new(
                    day,
                    if is_due { state } else { DayState::Blocked },
                    format!("{what}`{}` is {state}", input.name),
                );
            }
            let reason = ledger.days.get(&day).map_or(Some("not built yet"), |entry| {
                why_stale(entry, definition, self.feature_token(node, day), permits, "its inputs changed")
            });
            let reason = reason.or(unbuilt.next().map(|_| "its inputs are stale"));
            reason.map_or(DayStatus::built(day), |reason| DayStatus::new(day, DayState::Stale, reason))
        };
        let whole = inputs.iter().find_map(|input| Some((input, *input.unbuilt.get(&None)?))).map(|(input, state)| {
            let own = if state == DayState::Waiting || state == DayState::Stale && !inputs_are_final {
                state
            } else {
                DayState::Blocked
            };
            DayStatus::new(None, own, format!("`{}` is {state}", input.name))
        });
        whole.into_iter().chain(days.into_iter().map(status)).collect()
    }

    /// Stands for all input rows that `day` can see.
    pub(crate) fn feature_token(&self, node: &Node, day: Day) -> Fingerprint {
        let token = |(input, window): (TableName, Window)| {
            let (first, ledger) = (window.first_day(day), &self.ledgers[&input]);
            let is_action = match self.graph.timeline(&input) {
                Timeline::Untimed => {
                    return Fingerprint::of(&(
                        ledger.content(),
                        self.tables.get(&input).map(|table| table.schema().schema_id()),
                    ));
                }
                timeline => timeline != Timeline::Features,
            };
            // An event arrives at most a day before it happens.
            let (near, start) = (first - i32::from(is_action)..=day, self.project.file.timezone.start_of(first));
            let built = ledger.days.range(near.clone());
            let built = built.filter(|(_, entry)| !is_action || entry.event_days.range(first..=day).next().is_some());
            let edits =
                ledger.edits.range(..=day).filter(|(day, edit)| near.contains(day) || edit.latest_event >= Some(start));
            Fingerprint::of(&(
                built.map(|(day, entry)| (day, entry.token())).collect_vec(),
                edits.map(|(day, edit)| (day, edit.content)).collect_vec(),
            ))
        };
        Fingerprint::of(&node.inputs().into_iter().sorted().map(token).collect::<Vec<_>>())
    }

    fn input_days(&self, input: &Node, window: Window, last: Option<Day>) -> InputDays {
        let days = match input.action() {
            Some(action) if self.source(&action.source).is_dated() => {
                let known = self.source_days(&action.source).into_iter();
                known
                    .flat_map(|known| known.start().through(last.map_or(*known.end(), |last| last.max(*known.end()))))
                    .collect()
            }
            // Days on which the source had other events count too, so that a rare event's windows keep moving.
            Some(action) => self
                .graph
                .actions_of(&action.source)
                .flat_map(|(node, _)| self.ledgers[&node.name].days.keys())
                .chain(self.statuses[&input.name].keys().flatten())
                .copied()
                .collect(),
            None => self.statuses[&input.name].keys().flatten().copied().collect(),
        };
        InputDays { name: input.name.clone(), window, days, unbuilt: Default::default(), runs: Vec::new() }
    }

    fn find_unbuilt(&self, input: &mut InputDays, end: Option<Day>) {
        let (node, statuses) = (&self.graph.nodes[&input.name], &self.statuses[&input.name]);
        let known = statuses.values().filter(|status| !matches!(status.state, DayState::Built | DayState::Frozen));
        input.unbuilt.extend(known.map(|status| (status.day, status.state)));
        // A dated source has every day from its first on. So has a feature set, past the last that it has.
        let (first, listing) = match node.action().map(|action| &action.source) {
            Some(source) if self.source(source).is_dated() => (input.days.first().copied(), self.listings.get(source)),
            Some(_) => (None, None),
            None => (input.days.last().copied().filter(|_| self.is_dated(node)), None),
        };
        for day in first.zip(end).into_iter().flat_map(|(first, end)| first.through(end)) {
            if listing.and_then(|listing| listing.open_from).is_some_and(|open| day >= open) {
                // A stream that lags has landed only a part of the day.
                input.unbuilt.insert(Some(day), DayState::Waiting);
            } else if !statuses.contains_key(&Some(day)) && !listing.is_some_and(|listing| listing.is_quiet(day)) {
                input.unbuilt.insert(Some(day), DayState::Missing);
            }
        }
        let days = input.unbuilt.iter().filter_map(|(&day, &state)| Some((day?, day?, state)));
        let runs = days.coalesce(|a, b| if a.1 + 1 == b.0 && a.2 == b.2 { Ok((a.0, b.1, a.2)) } else { Err((a, b)) });
        input.runs = runs.map(|(first, last, _)| (first, last)).collect();
    }

    /// Whether the table is built from any dated source.
    fn is_dated(&self, node: &Node) -> bool {
        let inputs = node.inputs();
        let mut inputs = inputs.iter().filter_map(|(input, _)| self.graph.nodes.get(input));
        node.action().is_some_and(|action| self.source(&action.source).is_dated())
            || inputs.any(|input| self.is_dated(input))
    }
}
