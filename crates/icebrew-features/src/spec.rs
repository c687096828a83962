use icebrew_core::{Every, Span};
use icebrew_table::{Codec, TableName};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ready_made::ReadyMade;
use crate::{Identity, LastTouch, PythonFunction, Result, Sessions, Window, invalid};

/// A feature set: `sql` or `python` over `inputs`, `aggregate` over the table `from`, a ready-made one, or else one that is written to.
///
/// It serialises to what decides its rows, which is what a version means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FeatureSetSpec {
    /// The columns that say whose a row is. They are never null, and unique together with `timestamp`.
    pub key: Vec<String>,
    /// How often it is built. By default, `1d`.
    #[serde(skip_serializing_if = "Every::is_daily")]
    pub every: Every,
    /// A query over `inputs`. `{{ ds }}`, `{{ hour }}` and `{{ minute }}` stand for the start of the interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    /// In place of `sql`: a function over `inputs`, written `module:function`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonFunction>,
    /// The SQL type of each column that `python` returns.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub columns: IndexMap<String, String>,
    /// The tables that `sql` or `python` reads, and how far back.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub inputs: IndexMap<TableName, Window>,
    /// The table that `aggregate` reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TableName>,
    /// In place of `sql`: aggregates by key. Each gives a column `NAME_WINDOW` per window.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub aggregate: IndexMap<String, AggregateSpec>,
    /// In place of `sql`: runs of events with no long pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sessions: Option<Sessions>,
    /// In place of `sql`: who was last seen on each device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// In place of `sql`: each row of one action, with the last row of another before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_touch: Option<LastTouch>,
    /// More columns, as SQL over the others.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub derived: IndexMap<String, String>,
    /// How long after its timestamp a value stays good. By default, for ever.
    #[serde(skip_serializing)]
    pub ttl: Option<Span>,
    /// How long after its timestamp production has a value. Joins wait as long. By default, not at all.
    #[serde(skip_serializing)]
    pub delay: Option<Span>,
    /// How long its days stay. By default, for ever.
    #[serde(skip_serializing)]
    pub keep: Option<Span>,
    /// Whether a run pushes it to the online store. By default, no.
    #[serde(skip_serializing)]
    pub online: bool,
    /// Of its new files, in place of the project's.
    #[serde(skip_serializing)]
    pub compression: Option<Codec>,
    /// No longer built. Its table stays.
    #[serde(skip_serializing)]
    pub retired: bool,
    /// Free text for catalogs and `features list`.
    #[serde(skip_serializing)]
    pub description: Option<String>,
    /// Who answers for it, as free text.
    #[serde(skip_serializing)]
    pub owner: Option<String>,
    /// What each column means, as free text.
    #[serde(skip_serializing)]
    pub docs: IndexMap<String, String>,
}

/// Gives one column per window, named `NAME_WINDOW`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AggregateSpec {
    /// What to compute.
    pub op: Op,
    /// The column to aggregate. Without one, `count` and `time_since_last` go by rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// A SQL condition. Only rows for which it holds count.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// How far back each column looks, such as `[1d, 7d]`.
    pub windows: Vec<Window>,
    /// Makes each value a map, with an entry per value of this column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The length of `last_k` and `top_k`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k: Option<usize>,
    /// For the op `quantile`: which one, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantile: Option<f64>,
}

impl AggregateSpec {
    pub fn new(op: Op, column: Option<&str>, windows: impl Into<Vec<Window>>) -> Self {
        Self {
            op,
            column: column.map(str::to_owned),
            filter: None,
            windows: windows.into(),
            by: None,
            k: None,
            quantile: None,
        }
    }

