//! Columns computed from other attributes, a batch at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use icebrew_core::{Zone, describe};
use icebrew_table::{Engine, RowExpression, cast_exactly, check_repeatable, storable_type, timestamp_type};

use crate::{AttributeParser, OnError, Result, UserError, ValueType};

pub(super) struct Computation {
    pub(super) data_type: DataType,
    step: Step,
}

enum Step {
    Leaf(usize),
    Computed {
        column: String,
        function: Function,
        inputs: Vec<Computation>,
        schema: SchemaRef,
        required: bool,
        on_error: OnError,
    },
}

pub(super) enum Function {
    Sql(RowExpression),
    Code(Arc<dyn AttributeParser>),
}

/// What went wrong in a batch.
#[derive(Default)]
pub(super) struct Faults {
    /// The first reason to reject each row that has one.
    pub(super) rejected: BTreeMap<usize, String>,
    pub(super) nulled: u64,
}

impl Faults {
    pub(super) fn reject(&mut self, row: usize, reason: impl FnOnce() -> String) {
        self.rejected.entry(row).or_insert_with(reason);
    }
}

fn input_schema(inputs: &[(String, Computation)]) -> Schema {
    Schema::new(inputs.iter().map(|(name, input)| Field::new(name, input.data_type.clone(), true)).collect::<Vec<_>>())
}

impl Function {
    pub(super) fn sql(engine: &Engine, sql: &str, inputs: &[(String, Computation)]) -> Result<Self> {
        let schema = input_schema(inputs);
        let expression = engine.parse_expression(sql, &schema)?;
        check_repeatable(&expression)?;
        Ok(Self::Sql(engine.compile(expression, &schema)?))
    }

    fn call(&self, inputs: &RecordBatch) -> Result<ArrayRef, UserError> {
        match self {
            Self::Sql(expression) => Ok(expression.evaluate(inputs)?),
            Self::Code(parser) => parser.parse(inputs.columns()),
        }
    }
}

impl Computation {
    pub(super) fn leaf(number: usize, data_type: DataType) -> Self {
        Self { data_type, step: Step::Leaf(number) }
    }

    pub(super) fn computed(
        column: &str,
        function: Function,
        inputs: Vec<(String, Self)>,
        declared: Option<&ValueType>,
        required: bool,
        on_error: OnError,
        zone: Zone,
    ) -> Result<Self> {
        let data_type = match (declared, &function) {
            (Some(declared), _) => declared.data_type(zone),
            (None, Function::Sql(expression)) => storable_type(column, expression.data_type())?,
            (None, Function::Code(parser)) => storable_type(column, &parser.data_type())?,
        };
        let data_type = if let DataType::Timestamp(..) = data_type { timestamp_type(zone) } else { data_type };
        let schema = Arc::new(input_schema(&inputs));
        let inputs = inputs.into_iter().map(|(_, input)| input).collect();
        Ok(Self {
            data_type,
            step: Step::Computed { column: column.to_owned(), function, inputs, schema, required, on_error },
        })
    }

    pub(super) fn evaluate(&self, leaves: &[ArrayRef], rows: usize, faults: &mut Faults) -> Result<ArrayRef> {
        let (column, function, inputs, schema, required, on_error) = match &self.step {
            Step::Leaf(number) => return Ok(Arc::clone(&leaves[*number])),
            Step::Computed { column, function, inputs, schema, required, on_error } => {
                (column, function, inputs, schema, *required, *on_error)
            }
        };
        let inputs = inputs.iter().map(|input| input.evaluate(leaves, rows, faults)).collect::<Result<_>>()?;
        let inputs = RecordBatch::try_new_with_options(
            Arc::clone(schema),
            inputs,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let call = |inputs: &RecordBatch| {
            let values = function.call(inputs)?;
            Ok(match values.data_type() {
                // As everywhere, a time's digits past the microsecond are dropped.
                DataType::Timestamp(..) if matches!(self.data_type, DataType::Timestamp(..)) => {
                    icebrew_table::cast_strictly(&values, &self.data_type)?
                }
                _ => cast_exactly(column, &values, &self.data_type)?,
            })
        };
        let values = apart_from_errors(&inputs, &self.data_type, &call, &mut |row, problem| match on_error {
            OnError::Reject => faults.reject(row, || format!("{column}: {problem}")),
            OnError::Null => faults.nulled += 1,
        })?;
        if required && values.null_count() > 0 {
            for row in (0..rows).filter(|&row| values.is_null(row)) {
                faults.reject(row, || format!("{column} is null, and is required"));
            }
        }
        Ok(values)
    }
}

/// Applies `function`, halving the rows on an error until single rows are found at fault. Those give null.
pub(super) fn apart_from_errors(
    rows: &RecordBatch,
    data_type: &DataType,
    function: &dyn Fn(&RecordBatch) -> Result<ArrayRef, UserError>,
    at_fault: &mut dyn FnMut(usize, String),
) -> Result<ArrayRef> {
    let (mut pieces, mut untried) = (Vec::new(), vec![(0, rows.num_rows())]);
    while let Some((start, count)) = untried.pop() {
        match function(&rows.slice(start, count)) {
            Ok(values) if values.len() == count => pieces.push(values),
            Ok(values) => return crate::invalid(format!("code gave {} values for {count} rows", values.len())),
            Err(_) if count > 1 => untried.extend([(start + count / 2, count - count / 2), (start, count / 2)]),
            Err(error) => {
                at_fault(start, describe(error.as_ref()));
                pieces.push(new_null_array(data_type, count));
            }
        }
    }
    Ok(arrow::compute::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
