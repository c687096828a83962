//! A table's metadata as rows, under the names and with the columns that Spark gives them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{Boolean, Int32, Int64, Utf8};
use arrow::datatypes::{DataType, Field};
use datafusion::prelude::DataFrame;
use iceberg::spec::{DataContentType, PrimitiveType, SnapshotRef, SnapshotRetention, Transform, Type};
use icebrew_core::Zone;
use icebrew_metadata::{FileEntry, RefKind, Selection, Table};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::item_rows::rows_of;
use crate::types::row_type;
use crate::{Engine, Result, timestamp_type};

pub(crate) const NAMES: [&str; 9] = [
    "snapshots",
    "history",
    "refs",
    "manifests",
    "files",
    "data_files",
    "delete_files",
    "partitions",
    "metadata_log_entries",
];

impl Engine {
    /// What each snapshot of a table did, oldest first.
    pub fn history(&self, table: &Table) -> Result<DataFrame> {
        let line: HashSet<_> = table.ancestors(table.snapshot()).map(|it| it.snapshot_id()).collect();
        let count = |snapshot: &SnapshotRef, keys: &[&str]| {
            let summary = &snapshot.summary().additional_properties;
            json!(keys.iter().filter_map(|key| summary.get(*key)?.parse::<i64>().ok()).sum::<i64>())
        };
        let names = |id| {
            table.refs().iter().filter(|(_, reference)| reference.snapshot_id == id).map(|(name, _)| name).join(", ")
        };
        Ok(self.session().read_batch(rows_of(
            oldest_first(table),
            &[
                ("snapshot_id", Int64, &|it| json!(it.snapshot_id())),
                ("committed_at", timestamp_type(self.zone()), &|it| json!(it.timestamp_ms() * 1000)),
                ("operation", Utf8, &|it| json!(it.summary().operation.as_str())),
                ("rows_added", Int64, &|it| count(it, &["added-records"])),
                ("rows_removed", Int64, &|it| count(it, &["deleted-records"])),
                ("deletes_added", Int64, &|it| count(it, &["added-position-deletes", "added-equality-deletes"])),
                ("is_current_ancestor", Boolean, &|it| json!(line.contains(&it.snapshot_id()))),
                ("refs", Utf8, &|it| json!(names(it.snapshot_id()))),
            ],
        )?)?)
    }
}

fn oldest_first(table: &Table) -> impl Iterator<Item = &SnapshotRef> {
    table.metadata().snapshots().sorted_by_key(|it| (it.timestamp_ms(), it.sequence_number()))
}

