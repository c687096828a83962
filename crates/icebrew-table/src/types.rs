//! The one boundary between Arrow's many types and those that Iceberg stores.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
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

/// Converts a column, and fails where a value would change.
pub fn cast_exactly(column: &str, values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if values.data_type() == data_type {
        return Ok(Arc::clone(values));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let inexact = || TableError::Inexact { column: column.to_owned(), data_type: data_type.clone() };
    let converted = cast_with_options(values, data_type, &strict).map_err(|_| inexact())?;
    if may_round(values.data_type(), data_type)
        && &cast_with_options(&converted, values.data_type(), &strict)? != values
    {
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
    let stored = iceberg::arrow::schema_to_arrow_schema(schema)?;
    let plain = Schema::new(stored.fields().iter().map(without_ids).collect::<Vec<_>>());
    Ok(retyped(&plain, &timestamp_type(Zone::UTC), &timestamp_type(zone)))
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
