//! The types of a CSV file's columns, from all of their cells.

use std::fs::File;
use std::io::Seek;
use std::sync::LazyLock;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use icebrew_core::Zone;
use regex::Regex;

use crate::types::zone_name;
use crate::{CsvFile, Fallible};

/// What R, pandas and spreadsheets write for no number. Among text they are text: `NA` is also Namibia.
const NO_NUMBER: [&str; 7] = ["NA", "N/A", "#N/A", "NULL", "None", "-", r"\N"];

const NUMBERS_PER_STRAY_WORD: u64 = 4;

static ODD_NUMBER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let decimal_comma = r"-?[0-9][0-9.]*,[0-9]+";
    let thousands_marks = r"-?[0-9]{1,3}([, '\u{a0}\u{202f}][0-9]{3})+([.,][0-9]+)?";
    let negative = r"\([0-9][0-9.,]*\)|−[0-9.,]+|[0-9][0-9.,]*-";
    let spreadsheet_error = r"#[A-Z/0]+[!?]";
    Regex::new(&format!("^({decimal_comma}|{thousands_marks}|{negative}|{spreadsheet_error})$")).ok()
});

/// The kinds of cells that a column has.
#[derive(Clone, Default)]
struct Seen {
    numbers: u64,
    no_number: bool,
    /// The first cell without a digit, with its line. Another such word makes the column text.
    word: Option<(u64, String)>,
    /// The cells that hold `word`.
    words: u64,
    /// Also digits after a leading zero, which a number would lose.
    text: bool,
    /// The first, with its line.
    odd_number: Option<(u64, String)>,
    /// The first whole number that a double cannot hold, with its line.
    long_number: Option<(u64, String)>,
    /// The first that only starts like a date, such as `2026-02-30`, with its line.
    false_date: Option<(u64, String)>,
}

pub(crate) fn is_rounded_as_double(whole: i128) -> bool {
    whole as f64 as i128 != whole
}

/// Rounded, one id would be taken for another.
pub(crate) fn rounding_problem(line: u64, number: &str, column: &str) -> String {
    format!(
        "line {line}: `{number}` would be rounded, since column `{column}` can only be read as floating point; \
         write whole numbers without `.0`, or use Parquet"
    )
}

fn is_no_number(cell: &str) -> bool {
    NO_NUMBER.iter().any(|mark| mark.eq_ignore_ascii_case(cell))
}

impl Seen {
    fn note(&mut self, cell: &str, line: u64) {
        if matches!(cell.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..])
            && self.false_date.is_none()
            && string_to_datetime(&chrono::Utc, cell).is_err()
        {
            self.false_date = Some((line, cell.to_owned()));
        }
        if self.text || cell.is_empty() {
        } else if cell.parse::<f64>().is_ok() {
            (self.numbers, self.text) = (self.numbers + 1, matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]));
            if cell.len() > f64::DIGITS as usize && cell.trim_end_matches(".0").parse().is_ok_and(is_rounded_as_double)
            {
                self.long_number.get_or_insert_with(|| (line, cell.to_owned()));
            }
        } else if is_no_number(cell) {
            self.no_number = true;
        } else if ODD_NUMBER.as_ref().is_some_and(|odd| odd.is_match(cell)) {
            self.odd_number.get_or_insert_with(|| (line, cell.to_owned()));
        } else {
            let (_, word) = self.word.get_or_insert_with(|| (line, cell.to_owned()));
            self.text = !word.eq_ignore_ascii_case(cell) || cell.contains(|char: char| char.is_ascii_digit());
            self.words += 1;
        }
    }

    /// A rare word among numbers, such as `unknown`, is as likely to stand for no number as to make them all text.
    fn judge_word(&mut self) {
        match self.word.take() {
            Some(word) if self.numbers > NUMBERS_PER_STRAY_WORD * self.words => _ = self.odd_number.get_or_insert(word),
            word => self.text |= word.is_some(),
        }
    }

    fn has_gaps(&self) -> bool {
        self.numbers > 0 && self.no_number && !self.text
    }

    fn is_empty(&self) -> bool {
        !(self.numbers > 0 || self.no_number || self.text) && self.odd_number.is_none()
    }
}

