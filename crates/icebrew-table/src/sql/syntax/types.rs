//! Column types under Spark's names, read and written.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Token;
use iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, StructType, Type};
use itertools::Itertools;

use super::words::Words;
use crate::Result;
use crate::sql::wrong;

const DEEPEST_TYPE: usize = 32;

/// Where a type has several names, the first is the one that is shown.
const PLAIN_TYPES: [(PrimitiveType, &[&str]); 12] = [
    (PrimitiveType::Timestamp, &["TIMESTAMP_NTZ", "TIMESTAMP WITHOUT TIME ZONE", "DATETIME"]),
    (PrimitiveType::Timestamptz, &["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_LTZ"]),
    (PrimitiveType::Boolean, &["BOOLEAN", "BOOL"]),
    (PrimitiveType::Int, &["INT", "INTEGER", "SMALLINT", "SHORT", "TINYINT", "BYTE"]),
    (PrimitiveType::Long, &["BIGINT", "LONG"]),
    (PrimitiveType::Float, &["FLOAT", "REAL"]),
    (PrimitiveType::Double, &["DOUBLE"]),
    (PrimitiveType::Date, &["DATE"]),
    (PrimitiveType::Time, &["TIME"]),
    (PrimitiveType::String, &["STRING", "TEXT", "VARCHAR", "CHAR"]),
    (PrimitiveType::Binary, &["BINARY", "VARBINARY", "BYTEA"]),
    (PrimitiveType::Uuid, &["UUID"]),
];

/// The state of reading the columns of one statement.
#[derive(Default)]
pub(super) struct Nesting {
    last_id: i32,
    depth: usize,
    /// `>>` is one token, and closes two types.
    is_closed_early: bool,
}

impl Nesting {
    fn field(&mut self, name: &str, field_type: Type) -> NestedField {
        self.last_id += 1;
        NestedField::optional(self.last_id, name, field_type)
    }
}

impl Words<'_> {
    /// `name type [NOT NULL] [COMMENT 'text']`, after its name.
    pub(super) fn column(&mut self, name: &str, nesting: &mut Nesting) -> Result<NestedField> {
        let field_type = self.column_type(nesting)?;
        let mut field = nesting.field(name, field_type);
        if !nesting.is_closed_early {
            field.required = !self.take("NULL") && self.take("NOT NULL");
            field.doc = self.take("COMMENT").then(|| self.name()).transpose()?;
        }
        Ok(field)
    }

    pub(super) fn column_type(&mut self, nesting: &mut Nesting) -> Result<Type> {
        let Some(kind) = ["STRUCT", "ARRAY", "MAP"].into_iter().find(|kind| self.take(kind)) else {
            return self.plain_type().map(Type::Primitive);
        };
        self.parser.expect_token(&Token::Lt)?;
        nesting.depth += 1;
        if nesting.depth > DEEPEST_TYPE {
            return wrong(format!("a type is nested more than {DEEPEST_TYPE} deep"));
        }
        let nested = match kind {
            "ARRAY" => Type::List(ListType::new(self.column("element", nesting)?.into())),
            "MAP" => {
                let key = NestedField { required: true, ..self.column("key", nesting)? };
                self.parser.expect_token(&Token::Comma)?;
                Type::Map(MapType::new(key.into(), self.column("value", nesting)?.into()))
            }
            _ => {
                let mut members = Vec::new();
                while members.is_empty() || !nesting.is_closed_early && self.take_token(Token::Comma) {
                    let name = self.name()?;
                    self.take_token(Token::Colon);
                    members.push(Arc::new(self.column(&name, nesting)?));
                }
                Type::Struct(StructType::new(members))
            }
        };
        nesting.depth -= 1;
        if !std::mem::take(&mut nesting.is_closed_early) {
            nesting.is_closed_early = nesting.depth > 0 && self.take_token(Token::ShiftRight);
            if !nesting.is_closed_early {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        Ok(nested)
    }

    fn plain_type(&mut self) -> Result<PrimitiveType> {
        let sizes = |words: &mut Self| match words.parser.peek_token() == Token::LParen {
            true => words.in_brackets(Self::number::<u32>),
            false => Ok(Vec::new()),
        };
        if self.take_any(&["DECIMAL", "NUMERIC", "DEC"]) {
            let sizes = sizes(self)?;
            let (precision, scale) = (sizes.first().copied().unwrap_or(10), sizes.get(1).copied().unwrap_or(0));
            return match (1..=38).contains(&precision) && scale <= precision {
                true => Ok(PrimitiveType::Decimal { precision, scale }),
                false => wrong("a DECIMAL has 1 to 38 digits, and no more than that after the point"),
            };
        }
        if self.take("FIXED") {
            return match sizes(self)?[..] {
                [length @ 1..=0xffff] => Ok(PrimitiveType::Fixed(length.into())),
                _ => wrong("FIXED needs a length from 1 to 65535, as in FIXED(16)"),
            };
        }
        let Some((plain, _)) = PLAIN_TYPES.into_iter().find(|(_, names)| self.take_any(names)) else {
            return self.expected("a type, such as INT, BIGINT, DOUBLE, DECIMAL(10, 2), STRING, DATE or TIMESTAMP");
        };
        // Like Spark, Iceberg keeps no length of a text.
        if matches!(plain, PrimitiveType::String | PrimitiveType::Timestamptz) {
            sizes(self)?;
        }
        self.take_any(match plain {
            PrimitiveType::Timestamptz => &["WITH TIME ZONE", "WITH LOCAL TIME ZONE"],
            PrimitiveType::Double => &["PRECISION"],
            _ => &[],
        });
        Ok(plain)
    }
}

/// A column's type as SQL names it.
pub fn type_name(stored: &Type) -> String {
    let inner = |field: &NestedField| {
        format!("{}{}", type_name(&field.field_type), if field.required { " NOT NULL" } else { "" })
    };
    match stored {
        Type::Struct(members) => {
            format!(
                "STRUCT<{}>",
                members.fields().iter().map(|member| format!("{}: {}", quoted(&member.name), inner(member))).join(", ")
            )
        }
        Type::List(list) => format!("ARRAY<{}>", inner(&list.element_field)),
        Type::Map(map) => format!("MAP<{}, {}>", type_name(&map.key_field.field_type), inner(&map.value_field)),
        Type::Primitive(plain) if let Some((_, names)) = PLAIN_TYPES.iter().find(|(known, _)| known == plain) => {
            names[0].to_owned()
        }
        other => other.to_string().to_uppercase(),
    }
}

/// A name in the quotes that it needs, if any.
pub(in crate::sql) fn quoted(name: &str) -> String {
    let is_plain =
        name.chars().all(|char| char.is_ascii_alphanumeric() || char == '_') && name.starts_with(char::is_alphabetic);
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}
