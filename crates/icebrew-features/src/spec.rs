use icebrew_core::Span;
use icebrew_table::TableName;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Result, Window, invalid};

/// A computed feature set: `sql` over `inputs`, or `aggregate` over the table `from`.
///
/// It serialises to what decides its rows, which is what a version means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeatureSetSpec {
    pub key: Vec<String>,
    /// `{{ ds }}` in it stands for the day being built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub inputs: IndexMap<TableName, Window>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TableName>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub aggregate: IndexMap<String, AggregateSpec>,
    /// How long a value stays good.
    #[serde(skip_serializing)]
    pub ttl: Option<Span>,
    /// No longer built. Its table stays.
    #[serde(skip_serializing)]
    pub retired: bool,
    #[serde(skip_serializing)]
    pub description: Option<String>,
}

/// Gives one column per window, named `NAME_WINDOW`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AggregateSpec {
    pub op: Op,
    /// Without one, `count` counts rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

impl FeatureSetSpec {
    /// Each table that the set reads, and how far back.
    pub fn windows(&self) -> Vec<(TableName, Window)> {
        let longest = self.aggregate.values().flat_map(|aggregate| &aggregate.windows).max().copied();
        self.inputs.clone().into_iter().chain(self.from.clone().zip(longest)).collect()
    }

    pub fn check(&self) -> Result<()> {
        let is_sql = self.sql.is_some() && !self.inputs.is_empty() && self.from.is_none() && self.aggregate.is_empty();
        let is_aggregate =
            self.from.is_some() && !self.aggregate.is_empty() && self.sql.is_none() && self.inputs.is_empty();
        if !is_sql && !is_aggregate {
            return invalid("give either `sql` with `inputs`, or `from` with `aggregate`");
        }
        if self.key.is_empty() || !self.key.iter().all_unique() {
            return invalid("`key` needs one or more different columns");
        }
        for (name, aggregate) in &self.aggregate {
            if aggregate.windows.is_empty() || !aggregate.windows.iter().all_unique() {
                return invalid(format!("`{name}` needs one or more different `windows`"));
            }
            if aggregate.op != Op::Count && aggregate.column.is_none() {
                return invalid(format!("`{name}` needs a `column`"));
            }
        }
        Ok(())
    }
}
