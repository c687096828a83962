//! Finding a source's raw files, by arrival day.

mod paths;

pub(crate) use self::paths::days_in;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow::array::RecordBatch;
use iceberg::spec::{DataContentType, PrimitiveLiteral, PrimitiveType, Schema, Transform};
use icebrew_core::{ARRIVAL_DAY, Day, Fingerprint, Slot, Zone};
use icebrew_io::{Download, FoundFile, Glob, Storage, local_path, resolve};
use icebrew_table::{ContentToken, FileEntry, LiveFile, Selection, StoredFile, Table, TableError, Warehouse};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::messages::Landed;
use crate::{Result, SourceSpec, invalid};

/// A file of events, or the rows that a table has for one day.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawFile {
    /// As messages and the rejects table show it: relative to the project's folder, if it is in there.
    pub name: String,
    pub size: u64,
    /// Changes whenever the content does.
    pub version: String,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Content {
    File(String),
    Table {
        schema: Box<Schema>,
        files: Vec<StoredFile>,
        rows: u64,
        are_messages: bool,
    },
    #[serde(skip)]
    Messages(RecordBatch),
}

impl RawFile {
    /// The files that `pattern` matches, relative to `folder`, in order of name.
    pub async fn find(storage: &Storage, folder: &Path, pattern: &str) -> Result<Vec<Self>> {
        let prefix = format!("{}/", resolve(folder, ""));
        let file = |FoundFile { location, size, version }| {
            let name =
                location.strip_prefix(&prefix).or(location.strip_prefix("file://")).unwrap_or(&location).to_owned();
            Self { name, size, version, content: Content::File(location) }
        };
        Ok(storage.find(&Glob::new(folder, pattern)?).await?.into_iter().map(file).collect())
    }

    /// Rows of [`Messages`](crate::messages::Messages) that are still in memory.
    pub fn of_messages(name: String, rows: RecordBatch) -> Self {
        Self { name, size: 0, version: String::new(), content: Content::Messages(rows) }
    }

    pub(crate) fn is_parquet(&self) -> bool {
        self.name.to_lowercase().ends_with(".parquet")
    }

    /// `None` unless it is a remote file that is read from start to end.
    pub(crate) fn start_download(&self, storage: &Storage) -> Option<Download> {
        let location =
            self.location().filter(|location| local_path(location).is_none() && !self.is_parquet())?.to_owned();
        Some(storage.download(FoundFile { location, size: self.size, version: self.version.clone() }))
    }

    pub fn location(&self) -> Option<&str> {
        if let Content::File(location) = &self.content { Some(location) } else { None }
    }

    /// A table's rows have no file name to miss, so only their number shows a loss.
    pub fn table_rows(&self) -> Option<u64> {
        match &self.content {
            Content::Table { rows, .. } => Some(*rows),
            _ => None,
        }
    }

    /// What stands for its content. Compaction changes a table's size, and none of its rows.
    pub fn identity(&self) -> impl Serialize {
        (&self.name, self.table_rows().is_none().then_some(self.size), &self.version)
    }
}

/// What a source holds now.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// By arrival day, which is `None` in an undated source.
    pub files: BTreeMap<Option<Slot>, Vec<RawFile>>,
    /// Days that have files and lack their `ready` file.
    pub waiting: BTreeSet<Option<Slot>>,
    /// For a topic: the first day for which more messages may be on their way.
    pub open_from: Option<Slot>,
    /// For a table: the day before which retention has deleted its rows.
    pub dropped_before: Option<Day>,
}

impl Listing {
    /// Whether the day is known to have no events.
    pub fn is_quiet(&self, day: Slot) -> bool {
        self.files.get(&Some(day)).map_or(
            self.open_from.is_some_and(|open| day < open) && Some(day.day()) >= self.dropped_before,
            Vec::is_empty,
        )
    }
}

impl SourceSpec {
    /// Lists the source. Relative paths start at `folder`.
    pub async fn list(&self, warehouse: &Warehouse, folder: &Path) -> Result<Listing> {
        self.check()?;
        let mut listing = match (&self.path, &self.table) {
            (_, Some(table)) if self.kafka.is_some() && warehouse.find(table).await?.is_none() => Listing::default(),
            (_, Some(table)) => self.list_table(&warehouse.table(table).await?, warehouse.engine().zone()).await?,
            (path, _) => self.list_files(warehouse.engine(), folder, path.as_deref().unwrap_or_default()).await?,
        };
        for day in self.skipped() {
            listing.files.insert(Some(day), Vec::new());
            listing.waiting.remove(&Some(day));
        }
        Ok(listing)
    }

