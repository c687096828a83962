//! Writes the project file.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde_json::Value;

use super::roles::{Roles, instant};
use super::survey::{Record, Survey};
use crate::listing::days_in;
use crate::{RawFile, ValueType};

pub(super) fn project_file(files: &[RawFile], survey: &Survey, roles: &Roles) -> String {
    let path_text = |path: usize| quoted(survey.paths.get_index(path).map_or("", |(text, _)| text));
    let (mut paths_by_type, mut types) = (BTreeMap::<_, BTreeSet<usize>>::new(), BTreeMap::<usize, ValueType>::new());
    for event in &roles.events {
        let event_type = match roles.event_type {
            Some(path) if let Some(name) = event.value(path).and_then(Value::as_str) => Some(name),
            Some(_) => continue,
            None => None,
        };
        for (path, value) in attributes(survey, event).filter(|(path, _)| Some(*path) != roles.event_type) {
            paths_by_type.entry(event_type).or_default().insert(*path);
            types
                .entry(*path)
                .and_modify(|known| *known = widen(known, type_of(value)))
                .or_insert_with(|| type_of(value));
        }
    }
    let names = column_names(survey, Some(roles.time), types.keys().copied());
    let shared: Vec<_> =
        types.keys().copied().filter(|path| paths_by_type.values().all(|paths| paths.contains(path))).collect();
    let columns = |paths: &mut dyn Iterator<Item = &usize>, indent: &str| {
        let lines = paths.map(|path| format!("{indent}  {0} = {0}_v1\n", names[path])).join("");
        if lines.is_empty() { lines } else { format!("{indent}columns {{\n{lines}{indent}}}\n") }
    };

    let mut text =
        format!("# Drafted from {} events. Remove what you do not need, then: icebrew run\n", roles.events.len());
    text += &format!(
        "name = events\n\nsources.events {{\n  path = {}\n}}\n\nparsers {{\n",
        quoted(&source_path(files, roles))
    );
    for (&path, value_type) in &types {
        let details = match (path == roles.time, roles.unit, value_type) {
            (true, Some(unit), _) => {
                format!("timestamp, unit = {}, required = true", format!("{unit:?}").to_lowercase())
            }
            (true, None, _) => "timestamp, required = true".to_owned(),
            (false, _, ValueType::List(_)) => quoted(&value_type.to_string()),
            (false, ..) => value_type.to_string(),
        };
        text += &format!("  {}_v1 {{ path = {}, type = {details} }}\n", names[&path], path_text(path));
    }
    text += &format!("}}\n\ntemplates.event {{\n  source = events\n  time = {0}\n  sort = [{0}]\n", names[&roles.time]);
    text += &match roles.id {
        Some(id) => format!("  dedup.key = [{}]\n", names[&id]),
        None => "  # No event id was found. To drop resent events, add: dedup.key = [COLUMN, ...]\n".to_owned(),
    };
    let always: BTreeSet<_> = shared.into_iter().chain([roles.time]).chain(roles.id).collect();
    text += &format!("{}}}\n\nactions {{\n", columns(&mut always.iter(), "  "));
    let mut taken = HashSet::new();
    for (event_type, paths) in &paths_by_type {
        text += &format!(
            "  {}_v1 = ${{templates.event}} {{\n",
            unique(identifier(event_type.unwrap_or("event")), &mut taken)
        );
        if let Some((path, name)) = roles.event_type.zip(*event_type) {
            text += &format!("    match {{ {} = {} }}\n", path_text(path), quoted(name));
        }
        text += &format!("{}  }}\n", columns(&mut paths.difference(&always), "    "));
    }
    text + "}\n"
}

/// An event's own values, after those of the line around it.
pub(super) fn attributes<'a>(survey: &'a Survey, event: &'a Record) -> impl Iterator<Item = &'a (usize, Value)> {
    let outer = event.array.iter().flat_map(move |(each, line)| {
        let is_the_array = move |path: usize| {
            survey.paths.get_index(path).is_some_and(|(text, _)| each.strip_suffix("[*]") == Some(text))
        };
        survey.records[*line].values.iter().filter(move |(path, _)| !is_the_array(*path))
    });
    outer.chain(&event.values)
}

pub(super) fn type_of(value: &Value) -> ValueType {
    match value {
        Value::Bool(_) => ValueType::Boolean,
        Value::Number(number) if number.is_i64() => ValueType::Long,
        // Too long for a long, and a double would change it.
        Value::Number(number) if number.as_f64().is_some_and(|number| number.abs() >= 9e15) => ValueType::String,
        Value::Number(_) => ValueType::Double,
        Value::String(text) if text.len() > "YYYY-MM-DD".len() && instant(value, None).is_some() => {
            ValueType::Timestamp
        }
        Value::String(_) => ValueType::String,
        Value::Array(elements) => {
            match elements.iter().filter(|element| !element.is_null()).map(type_of).reduce(|a, b| widen(&a, b)) {
                None | Some(ValueType::Json | ValueType::List(_)) => ValueType::Json,
                Some(element) => ValueType::List(Box::new(element)),
            }
        }
        Value::Null | Value::Object(_) => ValueType::Json,
    }
}

