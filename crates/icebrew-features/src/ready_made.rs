//! Sets that most shops want, each written out as SQL over its inputs.

use icebrew_core::{Every, Slot, Span, Zone};
use icebrew_table::{TableName, quoted};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{FeatureError, FeatureSetSpec, Inputs, Result, Timeline, Window, field, invalid};

const STARTED_AT: &str = "started_at";

/// Runs of events with no pause longer than `gap`. The set's key is who they belong to, and `started_at`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sessions {
    /// The action tables whose rows are the events.
    pub of: Vec<TableName>,
    /// A longer pause ends a session.
    pub gap: Span,
    /// A day has the sessions that began within it.
    pub window: Window,
}

/// Who was last seen on each device. The set's key is the device.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// The action tables that show users on devices.
    pub of: Vec<TableName>,
    /// The column that names the user.
    pub user: String,
    /// How far back to look.
    pub window: Window,
}

/// Each row of one action, with the last row of another that came before it. The set's key is that of the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LastTouch {
    /// The action table whose rows each get a touch.
    pub of: TableName,
    /// The action table that the touches come from.
    pub touch: TableName,
    /// The columns in which the two must be equal.
    pub on: Vec<String>,
    /// How long before a row its touch may be.
    pub within: Span,
    /// The columns to take from the touch. Each comes out as `touch_NAME`.
    #[serde(default)]
    pub columns: Vec<String>,
    /// A day has the rows of `of` that happened within it.
    pub window: Window,
}

pub(crate) trait ReadyMade {
    fn window(&self) -> Window;
    fn inputs(&self, every: Every) -> Vec<(TableName, Window)>;
    fn sql(&self, query: &Query) -> Result<String>;
}

/// What the SQL is written for. Within it, columns go by numbers, so that no name of the user's can clash.
pub(crate) struct Query<'a> {
    pub(crate) key: &'a [String],
    pub(crate) inputs: &'a Inputs,
    pub(crate) slot: Slot,
    pub(crate) zone: Zone,
}

impl FeatureSetSpec {
    pub(crate) fn ready_made(&self) -> impl Iterator<Item = &dyn ReadyMade> {
        let kinds: [Option<&dyn ReadyMade>; 3] = [
            self.sessions.as_ref().map(|it| it as _),
            self.identity.as_ref().map(|it| it as _),
            self.last_touch.as_ref().map(|it| it as _),
        ];
        kinds.into_iter().flatten()
    }
}

/// `c0, c1, …` for the positions `columns`.
fn numbered(columns: std::ops::Range<usize>) -> String {
    columns.map(|position| format!("c{position}")).join(", ")
}

/// `c0 AS first, c1 AS second, …`
fn named(names: &[impl AsRef<str>]) -> String {
    names.iter().enumerate().map(|(position, name)| format!("c{position} AS {}", quoted(name.as_ref()))).join(", ")
}

impl Query<'_> {
    /// An action's rows as `c0, c1, …`, `at` and `kind`, less those with a null in the first `needed` columns.
    fn events(&self, table: &TableName, kind: usize, columns: &[Option<&String>], needed: usize) -> Result<String> {
        let input = self.inputs.get(table).ok_or_else(|| FeatureError::NotAnInput(table.clone()))?;
        let Timeline::Events { time } = &input.timeline else {
            return invalid(format!("`{table}` is no action table"));
        };
        let stored = |name: &Option<&String>| match name.map(|name| field(input.rows.schema().as_arrow(), name)) {
            Some(Err(error)) => invalid(format!("in `{table}`, {error}")),
            Some(Ok(field)) => Ok(quoted(field.name())),
            None => Ok("NULL".to_owned()),
        };
        let columns: Vec<_> = columns.iter().map(stored).try_collect()?;
        Ok(format!(
            "SELECT {}, {} AS at, {kind} AS kind FROM {}.{} WHERE true{}",
            columns.iter().enumerate().map(|(position, name)| format!("{name} AS c{position}")).join(", "),
            quoted(time),
            quoted(&table.namespace),
            quoted(&table.table),
            columns[..needed].iter().map(|name| format!(" AND {name} IS NOT NULL")).join("")
        ))
    }

    /// The rows of several actions that have all of `columns`.
    fn all_events(&self, tables: &[TableName], columns: &[&String]) -> Result<String> {
        if tables.is_empty() || !tables.iter().all_unique() {
            return invalid("`of` needs one or more different action tables");
        }
        let columns = columns.iter().copied().map(Some).collect_vec();
        let selects = tables.iter().enumerate().map(|(kind, table)| self.events(table, kind, &columns, columns.len()));
        Ok(selects.collect::<Result<Vec<_>>>()?.join(" UNION ALL "))
    }
}

impl ReadyMade for Sessions {
    fn window(&self) -> Window {
        self.window
    }

    /// Only the events before the window tell whether a session began in it.
    fn inputs(&self, every: Every) -> Vec<(TableName, Window)> {
        self.of.iter().map(|table| (table.clone(), self.window.and(self.gap, every))).collect()
    }

