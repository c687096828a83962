//! Turns what only Spark would parse into tokens that `sqlparser` takes.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use icebrew_metadata::AsOf;

use super::words::{Words, is_word};
use crate::Result;

/// No name that a user types has this quote.
const POINT_QUOTE: char = '[';

/// What [`prepare`] took out of a statement.
#[derive(Debug, Default)]
pub(in crate::sql) struct Notes {
    /// Quoted names as they were typed.
    spellings: HashMap<Location, String>,
    points: Vec<Point>,
}

/// What follows `AS OF`.
#[derive(Clone, Debug)]
pub(in crate::sql) enum Point {
    Version(AsOf),
    Time(Box<Expr>),
}

impl Notes {
    pub(in crate::sql) fn spelling(&self, name: &Ident) -> String {
        self.spellings.get(&name.span.start).unwrap_or(&name.value).clone()
    }

    /// A part of a table's name, as the catalog gets it: in lower case, unless it is quoted.
    pub(in crate::sql) fn catalog_name(&self, name: &Ident) -> String {
        if name.quote_style.is_some() { self.spelling(name) } else { name.value.to_ascii_lowercase() }
    }

    /// The point in history that this last part of a table's name stands for.
    pub(in crate::sql) fn point(&self, name: &Ident) -> Option<&Point> {
        self.points.get(name.value.parse::<usize>().ok().filter(|_| name.quote_style == Some(POINT_QUOTE))?)
    }
}

pub(super) fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_))
}

/// Puts quoted names in lower case, and makes each `AS OF` clause one more part of its table's name.
pub(super) fn prepare(tokens: &[TokenWithSpan]) -> Result<(Vec<TokenWithSpan>, Notes)> {
    let (mut prepared, mut notes, mut at) = (Vec::<TokenWithSpan>::new(), Notes::default(), 0);
    while let Some(mut token) = tokens.get(at).cloned() {
        let ahead = || tokens[at..].iter().filter(|token| !is_blank(token));
        let sees = |phrase: &str, skipped: usize| {
            let mut ahead = ahead().skip(skipped);
            phrase.split(' ').all(|word| ahead.next().is_some_and(|token| is_word(&token.token, word)))
        };
        if let Token::Word(word) = &mut token.token {
            let clauses = ["VERSION AS OF", "SYSTEM_VERSION AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF"];
            let skipped = usize::from(sees("FOR", 0));
            if let Some(kind) = clauses.iter().position(|clause| sees(clause, skipped)) {
                let mut words = Words::new(tokens[at..].to_vec(), &notes);
                (0..skipped + 3).for_each(|_| words.parser.advance_token());
                let point = if kind < 2 {
                    Point::Version(words.version()?)
                } else {
                    Point::Time(words.parser.parse_expr()?.into())
                };
                at += words.parser.index();
                let part = Token::make_word(&notes.points.len().to_string(), Some(POINT_QUOTE));
                prepared.extend([Token::Period, part].map(TokenWithSpan::wrap));
                notes.points.push(point);
                continue;
            }
            let is_call = ahead().nth(1).is_some_and(|next| *next == Token::LParen);
            if word.quote_style.is_some() {
                let folded = word.value.to_ascii_lowercase();
                notes.spellings.insert(token.span.start, std::mem::replace(&mut word.value, folded));
            } else if is_call && sees("ARRAY", 0) && !sees("SELECT", 2) && !sees("WITH", 2) {
                token.token = Token::make_word("make_array", None);
            }
        }
        prepared.push(token);
        at += 1;
    }
    Ok((prepared, notes))
}
