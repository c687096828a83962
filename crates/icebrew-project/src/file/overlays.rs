//! Joins HOCON files into one document, working around faults of `hocon-parser` 1.14.
//!
//! After `a = ${template}`, a later `a.b = 1` must add to `a`, but the library drops the template. So the two become
//! `a = ${template} { b = 1 }`. Where the later one looks at what `a` was, it becomes `a = ${?a} { … }`, which the library
//! gets right only if no earlier key refers to `a`.
//!
//! When it joins two objects of one key, it copies the first, and drops a member of it that the second sets to a
//! substitution. So all of an object's fields are gathered within one pair of braces.

use std::collections::HashSet;
use std::iter::Peekable;

use hocon::{Token, TokenKind as Kind};
use indexmap::IndexMap;
use itertools::Itertools;

pub(super) const MAX_NESTING: usize = 64;

#[derive(Default)]
pub(super) struct Document {
    root: Object,
    substituted: Substituted,
}

/// The keys whose values hold a substitution.
#[derive(Default)]
struct Substituted(HashSet<Vec<String>>);

#[derive(Default)]
struct Object {
    /// All up to its last `include`, which may set any key.
    text: String,
    members: IndexMap<String, Member>,
}

#[derive(Default)]
struct Member {
    /// The fields that set it, before `object`.
    text: String,
    text_gives_object: bool,
    object: Option<Object>,
}

type Tokens<'a> = Peekable<std::slice::Iter<'a, Token>>;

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
    pub(super) fn append(&mut self, tokens: &[Token]) {
        let mut tokens = tokens.iter().peekable();
        skip_separators(&mut tokens);
        // Braces around a whole file are optional.
        tokens.next_if(|token| token.kind == Kind::LBrace);
        self.root.read_fields(&mut tokens, Some(&[]), &mut self.substituted);
    }

    pub(super) fn into_text(self) -> String {
        self.root.into_text()
    }
}

impl Object {
    /// Reads through the closing brace. `own_path` is this object's; one within an array has none.
    fn read_fields(&mut self, tokens: &mut Tokens, own_path: Option<&[String]>, substituted: &mut Substituted) {
        loop {
            skip_separators(tokens);
            let key: Vec<_> =
                tokens.peeking_take_while(|token| matches!(token.kind, Kind::Unquoted | Kind::QuotedString)).collect();
            if key.is_empty() {
                tokens.next();
                return;
            } else if key[0].kind == Kind::Unquoted && key[0].value == "include" && key.len() > 1 {
                let include = key.into_iter().map(spelled).join("") + &substituted.read_value(tokens, None);
                self.text = std::mem::take(self).into_text() + &include + "\n";
            } else {
                self.read_field(&segments(&key), tokens, own_path, substituted);
            }
        }
    }

    fn read_field(
        &mut self,
        key: &[String],
        tokens: &mut Tokens,
        own_path: Option<&[String]>,
        substituted: &mut Substituted,
    ) {
        let separator = tokens.next_if(|token| matches!(token.kind, Kind::Equals | Kind::Colon | Kind::PlusEquals));
        while tokens.next_if(|token| token.kind == Kind::Newline).is_some() {}
        let appends = separator.is_some_and(|token| token.kind == Kind::PlusEquals);
        let is_next = |tokens: &mut Tokens, kind| !appends && tokens.peek().is_some_and(|token| token.kind == kind);
        let mut ahead = tokens.clone();
        let has_substitutions = ahead.peeking_take_while(|token| token.kind == Kind::Substitution).count() > 0;
        let has_braces = is_next(&mut ahead, Kind::LBrace);
        let path_to = |end: usize| Some([own_path?, &key[..end]].concat());
        let path = path_to(key.len());
        let is_object = has_braces || is_next(tokens, Kind::Substitution) && self.has_object_at(key);
        let mut overlaid = (1..key.len() + usize::from(is_object))
            .find_map(|end| Some((end, path_to(end).filter(|outer| substituted.0.contains(outer))?)));
        if overlaid.is_none() && has_braces && !has_substitutions && is_one_object(ahead) {
            tokens.next();
            return self.within(key).read_fields(tokens, path.as_deref(), substituted);
        } else if overlaid.is_none() && is_object && self.has_object_at(key) {
            overlaid = path.clone().map(|path| (key.len(), path));
        }
        let (separator, value) = (if appends { "+=" } else { "=" }, substituted.read_value(tokens, path.as_deref()));
        match overlaid {
            None => self.set(key, &format!("{separator} {value}"), is_object),
            Some((end, outer)) if end == key.len() => self.overlay(key, &outer, &value),
            Some((end, outer)) => {
                self.overlay(&key[..end], &outer, &format!("{{ {} {separator} {value} }}", quoted(&key[end..])))
            }
        }
    }

