//! Finds the values of all wanted paths in one walk over an event.

use std::collections::HashMap;

use sonic_rs::{JsonContainerTrait, JsonValueTrait, Value};
use typed_arena::Arena;

use super::{Literal, Step};

pub(crate) type NodeId = usize;

/// Every wanted path, with shared prefixes stored once. Node 0 is the event.
#[derive(Debug)]
pub(crate) struct Trie {
    nodes: Vec<Node>,
}

#[derive(Debug, Default)]
struct Node {
    members: Vec<(String, NodeId)>,
    /// The same as `members`, once there are too many to search in turn.
    member_index: Option<HashMap<String, NodeId, ahash::RandomState>>,
    indexes: Vec<(i64, NodeId)>,
    filters: Vec<Filter>,
    /// The node of `[*]`. The node before it holds the array.
    each: Option<NodeId>,
    /// The children to walk into: those that have children.
    branches: Vec<NodeId>,
    descendants: Vec<NodeId>,
}

/// Filters on the same member share one pass over the array.
#[derive(Debug)]
struct Filter {
    members: Vec<String>,
    choices: Vec<(Literal, NodeId)>,
}

const FEW_MEMBERS: usize = 12;

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: vec![Node::default()] }
    }
}

impl Trie {
    /// Adds a path, and returns the node of each step.
    pub(crate) fn add(&mut self, steps: &[Step]) -> Vec<NodeId> {
        let mut trail = vec![0];
        for step in steps {
            let (parent, known) = (trail[trail.len() - 1], self.nodes.len());
            let child = self.child(parent, step);
            let new = known..self.nodes.len();
            trail.iter().for_each(|&above| self.nodes[above].descendants.extend(new.clone()));
            if let [.., above, _] = trail[..]
                && self.nodes[above].each != Some(parent)
                && !self.nodes[above].branches.contains(&parent)
            {
                self.nodes[above].branches.push(parent);
            }
            trail.push(child);
        }
        trail.split_off(1)
    }

    /// The names of the event's own members that are wanted.
    pub(crate) fn top_members(&self) -> impl Iterator<Item = &str> {
        self.nodes[0].members.iter().map(|(name, _)| name.as_str())
    }

    fn child(&mut self, parent: NodeId, step: &Step) -> NodeId {
        fn entry<K: PartialEq + Clone>(entries: &mut Vec<(K, NodeId)>, key: &K, new: NodeId) -> NodeId {
            entries.iter().find(|(known, _)| known == key).map(|&(_, child)| child).unwrap_or_else(|| {
                entries.push((key.clone(), new));
                new
            })
        }
        let new = self.nodes.len();
        let node = &mut self.nodes[parent];
        let child = match step {
            Step::Member(name) => {
                let child = entry(&mut node.members, name, new);
                if node.members.len() > FEW_MEMBERS {
                    let members = &node.members;
                    node.member_index
                        .get_or_insert_with(|| members.iter().cloned().collect())
                        .insert(name.clone(), child);
                }
                child
            }
            Step::Index(index) => entry(&mut node.indexes, index, new),
            Step::Each => *node.each.get_or_insert(new + 1),
            Step::First { members, value } => {
                let position = node.filters.iter().position(|filter| filter.members == *members).unwrap_or_else(|| {
                    node.filters.push(Filter { members: members.clone(), choices: Vec::new() });
                    node.filters.len() - 1
                });
                entry(&mut node.filters[position].choices, value, new)
            }
        };
        self.nodes.resize_with(new.max(child + 1), Node::default);
        child
    }
}