/// The columns, and a temporary copy of the file in the one dialect that Arrow reads.
pub(crate) fn typed(csv: CsvFile, zone: Zone) -> Fallible<(Schema, File)> {
    let is_unnamed: Vec<_> = csv.header().iter().map(String::is_empty).collect();
    let (mut copy, mut columns) = plain_copy(csv)?;
    columns.iter_mut().for_each(Seen::judge_word);
    // A separator at the end of each line makes no column.
    let is_kept: Vec<_> =
        columns.iter().zip(is_unnamed).map(|(seen, is_unnamed)| !(is_unnamed && seen.is_empty())).collect();
    if is_kept.contains(&false) || columns.iter().any(Seen::has_gaps) {
        let mut tidied = csv::Writer::from_writer(tempfile::tempfile()?);
        for (row, cells) in csv::ReaderBuilder::new().has_headers(false).from_reader(&copy).records().enumerate() {
            let cells = cells?;
            let kept = itertools::izip!(&cells, &columns, &is_kept).filter(|(.., is_kept)| **is_kept);
            tidied.write_record(
                kept.map(|(cell, seen, _)| if row > 0 && seen.has_gaps() && is_no_number(cell) { "" } else { cell }),
            )?;
        }
        copy = rewound(tidied)?;
        columns = columns.into_iter().zip(is_kept).filter_map(|(seen, is_kept)| is_kept.then_some(seen)).collect();
    }
    let (inferred, mut fields) =
        (arrow::csv::reader::Format::default().with_header(true).infer_schema(&copy, None)?.0, Vec::new());
    for (field, seen) in inferred.fields().iter().zip(columns) {
        // As text, such a column would be compared and stored wrongly with no one noticing.
        if let Some((line, cell)) = seen.odd_number.filter(|_| !seen.text) {
            let way_out = "write a number like -1234.5 or leave it empty, or use Parquet or JSON Lines if it is text";
            return Err(
                format!("line {line}: `{cell}` in column `{}` is no plain number; {way_out}", field.name()).into()
            );
        }
        let data_type = match field.data_type() {
            // A time with an offset keeps it, and one without is in `zone`.
            DataType::Timestamp(unit, _) => {
                DataType::Timestamp(TimeUnit::Microsecond.max(*unit), Some(zone_name(zone).into()))
            }
            number if number.is_numeric() && seen.text => DataType::Utf8,
            other => other.clone(),
        };
        if let Some((line, cell)) = seen.long_number.filter(|_| data_type.is_floating()) {
            return Err(rounding_problem(line, &cell, field.name()).into());
        }
        // Arrow would count the lines of the copy.
        if let Some((line, cell)) = seen.false_date.filter(|_| data_type.is_temporal()) {
            return Err(format!("line {line}: `{cell}` in column `{}` is no date or time", field.name()).into());
        }
        fields.push(Field::new(field.name(), data_type, true));
    }
    Ok((Schema::new(fields), copy))
}

fn plain_copy(mut csv: CsvFile) -> Fallible<(File, Vec<Seen>)> {
    let mut copy = csv::Writer::from_writer(tempfile::tempfile()?);
    let name = |(position, name): (usize, &String)| {
        if name.is_empty() { format!("column_{}", position + 1) } else { name.clone() }
    };
    copy.write_record(csv.header().iter().enumerate().map(name))?;
    let (mut total_line, mut columns) = (None, vec![Seen::default(); csv.header().len()]);
    while let Some(row) = csv.next_row()? {
        let texts = row.texts().map_err(|problem| format!("line {}: {problem}", row.line))?;
        let label = texts.iter().find(|text| !text.is_empty()).map(|text| text.trim_end_matches(':').to_lowercase());
        let is_total = matches!(label.as_deref(), Some("total" | "totals" | "grand total" | "sum"));
        total_line = is_total.then_some(row.line);
        columns.iter_mut().zip(&texts).for_each(|(seen, text)| seen.note(text, row.line));
        copy.write_record(texts)?;
    }
    match total_line {
        Some(line) => {
            Err(format!("line {line} looks like a total of the rows above, and would count as one of them; remove it")
                .into())
        }
        None => Ok((rewound(copy)?, columns)),
    }
}

fn rewound(copy: csv::Writer<File>) -> Fallible<File> {
    let mut copy = copy.into_inner().map_err(|error| error.into_error())?;
    Ok(copy.rewind().map(|()| copy)?)
}
