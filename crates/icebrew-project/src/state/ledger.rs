//! The record of what each day of a table was built from.
//!
//! It is a JSON file that the snapshot's summary points to, so it commits with the rows and follows a rollback.
//! Inline, it would be repeated in every snapshot of the metadata file.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Every, Fingerprint, Slot};
use icebrew_features::{DAY, TIMESTAMP};
use icebrew_metadata::RECORDS_FOLDER;
use icebrew_table::{Change, ContentToken, FileEntry, Partitions, StoredFile, Table, TableName};
use serde::{Deserialize, Serialize};

use super::record::{encode_record, read_record};
use super::{Definition, Edit, Origin};
use crate::Result;
use crate::graph::FEATURES;

const PROPERTY: &str = "ledger";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    pub(crate) definition: Option<Definition>,
    pub(crate) days: BTreeMap<Slot, Entry>,
    /// For an undated source: the token of all its files, when each of their days was dealt with.
    pub(crate) whole_source: Option<Fingerprint>,
    /// For an undated source: the days then found to be frozen, with the files that they lost.
    pub(crate) frozen: BTreeMap<Slot, Vec<String>>,
    pub(crate) event_types: BTreeSet<String>,
    /// The days whose rows were written by other means than a run.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) edits: BTreeMap<Slot, Edit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub(crate) definition: Fingerprint,
    /// The token of the raw files, or of a feature set's input days.
    pub(crate) input: Fingerprint,
    pub(crate) rows: u64,
    /// The token of the day's files, less that of its [`Edit`].
    pub(crate) content: ContentToken,
    /// The token of the earlier arrival days that the rows were de-duplicated against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// Of the duplicates too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) event_days: BTreeSet<Day>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rejected: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) nulls: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) shadowed: Vec<StoredFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) outranked: Vec<StoredFile>,
    /// How many erasures have taken rows from it since it was built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) erasures: Option<u64>,
    /// Retention deleted its rows. The entry stays, so that neither it nor what was built from it is built again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) dropped: bool,
    /// How often it was built again after that. Later days that were settled meanwhile never met its rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) restores: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) copied: Option<Copied>,
}

/// When and how a database was read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copied {
    pub(crate) on: Day,
    /// By the server's clock, in seconds after the epoch.
    pub(crate) at: i64,
    /// The query and its columns.
    pub(crate) of: Fingerprint,
}

impl Entry {
    /// Equal tokens mean equal rows.
    pub(crate) fn token(&self) -> [u64; 4] {
        [
            self.definition.short(),
            self.input.short(),
            self.earlier.unwrap_or_default().short(),
            self.erasures.unwrap_or(0),
        ]
    }

    /// Leaves only what tokens are made of.
    pub(crate) fn drop_rows(&mut self) {
        let Self { definition, input, earlier, event_days, erasures, restores, copied, .. } = std::mem::take(self);
        *self = Self {
            definition,
            input,
            earlier,
            event_days,
            erasures,
            restores,
            copied,
            dropped: true,
            ..Self::default()
        };
    }
}

impl Ledger {
    pub(crate) fn folder(table: &Table) -> String {
        format!("{}/{RECORDS_FOLDER}", table.metadata().location())
    }

    pub(crate) async fn of(table: Option<&Table>) -> Result<Self> {
        let Some(table) = table else { return Ok(Self::default()) };
        let mut ledger = Self::stored(table).await?;
        if table.carried_value(PROPERTY).is_none() || table.has_moved_since_carrying() {
            ledger.edits = Edit::find(table, &ledger).await?;
        }
        Ok(ledger)
    }

    /// Without the manual writes since it was committed.
    pub(crate) async fn stored(table: &Table) -> Result<Self> {
        if let Some(name) = table.carried_value(PROPERTY) {
            Self::named(table, name).await
        } else {
            Ok(Self::default())
        }
    }

    /// Those that retention has left, and those written by hand.
    pub(crate) fn days_with_rows(&self) -> BTreeSet<Slot> {
        let kept = self.days.iter().filter(|(_, entry)| !entry.dropped).map(|(day, _)| day);
        kept.chain(self.edits.keys()).copied().collect()
    }

    pub(crate) fn every(&self) -> Every {
        self.definition.as_ref().map(Definition::every).unwrap_or_default()
    }

