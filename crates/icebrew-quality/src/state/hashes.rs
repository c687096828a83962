//! Keys as 128 bits of hash, which no two keys share in practice.

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::Result;

pub(super) type Key = [u64; 2];

fn mix(key: &mut Key, bytes: &[u8]) {
    let hash = xxh3_128_with_seed(bytes, key[0]);
    *key = [hash as u64 ^ key[1], (hash >> 64) as u64];
}

/// Bits that compare as the numbers do, with one zero and one NaN, which is above all.
pub(super) fn ordered_bits(number: f64) -> u64 {
    let bits = if number.is_nan() { f64::NAN.abs() } else { number + 0.0 }.to_bits();
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}

pub(super) fn from_ordered_bits(bits: u64) -> f64 {
    f64::from_bits(if bits >> 63 == 1 { bits & !(1 << 63) } else { !bits })
}

/// `None` for a row with only nulls. Whole numbers hash alike whatever their width, and so does text.
pub(super) fn of(columns: &[ArrayRef]) -> Result<Vec<Option<Key>>> {
    let mut keys = vec![None; columns[0].len()];
    for (position, values) in columns.iter().enumerate() {
        let nulls = values.logical_nulls();
        // Adding the position tells (null, x) from (x, null).
        let mut add = |row: usize, bytes: &[u8]| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let key: &mut Key = keys[row].get_or_insert_default();
                key[0] = key[0].wrapping_add(position as u64);
                mix(key, bytes);
            }
        };
        match values.data_type() {
            text if text.is_string() => {
                cast(values, &DataType::Utf8View)?
                    .as_string_view()
                    .bytes_iter()
                    .enumerate()
                    .for_each(|(row, text)| add(row, text));
            }
            whole if whole.is_integer() && *whole != DataType::UInt64 => {
                let numbers = cast(values, &DataType::Int64)?;
                numbers
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .enumerate()
                    .for_each(|(row, number)| add(row, &number.to_le_bytes()));
            }
            float if float.is_floating() => {
                let numbers = cast(values, &DataType::Float64)?;
                let bits = numbers.as_primitive::<Float64Type>().values().iter().map(|&number| ordered_bits(number));
                bits.enumerate().for_each(|(row, bits)| add(row, &bits.to_le_bytes()));
            }
            other => {
                let rows = RowConverter::new(vec![SortField::new(other.clone())])?
                    .convert_columns(std::slice::from_ref(values))?;
                rows.iter().enumerate().for_each(|(row, bytes)| add(row, bytes.data()));
            }
        }
    }
    Ok(keys)
}

/// Keys, each with its number of rows. A run of equal texts, as sorted tables often have, is hashed once.
pub(super) fn counted(columns: &[ArrayRef]) -> Result<impl Iterator<Item = (Key, u64)> + use<>> {
    let (keys, lengths) = match runs(columns)? {
        Some((firsts, lengths)) => (of(&[firsts])?, lengths),
        None => (of(columns)?, Vec::new()),
    };
    Ok(keys.into_iter().flatten().zip(lengths.into_iter().chain(std::iter::repeat(1))))
}

/// The first value and length of each run, if `columns` is one column of texts that mostly repeat.
fn runs(columns: &[ArrayRef]) -> Result<Option<(ArrayRef, Vec<u64>)>> {
    let Some(texts) = columns[0].as_string_view_opt().filter(|texts| columns.len() == 1 && texts.null_count() == 0)
    else {
        return Ok(None);
    };
    let most = texts.len() / 2;
    let lengths = texts.views().chunk_by(|a, b| a == b).take(most + 1).map(|run| run.len() as u64).collect_vec();
    if lengths.len() > most {
        return Ok(None);
    }
    let starts = lengths.iter().scan(0, |next, length| Some(std::mem::replace(next, *next + length)));
    let firsts = take(texts, &UInt64Array::from_iter_values(starts), None)?;
    Ok(Some((firsts, lengths)))
}
