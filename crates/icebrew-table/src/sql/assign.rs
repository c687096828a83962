//! Converts the values that a statement stores to their column's type.
//!
//! As in Spark, decimals and floats are rounded to the column's precision. Anything else that does not fit is an error.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Signature, SimpleScalarUDF, Volatility};
use datafusion::sql::sqlparser::ast::{self, UnaryOperator, Value};
use iceberg::spec::{NestedField, PrimitiveType, Type};
use icebrew_core::Zone;
use icebrew_metadata::column_position;
use itertools::Itertools;

use super::syntax::type_name;
use crate::types::{cast_strictly as cast, row_type};
use crate::{Result, TableError, cast_exactly, external, timestamp_type};

type Converted = Result<ArrayRef, Box<dyn std::error::Error>>;

/// The function that makes a value fit `column`.
pub(super) fn assigner(column: &NestedField, zone: Zone) -> Result<impl Fn(Expr) -> Expr + use<>> {
    let (column, data_type) = (column.clone(), row_type(&column.field_type, zone)?);
    let (name, returned) = (format!("assign_{}", column.id), data_type.clone());
    let assign = move |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        let converted = convert(&values[0], &column.field_type, &data_type, zone).map_err(|problem| {
            let problem = problem.to_string().replace("Cast error: ", "").replace("Invalid argument error: ", "");
            external(TableError::Statement(format!(
                "column `{}` is {}: {problem}",
                column.name,
                type_name(&column.field_type)
            )))
        })?;
        Ok(match arguments {
            [ColumnarValue::Scalar(_)] => {
                ColumnarValue::Scalar(datafusion::scalar::ScalarValue::try_from_array(&converted, 0)?)
            }
            _ => ColumnarValue::Array(converted),
        })
    };
    let signature = Signature::any(1, Volatility::Immutable);
    let function = ScalarUDF::from(SimpleScalarUDF::new_with_signature(name, signature, returned, Arc::new(assign)));
    Ok(move |value| function.call(vec![value]))
}

/// Keeps a number that is written for a decimal column from passing through a float.
pub(super) fn keep_digits(value: &mut ast::Expr, column: &NestedField) {
    let (sign, number) = match &*value {
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        other => ("", other),
    };
    if let (ast::Expr::Value(number), Type::Primitive(PrimitiveType::Decimal { .. })) = (number, &*column.field_type)
        && let Value::Number(digits, _) = &number.value
        && !digits.contains(['e', 'E'])
    {
        *value = ast::Expr::value(Value::SingleQuotedString(format!("{sign}{digits}")));
    }
}

fn convert(values: &ArrayRef, stored: &Type, to: &DataType, zone: Zone) -> Converted {
    use DataType::*;
    let from = values.data_type();
    Ok(match (from, stored, to) {
        _ if from == to => Arc::clone(values),
        _ if values.logical_null_count() == values.len() => new_null_array(to, values.len()),
        (Dictionary(_, plain), ..) => convert(&cast(values, plain)?, stored, to, zone)?,
        (Struct(given), Type::Struct(members), Struct(fields)) => {
            let values = values.as_struct();
            let named = given.iter().map(|field| column_position(members.fields(), field.name())).collect_vec();
            let is_in_order = named.iter().all(Result::is_err) && given.len() == fields.len();
            let places: Vec<_> =
                if is_in_order { (0..fields.len()).collect() } else { named.into_iter().try_collect()? };
            let member = |(at, field): (usize, &arrow::datatypes::FieldRef)| match places
                .iter()
                .position(|&place| place == at)
            {
                Some(given) => convert(values.column(given), &members.fields()[at].field_type, field.data_type(), zone),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().enumerate().map(member).try_collect()?,
                values.nulls().cloned(),
            )?)
        }
        (List(given) | LargeList(given) | FixedSizeList(given, _), Type::List(list), List(element)) => {
            let (_, offsets, elements, nulls) =
                cast(values, &List(Arc::clone(given)))?.as_list::<i32>().clone().into_parts();
            let elements = convert(&elements, &list.element_field.field_type, element.data_type(), zone)?;
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, elements, nulls)?)
        }
        (Map(..), Type::Map(map), Map(entries, sorted)) if let Struct(pair) = entries.data_type() => {
            let values = values.as_map();
            let keys = convert(values.keys(), &map.key_field.field_type, pair[0].data_type(), zone)?;
            let mapped = convert(values.values(), &map.value_field.field_type, pair[1].data_type(), zone)?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, mapped], None)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entries),
                values.offsets().clone(),
                pairs,
                values.nulls().cloned(),
                *sorted,
            )?)
        }
        (_, Type::Primitive(PrimitiveType::Uuid), _) if from.is_string() => {
            let texts = cast(values, &Utf8)?;
            let ids: Vec<_> = texts
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(uuid::Uuid::parse_str).transpose())
                .try_collect()?;
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids.into_iter(), 16)?)
        }
        (Timestamp(_, Some(_)), _, Timestamp(_, None) | Date32) => cast(&wall_clock(values, zone)?, to)?,
        (Date32 | Date64, _, Timestamp(unit, _)) => cast(&cast(values, &Timestamp(*unit, None))?, to)?,
        (Utf8 | LargeUtf8 | Utf8View, _, LargeBinary | FixedSizeBinary(_)) => cast(&cast(values, &LargeBinary)?, to)?,
        _ if to.is_integer() && from.is_numeric() => cast_exactly("", values, to)
            .map_err(|_| "a value has a fraction or is out of its range; round or cast it")?,
        _ if is_convertible(from, to) => cast(values, to)?,
        _ => return Err(format!("it cannot take a value of type {from}; cast that first").into()),
    })
}

fn is_convertible(from: &DataType, to: &DataType) -> bool {
    let are_both = |kind: fn(&DataType) -> bool| kind(from) && kind(to);
    are_both(DataType::is_numeric)
        || are_both(|kind| matches!(kind, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64))
        || are_both(|kind| matches!(kind, DataType::Time32(_) | DataType::Time64(_)))
        || are_both(DataType::is_binary)
        || (from.is_string() || to.is_string()) && are_both(|kind| !kind.is_nested())
}

/// Instants as a clock in `zone` shows them.
fn wall_clock(instants: &ArrayRef, zone: Zone) -> Converted {
    let (instants, zone) = (cast(instants, &timestamp_type(zone))?, zone.name().parse::<Tz>()?);
    let shown = |instant| {
        Some(
            as_datetime_with_timezone::<TimestampMicrosecondType>(instant, zone)?
                .naive_local()
                .and_utc()
                .timestamp_micros(),
        )
    };
    let times = instants
        .as_primitive::<TimestampMicrosecondType>()
        .try_unary::<_, TimestampMicrosecondType, _>(|instant| shown(instant).ok_or("a time is out of range"))?;
    Ok(Arc::new(times.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))))
}
