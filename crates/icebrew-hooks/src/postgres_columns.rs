//! The columns of a PostgreSQL query.

use tokio_postgres::Column;
use tokio_postgres::types::{Kind, Type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlColumn {
    pub name: String,
    pub sql_type: SqlType,
    /// Whether each value is an array of that type.
    pub is_array: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlType {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// With its precision and scale, if it has those.
    Numeric(Option<(u16, i16)>),
    /// Any type that travels as plain text.
    Text,
    Uuid,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Other,
}

impl From<&Column> for SqlColumn {
    fn from(column: &Column) -> Self {
        let element = if let Kind::Array(element) = column.type_().kind() { Some(element) } else { None };
        let sql_type = match *element.unwrap_or(column.type_()) {
            Type::BOOL => SqlType::Boolean,
            Type::INT2 => SqlType::SmallInt,
            Type::INT4 => SqlType::Integer,
            Type::INT8 => SqlType::BigInt,
            Type::FLOAT4 => SqlType::Real,
            Type::FLOAT8 => SqlType::Double,
            Type::NUMERIC => {
                // The precision is in the upper half, and the scale in eleven bits with a sign.
                let packed = Some(column.type_modifier() - 4).filter(|packed| *packed >= 0);
                SqlType::Numeric(packed.map(|packed| ((packed >> 16) as u16, (packed as i16) << 5 >> 5)))
            }
            Type::TEXT | Type::VARCHAR | Type::NAME | Type::JSON => SqlType::Text,
            Type::UUID => SqlType::Uuid,
            Type::BYTEA => SqlType::Bytes,
            Type::DATE => SqlType::Date,
            Type::TIME => SqlType::Time,
            Type::TIMESTAMP => SqlType::Timestamp,
            Type::TIMESTAMPTZ => SqlType::TimestampTz,
            _ => SqlType::Other,
        };
        Self { name: column.name().to_owned(), sql_type, is_array: element.is_some() }
    }
}
