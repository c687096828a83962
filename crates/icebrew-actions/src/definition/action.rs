use std::collections::BTreeMap;

use arrow::array::{BooleanArray, RecordBatch};
use icebrew_core::{Every, Span, Zone};
use icebrew_table::{Engine, Layout, PartitionField, SortField, iceberg_schema};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Attribute, OnError, Registry, UserError, ValueType, is_default};
use crate::arrival;
use crate::json::{Literal, Step, parse_path};
use crate::{Json, Result};

/// One kind of event, and how it becomes rows, in three steps.
pub trait Action: Send + Sync {
    /// Step 1: which events.
    fn pre_transform(&self) -> PreTransform;

    /// Step 2: which attributes.
    fn parse_columns(&self) -> Columns;

    /// Step 3: which rows stay, and in what order.
    fn post_transform(&self) -> PostTransform {
        PostTransform::default()
    }

    /// Narrows step 1 in code. It sees only events that match.
    fn accepts(&self, _event: &Json) -> bool {
        true
    }

    /// Narrows step 3 in code: one value per row, true to keep it. An error rejects the rows at fault.
    fn keeps(&self, rows: &RecordBatch) -> Result<BooleanArray, UserError> {
        Ok(vec![true; rows.num_rows()].into())
    }
}

#[derive(Clone, Debug, Default)]
pub struct PreTransform {
    pub source: String,
    /// Each path must hold one of its values.
    pub matches: BTreeMap<String, Vec<Literal>>,
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// The column that holds the event's time.
    pub time: String,
    /// Each column's parser, by name.
    pub parsers: IndexMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct PostTransform {
    /// A SQL condition on the columns.
    pub filter: Option<String>,
    pub dedup: Option<Dedup>,
    /// Column names, each optionally followed by `desc`.
    pub sort: Vec<String>,
}

/// Rows of one event day with equal `key` are duplicates. The earliest arrival day wins, then the lowest `order`,
/// then file name and line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dedup {
    /// The columns in which duplicates are equal. A row with a null in one is no duplicate.
    pub key: Vec<String>,
    /// Within an arrival day, the row that is lowest in these columns wins. By default, the first by file and line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: Vec<String>,
    /// In place of the event day: rows this close in time are duplicates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<Span>,
}

impl PreTransform {
    pub fn source(name: &str) -> Self {
        Self { source: name.to_owned(), matches: BTreeMap::new() }
    }

    pub fn matching(mut self, path: &str, value: &str) -> Self {
        self.matches.entry(path.to_owned()).or_default().push(value.into());
        self
    }
}

impl Columns {
    /// Starts with the event's time.
    pub fn timed_by(column: &str, parser: &str) -> Self {
        Self { time: column.to_owned(), parsers: IndexMap::new() }.with(column, parser)
    }

    pub fn with(mut self, column: &str, parser: &str) -> Self {
        self.parsers.insert(column.to_owned(), parser.to_owned());
        self
    }
}

/// An action as a project file declares it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ActionSpec {
    /// The source that its events come from.
    pub source: String,
    /// Paths that must each hold their value, or one of their values. With none, every event matches.
    #[serde(rename = "match", default, deserialize_with = "crate::json::one_or_more_literals")]
    pub matches: BTreeMap<String, Vec<Literal>>,
    /// The column that holds the event's time. A null there rejects the row.
    pub time: String,
    /// Each column's parser, in the table's order.
    pub columns: IndexMap<String, String>,
    /// A SQL condition on the columns. Other rows count as filtered.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Drops duplicates. Without it, all rows stay.
    pub dedup: Option<Dedup>,
    /// The columns that each file is sorted by, each optionally followed by `desc`.
    #[serde(default)]
    pub sort: Vec<String>,
    /// No longer built. Its table stays.
    #[serde(default)]
    pub retired: bool,
    /// How long its days stay. By default, for ever.
    pub keep: Option<Span>,
    /// Free text for catalogs.
    pub description: Option<String>,
    /// Who answers for it, as free text.
    pub owner: Option<String>,
}

impl Action for ActionSpec {
    fn pre_transform(&self) -> PreTransform {
        PreTransform { source: self.source.clone(), matches: self.matches.clone() }
    }

    fn parse_columns(&self) -> Columns {
        Columns { time: self.time.clone(), parsers: self.columns.clone() }
    }

    fn post_transform(&self) -> PostTransform {
        PostTransform { filter: self.filter.clone(), dedup: self.dedup.clone(), sort: self.sort.clone() }
    }
}

