//! JSON Lines.

use std::io::{self, Read};

use super::{CHUNK_BYTES, Chunk, Format, KEPT_BYTES, MAX_LINE_BYTES, MalformedLine};

pub(super) struct Lines {
    input: Box<dyn Read + Send>,
    /// Read, and in no chunk yet.
    rest: Vec<u8>,
}

impl Lines {
    pub(super) fn new(head: Vec<u8>, input: Box<dyn Read + Send>) -> Self {
        Self { input, rest: head }
    }

    /// Returns false at the end of the file.
    fn read_more(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        text.reserve(CHUNK_BYTES);
        Ok(self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(text)? == CHUNK_BYTES)
    }
}

impl Format for Lines {
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        let text = &mut chunk.text;
        text.append(&mut self.rest);
        // Only the first line can be longer than one read.
        let (mut searched, mut dropped) = (0, 0);
        let (more, first_end) = loop {
            let more = self.read_more(text)?;
            match memchr::memchr(b'\n', &text[searched..]) {
                Some(end) => break (more, searched + end),
                None if !more => break (more, text.len()),
                None if dropped > 0 || text.len() > MAX_LINE_BYTES => dropped += text.drain(KEPT_BYTES..).len(),
                None => {}
            }
            searched = text.len();
        };
        if first_end + dropped > MAX_LINE_BYTES {
            chunk.malformed.push(MalformedLine::too_long(chunk.first_line, &text[..first_end], dropped));
            text.drain(..first_end);
        }
        if more {
            self.rest.extend(text.drain(memchr::memrchr(b'\n', text).map_or(0, |end| end + 1)..));
        }
        Ok(more)
    }
}
