//! JSON text, a value at a time. sonic-rs scans and validates; this only steps between members and elements.

use sonic_rs::parser::{ParseStatus, Parser};
use sonic_rs::reader::Reader;
use sonic_rs::{JsonValueTrait, Read};
use typed_arena::Arena;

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
    parser: Parser<Read<'a>>,
    text: &'a str,
    texts: &'a Texts,
    /// The length of the longest array or object that was taken whole.
    pub(super) longest_nested: usize,
}

impl<'a> Tokens<'a> {
    #[inline]
    pub(super) fn new(text: &'a str, texts: &'a Texts) -> Self {
        Self { parser: Parser::new(Read::from(text)), text, texts, longest_nested: 0 }
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.parser.read.index()
    }

    #[inline]
    pub(super) fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.position()]
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position()..]
    }

    #[inline]
    pub(super) fn advance(&mut self, bytes: usize) {
        self.parser.read.eat(bytes);
    }

    /// Skips white space, and shows the next byte.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match self.parser.read.peek()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.advance(1),
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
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
        let (skipped, status) = self.parser.skip_one(true).ok()?;
        if skipped.len() > self.longest_nested && matches!(skipped[0], b'[' | b'{') {
            self.longest_nested = skipped.len();
        }
        Some((skipped.len(), matches!(status, ParseStatus::HasEscaped)))
    }

    #[inline(always)]
    pub(super) fn value(&mut self) -> Option<Value<'a>> {
        let (length, has_escapes) = self.skip()?;
        let text = self.since(self.position() - length);
        Some(match text.as_bytes()[0] {
            b'"' if has_escapes => Value::Text(self.unescape(text)?),
            b'"' => Value::Text(&text[1..length - 1]),
            b'[' | b'{' => Value::Nested(text),
            b'n' => Value::Null,
            first @ (b't' | b'f') => Value::Boolean(first == b't'),
            _ => Value::Number(text),
        })
    }

    /// A member's name, and the colon after it.
    #[inline]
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
