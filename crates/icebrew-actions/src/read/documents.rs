//! JSON that is not one event per line: an array of events, or pretty-printed ones. Each event counts as a line.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{CHUNK_BYTES, Chunk, Format, MAX_LINE_BYTES};

pub(super) const HEAD_BYTES: usize = 64 << 10;

/// Judges by the start of a file. JSON Lines whose first line is broken are still lines.
pub(super) fn are_not_lines(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    if let Some(elements) = head.strip_prefix(b"[") {
        return matches!(elements.trim_ascii_start().first(), Some(b'{' | b']'));
    }
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => {
            let (first, rest) = head.split_at(values.byte_offset());
            first.contains(&b'\n') || rest.starts_with(b"\r{")
        }
        Some(Err(error)) => error.is_eof() && error.line() > 3,
        None => false,
    }
}

pub(super) struct Documents {
    input: BufReader<Box<dyn Read + Send>>,
    in_array: bool,
    events: u64,
}

impl Documents {
    pub(super) fn new(input: Box<dyn Read + Send>) -> Self {
        Self { input: BufReader::new(input), in_array: false, events: 0 }
    }

    /// Skips to the next event. Returns false at the end of the file.
    fn seek_event(&mut self) -> io::Result<bool> {
        loop {
            match self.input.fill_buf()?.first() {
                None if self.in_array => return Err(io::ErrorKind::UnexpectedEof.into()),
                None => return Ok(false),
                Some(b'{') => return Ok(true),
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                Some(byte) if byte.is_ascii_whitespace() || *byte == b',' => {}
                Some(_) => return Err(self.broken("it is not an object")),
            }
            self.input.consume(1);
        }
    }

    fn broken(&self, problem: impl std::fmt::Display) -> io::Error {
        let event = self.events + 1;
        io::Error::other(format!(
            "it is a JSON array or pretty-printed JSON, and event {event} cannot be read: {problem}"
        ))
    }
}

impl Format for Documents {
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        while chunk.text.len() < CHUNK_BYTES {
            if !self.seek_event()? {
                return Ok(false);
            }
            let mut limited = self.input.by_ref().take(MAX_LINE_BYTES as u64);
            match <Box<RawValue>>::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited)) {
                // Line breaks cannot stand within JSON strings, so these are all between tokens.
                Ok(event) => {
                    event.get().split(['\n', '\r']).for_each(|part| chunk.text.extend(part.trim_ascii().as_bytes()))
                }
                Err(_) if limited.limit() == 0 => return Err(self.broken("it is over the limit of 64 MiB")),
                Err(error) if error.is_eof() || error.is_io() => return Err(error.into()),
                Err(error) => return Err(self.broken(format_args!("{error} of the event"))),
            }
            chunk.text.push(b'\n');
            self.events += 1;
        }
        Ok(true)
    }
}
