//! Every wanted path, with shared prefixes stored once.
//!
//! A path's value is found in a *frame* of slots. The event has a frame, and so has each element of an array that a
//! path leads into. A node knows which kind of frame holds it, and where.

use std::collections::HashMap;

use super::{Literal, Step};

pub(crate) type NodeId = usize;

/// Node 0 is the event.
#[derive(Debug)]
pub(crate) struct Trie {
    pub(super) nodes: Vec<Node>,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    /// The node whose frame holds this one: the event, or an element.
    pub(super) owner: NodeId,
    pub(super) slot: usize,
    /// For an owner: the slots in its frame.
    pub(super) width: usize,
    /// The slots of the nodes under this one in the same frame.
    pub(super) slots_below: Vec<usize>,
    members: Vec<(String, NodeId)>,
    /// The same as `members`, once there are too many to search in turn.
    member_index: Option<HashMap<String, NodeId, ahash::RandomState>>,
    /// The node of each element. The node before it leads to the first element's frame.
    pub(super) each: Option<NodeId>,
    pub(super) indexes: Vec<(i64, NodeId)>,
    pub(super) filters: Vec<Filter>,
}

/// Filters that test the same member of each element.
#[derive(Debug)]
pub(super) struct Filter {
    pub(super) tested: NodeId,
    pub(super) choices: Vec<(Literal, NodeId)>,
}

/// A frame's first slot leads to the next element's frame. Its second holds the owner's value.
pub(super) const NEXT_FRAME: usize = 0;
const OWN_VALUE: usize = 1;

const FEW_MEMBERS: usize = 12;

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: vec![Node::owner(0)] }
    }
}

impl Trie {
    /// Adds a path, and returns the node of each step.
    pub(crate) fn add(&mut self, steps: &[Step]) -> Vec<NodeId> {
        self.add_under(0, steps).split_off(1)
    }

    /// The names of the event's own members that are wanted.
    pub(crate) fn top_members(&self) -> impl Iterator<Item = &str> {
        self.nodes[0].members.iter().map(|(name, _)| name.as_str())
    }

    /// Returns `start`, then the node of each step.
    fn add_under(&mut self, start: NodeId, steps: &[Step]) -> Vec<NodeId> {
        let mut trail = vec![start];
        for step in steps {
            trail.push(self.child(&trail, step));
        }
        trail
    }

    /// `trail` ends with the parent.
    fn child(&mut self, trail: &[NodeId], step: &Step) -> NodeId {
        let parent = trail[trail.len() - 1];
        let child = match step {
            Step::Member(name) => {
                let new = self.nodes.len();
                self.nodes[parent].add_member(name, new)
            }
            Step::Each => return self.each(trail),
            Step::Index(index) => {
                self.each(trail);
                let new = self.nodes.len();
                entry(&mut self.nodes[parent].indexes, index, new)
            }
            Step::First { members, value } => {
                let (each, steps) = (self.each(trail), Vec::from_iter(members.iter().cloned().map(Step::Member)));
                let tested = self.add_under(each, &steps)[steps.len()];
                let (new, filters) = (self.nodes.len(), &mut self.nodes[parent].filters);
                let position = filters.iter().position(|filter| filter.tested == tested).unwrap_or_else(|| {
                    filters.push(Filter { tested, choices: Vec::new() });
                    filters.len() - 1
                });
                entry(&mut filters[position].choices, value, new)
            }
        };
        if child == self.nodes.len() {
            self.push_under(trail);
        }
        child
    }

    fn each(&mut self, trail: &[NodeId]) -> NodeId {
        let parent = trail[trail.len() - 1];
        self.nodes[parent].each.unwrap_or_else(|| {
            self.push_under(trail);
            let each = self.nodes.len();
            self.nodes.push(Node::owner(each));
            *self.nodes[parent].each.insert(each)
        })
    }

    /// Adds a node to the frame of the last of `trail`.
    fn push_under(&mut self, trail: &[NodeId]) {
        let owner = self.nodes[trail[trail.len() - 1]].owner;
        let slot = self.nodes[owner].width;
        self.nodes[owner].width += 1;
        for &above in trail {
            if self.nodes[above].owner == owner {
                self.nodes[above].slots_below.push(slot);
            }
        }
        self.nodes.push(Node { owner, slot, ..Node::default() });
    }
}

/// The node that `key` has, or else `new`, which it then has.
fn entry<K: PartialEq + Clone>(entries: &mut Vec<(K, NodeId)>, key: &K, new: NodeId) -> NodeId {
    entries.iter().find(|(known, _)| known == key).map(|&(_, child)| child).unwrap_or_else(|| {
        entries.push((key.clone(), new));
        new
    })
}

impl Node {
    fn owner(id: NodeId) -> Self {
        Self { owner: id, slot: OWN_VALUE, width: OWN_VALUE + 1, ..Self::default() }
    }

    fn add_member(&mut self, name: &String, new: NodeId) -> NodeId {
        let child = entry(&mut self.members, name, new);
        if self.members.len() > FEW_MEMBERS {
            let members = &self.members;
            self.member_index.get_or_insert_with(|| members.iter().cloned().collect()).insert(name.clone(), child);
        }
        child
    }

    #[inline]
    pub(super) fn member(&self, name: &str) -> Option<NodeId> {
        match &self.member_index {
            Some(index) => index.get(name).copied(),
            None => self.members.iter().find(|(known, _)| known == name).map(|&(_, child)| child),
        }
    }
}
