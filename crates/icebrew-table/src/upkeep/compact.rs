//! Rewrites small files, and files with deletes, as few sorted ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::{DataFile, Literal, NullOrder, SortDirection, Transform};
use icebrew_metadata::{Alteration, Backoff, Change, ContentToken, LiveFile, MetadataError, Plan, Selection, Table};
use indexmap::IndexMap;
use serde::Serialize;

use crate::write::{FileSettings, is_full};
use crate::{Codec, Engine, Result, SortedWriter, StoredFile, WriteTarget, column};

/// Opening a file costs little beside reading this much of it.
const LARGEST_SMALL_FILE: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Compaction {
    /// Becomes the table's codec, and has every file rewritten.
    pub codec: Option<Codec>,
    /// Rewrites every file, as a new sort order needs.
    pub all: bool,
    /// Leaves the partitions that would gain little.
    pub only_where_due: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Compacted {
    pub partitions: usize,
    pub files_removed: usize,
    pub delete_files_removed: usize,
    pub bytes_removed: u64,
    pub files_added: usize,
    pub bytes_added: u64,
    /// Left as they were, because another writer changed them meanwhile.
    pub partitions_skipped: usize,
}

/// The files of one partition that are rewritten together.
#[derive(Clone)]
pub(super) struct Group(pub(super) Vec<LiveFile>);

impl Group {
    fn token(&self) -> ContentToken {
        self.0.iter().map(LiveFile::token).sum()
    }

    fn paths(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|file| file.entry.path().to_owned())
    }
}

/// Why files would gain from being rewritten.
pub(super) struct Flaws<'a> {
    table: &'a Table,
    small_size: u64,
}

impl<'a> Flaws<'a> {
    pub(super) fn of(table: &'a Table) -> Result<Self> {
        Ok(Self { table, small_size: (FileSettings::of(table)?.target_size / 2).min(LARGEST_SMALL_FILE) })
    }

    pub(super) fn is_small(&self, file: &LiveFile) -> bool {
        file.entry.size() < self.small_size && !is_full(file.entry.path())
    }

    pub(super) fn has_old_partitioning(&self, file: &LiveFile) -> bool {
        file.entry.spec_id() != self.table.metadata().default_partition_spec_id()
    }

    /// Deletes slow every read, and clearing them costs a rewrite of the file.
    pub(super) fn has_delete_debt(file: &LiveFile) -> bool {
        file.deletes.len() >= 5
            || file.deletes.iter().map(|delete| delete.records()).sum::<u64>() * 10 >= file.entry.records().max(1)
    }

    pub(super) fn groups(&self, plan: &Plan, options: &Compaction) -> Vec<Group> {
        let (all, least_small) = (options.all || options.codec.is_some(), if options.only_where_due { 5 } else { 2 });
        let must_go = |file: &LiveFile| {
            let has_deletes =
                if options.only_where_due { Self::has_delete_debt(file) } else { !file.deletes.is_empty() };
            all || has_deletes || self.has_old_partitioning(file)
        };
        let mut partitions = IndexMap::<_, Vec<_>>::new();
        for file in plan.files.iter().filter(|file| must_go(file) || self.is_small(file)) {
            partitions.entry((file.entry.spec_id(), file.entry.partition())).or_default().push(file.clone());
        }
        partitions
            .into_values()
            .filter(|files| files.len() >= least_small || files.iter().any(must_go))
            .map(Group)
            .collect()
    }
}

impl Engine {
    /// The table's rows stay as they are, and nothing that was built from them becomes stale.
    pub async fn compact(&self, table: &Table, options: &Compaction) -> Result<Compacted> {
        table.check_writable()?;
        let mut table = table.clone();
        if let Some(codec) = options.codec.filter(|_| !options.dry_run) {
            let (codec, level) = (HashMap::from([codec.property()]), "write.parquet.compression-level");
            table = table
                .alter(&[Alteration::SetProperties(codec), Alteration::UnsetProperties(vec![level.to_owned()])])
                .await?;
        }
        let (plan, flaws) = (table.plan(&Selection::All).await?, Flaws::of(&table)?);
        let groups = flaws.groups(&plan, options);
        let repartitions = plan.files.iter().any(|file| flaws.has_old_partitioning(file));
        let mut report = self.rewrite(&table, groups, options.dry_run).await?;
        // Each old partition was spread over the new ones, and those pieces can now be joined.
        if repartitions && !options.dry_run {
            let table = table.reload().await?;
            let pieces = Flaws::of(&table)?.groups(&table.plan(&Selection::All).await?, &Compaction::default());
            let joined = self.rewrite(&table, pieces, false).await?;
            report.files_added = (report.files_added + joined.files_added).saturating_sub(joined.files_removed);
            report.bytes_added = (report.bytes_added + joined.bytes_added).saturating_sub(joined.bytes_removed);
        }
        Ok(report)
    }

