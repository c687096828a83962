//! The keys that each object had in earlier events.
//!
//! Events mostly repeat their keys in the same order, and comparing with the expected key costs far less than
//! scanning one and looking it up.

use wide::{CmpEq, u8x32};

use super::NodeId;
use super::tokens::{BLOCK, first_block};

/// A trie node's id, or a higher number for an object that no path leads into.
pub(super) type ShapeId = usize;

/// Objects used as dictionaries have keys without end.
const MAX_KEYS: usize = 1024;
const MAX_SHAPES: usize = 4096;

pub(super) struct Shapes(Vec<Vec<KnownKey>>);

#[derive(Clone, Copy)]
struct KnownKey {
    /// The key as written, through its colon, and whatever followed.
    written: u8x32,
    /// A bit for each byte of the key. None if it is too long to be known.
    mask: u32,
    length: u32,
    member: Member,
}

#[derive(Clone, Copy)]
pub(super) enum Member {
    Wanted(NodeId),
    /// With the shape of the objects in it, once it has held one.
    Unwanted(Option<u32>),
}

impl Shapes {
    pub(super) fn new(nodes: usize) -> Self {
        Self(vec![Vec::new(); nodes])
    }

    /// If `text` starts with the key last seen at `position`: its length, and its member.
    #[inline(always)]
    pub(super) fn expect(&self, shape: ShapeId, position: usize, text: &[u8]) -> Option<(usize, Member)> {
        let key = self.0[shape].get(position)?;
        let same = first_block(text).simd_eq(key.written).to_bitmask();
        (key.mask != 0 && same & key.mask == key.mask).then_some((key.length as usize, key.member))
    }

    /// Notes that the key at `position` is the first `length` bytes of `text`.
    #[inline(always)]
    pub(super) fn learn(
        &mut self,
        shape: ShapeId,
        position: usize,
        text: &[u8],
        length: usize,
        node: Option<NodeId>,
    ) -> Member {
        let keys = &mut self.0[shape];
        let inner = match keys.get(position) {
            Some(KnownKey { member: Member::Unwanted(inner), .. }) => *inner,
            _ => None,
        };
        let mask = if length <= BLOCK { u32::MAX >> (BLOCK - length) } else { 0 };
        let member = node.map_or(Member::Unwanted(inner), Member::Wanted);
        let key = KnownKey { written: first_block(text), mask, length: length as u32, member };
        if let Some(known) = keys.get_mut(position) {
            *known = key;
        } else if position < MAX_KEYS {
            keys.push(key);
        }
        member
    }

    /// Gives the unwanted member at `position` a shape, unless there are too many.
    #[cold]
    pub(super) fn add_inner(&mut self, shape: ShapeId, position: usize) -> Option<u32> {
        let inner = Some(self.0.len() as u32).filter(|_| self.0.len() < MAX_SHAPES)?;
        self.0[shape].get_mut(position)?.member = Member::Unwanted(Some(inner));
        self.0.push(Vec::new());
        Some(inner)
    }
}
