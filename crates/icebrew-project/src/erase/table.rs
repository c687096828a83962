//! Erases from one table: its rows, its history and what lies beside it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use iceberg::spec::{PrimitiveLiteral, Schema};
use icebrew_table::{AsOf, Change, ContentToken, Engine, FileEntry, Selection, StoredFile, Table, WriteTarget};
use itertools::Itertools;
use serde::Serialize;

use super::files::Rewritten;
use super::{Cleaner, Erased};
use crate::Result;
use crate::state::{Holds, Ledger};

/// What an erasure found in one table.
#[derive(Clone, Debug, Serialize)]
pub struct ErasedIn {
    pub table: icebrew_table::TableName,
    /// Those that readers saw, and that are removed or blanked.
    pub rows: u64,
    /// The old snapshots that held the person, and are gone.
    pub snapshots: usize,
    /// The tags and branches that went with them. Each `training-…` is a manifest that no longer works.
    pub refs: Vec<String>,
}

pub(super) struct TableErasure<'a> {
    engine: &'a Engine,
    erased: &'a Erased,
    cleaner: Arc<Cleaner>,
    /// By location and schema: whether a file holds anybody erased, among its deleted rows too.
    searched: HashMap<(String, i32), bool>,
}

impl<'a> TableErasure<'a> {
    pub(super) fn new(engine: &'a Engine, erased: &'a Erased, cleaner: Cleaner) -> Self {
        Self { engine, erased, cleaner: cleaner.into(), searched: HashMap::new() }
    }

    /// Whether the table has, or once had, a column to look in.
    pub(super) fn reaches(&self, table: &Table) -> bool {
        table.metadata().schemas_iter().any(|schema| !self.cleaner.columns(schema).is_empty())
    }

    pub(super) async fn run(&mut self, table: &Table, dry_run: bool) -> Result<ErasedIn> {
        let rows = self.clean_rows(table, dry_run).await?;
        let (before, mut table) = (table.metadata(), table.reload().await?);
        if !dry_run && self.manifests_tell_of(&table).await? {
            table = table.renew_manifests().await?;
        }
        let mut holding = HashSet::new();
        for id in table.metadata().snapshots().map(|snapshot| snapshot.snapshot_id()).collect_vec() {
            let then = table.as_of(&AsOf::Snapshot(id))?;
            let mut files = StoredFile::all(&then, &then.plan(&Selection::All).await?.files)?;
            files.extend(Ledger::stored(&then).await?.duplicates().cloned());
            if !self.holding(then.schema(), &files).await?.is_empty() || self.manifests_tell_of(&then).await? {
                holding.insert(id);
            }
        }
        let expiry = table.erase_snapshots(&holding, dry_run).await?;
        // Not those that the erasure made itself, which a dry run cannot count.
        let snapshots = expiry.snapshots.iter().filter(|&&id| before.snapshot_by_id(id).is_some()).count();
        Ok(ErasedIn { table: table.name().clone(), rows, snapshots, refs: expiry.refs })
    }

    /// The locations of those of `files` that hold anybody erased.
    async fn holding(&mut self, schema: &Schema, files: &[StoredFile]) -> Result<HashSet<String>> {
        let key = |file: &StoredFile| (file.location.clone(), schema.schema_id());
        let new = files.iter().filter(|file| !self.searched.contains_key(&key(file))).collect_vec();
        let whole = new.iter().map(|&file| file.clone().without_deletes()).collect();
        let counts = self.cleaner.count(self.engine, schema, whole, 1).await?;
        self.searched.extend(new.into_iter().zip(counts).map(|(file, count)| (key(file), count > 0)));
        Ok(files.iter().filter(|file| self.searched[&key(file)]).map(|file| file.location.clone()).collect())
    }

    /// The new files need no search.
    async fn rewrite(&mut self, target: &WriteTarget, files: Vec<StoredFile>) -> Result<Vec<Rewritten>> {
        let rewritten = self.cleaner.rewrite(self.engine, target, files).await?;
        let new = rewritten.iter().flat_map(|own| &own.files);
        self.searched.extend(new.map(|file| ((file.file_path().to_owned(), target.schema().schema_id()), false)));
        Ok(rewritten)
    }

    /// A manifest keeps the lowest and highest values of a file that was removed.
    async fn manifests_tell_of(&self, table: &Table) -> Result<bool> {
        let columns = self.cleaner.columns(table.schema());
        let tells = |file: &FileEntry| {
            let ranges = columns
                .iter()
                .filter_map(|name| table.schema().field_by_name(name))
                .map(|field| file.column_range(field));
            let is_id = |bound| match bound {
                PrimitiveLiteral::Int(number) => self.erased.is_mentioned_in(&number.to_string()),
                PrimitiveLiteral::Long(number) => self.erased.is_mentioned_in(&number.to_string()),
                PrimitiveLiteral::String(text) => self.erased.is_mentioned_in(&text),
                _ => false,
            };
            // The bounds of a long id are cut short, so only the file itself tells.
            self.searched.get(&(table.locate(file.path()).into(), table.schema().schema_id())) == Some(&true)
                || ranges.flat_map(|range| [range.lower, range.upper]).flatten().any(is_id)
        };
        Ok(table.removed_entries().await?.iter().any(tells))
    }