    async fn rewrite(&self, table: &Table, groups: Vec<Group>, dry_run: bool) -> Result<Compacted> {
        if dry_run || groups.is_empty() {
            return Ok(tally(&groups.into_iter().map(|group| (group, Vec::new())).collect::<Vec<_>>(), 0));
        }
        let (target, shared, planned) = (WriteTarget::data(table)?, Arc::new(table.clone()), groups.len());
        let jobs = groups.into_iter().map(|group| {
            let (engine, table, target) = (self.clone(), Arc::clone(&shared), target.inheriting(group.token()));
            async move { engine.rewrite_group(&table, &target, &group).await.map(|files| (group, files)) }
        });
        let mut done: Vec<_> = crate::in_parallel(jobs.collect(), self.lanes()).try_collect().await?;
        let (mut base, mut backoff) = (table.clone(), Backoff::default());
        while !done.is_empty() {
            let paths: HashSet<_> = done.iter().flat_map(|(group, _)| group.paths()).collect();
            let change = Change::rewrite(paths.clone(), done.iter().flat_map(|(_, files)| files.clone()).collect());
            match base.commit(&change).await {
                Err(MetadataError::Conflict { .. }) if backoff.pause().await => base = base.reload().await?,
                committed => return committed.map(|_| tally(&done, planned - done.len())).map_err(Into::into),
            }
            // Keep the work on the partitions that the other writer left alone.
            let layout = |table: &Table| (table.metadata().default_partition_spec_id(), table.schema().schema_id());
            let now = base.plan(&Selection::Paths(Arc::new(paths))).await?.files;
            let now: HashMap<_, _> = now.iter().map(|file| (file.entry.path(), file.token())).collect();
            let is_intact =
                |group: &Group| group.0.iter().all(|file| now.get(file.entry.path()) == Some(&file.token()));
            let spoilt: Vec<_> =
                done.extract_if(.., |(group, _)| layout(&base) != layout(table) || !is_intact(group)).collect();
            self.discard(spoilt.iter().flat_map(|(_, files)| files).map(DataFile::file_path).collect::<Vec<_>>())
                .await?;
        }
        Ok(tally(&done, planned))
    }

    async fn rewrite_group(&self, table: &Table, target: &WriteTarget, group: &Group) -> Result<Vec<DataFile>> {
        const USUAL_COMPRESSION: u64 = 8;
        let mut rows = self.read_files(table.schema(), StoredFile::all(table, &group.0)?)?;
        // The writer sorts what it holds. More than that is sorted first, so that the new files do not overlap.
        let size: u64 = group.0.iter().map(|file| file.entry.size()).sum();
        let order = table.metadata().default_sort_order().fields.iter().map_while(|field| {
            let own = table
                .schema()
                .as_struct()
                .field_by_id(field.source_id)
                .filter(|_| field.transform == Transform::Identity)?;
            Some(
                column(&own.name)
                    .sort(field.direction == SortDirection::Ascending, field.null_order == NullOrder::First),
            )
        });
        let order: Vec<_> = order.collect();
        if !order.is_empty() && size * USUAL_COMPRESSION > SortedWriter::capacity(self) as u64 / 2 {
            rows = rows.sort(order)?;
        }
        let (files, spec, first) =
            (self.write(target, rows).await?, table.metadata().default_partition_spec(), &group.0[0].entry);
        if !files.is_empty() {
            return Ok(files);
        }
        let value = |at: usize| {
            (first.spec_id() == spec.spec_id()).then(|| first.partition()[at].clone().map(Literal::Primitive)).flatten()
        };
        Ok(vec![self.write_empty(target, (0..spec.fields().len()).map(value).collect()).await?])
    }
}

fn tally(done: &[(Group, Vec<DataFile>)], partitions_skipped: usize) -> Compacted {
    let (old, new) = (done.iter().flat_map(|(group, _)| &group.0), done.iter().flat_map(|(_, files)| files));
    let deletes: HashSet<_> = old.clone().flat_map(|file| &file.deletes).map(|delete| delete.path()).collect();
    Compacted {
        partitions: done.len(),
        files_removed: old.clone().count(),
        delete_files_removed: deletes.len(),
        bytes_removed: old.map(|file| file.entry.size()).sum(),
        files_added: new.clone().count(),
        bytes_added: new.map(DataFile::file_size_in_bytes).sum(),
        partitions_skipped,
    }
}
