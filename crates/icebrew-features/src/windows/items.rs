//! The state of the aggregates that must remember values: a list of values, and a list of their weights.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, filter, is_not_null, take};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::groups::Groups;
use crate::Result;

/// An estimate from this many hashes has a standard error of 1.6%.
pub(super) const HASHES_KEPT: usize = 4096;

/// Which items a merge keeps.
#[derive(Clone, Copy, Debug)]
pub(super) enum Keep {
    /// The lowest different values, each weighing the number of its rows.
    Tally(usize),
    /// The weight is a time. Of values at one time, the higher counts as later.
    Latest(usize),
    Earliest,
}

fn list(values: ArrayRef, offsets: OffsetBuffer<i32>) -> ArrayRef {
    Arc::new(ListArray::new(Field::new("element", values.data_type().clone(), true).into(), offsets, values, None))
}

/// Each value that is not null, as a list of one.
pub(super) fn of_rows(values: &ArrayRef, weights: &ArrayRef) -> Result<Vec<ArrayRef>> {
    let is_there = is_not_null(values)?;
    let offsets = OffsetBuffer::from_lengths(is_there.values().iter().map(usize::from));
    [values, weights].into_iter().map(|column| Ok(list(filter(column, &is_there)?, offsets.clone()))).collect()
}

/// Of their text, so that a stored hash keeps its meaning.
pub(super) fn hashes(values: &ArrayRef) -> Result<ArrayRef> {
    let (texts, mut text) = (ArrayFormatter::try_new(values, &FormatOptions::new())?, String::new());
    let mut hashes = Vec::with_capacity(values.len());
    for row in 0..values.len() {
        text.clear();
        texts.value(row).write(&mut text)?;
        hashes.push((xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 1) as i64);
    }
    Ok(Arc::new(Int64Array::new(hashes.into(), values.logical_nulls())))
}

pub(super) fn values(state: &[ArrayRef]) -> &ArrayRef {
    state[0].as_list::<i32>().values()
}

fn weights(state: &[ArrayRef]) -> &[i64] {
    state[1].as_list::<i32>().values().as_primitive::<Int64Type>().values()
}

fn spans(state: &[ArrayRef]) -> impl Iterator<Item = std::ops::Range<usize>> {
    state[0].as_list::<i32>().offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

/// `ranks` are those of the state's [`values`].
pub(super) fn merge(keep: Keep, state: &[ArrayRef], ranks: &[i64], groups: &Groups) -> Result<Vec<ArrayRef>> {
    let (offsets, weights) = (state[0].as_list::<i32>().offsets(), weights(state));
    let (mut picks, mut merged_weights, mut lengths, mut items) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for rows in groups.iter() {
        items.clear();
        let places = rows.iter().flat_map(|&row| offsets[row as usize] as usize..offsets[row as usize + 1] as usize);
        items.extend(places.map(|place| (weights[place], ranks[place], place as u32)));
        let most = match keep {
            Keep::Tally(most) => {
                items.sort_unstable_by_key(|&(_, rank, _)| rank);
                items.dedup_by(|next, kept| {
                    kept.0 += if next.1 == kept.1 { next.0 } else { 0 };
                    next.1 == kept.1
                });
                most
            }
            Keep::Latest(most) => {
                items.sort_unstable_by_key(|&item| Reverse(item));
                most
            }
            Keep::Earliest => {
                items.sort_unstable();
                1
            }
        };
        items.truncate(most);
        picks.extend(items.iter().map(|item| item.2));
        merged_weights.extend(items.iter().map(|item| item.0));
        lengths.push(items.len());
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    let picked = take(values(state), &UInt32Array::from(picks), None)?;
    Ok(vec![list(picked, offsets.clone()), list(Arc::new(Int64Array::from(merged_weights)), offsets)])
}

pub(super) fn count(state: &[ArrayRef]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(spans(state).map(|span| span.len() as i64)))
}

/// The more different values there are, the lower the highest of the lowest hashes lies.
pub(super) fn estimate_count(state: &[ArrayRef]) -> ArrayRef {
    let hashes = values(state).as_primitive::<Int64Type>();
    Arc::new(Int64Array::from_iter_values(spans(state).map(|span| match span.len() {
        HASHES_KEPT => ((HASHES_KEPT - 1) as f64 * i64::MAX as f64 / hashes.value(span.end - 1) as f64).round() as i64,
        exact => exact as i64,
    })))
}

pub(super) fn only(state: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(take(
        values(state),
        &spans(state).map(|mut span| span.next().map(|place| place as u32)).collect::<UInt32Array>(),
        None,
    )?)
}

/// The lists, with null for an empty one.
pub(super) fn all(state: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow::compute::nullif(&state[0], &spans(state).map(|span| Some(span.is_empty())).collect())?)
}

/// Of equally frequent values, the lower comes first.
pub(super) fn most_frequent(state: &[ArrayRef], most: usize) -> Result<ArrayRef> {
    let (weights, mut picks, mut lengths) = (weights(state), Vec::new(), Vec::new());
    for span in spans(state) {
        let start = picks.len();
        picks.extend(span.map(|place| place as u32));
        picks[start..].sort_by_key(|&place| Reverse(weights[place as usize]));
        picks.truncate(start + most);
        lengths.push(picks.len() - start);
    }
    all(&[list(take(values(state), &UInt32Array::from(picks), None)?, OffsetBuffer::from_lengths(lengths))])
}

/// Interpolated between the two nearest rows, as `percentile_cont` does.
pub(super) fn quantile(state: &[ArrayRef], share: f64) -> Result<ArrayRef> {
    let (numbers, weights) = (cast(values(state), &DataType::Float64)?, weights(state));
    let quantile = |span: std::ops::Range<usize>| {
        let nth = |mut rest: i64| {
            let place = span.clone().find(|&place| {
                rest -= weights[place];
                rest < 0
            });
            place.map(|place| numbers.as_primitive::<Float64Type>().value(place))
        };
        let position = (weights[span.clone()].iter().sum::<i64>() - 1) as f64 * share;
        let (below, above) = (nth(position.floor() as i64)?, nth(position.ceil() as i64)?);
        Some(if below == above { below } else { below + (above - below) * position.fract() })
    };
    Ok(Arc::new(spans(state).map(quantile).collect::<Float64Array>()))
}
