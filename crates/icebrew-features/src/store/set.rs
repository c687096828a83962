//! A stored feature set: its table, and what makes that a set.

use std::collections::HashMap;

use arrow::datatypes::Schema as ArrowSchema;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveLiteral, Schema};
use icebrew_core::{Slot, Span, Zone};
use icebrew_metadata::{Alteration, ColumnChange};
use icebrew_table::{AsOf, Change, Layout, LiveFile, PartitionField, Selection, SortField, Table, iceberg_schema};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{DAY, FeatureError, FeatureSetSpec, Result, TIMESTAMP, field, invalid, unusable};

const FORMAT: u32 = 1;
/// The name under which each snapshot carries the [`Record`].
const RECORD: &str = "features";
pub(super) const DESCRIPTION: &str = "comment";
pub(super) const OWNER: &str = "owner";
const TTL: &str = "icebrew.ttl";
const DELAY: &str = "icebrew.delay";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    format: u32,
    key: Vec<String>,
    /// Of a computed set.
    built: Option<BuiltDays>,
}

/// Empty days too, which no file shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct BuiltDays {
    timezone: Zone,
    /// The first and last day of each run of days.
    runs: Vec<(Slot, Slot)>,
}

/// One version of a feature set, at one point in its history.
#[derive(Clone, Debug)]
pub struct FeatureSet {
    pub table: Table,
    pub key: Vec<String>,
    pub ttl: Option<Span>,
    pub delay: Option<Span>,
    /// For a computed set, the timestamp of each built day, in order.
    pub(crate) built: Option<Vec<i64>>,
}

impl FeatureSet {
    pub fn of(table: Table, declared: Option<&FeatureSetSpec>) -> Result<Self> {
        let Some(record) = table.carried_value(RECORD) else {
            return unusable(format!("`{}` has no stored features yet", table.name()));
        };
        let record = match serde_json::from_str::<Record>(record) {
            Ok(record) if record.format == FORMAT => record,
            _ => return unusable(format!("`{}` was stored by a newer icebrew; upgrade this one", table.name())),
        };
        let built = record.built.map(|BuiltDays { timezone, runs }| {
            runs.into_iter().flat_map(|(first, last)| first.through(last)).map(|day| timezone.end_of(day)).collect()
        });
        let setting = |name, own: fn(&FeatureSetSpec) -> Option<Span>| match declared {
            Some(spec) if own(spec).is_some() || !spec.is_written() => Ok(own(spec)),
            _ => table.property(name),
        };
        Ok(Self {
            ttl: setting(TTL, |spec| spec.ttl)?,
            delay: setting(DELAY, |spec| spec.delay)?,
            key: record.key,
            built,
            table,
        })
    }

    /// Such as `user_stats_v1`.
    pub fn name(&self) -> &str {
        &self.table.name().table
    }

    pub fn is_computed(&self) -> bool {
        self.built.is_some()
    }

    /// As it was stored then, with today's `ttl` and `delay`.
    pub fn as_of(&self, point: &AsOf) -> Result<Self> {
        Ok(Self { ttl: self.ttl, delay: self.delay, ..Self::of(self.table.as_of(point)?, None)? })
    }

    pub fn snapshot_id(&self) -> i64 {
        self.table.snapshot().map_or(0, |snapshot| snapshot.snapshot_id())
    }

    /// The columns other than the key, `timestamp` and `day`.
    pub fn features(&self) -> impl Iterator<Item = &NestedFieldRef> {
        let is_feature =
            |field: &&NestedFieldRef| field.name != TIMESTAMP && field.name != DAY && !self.key.contains(&field.name);
        self.table.schema().as_struct().fields().iter().filter(is_feature)
    }

    pub(crate) fn built_by(&self, time: i64) -> Option<i64> {
        built_by(self.built.as_ref()?, time)
    }

    /// The files that may hold a key's value at any time from `first` to `last`.
    pub(crate) async fn files_for(&self, first: i64, last: i64) -> Result<Vec<LiveFile>> {
        let (mut files, earliest) =
            (self.table.plan(&Selection::All).await?.files, self.built_by(first).unwrap_or(i64::MIN));
        let latest = if self.is_computed() { self.built_by(last).unwrap_or(i64::MIN) } else { last };
        files.retain(|file| self.may_hold(file, earliest, latest));
        Ok(files)
    }

