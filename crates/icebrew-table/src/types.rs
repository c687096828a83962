//! The one boundary between Arrow's many types and those that Iceberg stores.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use datafusion::scalar::ScalarValue;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveLiteral, StructType, Transform, Type};
use icebrew_core::Zone;

use crate::{Result, TableError};

pub(crate) fn zone_name(zone: Zone) -> &'static str {
    if zone == Zone::UTC { iceberg::arrow::UTC_TIME_ZONE } else { zone.name() }
}

/// An instant in microseconds, which SQL shows and cuts into days in `zone`.
pub fn timestamp_type(zone: Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone_name(zone).into()))
}

/// The type under which a table stores values of `data_type`.
pub fn storable_type(column: &str, data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    let optional = |field: &FieldRef, name: &str| {
        storable_type(column, field.data_type()).map(|data_type| Field::new(name, data_type, true))
    };
    Ok(match data_type {
        Boolean | Int32 | Int64 | Float32 | Float64 | Date32 | FixedSizeBinary(_) => data_type.clone(),
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) if *scale >= 0 => {
            Decimal128(*precision, *scale)
        }
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, None) => Timestamp(TimeUnit::Microsecond, None),
        Timestamp(_, Some(_)) => timestamp_type(Zone::UTC),
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView => LargeBinary,
        Dictionary(_, values) => storable_type(column, values)?,
        List(element) | LargeList(element) | FixedSizeList(element, _) => List(optional(element, "element")?.into()),
        Struct(members) if !members.is_empty() => {
            Struct(members.iter().map(|member| optional(member, member.name())).collect::<Result<_>>()?)
        }
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            let pair = vec![optional(&pair[0], "key")?.with_nullable(false), optional(&pair[1], "value")?];
            Map(Field::new_struct(iceberg::arrow::DEFAULT_MAP_FIELD_NAME, pair, false).into(), false)
        }
        _ => return Err(TableError::UnstorableType { column: column.to_owned(), data_type: data_type.clone() }),
    })
}

/// An Iceberg schema for these columns, all of them optional.
pub fn iceberg_schema(columns: &Schema) -> Result<iceberg::spec::Schema> {
    let field = |field: &FieldRef| Ok(Field::new(field.name(), storable_type(field.name(), field.data_type())?, true));
    let fields: Vec<_> = columns.fields().iter().map(field).collect::<Result<_>>()?;
    Ok(iceberg::arrow::arrow_schema_to_schema_auto_assign_ids(&Schema::new(fields))?)
}

/// Converts a column, and fails where Arrow would give null. It may round.
pub fn cast_strictly(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, data_type, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Converts a column, and fails where a value would change.
pub fn cast_exactly(column: &str, values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if values.data_type() == data_type {
        return Ok(Arc::clone(values));
    }
    let inexact = || TableError::Inexact { column: column.to_owned(), data_type: data_type.clone() };
    let converted = cast_strictly(values, data_type).map_err(|_| inexact())?;
    if may_round(values.data_type(), data_type) && &cast_strictly(&converted, values.data_type())? != values {
        return Err(inexact());
    }
    Ok(converted)
}

fn may_round(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to)) | (Map(from, _), Map(to, _)) => {
            may_round(from.data_type(), to.data_type())
        }
        (Struct(from), Struct(to)) => from.iter().zip(to).any(|(from, to)| may_round(from.data_type(), to.data_type())),
        (Timestamp(from, _), Timestamp(to, _)) => from > to,
        _ => from != to && (from.is_numeric() && to.is_numeric() || from.is_temporal() && to.is_temporal()),
    }
}

/// A table's columns as rows in memory have them: without field ids, and with instants in `zone`.
pub(crate) fn row_schema(schema: &iceberg::spec::Schema, zone: Zone) -> Result<SchemaRef> {
    let field =
        |field: &NestedFieldRef| Ok(Field::new(&field.name, row_type(&field.field_type, zone)?, !field.required));
    Ok(Arc::new(Schema::new(schema.as_struct().fields().iter().map(field).collect::<Result<Vec<_>>>()?)))
}

pub(crate) fn row_type(stored: &Type, zone: Zone) -> Result<DataType> {
    Ok(match iceberg::arrow::type_to_arrow_type(stored)? {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(unit, Some(zone_name(zone).into())),
        other => without_ids(&Arc::new(Field::new("", other, true))).data_type().clone(),
    })
}

/// The fields that lead through structs to the field `id`, each with its position.
pub(crate) fn path_to(fields: &StructType, id: i32) -> Option<Vec<(usize, &NestedField)>> {
    fields.fields().iter().enumerate().find_map(|(position, field)| {
        let rest = match &*field.field_type {
            _ if field.id == id => Vec::new(),
            Type::Struct(members) => path_to(members, id)?,
            _ => return None,
        };
        Some([vec![(position, &**field)], rest].concat())
    })
}

/// A struct's member, which is null wherever the struct is.
pub(crate) fn member_at(values: &ArrayRef, position: usize) -> Result<ArrayRef> {
    Ok(arrow::compute::nullif(values.as_struct().column(position), &arrow::compute::is_null(values)?)?)
}

pub(crate) fn transformed(values: &ArrayRef, transform: Transform) -> Result<ArrayRef> {
    // The `iceberg` crate truncates only the smaller of the binary types.
    let values = match values.data_type() {
        DataType::LargeBinary => arrow::compute::cast(values, &DataType::Binary)?,
        _ => Arc::clone(values),
    };
    Ok(iceberg::transform::create_transform_function(&transform)?.transform(values)?)
}

/// A value from metadata, in the type that rows have it in.
pub(crate) fn scalar(literal: PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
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
        (Stored::Long(value), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            ScalarValue::TimestampNanosecond(Some(value), zone.clone())
        }
        (Stored::Float(value), DataType::Float32) => value.0.into(),
        (Stored::Double(value), DataType::Float64) => value.0.into(),
        (Stored::String(value), DataType::Utf8) => value.into(),
        (Stored::String(value), DataType::Utf8View) => ScalarValue::Utf8View(Some(value)),
        (Stored::Binary(value), DataType::LargeBinary) => ScalarValue::LargeBinary(Some(value)),
        (Stored::Binary(value), DataType::FixedSizeBinary(size)) if value.len() == *size as usize => {
            ScalarValue::FixedSizeBinary(*size, Some(value))
        }
        (Stored::UInt128(value), DataType::FixedSizeBinary(16)) => {
            ScalarValue::FixedSizeBinary(16, Some(value.to_be_bytes().into()))
        }
        (Stored::Int128(value), DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(value), *precision, *scale)
        }
        _ => return None,
    })
}

/// The `iceberg` crate's own function for this fails on lists.
fn without_ids(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(element) => DataType::List(without_ids(element)),
        DataType::Map(entries, sorted) => DataType::Map(without_ids(entries), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(without_ids).collect()),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), data_type, field.is_nullable()))
}

pub(crate) fn retyped(schema: &Schema, from: &DataType, to: &DataType) -> SchemaRef {
    let retype = |field: &FieldRef| match field.data_type() == from {
        true => Arc::new(Field::clone(field).with_data_type(to.clone())),
        false => Arc::clone(field),
    };
    Arc::new(Schema::new(schema.fields().iter().map(retype).collect::<Vec<_>>()))
}
