//! Finds the values of all wanted paths in one pass over a line, and builds nothing for the rest of it.

use indexmap::IndexMap;

use super::MAX_NESTING;
use super::path::MAX_STEPS;
use super::tokens::{Texts, Tokens, Value};
use super::trie::{NEXT_FRAME, Node, NodeId, Trie};

/// The last line scanned, with the value at each node. Nodes under a `[*]` show the element last entered.
pub(crate) struct Event<'a> {
    trie: &'a Trie,
    pub(crate) texts: &'a Texts,
    slots: Vec<Value<'a>>,
    /// By owner, where its current frame starts.
    frames: Vec<usize>,
    /// By node, the keys that its object had last time.
    last_keys: Vec<Vec<KnownKey>>,
}

/// Events mostly repeat their keys in the same order, and comparing with the expected key costs far less than
/// scanning one and looking it up.
#[derive(Clone, Copy, Default)]
struct KnownKey {
    /// The key as written, through its colon. Zero bytes follow.
    written: [u128; 2],
    mask: [u128; 2],
    length: usize,
    child: Option<NodeId>,
}

const KEY_BYTES: usize = 32;
/// Objects used as dictionaries have keys without end.
const MAX_KNOWN_KEYS: usize = 1024;

#[inline(always)]
fn words(bytes: &[u8; KEY_BYTES]) -> [u128; 2] {
    let (words, _) = bytes.as_chunks();
    [u128::from_le_bytes(words[0]), u128::from_le_bytes(words[1])]
}

#[inline(always)]
fn leading_words(text: &[u8]) -> [u128; 2] {
    text.first_chunk().map(words).unwrap_or_else(|| {
        let mut padded = [0; KEY_BYTES];
        padded[..text.len()].copy_from_slice(text);
        words(&padded)
    })
}

impl KnownKey {
    /// The key is the first `length` bytes of `text`.
    #[inline]
    fn new(text: &[u8], length: usize, child: Option<NodeId>) -> Self {
        const ONES_THEN_ZEROS: [[u8; KEY_BYTES]; 2] = [[0xff; KEY_BYTES], [0; KEY_BYTES]];
        let Some(zeros) = KEY_BYTES.checked_sub(length) else { return Self::default() };
        let (mask, [first, second]) = (leading_words(&ONES_THEN_ZEROS.as_flattened()[zeros..]), leading_words(text));
        Self { written: [first & mask[0], second & mask[1]], mask, length, child }
    }

    #[inline(always)]
    fn starts(&self, text: &[u8]) -> bool {
        let [first, second] = leading_words(text);
        self.length > 0 && (first & self.mask[0] ^ self.written[0]) | (second & self.mask[1] ^ self.written[1]) == 0
    }
}

impl<'a> Event<'a> {
    pub(crate) fn new(trie: &'a Trie, texts: &'a Texts) -> Self {
        let nodes = trie.nodes.len();
        Self { trie, texts, slots: Vec::new(), frames: vec![0; nodes], last_keys: vec![Vec::new(); nodes] }
    }

    /// Scans the line that is the first `length` bytes of `text`. The error says why it is malformed.
    #[inline]
    pub(crate) fn scan(&mut self, text: &'a str, length: usize) -> Result<(), String> {
        self.slots.clear();
        self.slots.resize(self.trie.nodes[0].width, Value::Missing);
        // With some bytes to spare, the line's last values are scanned a block at a time too.
        let (line, with_spare) = (&text[..length], &text[..text.floor_char_boundary(length + KEY_BYTES)]);
        let mut tokens = Tokens::new(with_spare, self.texts);
        let is_valid = self.scan_value(&mut tokens, 0, 0).is_some() && tokens.position() == length;
        let may_be_too_deep = || {
            tokens.longest_nested > 2 * (MAX_NESTING - 2 * MAX_STEPS)
                && memchr::memchr2_iter(b'[', b'{', line.as_bytes()).nth(MAX_NESTING).is_some()
        };
        if is_valid && !may_be_too_deep() {
            return Ok(());
        }
        match super::parse(line) {
            Ok(_) if is_valid => Ok(()),
            Ok(_) => Err("not valid JSON".to_owned()),
            Err(error) => Err(super::syntax_problem(&error)),
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self, node: NodeId) -> Value<'a> {
        let node = &self.trie.nodes[node];
        self.slots[self.frames[node.owner] + node.slot]
    }

