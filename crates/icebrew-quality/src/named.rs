//! Finds the columns that constraints name, and reads them as numbers, text or times.

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion::functions::expr_fn::{character_length, get_field};
use datafusion::logical_expr::{Expr, cast, lit, when};
use datafusion::scalar::ScalarValue;
use icebrew_core::Suggestion;
use icebrew_table::{Engine, column, iceberg_schema, timestamp_type, type_name};

use crate::spec::text_of;
use crate::{QualityError, Result, invalid};

/// A column, or a member of a struct.
#[derive(Clone)]
pub(crate) struct Named {
    pub(crate) name: String,
    pub(crate) value: Expr,
    pub(crate) data_type: DataType,
}

impl Named {
    /// A column of that very name comes before one in another letter case, and both before a path through structs.
    pub(crate) fn find(schema: &Schema, name: &str) -> Result<Self> {
        fn among<'a>(fields: &'a Fields, name: &str) -> Result<&'a Field> {
            let alike = fields
                .iter()
                .filter(|field| field.name().eq_ignore_ascii_case(name))
                .max_by_key(|field| field.name() == name);
            let nearest = || Suggestion::nearest(name, fields.iter().map(|field| field.name()));
            alike
                .map(AsRef::as_ref)
                .ok_or_else(|| QualityError::UnknownColumn { column: name.to_owned(), nearest: nearest() })
        }
        match (among(schema.fields(), name), name.rsplit_once('.')) {
            (Err(_), Some((parent, member))) => match Self::find(schema, parent)? {
                ref parent @ Self { data_type: DataType::Struct(ref members), .. } => {
                    parent.member(among(members, member)?)
                }
                _ => invalid(format!("`{parent}` is no struct, so it has no `{member}`")),
            },
            (field, _) => field.map(Self::of),
        }
    }

    pub(crate) fn of(field: &Field) -> Self {
        Self { name: field.name().clone(), value: column(field.name()), data_type: field.data_type().clone() }
    }

    /// It is null wherever its struct is.
    pub(crate) fn member(&self, field: &Field) -> Result<Self> {
        let value =
            when(self.value.clone().is_not_null(), get_field(self.value.clone(), field.name().as_str())).end()?;
        Ok(Self { name: format!("{}.{}", self.name, field.name()), value, data_type: field.data_type().clone() })
    }

    /// Its type as SQL names it.
    pub(crate) fn sql_type(&self) -> String {
        let stored = iceberg_schema(&Schema::new(vec![Field::new("column", self.data_type.clone(), true)]));
        stored
            .map_or_else(|_| self.data_type.to_string(), |schema| type_name(&schema.as_struct().fields()[0].field_type))
    }

    fn plain_type(&self) -> &DataType {
        if let DataType::Dictionary(_, plain) = &self.data_type { plain } else { &self.data_type }
    }

    pub(crate) fn is_numeric(&self) -> bool {
        self.plain_type().is_numeric()
    }

    pub(crate) fn is_text(&self) -> bool {
        self.plain_type().is_string()
    }

    /// `value`, if the column holds what it needs, or only nulls.
    fn holding(&self, is_right: bool, what: &str, value: Expr) -> Result<Expr> {
        if is_right || self.data_type.is_null() {
            Ok(value)
        } else {
            invalid(format!("`{}` holds {}, not {what}", self.name, self.data_type))
        }
    }

    pub(crate) fn number(&self) -> Result<Expr> {
        self.holding(self.is_numeric(), "numbers", cast(self.value.clone(), DataType::Float64))
    }

    pub(crate) fn text(&self) -> Result<Expr> {
        self.holding(self.is_text(), "text", cast(self.value.clone(), DataType::Utf8View))
    }

    pub(crate) fn length(&self) -> Result<Expr> {
        Ok(cast(character_length(self.text()?), DataType::Float64))
    }

    /// In seconds after the epoch.
    pub(crate) fn time(&self, engine: &Engine) -> Result<Expr> {
        let value = match self.data_type {
            DataType::Date32 | DataType::Date64 => {
                cast(self.value.clone(), DataType::Timestamp(TimeUnit::Microsecond, None))
            }
            _ => self.value.clone(),
        };
        let micros = cast(cast(cast(value, timestamp_type(engine.zone())), DataType::Int64), DataType::Float64);
        self.holding(self.is_time() || self.is_text(), "times", micros / lit(1e6))
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self.data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
    }

    pub(crate) fn literal(&self, value: &serde_json::Value) -> Result<Expr> {
        let typed = ScalarValue::from(text_of(value)).cast_to(if self.data_type.is_null() {
            &DataType::Utf8
        } else {
            self.plain_type()
        });
        typed.map(lit).or_else(|_| invalid(format!("{value} is no value that `{}` can hold", self.name)))
    }
}
