//! Finding and converting values in JSON events.

mod convert;
mod event;
mod literal;
mod number;
mod path;
mod shapes;
mod time;
mod tokens;
mod trie;

pub(crate) use convert::{Cell, Converter, Lists};
pub(crate) use event::Event;
pub use literal::Literal;
pub(crate) use literal::one_or_more_literals;
pub(crate) use path::{Step, member_path, parse_path};
pub(crate) use time::TimeFormat;
pub(crate) use tokens::{Texts, Value};
pub(crate) use trie::{NodeId, Trie};

/// The most that [`parse`] takes.
const MAX_NESTING: usize = 254;

/// Builds a whole document. Numbers keep their digits, and half an emoji becomes U+FFFD.
pub(crate) fn parse(text: &str) -> Result<sonic_rs::Value, sonic_rs::Error> {
    let mut parser = sonic_rs::Deserializer::from_str(text).use_rawnumber().utf8_lossy();
    let value = parser.deserialize()?;
    parser.end().map(|()| value)
}

/// Why [`parse`] failed, without the excerpt that the library adds.
fn syntax_problem(error: &sonic_rs::Error) -> String {
    let message = error.to_string();
    if message.contains("layers deep") {
        return format!("the line nests deeper than the limit of {MAX_NESTING} levels");
    }
    let cause = message.split(" at line ").next().unwrap_or_default();
    format!("not valid JSON: {cause}, at byte {}", error.offset() + 1)
}
