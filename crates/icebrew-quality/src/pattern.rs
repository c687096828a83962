//! Matching texts against a regular expression.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use regex::Regex;

use crate::{Result, invalid};

const REMEMBERED_BITS: u32 = 15;
/// The view of a text this short is the text itself, after its length.
const LONGEST_INLINE: u32 = 12;
/// A bit of that length which is never set.
const FOUND: u128 = 1 << 31;

/// As in Deequ: the first match, anywhere in the text, is not empty. A null has none.
pub(crate) fn matches(text: Expr, pattern: &str) -> Result<Expr> {
    let regex = Regex::new(pattern).or_else(|error| invalid(format!("its `pattern` is not valid: {error}")))?;
    // One for each thread at work, which would otherwise take turns with the scratch space.
    let idle = Mutex::new(Vec::new());
    let search = move |arguments: &[ColumnarValue]| {
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, texts) = (idle().pop(), ColumnarValue::values_to_arrays(arguments)?);
        let mut matcher = known.unwrap_or_else(|| Matcher::new(&regex));
        let texts = texts[0].as_string_view();
        let found = BooleanBuffer::collect_bool(texts.len(), |row| texts.is_valid(row) && matcher.finds(texts, row));
        idle().push(matcher);
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(found))))
    };
    let (name, takes) = (format!("matches {pattern}"), vec![DataType::Utf8View]);
    Ok(create_udf(&name, takes, DataType::Boolean, Volatility::Immutable, Arc::new(search)).call(vec![text]))
}

struct Matcher {
    regex: Regex,
    /// Codes and names repeat, so short texts are remembered, each at the place of its hash.
    recent: Vec<u128>,
}

impl Matcher {
    fn new(regex: &Regex) -> Self {
        Self { regex: regex.clone(), recent: vec![u128::MAX; 1 << REMEMBERED_BITS] }
    }

    fn finds(&mut self, texts: &StringViewArray, row: usize) -> bool {
        let (view, search) =
            (texts.views()[row], || self.regex.find(texts.value(row)).is_some_and(|it| !it.is_empty()));
        if view as u32 > LONGEST_INLINE {
            return search();
        }
        let place = xxhash_rust::xxh3::xxh3_64(&view.to_le_bytes()) >> (64 - REMEMBERED_BITS);
        let known = &mut self.recent[place as usize];
        if *known & !FOUND != view {
            *known = if search() { view | FOUND } else { view };
        }
        *known & FOUND != 0
    }
}
