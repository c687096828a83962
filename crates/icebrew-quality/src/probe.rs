//! What each constraint needs to know of the rows. Constraints that need the same share it.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions::expr_fn::isnan;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, Volatility, binary_expr, create_udf, lit};
use icebrew_table::Engine;
use itertools::Itertools;

use crate::named::Named;
use crate::state::Kind;
use crate::{Constraint, Metric, Result, invalid};

/// A state to keep of some values of some rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Probe {
    pub(crate) kind: Kind,
    pub(crate) values: Vec<Expr>,
    pub(crate) filter: Option<Expr>,
}

/// A constraint, resolved against the columns of some rows.
pub(crate) struct Plan {
    pub(crate) columns: Vec<Named>,
    pub(crate) filter: Option<Expr>,
    pub(crate) probes: Vec<Probe>,
}

impl Plan {
    pub(crate) fn new(engine: &Engine, constraint: &Constraint, schema: &Schema) -> Result<Self> {
        use Metric::*;
        if let Some(problem) = constraint.problem() {
            return invalid(format!("it {problem}"));
        }
        let names = constraint.column_names().filter(|_| constraint.metric != ColumnExists);
        let mut columns: Vec<_> = names.map(|name| Named::find(schema, name)).try_collect()?;
        if constraint.metric == DuplicateRowCount && columns.is_empty() {
            columns = schema.fields().iter().map(|field| Named::of(field)).collect();
        }
        let filter = constraint.filter.as_ref().map(|sql| engine.parse_condition(sql, schema)).transpose()?;
        let probe = |kind, values| Probe { kind, values, filter: filter.clone() };
        let values = || columns.iter().map(|column| column.value.clone()).collect_vec();
        let (one, numbers) =
            (|kind| probe(kind, values()), || columns.iter().map(Named::number).collect::<Result<Vec<_>>>());
        let are_present = || values().into_iter().map(Expr::is_not_null);
        let complete = || are_present().reduce(Expr::and).unwrap_or(lit(true));
        let any_present = || are_present().reduce(Expr::or).unwrap_or(lit(false));
        let only = |probe: Probe, condition: Expr| Probe {
            filter: Some(filter.iter().cloned().fold(condition, Expr::and)),
            ..probe
        };
        let probes = match constraint.metric {
            Size | RowCountMatch => vec![probe(Kind::Hits, Vec::new())],
            Completeness | IsComplete => vec![probe(Kind::Hits, vec![complete()])],
            AreAnyComplete => vec![probe(Kind::Hits, vec![any_present()])],
            Histogram if constraint.value.is_none() => {
                let shape = if columns[0].is_numeric() { vec![probe(Kind::Quantiles, numbers()?)] } else { Vec::new() };
                [vec![one(Kind::Labels), one(Kind::Keys)], shape].concat()
            }
            HistogramBins => vec![one(Kind::Labels), one(Kind::Keys)],
            DataType => vec![one(Kind::TextTypes)],
            Minimum | Maximum | Range => vec![probe(Kind::Extremes, numbers()?)],
            MinLength | MaxLength => vec![probe(Kind::Extremes, vec![columns[0].length()?])],
            Freshness => vec![probe(Kind::Extremes, vec![columns[0].time(engine)?])],
            Sum | Mean | StandardDeviation | Variance | Skewness | Kurtosis | RatioOfSums => {
                numbers()?.into_iter().map(|number| probe(Kind::Moments, vec![number])).collect()
            }
            Correlation => vec![probe(Kind::Pairs, numbers()?)],
            ApproxQuantile => vec![probe(Kind::Quantiles, numbers()?)],
            ApproxCountDistinct => vec![one(Kind::Distinct)],
            ExactQuantile | InterquartileRange => vec![probe(Kind::Numbers, numbers()?)],
            Uniqueness | IsUnique | Distinctness | UniqueValueRatio | CountDistinct | DuplicateRowCount | Entropy => {
                vec![one(Kind::Keys)]
            }
            IsPrimaryKey => vec![only(one(Kind::Keys), complete()), probe(Kind::Hits, Vec::new())],
            References => vec![only(probe(Kind::WeightedKeys, [values(), vec![lit(false)]].concat()), complete())],
            MutualInformation => {
                let weighted = |key: Vec<Expr>| probe(Kind::WeightedKeys, [key, vec![complete()]].concat());
                vec![weighted(values()), weighted(values()[..1].to_vec()), weighted(values()[1..].to_vec())]
            }
            DistributionDrift if columns[0].is_numeric() => {
                vec![probe(Kind::Quantiles, numbers()?), probe(Kind::Hits, Vec::new())]
            }
            DistributionDrift => vec![one(Kind::Labels)],
            Schema | ColumnCount | ColumnExists | CustomSql => Vec::new(),
            _ => {
                let condition = condition(engine, constraint, &columns, schema)?;
                vec![probe(Kind::Hits, vec![condition])]
            }
        };
        Ok(Self { columns, filter, probes })
    }
}

