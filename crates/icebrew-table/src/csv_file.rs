//! CSV as people save it: any common separator, a title above the header, empty rows.

use std::io::{self, Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use itertools::Itertools;

const SEPARATORS: [u8; 4] = *b"|;\t,";
const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 100;
/// Read as a last row. An open quote would take in the rest of the file unnoticed, and with it this.
const END: &[u8] = b"\0end of file";

/// Text as UTF-8, whichever byte-order mark it starts with.
pub fn decode_text(input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}

/// A CSV file whose separator and header have been found.
pub struct CsvFile {
    reader: Reader<Box<dyn Read + Send>>,
    separator: u8,
    header: Vec<String>,
    record: ByteRecord,
}

pub struct CsvRow<'a> {
    pub line: u64,
    pub cells: &'a ByteRecord,
    separator: u8,
    columns: usize,
}

impl CsvFile {
    /// `input` is UTF-8, as [`decode_text`] gives it.
    pub fn new(mut input: Box<dyn Read + Send>) -> io::Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut head)?;
        // The `\r` of a `\r\n` is trimmed with the last cell. Taken as a line's end, it would put line numbers off.
        let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let shapes = SEPARATORS.map(|separator| (separator, Shape::of(reader(head.as_slice(), separator, line_end))));
        let best = shapes.into_iter().max_by_key(|(_, shape)| (shape.width > 1, shape.rows, shape.width));
        let (separator, shape) = best.unwrap_or_default();
        let input: Box<dyn Read + Send> =
            Box::new(Cursor::new(head).chain(input).chain(Cursor::new([&[line_end], END].concat())));
        let mut file = Self {
            reader: reader(input, separator, line_end),
            separator,
            header: Vec::new(),
            record: ByteRecord::new(),
        };
        // A title or a comment fills fewer cells than the header does.
        while let Some(row) = file.next_row()? {
            if 2 * row.cells.iter().filter(|cell| !is_blank(cell)).count() > shape.width {
                let line = row.line;
                let name = |cell: &[u8]| str::from_utf8(cell).map(|name| name.trim().to_owned());
                let header: Result<Vec<_>, _> = row.cells.iter().map(name).collect();
                file.header = header.map_err(|_| invalid(format!("the header on line {line} is not UTF-8")))?;
                break;
            }
        }
        match file.header.iter().filter(|name| !name.is_empty()).duplicates_by(|name| name.to_lowercase()).next() {
            Some(name) => Err(invalid(format!("the header names the column `{name}` twice, or there is no header"))),
            None => Ok(file),
        }
    }

    /// The column names. A column without one has an empty name.
    pub fn header(&self) -> &[String] {
        &self.header
    }

    /// The next row that is not empty and does not repeat the header.
    pub fn next_row(&mut self) -> io::Result<Option<CsvRow<'_>>> {
        while self.reader.read_byte_record(&mut self.record)? {
            let start = self.record.position().map_or(1, csv::Position::line);
            if self.record.as_slice() == END {
                break;
            } else if self.record.as_slice().ends_with(END) {
                return Err(invalid(format!("a quote in the row on line {start} is never closed")));
            }
            let is_header = self.record.iter().map(<[u8]>::trim_ascii).eq(self.header.iter().map(String::as_bytes));
            if !is_header && !self.record.iter().all(is_blank) {
                // Counted back from its end, since `start` lies before any empty lines.
                let breaks = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
                let line = start.max(self.reader.position().line() - breaks - 1);
                return Ok(Some(CsvRow {
                    line,
                    cells: &self.record,
                    separator: self.separator,
                    columns: self.header.len(),
                }));
            }
        }
        Ok(None)
    }
}

impl CsvRow<'_> {
    /// One trimmed text per column of the header, or why the row has none.
    pub fn texts(&self) -> Result<Vec<&str>, String> {
        if self.cells.len() < self.columns || !self.cells.iter().skip(self.columns).all(is_blank) {
            return Err(format!("the row has {} cells, and the header {}", self.cells.len(), self.columns));
        }
        let texts: Result<_, _> =
            self.cells.iter().take(self.columns).map(|cell| str::from_utf8(cell).map(str::trim)).collect();
        texts.map_err(|_| "the row is not UTF-8; save the file as UTF-8".to_owned())
    }

    /// The row as a line of its file.
    pub fn to_line(&self) -> io::Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new().delimiter(self.separator).from_writer(Vec::new());
        writer.write_record(self.cells.iter().map(|cell| cell.strip_suffix(b"\r").unwrap_or(cell)))?;
        Ok(writer.into_inner().map_err(|error| error.into_error())?.trim_ascii_end().to_vec())
    }
}

/// The most common number of cells under one separator, and how many of the first rows have it.
#[derive(Default)]
struct Shape {
    width: usize,
    rows: usize,
}

impl Shape {
    fn of(head: Reader<&[u8]>) -> Self {
        let records = head.into_byte_records().map_while(Result::ok);
        let widths =
            records.filter(|record| !record.iter().all(is_blank)).take(SAMPLE_ROWS).counts_by(|record| record.len());
        let commonest = widths.into_iter().max_by_key(|&(width, rows)| (rows * width.min(4), width));
        commonest.map_or_else(Self::default, |(width, rows)| Self { width, rows })
    }
}

fn reader<R: Read>(input: R, separator: u8, line_end: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .terminator(csv::Terminator::Any(line_end))
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
