use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use icebrew_metadata::{Pruning, Selection, Table};
use serde::Serialize;

use super::Scan;
use crate::{Engine, Result};

/// What a query with some condition would open.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub snapshot_id: Option<i64>,
    #[serde(flatten)]
    pub pruning: Pruning,
    pub delete_files_read: usize,
    pub rows_read: u64,
    pub bytes_read: u64,
}

impl Engine {
    /// Plans the scan of `table` within `query`, and opens no data file.
    pub(crate) async fn explain_scan(&self, table: &Table, query: DataFrame) -> Result<Explanation> {
        // The optimiser brings the condition into the form that a real scan is given.
        let mut filters = None;
        query.into_optimized_plan()?.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                filters.get_or_insert_with(|| scan.filters.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let selection = match filters {
            Some(filters) => Scan::of(self, table)?.selection(self.state(), &filters)?,
            None => Selection::Paths(Arc::default()),
        };
        let plan = table.plan(&selection).await?;
        let deletes: HashSet<_> =
            plan.files.iter().flat_map(|file| &file.deletes).map(|delete| delete.path()).collect();
        Ok(Explanation {
            snapshot_id: table.snapshot().map(|snapshot| snapshot.snapshot_id()),
            delete_files_read: deletes.len(),
            rows_read: plan.files.iter().map(|file| file.entry.records()).sum(),
            bytes_read: plan.files.iter().map(|file| file.entry.size()).sum(),
            pruning: plan.pruning,
        })
    }
}