impl Node {
    #[inline]
    fn member(&self, name: &str) -> Option<NodeId> {
        match &self.member_index {
            Some(index) => index.get(name).copied(),
            None => self.members.iter().find(|(known, _)| known == name).map(|&(_, child)| child),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot<'a> {
    Missing,
    Found(&'a Value),
    /// The path leads through a string that starts like JSON and is not.
    Broken,
}

impl<'a> Slot<'a> {
    #[inline]
    pub(crate) fn value(self) -> Option<&'a Value> {
        if let Self::Found(value) = self { Some(value) } else { None }
    }
}

/// One event, with the value at each node. Nodes under a `[*]` show the element last given to [`Event::enter`].
pub(crate) struct Event<'a> {
    trie: &'a Trie,
    slots: Vec<Slot<'a>>,
    /// JSON parsed out of strings.
    inner_documents: &'a Arena<Value>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(trie: &'a Trie, root: &'a Value, inner_documents: &'a Arena<Value>) -> Self {
        let mut event = Self { trie, slots: vec![Slot::Missing; trie.nodes.len()], inner_documents };
        event.slots[0] = Slot::Found(root);
        event.walk(0);
        event
    }

    #[inline]
    pub(crate) fn slot(&self, node: NodeId) -> Slot<'a> {
        self.slots[node]
    }

    pub(crate) fn has_broken_json(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Broken))
    }

    /// The array that the `[*]` at `each` runs over.
    pub(crate) fn array(&self, each: NodeId) -> Slot<'a> {
        self.slots[each - 1]
    }

    /// The elements of that array. As RFC 9535 has it, those of an object are its values.
    pub(crate) fn elements(&self, each: NodeId) -> impl Iterator<Item = &'a Value> + use<'a> {
        let container = self.array(each).value();
        let elements = container.and_then(Value::as_array).map_or(&[][..], |array| array.as_slice());
        let members = container
            .and_then(Value::as_object)
            .map(|object| object.iter().collect::<indexmap::IndexMap<_, _>>().into_values().collect::<Vec<_>>());
        elements.iter().chain(members.unwrap_or_default())
    }

    pub(crate) fn enter(&mut self, each: NodeId, element: &'a Value) {
        self.fill_below(each, Slot::Missing);
        self.slots[each] = Slot::Found(element);
        self.walk(each);
    }

    fn fill_below(&mut self, node: NodeId, slot: Slot<'a>) {
        self.trie.nodes[node].descendants.iter().for_each(|&below| self.slots[below] = slot);
    }

    fn walk(&mut self, id: NodeId) {
        let node = &self.trie.nodes[id];
        let Some(mut value) = self.slots[id].value().filter(|_| !node.descendants.is_empty()) else { return };
        if let Some(text) = value.as_str() {
            if !text.trim_start().starts_with(['{', '[']) {
                return;
            }
            match super::parse(text) {
                Ok(inner) => value = self.inner_documents.alloc(inner),
                Err(_) => return self.fill_below(id, Slot::Broken),
            }
        }
        if let Some(object) = value.as_object() {
            // Of two equal keys the last wins, as in browsers.
            for (name, member) in object.iter() {
                if let Some(child) = node.member(name) {
                    self.slots[child] = Slot::Found(member);
                }
            }
        } else if let Some(array) = value.as_array() {
            self.pick_elements(node, array.as_slice());
        } else {
            return;
        }
        if let Some(each) = node.each {
            self.slots[each - 1] = Slot::Found(value);
        }
        node.branches.iter().for_each(|&child| self.walk(child));
    }

    fn pick_elements(&mut self, node: &Node, elements: &'a [Value]) {
        for &(index, child) in &node.indexes {
            let position = usize::try_from(if index < 0 { index + elements.len() as i64 } else { index }).ok();
            self.slots[child] = position.and_then(|position| elements.get(position)).map_or(Slot::Missing, Slot::Found);
        }
        for filter in &node.filters {
            // Backwards, so that the first match is the one that stays.
            for element in elements.iter().rev() {
                let found = filter.members.iter().try_fold(element, |value, name| {
                    value.as_object()?.iter().filter(|(known, _)| known == name).last().map(|(_, member)| member)
                });
                for (_, child) in filter.choices.iter().filter(|(wanted, _)| wanted.equals(found)) {
                    self.slots[*child] = Slot::Found(element);
                }
            }
        }
    }
}
