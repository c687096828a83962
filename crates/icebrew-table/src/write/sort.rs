use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};

use crate::Result;

/// Each row's values as bytes that compare as the values do. `None` without columns.
pub(crate) fn sort_keys(columns: impl IntoIterator<Item = (ArrayRef, SortOptions)>) -> Result<Option<Rows>> {
    let field =
        |(values, options): (ArrayRef, _)| (SortField::new_with_options(values.data_type().clone(), options), values);
    let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().map(field).unzip();
    if columns.is_empty() {
        return Ok(None);
    }
    Ok(Some(RowConverter::new(fields)?.convert_columns(&columns)?))
}

/// The numbers of the rows in ascending order of `columns`, with nulls last. Equal rows keep their order.
pub fn sorted_order(columns: &[ArrayRef]) -> Result<UInt32Array> {
    let keys = sort_keys(columns.iter().map(|values| (values.clone(), SortOptions::new(false, false))))?;
    Ok(keys.map_or_else(Vec::new, |keys| by_keys(&(0..keys.num_rows() as u32).collect::<Vec<_>>(), &keys)).into())
}

/// Sorts row numbers by their keys.
///
/// It sorts by eight of the bytes in which keys differ, held beside the row number, and reads further only among equal
/// rows. Comparing whole keys would miss the cache on every comparison.
pub(super) fn by_keys(rows: &[u32], keys: &Rows) -> Vec<u32> {
    const FEW: usize = 4;
    // The rows of one event come together and share their key, so runs of equal keys are sorted as one.
    let mut runs: Vec<(&[u8], &[u32])> = Vec::new();
    for (position, &row) in rows.iter().enumerate() {
        let key = keys.row(row as usize).data();
        match runs.last_mut() {
            Some((last, run)) if last.last_chunk::<8>() == key.last_chunk() && *last == key => {
                *run = &rows[position - run.len()..=position]
            }
            _ => runs.push((key, &rows[position..=position])),
        }
    }
    if runs.is_sorted_by_key(|&(key, _)| key) {
        return rows.to_vec();
    }
    let places = differing_places(runs.iter().map(|&(key, _)| key));
    let key = |run: u32| runs[run as usize].0;
    let mut entries: Vec<(u64, u32)> = (0..runs.len() as u32).map(|run| (0, run)).collect();
    let mut unsorted = vec![(0..entries.len(), &places[..])];
    while let Some((range, places)) = unsorted.pop() {
        let mut start = range.start;
        let entries = &mut entries[range];
        if entries.len() <= FEW {
            entries.sort_unstable_by_key(|&(_, run)| (key(run), run));
            continue;
        }
        let ((next, later), mut longest) = (places.split_at(places.len().min(size_of::<u64>())), 0);
        for (word, run) in entries.iter_mut() {
            let key = key(*run);
            longest = longest.max(key.len());
            *word = next.iter().fold(0, |word, &at| word << 8 | key.get(at as usize).map_or(0, |&byte| byte.into()));
        }
        let are_used_up = later.first().is_none_or(|&at| at as usize >= longest);
        entries.sort_unstable_by_key(|&(word, _)| word);
        for equal in entries.chunk_by_mut(|a, b| a.0 == b.0) {
            if are_used_up {
                equal.sort_unstable();
            } else if equal.len() > 1 {
                unsorted.push((start..start + equal.len(), later));
            }
            start += equal.len();
        }
    }
    let mut sorted = Vec::with_capacity(rows.len());
    sorted.extend(entries.into_iter().flat_map(|(_, run)| runs[run as usize].1));
    sorted
}

/// The places at which two keys have different bytes. No key is the start of another, so these decide their order.
fn differing_places<'a>(keys: impl Iterator<Item = &'a [u8]> + Clone) -> Vec<u32> {
    let longest = keys.clone().max_by_key(|key| key.len()).unwrap_or_default();
    let mut differences = vec![0; longest.len()];
    for key in keys {
        differences.iter_mut().zip(longest).zip(key).for_each(|((difference, a), b)| *difference |= a ^ b);
    }
    (0..).zip(differences).filter(|&(_, difference)| difference != 0).map(|(place, _)| place).collect()
}
