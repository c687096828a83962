use std::fmt;
use std::str::FromStr;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use icebrew_core::{Suggestion, Zone};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{UserError, is_default};
use crate::{Result, invalid};

/// A declared parser: how to read one attribute of an event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ParserSpec {
    /// Where the value is, as a JSONPath whose `$.` is optional.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// `string`, `int`, `long`, `double`, `boolean`, `date`, `timestamp`, `json`, `decimal(p,s)` or `list<T>`.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub value_type: Option<ValueType>,
    /// For a timestamp that is a number since the epoch.
    #[serde(skip_serializing_if = "is_default")]
    pub unit: Option<TimeUnit>,
    /// A strftime pattern, for a timestamp or a date. By default, ISO 8601.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// Whether a missing or null value rejects the row. By default, both give null.
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    /// An expression over `value`, or over the names in `inputs`.
    #[serde(skip_serializing_if = "is_default")]
    pub sql: Option<String>,
    /// In place of `path`: other parsers, under the names that `sql` uses.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: IndexMap<String, String>,
    /// Whether a value that cannot be converted rejects its row, which is the default, or becomes null.
    #[serde(skip_serializing_if = "is_default")]
    pub on_error: OnError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

/// What a value that cannot be converted does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    #[default]
    Reject,
    Null,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueType {
    String,
    Int,
    Long,
    Double,
    Boolean,
    Date,
    Timestamp,
    /// Any value, as JSON text.
    Json,
    Decimal {
        precision: u8,
        scale: i8,
    },
    List(Box<ValueType>),
}

/// An attribute parser written in Rust. It works on whole columns.
pub trait AttributeParser: Send + Sync {
    /// The attributes that [`AttributeParser::parse`] takes, in order.
    fn inputs(&self) -> Vec<Input>;

    fn data_type(&self) -> DataType;

    /// One value per row, each from its own row alone. After an error, the rows are tried in smaller and smaller
    /// groups, so that only those at fault are rejected.
    fn parse(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, UserError>;

    /// Whether a null result rejects the row.
    fn required(&self) -> bool {
        false
    }

    fn on_error(&self) -> OnError {
        OnError::Reject
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    /// A parser of the registry, by name.
    Parser(String),
    Declared(ParserSpec),
}

/// A parser with every name that it uses looked up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub parser: ParserSpec,
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: IndexMap<String, Attribute>,
    /// The name of the [`AttributeParser`] that takes the inputs.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<String>,
}

impl Attribute {
    /// The JSON paths that it and its inputs read.
    pub fn paths(&self) -> Vec<String> {
        self.parts().into_iter().filter_map(|part| part.parser.path.clone()).collect()
    }

    /// This attribute and all that it is computed from.
    pub(crate) fn parts(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.inputs.values().flat_map(Self::parts)).collect()
    }
}

impl ParserSpec {
    pub fn new(path: &str, value_type: ValueType) -> Self {
        Self { path: Some(path.to_owned()), value_type: Some(value_type), ..Self::default() }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn with_unit(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let element = self.value_type.as_ref().map(ValueType::element).filter(|_| self.path.is_some());
        match self {
            _ if self.path.is_some() != self.inputs.is_empty() => invalid("give either `path` or `inputs`"),
            Self { path: Some(_), value_type: None, .. } => invalid("a `path` needs a `type`"),
            Self { path: None, sql: None, .. } => invalid("`inputs` need an `sql` expression"),
            Self { unit: Some(_), format: Some(_), .. } => invalid("give either `unit` or `format`"),
            Self { unit: Some(_), .. } if element != Some(&ValueType::Timestamp) => {
                invalid("`unit` is for a timestamp")
            }
            Self { format: Some(_), .. } if !matches!(element, Some(ValueType::Timestamp | ValueType::Date)) => {
                invalid("`format` is for a timestamp or a date")
            }
            _ => self.path.iter().try_for_each(|path| crate::json::parse_path(path).map(drop)),
        }
    }
}

impl ValueType {
    const PLAIN: [(&str, Self); 8] = [
        ("string", Self::String),
        ("int", Self::Int),
        ("long", Self::Long),
        ("double", Self::Double),
        ("boolean", Self::Boolean),
        ("date", Self::Date),
        ("timestamp", Self::Timestamp),
        ("json", Self::Json),
    ];

    /// The type within all lists.
    fn element(&self) -> &Self {
        if let Self::List(element) = self { element.element() } else { self }
    }

    pub(crate) fn data_type(&self, zone: Zone) -> DataType {
        match self {
            Self::String | Self::Json => DataType::Utf8,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => icebrew_table::timestamp_type(zone),
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale),
            Self::List(element) => DataType::List(Field::new("element", element.data_type(Zone::UTC), true).into()),
        }
    }
}

impl FromStr for ValueType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.replace(' ', "").to_lowercase();
        if name.matches('<').count() > 8 {
            return Err("lists nest at most 8 deep".to_owned());
        }
        if let Some(element) = name.strip_prefix("list<").and_then(|rest| rest.strip_suffix('>')) {
            return Ok(Self::List(Box::new(element.parse()?)));
        }
        if let Some(rest) = name.strip_prefix("decimal") {
            let numbers = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(','));
            return match numbers.map(|(precision, scale)| (precision.parse(), scale.parse::<u8>())) {
                Some((Ok(precision @ 1..=38), Ok(scale))) if scale <= precision => {
                    Ok(Self::Decimal { precision, scale: scale as i8 })
                }
                _ => Err(format!("`{text}` is not a type; write \"decimal(p,s)\" in quotes, with s <= p <= 38")),
            };
        }
        let found = Self::PLAIN.into_iter().find(|(known, _)| *known == name);
        found.map(|(_, value_type)| value_type).ok_or_else(|| {
            format!("`{text}` is not a type{}", Suggestion::nearest(&name, Self::PLAIN.map(|(known, _)| known)))
        })
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::List(element) => write!(f, "list<{element}>"),
            plain => Self::PLAIN.iter().filter(|(_, known)| known == plain).try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

icebrew_core::serde_as_text!(ValueType);
