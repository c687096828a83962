//! Keys as text, and rows as MessagePack. `docs/online.md` describes both for readers in other languages.

use std::fmt::{Display, Write};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use icebrew_core::{Fingerprint, Span};
use icebrew_table::type_name;
use itertools::Itertools;
use rmp::encode::{self as pack, ByteBuf};
use serde::{Deserialize, Serialize};

use super::Change;
use crate::{FeatureSet, Result};

pub(super) const FORMAT: u32 = 1;
/// No encoded key has `\` before a letter.
pub(super) const LAYOUT_KEY: &[u8] = br"\layout";

/// What the values of a set mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) format: u32,
    /// Stands for the rest, and starts each value.
    pub(super) id: u32,
    pub(super) key: Vec<Column>,
    pub(super) features: Vec<Column>,
    pub(super) ttl_micros: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) data_type: String,
}

/// The values of a key's columns, in the set's order.
#[derive(Clone, Debug, Default)]
pub struct OnlineKey {
    pub(super) text: String,
    pub(super) parts: usize,
}

impl OnlineKey {
    /// Whole numbers are written plainly, and dates as `YYYY-MM-DD`.
    pub fn new(parts: impl IntoIterator<Item = impl Display>) -> Self {
        let mut key = Self::default();
        for part in parts {
            key.text.extend((key.parts > 0).then_some('|'));
            let start = key.text.len();
            let _ = write!(key.text, "{part}");
            if key.text[start..].contains(['\\', '|']) {
                let escaped = key.text[start..].replace('\\', r"\\").replace('|', r"\|");
                key.text.replace_range(start.., &escaped);
            }
            key.parts += 1;
        }
        key
    }
}

impl Layout {
    pub(super) fn of(set: &FeatureSet) -> Self {
        let column = |field: &iceberg::spec::NestedFieldRef| Column {
            name: field.name.clone(),
            data_type: type_name(&field.field_type),
        };
        let key = set.key.iter().filter_map(|name| set.table.schema().field_by_name(name)).map(column).collect();
        let layout = Self {
            format: FORMAT,
            id: 0,
            key,
            features: set.features().map(column).collect(),
            ttl_micros: set.ttl.map(Span::micros),
        };
        Self { id: Fingerprint::of(&layout).short() as u32, ..layout }
    }

    /// `columns` are the timestamp, which is null for a key with no value, and the features.
    pub(super) fn encode(&self, key: &[ArrayRef], columns: &[ArrayRef]) -> Result<Vec<Change>> {
        let options = FormatOptions::new();
        let key: Vec<_> = key.iter().map(|values| ArrayFormatter::try_new(values, &options)).try_collect()?;
        let timestamps = cast(&columns[0], &DataType::Int64)?;
        let packers: Vec<_> = [&timestamps].into_iter().chain(&columns[1..]).map(packer).try_collect()?;
        let mut length = 0;
        let mut value = |row| {
            let mut out = ByteBuf::with_capacity(length);
            let _ = (pack::write_array_len(&mut out, 1 + packers.len() as u32), pack::write_u32(&mut out, self.id));
            packers.iter().for_each(|pack| pack(row, &mut out));
            length = out.as_slice().len();
            out.into_vec()
        };
        let change = |row| {
            (
                OnlineKey::new(key.iter().map(|part| part.value(row))).text.into_bytes(),
                timestamps.is_valid(row).then(|| value(row)),
            )
        };
        Ok((0..timestamps.len()).map(change).collect())
    }
}

/// Writes one row's value. Writing to memory cannot fail.
type Packer = Box<dyn Fn(usize, &mut ByteBuf)>;

fn packer(values: &ArrayRef) -> Result<Packer> {
    fn of<A: Array + 'static, T>(values: A, write: impl Fn(&A, usize, &mut ByteBuf) -> T + 'static) -> Packer {
        Box::new(move |row, out| match values.is_valid(row) {
            true => drop(write(&values, row, out)),
            false => pack::write_nil(out).unwrap_or_default(),
        })
    }
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match values.data_type() {
        DataType::Boolean => {
            of(values.as_boolean().clone(), |values, row, out| pack::write_bool(out, values.value(row)))
        }
        DataType::Int32 | DataType::Int64 => {
            of(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone(), |values, row, out| {
                pack::write_sint(out, values.value(row))
            })
        }
        DataType::Float32 => {
            of(values.as_primitive::<Float32Type>().clone(), |values, row, out| pack::write_f32(out, values.value(row)))
        }
        DataType::Float64 => {
            of(values.as_primitive::<Float64Type>().clone(), |values, row, out| pack::write_f64(out, values.value(row)))
        }
        DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
            of(cast(values, &DataType::LargeBinary)?.as_binary::<i64>().clone(), |values, row, out| {
                pack::write_bin(out, values.value(row))
            })
        }
        DataType::List(_) => {
            let element = packer(values.as_list::<i32>().values())?;
            of(values.as_list::<i32>().clone(), move |values, row, out| {
                let _ = pack::write_array_len(out, values.value_length(row) as u32);
                span(values.value_offsets(), row).for_each(|place| element(place, out));
            })
        }
        DataType::Map(..) => {
            let pair = [packer(values.as_map().keys())?, packer(values.as_map().values())?];
            of(values.as_map().clone(), move |values, row, out| {
                let _ = pack::write_map_len(out, values.value_length(row) as u32);
                span(values.value_offsets(), row).cartesian_product(&pair).for_each(|(place, pack)| pack(place, out));
            })
        }
        DataType::Struct(_) => {
            let members: Vec<_> = values.as_struct().columns().iter().map(packer).try_collect()?;
            of(values.as_struct().clone(), move |values, row, out| {
                let _ = pack::write_map_len(out, members.len() as u32);
                for (field, member) in values.fields().iter().zip(&members) {
                    let _ = pack::write_str(out, field.name());
                    member(row, out);
                }
            })
        }
        // In UTC, so that the stored bytes do not depend on the pushing project's zone.
        DataType::Timestamp(unit, Some(zone)) if &**zone != "+00:00" => {
            packer(&cast(values, &DataType::Timestamp(*unit, Some("+00:00".into())))?)?
        }
        _ => of(cast(values, &DataType::Utf8)?.as_string::<i32>().clone(), |values, row, out| {
            pack::write_str(out, values.value(row))
        }),
    })
}
