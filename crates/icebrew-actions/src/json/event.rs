//! Finds the values of all wanted paths in one pass over a line, and builds nothing for the rest of it.

use indexmap::IndexMap;

use super::MAX_NESTING;
use super::path::MAX_STEPS;
use super::shapes::{Member, ShapeId, Shapes};
use super::tokens::{BLOCK, Texts, Tokens, Value};
use super::trie::{NEXT_FRAME, Node, NodeId, Trie};

/// The last line scanned, with the value at each node. Nodes under a `[*]` show the element last entered.
pub(crate) struct Event<'a> {
    trie: &'a Trie,
    pub(crate) texts: &'a Texts,
    slots: Vec<Value<'a>>,
    /// By owner, where its current frame starts.
    frames: Vec<usize>,
    shapes: Shapes,
}

/// Unwanted values nested deeper are left to the library, which does not recurse.
const MAX_SHAPE_DEPTH: usize = 6;

impl<'a> Event<'a> {
    pub(crate) fn new(trie: &'a Trie, texts: &'a Texts) -> Self {
        let nodes = trie.nodes.len();
        Self { trie, texts, slots: Vec::new(), frames: vec![0; nodes], shapes: Shapes::new(nodes) }
    }

    /// Scans the line that is the first `length` bytes of `text`. The error says why it is malformed.
    #[inline]
    pub(crate) fn scan(&mut self, text: &'a str, length: usize) -> Result<(), String> {
        self.slots.clear();
        self.slots.resize(self.trie.nodes[0].width, Value::Missing);
        // With some bytes to spare, the line's last values are scanned a block at a time too.
        let (line, with_spare) = (&text[..length], &text[..text.floor_char_boundary(length + BLOCK)]);
        let mut tokens = Tokens::new(with_spare, self.texts);
        let is_valid = self.scan_value(&mut tokens, 0, 0).is_some() && tokens.position() == length;
        let may_be_too_deep = || {
            tokens.longest_nested > 2 * (MAX_NESTING - 2 * MAX_STEPS - MAX_SHAPE_DEPTH)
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
            return tokens.read_into(&mut self.slots[frame + node.slot]);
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
            (true, _) => self.scan_members(tokens, id, frame, 0)?,
            (false, Some(each)) => self.scan_elements(tokens, id, each, frame)?,
            (false, None) => _ = tokens.skip()?,
        }
        if let (true, Some(each)) = (is_object, self.trie.nodes[id].each) {
            self.scan_members_as_elements(tokens.since(start), id, each, frame)?;
        }
        Some(Value::Nested(tokens.since(start)))
    }

    /// `depth` counts the unwanted arrays and objects that this one is or lies in.
    #[inline(always)]
    fn scan_members(&mut self, tokens: &mut Tokens<'a>, shape: ShapeId, frame: usize, depth: usize) -> Option<()> {
        let mut expected = 0;
        tokens.each(
            b'}',
            #[inline(always)]
            |tokens| {
                let text = tokens.rest();
                let (known, member) = match self.shapes.recognise(shape, expected, text) {
                    Some((position, length, member)) => {
                        tokens.advance(length);
                        (Some(position), member)
                    }
                    None => self.read_key(tokens, shape, expected)?,
                };
                expected = known.map_or(expected, |position| position + 1);
                match member {
                    Member::Wanted(node) => self.scan_value(tokens, node, frame),
                    Member::Unwanted(inner) => {
                        if matches!(tokens.peek()?, b'{' | b'[')
                            && let Some(inner) = inner.or_else(|| self.shapes.add_inner(shape, known?))
                        {
                            return self.skip_nested(tokens, inner as ShapeId, depth + 1);
                        }
                        tokens.skip().map(drop)
                    }
                }
            },
        )
    }

    /// Returns the key's position among the known ones, unless it cannot be one, and its member.
    fn read_key(
        &mut self,
        tokens: &mut Tokens<'a>,
        shape: ShapeId,
        expected: usize,
    ) -> Option<(Option<usize>, Member)> {
        let (text, name) = (tokens.rest(), tokens.key()?);
        let member = self
            .trie
            .nodes
            .get(shape)
            .and_then(|node| node.member(name))
            .map_or(Member::Unwanted(None), Member::Wanted);
        Some((self.shapes.learn(shape, expected, text, text.len() - tokens.rest().len(), member), member))
    }

    fn skip_nested(&mut self, tokens: &mut Tokens<'a>, shape: ShapeId, depth: usize) -> Option<()> {
        match tokens.peek()? {
            b'{' if depth < MAX_SHAPE_DEPTH => self.scan_members(tokens, shape, 0, depth),
            b'[' if depth < MAX_SHAPE_DEPTH => tokens.each(b']', |tokens| self.skip_nested(tokens, shape, depth + 1)),
            _ => tokens.skip().map(drop),
        }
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
