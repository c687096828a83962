//! Builds the stale days of one feature set.

use futures::{StreamExt, stream};
use iceberg::spec::DataFile;
use icebrew_core::describe;
use icebrew_features::{FeatureSetSpec, Input, Inputs};
use icebrew_table::WriteTarget;

use super::publish::Draft;
use super::{Run, Work};
use crate::graph::Node;
use crate::state::Entry;
use crate::{DayStatus, Result};

impl Run<'_> {
    pub(super) async fn build_features(&mut self, node: &Node, set: &FeatureSetSpec) -> Result<()> {
        let days: Vec<_> = self.stale_days(&node.name).filter_map(|status| status.day).collect();
        if days.is_empty() {
            return Ok(());
        }
        self.progress.start(&node.name.to_string(), Work::Days(days.len() as u64));
        let engine = self.world.project.engine();
        let mut inputs = Inputs::new();
        for (name, _) in node.inputs() {
            let rows = match (self.world.tables.get(&name), self.world.graph.nodes.get(&name)) {
                (Some(table), Some(input)) => engine.read(&table.with_layout(&input.layout)?)?,
                (None, Some(input)) => engine.read_files(&input.layout.schema, Vec::new())?,
                (Some(table), None) => engine.read(table)?,
                (None, None) => continue,
            };
            inputs.insert(name.clone(), Input { rows, timeline: self.world.graph.timeline(&name) });
        }
        let mut draft = Draft::open(&self.world, node).await?;
        let target = WriteTarget::data(&draft.table)?;

        // A query uses every core while it runs, and none while it is planned or its files are synced.
        let stages = days.into_iter().map(|day| {
            let (set, engine, inputs, target) = (set.clone(), engine.clone(), inputs.clone(), target.clone());
            let stage = async move { set.stage(&engine, &inputs, day, &target).await };
            async move { (day, datafusion::common::runtime::SpawnedTask::spawn(stage).join_unwind().await) }
        });
        let mut stages = stream::iter(stages.collect::<Vec<_>>()).buffered(engine.lanes());
        while let Some((day, staged)) = stages.next().await {
            self.progress.advance(1);
            let files = match staged? {
                Ok(files) => files,
                Err(error) => {
                    draft.hold_back(day, describe(&error));
                    continue;
                }
            };
            let rows = files.iter().map(DataFile::record_count).sum();
            draft.accounting.rows += rows;
            if let Some(failure) = self.inspector.gate(&draft.table, day, &files).await? {
                engine.discard(files.iter().map(DataFile::file_path).collect::<Vec<_>>()).await?;
                draft.accounting.withheld += rows;
                draft.hold_back(day, failure);
                continue;
            }
            let (definition, input) = (node.definition.fingerprint(), self.world.feature_token(node, day));
            draft.accept(day, Entry { definition, input, rows, ..Entry::default() }, files, Vec::new());
            draft.accounting.written += rows;
            draft.conclude(DayStatus::built(day));
        }
        self.publish(vec![draft]).await
    }
}
