//! Feature sets by name: listed, read, written and dropped.

mod instants;
mod set;
mod write;

use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, lit};
use datafusion::prelude::DataFrame;
use iceberg::spec::PrimitiveLiteral;
use icebrew_core::{Day, Span, Suggestion, Zone, check_versioned_name};
use icebrew_table::{
    Codec, Engine, Selection, Table, TableName, Warehouse, column, day_literal, instant_literal, type_name,
};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

pub(crate) use self::instants::instants;
pub use self::set::FeatureSet;
pub(crate) use self::set::built_by;
pub use self::write::{StagedWrite, WriteReport};
use crate::join::TAG_PREFIX;
use crate::{DAY, FeatureError, FeatureSetSpec, NAMESPACE, Result, TIMESTAMP, invalid, unusable};

/// The feature sets of a warehouse.
#[derive(Clone, Debug)]
pub struct FeatureStore {
    pub(crate) warehouse: Warehouse,
    declared: IndexMap<String, FeatureSetSpec>,
    compression: Option<Codec>,
}

/// Which rows of a set to read.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    /// Both ends are included, and an open one is as far as the rows go.
    Days(Option<Day>, Option<Day>),
    /// The values that a join or an online read gives at this many microseconds after the epoch, with no `delay`.
    LatestAt(i64),
}

impl Period {
    pub const ALL: Self = Self::Days(None, None);

    pub fn day(day: Day) -> Self {
        Self::Days(Some(day), Some(day))
    }

