//! Takes erased people out of a batch of rows, in the way that suits its table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, filter_record_batch, nullif};
use arrow::datatypes::DataType;
use icebrew_actions::{ERASED_REASON, LineProbe, messages};
use icebrew_table::HashedIds;
use itertools::Itertools;

use super::Erased;
use crate::Result;

/// Names of columns, in lower case, each with the ids to look for in it.
pub(super) type IdColumns = Vec<(String, HashedIds)>;

pub(crate) enum Cleaner {
    /// A row goes if one of `removing` has an id. A value of `blanking` that has one becomes null.
    Rows {
        removing: IdColumns,
        blanking: IdColumns,
    },
    Messages(LineProbe),
    Rejects(LineProbe),
    CheckResults(Erased),
}

impl Cleaner {
    /// Whether [`Cleaner::clean`] needs the column.
    pub(super) fn reads(&self, column: &str) -> bool {
        match self {
            Self::Rows { removing, blanking } => {
                removing.iter().chain(blanking).any(|(name, _)| name.eq_ignore_ascii_case(column))
            }
            Self::Messages(_) => column.starts_with("message") || column.starts_with("key"),
            Self::Rejects(_) => ["raw", "reason"].contains(&column),
            Self::CheckResults(_) => ["samples", "bins", "message"].contains(&column),
        }
    }

    /// Also returns how many rows it removed or changed.
    pub(crate) fn clean(&self, rows: &RecordBatch) -> Result<(RecordBatch, u64)> {
        let none = || BooleanBuffer::new_unset(rows.num_rows());
        let found = |columns: &IdColumns, name: &str, values: &ArrayRef| {
            let mut own = columns.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name));
            own.try_fold(none(), |all, (_, ids)| ids.rows_in(values).map(|found| &all | &found))
        };
        let mut gone = none();
        let cleaned = match self {
            Self::Messages(probe) => messages::without_erased(rows, probe)?,
            Self::Rows { removing, blanking } => with_columns(rows, |name, values| {
                gone |= &found(removing, name, values)?;
                Ok(nullif(values, &found(blanking, name, values)?.into())?)
            })?,
            Self::Rejects(probe) => {
                let lines = cast(&rows["raw"], &DataType::Utf8)?;
                let lines = lines.as_string::<i32>().iter().map(Option::unwrap_or_default).collect_vec();
                let found = BooleanArray::from(probe.finds(&lines)?);
                with_columns(rows, |name, values| match name {
                    "raw" => Ok(nullif(values, &found)?),
                    "reason" => {
                        let reason = cast(&StringArray::from(vec![ERASED_REASON]), values.data_type())?;
                        Ok(zip(&found, &arrow::array::Scalar::new(reason), values)?)
                    }
                    _ => Ok(Arc::clone(values)),
                })?
            }
            Self::CheckResults(erased) => with_columns(rows, |name, values| {
                if !self.reads(name) {
                    return Ok(Arc::clone(values));
                }
                let texts = cast(values, &DataType::Utf8)?;
                let found = texts.as_string::<i32>().iter().map(|text| text.map(|text| erased.is_mentioned_in(text)));
                Ok(nullif(values, &found.collect())?)
            })?,
        };
        let known = |values: &ArrayRef| values.logical_nulls().map_or_else(|| !&none(), |nulls| nulls.into_inner());
        let blanked =
            rows.columns().iter().zip(cleaned.columns()).map(|(before, after)| &known(before) ^ &known(after));
        let changed = blanked.fold(gone.clone(), |all, own| &all | &own).count_set_bits();
        Ok((filter_record_batch(&cleaned, &(!&gone).into())?, changed as u64))
    }
}

fn with_columns(
    rows: &RecordBatch,
    mut change: impl FnMut(&str, &ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    Ok(RecordBatch::try_new(rows.schema(), columns.map(|(field, values)| change(field.name(), values)).try_collect()?)?)
}
