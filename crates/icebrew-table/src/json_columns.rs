//! The types of a JSON file's columns, from all of their values.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use indexmap::IndexMap;
use serde_json::Value;

use crate::csv_columns::{is_rounded_as_double, rounding_problem};
use crate::{Fallible, decode_text};

/// The columns, and a temporary copy of the file with an object per line.
pub(crate) fn typed(file: File) -> Fallible<(Schema, File)> {
    let (copy, mut long_numbers) = (json_lines(file)?, IndexMap::new());
    let lines = BufReader::new(&copy).lines().zip(1..);
    let rows = lines.filter(|(text, _)| !text.as_ref().is_ok_and(|text| text.trim().is_empty())).map(|(text, line)| {
        let row: Value = serde_json::from_str(text?.trim()).map_err(|error| {
            let problem = error.to_string().replace(" at line 1 column ", " at column ");
            ArrowError::ExternalError(format!("line {line} is not valid JSON: {problem}").into())
        })?;
        find_long_numbers(&row, &mut Vec::new(), &mut |path, number| {
            long_numbers.entry(Vec::from_iter(path.iter().map(ToString::to_string))).or_insert((line, number));
        });
        Ok(row)
    });
    let schema = arrow::json::reader::infer_json_schema_from_iterator(rows).map_err(|error| match error {
        ArrowError::ExternalError(problem) => problem,
        other => other.into(),
    })?;
    let row_type = DataType::Struct(schema.fields().clone());
    match long_numbers.into_iter().find(|(path, _)| holds_doubles(&row_type, path)) {
        Some((path, (line, number))) => Err(rounding_problem(line, &number.to_string(), &path.join(".")).into()),
        None => Ok((schema, copy)),
    }
}

/// Tells of each whole number that a double cannot hold, with the names of the members that lead to it.
fn find_long_numbers<'a>(value: &'a Value, path: &mut Vec<&'a str>, found: &mut impl FnMut(&[&str], i128)) {
    match value {
        Value::Number(number) => {
            number.as_i128().filter(|&whole| is_rounded_as_double(whole)).into_iter().for_each(|it| found(path, it))
        }
        Value::Array(elements) => elements.iter().for_each(|element| find_long_numbers(element, path, found)),
        Value::Object(members) => {
            for (name, member) in members {
                path.push(name);
                find_long_numbers(member, path, found);
                path.pop();
            }
        }
        _ => {}
    }
}

fn holds_doubles(data_type: &DataType, path: &[String]) -> bool {
    match (data_type, path) {
        (DataType::List(element), _) => holds_doubles(element.data_type(), path),
        (DataType::Struct(members), [name, rest @ ..]) => {
            members.find(name).is_some_and(|(_, member)| holds_doubles(member.data_type(), rest))
        }
        _ => data_type.is_floating(),
    }
}

/// The file may also be one array of objects.
fn json_lines(file: File) -> Fallible<File> {
    let (mut text, mut copy) = (BufReader::new(decode_text(file)), BufWriter::new(tempfile::tempfile()?));
    if text.fill_buf()?.trim_ascii_start().starts_with(b"[") {
        serde_json::from_reader::<_, Vec<serde_json::Value>>(text)?
            .iter()
            .try_for_each(|row| writeln!(copy, "{row}"))?;
    } else {
        io::copy(&mut text, &mut copy)?;
    }
    let mut copy = copy.into_inner()?;
    Ok(copy.rewind().map(|()| copy)?)
}
