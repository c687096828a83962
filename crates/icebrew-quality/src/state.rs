//! Rows give a state, states merge, and a state gives a metric's value.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options, sum};
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, SortField};

use crate::{Metric, Result};

/// What a metric knows of some rows. Order and grouping of merges do not change its value, beyond rounding.
#[derive(Clone, Debug)]
pub struct MetricState {
    metric: Metric,
    rows: u64,
    /// Rows whose value, or predicate, is not null.
    known: u64,
    /// The sum of the values, or the rows that comply.
    total: f64,
    /// Whether each key was seen only once.
    keys: HashMap<Box<[u8]>, bool, ahash::RandomState>,
}

impl MetricState {
    /// The state of no rows.
    pub fn new(metric: Metric) -> Self {
        Self { metric, rows: 0, known: 0, total: 0.0, keys: HashMap::default() }
    }

    /// Takes in `rows` more rows. `values` are the metric's columns, or its predicate.
    pub fn update(&mut self, rows: usize, values: &[ArrayRef]) -> Result<()> {
        self.rows += rows as u64;
        let Some(first) = values.first() else { return Ok(()) };
        if self.metric == Metric::Uniqueness {
            return self.count_keys(values);
        }
        self.known += (rows - first.logical_null_count()) as u64;
        self.total += match self.metric {
            Metric::Compliance => cast(first, &DataType::Boolean)?.as_boolean().true_count() as f64,
            Metric::Mean => {
                // Text that is no number is an error, which names it.
                let numbers =
                    cast_with_options(first, &DataType::Float64, &CastOptions { safe: false, ..Default::default() })?;
                sum(numbers.as_primitive::<Float64Type>()).unwrap_or(0.0)
            }
            _ => 0.0,
        };
        Ok(())
    }

    #[must_use]
    pub fn merge(mut self, mut other: Self) -> Self {
        if self.keys.len() < other.keys.len() {
            std::mem::swap(&mut self, &mut other);
        }
        for (key, once) in other.keys {
            self.keys.entry(key).and_modify(|once| *once = false).or_insert(once);
        }
        Self { rows: self.rows + other.rows, known: self.known + other.known, total: self.total + other.total, ..self }
    }

    /// `None` if there is nothing to measure.
    pub fn value(&self) -> Option<f64> {
        let share = |part: f64, whole: u64| (whole > 0).then(|| part / whole as f64);
        match self.metric {
            Metric::Size => Some(self.rows as f64),
            Metric::Completeness => share(self.known as f64, self.rows),
            Metric::Uniqueness => share(self.keys.values().filter(|&&once| once).count() as f64, self.known),
            Metric::Compliance => share(self.total, self.rows).filter(|_| self.known > 0),
            Metric::Mean => share(self.total, self.known),
        }
    }

    fn count_keys(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let converter =
            RowConverter::new(columns.iter().map(|values| SortField::new(values.data_type().clone())).collect())?;
        let nulls: Vec<_> = columns.iter().map(Array::logical_nulls).collect();
        let has_value = |row: usize| nulls.iter().any(|nulls| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        for (_, key) in converter.convert_columns(columns)?.iter().enumerate().filter(|(row, _)| has_value(*row)) {
            self.known += 1;
            self.keys.entry(key.data().into()).and_modify(|once| *once = false).or_insert(true);
        }
        Ok(())
    }
}
