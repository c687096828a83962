use std::fmt;

use icebrew_core::Span;
use icebrew_table::TableName;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Anomaly, Metric, Result, invalid};

/// Constraints on one table or file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Suite {
    /// The table to check.
    pub table: Option<TableName>,
    /// In place of `table`: a Parquet, CSV, TSV or JSON Lines file.
    pub file: Option<String>,
    /// For a table that is no action table or feature set: the column by whose days to judge it.
    pub time: Option<String>,
    /// By default `error`, which holds a failing day back. `warning` only reports.
    pub level: Level,
    /// Each is measured and judged by itself.
    pub constraints: Vec<Constraint>,
    /// Shown in the catalog.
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

/// A metric, its arguments, and the bounds that its value must keep. Bounds are inclusive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    /// What is measured.
    pub metric: Metric,
    /// The measured column. A member of a struct is written `a.b`.
    pub column: Option<String>,
    /// For a metric of several columns.
    #[serde(default)]
    pub columns: Vec<String>,
    /// For `compliance`: SQL that must be true of a row.
    pub predicate: Option<String>,
    /// For `pattern_match`: a regular expression that must match somewhere in the text.
    pub pattern: Option<String>,
    /// For `exact_quantile` and `approx_quantile`: from 0 to 1.
    pub quantile: Option<f64>,
    /// For `data_type`: what values must read as. By default, the most common type.
    #[serde(rename = "type")]
    pub text_type: Option<TextType>,
    /// For `histogram`: the value whose share is measured.
    pub value: Option<Value>,
    /// For `is_contained_in`: the allowed values.
    pub values: Option<Vec<Value>>,
    /// In place of `values`: `[low, high]`, both included.
    pub range: Option<[f64; 2]>,
    /// For `schema`: types by column, as SQL names them.
    pub expect: Option<IndexMap<String, String>>,
    /// For `references` and `row_count_match`: the other table.
    pub table: Option<TableName>,
    /// For `references`: the other table's columns, if their names differ.
    pub to: Option<Vec<String>>,
    /// For `distribution_drift`: how many earlier days to compare with. By default 7.
    pub days: Option<u16>,
    /// For `custom_sql`: a query that gives one number. The judged rows are the table `rows`.
    pub sql: Option<String>,
    /// Only rows for which this is true are measured.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
    /// The only value that passes. An assertion such as `is_unique` with no bound must equal 1.
    pub equals: Option<f64>,
    /// The `max` of `freshness`, as a length of time.
    pub max_age: Option<Span>,
    /// Takes bounds from the earlier days that passed.
    pub anomaly: Option<Anomaly>,
}

/// What a value's text looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextType {
    Null,
    Integral,
    Fractional,
    Boolean,
    String,
    /// Integral or fractional.
    Numeric,
}

/// Where a value must lie.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Bounds {
    pub(crate) const NONE: Self = Self { min: f64::NEG_INFINITY, max: f64::INFINITY };

    pub(crate) fn and(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// NaN keeps no bound.
    pub(crate) fn allows(self, value: f64) -> bool {
        self.min <= value && value <= self.max
    }
}

impl fmt::Display for Bounds {
    /// Such as `>= 1 and <= 5`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = if self.min == self.max { vec![("=", self.min)] } else { vec![(">=", self.min), ("<=", self.max)] };
        sides
            .into_iter()
            .filter(|(_, bound)| bound.is_finite())
            .map(|(sign, bound)| format!("{sign} {bound}"))
            .format(" and ")
            .fmt(f)
    }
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

    /// The table or file.
    pub fn subject(&self) -> String {
        self.table.as_ref().map(ToString::to_string).or(self.file.clone()).unwrap_or_default()
    }
}

/// The keys that say how a value is judged, and not what is measured.
const JUDGING_KEYS: [&str; 5] = ["min", "max", "equals", "anomaly", "max_age"];

impl Constraint {
    pub fn on(metric: Metric, column: &str) -> Self {
        Self { metric, column: Some(column.to_owned()), ..Self::default() }
    }

    /// Whether earlier days take part in judging it.
    pub fn looks_back(&self) -> bool {
        self.anomaly.is_some() || self.metric == Metric::DistributionDrift
    }

