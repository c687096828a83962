//! JSON values to typed cells: exactly, or not at all.

use icebrew_core::{Day, Zone};

use super::number::{self, Number};
use super::tokens::elements;
use super::{Texts, TimeFormat, Value};
use crate::ValueType;

/// A converted value, as its column stores it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Cell<'a> {
    #[default]
    Null,
    Text(&'a str),
    Int(i32),
    Long(i64),
    Double(f64),
    Boolean(bool),
    /// The bytes of an `i128`, whose alignment would make every cell larger.
    Decimal([u8; 16]),
    List(&'a [Cell<'a>]),
}

/// Holds the elements of list cells.
pub(crate) type Lists<'a> = typed_arena::Arena<Cell<'a>>;

#[derive(Clone, Debug)]
pub(crate) struct Converter {
    pub(crate) time_format: TimeFormat,
    pub(crate) zone: Zone,
}

impl Converter {
    /// `None` if the value is not of that type.
    #[inline(always)]
    pub(crate) fn convert<'a>(
        &self,
        value: Value<'a>,
        wanted: &ValueType,
        texts: &'a Texts,
        lists: &'a Lists<'a>,
    ) -> Option<Cell<'a>> {
        let text = match (value, wanted) {
            (Value::Text(text) | Value::Number(text), ValueType::String) => return Some(Cell::Text(text)),
            (Value::Missing | Value::Null, _) => return Some(Cell::Null),
            (Value::Broken, _) => return None,
            (_, ValueType::Json) => return value.to_json().map(|json| Cell::Text(texts.alloc_str(&json))),
            (Value::Text(text) | Value::Nested(text), ValueType::List(element)) => {
                return self.list(text, element, texts, lists);
            }
            (Value::Number(text), _) => text,
            (Value::Text(text), _) => text.trim(),
            (Value::Boolean(flag), _) => ["false", "true"][usize::from(flag)],
            (Value::Nested(_) | Value::Frame(_), _) => return None,
        };
        Some(match wanted {
            ValueType::String => Cell::Text(text),
            ValueType::Int => Cell::Int(number::long(text)?.try_into().ok()?),
            ValueType::Long => Cell::Long(number::long(text)?),
            ValueType::Double => Cell::Double(number::double(text)?),
            ValueType::Boolean if text == "1" || text.eq_ignore_ascii_case("true") => Cell::Boolean(true),
            ValueType::Boolean if text == "0" || text.eq_ignore_ascii_case("false") => Cell::Boolean(false),
            ValueType::Date => Cell::Int(Day::from(self.time_format.date(text)?).epoch_days()),
            ValueType::Timestamp => Cell::Long(self.time_format.instant(text, self.zone)?),
            ValueType::Decimal { precision, scale } => {
                let fits = |digits: &i128| digits.unsigned_abs() < 10_u128.pow((*precision).into());
                Cell::Decimal(Number::parse(text)?.scaled(*scale).filter(fits)?.to_ne_bytes())
            }
            ValueType::Boolean | ValueType::Json | ValueType::List(_) => return None,
        })
    }

    fn list<'a>(
        &self,
        array: &'a str,
        element: &ValueType,
        texts: &'a Texts,
        lists: &'a Lists<'a>,
    ) -> Option<Cell<'a>> {
        let cells: Option<Vec<_>> =
            elements(array, texts)?.into_iter().map(|value| self.convert(value, element, texts, lists)).collect();
        Some(Cell::List(lists.alloc_extend(cells?)))
    }

    /// Why [`Converter::convert`] gave nothing.
    #[cold]
    pub(crate) fn problem(&self, value: Value, wanted: &ValueType) -> String {
        const LONGEST_EXCERPT: usize = 60;
        let Some(json) = value.to_json().filter(|_| value != Value::Broken) else {
            return "it lies in a string that is not valid JSON".to_owned();
        };
        let wanted = match wanted {
            ValueType::Timestamp | ValueType::Date => format!("a {wanted} {}", self.time_format.expectation()),
            ValueType::Int => "an int".to_owned(),
            _ => format!("a {wanted}"),
        };
        match json.char_indices().nth(LONGEST_EXCERPT) {
            Some((end, _)) => format!("{}… is not {wanted}", &json[..end]),
            None => format!("{json} is not {wanted}"),
        }
    }
}
