//! The bounds that earlier days set for a day's value.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::spec::Bounds;

/// Fewer values than this tell little of their spread.
const LEAST_FOR_SPREAD: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anomaly {
    /// How earlier days give the bounds.
    pub strategy: Strategy,
    /// The largest fall: for an absolute change a difference, and for a relative one a ratio such as 0.8.
    #[serde(alias = "max_decrease")]
    pub max_rate_decrease: Option<f64>,
    /// The largest rise: a difference, or a ratio such as 1.2.
    #[serde(alias = "max_increase")]
    pub max_rate_increase: Option<f64>,
    /// A change is from a multiple of this many days back, by default 1. For Holt-Winters, the season, by default 7.
    pub period: Option<u16>,
    /// How many standard deviations are normal. By default 3.
    pub deviations: Option<f64>,
    /// How far back to look. By default 90 days, or three periods if that is more.
    pub days: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    AbsoluteChange,
    RelativeRateOfChange,
    BatchNormal,
    OnlineNormal,
    HoltWinters,
}

/// A value, and how many days before the judged one it is from. Oldest first.
type Points<'a> = &'a [(usize, f64)];

impl Anomaly {
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let (fall, rise) = (self.max_rate_decrease, self.max_rate_increase);
        let is_change = matches!(self.strategy, Strategy::AbsoluteChange | Strategy::RelativeRateOfChange);
        Some(match self.strategy {
            _ if is_change && (fall.or(rise).is_none() || self.deviations.is_some()) => {
                "takes `max_rate_decrease` or `max_rate_increase`"
            }
            _ if !is_change && fall.or(rise).is_some() => "takes `deviations`, and no rates",
            _ if [fall, rise].into_iter().flatten().any(f64::is_nan) => "has a rate that is no number",
            _ if self.period == Some(0) || self.deviations.is_some_and(|count| count.is_nan() || count <= 0.0) => {
                "needs numbers above 0"
            }
            _ if self.reach() < self.least_history() * if is_change { self.period(1) } else { 1 } => {
                "looks back too few `days`"
            }
            Strategy::BatchNormal | Strategy::OnlineNormal if self.period.is_some() => "takes no `period`",
            Strategy::RelativeRateOfChange
                if fall.is_some_and(|ratio| !(0.0..=1.0).contains(&ratio)) || rise.is_some_and(|ratio| ratio < 1.0) =>
            {
                "takes ratios to the earlier value: 20% each way is `max_rate_decrease = 0.8, max_rate_increase = 1.2`"
            }
            _ => return None,
        })
    }

    pub(crate) fn reach(&self) -> usize {
        self.days.map_or(90.max(3 * self.period(1)), usize::from)
    }

    fn period(&self, default: usize) -> usize {
        self.period.map_or(default, usize::from)
    }

    fn least_history(&self) -> usize {
        match self.strategy {
            Strategy::AbsoluteChange | Strategy::RelativeRateOfChange => 1,
            Strategy::BatchNormal | Strategy::OnlineNormal => LEAST_FOR_SPREAD,
            Strategy::HoltWinters => (2 * self.period(7)).max(LEAST_FOR_SPREAD),
        }
    }

    /// `None` with too little history.
    pub(crate) fn bounds(&self, points: Points) -> Option<Bounds> {
        let points = Some(points).filter(|points| points.len() >= self.least_history())?;
        let (fall, rise, deviations) = (self.max_rate_decrease, self.max_rate_increase, self.deviations.unwrap_or(3.0));
        let previous = || points.iter().rfind(|(back, _)| back % self.period(1) == 0).map(|&(_, value)| value);
        let around = |(middle, deviation): (f64, f64)| {
            (Some(middle - deviations * deviation), Some(middle + deviations * deviation))
        };
        let (min, max) = match self.strategy {
            Strategy::AbsoluteChange => {
                previous().map(|previous| (fall.map(|fall| previous - fall.abs()), rise.map(|rise| previous + rise)))?
            }
            Strategy::RelativeRateOfChange => {
                let previous = previous()?;
                let [fall, rise] = [fall, rise].map(|ratio| ratio.map(|ratio| ratio * previous));
                if previous < 0.0 { (rise, fall) } else { (fall, rise) }
            }
            Strategy::BatchNormal => around(spread(&points.iter().map(|&(_, value)| value).collect_vec(), 1)),
            Strategy::OnlineNormal => around(spread(&without_outliers(points, deviations), 0)),
            Strategy::HoltWinters => around(forecast(points, self.period(7))?),
        };
        // A value on a bound is normal, though the bound's arithmetic may have rounded.
        let widened =
            |bound: f64, sign: f64| format!("{:.11e}", bound + sign * bound.abs() * 1e-13).parse().unwrap_or(bound);
        let (min, max) = (
            min.map_or(f64::NEG_INFINITY, |min| widened(min, -1.0)),
            max.map_or(f64::INFINITY, |max| widened(max, 1.0)),
        );
        Some(Bounds { min, max })
    }
}

