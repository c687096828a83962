//! The record of what each day of a table was built from.
//!
//! It is a JSON file that the snapshot's summary points to, so it commits with the rows and follows a rollback.
//! Inline, it would be repeated in every snapshot of the metadata file.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_core::{Day, Fingerprint};
use icebrew_metadata::RECORDS_FOLDER;
use icebrew_table::{Change, ContentToken, StoredFile, Table};
use serde::{Deserialize, Serialize};

use super::record::{encode_record, read_record};
use super::{Definition, Edit, Origin};
use crate::Result;

const PROPERTY: &str = "ledger";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    pub(crate) definition: Option<Definition>,
    pub(crate) days: BTreeMap<Day, Entry>,
    /// For an undated source: the token of all its files, when each of their days was dealt with.
    pub(crate) whole_source: Option<Fingerprint>,
    /// For an undated source: the days then found to be frozen, with the files that they lost.
    pub(crate) frozen: BTreeMap<Day, Vec<String>>,
    pub(crate) event_types: BTreeSet<String>,
    /// The days whose rows were written by other means than a run.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) edits: BTreeMap<Day, Edit>,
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
}

impl Entry {
    /// Equal tokens mean equal rows.
    pub(crate) fn token(&self) -> (Fingerprint, Fingerprint, Option<Fingerprint>) {
        (self.definition, self.input, self.earlier)
    }
}

impl Ledger {
    pub(crate) fn folder(table: &Table) -> String {
        format!("{}/{RECORDS_FOLDER}", table.metadata().location())
    }

    pub(crate) async fn of(table: Option<&Table>) -> Result<Self> {
        let Some(table) = table else { return Ok(Self::default()) };
        let name = table.carried_value(PROPERTY);
        let mut ledger = if let Some(name) = name { Self::named(table, name).await? } else { Self::default() };
        if name.is_none() || table.has_moved_since_carrying() {
            ledger.edits = Edit::find(table, &ledger.days).await?;
        }
        Ok(ledger)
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
            let entries = Self::named(table, name).await?.days;
            files.extend(entries.values().filter_map(|entry| entry.origin.as_ref()?.file(table)));
            let entries = entries.into_values();
            files.extend(
                entries.flat_map(|entry| [entry.shadowed, entry.outranked]).flatten().map(|file| file.location),
            );
        }
        Ok(files)
    }

    /// Commits `change` and this ledger together. It conflicts with any other commit of a ledger.
    pub(crate) async fn commit(&self, table: &Table, change: Change) -> Result<Table> {
        let name = format!("ledger-{}.json", uuid::Uuid::now_v7());
        let location = format!("{}/{name}", Self::folder(table));
        table.storage().create(&location, encode_record(&location, self)?).await?;
        Ok(table.commit(&change.carrying(PROPERTY, name).with_companions([location])).await?)
    }

    /// The arrival days before `day` that may hold duplicates of its events.
    pub(crate) fn rivals<'a>(
        &'a self,
        day: Day,
        event_days: &'a BTreeSet<Day>,
        reach: Option<i32>,
    ) -> impl Iterator<Item = (Day, &'a Entry)> {
        // An event arrives at most a day before it happens.
        let span = event_days.first().zip(reach).map(|(&first, reach)| ((first - reach - 1).min(day)..day, reach));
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
        day: Day,
        event_days: &BTreeSet<Day>,
        reach: Option<i32>,
    ) -> Option<Fingerprint> {
        let rivals: Vec<_> =
            self.rivals(day, event_days, reach).map(|(day, entry)| (day, entry.definition, entry.input)).collect();
        (!rivals.is_empty()).then(|| Fingerprint::of(&rivals))
    }

    pub(crate) fn is_unsettled(&self, day: Day, reach: Option<i32>) -> bool {
        self.days.get(&day).is_some_and(|entry| entry.earlier != self.earlier_token(day, &entry.event_days, reach))
    }
}