    fn sql(&self, query: &Query) -> Result<String> {
        let owner = query.key.iter().filter(|name| *name != STARTED_AT).collect_vec();
        if owner.is_empty() || owner.len() == query.key.len() {
            return invalid(format!(
                "the `key` of sessions is who they belong to and their start, as in [device, {STARTED_AT}]"
            ));
        }
        let (events, who, gap) = (query.all_events(&self.of, &owner)?, numbered(0..owner.len()), self.gap.micros());
        let (start, end) = (query.zone.start_of(self.window.first(query.slot)), query.zone.end_of(query.slot));
        let counts = self
            .of
            .iter()
            .enumerate()
            .map(|(kind, table)| format!("count(CASE WHEN kind = {kind} THEN 1 END) AS {}", quoted(&table.table)));
        let (owner, counts) = (named(&owner), counts.format(", "));
        Ok(format!(
            "WITH events AS ({events}),
               paused AS (SELECT *, CAST(at AS BIGINT) - CAST(lag(at) OVER (PARTITION BY {who} ORDER BY at) AS BIGINT) AS pause FROM events),
               placed AS (SELECT *, max(CASE WHEN pause IS NULL OR pause > {gap} THEN at END) OVER (PARTITION BY {who} ORDER BY at) AS began FROM paused)
             SELECT {owner}, began AS {STARTED_AT}, max(at) AS ended_at,
               (CAST(max(at) AS BIGINT) - CAST(began AS BIGINT)) / 1e6 AS seconds,
               CAST(max(at) AS BIGINT) + {gap} >= {end} AS is_open, {counts}
             FROM placed WHERE CAST(began AS BIGINT) >= {start} GROUP BY {who}, began"
        ))
    }
}

impl ReadyMade for Identity {
    fn window(&self) -> Window {
        self.window
    }

    fn inputs(&self, _: Every) -> Vec<(TableName, Window)> {
        self.of.iter().map(|table| (table.clone(), self.window)).collect()
    }

    fn sql(&self, query: &Query) -> Result<String> {
        let events = query.all_events(&self.of, &query.key.iter().chain([&self.user]).collect_vec())?;
        let (device, user) = (numbered(0..query.key.len()), format!("c{}", query.key.len()));
        Ok(format!(
            "WITH events AS ({events}),
               pairs AS (SELECT {device}, {user}, min(at) AS earliest, max(at) AS latest FROM events GROUP BY {device}, {user}),
               ranked AS (
                 SELECT *, count(*) OVER (PARTITION BY {device}) AS sharing,
                   row_number() OVER (PARTITION BY {device} ORDER BY latest DESC, {user} DESC) AS place FROM pairs)
             SELECT {}, {user} AS {}, earliest AS first_seen, latest AS last_seen, sharing AS users FROM ranked WHERE place = 1",
            named(query.key),
            quoted(&self.user)
        ))
    }
}

impl ReadyMade for LastTouch {
    fn window(&self) -> Window {
        self.window
    }

    fn inputs(&self, every: Every) -> Vec<(TableName, Window)> {
        vec![(self.of.clone(), self.window), (self.touch.clone(), self.window.and(self.within, every))]
    }

    /// One sort and no join, so that a visitor with many of both costs no more than their sum.
    fn sql(&self, query: &Query) -> Result<String> {
        if self.on.is_empty() || self.of == self.touch {
            return invalid("`last_touch` needs two different actions, and one or more columns in `on`");
        }
        let own = self.on.iter().chain(query.key).unique_by(|name| name.to_lowercase()).collect_vec();
        let absent = |count| std::iter::repeat_n(None, count);
        let of_result = own.iter().copied().map(Some).chain(absent(self.columns.len())).collect_vec();
        let shared = self.on.iter().unique_by(|name| name.to_lowercase()).count();
        let of_touch = of_result[..shared].iter().copied().chain(absent(own.len() - shared));
        let of_touch = of_touch.chain(self.columns.iter().map(Some)).collect_vec();
        let (touches, results) =
            (query.events(&self.touch, 0, &of_touch, shared)?, query.events(&self.of, 1, &of_result, 0)?);

        let (on, within) = (numbered(0..shared), self.within.micros());
        let taken =
            (own.len()..).zip(&self.columns).map(|(position, name)| (format!("c{position}"), format!("touch_{name}")));
        let taken = [("at".to_owned(), "touched_at".to_owned())].into_iter().chain(taken).collect_vec();
        let ties = taken[1..].iter().map(|(value, _)| format!(", {value} NULLS FIRST")).join("");
        let carried = taken.iter().map(|(value, _)| {
            format!("first_value({value}) OVER (PARTITION BY {on}, touches ORDER BY kind) AS touch_{value}")
        });
        let shown = taken.iter().map(|(value, name)| {
            let is_recent = format!("touches > 0 AND CAST(at AS BIGINT) - CAST(touch_at AS BIGINT) <= {within}");
            format!("CASE WHEN {is_recent} THEN touch_{value} END AS {}", quoted(name))
        });
        let (own, carried, shown) = (named(&own), carried.format(", "), shown.format(", "));
        Ok(format!(
            "WITH events AS ({touches} UNION ALL {results}),
               counted AS (
                 SELECT *, sum(1 - kind) OVER (PARTITION BY {on} ORDER BY at, kind{ties} ROWS UNBOUNDED PRECEDING) AS touches
                 FROM events),
               touched AS (SELECT *, {carried} FROM counted)
             SELECT {own}, at AS happened_at, {shown} FROM touched WHERE kind = 1"
        ))
    }
}
