//! JSON text, a value at a time. Plain strings, numbers and literals are scanned here, and all else by sonic-rs.

use sonic_rs::parser::{ParseStatus, Parser};
use sonic_rs::{JsonValueTrait, Read};
use typed_arena::Arena;
use wide::u8x32;

/// Holds text that is not in a line as it stands, such as a string with its escapes undone.
pub(crate) type Texts = Arena<u8>;

/// What a path leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Value<'a> {
    #[default]
    Missing,
    /// The path leads through a string that starts like JSON and is not.
    Broken,
    Null,
    Boolean(bool),
    /// As it was written.
    Number(&'a str),
    Text(&'a str),
    /// An array or an object, as it was written.
    Nested(&'a str),
    /// No JSON value: where an element's frame starts.
    Frame(usize),
}

/// Each method gives `None` for text that is not valid JSON.
pub(super) struct Tokens<'a> {
    text: &'a str,
    /// The end of `text` that is still to be read.
    rest: &'a [u8],
    texts: &'a Texts,
    /// The length of the longest array or object that was taken whole.
    pub(super) longest_nested: usize,
}

impl<'a> Tokens<'a> {
    #[inline]
    pub(super) fn new(text: &'a str, texts: &'a Texts) -> Self {
        Self { text, rest: text.as_bytes(), texts, longest_nested: 0 }
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    #[inline]
    pub(super) fn since(&self, start: usize) -> &'a str {
        self.slice(start, self.position() - start)
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(super) fn advance(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    /// Skips white space, and shows the next byte.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.rest.first()? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.advance(1),
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte) || self.peek() == Some(byte);
        if found {
            self.advance(1);
        }
        found
    }

    /// Calls `item` for each member or element of the array or object that starts here.
    #[inline(always)]
    pub(super) fn each(&mut self, closing: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.advance(1);
        if self.eat(closing) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.eat(b',') {
                return self.eat(closing).then_some(());
            }
        }
    }

    /// Passes over one value. Returns its length, and whether it is a string with escapes.
    #[inline(always)]
    pub(super) fn skip(&mut self) -> Option<(usize, bool)> {
        let length = match self.peek()? {
            b'"' if let Some(length) = plain_string(self.rest()) => length,
            b'0'..=b'9' if let Some(length) = plain_number(self.rest) => length,
            b'n' if self.rest.starts_with(b"null") => 4,
            b't' if self.rest.starts_with(b"true") => 4,
            b'f' if self.rest.starts_with(b"false") => 5,
            _ => return self.skip_any(),
        };
        self.advance(length);
        Some((length, false))
    }

    fn skip_any(&mut self) -> Option<(usize, bool)> {
        let (skipped, status) = Parser::new(Read::from(self.text.get(self.position()..)?)).skip_one(true).ok()?;
        self.advance(skipped.len());
        if skipped.len() > self.longest_nested && matches!(skipped[0], b'[' | b'{') {
            self.longest_nested = skipped.len();
        }
        Some((skipped.len(), matches!(status, ParseStatus::HasEscaped)))
    }

    #[inline(always)]
    pub(super) fn value(&mut self) -> Option<Value<'a>> {
        let mut value = Value::Missing;
        self.read_into(&mut value).map(|()| value)
    }

    /// Writes in place, since copying a value that was just built field by field stalls the processor.
    #[inline(always)]
    pub(super) fn read_into(&mut self, value: &mut Value<'a>) -> Option<()> {
        let (length, has_escapes) = self.skip()?;
        let start = self.position() - length;
        match self.text.as_bytes()[start] {
            b'"' if has_escapes => *value = Value::Text(self.unescape(self.since(start))?),
            b'"' => *value = Value::Text(self.slice(start + 1, length - 2)),
            b'[' | b'{' => *value = Value::Nested(self.since(start)),
            b'n' => *value = Value::Null,
            first @ (b't' | b'f') => *value = Value::Boolean(first == b't'),
            _ => *value = Value::Number(self.since(start)),
        }
        Some(())
    }

    #[inline(always)]
    fn slice(&self, start: usize, length: usize) -> &'a str {
        self.text.split_at(start).1.split_at(length).0
    }

    /// A member's name, and the colon after it.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Option<&'a str> {
        match self.value()? {
            Value::Text(name) if self.eat(b':') => Some(name),
            _ => None,
        }
    }

    fn unescape(&self, quoted: &str) -> Option<&'a str> {
        Some(self.texts.alloc_str(super::parse(quoted).ok()?.as_str()?))
    }
}

pub(super) const BLOCK: usize = 32;

/// Zeros make up for a short `text`.
#[inline(always)]
pub(super) fn first_block(text: &[u8]) -> u8x32 {
    #[cold]
    fn padded(text: &[u8]) -> [u8; BLOCK] {
        std::array::from_fn(|at| text.get(at).copied().unwrap_or(0))
    }
    u8x32::from_array(if let Some(block) = text.first_chunk() { *block } else { padded(text) })
}

/// The length, with its quotes, of the string that `text` starts with, if it has no escapes or control characters.
/// Most values are such strings, and calling the library costs more than scanning one.
#[inline(always)]
fn plain_string(text: &[u8]) -> Option<usize> {
    let mut start = 1;
    loop {
        let block = u8x32::from_array(*text.get(start..)?.first_chunk()?);
        let (quotes, escapes) = (block.simd_eq(u8x32::splat(b'"')), block.simd_eq(u8x32::splat(b'\\')));
        let special = (quotes | escapes | block.min(u8x32::splat(0x1f)).simd_eq(block)).to_bitmask();
        if special != 0 {
            let end = start + special.trailing_zeros() as usize;
            return (text[end] == b'"').then_some(end + 1);
        }
        start += BLOCK;
    }
}

/// The length of the number that `text` starts with, if it is valid, short, and has no sign or exponent.
#[inline(always)]
fn plain_number(text: &[u8]) -> Option<usize> {
    let block = u8x32::from_array(*text.first_chunk()?) - u8x32::splat(b'0');
    let digits = u64::from(block.min(u8x32::splat(9)).simd_eq(block).to_bitmask());
    let whole = digits.trailing_ones() as usize;
    let fraction = if text.get(whole) == Some(&b'.') { (digits >> (whole + 1)).trailing_ones() as usize } else { 0 };
    let length = whole + fraction + usize::from(fraction > 0);
    let has_leading_zero = text[0] == b'0' && whole > 1;
    (!has_leading_zero && !matches!(text.get(length)?, b'.' | b'e' | b'E' | b'0'..=b'9')).then_some(length)
}

/// The elements of `text`, if it is one JSON array.
pub(super) fn elements<'a>(text: &'a str, texts: &'a Texts) -> Option<Vec<Value<'a>>> {
    let (mut tokens, mut elements) = (Tokens::new(text, texts), Vec::new());
    tokens.peek().filter(|&first| first == b'[')?;
    tokens.each(b']', |tokens| tokens.value().map(|value| elements.push(value)))?;
    tokens.peek().is_none().then_some(elements)
}

impl Value<'_> {
    /// As compact JSON. `None` if it nests too deep.
    pub(super) fn to_json(self) -> Option<String> {
        match self {
            Self::Number(text) => Some(text.to_owned()),
            Self::Boolean(flag) => Some(flag.to_string()),
            Self::Text(text) => sonic_rs::to_string(text).ok(),
            Self::Nested(text) => super::parse(text).ok().map(|value| value.to_string()),
            _ => Some("null".to_owned()),
        }
    }
}
