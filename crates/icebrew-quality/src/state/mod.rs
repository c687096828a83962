//! Rows give a state, and states merge. However rows are split, the merged state gives the same values, up to rounding.

mod frequencies;
mod hashes;
mod moments;
mod sketches;

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use serde::{Deserialize, Serialize};

pub(crate) use self::frequencies::{Frequencies, Tally};
pub(crate) use self::moments::{Extremes, Moments, Pairs};
pub(crate) use self::sketches::{Distinct, Quantiles};
use crate::{Result, TextType};

/// A histogram has no more bins than this.
pub(crate) const MOST_LABELS: usize = 1000;

/// Which state to keep of some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// Of a condition, or of none to count rows.
    Hits,
    Extremes,
    Moments,
    Pairs,
    Distinct,
    Quantiles,
    TextTypes,
    Labels,
    /// Of the values of all columns together.
    Keys,
    /// Of all columns but the last, weighted by whether that is true.
    WeightedKeys,
    /// Of numbers, in a form that keeps their order.
    Numbers,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Hits {
    pub(crate) rows: u64,
    /// Those for which the condition is not null.
    pub(crate) known: u64,
    pub(crate) hits: u64,
}

/// The rows of each value, as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Labels {
    pub(crate) nulls: u64,
    /// `None` past [`MOST_LABELS`].
    pub(crate) counts: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum State {
    Hits(Hits),
    Extremes(Extremes),
    Moments(Moments),
    Pairs(Pairs),
    Distinct(Distinct),
    Quantiles(Quantiles),
    /// In the order of [`TextType`].
    TextTypes([u64; 5]),
    Labels(Labels),
    /// What an executor returns in place of frequencies.
    Summary(Summary),
    /// It grows with the rows, so it is not stored.
    #[serde(skip)]
    Frequencies(Frequencies),
}

/// All that metrics ask of some [`Frequencies`]. It does not merge.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) tally: Tally,
    /// Of numbers, by share.
    pub(crate) quantiles: Vec<(f64, Option<f64>)>,
}

impl Summary {
    pub(crate) fn of(keys: &Frequencies, kind: Kind, shares: &[f64]) -> Result<Self> {
        if kind != Kind::Numbers {
            return Ok(Self { tally: keys.tally(1)?, ..Self::default() });
        }
        let quantiles = shares.iter().map(|&share| Ok((share, keys.quantile(share)?))).collect::<Result<_>>()?;
        Ok(Self { quantiles, ..Self::default() })
    }
}

impl Kind {
    pub(crate) fn is_grouping(self) -> bool {
        matches!(self, Self::Keys | Self::WeightedKeys | Self::Numbers)
    }
}

impl State {
    /// The state of no rows. One that groups spills past `memory` bytes.
    pub(crate) fn new(kind: Kind, memory: usize) -> Self {
        match kind {
            Kind::Hits => Self::Hits(Hits::default()),
            Kind::Extremes => Self::Extremes(Extremes::default()),
            Kind::Moments => Self::Moments(Moments::default()),
            Kind::Pairs => Self::Pairs(Pairs::default()),
            Kind::Distinct => Self::Distinct(Distinct::default()),
            Kind::Quantiles => Self::Quantiles(Quantiles::default()),
            Kind::TextTypes => Self::TextTypes([0; 5]),
            Kind::Labels => Self::Labels(Labels { nulls: 0, counts: Some(BTreeMap::new()) }),
            Kind::Keys | Kind::WeightedKeys | Kind::Numbers => Self::Frequencies(Frequencies::new(kind, memory)),
        }
    }

    /// Takes in `rows` more rows. Numbers come as doubles.
    pub(crate) fn update(&mut self, rows: usize, values: &[ArrayRef]) -> Result<()> {
        let numbers = |at: usize| values[at].as_primitive::<Float64Type>();
        let present = || {
            let numbers = numbers(0);
            if numbers.null_count() == 0 { numbers.values().clone() } else { numbers.iter().flatten().collect() }
        };
        match self {
            Self::Hits(state) => {
                let condition = values.first().map(|condition| cast(condition, &DataType::Boolean)).transpose()?;
                state.rows += rows as u64;
                state.known += (rows - condition.as_ref().map_or(0, Array::null_count)) as u64;
                state.hits += condition.map_or(rows, |condition| condition.as_boolean().true_count()) as u64;
            }
            Self::Extremes(state) => state.merge(Extremes::of(&present())),
            Self::Moments(state) => state.merge(Moments::of(&present())),
            Self::Pairs(state) => state
                .merge(Pairs::of(&numbers(0).iter().zip(numbers(1)).filter_map(|(x, y)| x.zip(y)).collect::<Vec<_>>())),
            Self::Distinct(state) => hashes::counted(values)?.for_each(|(key, _)| state.add(key[0])),
            Self::Quantiles(state) => present().iter().for_each(|&number| state.add(number)),
            Self::TextTypes(counts) => {
                cast(&values[0], &DataType::Utf8View)?
                    .as_string_view()
                    .iter()
                    .for_each(|text| counts[text_type(text) as usize] += 1);
            }
            Self::Labels(Labels { nulls, counts }) => {
                *nulls += values[0].logical_null_count() as u64;
                if counts.is_some() {
                    let texts = cast(&values[0], &DataType::Utf8View)?;
                    let mut own = std::collections::HashMap::<_, u64, ahash::RandomState>::default();
                    texts.as_string_view().iter().flatten().for_each(|text| *own.entry(text).or_default() += 1);
                    add_labels(counts, Some(own));
                }
            }
            Self::Frequencies(state) => state.update(values)?,
            Self::Summary(_) => return crate::invalid("a summary takes no more rows"),
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) -> Result<()> {
        match (self, other) {
            (Self::Hits(a), Self::Hits(b)) => {
                *a = Hits { rows: a.rows + b.rows, known: a.known + b.known, hits: a.hits + b.hits }
            }
            (Self::Extremes(a), Self::Extremes(b)) => a.merge(b),
            (Self::Moments(a), Self::Moments(b)) => a.merge(b),
            (Self::Pairs(a), Self::Pairs(b)) => a.merge(b),
            (Self::Distinct(a), Self::Distinct(b)) => a.merge(&b),
            (Self::Quantiles(a), Self::Quantiles(b)) => a.merge(b),
            (Self::TextTypes(a), Self::TextTypes(b)) => a.iter_mut().zip(b).for_each(|(a, b)| *a += b),
            (Self::Labels(a), Self::Labels(b)) => {
                a.nulls += b.nulls;
                add_labels(&mut a.counts, b.counts);
            }
            (Self::Frequencies(a), Self::Frequencies(b)) => a.merge(b)?,
            _ => return crate::invalid("the states of two different metrics cannot merge"),
        }
        Ok(())
    }
}

fn add_labels(
    counts: &mut Option<BTreeMap<String, u64>>,
    more: Option<impl IntoIterator<Item = (impl Into<String>, u64)>>,
) {
    *counts = counts.take().zip(more).and_then(|(mut counts, more)| {
        more.into_iter().for_each(|(label, count)| *counts.entry(label.into()).or_default() += count);
        (counts.len() <= MOST_LABELS).then_some(counts)
    });
}

fn text_type(text: Option<&str>) -> TextType {
    let Some(text) = text else { return TextType::Null };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if text == "true" || text == "false" {
        TextType::Boolean
    } else if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        TextType::Integral
    } else if digits.starts_with(|first: char| first.is_ascii_digit() || first == '.') && text.parse::<f64>().is_ok() {
        TextType::Fractional
    } else {
        TextType::String
    }
}
