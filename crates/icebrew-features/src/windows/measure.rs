//! One aggregate as a state that can be merged: from rows to states, from states to fewer, and from those to values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, PrimitiveArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, is_not_null, is_null, nullif, take};
use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type};

use super::groups::{Groups, ranks};
use super::items::{self, HASHES_KEPT, Keep};
use crate::{AggregateSpec, FeatureError, Op, Result, invalid};

pub(super) struct Measure {
    pub(super) name: String,
    pub(super) spec: AggregateSpec,
    /// Its position among the `by` columns.
    pub(super) bucket: Option<usize>,
    value_type: DataType,
}

/// A measure's state for many rows.
pub(super) struct States {
    columns: Vec<ArrayRef>,
    ranks: Vec<i64>,
}

impl Measure {
    pub(super) fn new(name: &str, spec: &AggregateSpec, value_type: DataType, bucket: Option<usize>) -> Result<Self> {
        match spec.op {
            Op::Sum | Op::Avg | Op::Stddev | Op::Quantile if !value_type.is_numeric() => {
                invalid(format!("`{name}` needs a column of numbers"))
            }
            Op::Count | Op::TimeSinceLast => Ok(()),
            _ if matches!(value_type, DataType::Map(..)) => invalid(format!("`{name}` cannot compare maps")),
            _ => Ok(()),
        }?;
        Ok(Self { name: name.to_owned(), spec: spec.clone(), bucket, value_type })
    }

    /// The number of columns in its state.
    pub(super) fn width(&self) -> usize {
        match self.spec.op {
            Op::Count | Op::Min | Op::Max | Op::TimeSinceLast => 1,
            Op::Stddev => 3,
            _ => 2,
        }
    }

    fn keep(&self) -> Option<Keep> {
        match self.spec.op {
            Op::CountDistinct | Op::TopK | Op::Quantile => Some(Keep::Tally(usize::MAX)),
            Op::ApproxCountDistinct => Some(Keep::Tally(HASHES_KEPT)),
            Op::First => Some(Keep::Earliest),
            Op::Last | Op::LastK => Some(Keep::Latest(self.spec.k.unwrap_or(1))),
            _ => None,
        }
    }

    /// The state of each row by itself. A null value counts as no row.
    pub(super) fn of_rows(&self, values: &ArrayRef, times: &ArrayRef) -> Result<Vec<ArrayRef>> {
        let counts = || Ok::<_, FeatureError>(cast(&is_not_null(values)?, &DataType::Int64)?);
        Ok(match self.spec.op {
            Op::Count => vec![counts()?],
            Op::Min | Op::Max => vec![Arc::clone(values)],
            Op::TimeSinceLast => vec![nullif(&cast(times, &DataType::Int64)?, &is_null(values)?)?],
            Op::Sum | Op::Avg => match self.value_type {
                DataType::Float32 | DataType::Float64 => {
                    vec![counts()?, zero_for_null::<Float64Type>(values, &DataType::Float64)?]
                }
                DataType::Decimal128(_, scale) => {
                    vec![counts()?, zero_for_null::<Decimal128Type>(values, &DataType::Decimal128(38, scale))?]
                }
                _ => vec![counts()?, zero_for_null::<Decimal128Type>(values, &DataType::Decimal128(38, 0))?],
            },
            Op::Stddev => {
                vec![
                    counts()?,
                    zero_for_null::<Float64Type>(values, &DataType::Float64)?,
                    Arc::new(Float64Array::from_value(0.0, values.len())),
                ]
            }
            Op::CountDistinct | Op::TopK | Op::Quantile => items::of_rows(values, &counts()?)?,
            Op::ApproxCountDistinct => items::of_rows(&items::hashes(values)?, &counts()?)?,
            Op::First | Op::Last | Op::LastK => items::of_rows(values, &cast(times, &DataType::Int64)?)?,
        })
    }

    pub(super) fn prepare(&self, columns: Vec<ArrayRef>) -> Result<States> {
        let ranks = match self.spec.op {
            Op::Min => ranks(&columns[0])?.into_iter().map(|rank| !rank).collect(),
            Op::Max | Op::TimeSinceLast => ranks(&columns[0])?,
            _ if self.keep().is_some() => ranks(items::values(&columns))?,
            _ => Vec::new(),
        };
        Ok(States { columns, ranks })
    }

