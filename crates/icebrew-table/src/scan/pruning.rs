//! Skips manifests and files whose value ranges rule a filter out.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::scalar::ScalarValue;
use iceberg::spec::{NestedField, PrimitiveLiteral, Schema};
use icebrew_metadata::ValueRange;

use crate::Result;

pub(super) struct Pruner<'a> {
    schema: &'a Schema,
    predicate: Option<PruningPredicate>,
}

impl<'a> Pruner<'a> {
    pub(super) fn new(
        session: &dyn Session,
        schema: &'a Schema,
        columns: &SchemaRef,
        filters: &[Expr],
    ) -> Result<Self> {
        let compile = |filter| {
            let filter = session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(columns))?)?;
            PruningPredicate::try_new(filter, Arc::clone(columns))
        };
        Ok(Self { schema, predicate: conjunction(filters.to_vec()).map(compile).transpose()? })
    }

    /// The items that may hold a row which passes the filters.
    pub(super) fn keep<T>(&self, items: Vec<T>, range: impl Fn(&T, &NestedField) -> ValueRange) -> Result<Vec<T>> {
        let Some(predicate) = self.predicate.as_ref().filter(|_| !items.is_empty()) else { return Ok(items) };
        let ranges = |name: &str| {
            let column = self.schema.as_struct().field_by_name(name)?;
            Some(items.iter().map(|item| range(item, column)).collect())
        };
        let wanted = predicate.prune(&Ranges { columns: predicate.schema(), count: items.len(), of: &ranges })?;
        Ok(items.into_iter().zip(wanted).filter_map(|(item, wanted)| wanted.then_some(item)).collect())
    }
}

struct Ranges<'a> {
    columns: &'a SchemaRef,
    count: usize,
    of: &'a dyn Fn(&str) -> Option<Vec<ValueRange>>,
}

impl Ranges<'_> {
    fn bounds(&self, column: &Column, bound: fn(ValueRange) -> Option<PrimitiveLiteral>) -> Option<ArrayRef> {
        let data_type = self.columns.field_with_name(&column.name).ok()?.data_type();
        let unknown = ScalarValue::try_new_null(data_type).ok()?;
        let value = |range| bound(range).and_then(|bound| scalar(bound, data_type)).unwrap_or_else(|| unknown.clone());
        ScalarValue::iter_to_array((self.of)(&column.name)?.into_iter().map(value)).ok()
    }

    fn counts(&self, column: &str, count: fn(ValueRange) -> Option<u64>) -> Option<ArrayRef> {
        Some(Arc::new((self.of)(column)?.into_iter().map(count).collect::<UInt64Array>()))
    }
}

impl PruningStatistics for Ranges<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |range| range.lower)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |range| range.upper)
    }

    fn num_containers(&self) -> usize {
        self.count
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.counts(&column.name, |range| range.nulls)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.counts(self.columns.fields().first()?.name(), |range| range.rows)
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

fn scalar(literal: PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
    use PrimitiveLiteral as Stored;
    Some(match (literal, data_type) {
        (Stored::Boolean(value), DataType::Boolean) => value.into(),
        (Stored::Int(value), DataType::Int32) => value.into(),
        (Stored::Int(value), DataType::Date32) => ScalarValue::Date32(Some(value)),
        (Stored::Long(value), DataType::Int64) => value.into(),
        (Stored::Long(value), DataType::Time64(_)) => ScalarValue::Time64Microsecond(Some(value)),
        (Stored::Long(value), DataType::Timestamp(TimeUnit::Microsecond, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(value), zone.clone())
        }
        (Stored::Float(value), DataType::Float32) => value.0.into(),
        (Stored::Double(value), DataType::Float64) => value.0.into(),
        (Stored::String(value), DataType::Utf8View) => ScalarValue::Utf8View(Some(value)),
        (Stored::Int128(value), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(value), *precision, *scale)
        }
        _ => return None,
    })
}
