//! A stored set, as joins and pushes read it: which of its files to search for some labels.

use std::sync::Arc;

use arrow::array::TimestampMicrosecondArray;
use arrow::compute::{max, min};
use futures::TryStreamExt;
use icebrew_table::{Engine, StoredFile, bytes_in};

use super::search::{Search, Terms};
use crate::{FeatureSet, Result};

pub(crate) struct Lookup {
    pub(crate) set: FeatureSet,
    pub(crate) search: Arc<Search>,
}

impl Lookup {
    /// See [`Terms`] for `wait` and `ttl`.
    pub(crate) fn new(engine: &Engine, set: FeatureSet, columns: Vec<String>, wait: i64, ttl: Option<i64>) -> Self {
        let (schema, key, built) = (set.table.schema().as_ref().clone(), set.key.clone(), set.built.clone());
        let terms = Terms { schema, key, built, columns, wait, ttl };
        Self { set, search: Arc::new(Search { engine: engine.clone(), terms }) }
    }

    /// The memory that a label takes, judged by the newest rows unless all columns have a fixed size.
    pub(crate) async fn bytes_per_label(&self) -> Result<usize> {
        const INDEX_BYTES: usize = 80;
        let search = &self.search;
        let fixed: Option<usize> = search
            .stream(&[], &search.terms.columns)?
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width())
            .sum();
        if let Some(bytes) = fixed {
            return Ok(INDEX_BYTES + bytes);
        }
        let files = self.set.files_for(i64::MAX, i64::MAX).await?;
        let sample =
            search.stream(&StoredFile::all(&self.set.table, files.last())?, &search.terms.columns)?.try_next().await?;
        Ok(INDEX_BYTES + sample.map_or(0, |rows| bytes_in(&rows) / rows.num_rows().max(1)))
    }

    /// The files that may serve labels with these times.
    pub(crate) async fn files_for(&self, times: &TimestampMicrosecondArray) -> Result<Vec<StoredFile>> {
        let [first, last] =
            [min(times), max(times)].map(|time| time.unwrap_or(i64::MIN).saturating_sub(self.search.terms.wait));
        Ok(StoredFile::all(&self.set.table, &self.set.files_for(first, last).await?)?)
    }
}
