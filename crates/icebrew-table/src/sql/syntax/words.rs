//! Small steps that every statement's grammar shares.

use std::collections::HashMap;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
pub(super) use datafusion::sql::sqlparser::parser::ParserError as Error;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use icebrew_metadata::AsOf;
use itertools::Itertools;

use super::{Notes, Path};
use crate::Result;

pub(super) struct Words<'a> {
    pub(super) parser: Parser<'static>,
    notes: &'a Notes,
}

pub(super) fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

impl<'a> Words<'a> {
    pub(super) fn new(tokens: Vec<TokenWithSpan>, notes: &'a Notes) -> Self {
        Self { parser: Parser::new(&GenericDialect).with_tokens_with_locations(tokens), notes }
    }

    pub(super) fn is_at(&self, ahead: usize, word: &str) -> bool {
        is_word(&self.parser.peek_nth_token_ref(ahead).token, word)
    }

    pub(super) fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, word)| self.is_at(ahead, word))
    }

    pub(super) fn take(&mut self, phrase: &str) -> bool {
        let is_there = self.sees(phrase);
        phrase.split(' ').filter(|_| is_there).for_each(|_| self.parser.advance_token());
        is_there
    }

    pub(super) fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    pub(super) fn take_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(super) fn take_namespace_word(&mut self) -> bool {
        self.take_any(&["SCHEMA", "NAMESPACE", "DATABASE"])
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected_ref(what, self.parser.peek_token_ref())?)
    }

    pub(super) fn finish(&self) -> Result<()> {
        if self.parser.peek_token() == Token::EOF { Ok(()) } else { self.expected("the end of the statement") }
    }

    /// A name as it was typed, or a text in quotes.
    pub(super) fn name(&mut self) -> Result<String> {
        Ok(self.notes.spelling(&self.parser.parse_identifier()?))
    }

    pub(super) fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = if self.take_token(Token::Minus) { "-" } else { "" };
        match &self.parser.peek_token().token {
            Token::Number(digits, _) if let Ok(number) = format!("{sign}{digits}").parse() => {
                self.parser.advance_token();
                Ok(number)
            }
            _ => self.expected("a whole number within range"),
        }
    }

    pub(super) fn version(&mut self) -> Result<AsOf> {
        match self.parser.peek_token().token {
            Token::Number(..) | Token::Minus => self.number().map(AsOf::Snapshot),
            _ => self.name().map(AsOf::Name),
        }
    }

    pub(super) fn separated<T>(&mut self, by: Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&by) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn in_brackets<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        self.maybe_in_brackets(true, item)
    }

    /// A list whose brackets may be left out.
    pub(super) fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let is_open = self.take_token(Token::LParen);
        self.maybe_in_brackets(is_open, item)
    }

    fn maybe_in_brackets<T>(&mut self, is_open: bool, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.separated(Token::Comma, item)?;
        if is_open {
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(items)
    }

    pub(super) fn dotted(&mut self) -> Result<Vec<String>> {
        self.separated(Token::Period, Self::name)
    }

    pub(super) fn path(&mut self) -> Result<Path> {
        self.separated(Token::Period, |words| Ok(words.parser.parse_identifier()?))
    }

    pub(super) fn namespace(&mut self) -> Result<String> {
        Ok(self.path()?.iter().map(|part| self.notes.catalog_name(part)).join("."))
    }

    pub(super) fn properties(&mut self) -> Result<HashMap<String, String>> {
        let pairs = self.in_brackets(|words| {
            let key = words.dotted()?.join(".");
            words.take_token(Token::Eq);
            let is_number = matches!(words.parser.peek_token().token, Token::Number(..));
            Ok((key, if is_number { words.parser.next_token().to_string() } else { words.name()? }))
        });
        Ok(pairs?.into_iter().collect())
    }
}
