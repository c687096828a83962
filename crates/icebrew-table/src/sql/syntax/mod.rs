//! Statements as Spark users type them. Queries and expressions within them are left to `sqlparser`.

mod definitions;
mod rows;
mod tokens;
mod types;
mod words;

use std::sync::Arc;

use datafusion::sql::parser::{DFParserBuilder, Statement as QueryStatement};
use datafusion::sql::sqlparser::ast::{self, Ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

pub(super) use self::definitions::{Definition, NewTable, TableEdit};
pub(super) use self::rows::{Action, Case, Clause, Insert, RowChange, Values};
pub(super) use self::tokens::{Notes, Point};
pub(super) use self::types::quoted;
pub use self::types::type_name;
use self::words::Words;
use super::wrong;
use crate::Result;

/// One parsed statement, for a [`SqlSession`](crate::SqlSession).
#[derive(Clone, Debug)]
pub struct Statement {
    pub(super) command: Command,
    pub(super) notes: Arc<Notes>,
}

/// A table's name in its parts.
pub(super) type Path = Vec<Ident>;

#[derive(Clone, Debug)]
pub(super) enum Command {
    Query(Box<QueryStatement>),
    Insert(Box<Insert>),
    Change(Box<RowChange>),
    Define(Box<Definition>),
    Show(Show),
    Use(String),
    /// Whether `INSERT OVERWRITE` replaces only the partitions that it writes.
    OverwriteDynamically(bool),
}

#[derive(Clone, Debug)]
pub(super) enum Show {
    Namespaces,
    Tables(Option<String>),
    Columns(Path),
    Properties(Path),
    Creation(Path),
}

impl Statement {
    /// The statements of a script, which `;` separates. One mistake fails them all.
    pub fn parse_all(sql: &str) -> Result<Vec<Self>> {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(words::Error::from)?;
        let statements = tokens.split(|token| *token == Token::SemiColon);
        statements.filter(|tokens| !tokens.iter().all(tokens::is_blank)).map(Self::parse).collect()
    }

    /// Whether `sql` ends in a `;` that no quote or comment encloses.
    pub fn is_complete(sql: &str) -> bool {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        tokens.is_ok_and(|tokens| {
            tokens.iter().rfind(|token| !tokens::is_blank(token)).is_some_and(|last| *last == Token::SemiColon)
        })
    }

    /// Whether it returns rows, and changes nothing.
    pub fn is_query(&self) -> bool {
        matches!(self.command, Command::Query(_) | Command::Show(_))
    }

    fn parse(tokens: &[TokenWithSpan]) -> Result<Self> {
        let (tokens, notes) = tokens::prepare(tokens)?;
        let mut words = Words::new(tokens, &notes);
        let command = match words.command()? {
            Some(command) => words.finish().map(|()| command)?,
            None => {
                let mut statements = DFParserBuilder::new(words.parser.into_tokens()).build()?.parse_statements()?;
                statements
                    .pop_front()
                    .map_or_else(|| wrong("there is no statement"), |query| Ok(Command::Query(query.into())))?
            }
        };
        Ok(Self { command, notes: Arc::new(notes) })
    }
}

/// A condition by itself, as it would follow `WHERE`.
pub(super) fn parse_condition(sql: &str) -> Result<(ast::Expr, Notes)> {
    parse_whole(sql, |words| Ok(words.parser.parse_expr()?))
}

/// A type as `CREATE TABLE` takes it.
pub fn parse_type(sql: &str) -> Result<iceberg::spec::Type> {
    Ok(parse_whole(sql, |words| words.column_type(&mut Default::default()))?.0)
}

fn parse_whole<T>(sql: &str, parse: impl FnOnce(&mut Words) -> Result<T>) -> Result<(T, Notes)> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(words::Error::from)?;
    let (tokens, notes) = tokens::prepare(&tokens)?;
    let mut words = Words::new(tokens, &notes);
    let parsed = parse(&mut words)?;
    words.finish()?;
    Ok((parsed, notes))
}

impl Words<'_> {
    /// `None` for what DataFusion parses.
    fn command(&mut self) -> Result<Option<Command>> {
        let is_query =
            |words: &Self, at| ["SELECT", "WITH", "VALUES", "FROM", "EXPLAIN"].iter().any(|word| words.is_at(at, word));
        let describes = self.is_at(0, "DESCRIBE") || self.is_at(0, "DESC");
        if is_query(self, usize::from(describes))
            || self.parser.peek_token() == Token::LParen
            || self.sees("SHOW FUNCTIONS")
        {
            return Ok(None);
        }
        Ok(Some(if let Some(command) = self.row_command()? {
            command
        } else if let Some(definition) = self.definition()? {
            Command::Define(definition.into())
        } else if self.take_any(&["DESCRIBE", "DESC", "SHOW COLUMNS FROM", "SHOW COLUMNS IN"]) {
            self.take("TABLE");
            self.take_any(&["EXTENDED", "FORMATTED"]);
            Command::Show(Show::Columns(self.path()?))
        } else if self.take("SHOW") {
            Command::Show(self.show()?)
        } else if self.take("USE") {
            self.take_namespace_word();
            Command::Use(self.namespace()?)
        } else if self.take("SET") {
            self.setting()?
        } else if self.sees("CALL") {
            return wrong(
                "there are no procedures: upkeep and rollback are commands, which `icebrew table --help` lists",
            );
        } else if self.sees("COPY") {
            return wrong("there is no COPY: write a query's rows to a file with `icebrew sql -o FILE`");
        } else {
            return self
                .expected("SELECT, INSERT, UPDATE, DELETE, MERGE, CREATE, ALTER, DROP, TRUNCATE, SHOW or DESCRIBE");
        }))
    }

    fn show(&mut self) -> Result<Show> {
        Ok(if self.take("TABLES") {
            Show::Tables(self.take_any(&["IN", "FROM"]).then(|| self.namespace()).transpose()?)
        } else if self.take_any(&["SCHEMAS", "NAMESPACES", "DATABASES"]) {
            Show::Namespaces
        } else if self.take("TBLPROPERTIES") {
            Show::Properties(self.path()?)
        } else if self.take("CREATE TABLE") {
            Show::Creation(self.path()?)
        } else {
            return self.expected("TABLES, SCHEMAS, COLUMNS, TBLPROPERTIES, CREATE TABLE or FUNCTIONS");
        })
    }

    fn setting(&mut self) -> Result<Command> {
        const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";
        if !self.dotted()?.iter().join(".").eq_ignore_ascii_case(OVERWRITE_MODE) {
            return wrong(format!("the only setting is `{OVERWRITE_MODE}`"));
        }
        self.parser.expect_token(&Token::Eq)?;
        match self.name()?.to_lowercase().as_str() {
            mode @ ("static" | "dynamic") => Ok(Command::OverwriteDynamically(mode == "dynamic")),
            other => wrong(format!("`{OVERWRITE_MODE}` is `static` or `dynamic`, not `{other}`")),
        }
    }
}