/// `name` is one of [`NAMES`].
pub(crate) async fn read(table: &Table, name: &str, zone: Zone) -> Result<RecordBatch> {
    let (metadata, instant) = (table.metadata(), timestamp_type(zone));
    let parent_of = |id| metadata.snapshot_by_id(id).and_then(|snapshot| snapshot.parent_snapshot_id());
    match name {
        "snapshots" => {
            let pair = [Field::new("key", Utf8, false), Field::new("value", Utf8, true)];
            let map = DataType::Map(Field::new_struct("entries", pair.to_vec(), false).into(), false);
            rows_of(
                oldest_first(table),
                &[
                    ("committed_at", instant, &|it| json!(it.timestamp_ms() * 1000)),
                    ("snapshot_id", Int64, &|it| json!(it.snapshot_id())),
                    ("parent_id", Int64, &|it| json!(it.parent_snapshot_id())),
                    ("operation", Utf8, &|it| json!(it.summary().operation.as_str())),
                    ("manifest_list", Utf8, &|it| json!(it.manifest_list())),
                    ("summary", map, &|it| {
                        it.summary().additional_properties.iter().sorted().map(|(k, v)| (k, v.as_str())).collect()
                    }),
                ],
            )
        }
        "history" => {
            let line: HashSet<_> = table.ancestors(metadata.current_snapshot()).map(|it| it.snapshot_id()).collect();
            rows_of(
                metadata.history(),
                &[
                    ("made_current_at", instant, &|it| json!(it.timestamp_ms * 1000)),
                    ("snapshot_id", Int64, &|it| json!(it.snapshot_id)),
                    ("parent_id", Int64, &|it| json!(parent_of(it.snapshot_id))),
                    ("is_current_ancestor", Boolean, &|it| json!(line.contains(&it.snapshot_id))),
                ],
            )
        }
        "metadata_log_entries" => {
            let logged = metadata.metadata_log().iter().map(|it| (it.timestamp_ms, it.metadata_file.as_str()));
            rows_of(
                logged.chain([(metadata.last_updated_ms(), table.metadata_file())]),
                &[("timestamp", instant, &|it| json!(it.0 * 1000)), ("file", Utf8, &|it| json!(it.1))],
            )
        }
        "refs" => {
            let limits = |retention: &SnapshotRetention| match *retention {
                SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
                SnapshotRetention::Branch { max_ref_age_ms: age, min_snapshots_to_keep, max_snapshot_age_ms } => {
                    (age, min_snapshots_to_keep, max_snapshot_age_ms)
                }
            };
            rows_of(
                table.refs(),
                &[
                    ("name", Utf8, &|it| json!(it.0)),
                    ("type", Utf8, &|it| json!(RefKind::of(it.1).to_string().to_uppercase())),
                    ("snapshot_id", Int64, &|it| json!(it.1.snapshot_id)),
                    ("max_reference_age_in_ms", Int64, &|it| json!(limits(&it.1.retention).0)),
                    ("min_snapshots_to_keep", Int32, &|it| json!(limits(&it.1.retention).1)),
                    ("max_snapshot_age_in_ms", Int64, &|it| json!(limits(&it.1.retention).2)),
                ],
            )
        }
        "manifests" => {
            let of = |content: i32, own: i32, count: Option<u32>| json!(if content == own { count } else { Some(0) });
            rows_of(
                table.manifest_list().await?,
                &[
                    ("content", Int32, &|it| json!(it.content as i32)),
                    ("path", Utf8, &|it| json!(it.manifest_path)),
                    ("length", Int64, &|it| json!(it.manifest_length)),
                    ("partition_spec_id", Int32, &|it| json!(it.partition_spec_id)),
                    ("added_snapshot_id", Int64, &|it| json!(it.added_snapshot_id)),
                    ("added_data_files_count", Int32, &|it| of(it.content as i32, 0, it.added_files_count)),
                    ("existing_data_files_count", Int32, &|it| of(it.content as i32, 0, it.existing_files_count)),
                    ("deleted_data_files_count", Int32, &|it| of(it.content as i32, 0, it.deleted_files_count)),
                    ("added_delete_files_count", Int32, &|it| of(it.content as i32, 1, it.added_files_count)),
                    ("existing_delete_files_count", Int32, &|it| of(it.content as i32, 1, it.existing_files_count)),
                    ("deleted_delete_files_count", Int32, &|it| of(it.content as i32, 1, it.deleted_files_count)),
                ],
            )
        }
        _ => {
            let plan = table.plan(&Selection::All).await?;
            let data = plan.files.iter().map(|file| &file.entry).filter(|_| name != "delete_files");
            let entries = data.chain(plan.delete_files.iter().filter(|_| name != "data_files")).collect();
            let partition = PartitionColumn::of(table, zone)?;
            if name == "partitions" { partitions(table, entries, &partition, zone) } else { files(entries, &partition) }
        }
    }
}

fn files(entries: Vec<&FileEntry>, partition: &PartitionColumn) -> Result<RecordBatch> {
    rows_of(
        entries,
        &[
            ("content", Int32, &|it| json!(it.content() as i32)),
            ("file_path", Utf8, &|it| json!(it.path())),
            ("file_format", Utf8, &|it| json!(it.format().to_string().to_uppercase())),
            ("spec_id", Int32, &|it| json!(it.spec_id())),
            ("partition", partition.data_type(), &|it| partition.value(it)),
            ("record_count", Int64, &|it| json!(it.records())),
            ("file_size_in_bytes", Int64, &|it| json!(it.size())),
            ("equality_ids", DataType::new_list(Int32, true), &|it| json!(it.equality_ids())),
            ("sort_order_id", Int32, &|it| json!(it.sort_order_id())),
            ("referenced_data_file", Utf8, &|it| json!(it.referenced_file())),
            ("sequence_number", Int64, &|it| json!(it.sequence_number())),
        ],
    )
}

