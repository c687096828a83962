//! The binary format of PostgreSQL's `COPY`, into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder, ListArray, NullBufferBuilder, RecordBatch,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use icebrew_core::{Day, MICROS_PER_DAY, Zone};
use icebrew_hooks::{SqlColumn, SqlType};

/// The signature, the flags and the length of an extension, which no version has.
const HEADER_BYTES: usize = 19;
const BATCH_BYTES: usize = 1 << 20;
/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
/// For a `numeric` that declares none.
const OPEN_DECIMAL: (u8, i8) = (38, 9);

type Problem = String;

fn data_type(sql_type: SqlType) -> Option<DataType> {
    Some(match sql_type {
        SqlType::Boolean => DataType::Boolean,
        SqlType::SmallInt | SqlType::Integer => DataType::Int32,
        SqlType::BigInt => DataType::Int64,
        SqlType::Real => DataType::Float32,
        SqlType::Double => DataType::Float64,
        SqlType::Numeric(Some((precision @ ..=38, scale @ 0..))) if scale as u16 <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        SqlType::Numeric(None) => DataType::Decimal128(OPEN_DECIMAL.0, OPEN_DECIMAL.1),
        SqlType::Text | SqlType::Uuid => DataType::Utf8,
        SqlType::Bytes => DataType::Binary,
        SqlType::Date => DataType::Date32,
        SqlType::Time => DataType::Time64(TimeUnit::Microsecond),
        SqlType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        SqlType::TimestampTz => icebrew_table::timestamp_type(Zone::UTC),
        SqlType::Numeric(Some(_)) | SqlType::Other => return None,
    })
}

/// A type that Iceberg lacks is asked for as text.
pub(super) fn cast_for(column: &SqlColumn) -> &'static str {
    match (data_type(column.sql_type), column.is_array) {
        (Some(_), _) => "",
        (None, false) => "::text",
        (None, true) => "::text[]",
    }
}

enum Values {
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Real(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, (u8, i8)),
    Bytes(BinaryBuilder),
}

struct Column {
    name: String,
    sql_type: SqlType,
    /// Of a value, or of an array's element.
    data_type: DataType,
    values: Values,
    arrays: Option<(Vec<usize>, NullBufferBuilder)>,
}

pub(super) struct Decoder {
    columns: Vec<Column>,
    has_begun: bool,
    bytes: usize,
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Problem> {
    let (first, after) = rest.split_first_chunk().ok_or("it is cut off")?;
    *rest = after;
    Ok(*first)
}

/// `None` for null.
fn take_value<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Problem> {
    let Ok(length) = usize::try_from(i32::from_be_bytes(take(rest)?)) else { return Ok(None) };
    Ok(Some(rest.split_off(..length).ok_or("it is cut off")?))
}

impl Decoder {
    pub(super) fn new(columns: &[SqlColumn]) -> Self {
        Self { columns: columns.iter().map(Column::new).collect(), has_begun: false, bytes: 0 }
    }

    pub(super) fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(Column::field).collect::<Vec<_>>()))
    }

    /// `piece` holds whole rows.
    pub(super) fn push(&mut self, mut piece: &[u8]) -> Result<(), Problem> {
        if !std::mem::replace(&mut self.has_begun, true) {
            take::<HEADER_BYTES>(&mut piece)?;
        }
        self.bytes += piece.len();
        // A count of -1 marks the end.
        while !piece.is_empty() && i16::from_be_bytes(take(&mut piece)?) >= 0 {
            for column in &mut self.columns {
                let pushed = take_value(&mut piece).and_then(|value| column.push(value));
                pushed.map_err(|problem| format!("a value of `{}` cannot be copied: {problem}", column.name))?;
            }
        }
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    pub(super) fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        self.bytes = 0;
        RecordBatch::try_new(self.schema(), self.columns.iter_mut().map(Column::finish).collect::<Result<_, _>>()?)
    }
}

impl Column {
    fn new(column: &SqlColumn) -> Self {
        let data_type = data_type(column.sql_type).unwrap_or(DataType::Utf8);
        let values = match data_type {
            DataType::Boolean => Values::Boolean(Default::default()),
            DataType::Int32 | DataType::Date32 => Values::Int(Default::default()),
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => Values::Long(Default::default()),
            DataType::Float32 => Values::Real(Default::default()),
            DataType::Float64 => Values::Double(Default::default()),
            DataType::Decimal128(precision, scale) => {
                Values::Decimal(Decimal128Builder::new().with_data_type(data_type.clone()), (precision, scale))
            }
            _ => Values::Bytes(Default::default()),
        };
        let arrays = column.is_array.then(|| (Vec::new(), NullBufferBuilder::new(0)));
        Self { name: column.name.clone(), sql_type: column.sql_type, data_type, values, arrays }
    }

    fn element(&self) -> Field {
        Field::new("element", self.data_type.clone(), true)
    }

    fn field(&self) -> Field {
        match self.arrays {
            Some(_) => Field::new_list(&self.name, self.element(), true),
            None => self.element().with_name(&self.name),
        }
    }

