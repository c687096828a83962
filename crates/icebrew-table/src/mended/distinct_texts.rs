//! For `count(DISTINCT text)` in groups, DataFusion sorts each batch by group and keeps a hash table for each group.
//! Here all groups share one table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan, Signature,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use hashbrown::HashTable;

#[derive(Debug)]
pub(super) struct ShareDistinctTexts;

impl OptimizerRule for ShareDistinctTexts {
    fn name(&self) -> &str {
        "share_distinct_texts"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(node) = &plan else { return Ok(Transformed::no(plan)) };
        let columns = Arc::clone(node.input.schema());
        let replace = |expression| match expression {
            Expr::AggregateFunction(mut call)
                if call.params.distinct
                    && call.func.inner().is::<Count>()
                    && matches!(&call.params.args[..], [only] if only.get_type(&columns)? == DataType::Utf8View) =>
            {
                call.func = Arc::new(CountTexts(Count::new()).into());
                Ok(Transformed::yes(Expr::AggregateFunction(call)))
            }
            other => Ok(Transformed::no(other)),
        };
        plan.map_expressions(|expression| expression.transform_down(&replace))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountTexts(Count);

impl AggregateUDFImpl for CountTexts {
    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::<DistinctTexts>::default())
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }
}

/// Each pair of a group and a text, once.
#[derive(Default)]
struct DistinctTexts {
    pairs: HashTable<Pair>,
    texts: String,
    counts: Vec<i64>,
    hasher: ahash::RandomState,
}

struct Pair {
    hash: u64,
    group: usize,
    /// Within `texts`.
    text: std::ops::Range<usize>,
}

impl DistinctTexts {
    #[inline]
    fn add(&mut self, group: usize, text: &str) {
        let hash = self.hasher.hash_one((group, text.as_bytes()));
        let is_same = |pair: &Pair| pair.hash == hash && pair.group == group && self.texts[pair.text.clone()] == *text;
        if self.pairs.find(hash, is_same).is_none() {
            let pair = Pair { hash, group, text: self.texts.len()..self.texts.len() + text.len() };
            self.pairs.insert_unique(hash, pair, |pair| pair.hash);
            self.texts.push_str(text);
            self.counts[group] += 1;
        }
    }

    /// Takes out the groups that `emit_to` names. The others are numbered from 0 again.
    fn take(&mut self, emit_to: EmitTo) -> Self {
        let mut taken = std::mem::take(self);
        if let EmitTo::First(groups) = emit_to {
            self.counts = vec![0; taken.counts.len() - groups];
            taken.counts.truncate(groups);
            for pair in taken.pairs.extract_if(|pair| pair.group >= groups) {
                self.add(pair.group - groups, &taken.texts[pair.text]);
            }
        }
        taken
    }
}

impl GroupsAccumulator for DistinctTexts {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.counts.resize(group_count, 0);
        let (texts, mut last) = (values[0].as_string_view(), None);
        for (row, (&group, &view)) in groups.iter().zip(texts.views()).enumerate() {
            // Events are sorted by visitor, so most rows repeat the one before. Equal views show equal texts.
            if last != Some((group, view))
                && texts.is_valid(row)
                && filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
            {
                last = Some((group, view));
                self.add(group, texts.value(row));
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.counts.resize(group_count, 0);
        let lists = states[0].as_list::<i32>();
        let texts = lists.values().as_string_view();
        self.pairs.reserve(texts.len(), |pair| pair.hash);
        for (&group, &[start, end]) in groups.iter().zip(lists.value_offsets().array_windows()) {
            (start..end).for_each(|at| self.add(group, texts.value(at as usize)));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(self.take(emit_to).counts)))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let taken = self.take(emit_to);
        let mut pairs = Vec::from_iter(taken.pairs);
        pairs.sort_unstable_by_key(|pair| pair.group);
        let mut texts = StringViewBuilder::with_capacity(pairs.len());
        pairs.into_iter().for_each(|pair| texts.append_value(&taken.texts[pair.text]));
        let offsets = OffsetBuffer::from_lengths(taken.counts.into_iter().map(|count| count as usize));
        let element = Field::new_list_field(DataType::Utf8View, true).into();
        Ok(vec![Arc::new(ListArray::try_new(element, offsets, Arc::new(texts.finish()), None)?)])
    }

    fn size(&self) -> usize {
        self.pairs.allocation_size() + self.texts.capacity() + self.counts.capacity() * size_of::<i64>()
    }
}