    /// The columns of `table` that give a row's day, and the end of a shorter slot.
    pub(crate) fn slot_columns(table: &TableName) -> (&'static str, &'static str) {
        if table.namespace.ends_with(FEATURES) { (DAY, TIMESTAMP) } else { (ARRIVAL_DAY, ARRIVED_BY) }
    }

    pub(crate) fn partitions(&self, table: &TableName, slots: impl IntoIterator<Item = Slot>) -> Partitions {
        let ((day, end), zone) = (Self::slot_columns(table), self.definition.as_ref().map(Definition::zone));
        Partitions::slots(if self.every().is_daily() { day } else { end }, zone.unwrap_or_default(), slots)
    }

    /// The slot of one of the table's files.
    pub(crate) fn slot_of(&self, file: &FileEntry) -> Option<Slot> {
        let (every, built) = (self.every(), self.definition.as_ref());
        file.slot(every, built.filter(|_| !every.is_daily()).map(Definition::zone).unwrap_or_default())
    }

    /// The rows that lost to others, and are kept beside the table.
    pub(crate) fn duplicates(&self) -> impl Iterator<Item = &StoredFile> {
        self.days.values().flat_map(|entry| entry.shadowed.iter().chain(&entry.outranked))
    }

    async fn named(table: &Table, name: &str) -> Result<Self> {
        read_record(table.storage(), &format!("{}/{name}", Self::folder(table))).await
    }

    /// The token of all the table's rows.
    pub(crate) fn content(&self) -> ContentToken {
        self.days.values().map(|entry| entry.content).chain(self.edits.values().map(|edit| edit.content)).sum()
    }

    /// The ledgers of the table's snapshots, and the lists and files of duplicates that they name.
    pub(crate) async fn files_in_use(table: &Table) -> Result<BTreeSet<String>> {
        let mut files = BTreeSet::new();
        for name in table.carried_values(PROPERTY).collect::<BTreeSet<_>>() {
            files.insert(format!("{}/{name}", Self::folder(table)));
            let ledger = Self::named(table, name).await?;
            files.extend(ledger.days.values().filter_map(|entry| entry.origin.as_ref()?.file(table)));
            files.extend(ledger.duplicates().map(|file| file.location.clone()));
        }
        Ok(files)
    }

    /// Commits `change` and this ledger together. It conflicts with any other commit of a ledger.
    pub(crate) async fn commit(&self, table: &Table, change: Change) -> Result<Table> {
        let name = format!("ledger-{}.json", uuid::Uuid::now_v7());
        let location = format!("{}/{name}", Self::folder(table));
        table.storage().stage(&location, encode_record(&location, self)?).await?;
        Ok(table.commit(&change.carrying(PROPERTY, name).with_companions([location])).await?)
    }

    /// The arrival days before `day` that may hold duplicates of its events.
    pub(crate) fn rivals<'a>(
        &'a self,
        day: Slot,
        event_days: &'a BTreeSet<Day>,
        reach: Option<i32>,
    ) -> impl Iterator<Item = (Slot, &'a Entry)> {
        // An event arrives at most a day before it happens.
        let span = event_days
            .first()
            .zip(reach)
            .map(|(&first, reach)| (day.every().first_in(first - reach - 1).min(day)..day, reach));
        span.into_iter().flat_map(move |(days, reach)| {
            let is_near = move |other: &Day| event_days.range(*other - reach..=*other + reach).next().is_some();
            self.days
                .range(days)
                .filter(move |(_, entry)| entry.event_days.iter().any(is_near))
                .map(|(&day, entry)| (day, entry))
        })
    }

    /// What [`Entry::earlier`] must be for a day to be settled.
    pub(crate) fn earlier_token(
        &self,
        day: Slot,
        event_days: &BTreeSet<Day>,
        reach: Option<i32>,
    ) -> Option<Fingerprint> {
        let numbers = |(day, entry): (Slot, &Entry)| {
            [day.number() as u64, entry.definition.short(), entry.input.short(), entry.restores.unwrap_or(0)]
        };
        let mut rivals = self.rivals(day, event_days, reach).flat_map(numbers).peekable();
        rivals.peek().is_some().then(|| Fingerprint::of_numbers(rivals))
    }

    pub(crate) fn is_unsettled(&self, day: Slot, reach: Option<i32>) -> bool {
        self.days
            .get(&day)
            .is_some_and(|entry| !entry.dropped && entry.earlier != self.earlier_token(day, &entry.event_days, reach))
    }
}
