//! One table, as catalogs describe it.

use std::collections::BTreeMap;

use datafusion::prelude::DataFrame;
use iceberg::spec::Type;
use icebrew_core::{ARRIVAL_DAY, Day, Span, split_version};
use icebrew_features::{ColumnLineage, DAY};
use icebrew_table::{Table, TableName, column, day_literal, type_name};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::file::render::entry;
use crate::graph::{ACTIONS, FEATURES, Graph, RAW, REJECTS};
use crate::state::{Holds, TrainingSets, changes_between};
use crate::{DayState, DayStatus, Project, ProjectError, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    Action,
    FeatureSet,
    /// Any other.
    #[default]
    Table,
}

#[derive(Clone, Debug, Serialize)]
pub struct TableInfo {
    pub name: TableName,
    pub kind: TableKind,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub key: Vec<String>,
    /// Of an action.
    pub source: Option<String>,
    pub inputs: Vec<TableName>,
    pub online: bool,
    pub ttl: Option<Span>,
    pub columns: Vec<ColumnEntry>,
    /// In HOCON.
    pub definition: Option<String>,
    /// The worst of its days. A table that no run builds has none.
    pub state: Option<DayState>,
    /// The newest day that readers have.
    pub last_day: Option<Day>,
    /// The time of its last commit.
    pub updated_at: Option<chrono::DateTime<chrono::Utc>>,
    /// Unknown while it has delete files.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// Why it does not open.
    pub problem: Option<String>,
    #[serde(skip)]
    pub days: Vec<DayStatus>,
    /// `None` until it is first written.
    #[serde(skip)]
    pub table: Option<Table>,
    #[serde(skip)]
    pub(crate) lineage: ColumnLineage,
    #[serde(skip)]
    pub(crate) training_sets: TrainingSets,
    /// The definition with every name looked up.
    #[serde(skip)]
    pub(super) meaning: Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnEntry {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub doc: Option<String>,
    pub parser: Option<String>,
    /// The JSON paths that the parser reads.
    pub paths: Vec<String>,
    #[serde(skip)]
    pub(crate) stored: Type,
}

#[derive(Clone, Debug, Serialize)]
pub struct DefinitionChange {
    pub key: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Project {
    pub(crate) async fn table_info(&self, graph: &Graph, name: &TableName, table: Option<Table>) -> Result<TableInfo> {
        let mut info = TableInfo::stored(name, table);
        let node = graph.nodes.get(name);
        if let Some(node) = node.filter(|_| info.table.is_none()) {
            info.columns = columns_of(&node.layout.schema);
        }
        if name.namespace == ACTIONS && self.registry.action(&name.table).is_ok() {
            self.describe_action(&mut info)?;
        } else if name.namespace == FEATURES {
            self.describe_set(&mut info).await?;
        }
        if let Some(set) = node.and_then(|node| node.set()) {
            info.lineage = set.lineage(self.engine(), &graph.empty_inputs(self, name, set).await?).await?;
        }
        info.state = graph.retired.contains(name).then_some(DayState::Retired);
        info.definition = info.definition.map(|text| self.masked(&text));
        info.meaning = serde_json::from_str(&self.masked(&info.meaning.to_string())).unwrap_or_default();
        Ok(info)
    }

    fn describe_action(&self, info: &mut TableInfo) -> Result<()> {
        let draft = self.draft_of(&info.name.table)?;
        // A retired action may name parsers that are gone.
        let definition = self.registry.definition(&draft.name, self.file.timezone).unwrap_or_default();
        for column in &mut info.columns {
            column.parser = draft.columns.get(&column.name).cloned();
            column.paths = definition.columns.get(&column.name).map(|attribute| attribute.paths()).unwrap_or_default();
        }
        (info.kind, info.definition, info.meaning) = (TableKind::Action, Some(draft.text()), json!(definition));
        (info.source, info.key) = (Some(draft.source), draft.dedup.map(|dedup| dedup.key).unwrap_or_default());
        (info.description, info.owner) =
            (draft.description.or(info.description.take()), draft.owner.or(info.owner.take()));
        Ok(())
    }

    async fn describe_set(&self, info: &mut TableInfo) -> Result<()> {
        let declared = self.file.features.get(&info.name.table);
        if let Some(set) = declared {
            (info.kind, info.key, info.ttl, info.online) =
                (TableKind::FeatureSet, set.key.clone(), set.ttl, set.online);
            info.inputs = set.windows().into_iter().map(|(input, _)| input).collect();
            (info.meaning, info.definition) = (json!(set), Some(entry(FEATURES, &info.name.table, &json!(set))));
            info.description = set.description.clone().or(info.description.take());
            info.owner = set.owner.clone().or(info.owner.take());
            for column in &mut info.columns {
                column.doc = set.doc_of(&column.name).cloned().or(column.doc.take());
            }
        }
        if let Some(Ok(set)) = info.table.clone().map(|table| icebrew_features::FeatureSet::of(table, declared)) {
            info.training_sets = TrainingSets::of(&set.table).await?;
            (info.kind, info.key, info.ttl) = (TableKind::FeatureSet, set.key, set.ttl);
        }
        Ok(())
    }

    /// Some rows of `day`, or with none, of the newest day if the table has days.
    pub fn sample_rows(&self, info: &TableInfo, day: Option<Day>, limit: usize) -> Result<DataFrame> {
        let invalid = |why: &str| ProjectError::InvalidRequest(format!("`{}` {why}", info.name));
        let rows = self.engine().read(info.table.as_ref().ok_or_else(|| invalid("is not built yet"))?)?;
        let day_column = match Holds::owner_of(&info.name).namespace.as_str() {
            RAW if info.last_day.is_some() => Some(ARRIVAL_DAY),
            ACTIONS | REJECTS => Some(ARRIVAL_DAY),
            FEATURES => Some(DAY),
            _ => None,
        };
        let rows = match (day.or(info.last_day), day_column) {
            (Some(day), Some(name)) => rows.filter(column(name).eq(day_literal(day)))?,
            (Some(_), None) => return Err(invalid("has no days")),
            (None, _) => rows,
        };
        Ok(rows.limit(0, Some(limit))?)
    }
}

impl TableInfo {
    fn stored(name: &TableName, table: Option<Table>) -> Self {
        let property = |key| table.as_ref()?.metadata().properties().get(key).cloned();
        let snapshot = table.as_ref().and_then(Table::snapshot);
        let total = |key| snapshot?.summary().additional_properties.get(key)?.parse::<u64>().ok();
        Self {
            name: name.clone(),
            kind: TableKind::Table,
            description: property("comment"),
            owner: property("owner"),
            key: Vec::new(),
            source: None,
            inputs: Vec::new(),
            online: false,
            ttl: None,
            columns: table.as_ref().map(|table| columns_of(table.schema())).unwrap_or_default(),
            definition: None,
            state: None,
            last_day: None,
            updated_at: snapshot.and_then(|snapshot| snapshot.timestamp().ok()),
            rows: total("total-records").filter(|_| total("total-delete-files").unwrap_or(0) == 0),
            bytes: total("total-files-size"),
            problem: None,
            days: Vec::new(),
            lineage: ColumnLineage::default(),
            training_sets: TrainingSets::default(),
            meaning: Value::Null,
            table,
        }
    }