    async fn list_table(&self, table: &Table, zone: Zone) -> Result<Listing> {
        let column = self.arrival_day.as_deref().or(self.kafka.as_ref().map(|_| ARRIVAL_DAY));
        let mut days: BTreeMap<Option<Slot>, Vec<LiveFile>> = BTreeMap::new();
        for file in table.plan(&Selection::All).await.map_err(TableError::from)?.files {
            let position = column.map(|column| day_position(table, file.entry.spec_id(), column, zone));
            let day = position.map(|position| partition_day(&file.entry, position?)).transpose();
            let shorter = file.entry.slot(self.every, zone).filter(|_| !self.every.is_daily());
            let day = day.map(|day| day.map(|day| shorter.unwrap_or(day.into())));
            match day {
                // Compaction leaves such a file where it does not know the day.
                Err(_) if file.entry.records() == 0 => {}
                day => days.entry(day?).or_default().push(file),
            }
        }
        let raw = |mut files: Vec<LiveFile>| {
            files.sort_by(|a, b| a.entry.path().cmp(b.entry.path()));
            let deletes =
                files.iter().flat_map(|file| &file.deletes).unique_by(|delete| (delete.path(), delete.content_range()));
            let deleted = deletes
                .filter(|delete| delete.content() == DataContentType::PositionDeletes)
                .map(FileEntry::records)
                .sum();
            let rows = files.iter().map(|file| file.entry.records()).sum::<u64>().saturating_sub(deleted);
            let token: ContentToken = files.iter().map(LiveFile::token).sum();
            Ok::<_, TableError>(RawFile {
                name: table.name().to_string(),
                size: files.iter().map(|file| file.entry.size()).sum(),
                version: Fingerprint::of(&(token, table.schema().schema_id())).to_string(),
                content: Content::Table {
                    schema: Box::new(Schema::clone(table.schema())),
                    files: StoredFile::all(table, &files)?,
                    rows,
                    are_messages: self.kafka.is_some(),
                },
            })
        };
        let files = days.into_iter().map(|(day, files)| raw(files).map(|raw| (day, vec![raw]))).try_collect()?;
        let landed = if self.kafka.is_some() { Some(Landed::of(table)?.unwrap_or_default()) } else { None };
        Ok(Listing {
            files,
            waiting: BTreeSet::new(),
            dropped_before: table.dropped_before().map_err(TableError::from)?,
            open_from: landed.map(|landed| self.every.first_in(landed.caught_up.unwrap_or(Day::MIN.into()))),
        })
    }
}

/// Where, in a partition tuple, the day of `column` stands.
fn day_position(table: &Table, spec_id: i32, column: &str, zone: Zone) -> Result<usize> {
    let column_field = table.schema().field_by_name(column);
    let gives_day = |field: &iceberg::spec::PartitionField| {
        let source = column_field.filter(|source| source.id == field.source_id);
        match (field.transform, source.and_then(|source| source.field_type.as_primitive_type())) {
            (Transform::Identity, Some(PrimitiveType::Date | PrimitiveType::String)) => true,
            (Transform::Day, Some(PrimitiveType::Timestamptz)) => zone == Zone::UTC,
            (Transform::Day, source) => source.is_some(),
            _ => false,
        }
    };
    let position =
        table.metadata().partition_spec_by_id(spec_id).and_then(|spec| spec.fields().iter().position(gives_day));
    position
        .map_or_else(|| invalid(format!("`{}` is not partitioned by the {zone} day of `{column}`", table.name())), Ok)
}

fn partition_day(file: &FileEntry, position: usize) -> Result<Day> {
    match file.partition().get(position) {
        Some(Some(PrimitiveLiteral::Int(days))) => Ok(Day::from_epoch_days(*days)),
        Some(Some(PrimitiveLiteral::String(text))) if let Ok(day) = text.parse() => Ok(day),
        _ => invalid(format!("the arrival day of `{}` is null or not written as YYYY-MM-DD", file.path())),
    }
}