    /// Whether a file may have rows with a timestamp from `first` to `last`.
    pub(crate) fn may_hold(&self, file: &LiveFile, first: i64, last: i64) -> bool {
        let range = self
            .table
            .schema()
            .field_by_name(TIMESTAMP)
            .map(|column| file.entry.column_range(column))
            .unwrap_or_default();
        match (range.lower, range.upper) {
            (Some(PrimitiveLiteral::Long(lower)), Some(PrimitiveLiteral::Long(upper))) => {
                lower <= last && first <= upper
            }
            _ => true,
        }
    }
}

/// Among the timestamps of a set's built days, the newest up to `time`.
pub(crate) fn built_by(built: &[i64], time: i64) -> Option<i64> {
    Some(built[built.partition_point(|&timestamp| timestamp <= time).checked_sub(1)?])
}

impl FeatureSetSpec {
    /// Makes the commit of `change` tell readers the key, and for a computed set, all days that are built.
    pub fn recorded(&self, change: Change, timezone: Zone, built: impl IntoIterator<Item = Slot>) -> Change {
        let runs = built
            .into_iter()
            .map(|day| (day, day))
            .coalesce(|a, b| if a.1 + 1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
        let built = (!self.is_written()).then(|| BuiltDays { timezone, runs: runs.collect() });
        change.carrying(RECORD, serde_json::json!(Record { format: FORMAT, key: self.key.clone(), built }).to_string())
    }

    pub(crate) fn table_layout(&self, columns: &ArrowSchema) -> Result<Layout> {
        self.docs.keys().try_for_each(|name| field(columns, name).map(drop))?;
        if let Some(nested) =
            columns.fields().iter().find(|field| self.key.contains(field.name()) && field.data_type().is_nested())
        {
            return invalid(format!("`{}` is a list, map or struct, which cannot be a key", nested.name()));
        }
        let documented = |field: &NestedFieldRef| {
            NestedField { doc: self.doc_of(&field.name).cloned(), ..NestedField::clone(field) }.into()
        };
        let fields = iceberg_schema(columns)?.as_struct().fields().iter().map(documented).collect_vec();
        let sort = self.key.iter().map(String::as_str).chain(self.is_written().then_some(TIMESTAMP));
        Ok(Layout {
            schema: Schema::builder().with_fields(fields).build()?,
            partitioning: [DAY]
                .into_iter()
                .chain((!self.every.is_daily()).then_some(TIMESTAMP))
                .map(PartitionField::identity)
                .collect(),
            sort: sort.map(SortField::ascending).collect(),
        })
    }

    pub fn doc_of(&self, column: &str) -> Option<&String> {
        self.docs.iter().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, doc)| doc)
    }

    pub(super) fn properties(&self) -> HashMap<String, String> {
        let span = |span: Option<Span>| span.map(|span| span.to_string());
        let given = [
            (DESCRIPTION, self.description.clone()),
            (OWNER, self.owner.clone()),
            (TTL, span(self.ttl)),
            (DELAY, span(self.delay)),
        ];
        given
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .chain(self.compression.map(|codec| codec.property()))
            .collect()
    }

    /// Stores the description, owner, docs, `ttl` and `delay` with the table, for readers that have no project file.
    pub async fn store_settings(&self, table: &Table) -> Result<(), FeatureError> {
        let (stored, mut wanted, mut changes) = (table.metadata().properties(), self.properties(), Vec::new());
        // A write that leaves a setting out keeps it, while a definition says all.
        let is_dropped = |name: &&str| !self.is_written() && stored.contains_key(*name) && !wanted.contains_key(*name);
        let dropped = [DESCRIPTION, OWNER, TTL, DELAY].into_iter().filter(is_dropped).map(str::to_owned).collect_vec();
        changes.extend((!dropped.is_empty()).then_some(Alteration::UnsetProperties(dropped)));
        wanted.retain(|name, value| stored.get(name) != Some(value));
        changes.extend((!wanted.is_empty()).then_some(Alteration::SetProperties(wanted)));
        for field in table.schema().as_struct().fields() {
            let doc = self.doc_of(&field.name).filter(|&doc| Some(doc) != field.doc.as_ref());
            changes.extend(doc.map(|doc| Alteration::Column {
                path: vec![field.name.clone()],
                change: ColumnChange::Comment(doc.clone()),
            }));
        }
        if !changes.is_empty() {
            table.alter(&changes).await?;
        }
        Ok(())
    }
}