    pub(crate) fn column_names(&self) -> impl Iterator<Item = &String> {
        self.column.iter().chain(&self.columns)
    }

    /// The keys that are set, as a project file has them.
    pub fn keys(&self) -> Vec<(String, Value)> {
        let Value::Object(keys) = serde_json::json!(self) else { return Vec::new() };
        keys.into_iter()
            .filter(|(key, value)| !value.is_null() && (key != "columns" || !self.columns.is_empty()))
            .collect()
    }

    /// Those keys that are particular to its metric.
    fn arguments(&self) -> impl Iterator<Item = (String, Value)> {
        let is_common =
            |key: &str| ["metric", "column", "columns", "where"].contains(&key) || JUDGING_KEYS.contains(&key);
        self.keys().into_iter().filter(move |(key, _)| !is_common(key))
    }

    pub(crate) fn problem(&self) -> Option<String> {
        let (signature, bounds) = (self.metric.signature(), self.bounds());
        let given =
            self.arguments().map(|(key, _)| key).chain(self.max_age.map(|_| "max_age".to_owned())).collect_vec();
        let is_taken =
            |key: &&String| signature.required.contains(&key.as_str()) || signature.optional.contains(&key.as_str());
        Some(if !signature.columns.contains(&self.column_names().count()) {
            match signature.columns.into_inner() {
                (0, _) => "takes no column; to measure some rows, use `where`",
                (1, 1) => "takes one `column`",
                (2, _) => "takes two `columns`",
                _ => "takes `columns`",
            }
            .to_owned()
        } else if let Some(missing) = signature.required.iter().find(|key| !given.iter().any(|given| given == *key)) {
            format!("needs `{missing}`")
        } else if let Some(stray) = given.iter().find(|key| !is_taken(key)) {
            format!("takes no `{stray}`")
        } else if self.metric == Metric::IsContainedIn && self.values.is_some() == self.range.is_some() {
            "needs either `values` or `range`".to_owned()
        } else if self.quantile.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            "needs a `quantile` from 0 to 1".to_owned()
        } else if self.days == Some(0) {
            "needs `days` above 0".to_owned()
        } else if self.to.as_ref().is_some_and(|to| to.len() != self.column_names().count()) {
            "needs as many columns in `to` as in `columns`".to_owned()
        } else if [self.min, self.max, self.equals].into_iter().flatten().any(f64::is_nan) || bounds.min > bounds.max {
            "has bounds that no value can keep".to_owned()
        } else if !self.has_bounds() && !self.metric.is_assertion() {
            "needs `min`, `max`, `equals` or `anomaly`".to_owned()
        } else {
            return self
                .anomaly
                .as_ref()
                .and_then(Anomaly::problem)
                .map(|problem| format!("has an `anomaly` that {problem}"));
        })
    }

    fn has_bounds(&self) -> bool {
        self.min.or(self.max).or(self.equals).is_some() || self.max_age.is_some() || self.anomaly.is_some()
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let exactly = self
            .equals
            .or((!self.has_bounds()).then_some(1.0))
            .map_or(Bounds::NONE, |value| Bounds { min: value, max: value });
        let age = self.max_age.map_or(f64::INFINITY, |age| age.duration().as_secs_f64());
        exactly
            .and(Bounds { min: self.min.unwrap_or(f64::NEG_INFINITY), max: self.max.unwrap_or(f64::INFINITY).min(age) })
    }

    /// What is measured, such as `mean(price) where country = 'DE'`. A metric's history goes by it.
    pub fn measure(&self) -> String {
        let argument = |(key, value): (String, Value)| match key.as_str() {
            "predicate" | "sql" => text_of(&value).split_whitespace().join(" "),
            _ => format!("{key} = {}", text_of(&value)),
        };
        let arguments = self.column_names().cloned().chain(self.arguments().map(argument)).join(", ");
        let arguments = if arguments.is_empty() { arguments } else { format!("({arguments})") };
        format!("{}{arguments}{}", self.metric, self.filter.iter().map(|filter| format!(" where {filter}")).join(""))
    }
}

/// A value without quotes.
pub(crate) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
