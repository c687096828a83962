//! What sources, parsers and actions are, as data.

mod action;
mod kafka;
mod parser;
mod postgres;
mod registry;
mod source;

pub use self::kafka::{KafkaSpec, Sasl};
pub use self::source::SourceSpec;
pub use action::{Action, ActionDefinition, ActionSpec, Columns, Dedup, PostTransform, PreTransform};
pub use parser::{Attribute, AttributeParser, Input, OnError, ParserSpec, TimeUnit, ValueType};
pub use postgres::PostgresSpec;
pub use registry::Registry;

/// An error from a parser or an action written in Rust.
pub type UserError = Box<dyn std::error::Error + Send + Sync>;

/// Defaults stay out of stored definitions, so that a new key does not change old fingerprints.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
