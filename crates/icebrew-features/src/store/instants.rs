use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use icebrew_core::Zone;
use icebrew_table::{cast_strictly, timestamp_type};

use crate::{FeatureError, Result};

/// A column of timestamps, dates or their text, as instants cut to microseconds. One with no offset is in `zone`.
///
/// An error names the first row at fault, counting on from `rows_before`.
pub(crate) fn instants(
    name: &str,
    values: &ArrayRef,
    zone: Zone,
    rows_before: usize,
) -> Result<TimestampMicrosecondArray> {
    convert(values, zone).map_err(|problem| {
        let problem_in = |rows: usize| convert(&values.slice(0, rows), zone).err();
        // Arrow names no row, so this looks for the longest start that converts.
        let rows = Vec::from_iter(0..values.len()).partition_point(|&rows| problem_in(rows).is_none());
        let place = if rows > 0 { format!("in row {}, ", rows_before + rows) } else { String::new() };
        let problem = problem_in(rows).unwrap_or(problem);
        FeatureError::Unusable(format!(
            "column `{name}` must hold times, such as 2026-03-01T12:00:00Z: {place}{problem}"
        ))
    })
}

fn convert(values: &ArrayRef, zone: Zone) -> Result<TimestampMicrosecondArray, String> {
    let cast = |values: &ArrayRef, to: &DataType| cast_strictly(values, to).map_err(|error| error.to_string());
    let (micros, is_local): (Int64Array, _) = match values.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, own) => (
            cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|nanos| nanos.div_euclid(1000)),
            own.is_none(),
        ),
        other => {
            let (to, is_local) = match other {
                DataType::Timestamp(_, own) => (DataType::Timestamp(TimeUnit::Microsecond, own.clone()), own.is_none()),
                DataType::Date32 | DataType::Date64 => (DataType::Timestamp(TimeUnit::Microsecond, None), true),
                DataType::Dictionary(_, plain) => return convert(&cast(values, plain)?, zone),
                text if text.is_string()
                    && let Some(whole) = with_seconds(cast(values, &DataType::Utf8View)?.as_string_view()) =>
                {
                    return convert(&whole, zone);
                }
                text if text.is_string() || text.is_null() => (timestamp_type(zone), false),
                other => return Err(format!("it has the type {other}")),
            };
            (cast(&cast(values, &to)?, &DataType::Int64)?.as_primitive().clone(), is_local)
        }
    };
    let in_zone =
        |local| chrono::DateTime::from_timestamp_micros(local).and_then(|time| zone.instant(time.naive_utc()));
    let micros = match is_local && zone != Zone::UTC {
        true => micros.try_unary(|local| in_zone(local).ok_or_else(|| format!("the time does not exist in {zone}")))?,
        false => micros,
    };
    Ok(micros.reinterpret_cast().with_data_type(timestamp_type(zone)))
}

/// `None` if no time ends at its minutes, as in `2026-03-01 12:00`. Spreadsheets save that, and Arrow refuses it.
fn with_seconds(times: &StringViewArray) -> Option<ArrayRef> {
    fn short(time: &str) -> Option<(&str, &str)> {
        let parts = time.split_at_checked("2026-03-01 12:00".len());
        parts.filter(|(start, rest)| start.as_bytes()[13] == b':' && !rest.starts_with(':'))
    }
    times.iter().flatten().find_map(short)?;
    let whole = |time| short(time).map_or(time.to_owned(), |(start, offset)| format!("{start}:00{offset}"));
    Some(std::sync::Arc::new(times.iter().map(|time| time.map(whole)).collect::<StringViewArray>()))
}
