//! Searches and rewrites a table's files, on every core.

use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::{DataFile, Schema};
use icebrew_table::{Engine, SortedWriter, StoredFile, WriteTarget, in_parallel};
use itertools::Itertools;

use super::Cleaner;
use crate::Result;

/// More than there are cores, since a search of a remote file mostly waits.
const SEARCHES_PER_CORE: usize = 4;

/// What takes the place of one file.
pub(super) struct Rewritten {
    pub(super) files: Vec<DataFile>,
    /// How many rows are removed or blanked.
    pub(super) changed: u64,
    /// Of those, the ones that are removed.
    pub(super) gone: u64,
}

impl Cleaner {
    /// The names of the columns to look in.
    pub(super) fn columns(&self, schema: &Schema) -> Vec<String> {
        column_names(schema).filter(|name| self.reads(name)).collect()
    }

    /// How many rows of each file it would change. It leaves a file once it has found `enough`.
    pub(super) async fn count(
        self: &Arc<Self>,
        engine: &Engine,
        schema: &Schema,
        files: Vec<StoredFile>,
        enough: u64,
    ) -> Result<Vec<u64>> {
        let columns = self.columns(schema);
        if columns.is_empty() {
            return Ok(vec![0; files.len()]);
        }
        let shared = Arc::new((engine.clone(), schema.clone(), columns));
        let search = |file| {
            let (cleaner, shared) = (Arc::clone(self), Arc::clone(&shared));
            async move {
                let (engine, schema, columns) = &*shared;
                let (mut batches, mut count) = (engine.stream_files(schema, &[file], columns)?, 0);
                while count < enough
                    && let Some(batch) = batches.try_next().await?
                {
                    count += cleaner.clean(&batch)?.1;
                }
                Ok(count)
            }
        };
        let at_once = SEARCHES_PER_CORE * engine.settings().cores;
        in_parallel(files.into_iter().map(search).collect(), at_once).try_collect().await
    }

    pub(super) async fn rewrite(
        self: &Arc<Self>,
        engine: &Engine,
        target: &WriteTarget,
        files: Vec<StoredFile>,
    ) -> Result<Vec<Rewritten>> {
        let shared = Arc::new((engine.clone(), target.clone(), column_names(target.schema()).collect_vec()));
        let rewrite = |file| {
            let (cleaner, shared) = (Arc::clone(self), Arc::clone(&shared));
            async move {
                let (engine, target, columns) = &*shared;
                let mut batches = engine.stream_files(target.schema(), &[file], columns)?;
                let (mut writer, mut changed, mut gone) = (SortedWriter::new(engine, target)?, 0, 0);
                while let Some(batch) = batches.try_next().await? {
                    let (cleaned, count) = cleaner.clean(&batch)?;
                    changed += count;
                    gone += (batch.num_rows() - cleaned.num_rows()) as u64;
                    writer.write(&cleaned).await?;
                }
                Ok(Rewritten { files: writer.finish().await?, changed, gone })
            }
        };
        in_parallel(files.into_iter().map(rewrite).collect(), engine.lanes()).try_collect().await
    }
}

fn column_names(schema: &Schema) -> impl Iterator<Item = String> {
    schema.as_struct().fields().iter().map(|field| field.name.clone())
}
