//! What raw events hold, for someone who is about to define an action.

use std::collections::{BTreeMap, HashMap, HashSet};

use icebrew_table::Engine;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::draft::{attributes, column_names, type_of, widen};
use super::roles::Roles;
use super::survey::{Record, Survey};
use crate::json::{Step, parse_path};
use crate::{Attribute, ParserSpec, RawFile, Result, ValueType};

/// Enough to show each attribute of a kind of event.
const MOST_LINES: usize = 1000;
const EXAMPLES: usize = 3;
const EXAMPLE_CHARS: usize = 80;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Discovery {
    /// The path that tells events apart, if one does.
    pub type_path: Option<String>,
    /// How often the sample has each type.
    pub types: BTreeMap<String, u64>,
    /// How many events the attributes are drawn from.
    pub events: usize,
    pub attributes: Vec<FoundAttribute>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FoundAttribute {
    /// A name for its column.
    pub column: String,
    /// A parser that reads all the sampled values.
    pub parser: ParserSpec,
    /// The share of events that have it.
    pub share: f64,
    pub examples: Vec<String>,
}

impl Discovery {
    /// Samples the start of `files`: events of one type if it is given, or else all.
    /// With no `type_path`, it finds one.
    pub async fn of(
        engine: &Engine,
        files: Vec<RawFile>,
        type_path: Option<String>,
        event_type: Option<String>,
    ) -> Result<Self> {
        let engine = engine.clone();
        tokio::task::spawn_blocking(move || {
            let survey = sample(&engine, &files, event_type.as_deref().unwrap_or_default())?;
            Ok(Self::of_survey(&survey, type_path, event_type.as_deref()))
        })
        .await?
    }

    fn of_survey(survey: &Survey, type_path: Option<String>, wanted: Option<&str>) -> Self {
        let roles = Roles::find(survey).ok();
        let text_of = |path: usize| survey.paths.get_index(path).map_or("", |(text, _)| text);
        let type_path = type_path.or_else(|| Some(text_of(roles.as_ref()?.event_type?).to_owned()));
        let steps = type_path.as_deref().and_then(|path| parse_path(path).ok());
        let position = survey.paths.keys().position(|path| parse_path(path).ok() == steps);
        let type_in = |record: &Record| Some(record.value(position?)?.as_str()?.to_owned());
        let is_event = |record: &Record| match (&type_path, type_in(record)) {
            (None, _) => record.array.is_none(),
            (_, found) => found.is_some_and(|found| wanted.is_none_or(|wanted| wanted == found)),
        };
        let elements = survey.records.iter().filter_map(|record| Some((record.array.as_ref()?.1, record)));
        let elements: HashMap<_, _> = elements.into_group_map();
        let events = survey.records.iter().enumerate().filter(|(_, record)| is_event(record)).collect_vec();
        let mut seen = BTreeMap::<usize, (HashSet<usize>, Vec<&Value>)>::new();
        for &(number, event) in &events {
            let of_elements = elements.get(&number).into_iter().flatten().flat_map(|element| &element.values);
            for (path, value) in attributes(survey, event).chain(of_elements) {
                let (holders, values) = seen.entry(*path).or_default();
                holders.insert(number);
                values.push(value);
            }
        }
        seen.retain(|path, _| Some(*path) != position);
        let time = roles.as_ref().map(|roles| (roles.time, roles.unit));
        let names = column_names(survey, time.map(|(path, _)| path), seen.keys().copied());
        let attribute = |(path, (holders, values)): (usize, (HashSet<_>, Vec<&Value>))| {
            let narrowest = values.iter().copied().map(type_of).reduce(|a, b| widen(&a, b));
            let parser = match time {
                Some((time, unit)) if time == path => {
                    ParserSpec { unit, ..ParserSpec::new(text_of(path), ValueType::Timestamp) }
                }
                _ => ParserSpec::new(text_of(path), narrowest.unwrap_or(ValueType::Json)),
            };
            let example = |value: &Value| value.to_string().chars().take(EXAMPLE_CHARS).collect();
            FoundAttribute {
                column: names[&path].clone(),
                parser,
                share: holders.len() as f64 / events.len() as f64,
                examples: values.into_iter().unique().take(EXAMPLES).map(example).collect(),
            }
        };
        let types = events.iter().filter_map(|(_, event)| type_in(event)).counts();
        Self {
            attributes: seen.into_iter().map(attribute).collect(),
            types: types.into_iter().map(|(name, count)| (name, count as u64)).collect(),
            events: events.len(),
            type_path,
        }
    }

    /// The attributes that `parser` reads. It is empty unless the events have all that it needs.
    pub fn read_by(&self, parser: &Attribute) -> Vec<&FoundAttribute> {
        let any_element = |step| if let Step::Index(_) = step { Step::Each } else { step };
        let steps = |parser: &ParserSpec| {
            Some(parse_path(parser.path.as_ref()?).ok()?.into_iter().map(any_element).collect_vec())
        };
        let found_at = |wanted: Vec<Step>| {
            // An array of plain values is one attribute.
            let wanted = wanted.strip_suffix(&[Step::Each]).unwrap_or(&wanted);
            self.attributes.iter().find(|found| steps(&found.parser).is_some_and(|found| found.starts_with(wanted)))
        };
        let paths = parser.parts().into_iter().filter_map(|part| steps(&part.parser));
        paths.map(found_at).collect::<Option<_>>().unwrap_or_default()
    }
}

/// The first lines that hold `text`, which spares parsing the others.
fn sample(engine: &Engine, files: &[RawFile], text: &str) -> Result<Survey> {
    // JSON can spell other characters in several ways.
    let word = text.split(|char: char| !char.is_ascii_alphanumeric() && char != '_').max_by_key(|word| word.len());
    let finder = memchr::memmem::Finder::new(word.unwrap_or_default());
    let (mut survey, mut lines, mut bytes) = (Survey::default(), 0, 0);
    for (number, file) in files.iter().enumerate() {
        if lines == MOST_LINES || bytes >= super::SAMPLE_BYTES {
            break;
        }
        bytes += super::read_lines(engine, file, super::SAMPLE_BYTES - bytes, |line| {
            if let Some(event) = finder.find(line).and_then(|_| super::as_event(line)) {
                survey.add(number, &event);
                lines += 1;
            }
            lines < MOST_LINES
        })?;
    }
    Ok(survey)
}
