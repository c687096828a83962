//! The path that tells events apart. It picks the actions worth trying on a line, and shows new kinds of event.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::json::{Event, Literal, NodeId, Step, Trie, Value, parse_path};
use crate::{ActionDefinition, Result, StagedAction};

/// Past these, the path holds no event types, and counting more would only cost memory.
const MAX_TYPES: usize = 1000;
const MAX_TYPE_BYTES: usize = 200;

/// Each worker counts in a clone of its own.
#[derive(Clone)]
pub(super) struct EventTypes {
    node: Option<NodeId>,
    /// The path's `[*]`s.
    arrays: Vec<NodeId>,
    types: HashMap<String, usize, ahash::RandomState>,
    /// For each type, how often it was seen and the actions that could match it. The first is for all other lines.
    entries: Vec<(u64, Vec<usize>)>,
}

impl EventTypes {
    pub(super) fn new(actions: &[StagedAction], trie: &mut Trie) -> Result<Self> {
        let path = type_path(actions.iter().map(|action| &action.definition));
        let steps = path.map(|path| parse_path(path)).transpose()?.unwrap_or_default();
        let nodes = trie.add(&steps);
        let arrays: Vec<_> =
            steps.iter().zip(&nodes).filter(|(step, _)| **step == Step::Each).map(|(_, &node)| node).collect();
        let wanted: Vec<_> =
            actions.iter().map(|action| names(&action.definition, path?).filter(|_| arrays.is_empty())).collect();
        let candidates = |name: Option<&String>| {
            wanted
                .iter()
                .positions(|names| names.as_ref().is_none_or(|names| name.is_some_and(|name| names.contains(name))))
                .collect()
        };
        let known: Vec<_> = wanted.iter().flatten().flatten().unique().collect();
        Ok(Self {
            node: nodes.last().copied(),
            types: known.iter().map(|&name| name.clone()).zip(1..).collect(),
            entries: [None].into_iter().chain(known.into_iter().map(Some)).map(|name| (0, candidates(name))).collect(),
            arrays,
        })
    }

    /// Counts the event's type, and returns the actions that could match it.
    #[inline]
    pub(super) fn observe(&mut self, event: &mut Event) -> &[usize] {
        let entry = self.count(0, event);
        &self.entries[entry].1
    }

    fn count(&mut self, depth: usize, event: &mut Event) -> usize {
        if let Some(&each) = self.arrays.get(depth) {
            event.any_element(each, |event| {
                self.count(depth + 1, event);
                false
            });
            return 0;
        }
        let Some(Value::Text(name)) = self.node.map(|node| event.value(node)) else { return 0 };
        let entry = match self.types.get(name) {
            Some(&entry) => entry,
            None if self.types.len() >= MAX_TYPES || name.len() > MAX_TYPE_BYTES => return 0,
            None => {
                self.types.insert(name.to_owned(), self.entries.len());
                self.entries.push((0, self.entries[0].1.clone()));
                self.entries.len() - 1
            }
        };
        self.entries[entry].0 += 1;
        entry
    }

    pub(super) fn add_counts_to(&self, counts: &mut BTreeMap<String, u64>) {
        for (name, &entry) in self.types.iter().filter(|(_, entry)| self.entries[**entry].0 > 0) {
            *counts.entry(name.clone()).or_default() += self.entries[entry].0;
        }
    }
}

/// The path at which most of `actions` match a name.
pub fn type_path<'a>(actions: impl Iterator<Item = &'a ActionDefinition> + Clone) -> Option<&'a String> {
    let paths = actions.clone().flat_map(|action| action.matches.keys()).unique();
    let uses = |path: &str| actions.clone().filter(|action| names(action, path).is_some()).count();
    paths.filter(|path| uses(path) > 0).max_by_key(|path| (uses(path), path.contains("event")))
}

fn names(action: &ActionDefinition, path: &str) -> Option<Vec<String>> {
    action.matches.get(path)?.iter().map(|value| value.plain_text().map(str::to_owned)).collect()
}

/// A note for each event type that no action names, though one names it with other case, spacing or punctuation.
pub fn near_misses<'a>(
    actions: impl Iterator<Item = &'a ActionDefinition>,
    seen: impl Iterator<Item = (&'a String, u64)>,
) -> Vec<String> {
    let plain = |name: &str| -> String {
        let narrow = |char| if let '！'..='～' = char { char::from((char as u32 - 0xfee0) as u8) } else { char };
        name.chars().map(narrow).filter(|char| char.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    };
    let named: Vec<_> =
        actions.flat_map(|action| action.matches.values().flatten()).filter_map(Literal::plain_text).collect();
    let by_plain: HashMap<_, _> = named.iter().map(|&name| (plain(name), name)).collect();
    let note = |(name, count): (&String, u64)| {
        let meant = by_plain.get(&plain(name)).filter(|_| !named.contains(&name.as_str()))?;
        Some(format!(
            "The event type {name:?} ({count}) is not {meant:?}; if it means the same, add it to that `match`."
        ))
    };
    seen.filter_map(note).collect()
}
