use std::fmt;

use icebrew_table::TableName;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Result, invalid};

/// Constraints on one table or file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Suite {
    pub table: Option<TableName>,
    pub file: Option<String>,
    /// For a table that is no action table or feature set: the column by whose days to judge it.
    pub time: Option<String>,
    pub level: Level,
    pub constraints: Vec<Constraint>,
    pub description: Option<String>,
}

/// Whether a constraint that does not pass holds its day back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Error,
    Warning,
}

/// A metric, and the bounds that its value must keep. Bounds are inclusive.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    pub metric: Metric,
    pub column: Option<String>,
    #[serde(default)]
    pub columns: Vec<String>,
    pub predicate: Option<String>,
    /// Only rows for which this is true are measured.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub equals: Option<f64>,
}

/// Deequ's analyzers, with Deequ's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// The number of rows.
    Size,
    /// The share of rows in which `column` is not null.
    Completeness,
    /// The share of rows whose `columns` hold values that no other row does. Rows with only nulls are left out.
    Uniqueness,
    /// The share of rows for which `predicate` is true.
    Compliance,
    /// The mean of `column`, without its nulls.
    Mean,
}

impl Suite {
    pub fn check(&self) -> Result<()> {
        if self.table.is_some() == self.file.is_some() {
            return invalid("give either `table` or `file`");
        }
        if self.constraints.is_empty() {
            return invalid("it has no `constraints`");
        }
        let check = |(number, constraint): (usize, &Constraint)| match constraint.problem() {
            Some(problem) => invalid(format!("constraint {} ({}) {problem}", number + 1, constraint.metric)),
            None => Ok(()),
        };
        self.constraints.iter().enumerate().try_for_each(check)
    }
}

impl Constraint {
    pub(crate) fn column_names(&self) -> impl Iterator<Item = &String> {
        self.column.iter().chain(&self.columns)
    }

    fn problem(&self) -> Option<&'static str> {
        match (self.metric, self.column_names().count(), self.predicate.is_some()) {
            _ if self.bounds().next().is_none() => Some("needs `min`, `max` or `equals`"),
            _ if self.min.zip(self.max).is_some_and(|(min, max)| min > max) => Some("has a `min` above its `max`"),
            (Metric::Size, 0, false)
            | (Metric::Completeness | Metric::Mean, 1, false)
            | (Metric::Uniqueness, 1.., false)
            | (Metric::Compliance, 0, true) => None,
            (Metric::Size, ..) => Some("takes no column or predicate; to count some rows, use `where`"),
            (Metric::Completeness | Metric::Mean, ..) => Some("takes one `column`"),
            (Metric::Uniqueness, ..) => Some("takes `columns`"),
            (Metric::Compliance, ..) => Some("takes a `predicate`"),
        }
    }

    fn bounds(&self) -> impl Iterator<Item = (&'static str, f64)> {
        [(">=", self.min), ("<=", self.max), ("=", self.equals)]
            .into_iter()
            .filter_map(|(sign, bound)| Some((sign, bound?)))
    }

    /// Such as `>= 1 and <= 5`.
    pub(crate) fn bounds_text(&self) -> String {
        self.bounds().map(|(sign, bound)| format!("{sign} {bound}")).join(" and ")
    }

    /// NaN keeps no bound.
    pub(crate) fn allows(&self, value: f64) -> bool {
        self.min.is_none_or(|min| value >= min)
            && self.max.is_none_or(|max| value <= max)
            && self.equals.is_none_or(|equals| value == equals)
    }

    /// What is measured, such as `mean(price) where country = 'DE'`.
    pub(crate) fn measure(&self) -> String {
        let arguments = self.column_names().chain(&self.predicate).join(", ");
        let arguments = if arguments.is_empty() { arguments } else { format!("({arguments})") };
        format!("{}{arguments}{}", self.metric, self.filter.iter().map(|filter| format!(" where {filter}")).join(""))
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
