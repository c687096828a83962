//! A metric's value, from its states.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::state::{Extremes, Hits, Labels, MOST_LABELS, Quantiles, State, Tally};
use crate::{Constraint, Metric, Result, TextType, invalid};

/// The name of the bin for nulls. A text that reads the same is shown in quotes.
const NULL_BIN: &str = "NULL";
const NUMBER_BINS: usize = 10;

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// `None` if there is nothing to measure. `now` is in seconds after the epoch.
pub(crate) fn value(constraint: &Constraint, states: &[&State], now: f64, cores: usize) -> Result<Option<f64>> {
    use Metric::*;
    let tally = |at: usize| match states[at] {
        State::Frequencies(keys) => keys.tally(cores),
        State::Summary(summary) => Ok(summary.tally),
        _ => Ok(Tally::default()),
    };
    let exact = |share: f64| match states[0] {
        State::Frequencies(numbers) => numbers.quantile(share),
        State::Summary(summary) => Ok(summary.quantiles.iter().find(|(own, _)| *own == share).and_then(|(_, it)| *it)),
        _ => Ok(None),
    };
    let quantile = constraint.quantile.unwrap_or_default();
    Ok(match (constraint.metric, states) {
        (Size | RowCountMatch, [State::Hits(counts)]) => Some(counts.rows as f64),
        (ZerosCount, [State::Hits(counts)]) => (counts.rows > 0).then_some(counts.hits as f64),
        (_, [State::Hits(Hits { rows, known, hits })]) => share(*hits as f64, *rows as f64).filter(|_| *known > 0),
        (metric, [State::Extremes(Extremes(extremes))]) => extremes.map(|(min, max)| match metric {
            Minimum | MinLength => min,
            Range => max - min,
            Freshness => now - max,
            _ => max,
        }),
        (_, [State::Moments(a), State::Moments(b)]) => (a.count > 0.0 && b.count > 0.0).then(|| a.sum / b.sum),
        (metric, [State::Moments(moments)]) => (moments.count > 0.0).then(|| match metric {
            Sum => moments.sum,
            Mean => moments.mean(),
            Variance => moments.variance(),
            Skewness => moments.skewness(),
            Kurtosis => moments.kurtosis(),
            _ => moments.variance().sqrt(),
        }),
        (_, [State::Pairs(pairs)]) => (pairs.count > 0.0).then(|| pairs.correlation()),
        (_, [State::Distinct(sketch)]) => Some(sketch.estimate()),
        (_, [State::Quantiles(sketch)]) => sketch.quantile(quantile),
        (_, [State::TextTypes(counts)]) => type_share(counts, constraint.text_type),
        (Histogram | HistogramBins, [State::Labels(labels), ..]) => Some(tally(1)?.keys + f64::from(labels.nulls > 0)),
        (ExactQuantile, _) => exact(quantile)?,
        (InterquartileRange, _) => exact(0.75)?.zip(exact(0.25)?).map(|(high, low)| high - low),
        (IsPrimaryKey, [_, State::Hits(counts)]) => share(tally(0)?.single, counts.rows as f64),
        (MutualInformation, _) => {
            // Only pairs with no null have a weight.
            let (both, first, second) = (tally(0)?, tally(1)?, tally(2)?);
            share(both.logs - first.logs - second.logs + both.weighted_rows * both.rows.ln(), both.rows)
                .map(|value| value.max(0.0))
        }
        (metric, _) => {
            let Tally { rows, keys, single, weighted_rows, logs } = tally(0)?;
            match metric {
                Distinctness => share(keys, rows),
                UniqueValueRatio => share(single, keys),
                CountDistinct => Some(keys),
                DuplicateRowCount => Some(rows - single),
                Entropy => share(rows * rows.ln() - logs, rows).map(|value| value.max(0.0)),
                References => share(weighted_rows, rows),
                _ => share(single, rows),
            }
        }
    })
}

/// With no type given, the share of the most common one.
fn type_share(counts: &[u64; 5], wanted: Option<TextType>) -> Option<f64> {
    let (all, nulls) = (counts.iter().sum::<u64>(), counts[TextType::Null as usize]);
    let count = match wanted {
        Some(TextType::Null) => return share(nulls as f64, all as f64),
        Some(TextType::Numeric) => counts[TextType::Integral as usize] + counts[TextType::Fractional as usize],
        Some(wanted) => counts[wanted as usize],
        None => counts[1..].iter().copied().max().unwrap_or(0),
    };
    share(count as f64, (all - nulls) as f64)
}

