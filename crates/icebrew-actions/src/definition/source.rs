use super::PostgresSpec;
use icebrew_core::{Day, Every, Slot, Span, fill_template};
use icebrew_table::TableName;
use serde::Deserialize;

use crate::{KafkaSpec, Result, invalid};

/// Where raw events come from.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SourceSpec {
    /// A pattern of files. `{{ ds }}` in it stands for the arrival day.
    pub path: Option<String>,
    /// In place of `path`: a table with one event per row.
    pub table: Option<TableName>,
    /// In place of `path`: a topic. Its messages are read from `table`, where a stream lands them.
    pub kafka: Option<KafkaSpec>,
    /// In place of `path`: a database. A run copies its rows to the table `raw.NAME`.
    pub postgres: Option<PostgresSpec>,
    /// How often events arrive. By default, `1d`. Less takes `{{ hour }}` in `path`, or `kafka`.
    pub every: Every,
    /// How long its rejects, messages and copies stay. By default, for ever.
    pub keep: Option<Span>,
    /// The partition column of `table` that gives the arrival day.
    pub arrival_day: Option<String>,
    /// A day waits until this file is in its folder.
    pub ready: Option<String>,
    /// Days, or parts of days, known to have no events.
    pub skip_days: Vec<Slot>,
    /// In a dated source, an event from longer before its arrival day is rejected. By default, `30d`.
    pub max_lateness: Span,
    /// The share of lines that may be malformed, and of an action's rows that may be rejected. By default, 0.05.
    pub max_rejected: f64,
}

impl Default for SourceSpec {
    fn default() -> Self {
        Self {
            path: None,
            table: None,
            kafka: None,
            postgres: None,
            every: Every::DAY,
            keep: None,
            arrival_day: None,
            ready: None,
            skip_days: Vec::new(),
            max_lateness: Span::days(30),
            max_rejected: 0.05,
        }
    }
}

impl SourceSpec {
    pub fn files(path: &str) -> Self {
        Self { path: Some(path.to_owned()), ..Self::default() }
    }

    /// Whether the source says on which day each event arrived.
    pub fn is_dated(&self) -> bool {
        self.kafka.is_some() || self.arrival_day.is_some() || self.path_has("ds")
    }

    pub(crate) fn path_has(&self, name: &str) -> bool {
        self.path.as_deref().is_some_and(|path| fill_template(path, &[(name, "")]) != path)
    }

    /// The intervals that `skip_days` names.
    pub fn skipped(&self) -> impl Iterator<Item = Slot> {
        self.skip_days.iter().flat_map(|&skipped| self.every.first_in(skipped).through(skipped))
    }

    pub fn check(&self) -> Result<()> {
        let has_other_template = |text: &String| Slot::from(Day::MIN).fill(text).contains("{{");
        let finest = if self.every.minutes() % 60 == 0 { "hour" } else { "minute" };
        match self {
            Self { postgres: Some(postgres), .. } => match self {
                Self {
                    path: None,
                    table: None,
                    kafka: None,
                    arrival_day: None,
                    ready: None,
                    every: Every::DAY,
                    ..
                } if self.skip_days.is_empty() => postgres.check(),
                _ => invalid("beside `postgres`, a source takes only `keep`"),
            },
            _ if self.path.is_some() == (self.table.is_some() || self.kafka.is_some()) => {
                invalid("give one of `path`, `table`, `kafka` and `postgres`")
            }
            Self { kafka: Some(_), .. } if self.arrival_day.is_some() || self.ready.is_some() => {
                invalid("`kafka` takes no `arrival_day` or `ready`")
            }
            Self { path: Some(path), .. } if path.ends_with(':') => {
                invalid("put the `path` in quotes: `//` starts a comment")
            }
            Self { path: Some(_), arrival_day: Some(_), .. } => {
                invalid("`arrival_day` is for a `table`; put {{ ds }} in `path`")
            }
            Self { table: Some(_), ready: Some(_), .. } => invalid("`ready` is for a `path`"),
            _ if self.path.iter().chain(&self.ready).any(has_other_template) => {
                invalid("the only templates are {{ ds }}, {{ hour }} and {{ minute }}")
            }
            _ if self.path_has("hour") && !self.path_has("ds") || self.path_has("minute") && !self.path_has("hour") => {
                invalid("{{ minute }} needs {{ hour }} in the path, and that needs {{ ds }}")
            }
            _ if !self.every.is_daily() && self.kafka.is_none() && !self.path_has(finest) => {
                invalid(format!("`every = {}` needs {{{{ {finest} }}}} in the `path`, or `kafka`", self.every))
            }
            _ if self.every.is_daily() && self.skip_days.iter().any(|skipped| !skipped.every().is_daily()) => {
                invalid("`skip_days` takes whole days, unless `every` is shorter")
            }
            _ if !self.skip_days.is_empty() && !self.is_dated() => invalid("`skip_days` needs a dated source"),
            _ if !(0.0..=1.0).contains(&self.max_rejected) => invalid("`max_rejected` is a share from 0 to 1"),
            _ => self.kafka.as_ref().map_or(Ok(()), KafkaSpec::check),
        }
    }
}
