use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Deequ's analyzers and shorthands, and a few more. `docs/checks.md` gives the value of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    #[serde(alias = "has_size")]
    Size,
    #[serde(alias = "has_completeness")]
    Completeness,
    #[serde(alias = "satisfies")]
    Compliance,
    #[serde(alias = "has_pattern")]
    PatternMatch,
    #[serde(alias = "has_zeros_count")]
    ZerosCount,
    #[serde(alias = "has_data_type")]
    DataType,

    #[serde(alias = "has_min")]
    Minimum,
    #[serde(alias = "has_max")]
    Maximum,
    #[serde(alias = "has_range")]
    Range,
    #[serde(alias = "has_sum")]
    Sum,
    #[serde(alias = "has_mean")]
    Mean,
    #[serde(alias = "has_standard_deviation")]
    StandardDeviation,
    #[serde(alias = "has_variance")]
    Variance,
    #[serde(alias = "has_skewness")]
    Skewness,
    #[serde(alias = "has_kurtosis")]
    Kurtosis,
    #[serde(alias = "has_min_length")]
    MinLength,
    #[serde(alias = "has_max_length")]
    MaxLength,
    #[serde(alias = "has_correlation")]
    Correlation,
    RatioOfSums,
    #[serde(alias = "has_approx_quantile")]
    ApproxQuantile,
    #[serde(alias = "has_approx_count_distinct")]
    ApproxCountDistinct,

    #[serde(alias = "has_uniqueness")]
    Uniqueness,
    #[serde(alias = "has_distinctness")]
    Distinctness,
    #[serde(alias = "has_unique_value_ratio")]
    UniqueValueRatio,
    CountDistinct,
    #[serde(alias = "has_duplicate_row_count")]
    DuplicateRowCount,
    #[serde(alias = "has_entropy")]
    Entropy,
    #[serde(alias = "has_mutual_information")]
    MutualInformation,
    #[serde(alias = "has_exact_quantile")]
    ExactQuantile,
    #[serde(alias = "has_interquartile_range")]
    InterquartileRange,
    #[serde(alias = "has_histogram_values")]
    Histogram,
    #[serde(alias = "has_number_of_distinct_values")]
    HistogramBins,

    Freshness,
    Schema,
    #[serde(alias = "has_column_count")]
    ColumnCount,
    #[serde(alias = "has_column")]
    ColumnExists,
    #[serde(alias = "referential_integrity")]
    References,
    RowCountMatch,
    #[serde(alias = "psi")]
    DistributionDrift,
    CustomSql,

    #[serde(alias = "are_complete", alias = "have_completeness")]
    IsComplete,
    #[serde(alias = "have_any_completeness")]
    AreAnyComplete,
    #[serde(alias = "are_unique")]
    IsUnique,
    IsPrimaryKey,
    IsContainedIn,
    IsNonNegative,
    IsPositive,
    IsLessThan,
    IsLessThanOrEqualTo,
    IsGreaterThan,
    IsGreaterThanOrEqualTo,
    ContainsEmail,
    ContainsUrl,
    ContainsCreditCardNumber,
    ContainsSocialSecurityNumber,
}

/// What a metric takes.
pub(crate) struct Signature {
    pub(crate) columns: RangeInclusive<usize>,
    pub(crate) required: &'static [&'static str],
    pub(crate) optional: &'static [&'static str],
}

impl Metric {
    pub(crate) fn signature(self) -> Signature {
        use Metric::*;
        let columns = match self {
            Size | Schema | ColumnCount | RowCountMatch | CustomSql => 0..=0,
            DuplicateRowCount => 0..=usize::MAX,
            // Deequ names a predicate's columns too.
            Compliance => 0..=usize::MAX,
            Uniqueness | Distinctness | UniqueValueRatio | CountDistinct | References => 1..=usize::MAX,
            IsComplete | AreAnyComplete | IsUnique | IsPrimaryKey => 1..=usize::MAX,
            Correlation | RatioOfSums | MutualInformation => 2..=2,
            IsLessThan | IsLessThanOrEqualTo | IsGreaterThan | IsGreaterThanOrEqualTo => 2..=2,
            _ => 1..=1,
        };
        let (required, optional): (&[_], &[_]) = match self {
            Compliance => (&["predicate"], &[]),
            PatternMatch => (&["pattern"], &[]),
            ApproxQuantile | ExactQuantile => (&["quantile"], &[]),
            Schema => (&["expect"], &[]),
            References => (&["table"], &["to"]),
            RowCountMatch => (&["table"], &[]),
            CustomSql => (&["sql"], &[]),
            DataType => (&[], &["type"]),
            Histogram => (&[], &["value"]),
            IsContainedIn => (&[], &["values", "range"]),
            DistributionDrift => (&[], &["days"]),
            Freshness => (&[], &["max_age"]),
            _ => (&[], &[]),
        };
        Signature { columns, required, optional }
    }

    /// Whether its value may be that of a single row.
    pub fn gives_a_rows_value(self) -> bool {
        matches!(self, Self::Minimum | Self::Maximum | Self::ApproxQuantile | Self::ExactQuantile | Self::CustomSql)
    }

    /// Whether its value must be 1 if a constraint gives no bound.
    pub(crate) fn is_assertion(self) -> bool {
        use Metric::*;
        let name = self.to_string();
        ["is_", "are_", "contains_"].iter().any(|start| name.starts_with(start))
            || matches!(self, Compliance | PatternMatch | DataType | Schema | ColumnExists | References | RowCountMatch)
    }

    pub(crate) fn built_in_pattern(self) -> Option<&'static str> {
        Some(match self {
            Self::ContainsEmail => r"[\w.%+'-]+@[\w-]+(\.[\w-]+)+",
            Self::ContainsUrl => r"(?i)(https?|ftp)://[^\s/$.?#]\S*",
            Self::ContainsCreditCardNumber => {
                r"\b(3[47]\d{2}[ -]?\d{6}[ -]?\d{5}|(4\d{3}|5[1-5]\d{2}|6011|65\d{2})([ -]?\d{4}){3})\b"
            }
            Self::ContainsSocialSecurityNumber => r"\b[0-8]\d{2}[ -]?\d{2}[ -]?\d{4}\b",
            _ => return None,
        })
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
