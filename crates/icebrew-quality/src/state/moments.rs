//! Sums of powers of deviations, merged by Pébay's formulas. Sums of plain powers would lose the spread of large values.

use serde::{Deserialize, Serialize};

/// The lowest and highest number, if there is any. With a NaN among them, both are NaN.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extremes(pub(crate) Option<(f64, f64)>);

impl Extremes {
    pub(super) fn of(numbers: &[f64]) -> Self {
        let start = (f64::INFINITY, f64::NEG_INFINITY, false);
        let (min, max, has_nan) =
            numbers.iter().fold(start, |(min, max, has_nan), &x| (min.min(x), max.max(x), has_nan | x.is_nan()));
        Self((!numbers.is_empty()).then_some(if has_nan { (f64::NAN, f64::NAN) } else { (min, max) }))
    }

    pub(crate) fn merge(&mut self, other: Self) {
        *self = Self::of(&self.0.into_iter().chain(other.0).flat_map(<[f64; 2]>::from).collect::<Vec<_>>());
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub(crate) count: f64,
    pub(crate) sum: f64,
    mean: f64,
    /// Of the second, third and fourth power.
    powers: [f64; 3],
}

/// Counted from the first, so that equal numbers have exactly themselves as their mean, and no spread.
fn mean_of(numbers: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let (first, count) = (numbers.clone().next().unwrap_or(0.0), numbers.len().max(1));
    first + numbers.map(|number| number - first).sum::<f64>() / count as f64
}

impl Moments {
    pub(super) fn of(numbers: &[f64]) -> Self {
        let mean = mean_of(numbers.iter().copied());
        let (sum, powers) = numbers.iter().fold((0.0, [0.0; 3]), |(sum, [two, three, four]), x| {
            let (gap, square) = (x - mean, (x - mean) * (x - mean));
            (sum + x, [two + square, three + square * gap, four + square * square])
        });
        Self { count: numbers.len() as f64, sum, mean, powers }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if self.count == 0.0 || other.count == 0.0 {
            *self = if self.count == 0.0 { other } else { *self };
            return;
        }
        let (count, gap, [a2, a3, a4], [b2, b3, b4]) =
            (self.count + other.count, other.mean - self.mean, self.powers, other.powers);
        let (a, b) = (self.count / count, other.count / count);
        let powers = [
            a2 + b2 + gap.powi(2) * count * a * b,
            a3 + b3 + gap.powi(3) * count * a * b * (a - b) + 3.0 * gap * (a * b2 - b * a2),
            a4 + b4
                + gap.powi(4) * count * a * b * (a * a - a * b + b * b)
                + 6.0 * gap * gap * (a * a * b2 + b * b * a2)
                + 4.0 * gap * (a * b3 - b * a3),
        ];
        *self = Self { count, sum: self.sum + other.sum, mean: self.mean + gap * b, powers };
    }

    pub(crate) fn mean(&self) -> f64 {
        // Only a sum keeps an infinity.
        if self.powers[0] == 0.0 { self.mean } else { self.sum / self.count }
    }

    /// Of the population.
    pub(crate) fn variance(&self) -> f64 {
        self.powers[0] / self.count
    }

    pub(crate) fn skewness(&self) -> f64 {
        if self.powers[0] == 0.0 { 0.0 } else { self.count.sqrt() * self.powers[1] / self.powers[0].powf(1.5) }
    }

    /// In excess of a normal distribution's.
    pub(crate) fn kurtosis(&self) -> f64 {
        if self.powers[0] == 0.0 { 0.0 } else { self.count * self.powers[2] / self.powers[0].powi(2) - 3.0 }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pairs {
    pub(crate) count: f64,
    means: [f64; 2],
    /// Of the deviations: xx, yy and xy.
    products: [f64; 3],
}

impl Pairs {
    pub(super) fn of(pairs: &[(f64, f64)]) -> Self {
        let means = [mean_of(pairs.iter().map(|pair| pair.0)), mean_of(pairs.iter().map(|pair| pair.1))];
        let gaps = pairs.iter().map(|(x, y)| (x - means[0], y - means[1]));
        Self {
            count: pairs.len() as f64,
            means,
            products: gaps.fold([0.0; 3], |[xx, yy, xy], (x, y)| [xx + x * x, yy + y * y, xy + x * y]),
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        let (count, [x, y]) = (self.count + other.count, [0, 1].map(|at| other.means[at] - self.means[at]));
        let share = other.count / count.max(1.0);
        let between = [x * x, y * y, x * y].map(|product| product * self.count * share);
        let products = [0, 1, 2].map(|at| self.products[at] + other.products[at] + between[at]);
        *self = Self { count, means: [self.means[0] + x * share, self.means[1] + y * share], products };
    }

    pub(crate) fn correlation(&self) -> f64 {
        (self.products[2] / (self.products[0] * self.products[1]).sqrt()).clamp(-1.0, 1.0)
    }
}