fn partitions(table: &Table, entries: Vec<&FileEntry>, partition: &PartitionColumn, zone: Zone) -> Result<RecordBatch> {
    use DataContentType::{Data, EqualityDeletes, PositionDeletes};
    let mut groups = IndexMap::<_, Vec<_>>::new();
    entries.into_iter().for_each(|entry| groups.entry((entry.spec_id(), entry.partition())).or_default().push(entry));
    let sum = |files: &[&FileEntry], content, of: fn(&FileEntry) -> u64| {
        json!(files.iter().filter(|file| file.content() == content).map(|file| of(file)).sum::<u64>())
    };
    let newest = |files: &[&FileEntry]| {
        let known = files.iter().filter_map(|file| table.metadata().snapshot_by_id(file.snapshot_id()));
        known.map(|snapshot| (snapshot.timestamp_ms() * 1000, snapshot.snapshot_id())).max().unzip()
    };
    rows_of(
        groups.into_values(),
        &[
            ("partition", partition.data_type(), &|it| partition.value(it[0])),
            ("spec_id", Int32, &|it| json!(it[0].spec_id())),
            ("record_count", Int64, &|it| sum(it, Data, FileEntry::records)),
            ("file_count", Int32, &|it| sum(it, Data, |_| 1)),
            ("total_data_file_size_in_bytes", Int64, &|it| sum(it, Data, FileEntry::size)),
            ("position_delete_record_count", Int64, &|it| sum(it, PositionDeletes, FileEntry::records)),
            ("position_delete_file_count", Int32, &|it| sum(it, PositionDeletes, |_| 1)),
            ("equality_delete_record_count", Int64, &|it| sum(it, EqualityDeletes, FileEntry::records)),
            ("equality_delete_file_count", Int32, &|it| sum(it, EqualityDeletes, |_| 1)),
            ("last_updated_at", timestamp_type(zone), &|it| json!(newest(it).0)),
            ("last_updated_snapshot_id", Int64, &|it| json!(newest(it).1)),
        ],
    )
}

/// The fields of all partition specs, by their ids.
struct PartitionColumn(IndexMap<i32, Field>);

impl PartitionColumn {
    fn of(table: &Table, zone: Zone) -> Result<Self> {
        let mut fields = IndexMap::<i32, Field>::new();
        for spec_id in table.metadata().partition_specs_iter().map(|spec| spec.spec_id()).sorted() {
            let partitioning = table.partitioning(spec_id)?;
            for (field, stored) in partitioning.spec.fields().iter().zip(&partitioning.types) {
                if field.transform != Transform::Void && !fields.contains_key(&field.field_id) {
                    let is_taken = fields.values().any(|known| *known.name() == field.name);
                    let name = if is_taken { format!("{}_{}", field.name, field.field_id) } else { field.name.clone() };
                    let data_type = match stored {
                        PrimitiveType::Uuid | PrimitiveType::Binary | PrimitiveType::Fixed(_) => Utf8,
                        other => row_type(&Type::Primitive(other.clone()), zone)?,
                    };
                    fields.insert(field.field_id, Field::new(name, data_type, true));
                }
            }
        }
        Ok(Self(fields))
    }

    fn data_type(&self) -> DataType {
        DataType::Struct(self.0.values().cloned().collect())
    }

    fn value(&self, entry: &FileEntry) -> Value {
        let values = entry.partitioning().json_values(entry.partition());
        values.filter_map(|(field, value)| Some((self.0.get(&field.field_id)?.name(), value))).collect()
    }
}
