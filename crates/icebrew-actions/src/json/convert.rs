//! JSON values to typed cells: exactly, or not at all.

use std::borrow::Cow;

use icebrew_core::{Day, Zone};
use sonic_rs::{JsonContainerTrait, JsonValueTrait, Value};

use super::number::{self, Number};
use super::{TimeFormat, excerpt};
use crate::ValueType;

/// A converted value, as its column stores it.
#[derive(Clone, Debug, Default)]
pub(crate) enum Cell<'a> {
    #[default]
    Null,
    Text(Cow<'a, str>),
    Int(i32),
    Long(i64),
    Double(f64),
    Boolean(bool),
    Decimal(i128),
    List(Vec<Cell<'a>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Converter {
    pub(crate) time_format: TimeFormat,
    pub(crate) zone: Zone,
}

impl Converter {
    /// The error says what is wrong with the value.
    #[inline]
    pub(crate) fn convert<'a>(&self, value: &'a Value, wanted: &ValueType) -> Result<Cell<'a>, String> {
        let cell = match (wanted, value.as_str()) {
            (ValueType::String, Some(text)) => Some(Cell::Text(Cow::Borrowed(text))),
            (ValueType::Json | ValueType::List(_), _) => return self.convert_whole(value, wanted),
            (_, Some(text)) => self.scalar(text.trim(), wanted),
            _ => match (value.as_raw_number(), value.as_bool()) {
                (Some(number), _) => self.scalar(number.as_str(), wanted),
                (_, Some(flag)) => self.scalar(if flag { "true" } else { "false" }, wanted),
                _ => value.is_null().then_some(Cell::Null),
            },
        };
        cell.ok_or_else(|| self.problem(value, wanted))
    }

    #[inline]
    fn scalar(&self, text: &str, wanted: &ValueType) -> Option<Cell<'static>> {
        Some(match wanted {
            ValueType::String => Cell::Text(Cow::Owned(text.to_owned())),
            ValueType::Int => Cell::Int(number::long(text)?.try_into().ok()?),
            ValueType::Long => Cell::Long(number::long(text)?),
            ValueType::Double => Cell::Double(number::double(text)?),
            ValueType::Boolean if text == "1" || text.eq_ignore_ascii_case("true") => Cell::Boolean(true),
            ValueType::Boolean if text == "0" || text.eq_ignore_ascii_case("false") => Cell::Boolean(false),
            ValueType::Date => Cell::Int(Day::from(self.time_format.date(text)?).epoch_days()),
            ValueType::Timestamp => Cell::Long(self.time_format.instant(text, self.zone)?),
            ValueType::Decimal { precision, scale } => {
                let fits = |digits: &i128| digits.unsigned_abs() < 10_u128.pow((*precision).into());
                Cell::Decimal(Number::parse(text)?.scaled(*scale).filter(fits)?)
            }
            ValueType::Boolean | ValueType::Json | ValueType::List(_) => return None,
        })
    }

    fn convert_whole<'a>(&self, value: &'a Value, wanted: &ValueType) -> Result<Cell<'a>, String> {
        if value.is_null() {
            return Ok(Cell::Null);
        }
        let ValueType::List(element) = wanted else { return Ok(Cell::Text(Cow::Owned(value.to_string()))) };
        if let Some(elements) = value.as_array() {
            return elements.iter().map(|value| self.convert(value, element)).collect::<Result<_, _>>().map(Cell::List);
        }
        match value.as_str().and_then(|text| super::parse(text).ok()).filter(Value::is_array) {
            Some(inner) => self.convert_whole(&inner, wanted).map(Cell::into_owned),
            None => Err(self.problem(value, wanted)),
        }
    }

    #[cold]
    fn problem(&self, value: &Value, wanted: &ValueType) -> String {
        let wanted = match wanted {
            ValueType::Timestamp | ValueType::Date => format!("a {wanted} {}", self.time_format.expectation()),
            ValueType::Int => "an int".to_owned(),
            _ => format!("a {wanted}"),
        };
        format!("{} is not {wanted}", excerpt(value))
    }
}

impl Cell<'_> {
    fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Text(text) => Cell::Text(Cow::Owned(text.into_owned())),
            Self::Int(value) => Cell::Int(value),
            Self::Long(value) => Cell::Long(value),
            Self::Double(value) => Cell::Double(value),
            Self::Boolean(value) => Cell::Boolean(value),
            Self::Decimal(value) => Cell::Decimal(value),
            Self::List(cells) => Cell::List(cells.into_iter().map(Cell::into_owned).collect()),
        }
    }
}
