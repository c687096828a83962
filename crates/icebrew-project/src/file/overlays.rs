//! Joins HOCON files into one document, working around a fault of `hocon-parser` 1.14.
//!
//! After `a = ${template}`, a later `a.b = 1` must add to `a`, but the library drops the template. It does merge
//! `a = ${?a} { b = 1 }` within one document, so such fields are written that way.

use std::collections::HashSet;
use std::iter::Peekable;
use std::vec::IntoIter;

use hocon::{Token, TokenKind as Kind};
use itertools::Itertools;

pub(super) const MAX_NESTING: usize = 64;

#[derive(Default)]
pub(super) struct Document {
    pub(super) text: String,
    /// The keys whose values hold a substitution.
    substituted: HashSet<Vec<String>>,
}

type Tokens = Peekable<IntoIter<Token>>;

pub(super) fn nesting(tokens: &[Token]) -> usize {
    let change = |token: &Token| match token.kind {
        Kind::LBrace | Kind::LBracket => 1,
        Kind::RBrace | Kind::RBracket => -1,
        _ => 0,
    };
    tokens
        .iter()
        .map(change)
        .fold((0_isize, 0), |(depth, deepest), change| (depth + change, deepest.max(depth + change)))
        .1 as usize
}

impl Document {
    /// `tokens` are those of a file that parses.
    pub(super) fn append(&mut self, tokens: Vec<Token>) {
        let mut tokens = tokens.into_iter().peekable();
        self.copy_while(&mut tokens, &[Kind::Newline]);
        // Braces around a whole file are optional.
        tokens.next_if(|token| token.kind == Kind::LBrace);
        self.fields(&mut tokens, Some(&[]));
        self.text.push('\n');
    }

    /// `object` is the path of the object that holds the fields. One within an array has none.
    fn fields(&mut self, tokens: &mut Tokens, object: Option<&[String]>) {
        loop {
            self.copy_while(tokens, &[Kind::Newline, Kind::Comma]);
            let key: Vec<_> =
                tokens.peeking_take_while(|token| matches!(token.kind, Kind::Unquoted | Kind::QuotedString)).collect();
            if key.is_empty() {
                return;
            }
            let is_include = key[0].kind == Kind::Unquoted && key[0].value == "include" && key.len() > 1;
            let separator = tokens.next_if(|token| matches!(token.kind, Kind::Equals | Kind::Colon | Kind::PlusEquals));
            while separator.is_some() && tokens.next_if(|token| token.kind == Kind::Newline).is_some() {}
            let path = object.filter(|_| !is_include).map(|object| [object, &segments(&key)].concat());
            let (start, is_object) =
                (object.map_or(0, <[_]>::len), tokens.peek().is_some_and(|token| token.kind == Kind::LBrace));
            let overlaid = path.as_deref().and_then(|path| {
                let ends = start + 1..path.len() + usize::from(is_object);
                ends.map(|end| path.split_at(end)).find(|(outer, _)| self.substituted.contains(*outer))
            });
            match overlaid {
                Some((outer, inner)) => {
                    self.text += &format!("{} = ${{?{}}} ", quoted(&outer[start..]), quoted(outer));
                    if !inner.is_empty() {
                        self.text += &format!("{{ {}", quoted(inner));
                        separator.iter().for_each(|token| self.copy(token));
                    }
                }
                None => key.iter().chain(&separator).for_each(|token| self.copy(token)),
            }
            self.value(tokens, path.as_deref());
            if overlaid.is_some_and(|(_, inner)| !inner.is_empty()) {
                self.text += " }";
            }
        }
    }

    fn value(&mut self, tokens: &mut Tokens, path: Option<&[String]>) {
        let mut arrays = 0;
        let is_end = |token: &Token| matches!(token.kind, Kind::Newline | Kind::Comma | Kind::RBrace | Kind::Eof);
        while let Some(token) = tokens.next_if(|token| arrays > 0 || !is_end(token)) {
            self.copy(&token);
            match token.kind {
                Kind::LBracket => arrays += 1,
                Kind::RBracket => arrays -= 1,
                Kind::Substitution if arrays == 0 => self.substituted.extend(path.map(<[_]>::to_vec)),
                Kind::LBrace => {
                    self.fields(tokens, path.filter(|_| arrays == 0));
                    tokens.next().iter().for_each(|closing| self.copy(closing));
                }
                _ => {}
            }
        }
    }

    fn copy_while(&mut self, tokens: &mut Tokens, kinds: &[Kind]) {
        tokens.peeking_take_while(|token| kinds.contains(&token.kind)).for_each(|token| self.copy(&token));
    }

    fn copy(&mut self, token: &Token) {
        self.text += &token.preceding_whitespace;
        self.text += &match (&token.kind, &token.subst) {
            (Kind::QuotedString | Kind::TripleQuotedString, _) => quoted([&token.value]),
            (_, Some(used)) => {
                let path = quoted(used.segments.iter().map(|segment| &segment.text));
                format!(
                    "${{{}{path}{}}}",
                    if used.optional { "?" } else { "" },
                    if used.list_suffix { "[]" } else { "" }
                )
            }
            _ => token.value.clone(),
        };
    }
}

fn segments(key: &[Token]) -> Vec<String> {
    let mut segments = vec![String::new()];
    for (position, token) in key.iter().enumerate() {
        let mut parts = token.value.split(|char| char == '.' && token.kind == Kind::Unquoted);
        let space = if position > 0 { token.preceding_whitespace.as_str() } else { "" };
        segments.last_mut().into_iter().for_each(|last| last.extend([space, parts.next().unwrap_or_default()]));
        segments.extend(parts.map(str::to_owned));
    }
    segments
}

fn quoted<'a>(segments: impl IntoIterator<Item = &'a String>) -> String {
    segments.into_iter().map(|segment| serde_json::Value::from(segment.as_str())).join(".")
}