    /// Rewrites the files that hold anybody erased, in one commit. Returns how many rows that changes for readers.
    async fn clean_rows(&mut self, table: &Table, dry_run: bool) -> Result<u64> {
        let (live, mut ledger) = (table.plan(&Selection::All).await?.files, Ledger::of(Some(table)).await?);
        let stored = StoredFile::all(table, &live)?;
        let holding = self
            .holding(table.schema(), &itertools::chain(&stored, ledger.duplicates()).cloned().collect_vec())
            .await?;
        let (found, files): (Vec<_>, Vec<_>) =
            live.iter().zip(stored).filter(|(_, file)| holding.contains(&file.location)).unzip();
        if holding.is_empty() || dry_run {
            return Ok(self.cleaner.count(self.engine, table.schema(), files, u64::MAX).await?.into_iter().sum());
        }
        let (target, mut added, mut companions) = (WriteTarget::data(table)?, Vec::new(), Vec::new());
        let mut changes = BTreeMap::<_, (ContentToken, u64)>::new();
        let rewritten = self.rewrite(&target, files).await?;
        let rows = rewritten.iter().map(|own| own.changed).sum();
        for (old, Rewritten { files, gone, .. }) in found.iter().zip(rewritten) {
            let (content, rows) = changes.entry(ledger.slot_of(&old.entry)).or_default();
            *content = *content - old.token() + files.iter().map(|file| ContentToken::of_path(file.file_path())).sum();
            *rows += gone;
            added.extend(files);
        }
        for (slot, (content, gone)) in changes {
            if let Some(entry) = slot.and_then(|slot| ledger.days.get_mut(&slot)) {
                (entry.content, entry.rows) = (entry.content + content, entry.rows.saturating_sub(gone));
                *entry.erasures.get_or_insert_default() += 1;
            } else if let Some(edit) = slot.and_then(|slot| ledger.edits.get_mut(&slot)) {
                edit.content = edit.content + content;
            }
        }
        let aside = target.aside(format!("{}/duplicates", Ledger::folder(table)));
        for files in ledger.days.values_mut().flat_map(|entry| [&mut entry.shadowed, &mut entry.outranked]) {
            let old = files.extract_if(.., |file| holding.contains(&file.location)).collect();
            for Rewritten { files: cleaned, .. } in self.rewrite(&aside, old).await? {
                companions.extend(cleaned.iter().map(|file| file.file_path().to_owned()));
                files.extend(cleaned.iter().map(StoredFile::from));
            }
        }
        let paths: HashSet<_> = found.iter().map(|file| file.entry.path().to_owned()).collect();
        let change = Change::append(added).having_read([Selection::Paths(Arc::new(paths.clone()))]).removing(paths);
        match ledger.definition {
            Some(_) => ledger.commit(table, change.with_companions(companions)).await.map(|_| rows),
            None => Ok(table.commit(&change).await.map(|_| rows)?),
        }
    }

    /// Deletes caches and what no snapshot refers to, unseen.
    pub(super) async fn clean_folder(&self, table: &Table) -> Result<()> {
        let (storage, folder) = (table.storage(), Ledger::folder(table));
        for cache in [icebrew_features::PARTIALS_FOLDER, icebrew_quality::STATES_FOLDER] {
            let files = storage.list(&format!("{folder}/{cache}")).await?;
            self.engine.discard(files.iter().map(|file| file.location.as_str()).collect_vec()).await?;
        }
        Holds::blank(table, |reason| self.erased.is_mentioned_in(reason)).await?;
        let age = if icebrew_io::local_path(&folder).is_some() { Duration::ZERO } else { icebrew_metadata::ORPHAN_AGE };
        // Those that the erasure replaced cannot wait until they are old enough to count as orphans.
        let (used, aside) = (Ledger::files_in_use(table).await?, format!("{folder}/duplicates/"));
        let holding = self.searched.iter().filter(|(_, holds)| **holds).map(|((location, _), _)| location);
        let replaced = holding.filter(|location| location.starts_with(&aside) && !used.contains(*location));
        self.engine.discard(replaced.map(String::as_str).collect_vec()).await?;
        table.remove_orphans(age, false).await?;
        crate::upkeep::remove_unused_records(table, age, false).await.map(drop)
    }
}