    fn problem(&self) -> Option<String> {
        const LARGEST_K: usize = 10_000;
        if self.windows.is_empty() || !self.windows.iter().all_unique() {
            Some("needs one or more different `windows`".to_owned())
        } else if self.column.is_none() && !matches!(self.op, Op::Count | Op::TimeSinceLast) {
            Some("needs a `column`".to_owned())
        } else if matches!(self.op, Op::LastK | Op::TopK) != self.k.is_some()
            || self.k.is_some_and(|k| !(1..=LARGEST_K).contains(&k))
        {
            Some(format!(
                "is wrong in `k`: `last_k` and `top_k` need one from 1 to {LARGEST_K}, and other ops take none"
            ))
        } else if (self.op == Op::Quantile) != self.quantile.is_some()
            || self.quantile.is_some_and(|share| !(0.0..=1.0).contains(&share))
        {
            Some("is wrong in `quantile`: the op `quantile` needs one from 0 to 1, and other ops take none".to_owned())
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// Of a sample.
    Stddev,
    CountDistinct,
    ApproxCountDistinct,
    First,
    Last,
    /// The latest values, newest first.
    LastK,
    /// The most frequent values, most frequent first.
    TopK,
    Quantile,
    /// In seconds, up to the row's `timestamp`.
    TimeSinceLast,
}

impl FeatureSetSpec {
    /// Each table that the set reads, and how far back.
    pub fn windows(&self) -> Vec<(TableName, Window)> {
        let implied = self.ready_made().flat_map(|made| made.inputs(self.every));
        self.inputs.clone().into_iter().chain(self.from.clone().zip(self.longest_aggregate())).chain(implied).collect()
    }

    pub(crate) fn aggregate_windows(&self) -> impl Iterator<Item = Window> {
        self.aggregate.values().flat_map(|aggregate| &aggregate.windows).copied()
    }

    pub(crate) fn longest_aggregate(&self) -> Option<Window> {
        self.aggregate_windows().max_by_key(|window| window.minutes())
    }

    /// Whether it has no definition, and gets its rows from [`FeatureStore::write`](crate::FeatureStore::write).
    pub fn is_written(&self) -> bool {
        self.sql.is_none()
            && self.python.is_none()
            && self.inputs.is_empty()
            && self.from.is_none()
            && self.aggregate.is_empty()
            && self.derived.is_empty()
            && self.ready_made().next().is_none()
    }

    pub fn check(&self) -> Result<()> {
        let takes_inputs = usize::from(self.sql.is_some()) + usize::from(self.python.is_some());
        let ways = takes_inputs + usize::from(self.from.is_some()) + self.ready_made().count();
        let has_its_parts =
            (takes_inputs == 0) == self.inputs.is_empty() && self.from.is_some() != self.aggregate.is_empty();
        if !(ways == 1 && has_its_parts || self.is_written()) {
            return invalid(
                "give either `sql` with `inputs`, `python` with `inputs`, `from` with `aggregate`, `sessions`, `identity` or `last_touch`",
            );
        }
        let mut windows = self
            .inputs
            .values()
            .copied()
            .chain(self.aggregate_windows())
            .chain(self.ready_made().map(ReadyMade::window));
        if let Some(window) = windows.find(|window| !window.fits(self.every)) {
            return invalid(format!(
                "`{window}` is not a window of whole intervals, as the set is built every {}; set `every`",
                self.every
            ));
        } else if self.is_written() && !self.every.is_daily() {
            return invalid("`every` is for a set that runs build");
        }
        if self.python.is_some() == self.columns.is_empty() {
            return invalid(
                "`python` needs the `columns` that it returns, with their types, and nothing else takes them",
            );
        }
        if self.python.is_some() && !self.inputs.keys().map(|input| &input.table).all_unique() {
            return invalid("`python` gets its inputs by their names, so no two can have the same");
        }
        if self.key.is_empty() && !self.is_written() || !self.key.iter().all_unique() {
            return invalid("`key` needs one or more different columns");
        }
        if self.ttl == Some(Span::seconds(0)) {
            return invalid("with a `ttl` of 0 no value would be good; leave it out to keep values for ever");
        }
        let problem =
            self.aggregate.iter().find_map(|(name, aggregate)| Some(format!("`{name}` {}", aggregate.problem()?)));
        problem.map_or(Ok(()), invalid)
    }
}
