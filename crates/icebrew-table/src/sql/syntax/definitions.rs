//! `CREATE`, `ALTER` and `DROP`.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use iceberg::spec::{NestedField, Transform};
use icebrew_metadata::{Alteration, ColumnChange, NewRef, PartitionField, RefKind, SortField};

use super::Path;
use super::types::Nesting;
use super::words::Words;
use crate::Result;
use crate::sql::wrong;

/// `is_lenient` stands for `IF EXISTS` or `IF NOT EXISTS`.
#[derive(Clone, Debug)]
pub(in crate::sql) enum Definition {
    CreateNamespace { name: String, is_lenient: bool },
    DropNamespace { name: String, is_lenient: bool, cascades: bool },
    CreateTable(NewTable),
    DropTable { table: Path, is_lenient: bool, purges: bool },
    AlterTable { table: Path, edit: TableEdit },
}

#[derive(Clone, Debug, Default)]
pub(in crate::sql) struct NewTable {
    pub(in crate::sql) table: Path,
    pub(in crate::sql) is_lenient: bool,
    pub(in crate::sql) replaces: bool,
    pub(in crate::sql) columns: Vec<NestedField>,
    pub(in crate::sql) partitioning: Vec<PartitionField>,
    pub(in crate::sql) sort: Vec<SortField>,
    pub(in crate::sql) properties: HashMap<String, String>,
    pub(in crate::sql) location: Option<String>,
    pub(in crate::sql) rows: Option<Box<Query>>,
}

#[derive(Clone, Debug)]
pub(in crate::sql) enum TableEdit {
    Alter(Vec<Alteration>),
    Rename(Path),
    CreateRef { new: NewRef, is_lenient: bool },
    DropRef { kind: RefKind, name: String, is_lenient: bool },
}

