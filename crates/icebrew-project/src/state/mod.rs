//! What is built, what the sources hold, and so what is stale. It writes nothing.

mod action_days;
mod copy_days;
mod definition;
mod edits;
mod feature_days;
mod holds;
mod ledger;
mod lines;
mod origin;
mod record;
mod training;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use icebrew_actions::{Listing, SourceSpec};
use icebrew_core::{Day, Slot};
use icebrew_table::{Table, TableName};

pub(crate) use self::action_days::{dated_token, undated_token};
pub(crate) use self::definition::{Definition, Difference, changes_between};
pub(crate) use self::edits::Edit;
pub(crate) use self::holds::Holds;
pub(crate) use self::ledger::{Copied, Entry, Ledger};
pub(crate) use self::lines::{LINES_FOLDER, LineRecord};
pub(crate) use self::origin::{Amounts, Origin, frozen_status};
pub(crate) use self::record::{read_record_or_default, replace_record, update_record};
pub(crate) use self::training::TrainingSets;
use crate::graph::{Graph, Kind, Node};
use crate::{DayState, DayStatus, Project, Result, TableReport};

/// By day. `None` is for what concerns the table as a whole.
pub(crate) type Statuses = BTreeMap<Option<Slot>, DayStatus>;

/// What the caller lets a run do to one table.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Permits {
    pub(crate) rebuild: bool,
    pub(crate) allow_loss: bool,
    /// Whether days that retention dropped are built again.
    pub(crate) restore: bool,
    /// Whether a database is copied although it was today.
    pub(crate) copy_again: bool,
}

pub(crate) struct World<'a> {
    pub(crate) project: &'a Project,
    pub(crate) graph: &'a Graph,
    /// Every input too, where it exists.
    pub(crate) tables: BTreeMap<TableName, Table>,
    pub(crate) ledgers: BTreeMap<TableName, Ledger>,
    pub(crate) listings: BTreeMap<String, Listing>,
    /// Of the tables that have been looked at, in the graph's order.
    pub(crate) statuses: BTreeMap<TableName, Statuses>,
}

impl<'a> World<'a> {
    /// Lists only the sources that `wanted` tables read.
    pub(crate) async fn load(project: &'a Project, graph: &'a Graph, wanted: impl Fn(&Node) -> bool) -> Result<Self> {
        let inputs = graph.nodes.values().flat_map(Node::inputs).map(|(input, _)| input);
        let names: BTreeSet<_> = graph.nodes.keys().chain(&graph.retired).cloned().chain(inputs).collect();
        let load = |name: TableName| {
            let warehouse = project.warehouse.clone();
            let load = tokio::spawn(async move {
                let table = warehouse.find(&name).await?;
                Ok::<_, crate::ProjectError>((name, Ledger::of(table.as_ref()).await?, table))
            });
            async move { load.await? }
        };
        let sources: BTreeSet<_> = graph
            .nodes
            .values()
            .filter(|node| wanted(node))
            .filter_map(Node::action)
            .map(|action| &action.source)
            .collect();
        let list = |name: &'a String| async move {
            Ok::<_, crate::ProjectError>((
                name.clone(),
                project.file.sources[name].list(&project.warehouse, &project.folder).await?,
            ))
        };
        let (loaded, listings) = futures::try_join!(
            try_join_all(names.into_iter().map(load).collect::<Vec<_>>()),
            try_join_all(sources.into_iter().map(list).collect::<Vec<_>>())
        )?;
        let (tables, ledgers, statuses) = Default::default();
        let mut world = Self { project, graph, tables, ledgers, listings: listings.into_iter().collect(), statuses };
        for (name, ledger, table) in loaded {
            world.tables.extend(table.map(|table| (name.clone(), table)));
            world.ledgers.insert(name, ledger);
        }
        graph.nodes.values().try_for_each(|node| world.check_redefinition(node))?;
        Ok(world)
    }

    pub(crate) fn source(&self, name: &str) -> &'a SourceSpec {
        &self.project.file.sources[name]
    }

    /// Every day of every table.
    pub(crate) async fn reports(&mut self) -> Result<Vec<TableReport>> {
        let graph = self.graph;
        let mut tables = Vec::new();
        for node in graph.nodes.values() {
            let mut statuses = self.survey(node, Default::default(), None, false).await?;
            if let Some(table) = self.tables.get(&node.name) {
                Holds::of(table).await?.mark(&mut statuses);
            }
            if let Difference::Refused(difference) = self.difference(node) {
                statuses.insert(None, DayStatus::new(None, DayState::Changed, difference));
            }
            tables.push(TableReport {
                table: node.name.clone(),
                days: statuses.values().cloned().collect(),
                accounting: None,
            });
            self.statuses.insert(node.name.clone(), statuses);
        }
        let retired = |name: &TableName| {
            let days = self.ledgers[name]
                .days
                .keys()
                .map(|&day| DayStatus { state: DayState::Retired, ..DayStatus::built(day) });
            TableReport { table: name.clone(), days: days.collect(), accounting: None }
        };
        tables.extend(graph.retired.iter().map(retired));
        Ok(tables)
    }

    /// Each day of a table. `last` extends a feature set past the days that its inputs have.
    ///
    /// Its inputs must be in `statuses`. If `inputs_are_final`, a stale input day blocks; otherwise it is taken to
    /// be built first.
    pub(crate) async fn survey(
        &self,
        node: &Node,
        permits: Permits,
        last: Option<Day>,
        inputs_are_final: bool,
    ) -> Result<Statuses> {
        let days = match &node.kind {
            Kind::Action(action) => self.action_days(node, action, permits).await?,
            Kind::Copy(_) => self.copy_days(node, permits),
            Kind::Features(_) => self.feature_days(node, permits, last, inputs_are_final),
        };
        let edits = &self.ledgers[&node.name].edits;
        let noted = |status: DayStatus| match status.day {
            Some(day) if status == DayStatus::built(day) && edits.contains_key(&day) => {
                DayStatus::new(day, DayState::Built, "changed by a manual write, which building it again would undo")
            }
            _ => status,
        };
        Ok(days.into_iter().map(|status| (status.day, noted(status))).collect())
    }
}