/// Everything that decides an action's rows, with every name looked up. This is what a version means.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActionDefinition {
    pub source: String,
    #[serde(rename = "match")]
    pub matches: BTreeMap<String, Vec<Literal>>,
    pub time: String,
    pub columns: IndexMap<String, Attribute>,
    #[serde(rename = "where", skip_serializing_if = "is_default")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub dedup: Option<Dedup>,
    #[serde(skip_serializing_if = "is_default")]
    pub sort: Vec<String>,
    pub timezone: Zone,
    /// That of its source.
    #[serde(skip_serializing_if = "Every::is_daily")]
    pub every: Every,
    /// The name of the [`Action`] whose `accepts` and `keeps` apply.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<String>,
}

impl ActionDefinition {
    /// The layout of the action's table. It fails on anything in the definition that cannot run.
    pub fn layout(&self, engine: &Engine, registry: &Registry) -> Result<Layout> {
        let action = crate::parse::CompiledAction::new(self, engine, registry, &mut crate::json::Trie::default())?;
        Ok(Layout {
            schema: iceberg_schema(&action.table_schema())?,
            partitioning: [arrival::partitioning(self.every), vec![PartitionField::day(&self.time)]].concat(),
            sort: self.sort.iter().map(|term| Self::sort_field(term)).collect(),
        })
    }

    /// Reads `name`, `name asc` or `name desc`.
    pub(crate) fn sort_field(term: &str) -> SortField {
        match term.rsplit_once(' ').map(|(column, direction)| (column.trim(), direction.to_lowercase())) {
            Some((column, direction)) if direction == "asc" || direction == "desc" => {
                SortField { column: column.to_owned(), descending: direction == "desc" }
            }
            _ => SortField::ascending(term),
        }
    }

    /// How many days apart two duplicates' event days can be. `None` if there are no duplicates.
    pub fn duplicate_reach(&self) -> Option<i32> {
        // A day can be as short as 23 hours.
        const SHORTEST_DAY: u64 = 23 * 3_600_000_000;
        Some(
            self.dedup
                .as_ref()?
                .within
                .map_or(0, |within| within.micros().unsigned_abs().div_ceil(SHORTEST_DAY) as i32),
        )
    }

    /// A column that gives a row per element of an array, where no column of the `dedup` key tells these rows apart.
    pub fn column_lost_to_dedup(&self) -> Option<&String> {
        let arrays =
            |attribute: &Attribute| attribute.parts().into_iter().filter_map(exploded_array).collect::<Vec<_>>();
        let key = self.dedup.as_ref()?.key.iter().filter_map(|name| self.columns.get(name));
        let keyed: Vec<_> = key.flat_map(arrays).collect();
        let is_lost = |array: &Vec<Step>| !keyed.iter().any(|keyed| keyed.starts_with(array));
        self.columns.iter().find(|(_, attribute)| arrays(attribute).iter().any(is_lost)).map(|(name, _)| name)
    }

    /// Why adding `column` to the other columns could add or reject rows, if it could.
    pub fn effect_of_adding(&self, column: &str) -> Option<&'static str> {
        let added = self.columns.get(column)?;
        let others = self.columns.iter().filter(|(name, _)| *name != column);
        let known: Vec<_> = others.flat_map(|(_, other)| other.parts()).filter_map(exploded_array).collect();
        let reads_any_value = added.parts().len() == 1
            && added.parser.sql.is_none()
            && matches!(added.parser.value_type, Some(ValueType::String | ValueType::Json));
        if added.parts().iter().any(|part| part.parser.required) {
            Some("it is required")
        } else if added
            .parts()
            .into_iter()
            .filter_map(exploded_array)
            .any(|array| !known.iter().any(|known| known.starts_with(&array)))
        {
            Some("it gives a row per element of another array")
        } else if added.parser.on_error == OnError::Reject && !reads_any_value {
            Some("a bad value would reject its row, unless it has `on_error = null`")
        } else {
            None
        }
    }
}

/// The steps up to the last `[*]` that gives rows.
fn exploded_array(attribute: &Attribute) -> Option<Vec<Step>> {
    let mut steps = parse_path(attribute.parser.path.as_ref()?).ok()?;
    steps.truncate(steps.iter().rposition(|step| *step == Step::Each)? + 1);
    (!matches!(attribute.parser.value_type, Some(ValueType::List(_)))).then_some(steps)
}
