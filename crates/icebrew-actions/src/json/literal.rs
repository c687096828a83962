use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::Value;
use super::number::Number;

/// A value to compare events with. As in conversions, `3` equals `"3"` and `3.0`, and `true` equals `"TRUE"`.
/// Null also equals a missing value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Literal(Option<String>);

impl Literal {
    pub const NULL: Self = Self(None);

    /// `None` for null.
    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// The text, if only that very string equals it.
    pub(crate) fn plain_text(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| self.boolean().is_none() && Number::parse(text).is_none())
    }

    fn boolean(&self) -> Option<bool> {
        self.0.as_ref()?.parse().ok()
    }

    #[inline]
    pub(crate) fn equals(&self, value: Value) -> bool {
        match (self.0.as_deref(), value) {
            (Some(text), Value::Text(found)) => {
                found.len() == text.len()
                    && (found == text || self.boolean().is_some() && found.eq_ignore_ascii_case(text))
            }
            (Some(_), Value::Boolean(found)) => self.boolean() == Some(found),
            (Some(text), Value::Number(found)) => {
                found == text || Number::parse(text).is_some_and(|number| Number::parse(found) == Some(number))
            }
            (text, value) => text.is_none() && matches!(value, Value::Missing | Value::Null),
        }
    }

    fn from_json(value: serde_json::Value) -> Result<Self, &'static str> {
        match value {
            serde_json::Value::Null => Ok(Self::NULL),
            serde_json::Value::String(text) => Ok(Self(Some(text))),
            serde_json::Value::Object(_) => Err("expected a value or a list of values; put a path with dots in quotes"),
            serde_json::Value::Array(_) => Err("expected a value, not a list"),
            scalar => Ok(Self(Some(scalar.to_string()))),
        }
    }
}

impl From<&str> for Literal {
    fn from(text: &str) -> Self {
        Self(Some(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Deserialize::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// Reads `{ "path" = value or [values] }`. An unquoted `a.b = 1` arrives as nested objects, and means the same.
pub(crate) fn one_or_more_literals<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Vec<Literal>>, D::Error> {
    let mut unread: Vec<_> = serde_json::Map::deserialize(deserializer)?.into_iter().collect();
    let mut matches = BTreeMap::new();
    while let Some((path, value)) = unread.pop() {
        let values = match value {
            serde_json::Value::Object(members) => {
                unread.extend(members.into_iter().map(|(name, value)| (format!("{path}.{name}"), value)));
                continue;
            }
            serde_json::Value::Array(values) => values,
            value => vec![value],
        };
        let literals =
            values.into_iter().map(Literal::from_json).collect::<Result<Vec<_>, _>>().map_err(D::Error::custom)?;
        if literals.is_empty() || matches.insert(path.clone(), literals).is_some() {
            return Err(D::Error::custom(format!("`{path}` needs one value or list of values")));
        }
    }
    Ok(matches)
}
