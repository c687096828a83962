//! Which days of which tables a run is about.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_core::{Day, Every, Slot, Zone};
use icebrew_table::TableName;

use super::RunOptions;
use crate::graph::{Graph, Node};
use crate::state::{Difference, Permits, Statuses, World};
use crate::{DayState, DayStatus, ProjectError, Result};

/// A longer range is a typing error, and listing its days would take long.
pub(crate) const MAX_DAYS: i32 = 36_525;

/// A range of days, both ends included. An open end is as far as the data goes.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
pub struct Days {
    pub from: Option<Day>,
    pub to: Option<Day>,
}

impl Days {
    pub fn only(day: Day) -> Self {
        Self { from: Some(day), to: Some(day) }
    }

    pub fn contains(self, day: Day) -> bool {
        self.from.is_none_or(|from| from <= day) && self.to.is_none_or(|to| day <= to)
    }

    pub(crate) fn check(self) -> Result<()> {
        let today = Zone::UTC.today();
        match (self.from, self.to) {
            (Some(from), Some(to)) if from > to => Err(format!("--from {from} is after --to {to}")),
            _ => match self
                .from
                .into_iter()
                .chain(self.to)
                .find(|day| !(today - MAX_DAYS..=today + MAX_DAYS).contains(day))
            {
                Some(day) => Err(format!("{day} is over 100 years from today")),
                None => Ok(()),
            },
        }
        .map_err(ProjectError::InvalidRequest)
    }

    /// The days that were asked for by name, given the first and last that the data has.
    pub(crate) fn named(self, first: Day, last: Day) -> impl Iterator<Item = Day> {
        let range = match (self.from, self.to) {
            (None, None) => None,
            (Some(from), to) => Some(from.through(to.unwrap_or(last.max(from)))),
            (None, Some(to)) => Some(first.min(to).through(to)),
        };
        range.into_iter().flatten()
    }

    fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.zip(other.to).map(|(a, b)| a.max(b)) }
    }
}

/// A day that was asked for by name, or those of its parts that have ended.
pub(crate) fn due_slots(day: Day, every: Every, zone: Zone) -> impl Iterator<Item = Slot> {
    let present = zone.current(every);
    every.first_in(day).through(day.into()).filter(move |&slot| every.is_daily() || slot < present && !zone.skips(slot))
}

pub(super) struct Scope {
    targets: BTreeSet<TableName>,
    requested: Days,
    permits: Permits,
    /// The targets, and all upstream of them.
    days: BTreeMap<TableName, Days>,
    /// Targets that are rebuilt under a changed definition.
    redefined: BTreeSet<TableName>,
}

impl Scope {
    pub(super) fn new(graph: &Graph, options: &RunOptions) -> Result<Self> {
        options.days.check()?;
        let targets = graph.select(&options.targets)?;
        let days = targets.iter().map(|target| (target.clone(), options.days)).collect();
        let permits = Permits {
            rebuild: options.rebuild,
            allow_loss: options.allow_loss,
            restore: options.rebuild && options.days.from.is_some(),
            copy_again: options.rebuild || !options.targets.is_empty(),
        };
        let mut scope = Self { targets, requested: options.days, permits, days, redefined: BTreeSet::new() };
        scope.add_upstream(graph);
        Ok(scope)
    }

    fn add_upstream(&mut self, graph: &Graph) {
        for node in graph.nodes.values().rev() {
            let Some(&days) = self.days.get(&node.name) else { continue };
            for (input, window) in node.inputs() {
                let Some(input) = graph.nodes.get(&input) else { continue };
                // An event arrives at most a day before it happens.
                let early = i32::from(input.action().is_some());
                let needed = Days {
                    from: days.from.map(|from| window.first(node.every().first_in(from)).day() - early),
                    to: days.to,
                };
                self.days.entry(input.name.clone()).and_modify(|days| *days = days.joined(needed)).or_insert(needed);
            }
        }
        // A database can only be copied as it is today, whichever days were asked for.
        for (_, days) in self.days.iter_mut().filter(|(name, _)| graph.nodes[*name].copy().is_some()) {
            *days = Days::default();
        }
    }

