//! Ballista passes errors on as their `Debug` text, quoted again at each step.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const START: &str = "icebrew<";

/// `text` in characters that no quoting changes.
pub(crate) fn wrap(text: &str) -> String {
    format!("{START}{}>", utf8_percent_encode(text, NON_ALPHANUMERIC))
}

/// The text that a task wrapped, or else the innermost error.
pub(crate) fn cause(message: &str) -> String {
    if let Some((wrapped, _)) = message.split_once(START).and_then(|(_, rest)| rest.split_once('>')) {
        // A task passes on the failure of the task that it reads.
        return cause(&percent_decode_str(wrapped).decode_utf8_lossy());
    }
    let Some((_, inner)) = message.split_once("runtime execution error: ") else { return message.to_owned() };
    let innermost = inner.rsplit_once("(\"").or(inner.rsplit_once("(\\\"")).map_or(inner, |(_, text)| text);
    let text = innermost.trim_end().trim_end_matches([')', '"', '\\']);
    // An error with no text of its own has only its name.
    let name = text.rsplit_once('(').filter(|_| !text.contains(' '));
    name.map_or(text, |(_, name)| name).replace("\\\"", "\"")
}
