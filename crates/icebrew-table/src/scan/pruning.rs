//! Judges a query's filters by the value ranges of manifests, files or row groups.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::datatypes::{Int32Type, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::scalar::ScalarValue;
use iceberg::spec::{NestedField, PrimitiveLiteral, Schema, Transform};
use icebrew_metadata::{Filter, ValueRange};
use itertools::Itertools;

use crate::Result;
use crate::types::{scalar, transformed};

#[derive(Debug)]
pub(super) struct Pruner {
    schema: Arc<Schema>,
    predicate: PruningPredicate,
}

impl Pruner {
    /// `None` without filters.
    pub(super) fn new(
        session: &dyn Session,
        schema: &Arc<Schema>,
        columns: &SchemaRef,
        filters: &[Expr],
    ) -> Result<Option<Self>> {
        let Some(filter) = conjunction(filters.to_vec()) else { return Ok(None) };
        let filter = datafusion::logical_expr::expr_rewriter::unnormalize_col(filter);
        let filter = session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(columns))?)?;
        Ok(Some(Self {
            schema: Arc::clone(schema),
            predicate: PruningPredicate::try_new(filter, Arc::clone(columns))?,
        }))
    }
}

impl Filter for Pruner {
    fn may_match(&self, count: usize, range: &dyn Fn(usize, &NestedField) -> ValueRange) -> Vec<bool> {
        let ranges = Ranges { pruner: self, count, range, known: RefCell::default() };
        // A bound may not fit a cast in the filter. Reading the rows is always right.
        let judged = (count > 0).then(|| self.predicate.prune(&ranges).ok());
        judged.flatten().unwrap_or_else(|| vec![true; count])
    }
}

struct Ranges<'a> {
    pruner: &'a Pruner,
    count: usize,
    range: &'a dyn Fn(usize, &NestedField) -> ValueRange,
    known: RefCell<HashMap<i32, Rc<[ValueRange]>>>,
}

impl Ranges<'_> {
    fn of(&self, name: &str) -> Option<Rc<[ValueRange]>> {
        let column = self.pruner.schema.as_struct().field_by_name(name)?;
        let compute = || (0..self.count).map(|position| (self.range)(position, column)).collect();
        Some(Rc::clone(self.known.borrow_mut().entry(column.id).or_insert_with(compute)))
    }

    fn bounds(&self, column: &Column, bound: fn(&ValueRange) -> &Option<PrimitiveLiteral>) -> Option<ArrayRef> {
        let data_type = self.pruner.predicate.schema().field_with_name(&column.name).ok()?.data_type();
        let ranges = self.of(&column.name).filter(|ranges| ranges.iter().any(|range| bound(range).is_some()))?;
        let unknown = ScalarValue::try_new_null(data_type).ok()?;
        let value =
            |range| bound(range).clone().and_then(|bound| scalar(bound, data_type)).unwrap_or_else(|| unknown.clone());
        ScalarValue::iter_to_array(ranges.iter().map(value)).ok()
    }

    fn counts(&self, column: &str, count: fn(&ValueRange) -> Option<u64>) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.iter().map(count).collect::<UInt64Array>()))
    }
}

impl PruningStatistics for Ranges<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |range| &range.lower)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |range| &range.upper)
    }

    fn num_containers(&self) -> usize {
        self.count
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.counts(&column.name, |range| range.nulls)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let known = self.known.borrow().values().next().cloned();
        let ranges = known.or_else(|| self.of(&self.pruner.schema.as_struct().fields().first()?.name))?;
        Some(Arc::new(ranges.iter().map(|range| range.rows).collect::<UInt64Array>()))
    }

    /// False where none of `values` can be: they fall in other buckets, or outside the bounds.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let (ranges, field) = (self.of(&column.name)?, self.pruner.schema.as_struct().field_by_name(&column.name)?);
        let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
        let stored = iceberg::arrow::type_to_arrow_type(&field.field_type).ok()?;
        let values = crate::cast_exactly(&column.name, &values, &stored).ok()?;
        let mut buckets = HashMap::new();
        for count in ranges.iter().filter_map(|range| Some(range.buckets.as_ref()?.0)).unique() {
            let numbers = transformed(&values, Transform::Bucket(count)).ok()?;
            buckets.insert(count, numbers.as_primitive::<Int32Type>().iter().flatten().collect_vec());
        }
        // The predicate itself judges a list only if it is short.
        let literals = icebrew_metadata::literals(&values, field.field_type.as_primitive_type()?).ok()?;
        let mut literals = literals.into_iter().flatten().collect_vec();
        literals.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        let is_absent = |range: &ValueRange| {
            let first = literals.partition_point(|value| range.lower.as_ref().is_some_and(|lower| value < lower));
            let is_above = |value| range.upper.as_ref().is_some_and(|upper| value > upper);
            !stored.is_floating() && literals.get(first).is_none_or(is_above)
                || range
                    .buckets
                    .as_ref()
                    .is_some_and(|(count, held)| !buckets[count].iter().any(|number| held.contains(number)))
        };
        Some(ranges.iter().map(|range| is_absent(range).then_some(false)).collect())
    }
}
