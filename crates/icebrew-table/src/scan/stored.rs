//! What it takes to read a data file, as plain data.

use std::ops::Range;
use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFile, DataFileFormat, NestedField, Schema, StructType, Transform, Type};
use icebrew_metadata::{FileEntry, LiveFile, Table};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::name_mapping;
use crate::Result;
use crate::types::path_to;

/// Enough to read a data file with no manifest at hand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub location: String,
    pub size: u64,
    /// Deleted ones included.
    pub rows: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reading: Option<Box<Reading>>,
}

/// How a file differs from Parquet with field ids and no deletes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) format: Format,
    pub(crate) deletes: Vec<Deletes>,
    /// The table's name mapping, as JSON, for a file without field ids.
    pub(crate) names: Option<String>,
    /// Partition values by field id, for a file that lacks those columns.
    pub(crate) constants: Vec<(i32, serde_json::Value)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Format {
    #[default]
    Parquet,
    Orc,
    Avro,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Deletes {
    /// `data_path` is the data file as the delete file names it.
    Positions {
        file: StoredFile,
        data_path: String,
        is_shared: bool,
    },
    Vector {
        location: String,
        range: Range<u64>,
    },
    /// Each column holds one value: a struct has only the member that leads to it.
    Equal {
        file: StoredFile,
        columns: Vec<NestedField>,
    },
    Known(Arc<[u64]>),
}

impl From<&DataFile> for StoredFile {
    /// For a file that icebrew has just written.
    fn from(file: &DataFile) -> Self {
        let (size, rows) = (file.file_size_in_bytes(), file.record_count());
        Self { location: file.file_path().to_owned(), size, rows, reading: None }
    }
}

impl StoredFile {
    /// Files of `table`, with their deletes.
    pub fn all<'a>(table: &Table, files: impl IntoIterator<Item = &'a LiveFile>) -> Result<Vec<Self>> {
        let names = name_mapping::of(table);
        files.into_iter().map(|file| Self::with_names(table, file, names.as_ref())).collect()
    }

    pub fn of(table: &Table, file: &LiveFile) -> Result<Self> {
        Self::with_names(table, file, name_mapping::of(table).as_ref())
    }

    fn with_names(table: &Table, file: &LiveFile, names: Option<&String>) -> Result<Self> {
        let mut stored = Self::of_entry(table, &file.entry)?;
        for delete in &file.deletes {
            stored.delete(match (delete.content(), delete.content_range()) {
                (DataContentType::EqualityDeletes, _) => {
                    Deletes::Equal { file: Self::of_entry(table, delete)?, columns: key_columns(table, delete)? }
                }
                (_, Some(range)) => Deletes::Vector { location: table.locate(delete.path()).into(), range },
                (_, None) => Deletes::Positions {
                    file: Self::of_entry(table, delete)?,
                    data_path: file.entry.path().to_owned(),
                    is_shared: delete.referenced_file().is_none(),
                },
            });
        }
        if let Some(names) = names {
            stored.reading.get_or_insert_default().names = Some(names.clone());
        }
        if let Some(reading) = &mut stored.reading {
            let values = file.entry.partitioning().json_values(file.entry.partition());
            let plain = values.filter(|(field, value)| field.transform == Transform::Identity && !value.is_null());
            reading.constants.extend(plain.map(|(field, value)| (field.source_id, value)));
        }
        Ok(stored)
    }

    fn of_entry(table: &Table, entry: &FileEntry) -> Result<Self> {
        let format = match entry.format() {
            _ if entry.is_encrypted() => return Err(table.unsupported("encrypted files").into()),
            DataFileFormat::Parquet => None,
            DataFileFormat::Orc => Some(Format::Orc),
            DataFileFormat::Avro => Some(Format::Avro),
            other => return Err(table.unsupported(format!("rows in {other} files")).into()),
        };
        let reading = format.map(|format| Box::new(Reading { format, ..Reading::default() }));
        Ok(Self { location: table.locate(entry.path()).into(), size: entry.size(), rows: entry.records(), reading })
    }

    pub(crate) fn delete(&mut self, deletes: Deletes) {
        self.reading.get_or_insert_default().deletes.push(deletes);
    }

    /// With the rows that are deleted, and still lie in it.
    pub fn without_deletes(mut self) -> Self {
        self.reading.iter_mut().for_each(|reading| reading.deletes.clear());
        self
    }

    pub(crate) fn deletes(&self) -> &[Deletes] {
        self.reading.as_ref().map_or(&[], |reading| &reading.deletes)
    }
}

fn key_columns(table: &Table, delete: &FileEntry) -> Result<Vec<NestedField>> {
    // A delete still holds after its column is dropped.
    let schemas = || table.metadata().schemas_iter().sorted_by_key(|schema| -schema.schema_id());
    let column = |id| schemas().find_map(|schema| narrowed(schema, id));
    let columns = delete.equality_ids().and_then(|ids| ids.into_iter().map(column).collect::<Option<Vec<_>>>());
    let unknown = || table.unsupported(format!("equality deletes on unknown columns, in `{}`", delete.path())).into();
    columns.filter(|columns| !columns.is_empty()).ok_or_else(unknown)
}

/// The top-level column that holds the field `id`, with nothing else in it.
fn narrowed(schema: &Schema, id: i32) -> Option<NestedField> {
    let path = path_to(schema.as_struct(), id)?.into_iter().rev();
    path.map(|(_, field)| NestedField { required: false, ..field.clone() }).reduce(|member, parent| NestedField {
        field_type: Box::new(Type::Struct(StructType::new(vec![member.into()]))),
        ..parent
    })
}
