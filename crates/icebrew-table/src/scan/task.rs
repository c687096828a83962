//! A scan on a cluster. DataFusion's own would lose deletes and field ids on its way, so each executor plans the
//! local scan anew, for its own files.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::Expr;
use datafusion_proto::bytes::Serializeable;
use futures::TryStreamExt;
use iceberg::spec::Schema;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Files, Request, Scan, StoredFile};
use crate::remote::{Plan, Remote, Stage, Task, TaskResult, Work};
use crate::{Result, column};

#[derive(Serialize, Deserialize)]
pub(crate) struct ScanTask {
    schema: Schema,
    /// By partition.
    files: Vec<Vec<(u32, StoredFile)>>,
    partition_columns: Vec<i32>,
    with_places: bool,
    projection: Vec<usize>,
    /// They only spare reading, so one that cannot be sent is left out.
    filters: Vec<Vec<u8>>,
    limit: Option<usize>,
}

impl Task for ScanTask {
    const NAME: &str = "scan";
}

/// At most how many rows `table` has, if it is an Iceberg table or files of one.
pub(crate) fn stored_rows(table: &dyn TableProvider) -> Option<u64> {
    Some(match &table.downcast_ref::<Scan>()?.files {
        Files::Listed { files, .. } => files.iter().map(|(_, file)| file.rows).sum(),
        Files::Of(table) => table.snapshot().map_or(0, |snapshot| {
            let total = snapshot.summary().additional_properties.get("total-records");
            total.and_then(|total| total.parse().ok()).unwrap_or(u64::MAX)
        }),
    })
}

impl Scan {
    pub(super) fn stage(
        &self,
        remote: &Remote,
        files: Vec<(u32, StoredFile)>,
        filters: &[Expr],
        request: Request,
    ) -> Result<Plan> {
        let mut groups = vec![(0, Vec::new()); request.partitions.min(files.len()).max(1)];
        for (number, file) in files.into_iter().sorted_by_key(|(_, file)| std::cmp::Reverse(file.rows)) {
            let Some((rows, group)) = groups.iter_mut().min_by_key(|(rows, _)| *rows) else { continue };
            *rows += file.rows;
            group.push((number, file));
        }
        let (rows, schema) =
            (groups.iter().map(|(rows, _)| *rows as usize).sum(), self.columns.project(&request.projection)?);
        let task = ScanTask {
            schema: Schema::clone(&self.schema),
            files: groups.into_iter().map(|(_, group)| group).collect(),
            partition_columns: request.partition_columns,
            with_places: self.columns.fields().len() > self.schema.as_struct().fields().len(),
            projection: request.projection,
            filters: filters.iter().filter_map(|filter| Some(filter.to_bytes().ok()?.into())).collect(),
            limit: request.limit,
        };
        let mut order = remote.order(&task, task.files.len())?;
        order.rows = Some(rows);
        Ok(Arc::new(Stage::new(order, schema.into(), Vec::new())))
    }
}

impl ScanTask {
    pub(crate) async fn run(mut self, work: Work) -> TaskResult {
        let files =
            Files::Listed { files: self.files.swap_remove(work.partition), partition_columns: self.partition_columns };
        let scan = Scan::new(&work.engine, &self.schema, files)?;
        let scan = if self.with_places { scan.with_places() } else { scan };
        let (schema, session) = (Arc::new(scan.columns.project(&self.projection)?), work.engine.session());
        let mut rows = session.read_table(Arc::new(scan))?;
        for filter in self.filters.iter().filter_map(|bytes| Expr::from_bytes_with_ctx(bytes, &session.task_ctx()).ok())
        {
            rows = rows.filter(filter)?;
        }
        let rows = rows.select(schema.fields().iter().map(|field| column(field.name())).collect_vec())?;
        let mut batches = if self.limit.is_some() { rows.limit(0, self.limit)? } else { rows }.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            work.send(RecordBatch::try_new_with_options(Arc::clone(&schema), batch.into_parts().1, &options)?).await?;
        }
        Ok(())
    }
}
