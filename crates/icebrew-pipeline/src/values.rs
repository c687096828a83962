//! The types of a task's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use futures::FutureExt;
use futures::future::BoxFuture;
use icebrew_core::Span;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::{Context, Outcome};

/// A length of time: `5m`, or a number of seconds, which is also how it is serialised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub struct Length(pub(crate) TimeDelta);

/// A list of names, or one name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Names(pub Vec<String>);

/// An async Rust closure.
#[derive(Clone)]
pub struct Code(pub(crate) Arc<dyn Fn(Context) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl From<Duration> for Length {
    fn from(duration: Duration) -> Self {
        // A century keeps every sum of lengths within the calendar.
        Self(TimeDelta::from_std(duration.min(Span::days(36_525).duration())).unwrap_or_default())
    }
}

impl TryFrom<Value> for Length {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds.map_or_else(|| text.parse().map(Span::duration), Ok).map(Self::from).map_err(|error| error.to_string())
    }
}

impl Serialize for Length {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_seconds_f64())
    }
}

impl<const N: usize> From<[&str; N]> for Names {
    fn from(names: [&str; N]) -> Self {
        Self(names.map(str::to_owned).to_vec())
    }
}

impl From<Vec<String>> for Names {
    fn from(names: Vec<String>) -> Self {
        Self(names)
    }
}

impl TryFrom<Value> for Names {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let name = |value: Value| match value {
            Value::String(name) => Ok(name),
            Value::Number(name) => Ok(name.to_string()),
            _ => Err("it takes a name, or a list of names"),
        };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        values.into_iter().map(name).collect::<Result<_, _>>().map(Self)
    }
}

impl Code {
    pub fn new<F: Future<Output = Outcome> + Send + 'static>(
        code: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |context| code(context).boxed()))
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rust code")
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

/// The elements of an array, or the members of an object.
pub(crate) fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|members| members.values()))
}
