//! Every raw format as chunks of JSON lines.

mod documents;
mod lines;
mod messages;
mod pool;
mod tabular;

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use icebrew_io::Download;
use icebrew_table::{Engine, decode_text};

pub(crate) use self::pool::ReaderPool;
use crate::listing::Content;
use crate::{ActionError, RawFile, Result};

/// The longest line, or event of a JSON array, that is parsed.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// How much of a line over the limit goes to the rejects table.
const KEPT_BYTES: usize = 64 << 10;

/// Large enough to make the work per batch negligible, and small enough to stay in the cache.
const CHUNK_BYTES: usize = 2 << 20;

/// Whole lines of one file.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    /// The file's position among those being read.
    pub(crate) file: usize,
    /// The files before those, which other machines read.
    pub(crate) files_before: usize,
    /// For a topic's messages, whose offsets are the numbers of the lines.
    pub(crate) partition: Option<u32>,
    pub(crate) first_line: u64,
    pub(crate) text: Vec<u8>,
    /// Lines that the reader could not put into `text`.
    pub(crate) malformed: Vec<MalformedLine>,
    /// How much of the stored file this chunk stands for, roughly.
    pub(crate) stored_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct MalformedLine {
    pub(crate) line: u64,
    pub(crate) reason: String,
    pub(crate) raw: Vec<u8>,
}

impl MalformedLine {
    /// The line is `text` and `dropped` more bytes.
    fn too_long(line: u64, text: &[u8], dropped: usize) -> Self {
        let reason = format!(
            "the line has {} bytes, and the limit is 64 MiB; only its start is kept here",
            text.len() + dropped
        );
        Self { line, reason, raw: text[..KEPT_BYTES].to_vec() }
    }
}

impl Chunk {
    /// What breaks ties between duplicates, before the line does.
    pub(crate) fn rank(&self) -> usize {
        self.partition.map_or(self.files_before + self.file, |partition| partition as usize)
    }

    /// As the rejects table has it.
    pub(crate) fn file_name(&self, files: &[RawFile]) -> String {
        let name = &files[self.file].name;
        self.partition.map_or(name.clone(), |partition| format!("{name}/{partition}"))
    }

    /// The lines that are not blank, with their numbers.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.text).chain([self.text.len()]);
        let lines = ends.map(move |end| self.text[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
        (self.first_line..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}

/// The top-level members that actions read. CSV headers are matched to them in any letter case.
#[derive(Clone, Debug, Default)]
pub(crate) struct WantedColumns {
    pub(crate) read: Vec<String>,
    /// Without these no row could match, so a file that lacks one is an error.
    pub(crate) matched: Vec<String>,
}

trait Format: Send {
    /// Adds the next lines to an empty chunk. Returns false at the end of the file.
    fn fill(&mut self, chunk: &mut Chunk) -> io::Result<bool>;
}

/// One open file.
pub(crate) struct FileReader {
    format: Box<dyn Format>,
    name: String,
    next_line: u64,
    unreported_bytes: u64,
    /// How much of the stored file has been read.
    position: Arc<AtomicU64>,
    size: u64,
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

impl FileReader {
    /// Call it on a thread that may block.
    pub(crate) fn open(engine: &Engine, file: &RawFile, columns: &WantedColumns) -> Result<Self> {
        Self::open_with(engine, file, file.start_download(engine.storage()), columns)
    }

    fn open_with(engine: &Engine, file: &RawFile, download: Option<Download>, columns: &WantedColumns) -> Result<Self> {
        let (position, name) = (Arc::<AtomicU64>::default(), file.name.to_lowercase());
        let on_disk = |location| tokio::runtime::Handle::current().block_on(engine.storage().on_disk(location));
        let format: io::Result<Box<dyn Format>> = match (&file.content, download) {
            (Content::Table { schema, files, are_messages: true, .. }, _) => {
                let batches = tabular::table_batches(engine, schema, files, &messages::COLUMNS.map(str::to_owned))?;
                Ok(Box::new(messages::MessageLines::new(batches)))
            }
            (Content::Messages(batch), _) => {
                Ok(Box::new(messages::MessageLines::new(Box::new([Ok(batch.clone())].into_iter()))))
            }
            (Content::Table { schema, files, .. }, _) => {
                Ok(Box::new(tabular::Batches::of_table(engine, schema, files)?))
            }
            (Content::File(location), _) if file.is_parquet() => {
                tabular::Batches::of_parquet(on_disk(location)?).map(|rows| Box::new(rows) as _)
            }
            (Content::File(location), None) => {
                open_text(Counted(on_disk(location)?, Arc::clone(&position)), &name, columns)
            }
            (Content::File(_), Some(download)) => open_text(Counted(download, Arc::clone(&position)), &name, columns),
        };
        let format = format.map_err(|cause| unreadable(&file.name, 0, cause))?;
        Ok(Self {
            format,
            name: file.name.clone(),
            next_line: 1,
            unreported_bytes: file.size,
            position,
            size: file.size,
        })
    }

    /// Puts the next lines in `chunk`. Returns false if they are the last.
    pub(crate) fn read(&mut self, chunk: &mut Chunk) -> Result<bool> {
        chunk.text.clear();
        chunk.text.shrink_to(2 * CHUNK_BYTES);
        chunk.malformed.clear();
        (chunk.first_line, chunk.partition) = (self.next_line, None);
        let filled = self.format.fill(chunk);
        self.next_line += memchr::memchr_iter(b'\n', &chunk.text).count() as u64;
        let more = filled.map_err(|cause| unreadable(&self.name, self.next_line - 1, cause))?;
        let position = self.position.load(Ordering::Relaxed);
        let left = if more { self.size.saturating_sub(position).min(self.unreported_bytes) } else { 0 };
        chunk.stored_bytes = std::mem::replace(&mut self.unreported_bytes, left) - left;
        Ok(more)
    }
}

fn unreadable(file: &str, line: u64, cause: io::Error) -> ActionError {
    let cause =
        if cause.kind() == io::ErrorKind::UnexpectedEof { io::Error::other("the file is cut off") } else { cause };
    ActionError::Unreadable { file: file.to_owned(), line, cause }
}

fn open_text(file: impl Read + Send + 'static, name: &str, columns: &WantedColumns) -> io::Result<Box<dyn Format>> {
    let (name, mut text) = match name.rsplit_once('.') {
        Some((name, "gz")) => (name, decode_text(flate2::read::MultiGzDecoder::new(file))),
        Some((name, "zst")) => (name, decode_text(zstd::Decoder::new(file)?)),
        _ => (name, decode_text(file)),
    };
    if name.ends_with(".csv") || name.ends_with(".tsv") {
        return Ok(Box::new(tabular::CsvRows::new(text, columns)?));
    }
    let mut head = Vec::with_capacity(documents::HEAD_BYTES);
    text.by_ref().take(documents::HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(match documents::are_not_lines(&head) {
        true => Box::new(documents::Documents::new(Box::new(Cursor::new(head).chain(text)))),
        false => Box::new(lines::Lines::new(head, text)),
    })
}