    pub(crate) fn has_broken_json(&self) -> bool {
        self.slots.contains(&Value::Broken)
    }

    /// Of the array that the `[*]` at `each` runs over: `Missing`, `Broken`, `Null` if empty, or its first frame.
    #[inline]
    pub(crate) fn array(&self, each: NodeId) -> Value<'a> {
        self.value(each - 1)
    }

    /// Enters each element of that array in turn, until `visit` returns true. Returns whether it did.
    #[inline]
    pub(crate) fn any_element(&mut self, each: NodeId, mut visit: impl FnMut(&mut Self) -> bool) -> bool {
        let mut next = self.array(each);
        while let Some(frame) = self.enter(each, next) {
            if visit(self) {
                return true;
            }
            next = frame;
        }
        false
    }

    /// Enters `element` if it is one, and returns the element after it. [`Event::array`] gives the first.
    #[inline]
    pub(crate) fn enter(&mut self, each: NodeId, element: Value<'a>) -> Option<Value<'a>> {
        let Value::Frame(frame) = element else { return None };
        self.frames[each] = frame;
        Some(self.slots[frame + NEXT_FRAME])
    }

    #[inline(always)]
    fn scan_value(&mut self, tokens: &mut Tokens<'a>, id: NodeId, frame: usize) -> Option<()> {
        let node = &self.trie.nodes[id];
        if node.slots_below.is_empty() {
            self.slots[frame + node.slot] = tokens.value()?;
            return Some(());
        }
        self.scan_branch(tokens, id, frame)
    }

    fn scan_branch(&mut self, tokens: &mut Tokens<'a>, id: NodeId, frame: usize) -> Option<()> {
        let node = &self.trie.nodes[id];
        // Of two equal keys the last wins, as in browsers.
        if !matches!(self.slots[frame + node.slot], Value::Missing) {
            self.fill_below(node, frame, Value::Missing);
        }
        let value = if matches!(tokens.peek()?, b'{' | b'[') {
            self.scan_nested(tokens, id, frame)?
        } else {
            tokens.value()?
        };
        self.slots[frame + node.slot] = value;
        if let Value::Text(text) = value {
            let mut inner = Tokens::new(text, self.texts);
            if matches!(inner.peek(), Some(b'{' | b'['))
                && (self.scan_nested(&mut inner, id, frame).is_none() || inner.peek().is_some())
            {
                self.fill_below(node, frame, Value::Broken);
            }
        }
        Some(())
    }

    fn fill_below(&mut self, node: &Node, frame: usize, value: Value<'a>) {
        node.slots_below.iter().for_each(|slot| self.slots[frame + slot] = value);
    }

    #[inline(always)]
    fn scan_nested(&mut self, tokens: &mut Tokens<'a>, id: NodeId, frame: usize) -> Option<Value<'a>> {
        let (start, is_object) = (tokens.position(), tokens.peek()? == b'{');
        match (is_object, self.trie.nodes[id].each) {
            (true, _) => self.scan_members(tokens, id, frame)?,
            (false, Some(each)) => self.scan_elements(tokens, id, each, frame)?,
            (false, None) => _ = tokens.skip()?,
        }
        if let (true, Some(each)) = (is_object, self.trie.nodes[id].each) {
            self.scan_members_as_elements(tokens.since(start), id, each, frame)?;
        }
        Some(Value::Nested(tokens.since(start)))
    }

    #[inline(always)]
    fn scan_members(&mut self, tokens: &mut Tokens<'a>, id: NodeId, frame: usize) -> Option<()> {
        let mut position = 0;
        tokens.each(
            b'}',
            #[inline(always)]
            |tokens| {
                let child = match self.last_keys[id].get(position).filter(|key| key.starts(tokens.rest())) {
                    Some(key) => {
                        tokens.advance(key.length);
                        key.child
                    }
                    None => self.learn_key(tokens, id, position)?,
                };
                position += 1;
                match child {
                    Some(child) => self.scan_value(tokens, child, frame),
                    None => tokens.skip().map(drop),
                }
            },
        )
    }

    /// Returns the member's node, if it has one.
    fn learn_key(&mut self, tokens: &mut Tokens<'a>, id: NodeId, position: usize) -> Option<Option<NodeId>> {
        let text = tokens.rest();
        let child = self.trie.nodes[id].member(tokens.key()?);
        let (key, known) = (KnownKey::new(text, text.len() - tokens.rest().len(), child), &mut self.last_keys[id]);
        if position < known.len() {
            known[position] = key;
        } else if position < MAX_KNOWN_KEYS {
            known.push(key);
        }
        Some(child)
    }

    fn scan_elements(&mut self, tokens: &mut Tokens<'a>, id: NodeId, each: NodeId, frame: usize) -> Option<()> {
        let (node, mut link, mut written) = (&self.trie.nodes[id], self.start_elements(each, frame), Vec::new());
        tokens.each(b']', |tokens| {
            let element = self.scan_element(tokens, node, each, frame, &mut link)?;
            if !node.indexes.is_empty() {
                written.push(element);
            }
            Some(())
        })?;
        for &(index, child) in &node.indexes {
            let position = usize::try_from(if index < 0 { index + written.len() as i64 } else { index }).ok();
            if let Some(element) = position.and_then(|position| written.get(position)) {
                self.scan_value(&mut Tokens::new(element, self.texts), child, frame)?;
            }
        }
        Some(())
    }

    /// As RFC 9535 has it, `[*]` and filters run over an object's values.
    #[cold]
    fn scan_members_as_elements(&mut self, object: &'a str, id: NodeId, each: NodeId, frame: usize) -> Option<()> {
        let mut members = IndexMap::new();
        Tokens::new(object, self.texts).each(b'}', |tokens| {
            let (name, start) = (tokens.key()?, tokens.position());
            tokens.skip().map(|_| _ = members.insert(name, tokens.since(start)))
        })?;
        let (node, mut link) = (&self.trie.nodes[id], self.start_elements(each, frame));
        members.into_values().try_for_each(|value| {
            self.scan_element(&mut Tokens::new(value, self.texts), node, each, frame, &mut link).map(drop)
        })
    }

    /// Returns the slot that will lead to the first element.
    fn start_elements(&mut self, each: NodeId, frame: usize) -> usize {
        let link = frame + self.trie.nodes[each - 1].slot;
        self.slots[link] = Value::Null;
        link
    }

    /// Gives the element a frame, to which the slot `link` then leads. Returns its text.
    #[inline(always)]
    fn scan_element(
        &mut self,
        tokens: &mut Tokens<'a>,
        array: &Node,
        each: NodeId,
        frame: usize,
        link: &mut usize,
    ) -> Option<&'a str> {
        let (nodes, own_frame, start) = (&self.trie.nodes, self.slots.len(), tokens.position());
        self.slots.resize(own_frame + nodes[each].width, Value::Missing);
        self.slots[std::mem::replace(link, own_frame + NEXT_FRAME)] = Value::Frame(own_frame);
        self.scan_value(tokens, each, own_frame)?;
        let element = tokens.since(start);
        for filter in &array.filters {
            let tested = self.slots[own_frame + nodes[filter.tested].slot];
            for &(_, child) in filter.choices.iter().filter(|(wanted, _)| wanted.equals(tested)) {
                if matches!(self.slots[frame + nodes[child].slot], Value::Missing) {
                    self.scan_value(&mut Tokens::new(element, self.texts), child, frame)?;
                }
            }
        }
        Some(element)
    }
}
