//! Which days of an action table are stale.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use icebrew_actions::{ActionDefinition, RawFile, SourceSpec};
use icebrew_core::{Fingerprint, Slot};
use icebrew_table::TableName;

use super::{Amounts, Entry, Permits, World, frozen_status};
use crate::graph::Node;
use crate::{DayState, DayStatus, Result};

/// Stands for the content of one arrival day.
pub(crate) fn dated_token(source: &SourceSpec, files: &[RawFile]) -> Fingerprint {
    Fingerprint::of(&(source.max_lateness, undated_token(files)))
}

/// Stands for the content of some files.
pub(crate) fn undated_token<'a>(files: impl IntoIterator<Item = &'a RawFile>) -> Fingerprint {
    Fingerprint::of(&files.into_iter().map(RawFile::identity).collect::<Vec<_>>())
}

const UNSETTLED: &str = "an earlier arrival day changed, which may hold its duplicates";

impl World<'_> {
    pub(crate) fn raw_files(&self, source: &str, day: Option<Slot>) -> &[RawFile] {
        self.listings[source].files.get(&day).map_or(&[], Vec::as_slice)
    }

    /// What a dated day's files must still amount to, later on. A file may shrink, as a repaired one does,
    /// but one that is emptied is lost.
    pub(crate) fn amounts(&self, source: &str, day: Slot) -> Amounts {
        let amount = |file: &RawFile| (file.name.clone(), file.table_rows().unwrap_or(file.size.min(1)));
        self.raw_files(source, Some(day)).iter().map(amount).collect()
    }

    /// The first and last day of a dated source: of its ready files, and of all that was built from it.
    pub(crate) fn source_days(&self, source: &str) -> Option<RangeInclusive<Slot>> {
        let listing = &self.listings[source];
        let found = listing.files.iter().filter(|(_, files)| !files.is_empty()).filter_map(|(&day, _)| day);
        let is_ready = |day: &Slot| !listing.waiting.contains(&Some(*day));
        // Only the ends of each, since this is asked once for each of the source's actions.
        let ends = |days: &mut dyn DoubleEndedIterator<Item = Slot>| [days.next(), days.rev().find(is_ready)];
        let built = self.graph.actions_of(source).map(|(node, _)| self.ledgers[&node.name].days.keys().copied());
        let known = built.flat_map(|mut days| ends(&mut days)).chain(ends(&mut { found }));
        let known: BTreeSet<_> = known.flatten().collect();
        let mut last = known.iter().copied().rfind(is_ready).or(known.first().copied())?;
        let skipped: BTreeSet<_> = self.source(source).skipped().collect();
        while skipped.contains(&(last + 1)) && last < last + 1 {
            last = last + 1;
        }
        Some(*known.first()?..=last)
    }

    /// The raw files of a built day that are gone or have shrunk.
    pub(crate) async fn lost_files(
        &self,
        table: &TableName,
        source: &str,
        day: Slot,
        entry: &Entry,
    ) -> Result<Vec<String>> {
        let (Some(origin), Some(table), now) = (&entry.origin, self.tables.get(table), self.amounts(source, day))
        else {
            return Ok(Vec::new());
        };
        origin.lost(table, |name| now.get(name).copied()).await
    }

    pub(super) async fn action_days(
        &self,
        node: &Node,
        action: &ActionDefinition,
        permits: Permits,
    ) -> Result<Vec<DayStatus>> {
        let (source, listing, ledger) =
            (self.source(&action.source), &self.listings[&action.source], &self.ledgers[&node.name]);
        if listing.files.values().all(Vec::is_empty) && ledger.days.is_empty() {
            let problem = match (&source.path, &source.kafka) {
                (Some(path), _) => format!("no file matches `{path}`"),
                (_, Some(_)) => format!("land them with `icebrew stream {}`", action.source),
                _ => "its table is empty".to_owned(),
            };
            return Ok(vec![DayStatus::new(
                None,
                DayState::Missing,
                format!("source `{}` has no events: {problem}", action.source),
            )]);
        }
        if !source.is_dated() {
            return Ok(self.undated_days(node, action, permits));
        }
        let found = listing.files.iter().filter(|(_, files)| !files.is_empty()).filter_map(|(&day, _)| day);
        let definition = node.definition.fingerprint();
        let mut days = Vec::new();
        for day in found.chain(ledger.days.keys().copied()).collect::<BTreeSet<_>>() {
            let (files, entry) = (self.raw_files(&action.source, Some(day)), ledger.days.get(&day));
            if entry.is_some_and(|entry| entry.dropped) {
                let is_restored = permits.restore && !files.is_empty();
                days.push(if is_restored {
                    DayStatus::new(day, DayState::Stale, "--rebuild")
                } else {
                    DayStatus::dropped(day)
                });
                continue;
            }
            let Some(reason) = entry.map_or(Some("not built yet"), |entry| {
                why_stale(entry, definition, dated_token(source, files), permits, "its raw files changed")
            }) else {
                let unsettled = ledger.is_unsettled(day, action.duplicate_reach());
                days.push(if unsettled {
                    DayStatus::new(day, DayState::Stale, UNSETTLED)
                } else {
                    DayStatus::built(day)
                });
                continue;
            };
            let lost = match entry.filter(|_| !permits.allow_loss) {
                // Most frozen days have expired whole, and need no list to tell.
                Some(entry) if files.is_empty() && entry.input != dated_token(source, &[]) => Some(Vec::new()),
                Some(entry) => {
                    Some(self.lost_files(&node.name, &action.source, day, entry).await?).filter(|lost| !lost.is_empty())
                }
                None => None,
            };
            days.push(match lost {
                Some(lost) => frozen_status(day, &lost),
                None if listing.waiting.contains(&Some(day)) => waiting(source, Some(day)),
                None => DayStatus::new(day, DayState::Stale, reason),
            });
        }
        Ok(days)
    }

    /// Whether a stale day needs its raw files read, and not only settling again.
    pub(crate) fn needs_parsing(status: &DayStatus) -> bool {
        status.state == DayState::Stale && status.reason.as_deref() != Some(UNSETTLED)
    }

    /// Any file of an undated source may hold any day, so only parsing tells which days are stale.
    fn undated_days(&self, node: &Node, action: &ActionDefinition, permits: Permits) -> Vec<DayStatus> {
        let ledger = &self.ledgers[&node.name];
        let reason = match ledger.whole_source {
            None if ledger.days.is_empty() => Some("not built yet"),
            None => Some("some of its days are not built"),
            _ if ledger.definition.as_ref() != Some(&node.definition) => Some("its definition changed"),
            Some(token) if token != undated_token(self.raw_files(&action.source, None)) => {
                Some("the source's files changed")
            }
            _ if permits.rebuild => Some("--rebuild"),
            _ => (permits.allow_loss && !ledger.frozen.is_empty()).then_some("--allow-loss"),
        };
        let whole = reason.map(|reason| match self.listings[&action.source].waiting.contains(&None) {
            true => waiting(self.source(&action.source), None),
            false => DayStatus::new(None, DayState::Stale, reason),
        });
        let day = |&day: &Slot| match ledger.frozen.get(&day) {
            _ if ledger.days[&day].dropped => DayStatus::dropped(day),
            Some(lost) => frozen_status(day, lost),
            None => DayStatus::built(day),
        };
        whole.into_iter().chain(ledger.days.keys().map(day)).collect()
    }
}

pub(super) fn why_stale(
    entry: &Entry,
    definition: Fingerprint,
    input: Fingerprint,
    permits: Permits,
    changed: &'static str,
) -> Option<&'static str> {
    if entry.definition != definition {
        Some("its definition changed")
    } else if entry.input != input {
        Some(changed)
    } else {
        permits.rebuild.then_some("--rebuild")
    }
}

fn waiting(source: &SourceSpec, day: Option<Slot>) -> DayStatus {
    DayStatus::new(day, DayState::Waiting, format!("there is no `{}` yet", source.ready.as_deref().unwrap_or_default()))
}
