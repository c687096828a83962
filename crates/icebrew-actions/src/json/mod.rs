//! Finding and converting values in JSON events.

mod convert;
mod literal;
mod number;
mod path;
mod time;
mod trie;

use sonic_rs::Value;

pub(crate) use convert::{Cell, Converter};
pub use literal::Literal;
pub(crate) use literal::one_or_more_literals;
pub(crate) use path::{Step, member_path, parse_path};
pub(crate) use time::TimeFormat;
pub(crate) use trie::{Event, NodeId, Slot, Trie};

/// Numbers keep their digits, and half an emoji becomes U+FFFD.
pub(crate) fn parse(text: &str) -> Result<Value, sonic_rs::Error> {
    let mut parser = sonic_rs::Deserializer::from_str(text).use_rawnumber().utf8_lossy();
    let value = parser.deserialize()?;
    parser.end().map(|()| value)
}

/// Why [`parse`] failed, without the excerpt that the library adds.
pub(crate) fn syntax_problem(error: &sonic_rs::Error) -> String {
    let message = error.to_string();
    if message.contains("layers deep") {
        return "the line nests deeper than the limit of 254 levels".to_owned();
    }
    let cause = message.split(" at line ").next().unwrap_or_default();
    format!("not valid JSON: {cause}, at byte {}", error.offset() + 1)
}

/// The start of a value, for a message.
pub(crate) fn excerpt(value: &Value) -> String {
    const LONGEST: usize = 60;
    let text = value.to_string();
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
