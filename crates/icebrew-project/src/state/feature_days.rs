//! Which days of a feature set are stale, and which are blocked by their inputs.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_core::{Day, Every, Fingerprint, Slot};
use icebrew_features::{Timeline, Window};
use icebrew_table::TableName;
use itertools::Itertools;

use super::action_days::why_stale;
use super::{Entry, Permits, World};
use crate::graph::Node;
use crate::run::MAX_DAYS;
use crate::{DayState, DayStatus};

/// The days of one input.
struct InputDays<'a> {
    node: &'a Node,
    every: Every,
    window: Window,
    /// All days that it should have, built or not.
    days: BTreeSet<Slot>,
    /// Those that are not built, with their state. `None` stands for every day.
    unbuilt: BTreeMap<Option<Slot>, DayState>,
    /// The first and last day of each run of those. Naming the run gives all days over one gap the same reason.
    runs: Vec<(Slot, Slot)>,
    /// Those that retention has dropped.
    dropped: BTreeSet<Slot>,
}

impl InputDays<'_> {
    fn run_around(&self, day: Slot) -> String {
        let (first, last) = self.runs[self.runs.partition_point(|&(_, last)| last < day)];
        if first == last { first.to_string() } else { format!("{first} to {last}") }
    }

    /// Those that are not built, of the ones that `slot` reads.
    fn unbuilt_for(&self, slot: Slot) -> impl Iterator<Item = (&Self, Option<Slot>, DayState)> + Clone {
        let (first, last) = self.window.over(self.every, slot).into_inner();
        let covered = self.unbuilt.get_key_value(&None).into_iter().chain(self.unbuilt.range(Some(first)..=Some(last)));
        covered.map(move |(&day, &state)| (self, day, state))
    }

    fn has_dropped_for(&self, slot: Slot) -> bool {
        let (first, last) = self.window.over(self.every, slot).into_inner();
        match self.node.copy() {
            Some(_) => self.days.range(..=last).next_back().is_some_and(|copy| self.dropped.contains(copy)),
            None => self.dropped.range(with_early_arrivals(self.node, first)..=last).next().is_some(),
        }
    }
}

/// An event arrives at most a day before it happens.
fn with_early_arrivals(input: &Node, first: Slot) -> Slot {
    if input.action().is_some() { first.every().first_in(first.day() - 1) } else { first }
}