    /// Joins the object `more` to the value of `key`, whose whole path is `path`.
    fn overlay(&mut self, key: &[String], path: &[String], more: &str) {
        let Some((name, outer)) = key.split_last() else { return };
        let (member, path) = (self.within(outer).members.entry(name.clone()).or_default(), quoted(path));
        let looks_back = more.contains("+=") || more.contains(&path);
        if looks_back || member.text.is_empty() && member.object.is_none() {
            return self.set(key, &format!("= ${{?{path}}} {more}"), true);
        }
        member.text = format!("{} {more}\n", std::mem::take(member).into_text(name).trim_end());
        member.text_gives_object = true;
    }

    fn has_object_at(&self, key: &[String]) -> bool {
        let Some((name, outer)) = key.split_last() else { return true };
        let outer = outer.iter().try_fold(self, |outer, name| outer.members.get(name)?.object.as_ref());
        outer.and_then(|outer| outer.members.get(name)).is_some_and(|it| it.object.is_some() || it.text_gives_object)
    }

    fn within(&mut self, key: &[String]) -> &mut Self {
        key.iter()
            .fold(self, |outer, name| outer.members.entry(name.clone()).or_default().object.get_or_insert_default())
    }

    /// `assignment` is a separator and a value.
    fn set(&mut self, key: &[String], assignment: &str, is_object: bool) {
        let Some((name, outer)) = key.split_last() else { return };
        let member = self.within(outer).members.entry(name.clone()).or_default();
        member.text = std::mem::take(member).into_text(name) + &format!("{} {assignment}\n", quoted([name]));
        member.text_gives_object = is_object;
    }

    fn into_text(self) -> String {
        self.members.into_iter().fold(self.text, |text, (name, member)| text + &member.into_text(&name))
    }
}

impl Member {
    fn into_text(self, name: &String) -> String {
        let object = self.object.map(|object| format!("{} = {{\n{}}}\n", quoted([name]), object.into_text()));
        self.text + &object.unwrap_or_default()
    }
}

impl Substituted {
    /// Reads the value of the key at `path`, and notes whether it holds a substitution.
    fn read_value(&mut self, tokens: &mut Tokens, path: Option<&[String]>) -> String {
        let (mut text, mut arrays) = (String::new(), 0);
        while let Some(token) = tokens.next_if(|token| arrays > 0 || !ends_value(token)) {
            text += &spelled(token);
            match token.kind {
                Kind::LBracket => arrays += 1,
                Kind::RBracket => arrays -= 1,
                Kind::Substitution if arrays == 0 => self.0.extend(path.map(<[_]>::to_vec)),
                Kind::LBrace => {
                    let mut object = Object::default();
                    object.read_fields(tokens, path.filter(|_| arrays == 0), self);
                    text += &(object.into_text() + "}");
                }
                _ => {}
            }
        }
        text
    }
}

fn skip_separators(tokens: &mut Tokens) {
    tokens.peeking_take_while(|token| matches!(token.kind, Kind::Newline | Kind::Comma)).for_each(drop);
}

fn ends_value(token: &Token) -> bool {
    matches!(token.kind, Kind::Newline | Kind::Comma | Kind::RBrace | Kind::Eof)
}

/// Whether nothing is joined to the object that starts here.
fn is_one_object(mut tokens: Tokens) -> bool {
    let mut depth = 0;
    tokens.find(|token| {
        depth += i32::from(token.kind == Kind::LBrace) - i32::from(token.kind == Kind::RBrace);
        depth == 0
    });
    tokens.next().is_none_or(ends_value)
}

/// With the white space before it.
fn spelled(token: &Token) -> String {
    let text = match (&token.kind, &token.subst) {
        (Kind::QuotedString | Kind::TripleQuotedString, _) => quoted([&token.value]),
        (_, Some(used)) => {
            let path = quoted(used.segments.iter().map(|segment| &segment.text));
            format!("${{{}{path}{}}}", if used.optional { "?" } else { "" }, if used.list_suffix { "[]" } else { "" })
        }
        _ => token.value.clone(),
    };
    token.preceding_whitespace.clone() + &text
}

fn segments(key: &[&Token]) -> Vec<String> {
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
