//! What a feature day may see of its inputs.

use std::collections::BTreeMap;

use datafusion::dataframe::DataFrame;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, lit};
use icebrew_core::{ARRIVAL_DAY, ARRIVED_BY, Day, Every, Slot, Zone};
use icebrew_table::{Engine, Table, TableName, column, day_literal, instant_literal};

use crate::{DAY, Result, TIMESTAMP, Window, invalid};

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
    /// Copies of a database, each known from its arrival day.
    Copies(Copies),
    /// Any other table. It can only be taken whole, as it is now.
    Untimed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Copies {
    /// The days that have a copy, in order.
    pub days: Vec<Day>,
    /// If a copy holds only changed rows: the key, and the column that says when each changed.
    pub changes: Option<(Vec<String>, String)>,
}

impl Copies {
    /// The database as it was known by the end of `day`.
    pub fn as_of(&self, rows: DataFrame, day: Day, zone: Zone) -> Result<DataFrame> {
        let Some((key, updated_at)) = &self.changes else {
            let newest = self.days.iter().rfind(|&&copied| copied <= day);
            return Ok(rows.filter(newest.map_or(lit(false), |&day| column(ARRIVAL_DAY).eq(day_literal(day))))?);
        };
        // A first copy may stand for days before it was made.
        let is_later = column(updated_at).gt_eq(instant_literal(zone.start_of(day + 1), zone));
        let known = rows.filter(column(ARRIVAL_DAY).lt_eq(day_literal(day)).and(is_later.is_not_true()))?;
        Self::newest(known, key)
    }

    /// The row of each key's last copy.
    pub fn newest(rows: DataFrame, key: &[String]) -> Result<DataFrame> {
        const NEWNESS: &str = "__icebrew_newness";
        let (key, order) = (key.iter().map(|name| column(name)).collect(), column(ARRIVAL_DAY).sort(false, false));
        let ranked = rows.with_column(NEWNESS, row_number().partition_by(key).order_by(vec![order]).build()?)?;
        Ok(ranked.filter(column(NEWNESS).eq(lit(1u64)))?.drop_columns(&[NEWNESS])?)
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

    /// The rows of `window` that were known by the end of `slot`.
    pub(crate) fn visible(&self, window: Window, slot: Slot, zone: Zone) -> Result<DataFrame> {
        let (first, is_daily) = (window.first(slot), slot.every().is_daily());
        let [start, end] = [zone.start_of(first), zone.end_of(slot)].map(|instant| instant_literal(instant, zone));
        let is_visible = match (&self.timeline, window) {
            (Timeline::Events { time }, _) => {
                let has_arrived = match is_daily {
                    true => column(ARRIVAL_DAY).lt_eq(day_literal(slot.day())),
                    false => column(ARRIVED_BY).lt_eq(end.clone()),
                };
                column(time).gt_eq(start).and(column(time).lt(end)).and(has_arrived)
            }
            (Timeline::Features, _) if is_daily => {
                column(DAY).between(day_literal(first.day()), day_literal(slot.day()))
            }
            (Timeline::Features, _) => column(TIMESTAMP).gt(start).and(column(TIMESTAMP).lt_eq(end)),
            (Timeline::Copies(copies), Window::Days(1)) => {
                return copies.as_of(self.rows.clone(), Every::DAY.last_by(slot).day(), zone);
            }
            (Timeline::Copies(_), _) => {
                return invalid("a set sees one day's copy of a database, so take it with `1d`");
            }
            (Timeline::Untimed, Window::All) => lit(true),
            (Timeline::Untimed, _) => {
                return invalid("only an action table or a feature set has days; take other tables with `all`");
            }
        };
        Ok(self.rows.clone().filter(is_visible)?)
    }
}
