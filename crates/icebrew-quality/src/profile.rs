//! Statistics of every column, in one scan.

use arrow::datatypes::DataType;
use chrono::DateTime;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::named::Named;
use crate::probe::Probe;
use crate::scan::measure;
use crate::state::{Extremes, Kind, State};
use crate::value::most_frequent;
use crate::{Checker, Result, Rows};

const VALUES_SHOWN: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    pub rows: u64,
    /// The members of structs too.
    pub columns: Vec<ColumnProfile>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ColumnProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub completeness: Option<f64>,
    /// Exact up to 1,000, and an estimate above.
    pub distinct: Option<u64>,
    /// A number or a time.
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub mean: Option<f64>,
    pub standard_deviation: Option<f64>,
    /// Within 0.4%.
    pub median: Option<f64>,
    pub min_length: Option<f64>,
    pub max_length: Option<f64>,
    /// The most frequent values with their rows, if there are at most 1,000 different ones.
    pub values: Option<IndexMap<String, u64>>,
}

fn with_members(column: Named, all: &mut Vec<Named>) -> Result<()> {
    all.push(column.clone());
    let DataType::Struct(members) = &column.data_type else { return Ok(()) };
    members.iter().try_for_each(|member| with_members(column.member(member)?, all))
}

impl Checker<'_> {
    pub async fn profile(&self, rows: &Rows) -> Result<Profile> {
        let mut columns = Vec::new();
        rows.frame.schema().fields().iter().try_for_each(|field| with_members(Named::of(field), &mut columns))?;
        let probes: Vec<_> = columns.iter().map(|column| self.probes_of(column)).try_collect()?;
        let outcomes = measure(self.engine, rows, &[], &probes.iter().flatten().collect_vec()).await?;
        let mut profile = Profile { rows: 0, columns: Vec::new() };
        for (column, probes) in columns.iter().zip(&probes) {
            let mut own =
                ColumnProfile { name: column.name.clone(), data_type: column.sql_type(), ..ColumnProfile::default() };
            for state in probes.iter().filter_map(|probe| outcomes[&probe.identity()].as_ref().ok()) {
                match state {
                    State::Hits(counts) => {
                        (profile.rows, own.completeness) =
                            (counts.rows, (counts.rows > 0).then(|| counts.hits as f64 / counts.rows as f64))
                    }
                    State::Distinct(sketch) => own.distinct = Some(sketch.estimate() as u64),
                    State::Labels(labels) if let Some(counts) = &labels.counts => {
                        own.distinct = Some(counts.len() as u64);
                        own.values = Some(
                            most_frequent(counts)
                                .take(VALUES_SHOWN)
                                .map(|(label, count)| (label.clone(), count))
                                .collect(),
                        );
                    }
                    State::Extremes(Extremes(extremes)) if column.is_text() => {
                        (own.min_length, own.max_length) = extremes.unzip()
                    }
                    State::Extremes(Extremes(Some((min, max)))) => {
                        [own.min, own.max] = [*min, *max].map(|bound| Some(self.shown(column, bound)))
                    }
                    State::Moments(moments) if moments.count > 0.0 => {
                        (own.mean, own.standard_deviation) = (Some(moments.mean()), Some(moments.variance().sqrt()))
                    }
                    State::Quantiles(sketch) => own.median = sketch.quantile(0.5),
                    _ => {}
                }
            }
            profile.columns.push(own);
        }
        Ok(profile)
    }

    fn probes_of(&self, column: &Named) -> Result<Vec<Probe>> {
        let mut probes = vec![(Kind::Hits, column.value.clone().is_not_null())];
        if !column.data_type.is_nested() {
            probes.extend([Kind::Distinct, Kind::Labels].map(|kind| (kind, column.value.clone())));
        }
        if column.is_numeric() {
            let number = column.number()?;
            probes.extend([Kind::Extremes, Kind::Moments, Kind::Quantiles].map(|kind| (kind, number.clone())));
        } else if column.is_text() || column.is_time() {
            probes.push((Kind::Extremes, if column.is_text() { column.length()? } else { column.time(self.engine)? }));
        }
        Ok(probes.into_iter().map(|(kind, value)| Probe { kind, values: vec![value], filter: None }).collect())
    }

    fn shown(&self, column: &Named, bound: f64) -> Value {
        let instant = (bound * 1e6).round() as i64;
        match column.data_type {
            DataType::Date32 | DataType::Date64 => json!(self.engine.zone().day_of(instant)),
            DataType::Timestamp(..) => json!(DateTime::from_timestamp_micros(instant)),
            _ if bound.is_finite() => json!(bound),
            _ => json!(bound.to_string()),
        }
    }
}
