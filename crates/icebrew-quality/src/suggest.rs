//! Drafts constraints from the rows that they are to guard.

use itertools::Itertools;
use serde_json::json;

use crate::{Checker, ColumnProfile, Constraint, Metric, Profile, Result, Rows, Status, Suite};

/// With fewer rows, what holds may be chance.
const LEAST_ROWS: u64 = 20;

impl Checker<'_> {
    /// Constraints that each of `days` passes, with slack for the days to come.
    pub async fn suggest(&self, days: &[Rows]) -> Result<Vec<Constraint>> {
        let mut profiles = Vec::new();
        for rows in days {
            profiles.push(self.profile(rows).await?);
        }
        let mut suite = Suite { constraints: draft(&profiles), ..Suite::default() };
        // Estimates may mislead, so only what really passes is kept.
        for rows in days {
            let mut results = self.check(&[("draft", &suite)], rows).await?.into_iter();
            suite.constraints.retain(|_| results.next().is_some_and(|result| result.status == Status::Passed));
        }
        Ok(suite.constraints)
    }
}

fn draft(days: &[Profile]) -> Vec<Constraint> {
    let Some(first) = days.first() else { return Vec::new() };
    let (fewest, all) =
        (days.iter().map(|day| day.rows).min().unwrap_or(0), days.iter().map(|day| day.rows).sum::<u64>());
    let plain = first
        .columns
        .iter()
        .filter(|column| icebrew_table::parse_type(&column.data_type).is_ok_and(|stored| !stored.is_struct()));
    let expect = plain.map(|column| (column.name.clone(), column.data_type.clone())).collect();
    let mut constraints = vec![
        Constraint {
            metric: Metric::Size,
            min: Some(rounded(fewest as f64 / 4.0, f64::floor).floor().max(fewest.min(1) as f64)),
            ..Constraint::default()
        },
        Constraint { metric: Metric::Schema, expect: Some(expect), ..Constraint::default() },
    ];
    for position in 0..first.columns.len() {
        constraints.extend(for_column(&days.iter().map(|day| (day.rows, &day.columns[position])).collect_vec(), all));
    }
    constraints
}

/// `days` has each day's number of rows, and `rows` is their sum.
fn for_column(days: &[(u64, &ColumnProfile)], rows: u64) -> Vec<Constraint> {
    let ColumnProfile { name, data_type, .. } = days[0].1;
    let span =
        |of: fn(&ColumnProfile) -> Option<f64>| days.iter().filter_map(|(_, column)| of(column)).minmax().into_option();
    let (on, mut constraints) = (|metric| Constraint::on(metric, name), Vec::new());
    match span(|column| column.completeness) {
        Some((1.0, _)) => constraints.push(on(Metric::IsComplete)),
        Some((lowest @ 0.2.., _)) => {
            // The more nulls there are, the more their share moves.
            let least = lowest - (0.6 * (1.0 - lowest)).clamp(0.05, lowest / 2.0);
            constraints.push(Constraint { min: Some(rounded(least, f64::floor)), ..on(Metric::Completeness) });
        }
        _ => {}
    }
    if rows < LEAST_ROWS {
        return constraints;
    }
    let is_label = ["STRING", "INT", "BIGINT"].contains(&data_type.as_str());
    let is_unique = is_label
        && days
            .iter()
            .all(|(rows, column)| column.distinct.is_some_and(|distinct| distinct as f64 >= 0.95 * *rows as f64));
    constraints.extend(is_unique.then(|| on(Metric::IsUnique)));
    let all_values = |(_, column): &(u64, &ColumnProfile)| {
        column.values.clone().filter(|values| Some(values.len() as u64) == column.distinct)
    };
    let values: Option<Vec<_>> = days.iter().map(all_values).collect();
    let values = values.into_iter().flatten().flat_map(|values| values.into_keys()).sorted().dedup().collect_vec();
    if data_type == "STRING" && !values.is_empty() && values.len() as u64 * LEAST_ROWS <= rows {
        let values = Some(values.into_iter().map(|value| json!(value)).collect());
        constraints.push(Constraint { values, min: Some(0.9), ..on(Metric::IsContainedIn) });
    } else if let Some((_, longest)) = span(|column| column.max_length) {
        constraints.push(Constraint { max: Some(rounded(2.0 * longest + 10.0, f64::ceil)), ..on(Metric::MaxLength) });
    }
    constraints.extend(
        span(|column| column.min.as_ref()?.as_f64())
            .filter(|(lowest, _)| *lowest >= 0.0)
            .map(|_| on(Metric::IsNonNegative)),
    );
    let is_id = is_unique
        || name.ends_with("ID")
        || name.ends_with("Id")
        || name.to_lowercase().rsplit(['_', '.']).next() == Some("id");
    if let (Some((low, high)), Some((_, deviation)), false) =
        (span(|column| column.mean), span(|column| column.standard_deviation), is_id)
    {
        let slack = (0.6 * low.abs().max(high.abs())).max(high - low).max(0.1 * deviation);
        let [min, max] = [rounded(low - slack, f64::floor), rounded(high + slack, f64::ceil)].map(Some);
        constraints.extend(slack.is_normal().then(|| Constraint { min, max, ..on(Metric::Mean) }));
    }
    constraints
}

/// To two significant digits.
fn rounded(number: f64, round: fn(f64) -> f64) -> f64 {
    let exponent = (number.abs().log10().floor() - 1.0) as i32;
    if number.is_normal() {
        format!("{}e{exponent}", round(number / 10f64.powi(exponent))).parse().unwrap_or(number)
    } else {
        number
    }
}