/// The narrowest type that reads both.
pub(super) fn widen(known: &ValueType, other: ValueType) -> ValueType {
    use ValueType::{Double, Json, List, Long};
    match (known, other) {
        (known, other) if *known == other => other,
        (Long | Double, Long | Double) => Double,
        (List(known), List(other)) => List(Box::new(widen(known, *other))),
        (Json | List(_), _) | (_, Json | List(_)) => Json,
        _ => ValueType::String,
    }
}

pub(super) fn column_names(
    survey: &Survey,
    time: Option<usize>,
    paths: impl Iterator<Item = usize> + Clone,
) -> BTreeMap<usize, String> {
    let name = |path: usize, short: bool| {
        let known = &survey.paths[path];
        let words = &known.words[usize::from(known.array.is_some() && known.words.len() > 1)..];
        // GA4 wraps each parameter in a member named after its type.
        let is_wrapper = |word: &String| short && words.len() > 2 && word.ends_with("_value");
        identifier(&words[..words.len() - usize::from(words.last().is_some_and(is_wrapper))].join("_"))
    };
    let short_names = paths.clone().counts_by(|path| name(path, true));
    let mut taken = HashSet::from([icebrew_core::ARRIVAL_DAY.to_owned()]);
    let time_first = paths.sorted_by_key(|&path| Some(path) != time);
    time_first
        .map(|path| {
            let wanted = if Some(path) == time {
                "event_time".to_owned()
            } else {
                name(path, short_names[&name(path, true)] == 1)
            };
            (path, unique(wanted, &mut taken))
        })
        .collect()
}

/// `text` in snake case, as a name that needs no quotes in SQL or HOCON.
pub fn identifier(text: &str) -> String {
    let mut spaced = String::new();
    for (before, char) in std::iter::once(' ').chain(text.chars()).tuple_windows() {
        spaced.extend((before.is_ascii_lowercase() && char.is_ascii_uppercase()).then_some(' '));
        spaced.push(if char.is_ascii_alphanumeric() { char.to_ascii_lowercase() } else { ' ' });
    }
    let name = spaced.split_whitespace().join("_");
    let is_keyword = ["include", "null", "true", "false"].contains(&name.as_str());
    if name.starts_with(|first: char| first.is_ascii_lowercase()) && !is_keyword { name } else { format!("x{name}") }
}

fn unique(wanted: String, taken: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or(wanted)
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// A pattern for the files. It is dated if a date in their paths is when their events arrived.
fn source_path(files: &[RawFile], roles: &Roles) -> String {
    let days: Vec<_> = files.iter().map(|file| days_in(&file.name).last()).collect();
    let arrived_then = |event: &&&Record| {
        days[event.file]
            .zip(roles.day_of(event))
            .is_some_and(|(arrival, day)| (arrival - 30..=arrival + 1).contains(&day))
    };
    let is_dated = days.iter().all(Option::is_some)
        && roles.events.iter().filter(arrived_then).count() * 100 >= roles.events.len() * 97;
    // The names may end up among `{a,b}`.
    let escaped = |name: &str| icebrew_io::Glob::escape(name).replace(',', "[,]");
    let templates = files.iter().zip(&days).map(|(file, day)| match day {
        Some(day) if is_dated => escaped(&file.name).replace(&day.to_string(), "{{ ds }}"),
        _ => escaped(&file.name),
    });
    let split: Vec<Vec<String>> = templates.map(|template| template.split('/').map(str::to_owned).collect()).collect();
    let depth = split.iter().map(Vec::len).min().unwrap_or(0);
    let part = |position: usize| {
        let names: BTreeSet<_> = split.iter().map(|parts| parts[position].as_str()).collect();
        let extension =
            names.iter().map(|name| name.find('.').map_or("", |dot| &name[dot..])).all_equal_value().unwrap_or("");
        let has_day = names.iter().all(|name| name.contains("{{ ds }}"));
        // Other days' folders will hold files of other names.
        let is_part_of_day = is_dated && position + 1 == depth && !has_day;
        match names.iter().exactly_one() {
            Ok(name) if !is_part_of_day => (*name).to_owned(),
            _ if has_day => format!("*{{{{ ds }}}}*{extension}"),
            _ if is_dated => format!("*{extension}"),
            _ => format!("{{{}}}", names.iter().join(",")),
        }
    };
    (0..depth).map(part).join("/")
}
