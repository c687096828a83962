//! A join on a cluster. The driver keeps the labels, and sends the keys and times of each chunk to an executor.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use datafusion::datasource::memory::MemorySourceConfig;
use futures::{StreamExt, TryStreamExt, stream};
use icebrew_table::remote::{Remote, Task, TaskResult, Work};
use icebrew_table::{StoredFile, concat_rows};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::search::{Search, Terms};
use super::{MatchReport, TrainingSet, find_all, joined_column};
use crate::Result;

/// Of labels and their features, in one task.
pub(super) const CHUNK_BYTES: usize = 256 << 20;
const ROWS_PER_REPLY: usize = 8192;

/// Its input has the labels' times, and then their keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct JoinTask {
    /// For each set: how it is read, the label columns of its key, and its files.
    sets: Vec<(Terms, Vec<String>, Vec<StoredFile>)>,
}

impl Task for JoinTask {
    const NAME: &str = "join";
}

/// A report's counts, with those that it does not serialise.
type Counts = (u64, u64, u64, i128, i64);

impl TrainingSet {
    /// The joined rows of `chunk`, and each set's report.
    pub(super) async fn join_on(
        &self,
        remote: &Remote,
        chunk: Vec<RecordBatch>,
        times: TimestampMicrosecondArray,
    ) -> Result<(Vec<RecordBatch>, Vec<MatchReport>)> {
        let mut sets = Vec::new();
        for (lookup, key) in &self.lookups {
            let names = key.iter().map(|(name, _)| name.clone()).collect_vec();
            sets.push((lookup.search.terms.clone(), names, lookup.files_for(&times).await?));
        }
        let mut columns = vec![(String::new(), Arc::new(times) as ArrayRef)];
        for name in sets.iter().flat_map(|(_, names, _)| names).unique() {
            columns.push((name.clone(), joined_column(&chunk, name)?));
        }
        let keys = RecordBatch::try_from_iter(columns)?;
        let keys = MemorySourceConfig::try_new_exec(&[vec![keys.clone()]], keys.schema(), None)?;
        let labels = concat_rows(&chunk[0].schema(), chunk)?;
        let (mut rows, mut reports, mut next) = (Vec::new(), Vec::new(), 0);
        for reply in remote.replies::<Vec<Counts>>(remote.over(&JoinTask { sets }, vec![keys])?).await? {
            reports.extend(reply.head.into_iter().map(|(labels, matched, expired, ages, oldest)| MatchReport {
                labels,
                matched,
                expired,
                ages,
                oldest,
                ..MatchReport::default()
            }));
            if let Some(features) = reply.rows {
                let labels = labels.slice(next, features.num_rows());
                rows.push(RecordBatch::try_new(self.schema(), [labels.columns(), features.columns()].concat())?);
                next += features.num_rows();
            }
        }
        Ok((rows, reports))
    }
}

impl JoinTask {
    pub(crate) async fn run(self, work: Work) -> TaskResult {
        let chunk: Vec<_> = stream::iter(work.inputs()).flatten().try_collect().await?;
        let (times, mut searches) = (joined_column(&chunk, "")?, Vec::new());
        for (terms, names, files) in self.sets {
            let search = Arc::new(Search { engine: work.engine.clone(), terms });
            let key =
                names.into_iter().zip(search.key_types()?).map(|(name, (_, data_type))| (name, data_type)).collect();
            searches.push((search, key, files));
        }
        let found = find_all(&searches, &chunk, times.as_primitive()).await?;
        for first in (0..times.len()).step_by(ROWS_PER_REPLY) {
            let count = ROWS_PER_REPLY.min(times.len() - first);
            let columns: Vec<_> = found.iter().map(|found| found.columns(first, count)).flatten_ok().try_collect()?;
            let fields =
                columns.iter().map(|values| arrow::datatypes::Field::new("", values.data_type().clone(), true));
            let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(count));
            let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
            work.reply(&Vec::<Counts>::new(), Some(&RecordBatch::try_new_with_options(schema, columns, &options)?))
                .await?;
        }
        let counts = |it: &MatchReport| -> Counts { (it.labels, it.matched, it.expired, it.ages, it.oldest) };
        work.reply(&found.iter().map(|found| counts(&found.report)).collect_vec(), None).await
    }
}