impl World<'_> {
    pub(super) fn feature_days(
        &self,
        node: &Node,
        permits: Permits,
        last: Option<Day>,
        inputs_are_final: bool,
    ) -> Vec<DayStatus> {
        let (ledger, present) = (&self.ledgers[&node.name], self.project.file.timezone.current(node.every()));
        let timed =
            node.inputs().into_iter().filter_map(|(input, window)| Some((self.graph.nodes.get(&input)?, window)));
        let mut inputs: Vec<_> = timed.map(|(input, window)| self.input_days(input, window, last)).collect();
        let days = self.own_days(node, &inputs, last);
        inputs.iter_mut().for_each(|input| self.find_unbuilt(input, days.last().copied()));
        let (definition, whole_from) = (node.definition.fingerprint(), self.whole_from(node));
        let status = |day: Slot| {
            let entry = ledger.days.get(&day);
            if day >= present {
                return DayStatus::new(day, DayState::Waiting, "it has not ended");
            } else if entry.is_some_and(|entry| entry.dropped) && !permits.restore {
                return DayStatus::dropped(day);
            }
            let entry = entry.filter(|entry| !entry.dropped);
            let reason = || {
                let why = |entry: &Entry| {
                    why_stale(entry, definition, self.feature_token(node, day), permits, "its inputs changed")
                };
                entry.map_or(Some("not built yet"), why)
            };
            let lacks_rows = day.minutes().start < whole_from || inputs.iter().any(|input| input.has_dropped_for(day));
            if lacks_rows && !permits.allow_loss {
                let state = if entry.is_some() { DayState::Frozen } else { DayState::Dropped };
                let why = "retention has dropped days that it reads; --allow-loss builds it from what is left";
                return reason().map_or(DayStatus::built(day), |_| DayStatus::new(day, state, why));
            }
            let mut unbuilt = inputs.iter().flat_map(|input| input.unbuilt_for(day));
            if let Some((input, input_day, state)) =
                unbuilt.clone().find(|(.., state)| inputs_are_final || *state != DayState::Stale)
            {
                // Waiting for the day itself is normal. Waiting for an earlier one holds up all that follow.
                let is_due = state == DayState::Waiting
                    && input_day.is_none_or(|own| own.minutes().start >= day.minutes().start);
                let what = input_day.iter().map(|&day| format!("{} of ", input.run_around(day))).join("");
                let own = if is_due { state } else { DayState::Blocked };
                return DayStatus::new(day, own, format!("{what}`{}` is {state}", input.node.name));
            }
            let reason = reason().or(unbuilt.next().map(|_| "its inputs are stale"));
            reason.map_or(DayStatus::built(day), |reason| DayStatus::new(day, DayState::Stale, reason))
        };
        let whole = inputs.iter().find_map(|input| Some((input, *input.unbuilt.get(&None)?))).map(|(input, state)| {
            let is_passing = state == DayState::Waiting || state == DayState::Stale && !inputs_are_final;
            DayStatus::new(
                None,
                if is_passing { state } else { DayState::Blocked },
                format!("`{}` is {state}", input.node.name),
            )
        });
        whole.into_iter().chain(days.into_iter().map(status)).collect()
    }

    /// The days that the set should have: those of its inputs that are built at least as often.
    fn own_days(&self, node: &Node, inputs: &[InputDays], last: Option<Day>) -> BTreeSet<Slot> {
        let (every, zone) = (node.every(), self.project.file.timezone);
        let pacing = inputs.iter().filter(|input| input.every <= every && input.node.copy().is_none()).collect_vec();
        let known = pacing.iter().flat_map(|input| &input.days).chain(self.ledgers[&node.name].days.keys());
        let mut days: BTreeSet<_> =
            known.map(|&slot| every.first_in(slot)).filter(|&slot| every.is_daily() || !zone.skips(slot)).collect();
        if pacing.is_empty() {
            // A written set has no ledger, so all of its days are edits. A copy lasts until the next.
            let written =
                node.inputs().into_iter().filter(|(input, _)| self.graph.timeline(input) == Timeline::Features);
            let written = written.flat_map(|(input, _)| self.ledgers[&input].edits.keys().map(|slot| slot.day()));
            let today = zone.today();
            let copied = inputs.iter().filter_map(|input| input.days.first()).flat_map(|first| [first.day(), today]);
            let (first, end) =
                written.chain(copied).minmax().into_option().unwrap_or([last.unwrap_or(today - 1); 2].into());
            days.extend(
                first.max(today - MAX_DAYS).through(end.min(today).max(last.unwrap_or(Day::MIN))).map(Slot::from),
            );
        }
        days
    }

    /// The minute from which a day's windows over written sets reach nothing that retention has dropped.
    fn whole_from(&self, node: &Node) -> i64 {
        let from = |(input, window): (TableName, Window)| {
            let table = self.tables.get(&input).filter(|_| self.graph.timeline(&input) == Timeline::Features)?;
            Some(Slot::from(table.dropped_before().ok()??).minutes().start + window.minutes() - node.every().minutes())
        };
        node.inputs().into_iter().filter_map(from).max().unwrap_or(i64::MIN)
    }

    /// Stands for all input rows that `day` can see.
    pub(crate) fn feature_token(&self, node: &Node, day: Slot) -> Fingerprint {
        let token = |(input, window): (TableName, Window)| {
            let (ledger, built_by) = (&self.ledgers[&input], self.graph.nodes.get(&input));
            if built_by.is_none() && self.graph.timeline(&input) == Timeline::Untimed {
                return Fingerprint::of(&(
                    ledger.content(),
                    self.tables.get(&input).map(|table| table.schema().schema_id()),
                ));
            }
            let (every, first) = (ledger.every(), window.first(day));
            let near = match built_by {
                Some(input) if input.copy().is_some() => Window::All.over(every, day),
                Some(input) => {
                    let (first, last) = window.over(every, day).into_inner();
                    with_early_arrivals(input, first)..=last
                }
                // A part of a day sees a written row from the very instant of its timestamp.
                None => first.day().into()..=(day + i32::from(!day.every().is_daily())).day().into(),
            };
            let is_action = built_by.is_some_and(|input| input.action().is_some());
            let built = ledger.days.range(near.clone());
            let built = built
                .filter(|(_, entry)| !is_action || entry.event_days.range(first.day()..=day.day()).next().is_some());
            let built = built.flat_map(|(slot, entry)| entry.token().into_iter().chain([slot.number() as u64]));
            let start = self.project.file.timezone.start_of(first);
            let edits = ledger
                .edits
                .range(..=near.end())
                .filter(|(day, edit)| near.contains(day) || edit.latest_event >= Some(start));
            Fingerprint::of(&(
                Fingerprint::of_numbers(built),
                edits.map(|(day, edit)| (day, edit.content)).collect_vec(),
            ))
        };
        let inputs = node.inputs().into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
        Fingerprint::of(&inputs.map(token).collect_vec())
    }

    fn input_days<'a>(&self, input: &'a Node, window: Window, last: Option<Day>) -> InputDays<'a> {
        let statuses = &self.statuses[&input.name];
        let days = match input.action() {
            Some(action) if self.source(&action.source).is_dated() => {
                let known = self.source_days(&action.source).into_iter();
                let end = |known: Slot| last.map_or(known, |last| known.max(known.every().last_in(last)));
                known.flat_map(|known| known.start().through(end(*known.end()))).collect()
            }
            // Days on which the source had other events count too, so that a rare event's windows keep moving.
            Some(action) => {
                let built =
                    self.graph.actions_of(&action.source).flat_map(|(node, _)| self.ledgers[&node.name].days.keys());
                built.chain(statuses.keys().flatten()).copied().collect()
            }
            None => statuses.keys().flatten().chain(self.ledgers[&input.name].days.keys()).copied().collect(),
        };
        let dropped = statuses
            .values()
            .filter(|status| status.state == DayState::Dropped)
            .filter_map(|status| status.day)
            .collect();
        InputDays {
            node: input,
            every: input.every(),
            window,
            days,
            unbuilt: BTreeMap::new(),
            runs: Vec::new(),
            dropped,
        }
    }

    fn find_unbuilt(&self, input: &mut InputDays, end: Option<Slot>) {
        let (node, statuses) = (input.node, &self.statuses[&input.node.name]);
        let known = statuses
            .values()
            .filter(|status| !matches!(status.state, DayState::Built | DayState::Frozen | DayState::Dropped));
        // Until its first copy is made, it is unknown from which day on a database has rows.
        let is_unknown = node.copy().is_some() && self.ledgers[&node.name].days.is_empty();
        input.unbuilt.extend(known.map(|status| (status.day.filter(|_| !is_unknown), status.state)));

        // A dated source has every day from its first on. So has a feature set, past the last that it has.
        let (first, listing) = match node.action().map(|action| &action.source) {
            Some(source) if self.source(source).is_dated() => (input.days.first().copied(), self.listings.get(source)),
            Some(_) => (None, None),
            None => (input.days.last().copied().filter(|_| self.is_dated(node)), None),
        };
        for day in first.zip(end).into_iter().flat_map(|(first, end)| first.through(input.every.last_by(end))) {
            if listing.and_then(|listing| listing.open_from).is_some_and(|open| day >= open) {
                // A stream that lags has landed only a part of the day.
                input.unbuilt.insert(Some(day), DayState::Waiting);
            } else if !statuses.contains_key(&Some(day))
                && !listing.is_some_and(|listing| listing.is_quiet(day))
                && !self.project.file.timezone.skips(day)
            {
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