    fn push(&mut self, value: Option<&[u8]>) -> Result<(), Problem> {
        let Some((lengths, nulls)) = &mut self.arrays else { return self.values.push(self.sql_type, value) };
        nulls.append(value.is_some());
        lengths.push(0);
        let Some(mut rest) = value else { return Ok(()) };
        // After the dimensions come a flag and the element's type, then each dimension's length and first index.
        match (i32::from_be_bytes(take(&mut rest)?), take::<8>(&mut rest)?) {
            (0, _) => return Ok(()),
            (1, _) => take::<8>(&mut rest)?,
            _ => return Err("the array has several dimensions; cast it to text in a `query`".into()),
        };
        while let Some(length) = lengths.last_mut().filter(|_| !rest.is_empty()) {
            *length += 1;
            self.values.push(self.sql_type, take_value(&mut rest)?)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let builder: &mut dyn ArrayBuilder = match &mut self.values {
            Values::Boolean(builder) => builder,
            Values::Int(builder) => builder,
            Values::Long(builder) => builder,
            Values::Real(builder) => builder,
            Values::Double(builder) => builder,
            Values::Decimal(builder, _) => builder,
            Values::Bytes(builder) => builder,
        };
        let (values, element) = (icebrew_table::cast_strictly(&builder.finish(), &self.data_type)?, self.element());
        let Some((lengths, nulls)) = &mut self.arrays else { return Ok(values) };
        Ok(Arc::new(ListArray::try_new(
            element.into(),
            OffsetBuffer::from_lengths(lengths.drain(..)),
            values,
            nulls.finish(),
        )?))
    }
}

impl Values {
    /// A date or time of `infinity`, which Iceberg lacks, becomes the last or first that it has.
    #[inline]
    fn push(&mut self, sql_type: SqlType, value: Option<&[u8]>) -> Result<(), Problem> {
        let Some(mut value) = value else {
            self.push_null();
            return Ok(());
        };
        let rest = &mut value;
        match (self, sql_type) {
            (Self::Boolean(values), _) => values.append_value(take(rest)? != [0]),
            (Self::Int(values), SqlType::SmallInt) => values.append_value(i16::from_be_bytes(take(rest)?).into()),
            (Self::Int(values), SqlType::Date) => values.append_value(match i32::from_be_bytes(take(rest)?) {
                i32::MIN => Day::MIN.epoch_days(),
                i32::MAX => Day::MAX.epoch_days(),
                days => days + EPOCH_DAYS,
            }),
            (Self::Int(values), _) => values.append_value(i32::from_be_bytes(take(rest)?)),
            (Self::Long(values), SqlType::Timestamp | SqlType::TimestampTz) => {
                let start_of = |days: i32| i64::from(days) * MICROS_PER_DAY;
                values.append_value(match i64::from_be_bytes(take(rest)?) {
                    i64::MIN => start_of(Day::MIN.epoch_days()),
                    i64::MAX => start_of(Day::MAX.epoch_days()),
                    micros => micros.checked_add(start_of(EPOCH_DAYS)).ok_or("it lies too far ahead")?,
                });
            }
            (Self::Long(values), _) => values.append_value(i64::from_be_bytes(take(rest)?)),
            (Self::Real(values), _) => values.append_value(f32::from_be_bytes(take(rest)?)),
            (Self::Double(values), _) => values.append_value(f64::from_be_bytes(take(rest)?)),
            (Self::Decimal(values, size), _) => values.append_value(decimal(value, *size)?),
            (Self::Bytes(values), SqlType::Uuid) => {
                values.append_value(uuid::Uuid::from_bytes(take(rest)?).hyphenated().encode_lower(&mut [0; 36]));
            }
            (Self::Bytes(values), _) => values.append_value(value),
        }
        Ok(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Boolean(values) => values.append_null(),
            Self::Int(values) => values.append_null(),
            Self::Long(values) => values.append_null(),
            Self::Real(values) => values.append_null(),
            Self::Double(values) => values.append_null(),
            Self::Decimal(values, _) => values.append_null(),
            Self::Bytes(values) => values.append_null(),
        }
    }
}

/// A `numeric` is digits in base 10,000, after their count, the power of the first, the sign and a scale to show.
fn decimal(mut value: &[u8], (precision, scale): (u8, i8)) -> Result<i128, Problem> {
    const POWERS: [i128; 39] = {
        let (mut powers, mut at) = ([1; 39], 1);
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    let unfit = || format!("it does not fit decimal({precision},{scale}); cast the column in a `query`");
    let [_, _, high, low, sign, _, _, _] = take(&mut value)?;
    let (mut sum, mut power) = (0i128, 4 * i32::from(i16::from_be_bytes([high, low])) + i32::from(scale));
    for &digit in value.as_chunks().0 {
        let digit = i16::from_be_bytes(digit);
        let part = match POWERS.get(power.unsigned_abs() as usize) {
            _ if digit == 0 => Some(0),
            Some(factor) if power >= 0 => factor.checked_mul(digit.into()),
            Some(&divisor) if power > -4 && digit % divisor as i16 == 0 => Some((digit / divisor as i16).into()),
            _ => None,
        };
        (sum, power) = (part.and_then(|part| sum.checked_add(part)).ok_or_else(unfit)?, power - 4);
    }
    match sign {
        _ if sum >= POWERS[usize::from(precision)] => Err(unfit()),
        0x00 => Ok(sum),
        0x40 => Ok(-sum),
        _ => Err("it is NaN or infinite; cast the column to float8 in a `query`".into()),
    }
}
