//! The part of JSONPath (RFC 9535) that parsers use.

use super::Literal;
use crate::{ActionError, Result};

pub(super) const MAX_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Member(String),
    /// From the end if negative.
    Index(i64),
    /// `[*]`.
    Each,
    /// `[?@.a.b=='x']`: the first element whose member has the value.
    First {
        members: Vec<String>,
        value: Literal,
    },
}

pub(crate) fn parse_path(path: &str) -> Result<Vec<Step>> {
    let mut parser = Parser { rest: path.trim() };
    parser.steps().map_err(|expected| {
        let place = if parser.rest.is_empty() { "the end".to_owned() } else { format!("`{}`", parser.rest) };
        ActionError::InvalidPath { path: path.to_owned(), problem: format!("expected {expected} at {place}") }
    })
}

/// The path of a member of the value at `parent`, which is empty for the event itself.
pub(crate) fn member_path(parent: &str, name: &str) -> String {
    match (!name.is_empty() && name.chars().all(is_name_char), parent.is_empty()) {
        (true, true) => name.to_owned(),
        (true, false) => format!("{parent}.{name}"),
        (false, _) => format!("{parent}[{}]", serde_json::Value::from(name)),
    }
}

fn is_name_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || matches!(char, '_' | '-') || !char.is_ascii()
}

struct Parser<'a> {
    rest: &'a str,
}

/// The error is what was expected.
type Parsed<T> = Result<T, &'static str>;

impl<'a> Parser<'a> {
    fn steps(&mut self) -> Parsed<Vec<Step>> {
        let mut steps = Vec::new();
        if !self.eat("$") && !self.rest.starts_with('[') {
            steps.push(Step::Member(self.name()?));
        }
        while !self.rest.is_empty() {
            if steps.len() == MAX_STEPS {
                return Err("at most 32 steps");
            }
            steps.push(self.step()?);
        }
        if steps.first() == Some(&Step::Each) {
            return Err("no leading [*], since an array of events is read event by event,");
        }
        Ok(steps)
    }

    fn step(&mut self) -> Parsed<Step> {
        if self.eat(".") {
            return if self.eat("*") { Ok(Step::Each) } else { self.name().map(Step::Member) };
        }
        self.expect("[", "`.` or `[`")?;
        let step = match self.rest.trim_start().chars().next() {
            Some('\'' | '"') => Step::Member(self.quoted()?),
            _ if self.eat("*") => Step::Each,
            _ if self.eat("?") => self.filter()?,
            _ => Step::Index(self.word().parse().map_err(|_| "an index, `*`, a quoted name or a filter")?),
        };
        self.expect("]", "`]`").map(|()| step)
    }

    fn filter(&mut self) -> Parsed<Step> {
        let parenthesised = self.eat("(");
        self.expect("@", "`@`")?;
        let mut members = Vec::new();
        while !self.eat("==") {
            if members.len() == MAX_STEPS {
                return Err("at most 32 steps");
            } else if self.eat(".") {
                members.push(self.name()?);
            } else {
                self.expect("[", "`==`")?;
                members.push(self.quoted()?);
                self.expect("]", "`]`")?;
            }
        }
        let value = if self.rest.trim_start().starts_with(['\'', '"']) {
            Literal::from(self.quoted()?.as_str())
        } else {
            serde_json::from_str(self.word()).map_err(|_| "quoted text, a number, true, false or null")?
        };
        if parenthesised {
            self.expect(")", "`)`")?;
        }
        Ok(Step::First { members, value })
    }

    fn name(&mut self) -> Parsed<String> {
        let name = self.take_while(is_name_char);
        if name.is_empty() { Err("a name (write an unusual one as ['name'])") } else { Ok(name.to_owned()) }
    }

    fn word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.take_while(|char| char.is_ascii_alphanumeric() || matches!(char, '-' | '+' | '.'))
    }

    /// Text in either kind of quotes, with JSON's escapes.
    fn quoted(&mut self) -> Parsed<String> {
        let mut chars = self.rest.trim_start().chars();
        let quote = chars.next().filter(|quote| matches!(quote, '\'' | '"')).ok_or("a quote")?;
        let mut json = String::from('"');
        loop {
            match chars.next().ok_or("a closing quote")? {
                char if char == quote => break,
                '"' => json.push_str("\\\""),
                '\\' => match chars.next().ok_or("a closing quote")? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                char => json.push(char),
            }
        }
        let text = serde_json::from_str(&(json + "\"")).map_err(|_| "valid escapes")?;
        self.rest = chars.as_str();
        Ok(text)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|char| !wanted(char)).unwrap_or(self.rest.len()));
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(expected) }
    }
}
