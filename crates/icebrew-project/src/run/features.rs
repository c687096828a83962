//! Builds the stale days of one feature set, and pushes those that are online.

use iceberg::spec::DataFile;
use icebrew_core::describe;
use icebrew_features::{FeatureSetSpec, Input, Inputs, Timeline};
use icebrew_table::TableName;

use super::publish::Draft;
use super::{Run, Work};
use crate::graph::{FEATURES, Node};
use crate::state::Entry;
use crate::{DayStatus, ProjectError, Result};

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
            let timeline = self.world.timeline(&name);
            if let Timeline::Copies(copies) = &timeline
                && let Some(first) = copies.days.first().filter(|first| **first > days[0].day())
            {
                let note = format!(
                    "`{name}` has no copy before {first}, so `{}` sees no rows of it until then; see `since`.",
                    node.name
                );
                self.report.notes.push(note);
            }
            let input = match (self.world.tables.get(&name), self.world.graph.nodes.get(&name)) {
                (Some(table), Some(input)) => Input::of_table(engine, table.with_layout(&input.layout)?, timeline)?,
                (None, Some(input)) => Input::new(engine.read_files(&input.layout.schema, Vec::new())?, timeline),
                (Some(table), None) => Input::of_table(engine, table.clone(), timeline)?,
                (None, None) => continue,
            };
            inputs.insert(name, input);
        }
        let mut draft = Draft::open(&self.world, node).await?;
        for (day, staged) in set.stage(engine, &inputs, &days, &draft.table, &|| self.progress.advance(1)).await? {
            let files = match staged {
                Ok(files) => files,
                Err(error) => {
                    draft.hold_back(day, describe(&*error));
                    continue;
                }
            };
            let rows = files.iter().map(DataFile::record_count).sum();
            draft.accounting.rows += rows;
            if let Some(failure) = draft.gate(self, day, &files).await? {
                draft.withhold(self, day, &files, failure).await?;
                engine.discard(files.iter().map(DataFile::file_path).collect::<Vec<_>>()).await?;
                draft.accounting.withheld += rows;
                continue;
            }
            let (definition, input) = (node.definition.fingerprint(), self.world.feature_token(node, day));
            draft.accept(day, Entry { definition, input, rows, ..Entry::default() }, files, Vec::new());
            draft.accounting.written += rows;
            draft.conclude(DayStatus::built(day));
        }
        self.publish(vec![draft]).await
    }

    /// Brings what is published, and so has passed its checks, to the sets' readers.
    pub(super) async fn hand_out_features(&mut self, is_whole_project: bool) -> Result<()> {
        let (project, mut online) = (self.world.project, None);
        for (name, set) in project.file.features.iter().filter(|(_, set)| !set.retired) {
            let name = TableName::new(FEATURES, name);
            let is_meant = self.scope.includes(&name) || is_whole_project && set.is_written();
            let table = if is_meant { project.warehouse.find(&name).await? } else { None };
            let Some(table) = table.filter(|table| table.snapshot().is_some()) else { continue };
            set.store_settings(&table).await?;
            if set.online {
                let push = async {
                    let store = match online.take() {
                        Some(store) => store,
                        None => project.online_store().await?,
                    };
                    Ok::<_, ProjectError>(project.features().push(&name.table, &**online.insert(store), false).await?)
                };
                match push.await {
                    Ok(pushed) => self
                        .report
                        .pushes
                        .extend((pushed.full || pushed.written + pushed.deleted > 0).then_some(pushed)),
                    Err(error) => {
                        self.report.failed_pushes.push(format!("`{name}` is not pushed: {}", describe(&error)))
                    }
                }
            }
        }
        Ok(())
    }
}
