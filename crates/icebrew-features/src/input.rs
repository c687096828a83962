//! What a feature day may see of its inputs.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::DataFrame;
use icebrew_core::{ARRIVAL_DAY, Day, Span, Zone};
use icebrew_table::{Engine, Table, TableName, column, day_literal, within_days};

use crate::{DAY, Result, invalid};

pub type Inputs = BTreeMap<TableName, Input>;

/// A whole input table.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) rows: DataFrame,
    pub(crate) timeline: Timeline,
    pub(crate) table: Option<Table>,
    /// The table's schema. An executor has only this.
    pub(crate) stored: Option<iceberg::spec::SchemaRef>,
}

/// How a table's rows lie in time.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Timeline {
    /// An action table: rows happen at `time`, and are known from their arrival day.
    Events { time: String },
    /// A feature set: rows are for their `day`.
    Features,
    /// Any other table. It can only be taken whole, as it is now.
    Untimed,
}

/// The days that end with the day being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Window {
    Days(i32),
    All,
}

impl Window {
    pub fn first_day(self, last: Day) -> Day {
        match self {
            Self::Days(days) => last - (days - 1),
            Self::All => Day::MIN,
        }
    }
}

impl Input {
    pub fn new(rows: DataFrame, timeline: Timeline) -> Self {
        Self { rows, timeline, table: None, stored: None }
    }

    /// A table tells which of its days have changed, so that the aggregates of the others can be reused.
    pub fn of_table(engine: &Engine, table: Table, timeline: Timeline) -> Result<Self> {
        Ok(Self { rows: engine.read(&table)?, timeline, stored: Some(table.schema().clone()), table: Some(table) })
    }

    /// True for the rows of `window` that were known by the end of `day`.
    pub(crate) fn visible(&self, window: Window, day: Day, zone: Zone) -> Result<Expr> {
        let first = window.first_day(day);
        match (&self.timeline, window) {
            (Timeline::Events { time }, _) => {
                Ok(within_days(column(time), zone, first, day).and(column(ARRIVAL_DAY).lt_eq(day_literal(day))))
            }
            (Timeline::Features, _) => Ok(column(DAY).between(day_literal(first), day_literal(day))),
            (Timeline::Untimed, Window::All) => Ok(lit(true)),
            (Timeline::Untimed, _) => {
                invalid("only an action table or a feature set has days; take other tables with `all`")
            }
        }
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse().ok().and_then(Span::whole_days) {
            Some(days @ 1..) => Ok(Self::Days(days)),
            _ if text == "all" => Ok(Self::All),
            _ => Err(format!("`{text}` is not a window: write whole days, such as 7d, or `all`")),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Days(days) => write!(f, "{days}d"),
            Self::All => f.write_str("all"),
        }
    }
}

icebrew_core::serde_as_text!(Window);
