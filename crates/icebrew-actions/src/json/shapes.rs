//! The keys that each object had in earlier events.
//!
//! Events mostly repeat their keys in the same order, and comparing with the expected key costs far less than
//! scanning one and looking it up.

use wide::u8x32;

use super::NodeId;
use super::tokens::{BLOCK, first_block};

/// A trie node's id, or a higher number for an object that no path leads into.
pub(super) type ShapeId = usize;

/// Objects used as dictionaries have keys without end.
const MAX_KEYS: usize = 512;
const MAX_SHAPES: usize = 4096;
/// So many are tried in turn when a key is not the expected one, as after an optional key.
const FEW_KEYS: usize = 32;

pub(super) struct Shapes(Vec<Vec<KnownKey>>);

#[derive(Clone, Copy)]
struct KnownKey {
    /// The key as written, through its colon, and whatever followed.
    written: u8x32,
    /// A bit for each byte of the key.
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

    /// The known key that `text` starts with: its position, its length and its member. It tries `expected` first.
    #[inline(always)]
    pub(super) fn recognise(&self, shape: ShapeId, expected: usize, text: &[u8]) -> Option<(usize, usize, Member)> {
        let (keys, block) = (&self.0[shape], first_block(text));
        let fits = |key: &KnownKey| block.simd_eq(key.written).to_bitmask() & key.mask == key.mask;
        let position = match keys.get(expected) {
            Some(key) if fits(key) => expected,
            _ if keys.len() <= FEW_KEYS => keys.iter().position(fits)?,
            _ => expected + keys.get(expected..)?.iter().take(FEW_KEYS).position(fits)?,
        };
        Some((position, keys[position].length as usize, keys[position].member))
    }

    /// Notes that the first `length` bytes of `text` are a key, met where the one at `position` was expected.
    pub(super) fn learn(
        &mut self,
        shape: ShapeId,
        position: usize,
        text: &[u8],
        length: usize,
        member: Member,
    ) -> Option<usize> {
        let keys = &mut self.0[shape];
        if length > BLOCK || keys.len() >= MAX_KEYS {
            return None;
        }
        let (written, mask) = (first_block(text), u32::MAX >> (BLOCK - length));
        let fits = |key: &KnownKey| key.mask == mask && written.simd_eq(key.written).to_bitmask() & mask == mask;
        keys.iter().position(fits).or_else(|| {
            keys.insert(position, KnownKey { written, mask, length: length as u32, member });
            Some(position)
        })
    }

    /// Gives the unwanted member at `position` a shape, unless there are too many.
    #[cold]
    pub(super) fn add_inner(&mut self, shape: ShapeId, position: usize) -> Option<u32> {
        if let Member::Unwanted(known @ Some(_)) = self.0[shape].get(position)?.member {
            return known;
        }
        let inner = (self.0.len() < MAX_SHAPES).then_some(self.0.len() as u32)?;
        self.0[shape].get_mut(position)?.member = Member::Unwanted(Some(inner));
        self.0.push(Vec::new());
        Some(inner)
    }
}