/// The mean and standard deviation: of a sample if `lost` is 1, and of the population if it is 0.
fn spread(values: &[f64], lost: usize) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - lost) as f64).sqrt())
}

/// Each value is judged by those kept before it.
fn without_outliers(points: Points, deviations: f64) -> Vec<f64> {
    let (mut kept, trusted) = (Vec::new(), (points.len() / 10).max(LEAST_FOR_SPREAD));
    for &(_, value) in points {
        let (mean, deviation) = spread(&kept, 0);
        kept.extend((kept.len() < trusted || (value - mean).abs() <= deviations * deviation).then_some(value));
    }
    kept
}

/// Additive Holt-Winters: the value that it expects, and its usual error. A day with no value moves it on unchanged.
fn forecast(points: Points, period: usize) -> Option<(f64, f64)> {
    let mean = |values: Vec<f64>| (!values.is_empty()).then(|| spread(&values, 0).0);
    let of_place = |place| points.iter().filter(move |(back, _)| back % period == place);
    let slopes =
        (0..period).flat_map(|place| of_place(place).tuple_windows().map(|(a, b)| (b.1 - a.1) / (a.0 - b.0) as f64));
    let (trend, oldest) = (mean(slopes.collect())?, points[0].0);
    let season =
        |place| mean(of_place(place).map(|&(back, value)| value - trend * (oldest + 1 - back) as f64).collect());
    let seasons = (0..period).map(season).collect_vec();
    seasons[0]?;
    let fit = |(smoothing, trend_smoothing, season_smoothing): (f64, f64, f64)| {
        let (mut level, mut trend, mut squares) = (0.0, trend, 0.0);
        let (mut seasons, mut points) =
            (seasons.iter().map(|season| season.unwrap_or(0.0)).collect_vec(), points.iter().peekable());
        for back in (1..=oldest).rev() {
            level += trend;
            let error = points
                .next_if(|point| point.0 == back)
                .map_or(0.0, |&(_, value)| value - level - seasons[back % period]);
            (level, trend, squares) =
                (level + smoothing * error, trend + smoothing * trend_smoothing * error, squares + error * error);
            seasons[back % period] += season_smoothing * (1.0 - smoothing) * error;
        }
        (level + trend + seasons[0], squares)
    };
    let settings = itertools::iproduct!([0.0, 0.1, 0.3, 0.5, 0.7, 0.9], [0.0, 0.05, 0.1, 0.3], [0.0, 0.1, 0.3, 0.6]);
    let (expected, squares) = settings.map(fit).min_by(|a, b| a.1.total_cmp(&b.1))?;
    // The seasons were fitted to these very values, so a new day's error is larger than theirs.
    let (count, fitted) = (points.len() as f64, (period + 1) as f64);
    Some((expected, (squares / (count - fitted).max(1.0) * (1.0 + fitted / count)).sqrt()))
}
