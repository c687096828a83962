//! One partition's rows to stored files.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::row::Rows;
use iceberg::spec::{DataContentType, DataFile, Struct};

use super::encode::{self, Encoded};
use super::{WriteTarget, describe, sort};
use crate::{Engine, Result};

/// In the name of a file that is as large as the writer's memory allowed. Compaction could not improve on it.
const FULL: &str = "-full";

pub(crate) fn is_full(path: &str) -> bool {
    path.strip_suffix(".parquet").is_some_and(|stem| stem.ends_with(FULL))
}

/// The rows of `batch` that lie in one partition.
pub(super) struct Portion {
    pub(super) batch: RecordBatch,
    pub(super) keys: Option<Arc<Rows>>,
    pub(super) partition: Struct,
    pub(super) rows: Vec<u32>,
    pub(super) is_full: bool,
}

pub(super) struct NewFile {
    pub(super) partition: Struct,
    pub(super) encoded: Encoded,
}

impl Portion {
    /// With `holds_last`, the last file is returned for the caller to name.
    pub(super) async fn write(
        self,
        engine: Engine,
        target: Arc<WriteTarget>,
        holds_last: bool,
    ) -> Result<(Vec<DataFile>, Option<NewFile>)> {
        let Self { batch, keys, partition, mut rows, is_full } = self;
        if let Some(keys) = keys {
            rows = sort::by_keys(&rows, &keys);
        }
        let (rows, compression) = (UInt32Array::from(rows), target.settings.compression()?);
        let encode = |rows| encode::parquet(&batch, rows, target.first_sort_column(), compression);
        let whole = encode(rows.clone()).await?;
        // Only encoding tells the size, and few portions are too large.
        let count = (whole.bytes.len() as f64 / target.settings.target_size as f64).round() as usize;
        let mut pieces = vec![whole];
        if count > 1 {
            pieces.clear();
            for rows in encode::slices(&rows, rows.len().div_ceil(count)).collect::<Vec<_>>() {
                pieces.push(encode(rows).await?);
            }
        }
        let mut pieces: Vec<_> =
            pieces.into_iter().map(|encoded| NewFile { partition: partition.clone(), encoded }).collect();
        let (held, mut files) = (pieces.pop_if(|_| holds_last), Vec::new());
        for piece in pieces {
            files.push(piece.store(&engine, &target, if is_full { FULL } else { "" }).await?);
        }
        Ok((files, held))
    }
}

impl NewFile {
    pub(super) async fn store(self, engine: &Engine, target: &WriteTarget, suffix: &str) -> Result<DataFile> {
        let location = target.new_location(suffix);
        let mut file = describe::data_file(target.schema(), &location, &self.encoded);
        file.partition(self.partition)
            .partition_spec_id(target.spec.spec_id())
            .sort_order_id(target.order.order_id as i32);
        if target.deletes_equal_rows {
            let ids = target.schema().as_struct().fields().iter().map(|field| field.id).collect();
            file.content(DataContentType::EqualityDeletes).equality_ids(Some(ids));
        }
        engine.storage().stage(&location, self.encoded.bytes).await?;
        describe::finish(&file)
    }
}
