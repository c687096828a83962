//! `INSERT`, `DELETE`, `UPDATE`, `MERGE` and `TRUNCATE`.

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::Words;
use super::{Command, Path};
use crate::Result;

#[derive(Clone, Debug)]
pub(in crate::sql) struct Insert {
    pub(in crate::sql) table: Path,
    pub(in crate::sql) overwrites: bool,
    /// The columns of `PARTITION (…)`, each with its value if it has one.
    pub(in crate::sql) partition: Vec<(String, Option<Expr>)>,
    pub(in crate::sql) columns: Option<Vec<String>>,
    pub(in crate::sql) by_name: bool,
    pub(in crate::sql) rows: Box<Query>,
}

/// A `MERGE`. A `DELETE` or `UPDATE` is one with no source and a single clause.
#[derive(Clone, Debug)]
pub(in crate::sql) struct RowChange {
    /// As the table's `write.*.mode` properties have it.
    pub(in crate::sql) verb: &'static str,
    pub(in crate::sql) table: Path,
    pub(in crate::sql) alias: Option<Ident>,
    /// With the condition that joins it.
    pub(in crate::sql) source: Option<(TableFactor, Expr)>,
    pub(in crate::sql) filter: Option<Expr>,
    pub(in crate::sql) clauses: Vec<Clause>,
}

#[derive(Clone, Debug)]
pub(in crate::sql) struct Clause {
    pub(in crate::sql) case: Case,
    pub(in crate::sql) condition: Option<Expr>,
    pub(in crate::sql) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sql) enum Case {
    Matched,
    OnlyInSource,
    OnlyInTarget,
}

#[derive(Clone, Debug)]
pub(in crate::sql) enum Action {
    Delete,
    Write(Values),
}

#[derive(Clone, Debug)]
pub(in crate::sql) enum Values {
    /// `*`: the source's columns of the same names.
    OfSource,
    Named(Vec<(Vec<String>, Expr)>),
    InOrder(Vec<Expr>),
}

impl Words<'_> {
    pub(super) fn row_command(&mut self) -> Result<Option<Command>> {
        if self.take("INSERT") {
            return Ok(Some(Command::Insert(self.insert()?.into())));
        }
        let only = |action| vec![Clause { case: Case::Matched, condition: None, action }];
        let change = if self.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            RowChange { clauses: only(Action::Delete), ..self.target("delete", false)? }
        } else if self.take("DELETE") {
            self.expect("FROM")?;
            let target = self.target("delete", true)?;
            RowChange { clauses: only(Action::Delete), filter: self.condition("WHERE")?, ..target }
        } else if self.take("UPDATE") {
            let target = self.target("update", true)?;
            self.expect("SET")?;
            RowChange { clauses: only(Action::Write(self.assignments()?)), filter: self.condition("WHERE")?, ..target }
        } else if self.take("MERGE") {
            self.merge()?
        } else {
            return Ok(None);
        };
        Ok(Some(Command::Change(change.into())))
    }

    fn insert(&mut self) -> Result<Insert> {
        let overwrites = self.take("OVERWRITE");
        if !self.take("INTO") && !overwrites {
            return self.expected("INTO or OVERWRITE");
        }
        self.take("TABLE");
        let table = self.path()?;
        let column = |words: &mut Self| {
            Ok((words.name()?, words.take_token(Token::Eq).then(|| words.parser.parse_expr()).transpose()?))
        };
        let partition = if self.take("PARTITION") { self.in_brackets(column)? } else { Vec::new() };
        let has_columns = self.parser.peek_token() == Token::LParen
            && [Token::Comma, Token::RParen].contains(&self.parser.peek_nth_token(2).token);
        let columns = has_columns.then(|| self.in_brackets(Self::name)).transpose()?;
        let by_name = !has_columns && self.take("BY NAME");
        Ok(Insert { table, overwrites, partition, columns, by_name, rows: self.parser.parse_query()? })
    }

    fn target(&mut self, verb: &'static str, takes_alias: bool) -> Result<RowChange> {
        let table = self.path()?;
        let is_bare = |words: &Self| {
            matches!(words.parser.peek_token().token, Token::Word(_))
                && !["WHERE", "SET", "USING"].iter().any(|word| words.sees(word))
        };
        // A word that ends the statement is rather a slip than an alias, and must not lead to deleting all rows.
        let has_alias =
            takes_alias && (self.take("AS") || is_bare(self) && self.parser.peek_nth_token(1) != Token::EOF);
        let alias = has_alias.then(|| self.parser.parse_identifier()).transpose()?;
        Ok(RowChange { verb, table, alias, source: None, filter: None, clauses: Vec::new() })
    }

    fn condition(&mut self, word: &str) -> Result<Option<Expr>> {
        Ok(self.take(word).then(|| self.parser.parse_expr()).transpose()?)
    }

    fn assignments(&mut self) -> Result<Values> {
        let assignments = self.separated(Token::Comma, |words| {
            let column = words.dotted()?;
            words.parser.expect_token(&Token::Eq)?;
            Ok((column, words.parser.parse_expr()?))
        });
        assignments.map(Values::Named)
    }

    fn merge(&mut self) -> Result<RowChange> {
        self.expect("INTO")?;
        let mut merge = self.target("merge", true)?;
        self.expect("USING")?;
        let source = self.parser.parse_table_factor()?;
        self.expect("ON")?;
        merge.source = Some((source, self.parser.parse_expr()?));
        while merge.clauses.is_empty() || self.sees("WHEN") {
            self.expect("WHEN")?;
            let case = if self.take("NOT MATCHED BY SOURCE") {
                Case::OnlyInTarget
            } else if self.take_any(&["NOT MATCHED BY TARGET", "NOT MATCHED"]) {
                Case::OnlyInSource
            } else {
                self.expect("MATCHED").map(|()| Case::Matched)?
            };
            let condition = self.condition("AND")?;
            self.expect("THEN")?;
            merge.clauses.push(Clause { case, condition, action: self.merge_action(case)? });
        }
        Ok(merge)
    }

    fn merge_action(&mut self, case: Case) -> Result<Action> {
        if case != Case::OnlyInSource && self.take("DELETE") {
            return Ok(Action::Delete);
        }
        self.expect(if case == Case::OnlyInSource { "INSERT" } else { "UPDATE SET" })?;
        if case != Case::OnlyInTarget && self.take_token(Token::Mul) {
            return Ok(Action::Write(Values::OfSource));
        } else if case != Case::OnlyInSource {
            return self.assignments().map(Action::Write);
        }
        let columns = (!self.sees("VALUES")).then(|| self.in_brackets(Self::dotted)).transpose()?;
        self.expect("VALUES")?;
        let values = self.in_brackets(|words| Ok(words.parser.parse_expr()?))?;
        Ok(Action::Write(match columns {
            Some(columns) if columns.len() == values.len() => Values::Named(columns.into_iter().zip(values).collect()),
            Some(columns) => {
                return crate::sql::wrong(format!(
                    "INSERT names {} columns and gives {} values",
                    columns.len(),
                    values.len()
                ));
            }
            None => Values::InOrder(values),
        }))
    }
}