    pub(super) fn with_days(self, days: Vec<DayStatus>, last_day: Option<Day>) -> Self {
        use DayState::{Blocked, Built, Changed, HeldBack, Missing, Stale, Waiting};
        let states = days.iter().map(|status| status.state).unique().collect_vec();
        let worst = [Changed, HeldBack, Missing, Blocked, Stale].into_iter().find(|state| states.contains(state));
        let settled = (!days.is_empty()).then_some(if last_day.is_some() { Built } else { Waiting });
        Self { state: self.state.or(worst).or(settled), last_day, days, ..self }
    }

    /// All versions of this table among `tables`, oldest first.
    pub fn versions<'a>(&self, tables: &'a BTreeMap<TableName, Self>) -> Vec<&'a Self> {
        let split = |name: &'_ TableName| {
            let (stem, version) = split_version(&name.table)?;
            Some((TableName::new(&name.namespace, stem), version))
        };
        let own = split(&self.name).map(|(stem, _)| stem);
        let versions = tables.values().filter_map(|table| {
            split(&table.name).filter(|(stem, _)| Some(stem) == own.as_ref()).map(|(_, version)| (version, table))
        });
        versions.sorted_by_key(|(version, _)| *version).map(|(_, table)| table).collect()
    }

    /// How its definition differs from an `earlier` version's. For written sets, how the columns do.
    pub fn changes_since(&self, earlier: &Self) -> Vec<DefinitionChange> {
        let compared = |info: &Self| {
            let types = info.columns.iter().map(|column| (&column.name, &column.type_name));
            let is_written = info.source.is_none() && info.inputs.is_empty();
            if is_written {
                json!({ "key": info.key, "columns": BTreeMap::from_iter(types) })
            } else {
                info.meaning.clone()
            }
        };
        let (before, after) = (compared(earlier), compared(self));
        let change = |(path, before, after): (Vec<&str>, Option<&Value>, Option<&Value>)| DefinitionChange {
            key: path.iter().filter(|key| **key != "parser").join("."),
            before: before.cloned(),
            after: after.cloned(),
        };
        changes_between(&before, &after).into_iter().map(change).collect()
    }
}

fn columns_of(schema: &iceberg::spec::Schema) -> Vec<ColumnEntry> {
    let entry = |field: &iceberg::spec::NestedFieldRef| ColumnEntry {
        name: field.name.clone(),
        type_name: type_name(&field.field_type),
        doc: field.doc.clone(),
        parser: None,
        paths: Vec::new(),
        stored: Type::clone(&field.field_type),
    };
    schema.as_struct().fields().iter().map(entry).collect()
}