    /// A state per group.
    pub(super) fn merge(&self, States { columns, ranks }: &States, groups: &Groups) -> Result<Vec<ArrayRef>> {
        if let Some(keep) = self.keep() {
            return items::merge(keep, columns, ranks, groups);
        }
        let sum = |values: &ArrayRef| match values.data_type() {
            DataType::Int64 => sums::<Int64Type>(values, groups),
            DataType::Float64 => sums::<Float64Type>(values, groups),
            _ => sums::<Decimal128Type>(values, groups),
        };
        match self.spec.op {
            Op::Count | Op::Sum | Op::Avg => {
                columns.iter().map(|values| sum(values).ok_or_else(|| self.overflow())).collect()
            }
            Op::Stddev => Ok(moments(columns, groups)),
            _ => {
                let nulls = columns[0].logical_nulls();
                let is_there = |row: &u32| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row as usize));
                let highest =
                    |rows: &[u32]| rows.iter().copied().filter(is_there).max_by_key(|&row| ranks[row as usize]);
                Ok(vec![take(&columns[0], &groups.iter().map(highest).collect::<UInt32Array>(), None)?])
            }
        }
    }

    /// `now` is the timestamp of the rows.
    pub(super) fn finish(&self, state: &[ArrayRef], now: i64) -> Result<ArrayRef> {
        let counts = || state[0].as_primitive::<Int64Type>();
        Ok(match self.spec.op {
            Op::Count | Op::Min | Op::Max => Arc::clone(&state[0]),
            Op::TimeSinceLast => Arc::new(counts().unary::<_, Float64Type>(|last| now.wrapping_sub(last) as f64 / 1e6)),
            Op::Sum | Op::Avg => self.total(counts().values(), &state[1])?,
            Op::Stddev => {
                let squares = counts().values().iter().zip(state[2].as_primitive::<Float64Type>().values());
                Arc::new(
                    squares
                        .map(|(&count, squares)| (count > 1).then(|| (squares / (count - 1) as f64).sqrt()))
                        .collect::<Float64Array>(),
                )
            }
            Op::CountDistinct => items::count(state),
            Op::ApproxCountDistinct => items::estimate_count(state),
            Op::First | Op::Last => items::only(state)?,
            Op::LastK => items::all(state)?,
            Op::TopK => items::most_frequent(state, self.spec.k.unwrap_or(1))?,
            Op::Quantile => items::quantile(state, self.spec.quantile.unwrap_or_default())?,
        })
    }

    /// A sum or a mean, in the type that SQL gives it.
    fn total(&self, counts: &[i64], sums: &ArrayRef) -> Result<ArrayRef> {
        let is_mean = self.spec.op == Op::Avg;
        let nulls = Some(NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |row| counts[row] > 0)));
        let divisors = counts.iter().map(|&count| if is_mean { count.max(1) } else { 1 });
        if let DataType::Decimal128(precision, scale) = self.value_type {
            let (precision, wider) =
                if is_mean { (precision + 4, (scale + 4).min(38)) } else { (precision + 10, scale) };
            let scaled = |(sum, divisor): (&i128, i64)| {
                Some(sum.checked_mul(10i128.pow((wider - scale) as u32))? / i128::from(divisor))
            };
            let totals: Option<Vec<_>> =
                sums.as_primitive::<Decimal128Type>().values().iter().zip(divisors).map(scaled).collect();
            let totals = PrimitiveArray::<Decimal128Type>::new(totals.ok_or_else(|| self.overflow())?.into(), nulls);
            totals.validate_decimal_precision(precision.min(38)).map_err(|_| self.overflow())?;
            Ok(Arc::new(totals.with_precision_and_scale(precision.min(38), wider)?))
        } else if is_mean || self.value_type.is_floating() {
            let sums = cast(sums, &DataType::Float64)?;
            let totals = sums
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .zip(divisors)
                .map(|(sum, divisor)| sum / divisor as f64);
            Ok(Arc::new(Float64Array::new(totals.collect(), nulls)))
        } else {
            let totals: Result<Vec<_>, _> =
                sums.as_primitive::<Decimal128Type>().values().iter().map(|&sum| i64::try_from(sum)).collect();
            Ok(Arc::new(Int64Array::new(totals.map_err(|_| self.overflow())?.into(), nulls)))
        }
    }

    fn overflow(&self) -> FeatureError {
        FeatureError::Unusable(format!("a sum of `{}` overflows its type", self.name))
    }
}

fn zero_for_null<T: ArrowPrimitiveType>(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let values = cast(values, data_type)?;
    let filled =
        PrimitiveArray::<T>::from_iter_values(values.as_primitive::<T>().iter().map(Option::unwrap_or_default));
    Ok(Arc::new(filled.with_data_type(data_type.clone())))
}

/// `None` if one overflows.
fn sums<T: ArrowPrimitiveType>(values: &ArrayRef, groups: &Groups) -> Option<ArrayRef> {
    let (numbers, mut sums) = (values.as_primitive::<T>().values(), Vec::with_capacity(groups.ends.len()));
    for rows in groups.iter() {
        sums.push(rows.iter().try_fold(T::Native::ZERO, |sum, &row| sum.add_checked(numbers[row as usize])).ok()?);
    }
    Some(Arc::new(PrimitiveArray::<T>::new(sums.into(), None).with_data_type(values.data_type().clone())))
}

/// Merges counts, means and sums of squared deviations, by Chan's formula. A sum of plain squares would lose the
/// spread of large values.
fn moments(state: &[ArrayRef], groups: &Groups) -> Vec<ArrayRef> {
    let counts = state[0].as_primitive::<Int64Type>().values();
    let [means, squares] = [1, 2].map(|column| state[column].as_primitive::<Float64Type>().values());
    let add = |(count, mean, square): (i64, f64, f64), row: usize| {
        let (gap, share) = (means[row] - mean, counts[row] as f64 / (count + counts[row]) as f64);
        (count + counts[row], mean + gap * share, square + squares[row] + gap * (gap * (count as f64 * share)))
    };
    let merged = groups
        .iter()
        .map(|rows| rows.iter().map(|&row| row as usize).filter(|&row| counts[row] > 0).fold((0, 0.0, 0.0), add));
    let (counts, means, squares): (Vec<_>, Vec<_>, Vec<_>) = merged.collect();
    vec![Arc::new(Int64Array::from(counts)), Arc::new(Float64Array::from(means)), Arc::new(Float64Array::from(squares))]
}
