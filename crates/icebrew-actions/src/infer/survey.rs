//! Flattens sampled events into the paths that a parser could read.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::json::member_path;

/// Objects used as dictionaries have a path per key, without end.
const MAX_PATHS: usize = 2000;
const MAX_DEPTH: usize = 12;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) paths: IndexMap<String, Path>,
    pub(super) records: Vec<Record>,
}

pub(super) struct Path {
    /// The names along the path, from which a column's name is made.
    pub(super) words: Vec<String>,
    /// The path of the `[*]` that it lies under, if any.
    pub(super) array: Option<String>,
}

/// One event, or one element of an array of objects in an event.
pub(super) struct Record {
    pub(super) file: usize,
    /// For an element: the path of its `[*]`, and its event's position among the records.
    pub(super) array: Option<(String, usize)>,
    /// By the path's position. Arrays and objects that are not followed further stand as they are, cut to a sample.
    pub(super) values: Vec<(usize, Value)>,
}

impl Record {
    pub(super) fn value(&self, path: usize) -> Option<&Value> {
        self.values.iter().find(|(known, _)| *known == path).map(|(_, value)| value)
    }
}

impl Survey {
    pub(super) fn add(&mut self, file: usize, event: &Value) {
        self.records.push(Record { file, array: None, values: Vec::new() });
        self.visit(self.records.len() - 1, "", &mut Vec::new(), event);
    }

    fn visit(&mut self, record: usize, path: &str, words: &mut Vec<String>, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(members) if words.len() < MAX_DEPTH => self.visit_members(record, path, words, members, None),
            Value::String(text)
                if text.starts_with('{')
                    && let Ok(inner @ Value::Object(_)) = serde_json::from_str(text) =>
            {
                self.visit(record, path, words, &inner);
            }
            Value::Array(elements) if elements.is_empty() => {}
            Value::Array(elements)
                if words.len() < MAX_DEPTH
                    && let Some(key) = key_of_pairs(elements) =>
            {
                for pair in elements.iter().filter_map(Value::as_object) {
                    words.push(pair[key].as_str().unwrap_or_default().to_owned());
                    self.visit_members(record, &format!("{path}[?@.{key}=={}]", pair[key]), words, pair, Some(key));
                    words.pop();
                }
            }
            Value::Array(elements) => {
                let sample = elements
                    .iter()
                    .take(20)
                    .map(|element| if element.is_object() { Value::Object(Map::new()) } else { element.clone() });
                self.note(record, path, words, sample.collect());
                if self.records[record].array.is_none() {
                    let each = format!("{path}[*]");
                    for element in elements.iter().filter(|element| element.is_object()) {
                        self.records.push(Record {
                            file: self.records[record].file,
                            array: Some((each.clone(), record)),
                            values: Vec::new(),
                        });
                        self.visit(self.records.len() - 1, &each, words, element);
                    }
                }
            }
            _ => self.note(record, path, words, value.clone()),
        }
    }

    fn visit_members(
        &mut self,
        record: usize,
        path: &str,
        words: &mut Vec<String>,
        members: &Map<String, Value>,
        skip: Option<&str>,
    ) {
        for (name, member) in members.iter().filter(|(name, _)| skip != Some(name.as_str()) && !name.is_empty()) {
            // The `value` of a pair adds nothing to the name.
            let named = skip.is_none();
            words.extend(named.then(|| name.clone()));
            self.visit(record, &member_path(path, name), words, member);
            words.truncate(words.len() - usize::from(named));
        }
    }

    fn note(&mut self, record: usize, path: &str, words: &[String], value: Value) {
        let record = &mut self.records[record];
        let position = match self.paths.get_index_of(path) {
            Some(position) => position,
            None if self.paths.len() >= MAX_PATHS => return,
            None => {
                let array = record.array.as_ref().map(|(array, _)| array.clone());
                self.paths.insert_full(path.to_owned(), Path { words: words.to_vec(), array }).0
            }
        };
        record.values.push((position, value));
    }
}

/// For an array of `{ key, value }` pairs, the name of the key's member.
fn key_of_pairs(elements: &[Value]) -> Option<&'static str> {
    let is_pair = |element: &Value, key: &str| {
        let members = element.as_object().filter(|members| members.get(key).is_some_and(Value::is_string));
        members.is_some_and(|members| members.keys().all(|name| name == key || name == "value"))
    };
    let has_value = elements.iter().any(|element| element.get("value").is_some());
    ["key", "name"].into_iter().find(|key| has_value && elements.iter().all(|element| is_pair(element, key)))
}
