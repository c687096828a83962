//! A source's days: where every line went.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use icebrew_actions::{ActionCounts, LineCounts};
use icebrew_core::{Fingerprint, Slot};
use icebrew_table::{Table, TableName};
use serde::Serialize;

use super::Overview;
use crate::graph::{ACTIONS, REJECTS};
use crate::state::{Ledger, LineRecord, World};
use crate::{Project, Result};

const TOP_REASONS: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct SourceInfo {
    pub name: String,
    /// Its pattern of files, its topic or its table.
    pub place: String,
    pub actions: Vec<TableName>,
    /// The arrival days that have raw files or were built. An undated source has one entry, with no day.
    pub days: Vec<Option<Slot>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceDay {
    pub day: Option<Slot>,
    #[serde(flatten)]
    pub lines: LineCounts,
    pub actions: Vec<ActionLines>,
    /// How often each type was seen that no action names.
    pub unknown_types: BTreeMap<String, u64>,
}

/// `rows` = `filtered` + `rejected` + `erased` + `duplicates` + `written`. The last two are unknown until the rows are published.
#[derive(Clone, Debug, Serialize)]
pub struct ActionLines {
    pub table: TableName,
    #[serde(flatten)]
    pub counts: ActionCounts,
    pub duplicates: Option<u64>,
    pub written: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RejectReason {
    /// `None` for malformed lines.
    pub action: Option<String>,
    pub count: i64,
    /// One of the reasons that differ only in values and positions.
    pub reason: String,
}

/// The definition, raw files and row count of each day, and under `None` of an undated source whole.
pub(super) struct Published(BTreeMap<Option<Slot>, (Fingerprint, Fingerprint, u64)>);

impl From<&Ledger> for Published {
    fn from(ledger: &Ledger) -> Self {
        // Rows that were dropped or erased since would count as duplicates.
        let days = ledger
            .days
            .iter()
            .filter(|(_, entry)| !entry.dropped && entry.erasures.is_none())
            .map(|(&day, entry)| (Some(day), (entry.definition, entry.input, entry.rows)));
        // Frozen days have rows that the files no longer do.
        let whole = ledger.definition.as_ref().zip(ledger.whole_source).filter(|_| ledger.frozen.is_empty());
        let rows = ledger.days.values().map(|entry| entry.rows).sum();
        Self(days.chain(whole.map(|(definition, input)| (None, (definition.fingerprint(), input, rows)))).collect())
    }
}

impl SourceInfo {
    pub(super) fn of(world: &World, name: &str) -> Self {
        let (source, actions) = (world.source(name), world.graph.actions_of(name).map(|(node, _)| node.name.clone()));
        let actions: Vec<_> = actions.collect();
        let listed = world.listings.get(name).into_iter().flat_map(|listing| &listing.files);
        let built = actions.iter().flat_map(|action| world.ledgers[action].days.keys()).map(|&day| Some(day));
        let days = listed.filter(|(_, files)| !files.is_empty()).map(|(&day, _)| day).chain(built);
        let topic = source.kafka.as_ref().map(|kafka| format!("Kafka topic {}", kafka.topic));
        let place = source.path.clone().or(topic).or(source.table.as_ref().map(ToString::to_string));
        Self {
            name: name.to_owned(),
            place: world.project.masked(&place.unwrap_or_default()),
            days: if source.is_dated() { BTreeSet::from_iter(days).into_iter().collect() } else { vec![None] },
            actions,
        }
    }
}

impl Overview {
    pub(crate) fn rejects(&self, source: &str) -> Option<&Table> {
        self.tables.get(&TableName::new(REJECTS, source))?.table.as_ref()
    }
}

impl Project {
    /// What the last run found on each of `days`. Days that no run has read are left out.
    pub async fn source_days(
        &self,
        overview: &Overview,
        source: &str,
        days: &[Option<Slot>],
    ) -> Result<Vec<SourceDay>> {
        let Some(rejects) = overview.rejects(source) else { return Ok(Vec::new()) };
        let records = futures::future::try_join_all(days.iter().map(|&day| LineRecord::of(rejects, day))).await?;
        let named = self.actions_by_type(source);
        let describe = |(&day, mut record): (&Option<Slot>, LineRecord)| {
            let action = |(name, (definition, counts)): (String, (Fingerprint, ActionCounts))| {
                let table = TableName::new(ACTIONS, name);
                let published = overview.published.get(&table).and_then(|published| published.0.get(&day));
                let written = published.filter(|it| (it.0, it.1) == (definition, record.input)).map(|it| it.2);
                let kept = counts.rows - counts.filtered - counts.rejected - counts.erased;
                ActionLines { table, counts, duplicates: written.map(|written| kept.saturating_sub(written)), written }
            };
            record.event_types.retain(|name, _| !named.contains_key(name));
            let actions = record.actions.into_iter().map(action).collect();
            SourceDay { day, lines: record.lines, actions, unknown_types: record.event_types }
        };
        Ok(days.iter().zip(records).filter(|(_, record)| !record.actions.is_empty()).map(describe).collect())
    }

    /// The most common reasons among the rejects of an arrival day.
    pub async fn reject_reasons(
        &self,
        overview: &Overview,
        source: &str,
        day: Option<Slot>,
    ) -> Result<Vec<RejectReason>> {
        let Some(rejects) = overview.rejects(source) else { return Ok(Vec::new()) };
        let on_day = match day {
            None => "IS NULL".to_owned(),
            Some(slot) if slot.every().is_daily() => format!("= DATE '{slot}'"),
            Some(slot) => {
                format!("= DATE '{}' AND CAST(arrived_by AS BIGINT) = {}", slot.day(), self.file.timezone.end_of(slot))
            }
        };
        let sql = format!(
            r#"SELECT action, count(*) AS times, min(reason) AS example FROM rejects.lines WHERE arrival_day {on_day}
               GROUP BY action, regexp_replace(reason, '"[^"]*"|[0-9]+', '', 'g') ORDER BY times DESC, example LIMIT {TOP_REASONS}"#
        );
        let table = (TableName::new(REJECTS, "lines"), self.engine().read(rejects)?.into_view());
        let mut reasons = Vec::new();
        for batch in self.engine().query(&sql, vec![table]).await?.collect().await? {
            let counts = batch["times"].as_primitive::<Int64Type>().values();
            for (mut cells, &count) in icebrew_table::cells(&batch)?.into_iter().zip(counts) {
                reasons.push(RejectReason {
                    reason: cells[2].take().unwrap_or_default(),
                    action: cells[0].take(),
                    count,
                });
            }
        }
        Ok(reasons)
    }
}