impl Words<'_> {
    pub(super) fn definition(&mut self) -> Result<Option<Definition>> {
        Ok(Some(if self.take_any(&["CREATE OR REPLACE TABLE", "REPLACE TABLE"]) {
            Definition::CreateTable(NewTable { replaces: true, ..self.new_table()? })
        } else if self.take("CREATE TABLE") {
            Definition::CreateTable(NewTable { is_lenient: self.take("IF NOT EXISTS"), ..self.new_table()? })
        } else if self.take("CREATE") {
            if !self.take_namespace_word() {
                return self.expected("TABLE or SCHEMA, as there are no views or temporary tables");
            }
            Definition::CreateNamespace { is_lenient: self.take("IF NOT EXISTS"), name: self.namespace()? }
        } else if self.take("DROP TABLE") {
            Definition::DropTable {
                is_lenient: self.take("IF EXISTS"),
                table: self.path()?,
                purges: self.take("PURGE"),
            }
        } else if self.take("DROP") {
            if !self.take_namespace_word() {
                return self.expected("TABLE or SCHEMA");
            }
            let (is_lenient, name) = (self.take("IF EXISTS"), self.namespace()?);
            Definition::DropNamespace { name, is_lenient, cascades: !self.take("RESTRICT") && self.take("CASCADE") }
        } else if self.take("ALTER") {
            self.expect("TABLE")?;
            Definition::AlterTable { table: self.path()?, edit: self.table_edit()? }
        } else {
            return Ok(None);
        }))
    }

    fn new_table(&mut self) -> Result<NewTable> {
        let (mut new, mut nesting) = (NewTable { table: self.path()?, ..NewTable::default() }, Nesting::default());
        if self.parser.peek_token() == Token::LParen {
            new.columns = self.in_brackets(|words| words.name().and_then(|name| words.column(&name, &mut nesting)))?;
        }
        loop {
            if self.take("USING") {
                self.expect("iceberg")?;
            } else if self.take("PARTITIONED BY") {
                new.partitioning = self.in_brackets(|words| {
                    let field = words.partition_field()?;
                    // As in Hive, a partition column may be declared here.
                    if field.transform == Transform::Identity
                        && matches!(words.parser.peek_token().token, Token::Word(_))
                    {
                        new.columns.push(words.column(&field.column, &mut nesting)?);
                    }
                    Ok(field)
                })?;
            } else if self.take_any(&["WRITE ORDERED BY", "SORTED BY"]) {
                new.sort = self.list(Self::sort_field)?;
            } else if self.take_any(&["TBLPROPERTIES", "OPTIONS"]) {
                new.properties.extend(self.properties()?);
            } else if self.take("COMMENT") {
                new.properties.insert("comment".to_owned(), self.name()?);
            } else if self.take("LOCATION") {
                new.location = Some(self.name()?);
            } else {
                break;
            }
        }
        new.rows = (self.take("AS") || self.sees("SELECT")).then(|| self.parser.parse_query()).transpose()?;
        match (new.columns.is_empty(), &new.rows) {
            (true, None) => self.expected("a list of columns, or AS and a query"),
            _ => Ok(new),
        }
    }

    fn partition_field(&mut self) -> Result<PartitionField> {
        let name = self.dotted()?.join(".");
        if self.parser.peek_token() != Token::LParen {
            return Ok(PartitionField::identity(&name));
        }
        let (mut sizes, mut columns) = (Vec::new(), Vec::new());
        self.in_brackets(|words| match words.parser.peek_token().token {
            Token::Number(..) | Token::Minus => words.number::<i32>().map(|size| sizes.push(size)),
            _ => words.dotted().map(|column| columns.push(column.join("."))),
        })?;
        let transform = match (name.to_lowercase().as_str(), &sizes[..], columns.len()) {
            ("identity", [], 1) => Transform::Identity,
            ("year" | "years", [], 1) => Transform::Year,
            ("month" | "months", [], 1) => Transform::Month,
            ("day" | "days" | "date", [], 1) => Transform::Day,
            ("hour" | "hours" | "date_hour", [], 1) => Transform::Hour,
            ("void", [], 1) => Transform::Void,
            ("bucket", &[count @ 1..=i32::MAX], 1) => Transform::Bucket(count as u32),
            ("truncate", &[width @ 1..=i32::MAX], 1) => Transform::Truncate(width as u32),
            _ => {
                return wrong(format!(
                    "`{name}(…)` is no partition transform: they are years, months, days and hours of a column, \
                     bucket(N, column) and truncate(N, column), with N above 0"
                ));
            }
        };
        Ok(PartitionField { column: columns.remove(0), transform })
    }

    fn sort_field(&mut self) -> Result<SortField> {
        let field = SortField { column: self.dotted()?.join("."), descending: !self.take("ASC") && self.take("DESC") };
        self.take("NULLS LAST");
        if self.sees("NULLS FIRST") || self.parser.peek_token() == Token::LParen {
            return self.expected("plain columns to sort by, whose nulls come last");
        }
        Ok(field)
    }

    fn table_edit(&mut self) -> Result<TableEdit> {
        if self.take("RENAME TO") {
            return self.path().map(TableEdit::Rename);
        }
        for (kind, word) in [(RefKind::Tag, "TAG"), (RefKind::Branch, "BRANCH")] {
            let replace = self.take(&format!("CREATE OR REPLACE {word}")) || self.take(&format!("REPLACE {word}"));
            if replace || self.take(&format!("CREATE {word}")) {
                let (is_lenient, name) = (self.take("IF NOT EXISTS"), self.name()?);
                let at = self.take("AS OF VERSION").then(|| self.version()).transpose()?;
                let max_age_ms = self.take("RETAIN").then(|| self.milliseconds()).transpose()?;
                return Ok(TableEdit::CreateRef { new: NewRef { name, kind, at, replace, max_age_ms }, is_lenient });
            } else if self.take(&format!("DROP {word}")) {
                return Ok(TableEdit::DropRef { kind, is_lenient: self.take("IF EXISTS"), name: self.name()? });
            }
        }
        self.alterations().map(TableEdit::Alter)
    }

    fn milliseconds(&mut self) -> Result<i64> {
        let count = i64::from(self.number::<std::num::NonZeroU32>()?.get());
        let unit = [("DAYS", 24 * 60), ("HOURS", 60), ("MINUTES", 1)].into_iter().find(|(unit, _)| self.take(unit));
        unit.map_or_else(|| self.expected("DAYS, HOURS or MINUTES"), |(_, minutes)| Ok(count * minutes * 60_000))
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        let added = |words: &mut Self| {
            let field = words.partition_field()?;
            Ok::<_, crate::TableError>(Alteration::AddPartitionField {
                field,
                name: words.take("AS").then(|| words.name()).transpose()?,
            })
        };
        Ok(if self.take("ADD PARTITION FIELD") {
            vec![added(self)?]
        } else if self.take("DROP PARTITION FIELD") {
            vec![Alteration::DropPartitionField(self.partition_field()?)]
        } else if self.take("REPLACE PARTITION FIELD") {
            let dropped = Alteration::DropPartitionField(self.partition_field()?);
            self.expect("WITH")?;
            vec![dropped, added(self)?]
        } else if self.take_any(&[
            "WRITE ORDERED BY",
            "WRITE LOCALLY ORDERED BY",
            "WRITE DISTRIBUTED BY PARTITION LOCALLY ORDERED BY",
        ]) {
            vec![Alteration::SortBy(self.list(Self::sort_field)?)]
        } else if self.take("WRITE UNORDERED") {
            vec![Alteration::SortBy(Vec::new())]
        } else if self.take("SET TBLPROPERTIES") {
            vec![Alteration::SetProperties(self.properties()?)]
        } else if self.take_any(&["UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES"]) {
            vec![Alteration::UnsetProperties(self.in_brackets(|words| Ok(words.dotted()?.join(".")))?)]
        } else {
            let changes = self.column_changes()?.into_iter();
            changes.map(|(path, change)| Alteration::Column { path, change }).collect()
        })
    }

    fn column_changes(&mut self) -> Result<Vec<(Vec<String>, ColumnChange)>> {
        if self.take_any(&["ADD COLUMNS", "ADD COLUMN"]) {
            Ok(self.list(Self::added_column)?.concat())
        } else if self.take_any(&["DROP COLUMNS", "DROP COLUMN"]) {
            self.list(|words| Ok((words.dotted()?, ColumnChange::Drop)))
        } else if self.take("RENAME COLUMN") {
            let path = self.dotted()?;
            self.expect("TO")?;
            Ok(vec![(path, ColumnChange::Rename(self.name()?))])
        } else if self.take_any(&["ALTER COLUMN", "CHANGE COLUMN"]) {
            let (path, mut changes) = (self.dotted()?, Vec::new());
            while let Some(change) = self.column_change()? {
                changes.push((path.clone(), change));
            }
            if changes.is_empty() { self.expected("TYPE, COMMENT, FIRST, AFTER or DROP NOT NULL") } else { Ok(changes) }
        } else {
            self.expected(
                "ADD, DROP, RENAME or ALTER COLUMN; ADD, DROP or REPLACE PARTITION FIELD; WRITE ORDERED BY; SET or UNSET \
                 TBLPROPERTIES; CREATE or DROP TAG or BRANCH; or RENAME TO",
            )
        }
    }

    fn added_column(&mut self) -> Result<Vec<(Vec<String>, ColumnChange)>> {
        let path = self.dotted()?;
        let NestedField { field_type, doc, required, .. } = self.column("", &mut Nesting::default())?;
        if required {
            return wrong(format!(
                "`{}` cannot be added as NOT NULL: the rows so far have no value for it",
                path.join(".")
            ));
        }
        let changes = [Some(ColumnChange::Add { field_type: *field_type, doc }), self.column_place()?];
        Ok(changes.into_iter().flatten().map(|change| (path.clone(), change)).collect())
    }

    fn column_change(&mut self) -> Result<Option<ColumnChange>> {
        if self.take_any(&["TYPE", "SET DATA TYPE"]) {
            Ok(Some(ColumnChange::Widen(self.column_type(&mut Nesting::default())?)))
        } else if self.take("COMMENT") {
            Ok(Some(ColumnChange::Comment(self.name()?)))
        } else if self.take("DROP NOT NULL") {
            Ok(Some(ColumnChange::MakeOptional))
        } else {
            self.column_place()
        }
    }

    fn column_place(&mut self) -> Result<Option<ColumnChange>> {
        if self.take("AFTER") {
            return Ok(Some(ColumnChange::MoveAfter(self.name()?)));
        }
        Ok(self.take("FIRST").then_some(ColumnChange::MoveFirst))
    }
}