    /// Refuses a changed definition, unless its table is to be rebuilt. Then all of its days are.
    pub(super) fn accept_definitions(&mut self, world: &World) -> Result<()> {
        let mut refusals = Vec::new();
        for node in world.graph.nodes.values().filter(|node| self.days.contains_key(&node.name)) {
            match world.difference(node) {
                Difference::Refused(_) if self.permits(&node.name).rebuild => {
                    self.redefined.insert(node.name.clone());
                }
                Difference::Refused(difference) => refusals.push((&node.name, difference)),
                Difference::None | Difference::AddedColumns => {}
            }
        }
        if !refusals.is_empty() {
            let (names, differences): (Vec<_>, Vec<_>) =
                refusals.into_iter().map(|(name, text)| (name.to_string(), text)).unzip();
            return Err(ProjectError::DefinitionChanged(format!(
                "{}\nGive the change a new version, or replace what is built: icebrew run --rebuild {}",
                differences.join("\n"),
                names.join(" ")
            )));
        }
        self.days.extend(self.redefined.iter().map(|name| (name.clone(), Days::default())));
        self.add_upstream(world.graph);
        Ok(())
    }

    pub(super) fn includes(&self, table: &TableName) -> bool {
        self.days.contains_key(table)
    }

    pub(super) fn covers(&self, table: &TableName, day: Option<Slot>) -> bool {
        self.days.get(table).is_some_and(|days| day.is_none_or(|day| days.contains(day.day())))
    }

    /// Whether the day is a target's, and not merely needed by one.
    pub(super) fn is_asked(&self, table: &TableName, day: Option<Slot>) -> bool {
        self.targets.contains(table) && day.is_none_or(|day| self.requested.contains(day.day()))
    }

    pub(super) fn permits(&self, table: &TableName) -> Permits {
        if self.targets.contains(table) { self.permits } else { Permits::default() }
    }

    pub(super) fn names_its_start(&self) -> bool {
        self.requested.from.is_some()
    }

    pub(super) fn last_requested(&self) -> Option<Day> {
        self.requested.to.or(self.requested.from)
    }

    /// The days of a dated action that were asked for by name, and have no files that are ready.
    pub(super) fn absent_days(&self, world: &World, node: &Node, statuses: &Statuses) -> Vec<DayStatus> {
        if self.last_requested().is_none() {
            return Vec::new();
        }
        let is_dated = |source: &&String| world.source(source).is_dated();
        let Some(name) = node.action().map(|action| &action.source).filter(is_dated) else { return Vec::new() };
        let Some(known) = world.source_days(name) else { return Vec::new() };
        // A source that began after others is empty until then. Before every source, a day is a mistake.
        let starts = world.listings.keys().filter(is_dated).filter_map(|source| world.source_days(source));
        let not_begun = node.every().first_in(starts.map(|known| *known.start()).min().unwrap_or(*known.start()).day())
            ..*known.start();
        let absent = |day: Slot| match statuses.get(&Some(day)) {
            Some(status) if status.state == DayState::Waiting => {
                Some(DayStatus { state: DayState::Missing, ..status.clone() })
            }
            None if !not_begun.contains(&day) && !world.listings[name].is_quiet(day) => {
                let reason = match world.source(name).kafka {
                    Some(_) => format!("`icebrew stream {name}` has not come that far"),
                    None => format!("source `{name}` has no files for it; if it had no events, add it to `skip_days`"),
                };
                Some(DayStatus::new(day, DayState::Missing, reason))
            }
            _ => None,
        };
        // A set that is built several times a day needs nothing of a daily input's today.
        let (is_target, present) =
            (self.targets.contains(&node.name), world.project.file.timezone.current(node.every()));
        self.requested
            .named(known.start().day(), known.end().day())
            .flat_map(|day| due_slots(day, node.every(), world.project.file.timezone))
            .filter(|&day| is_target || day < present)
            .filter_map(absent)
            .collect()
    }
}
