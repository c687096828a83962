//! Finds the paths of an event's time, type and id.

use std::collections::{HashMap, HashSet};

use icebrew_core::{Day, Zone};
use itertools::Itertools;
use serde_json::Value;

use super::survey::{Record, Survey};
use crate::json::TimeFormat;
use crate::{ActionError, Result, TimeUnit};

const MAX_EVENT_TYPES: usize = 500;

/// Paths are positions in the survey.
pub(super) struct Roles<'a> {
    /// The records that are events: the lines, or the elements of the array that holds the time.
    pub(super) events: Vec<&'a Record>,
    pub(super) time: usize,
    pub(super) unit: Option<TimeUnit>,
    pub(super) event_type: Option<usize>,
    pub(super) id: Option<usize>,
}

impl<'a> Roles<'a> {
    pub(super) fn find(survey: &'a Survey) -> Result<Self> {
        let arrays = survey.paths.values().map(|path| path.array.as_deref()).unique();
        let candidates = arrays.filter_map(|array| {
            let within = |record: &&Record| record.array.as_ref().map(|(path, _)| path.as_str()) == array;
            let events: Vec<_> = survey.records.iter().filter(within).collect();
            let columns = common_columns(&events);
            let (time, unit) = find_time(survey, &columns)?;
            let event_type = find_type(survey, &columns);
            Some(Self { id: find_id(survey, &columns, &events), events, time, unit, event_type })
        });
        // A batch may have a time of its own, so the level that also has a type is preferred, then the outer one.
        let best = candidates.min_by_key(|roles| (roles.event_type.is_none(), roles.events[0].array.is_some()));
        best.ok_or_else(|| {
            ActionError::CannotInfer(
                "no attribute holds a time in ISO 8601 or since the epoch; write its parser by hand, with a `format`"
                    .to_owned(),
            )
        })
    }

    pub(super) fn day_of(&self, event: &Record) -> Option<Day> {
        instant(event.value(self.time)?, self.unit).map(|instant| Zone::UTC.day_of(instant))
    }
}

pub(super) fn instant(value: &Value, unit: Option<TimeUnit>) -> Option<i64> {
    let format = unit.map_or(TimeFormat::Iso, TimeFormat::Epoch);
    match value {
        Value::String(text) => format.instant(text.trim(), Zone::UTC),
        Value::Number(number) => format.instant(&number.to_string(), Zone::UTC),
        _ => None,
    }
}

/// The values of each path that nearly every event has, in the order in which the paths were met.
fn common_columns<'a>(events: &[&'a Record]) -> Vec<(usize, Vec<&'a Value>)> {
    let columns = events.iter().flat_map(|event| &event.values).map(|(path, value)| (*path, value)).into_group_map();
    columns
        .into_iter()
        .filter(|(_, values)| values.len() * 10 >= events.len() * 9)
        .sorted_by_key(|(path, _)| *path)
        .collect()
}

/// The path's names in lower case, joined with nothing between them, and the last of them alone.
fn names(survey: &Survey, path: usize) -> (String, String) {
    let plain = |word: &String| word.to_lowercase().replace(|char: char| !char.is_alphanumeric(), "");
    let words = &survey.paths[path].words;
    (words.iter().map(plain).collect(), words.last().map(plain).unwrap_or_default())
}

fn find_time(survey: &Survey, columns: &[(usize, Vec<&Value>)]) -> Option<(usize, Option<TimeUnit>)> {
    const YEARS_1990_TO_2100: std::ops::Range<i64> = 631_152_000_000_000..4_102_444_800_000_000;
    const PLAIN_NAMES: [&str; 8] =
        ["ts", "time", "timestamp", "eventtime", "eventtimestamp", "eventts", "occurredat", "datetime"];
    let candidate = |(path, values): &(usize, Vec<&Value>)| {
        let (_, name) = names(survey, *path);
        let named_as_time = ["time", "date"].iter().any(|part| name.contains(part))
            || name.ends_with("ts")
            || name.ends_with("at")
            || name == "t";
        let fits = |unit: &Option<TimeUnit>| {
            let sample = values.iter().step_by(values.len().div_ceil(500));
            let hits = sample
                .clone()
                .filter(|value| instant(value, *unit).is_some_and(|time| YEARS_1990_TO_2100.contains(&time)));
            (unit.is_none() || named_as_time) && hits.count() * 10 >= sample.count() * 9
        };
        let unit = [None, Some(TimeUnit::S), Some(TimeUnit::Ms), Some(TimeUnit::Us), Some(TimeUnit::Ns)]
            .into_iter()
            .find(fits)?;
        let distinct = values.iter().collect::<HashSet<_>>().len();
        let is_plain = PLAIN_NAMES.contains(&name.as_str());
        Some(((is_plain, std::cmp::Reverse(survey.paths[*path].words.len()), distinct), *path, unit))
    };
    columns.iter().rev().filter_map(candidate).max_by_key(|(score, ..)| *score).map(|(_, path, unit)| (path, unit))
}

fn find_type(survey: &Survey, columns: &[(usize, Vec<&Value>)]) -> Option<usize> {
    const NAMES: [&str; 10] =
        ["eventname", "eventtype", "event", "action", "actiontype", "eventaction", "type", "kind", "name", "e"];
    let candidate = |(path, values): &(usize, Vec<&Value>)| {
        let (whole, last) = names(survey, *path);
        let depth = survey.paths[*path].words.len() - usize::from(survey.paths[*path].array.is_some());
        // `page.type` or `app.name` describe something other than the event.
        let rank = NAMES
            .iter()
            .position(|name| *name == whole || *name == last && (depth == 1 || name.starts_with("event")))?;
        let types: HashSet<_> = values.iter().filter_map(|value| value.as_str()).collect();
        (1..=MAX_EVENT_TYPES).contains(&types.len()).then_some(((types.len() == 1, rank, depth), *path))
    };
    columns.iter().filter_map(candidate).min().map(|(_, path)| path)
}

/// De-duplicating by a wrong id would lose events, so events that share one must agree on nearly everything.
fn find_id(survey: &Survey, columns: &[(usize, Vec<&Value>)], events: &[&Record]) -> Option<usize> {
    const NAMES: [&str; 7] = ["eventid", "eventuuid", "messageid", "insertid", "eid", "uuid", "id"];
    let identifies = |path: usize| {
        let mut firsts: HashMap<&Value, &Record> = HashMap::new();
        let agree = events.iter().filter_map(|event| Some((event.value(path)?, *event))).all(|(id, event)| {
            let first = *firsts.entry(id).or_insert(event);
            event.values.iter().filter(|(path, value)| first.value(*path) != Some(value)).count()
                <= event.values.len() / 10
        });
        agree && firsts.len() * 2 > events.len()
    };
    let named = |&(path, _): &(usize, _)| {
        let (whole, last) = names(survey, path);
        let depth = survey.paths[path].words.len() - usize::from(survey.paths[path].array.is_some());
        NAMES.iter().position(|name| *name == whole || *name == last && depth == 1).map(|rank| (rank, path))
    };
    columns.iter().filter_map(named).sorted().map(|(_, path)| path).find(|&path| identifies(path))
}