/// For a metric that is the share or number of the rows that meet a condition.
fn condition(engine: &Engine, constraint: &Constraint, columns: &[Named], schema: &Schema) -> Result<Expr> {
    use Metric::*;
    if let Some(sql) = &constraint.predicate {
        let condition = engine.parse_condition(sql, schema)?;
        // SQL sorts NaN above all numbers, so it would pass `price > 0`.
        return Ok(if sql.to_lowercase().contains("isnan") {
            condition
        } else {
            unless_nan(floats_in(engine, &condition, schema)?, condition)?
        });
    }
    let value = columns[0].value.clone();
    if let Some(pattern) = constraint.pattern.as_deref().or(constraint.metric.built_in_pattern()) {
        return matches(columns[0].text()?, pattern);
    }
    let compared = |operator| binary_expr(value.clone(), operator, columns[1].value.clone());
    let or_null = |condition: Expr| value.clone().is_null().or(condition);
    let condition = match (constraint.metric, &constraint.values, constraint.range) {
        (ZerosCount, ..) => columns[0].number()?.eq(lit(0.0)).is_true(),
        (Histogram, ..) => {
            value.clone().eq(columns[0].literal(&constraint.value.clone().unwrap_or_default())?).is_true()
        }
        (_, Some(values), _) => {
            or_null(value.clone().in_list(values.iter().map(|value| columns[0].literal(value)).try_collect()?, false))
        }
        (_, _, Some([min, max])) => or_null(columns[0].number()?.between(lit(min), lit(max))),
        // Adding zero drops the sign of -0.
        (IsNonNegative, ..) => or_null((columns[0].number()? + lit(0.0)).gt_eq(lit(-0.0))),
        (IsPositive, ..) => or_null(columns[0].number()?.gt(lit(0.0))),
        (IsLessThan, ..) => compared(Operator::Lt),
        (IsLessThanOrEqualTo, ..) => compared(Operator::LtEq),
        (IsGreaterThan, ..) => compared(Operator::Gt),
        _ => compared(Operator::GtEq),
    };
    unless_nan(
        columns.iter().filter(|column| column.data_type.is_floating()).map(|column| column.value.clone()).collect(),
        condition,
    )
}

fn unless_nan(floats: Vec<Expr>, condition: Expr) -> Result<Expr> {
    Ok(floats.into_iter().fold(condition, |condition, float| condition.and(isnan(float).is_not_true())))
}

/// The columns and members of structs in `condition` that hold floats.
fn floats_in(engine: &Engine, condition: &Expr, schema: &Schema) -> Result<Vec<Expr>> {
    let mut floats = Vec::new();
    condition.apply(|part| {
        let is_named =
            matches!(part, Expr::Column(_)) || matches!(part, Expr::ScalarFunction(call) if call.name() == "get_field");
        floats.extend(
            (is_named && engine.compile(part.clone(), schema).is_ok_and(|part| part.data_type().is_floating()))
                .then(|| part.clone()),
        );
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(floats.into_iter().unique().collect())
}

/// As in Deequ: the first match, anywhere in the text, is not empty. A null has none.
fn matches(text: Expr, pattern: &str) -> Result<Expr> {
    let regex = regex::Regex::new(pattern).or_else(|error| invalid(format!("its `pattern` is not valid: {error}")))?;
    let search = move |arguments: &[ColumnarValue]| {
        // A clone has scratch space of its own, which threads would otherwise take turns with.
        let (regex, texts) = (regex.clone(), ColumnarValue::values_to_arrays(arguments)?);
        let found = texts[0]
            .as_string_view()
            .iter()
            .map(|text| text.and_then(|text| regex.find(text)).is_some_and(|found| !found.is_empty()));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(found.collect_vec()))))
    };
    let function = create_udf(
        &format!("matches {pattern}"),
        vec![DataType::Utf8View],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(search),
    );
    Ok(function.call(vec![text]))
}

impl Probe {
    /// Equal only for probes that give equal states of equal rows.
    pub(crate) fn identity(&self) -> String {
        let [values, filter] =
            [&self.values[..], self.filter.as_slice()].map(|all| all.iter().map(exact_text).join(", "));
        format!("{:?}({values}) where {filter}", self.kind)
    }
}

/// DataFusion prints `NOT (a AND b)` as it does `(NOT a) AND b`, so the shape of the tree goes with the text.
fn exact_text(expression: &Expr) -> String {
    let mut text = expression.to_string();
    let _ = expression.apply(|part| {
        text.extend([" ", part.variant_name()]);
        Ok(TreeNodeRecursion::Continue)
    });
    text
}