    pub fn latest() -> Self {
        Self::LatestAt(chrono::Utc::now().timestamp_micros())
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SetInfo {
    pub name: String,
    /// `computed` or `written`.
    pub kind: &'static str,
    pub key: Vec<String>,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub ttl: Option<Span>,
    pub delay: Option<Span>,
    pub online: bool,
    pub features: Vec<ColumnInfo>,
    pub first_day: Option<Day>,
    pub last_day: Option<Day>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub doc: Option<String>,
}

/// The table of the set `name`, which may have its namespace before it.
pub fn set_table(name: &str) -> Result<TableName> {
    let name = name.to_lowercase();
    let name = name.strip_prefix(NAMESPACE).and_then(|rest| rest.strip_prefix('.')).unwrap_or(&name);
    check_versioned_name(name).or_else(|error| invalid(error.to_string())).map(|()| TableName::new(NAMESPACE, name))
}

impl FeatureStore {
    pub fn new(warehouse: Warehouse) -> Self {
        Self { warehouse, declared: IndexMap::new(), compression: None }
    }

    /// Definitions by name. Their settings win over those that are stored with the tables.
    pub fn with_declared(self, declared: IndexMap<String, FeatureSetSpec>) -> Self {
        Self { declared, ..self }
    }

    /// For new sets that name none.
    pub fn with_compression(self, compression: Option<Codec>) -> Self {
        Self { compression, ..self }
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.warehouse.engine()
    }

    /// The set as it is stored now.
    pub async fn set(&self, name: &str) -> Result<FeatureSet> {
        let table = self.table(name).await?;
        FeatureSet::of(table.clone(), self.declared.get(&table.name().table))
    }

    async fn table(&self, name: &str) -> Result<Table> {
        if let Ok(table) = set_table(name) {
            match self.warehouse.find(&table).await? {
                Some(table) => return Ok(table),
                None if self.declared.contains_key(&table.table) => {
                    return unusable(format!("`{table}` has no stored features yet"));
                }
                None => {}
            }
        }
        Err(FeatureError::UnknownSet { name: name.to_owned(), nearest: Suggestion::nearest(name, self.names().await?) })
    }

    async fn names(&self) -> Result<Vec<String>> {
        let stored = self
            .warehouse
            .tables()
            .await?
            .into_iter()
            .filter(|name| name.namespace == NAMESPACE)
            .map(|name| name.table);
        Ok(stored.chain(self.declared.keys().cloned()).sorted().dedup().collect())
    }

    pub fn read(&self, set: &FeatureSet, period: Period) -> Result<DataFrame> {
        const NEWNESS: &str = "__icebrew_newness";
        let (rows, timestamp) = (self.engine().read(&set.table)?, || column(TIMESTAMP));
        let instant = |micros| instant_literal(micros, Zone::UTC);
        let now = match period {
            Period::Days(Some(first), Some(last)) if first > last => {
                return invalid(format!("{first} is after {last}"));
            }
            Period::Days(first, last) => {
                return Ok(rows.filter(
                    column(DAY).between(day_literal(first.unwrap_or(Day::MIN)), day_literal(last.unwrap_or(Day::MAX))),
                )?);
            }
            Period::LatestAt(now) => now,
        };
        let rows =
            rows.filter(set.ttl.map_or(lit(true), |ttl| timestamp().gt_eq(instant(now.saturating_sub(ttl.micros())))))?;
        if set.is_computed() {
            return Ok(rows.filter(set.built_by(now).map_or(lit(false), |newest| timestamp().eq(instant(newest))))?);
        }
        let key = set.key.iter().map(|name| column(name)).collect();
        let newness = row_number().partition_by(key).order_by(vec![timestamp().sort(false, false)]).build()?;
        let rows = rows.filter(timestamp().lt_eq(instant(now)))?.with_column(NEWNESS, newness)?;
        Ok(rows.filter(column(NEWNESS).eq(lit(1u64)))?.drop_columns(&[NEWNESS])?)
    }

    /// A period of the set as it was stored at `as_of`, in microseconds after the epoch. With no period, the values
    /// that were the newest then.
    pub async fn read_as_of(&self, name: &str, period: Option<Period>, as_of: Option<i64>) -> Result<DataFrame> {
        let set = self.set(name).await?;
        let set = as_of.map_or(Ok(set.clone()), |time| set.as_of(&icebrew_table::AsOf::at_micros(time)))?;
        self.read(&set, period.or(as_of.map(Period::LatestAt)).unwrap_or_else(Period::latest))
    }

    /// The sets whose name, description, owner, columns or docs hold all of `words`, in any letter case.
    pub async fn list(&self, words: &[String]) -> Result<Vec<SetInfo>> {
        let mut sets = Vec::new();
        for name in self.names().await? {
            let set = self.describe(name).await?;
            let columns = set.features.iter().flat_map(|column| [Some(&column.name), column.doc.as_ref()]);
            let texts =
                [Some(&set.name), set.description.as_ref(), set.owner.as_ref()].into_iter().chain(columns).flatten();
            let text = texts.chain(&set.key).join("\n").to_lowercase();
            sets.extend(words.iter().all(|word| text.contains(&word.to_lowercase())).then_some(set));
        }
        Ok(sets)
    }

    async fn describe(&self, name: String) -> Result<SetInfo> {
        let kind = |is_computed| if is_computed { "computed" } else { "written" };
        let (spec, table) = (self.declared.get(&name).cloned().unwrap_or_default(), TableName::new(NAMESPACE, &name));
        let FeatureSetSpec { key, description, owner, ttl, delay, online, .. } = spec.clone();
        let declared = SetInfo {
            kind: kind(!spec.is_written()),
            key,
            description,
            owner,
            ttl,
            delay,
            online,
            name,
            ..SetInfo::default()
        };
        let stored =
            self.warehouse.find(&table).await?.map(|table| FeatureSet::of(table, self.declared.get(&declared.name)));
        let Some(Ok(set)) = stored else { return Ok(declared) };
        let files = set.table.plan(&Selection::All).await?.files;
        let days = files.iter().filter_map(|file| match file.entry.partition().first()? {
            Some(PrimitiveLiteral::Int(days)) => Some(Day::from_epoch_days(*days)),
            _ => None,
        });
        let features = set.features().map(|field| ColumnInfo {
            name: field.name.clone(),
            data_type: type_name(&field.field_type),
            doc: spec.doc_of(&field.name).or(field.doc.as_ref()).cloned(),
        });
        let stored = |name| set.table.metadata().properties().get(name).cloned();
        Ok(SetInfo {
            kind: kind(set.is_computed()),
            description: declared.description.or(stored(set::DESCRIPTION)),
            owner: declared.owner.or(stored(set::OWNER)),
            features: features.collect(),
            first_day: days.clone().min(),
            last_day: days.max(),
            ttl: set.ttl,
            delay: set.delay,
            key: set.key.clone(),
            ..declared
        })
    }

    /// Drops one version, and deletes its files. It refuses a set that is declared or is another's input, and unless
    /// `drops_pinned`, one that a training set pins.
    pub async fn drop_set(&self, name: &str, drops_pinned: bool) -> Result<()> {
        let table = self.table(name).await?;
        let (name, live) = (table.name(), self.declared.iter().filter(|(_, spec)| !spec.retired));
        let readers = live.clone().filter(|(_, spec)| spec.windows().iter().any(|(input, _)| input == name));
        let mut uses = readers.map(|(reader, _)| format!("it is an input of `{reader}`")).collect_vec();
        uses.extend(
            live.filter(|(own, _)| **own == name.table)
                .map(|_| "the project declares it; set `retired = true` or remove it".to_owned()),
        );
        let tags = table.refs().keys().filter(|tag| tag.starts_with(TAG_PREFIX) && !drops_pinned).join("`, `");
        uses.extend(
            (!tags.is_empty())
                .then(|| format!("training sets pin it, by the tags `{tags}`; pass --force to give them up")),
        );
        if !uses.is_empty() {
            return unusable(format!("`{name}` is in use: {}", uses.join("; ")));
        }
        Ok(self.warehouse.table_to_change(name).await?.purge().await.map(drop)?)
    }
}
