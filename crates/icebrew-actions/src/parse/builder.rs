//! Cells into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanBuilder, Decimal128Builder, Float64Builder, Int32Builder, Int64Builder, ListArray,
    NullBufferBuilder, StringBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Date32Type, FieldRef, TimestampMicrosecondType};

use crate::json::Cell;

pub(super) enum ColumnBuilder {
    Text(StringBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Decimal(Decimal128Builder),
    List { element: FieldRef, lengths: Vec<usize>, nulls: NullBufferBuilder, values: Box<ColumnBuilder> },
}

impl ColumnBuilder {
    /// `data_type` is that of a [`ValueType`](crate::ValueType).
    pub(super) fn new(data_type: &DataType, rows: usize, text_bytes: usize) -> Self {
        match data_type {
            DataType::Int32 | DataType::Date32 => Self::Int(Int32Builder::with_capacity(rows)),
            DataType::Int64 | DataType::Timestamp(..) => Self::Long(Int64Builder::with_capacity(rows)),
            DataType::Float64 => Self::Double(Float64Builder::with_capacity(rows)),
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Decimal128(..) => {
                Self::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(data_type.clone()))
            }
            DataType::List(element) => Self::List {
                element: Arc::clone(element),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
                values: Box::new(Self::new(element.data_type(), 0, 0)),
            },
            _ => Self::Text(StringBuilder::with_capacity(rows, text_bytes)),
        }
    }

    /// Returns about how many bytes that took.
    #[inline(always)]
    pub(super) fn append(&mut self, cell: &Cell) -> usize {
        match (self, cell) {
            (Self::Text(builder), Cell::Text(text)) => {
                builder.append_value(text);
                return 4 + text.len();
            }
            (Self::Int(builder), Cell::Int(value)) => builder.append_value(*value),
            (Self::Long(builder), Cell::Long(value)) => builder.append_value(*value),
            (Self::Double(builder), Cell::Double(value)) => builder.append_value(*value),
            (Self::Boolean(builder), Cell::Boolean(value)) => builder.append_value(*value),
            (Self::Decimal(builder), Cell::Decimal(value)) => builder.append_value(i128::from_ne_bytes(*value)),
            (Self::List { lengths, nulls, values, .. }, Cell::List(cells)) => {
                lengths.push(cells.len());
                nulls.append_non_null();
                return 8 + values.append_all(cells);
            }
            (builder, _) => builder.append_null(),
        }
        8
    }

    #[inline(never)]
    fn append_all(&mut self, cells: &[Cell]) -> usize {
        cells.iter().map(|cell| self.append(cell)).sum()
    }

    fn append_null(&mut self) {
        match self {
            Self::Text(builder) => builder.append_null(),
            Self::Int(builder) => builder.append_null(),
            Self::Long(builder) => builder.append_null(),
            Self::Double(builder) => builder.append_null(),
            Self::Boolean(builder) => builder.append_null(),
            Self::Decimal(builder) => builder.append_null(),
            Self::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    /// Takes the values so far. The next batch will be of about the same size, so it makes room for that.
    pub(super) fn finish(&mut self, data_type: &DataType) -> ArrayRef {
        let mut text_bytes = 0;
        let values: ArrayRef = match (&mut *self, data_type) {
            (Self::Text(builder), _) => {
                text_bytes = builder.values_slice().len();
                Arc::new(builder.finish())
            }
            (Self::Int(builder), DataType::Date32) => Arc::new(builder.finish().reinterpret_cast::<Date32Type>()),
            (Self::Long(builder), DataType::Timestamp(_, zone)) => Arc::new(
                builder.finish().reinterpret_cast::<TimestampMicrosecondType>().with_timezone_opt(zone.clone()),
            ),
            (Self::Int(builder), _) => Arc::new(builder.finish()),
            (Self::Long(builder), _) => Arc::new(builder.finish()),
            (Self::Double(builder), _) => Arc::new(builder.finish()),
            (Self::Boolean(builder), _) => Arc::new(builder.finish()),
            (Self::Decimal(builder), _) => Arc::new(builder.finish()),
            (Self::List { element, lengths, nulls, values }, _) => {
                let (offsets, values) =
                    (OffsetBuffer::from_lengths(lengths.drain(..)), values.finish(element.data_type()));
                Arc::new(ListArray::new(Arc::clone(element), offsets, values, nulls.finish()))
            }
        };
        let with_room = |size: usize| (size + size / 8).min(1 << 20);
        *self = Self::new(data_type, with_room(values.len()), with_room(text_bytes));
        values
    }
}