/// The rows in each bin, for the metrics that have bins.
pub(crate) fn bins(constraint: &Constraint, states: &[&State]) -> Option<IndexMap<String, u64>> {
    let (mut bins, nulls): (IndexMap<_, _>, _) = match (constraint.metric, states) {
        (_, [State::TextTypes(counts)]) => {
            let names = ["null", "integral", "fractional", "boolean", "string"].map(str::to_owned);
            return Some(names.into_iter().zip(*counts).filter(|(_, count)| *count > 0).collect());
        }
        (Metric::Histogram, [State::Labels(labels), _, State::Quantiles(numbers)])
            if labels.counts.as_ref().is_none_or(|all| all.len() > 2 * NUMBER_BINS) =>
        {
            let (min, max) = (numbers.quantile(0.0)?, numbers.quantile(1.0).filter(|max| max.is_finite())?);
            let edges = (1..=NUMBER_BINS)
                .map(|bin| max - (max - min) * ((NUMBER_BINS - bin) as f64 / NUMBER_BINS as f64))
                .collect_vec();
            (edges.iter().map(|edge| format!("<= {edge}")).zip(numbers.counts_up_to(&edges)).collect(), labels.nulls)
        }
        (Metric::Histogram, [State::Labels(labels), ..]) => {
            let name = |label: &String| if label == NULL_BIN { format!("'{label}'") } else { label.clone() };
            (most_frequent(labels.counts.as_ref()?).map(|(label, count)| (name(label), count)).collect(), labels.nulls)
        }
        _ => return None,
    };
    bins.extend((nulls > 0).then(|| (NULL_BIN.to_owned(), nulls)));
    Some(bins)
}

pub(crate) fn most_frequent(counts: &BTreeMap<String, u64>) -> impl Iterator<Item = (&String, u64)> {
    counts.iter().map(|(label, count)| (label, *count)).sorted_by_key(|&(_, count)| std::cmp::Reverse(count))
}

/// The population stability index of `now` against `before`. Numbers go into the deciles of `before`, and nulls into a
/// bin of their own. `None` if either has no rows.
pub(crate) fn drift(now: &[&State], before: &[&State]) -> Result<Option<f64>> {
    /// An empty bin would make the index infinite.
    const LEAST_SHARE: f64 = 1e-4;
    let bins: Vec<(u64, u64)> = match (now, before) {
        ([State::Quantiles(now), State::Hits(rows_now)], [State::Quantiles(before), State::Hits(rows_before)]) => {
            if [now, before].iter().any(|numbers| numbers.quantile(1.0).is_some_and(f64::is_nan)) {
                return Ok(Some(f64::NAN));
            }
            // The highest is an edge too, or a rise above a constant would not show.
            let edges =
                (0..=NUMBER_BINS).filter_map(|bin| before.quantile(bin as f64 / NUMBER_BINS as f64)).collect_vec();
            let edges = edges
                .first()
                .map(|lowest| lowest.next_down())
                .into_iter()
                .chain(edges.into_iter().skip(1))
                .dedup()
                .collect_vec();
            let counts = |numbers: &Quantiles, rows: &Hits| {
                numbers.counts_up_to(&edges).into_iter().chain([rows.rows - numbers.count()])
            };
            counts(now, rows_now).zip(counts(before, rows_before)).collect()
        }
        (
            [State::Labels(Labels { nulls, counts: Some(now) })],
            [State::Labels(Labels { nulls: nulls_before, counts: Some(before) })],
        ) => {
            let counts = |label| [now, before].map(|counts| counts.get(label).copied().unwrap_or(0)).into();
            now.keys().chain(before.keys()).unique().map(counts).chain([(*nulls, *nulls_before)]).collect()
        }
        _ => return invalid(format!("the column has over {MOST_LABELS} different values that are no numbers")),
    };
    let (rows, rows_before) = bins.iter().fold((0, 0), |sum, bin| (sum.0 + bin.0, sum.1 + bin.1));
    let term = |&(now, before): &(u64, u64)| {
        let [now, before] =
            [(now, rows), (before, rows_before)].map(|(count, all)| (count as f64 / all as f64).max(LEAST_SHARE));
        (now - before) * (now / before).ln()
    };
    Ok((rows > 0 && rows_before > 0).then(|| bins.iter().map(term).sum()))
}
