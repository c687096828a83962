//! Small states for distinct counts and quantiles. Neither depends on the order of rows or merges.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::hashes::ordered_bits;

/// 2¹⁴ registers give a standard error of 0.8%.
const REGISTER_BITS: u32 = 14;
/// With 8 bits of the mantissa, a bucket spans at most 0.4% of its numbers.
const DROPPED_BITS: u32 = 44;

/// A HyperLogLog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Distinct(Vec<u8>);

impl Default for Distinct {
    fn default() -> Self {
        Self(vec![0; 1 << REGISTER_BITS])
    }
}

impl Distinct {
    pub(super) fn add(&mut self, hash: u64) {
        let register = &mut self.0[(hash >> (64 - REGISTER_BITS)) as usize];
        *register = (*register).max(hash.trailing_zeros().min(64 - REGISTER_BITS) as u8 + 1);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }

    /// By Ertl's estimator, which needs no table of corrections for small counts.
    pub(crate) fn estimate(&self) -> f64 {
        let registers = self.0.len() as f64;
        let empty = self.0.iter().filter(|rank| **rank == 0).count() as f64 / registers;
        if empty == 1.0 {
            return 0.0;
        }
        let squares = std::iter::successors(Some(empty * empty), |power| Some(power * power));
        let of_empty = empty + squares.zip(0..40).map(|(power, step)| power * 2f64.powi(step)).sum::<f64>();
        let of_others: f64 = self.0.iter().filter(|rank| **rank > 0).map(|&rank| 0.5f64.powi(rank.into())).sum();
        (registers * registers / (2.0 * std::f64::consts::LN_2) / (registers * of_empty + of_others)).round()
    }
}

/// Numbers in buckets whose width grows with their size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Quantiles(HashMap<u32, Bucket, ahash::RandomState>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bucket {
    count: u64,
    min: f64,
    max: f64,
}

impl Quantiles {
    pub(super) fn add(&mut self, number: f64) {
        self.add_bucket((ordered_bits(number) >> DROPPED_BITS) as u32, Bucket { count: 1, min: number, max: number });
    }

    fn add_bucket(&mut self, place: u32, new: Bucket) {
        let add = |own: &mut Bucket| {
            *own = Bucket { count: own.count + new.count, min: own.min.min(new.min), max: own.max.max(new.max) }
        };
        self.0.entry(place).and_modify(add).or_insert(new);
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(place, bucket)| self.add_bucket(place, bucket));
    }

    /// In order, with NaN last.
    fn buckets(&self) -> Vec<Bucket> {
        self.0.iter().sorted_by_key(|(place, _)| **place).map(|(_, bucket)| *bucket).collect()
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().map(|bucket| bucket.count).sum()
    }

    /// The lowest number that `share` of all are at or below. It is NaN if any number is.
    pub(crate) fn quantile(&self, share: f64) -> Option<f64> {
        let (buckets, mut rank) = (self.buckets(), ((share * self.count() as f64).ceil() as u64).saturating_sub(1));
        if buckets.last()?.max.is_nan() {
            return Some(f64::NAN);
        }
        let Bucket { count, min, max } =
            buckets.into_iter().find(|bucket| rank.checked_sub(bucket.count).inspect(|rest| rank = *rest).is_none())?;
        Some(if min == max { min } else { min + (max - min) * (rank as f64 / (count - 1) as f64) })
    }

    /// How many numbers are at or below each of `edges` and above the one before, and how many above all.
    pub(crate) fn counts_up_to(&self, edges: &[f64]) -> Vec<u64> {
        let mut counts = vec![0; edges.len() + 1];
        for bucket in self.0.values() {
            counts[edges.partition_point(|edge| bucket.min.is_nan() || *edge < bucket.min)] += bucket.count;
        }
        counts
    }
}
