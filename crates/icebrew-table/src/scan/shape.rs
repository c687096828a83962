//! Brings a file's column into the table's current shape, matching by field id at every depth.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;
use iceberg::spec::{Literal, NestedField, Type};

use super::field_ids::FieldIds;
use crate::types::{cast_strictly, scalar};

/// Where a column's values come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// A position among the file's columns, or among a struct's members.
    Stored(usize, Shape),
    Constant(ScalarValue),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    Value(DataType),
    Struct(Fields, Vec<Source>),
    List(FieldRef, Box<Shape>),
    Map(FieldRef, Box<[Shape; 2]>),
}

impl Source {
    /// `absent` is the value if the file lacks the column; failing that, its initial default is.
    pub(super) fn new(
        field: &NestedField,
        data_type: &DataType,
        among: &FieldIds,
        absent: Option<Literal>,
    ) -> Result<Self> {
        if let Some(position) = among.position_of(field.id) {
            return Ok(Self::Stored(position, Shape::new(field, data_type, &among.within[position])?));
        }
        let unsupported = || exec_datafusion_err!("icebrew does not support the default value of `{}`", field.name);
        Ok(Self::Constant(match absent.or(field.initial_default.clone()) {
            None => ScalarValue::try_new_null(data_type)?,
            Some(value) => {
                value.as_primitive_literal().and_then(|value| scalar(value, data_type)).ok_or_else(unsupported)?
            }
        }))
    }

    pub(super) fn values(&self, stored: impl FnOnce(usize) -> Option<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Stored(position, shape) => shape.apply(&stored(*position).ok_or_else(misfit)?),
            Self::Constant(value) => value.to_array_of_size(rows),
        }
    }
}

fn misfit() -> datafusion::error::DataFusionError {
    exec_datafusion_err!("a column of a data file does not have the table's type")
}

impl Shape {
    fn new(field: &NestedField, data_type: &DataType, ids: &FieldIds) -> Result<Self> {
        let within = |position: usize| ids.within.get(position).ok_or_else(misfit);
        Ok(match (&*field.field_type, data_type) {
            (Type::Struct(_), _) if ids.are_missing() => {
                return exec_err!("the members of `{}` have no field ids", field.name);
            }
            (Type::Struct(wanted), DataType::Struct(members)) => {
                let pairs = wanted.fields().iter().zip(members);
                let sources = pairs.map(|(field, member)| Source::new(field, member.data_type(), ids, None));
                Self::Struct(members.clone(), sources.collect::<Result<_>>()?)
            }
            (Type::List(list), DataType::List(element)) => {
                Self::List(Arc::clone(element), Self::new(&list.element_field, element.data_type(), within(0)?)?.into())
            }
            (Type::Map(map), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
                let key = Self::new(&map.key_field, pair[0].data_type(), within(0)?)?;
                Self::Map(
                    Arc::clone(entry),
                    [key, Self::new(&map.value_field, pair[1].data_type(), within(1)?)?].into(),
                )
            }
            _ => Self::Value(data_type.clone()),
        })
    }

    pub(super) fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let nulls = values.nulls().cloned();
        Ok(match (self, values.data_type()) {
            (Self::Value(wanted), stored) if wanted == stored => Arc::clone(values),
            // Every format stores an instant in UTC, whether or not it says so.
            (Self::Value(wanted @ DataType::Timestamp(_, zone)), DataType::Timestamp(unit, _)) => {
                let relabelled = values.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone()));
                cast_strictly(&make_array(relabelled.build()?), wanted)?
            }
            (Self::Value(wanted), _) => cast_strictly(values, wanted)?,
            (Self::Struct(members, sources), DataType::Struct(_)) => {
                let stored = |position| values.as_struct().columns().get(position).cloned();
                let columns =
                    sources.iter().map(|source| source.values(stored, values.len())).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(members.clone(), columns, nulls)?)
            }
            (_, DataType::LargeList(element) | DataType::FixedSizeList(element, _)) => {
                self.apply(&cast(values, &DataType::List(Arc::clone(element)))?)?
            }
            (Self::List(element, shape), DataType::List(_)) => {
                let list = values.as_list::<i32>();
                Arc::new(ListArray::try_new(
                    Arc::clone(element),
                    list.offsets().clone(),
                    shape.apply(list.values())?,
                    nulls,
                )?)
            }
            (Self::Map(entry, shapes), DataType::Map(..) | DataType::List(_))
                if let DataType::Struct(pair) = entry.data_type() =>
            {
                // Avro has a list of pairs for a map whose keys are not text.
                let (offsets, pairs) = match values.as_map_opt() {
                    Some(map) => (map.offsets(), map.entries()),
                    None => (
                        values.as_list::<i32>().offsets(),
                        values.as_list::<i32>().values().as_struct_opt().ok_or_else(misfit)?,
                    ),
                };
                let columns = shapes.iter().zip(pairs.columns()).map(|(shape, values)| shape.apply(values));
                let entries = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
                Arc::new(MapArray::try_new(Arc::clone(entry), offsets.clone(), entries, nulls, false)?)
            }
            _ => return Err(misfit()),
        })
    }
}
