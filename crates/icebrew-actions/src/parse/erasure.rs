//! Which rows and raw lines are those of erased people.

use std::collections::HashSet;

use icebrew_core::Zone;
use icebrew_table::{Engine, HashedIds};
use serde::{Deserialize, Serialize};

use super::compute::Faults;
use super::extract::{RowBuilder, Scratch};
use super::{CompiledAction, Reject};
use crate::json::{Cell, Event, Lists, Texts, Trie};
use crate::{ActionDefinition, Attribute, Registry, Result};

/// The `reason` of a reject whose line is erased.
pub const ERASED_REASON: &str = "erased";
/// A shorter id could stand in somebody else's event by chance, as a price or a count.
const SHORTEST_UNIQUE_ID: usize = 12;

/// A column that identifies people, and those of its values that are erased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identifier {
    pub name: String,
    /// What actions read under that name.
    pub attributes: Vec<Attribute>,
    pub ids: HashedIds,
}

impl Identifier {
    /// The positions of the columns that have its name, or that read the same under another.
    pub fn columns_in(&self, action: &ActionDefinition) -> impl Iterator<Item = usize> {
        let meaning = |attribute: &Attribute| (attribute.paths(), attribute.parser.sql.clone(), attribute.code.clone());
        let is_own = move |(name, attribute): &(&String, &Attribute)| {
            name.eq_ignore_ascii_case(&self.name)
                || self.attributes.iter().any(|own| meaning(own) == meaning(attribute))
        };
        action.columns.iter().enumerate().filter(move |(_, column)| is_own(column)).map(|(position, _)| position)
    }
}

/// Reads identifiers from raw lines, with the parsers that actions use.
pub struct LineProbe {
    zone: Zone,
    trie: Trie,
    attributes: Vec<(CompiledAction, HashedIds)>,
    all: Vec<HashedIds>,
}

impl LineProbe {
    pub fn new(erased: &[Identifier], engine: &Engine, registry: &Registry) -> Result<Self> {
        let (mut trie, mut attributes) = (Trie::default(), Vec::new());
        for Identifier { attributes: own, ids, .. } in erased {
            for attribute in own {
                attributes.push((CompiledAction::of_attribute(attribute, engine, registry, &mut trie)?, ids.clone()));
            }
        }
        Ok(Self { zone: engine.zone(), trie, attributes, all: erased.iter().map(|id| id.ids.clone()).collect() })
    }

    /// Whether each line is an erased person's. In one that cannot be read, any word that equals an id counts.
    pub fn finds(&self, lines: &[&str]) -> Result<Vec<bool>> {
        let mentions = |line: &str, shortest| self.all.iter().any(|ids| ids.is_mentioned_in(line, shortest));
        let mut found: Vec<_> = lines.iter().map(|line| mentions(line, SHORTEST_UNIQUE_ID)).collect();
        let mut builders: Vec<_> = self.attributes.iter().map(|(one, _)| RowBuilder::new(one, self.zone)).collect();
        let (texts, lists) = (Texts::new(), Lists::new());
        let cells = vec![Cell::Null; self.attributes.iter().map(|(one, _)| one.leaves.len()).max().unwrap_or(0)];
        let mut scratch = Scratch { event: Event::new(&self.trie, &texts), cells, lists: &lists };
        for (number, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_empty()) {
            if scratch.event.scan(line, line.len()).is_err() || scratch.event.has_broken_json() {
                found[number] |= mentions(line, 1);
                continue;
            }
            for ((attribute, _), builder) in self.attributes.iter().zip(&mut builders) {
                attribute.extract(&mut scratch, number as u64, builder);
            }
        }
        for ((attribute, ids), mut builder) in self.attributes.iter().zip(builders) {
            let leaves: Vec<_> =
                builder.leaves.iter_mut().map(|(values, data_type)| values.finish(data_type)).collect();
            let values = attribute.columns[0].evaluate(&leaves, builder.lines.len(), &mut Faults::default())?;
            ids.rows_in(&values)?.set_indices().for_each(|row| found[builder.lines[row] as usize] = true);
        }
        Ok(found)
    }

    /// Blanks the rejects of erased people, and returns their lines.
    pub(super) fn blank(&self, rejects: &mut [Reject]) -> Result<HashSet<u64>> {
        if self.all.is_empty() {
            return Ok(HashSet::new());
        }
        let found =
            self.finds(&Vec::from_iter(rejects.iter().map(|reject| reject.raw.as_deref().unwrap_or_default())))?;
        let lines: HashSet<_> =
            rejects.iter().zip(found).filter(|(_, found)| *found).map(|(reject, _)| reject.line).collect();
        for reject in rejects.iter_mut().filter(|reject| lines.contains(&reject.line)) {
            (reject.raw, reject.reason) = (None, ERASED_REASON.to_owned());
        }
        Ok(lines)
    }
}
