//! One graph of two levels: source -> table -> training set, and JSON path -> parser -> column.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_table::TableName;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::{Overview, TableInfo, TableKind};
use crate::{DayState, Project};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Source,
    Action,
    FeatureSet,
    Table,
    TrainingSet,
    Parser,
    Path,
    Column,
}

#[derive(Clone, Debug, Serialize)]
pub struct LineageNode {
    /// `source:`, `table:`, `training:`, `path:`, `parser:` or `column:TABLE:`, and its name.
    pub id: String,
    pub kind: NodeKind,
    pub name: String,
    /// Of a column.
    pub table: Option<TableName>,
    pub state: Option<DayState>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Lineage<'a> {
    pub nodes: Vec<&'a LineageNode>,
    /// From the id of what is read to the id of what reads it.
    pub edges: Vec<(&'a str, &'a str)>,
    /// The tables and training sets that a change to the focus could change.
    pub affected: Vec<&'a LineageNode>,
}

/// Nodes are named by their position.
#[derive(Default)]
pub(super) struct Links {
    nodes: IndexMap<String, LineageNode>,
    forward: BTreeSet<(usize, usize)>,
    backward: BTreeSet<(usize, usize)>,
}

impl From<TableKind> for NodeKind {
    fn from(kind: TableKind) -> Self {
        match kind {
            TableKind::Action => Self::Action,
            TableKind::FeatureSet => Self::FeatureSet,
            TableKind::Table => Self::Table,
        }
    }
}

impl NodeKind {
    fn is_detail(self) -> bool {
        matches!(self, Self::Parser | Self::Path | Self::Column)
    }
}

impl Links {
    pub(super) fn of(project: &Project, tables: &BTreeMap<TableName, TableInfo>) -> Self {
        let mut links = Self::default();
        for (name, source) in &project.file.sources {
            let node = links.plain("source", NodeKind::Source, name);
            if let Some(table) = source.table.as_ref().and_then(|table| tables.get(table)) {
                let table = links.table(table);
                links.add(table, node);
            }
        }
        for name in project.registry.parser_names() {
            let parser = links.plain("parser", NodeKind::Parser, name);
            let declared = project.file.parsers.get(name).map(|parser| &parser.inputs).filter(|all| !all.is_empty());
            let read = match (declared, project.registry.attribute(name)) {
                (Some(inputs), _) => {
                    inputs.values().map(|input| links.plain("parser", NodeKind::Parser, input)).collect()
                }
                (_, attribute) => {
                    let paths = attribute.iter().flat_map(|attribute| attribute.paths());
                    paths.map(|path| links.plain("path", NodeKind::Path, path.trim_start_matches("$."))).collect_vec()
                }
            };
            read.into_iter().for_each(|read| links.add(read, parser));
        }
        tables.values().for_each(|table| links.add_table(table, tables));
        links
    }

    fn add_table(&mut self, info: &TableInfo, tables: &BTreeMap<TableName, TableInfo>) {
        let own = self.table(info);
        let mut read = Vec::from_iter(info.source.iter().map(|name| self.plain("source", NodeKind::Source, name)));
        read.extend(info.inputs.iter().filter_map(|input| Some(self.table(tables.get(input)?))));
        read.extend(info.lineage.rows.iter().filter_map(|(table, name)| Some(self.column(tables.get(table)?, name))));
        read.into_iter().for_each(|read| self.add(read, own));
        for entry in &info.columns {
            // A count of rows reads no column, and comes from those that decide the rows.
            let origins =
                info.lineage.columns.get(&entry.name).map(|own| if own.is_empty() { &info.lineage.rows } else { own });
            let origins = origins.into_iter().flatten();
            let mut read =
                origins.filter_map(|(table, name)| Some(self.column(tables.get(table)?, name))).collect_vec();
            read.extend(entry.parser.iter().map(|parser| self.plain("parser", NodeKind::Parser, parser)));
            let column = self.column(info, &entry.name);
            read.into_iter().for_each(|read| self.add(read, column));
        }
        for (name, features) in &info.training_sets.0 {
            let training = self.plain("training", NodeKind::TrainingSet, name);
            let columns = features.iter().map(|feature| self.column(info, feature)).collect_vec();
            columns.into_iter().chain([own]).for_each(|read| self.add(read, training));
        }
    }

    fn node(&mut self, node: LineageNode) -> usize {
        self.nodes.insert_full(node.id.clone(), node).0
    }

    fn plain(&mut self, prefix: &str, kind: NodeKind, name: &str) -> usize {
        self.node(LineageNode { id: format!("{prefix}:{name}"), kind, name: name.to_owned(), table: None, state: None })
    }

    fn table(&mut self, info: &TableInfo) -> usize {
        let (id, name) = (format!("table:{}", info.name), info.name.to_string());
        self.node(LineageNode { id, kind: info.kind.into(), name, table: None, state: info.state })
    }

    fn column(&mut self, info: &TableInfo, name: &str) -> usize {
        let (id, table) = (format!("column:{}:{name}", info.name), Some(info.name.clone()));
        self.node(LineageNode { id, kind: NodeKind::Column, name: name.to_owned(), table, state: info.state })
    }

    fn add(&mut self, read: usize, reader: usize) {
        self.forward.insert((read, reader));
        self.backward.insert((reader, read));
    }

    /// `starts`, and all that lies at any distance from them. No step leads from a table to a column.
    fn reach(&self, edges: &BTreeSet<(usize, usize)>, starts: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let (mut unvisited, mut found) = (Vec::from_iter(starts), BTreeSet::new());
        while let Some(node) = unvisited.pop() {
            if found.insert(node) {
                let next = edges.range((node, 0)..(node + 1, 0)).map(|&(_, next)| next);
                unvisited.extend(next.filter(|&next| self.is_detail(node) || !self.is_detail(next)));
            }
        }
        found
    }

    fn is_detail(&self, node: usize) -> bool {
        self.nodes[node].kind.is_detail()
    }

    fn part(&self, nodes: &BTreeSet<usize>, affected: BTreeSet<usize>) -> Lineage<'_> {
        let edges = self.forward.iter().filter(|(from, to)| nodes.contains(from) && nodes.contains(to));
        Lineage {
            nodes: nodes.iter().map(|&node| &self.nodes[node]).collect(),
            edges: edges.map(|&(from, to)| (&*self.nodes[from].id, &*self.nodes[to].id)).collect(),
            affected: affected.into_iter().map(|node| &self.nodes[node]).collect(),
        }
    }
}

impl Overview {
    /// The sources, tables and training sets that read or are read.
    pub fn lineage(&self) -> Lineage<'_> {
        let links = &self.graph;
        let coarse = links.forward.iter().filter(|(from, _)| !links.is_detail(*from));
        links.part(&coarse.flat_map(|&(from, to)| [from, to]).collect(), BTreeSet::new())
    }

    /// All that the node `id` comes from and goes into.
    pub fn lineage_of(&self, id: &str) -> Option<Lineage<'_>> {
        let links = &self.graph;
        let focus = links.nodes.get_index_of(id)?;
        let below = links.reach(&links.forward, [focus]);
        // A changed parser can reject rows, so all that reads such a table counts, whichever columns it takes.
        let whole = |&node: &usize| match &links.nodes[node].table {
            Some(table) => links.nodes.get_index_of(&format!("table:{table}")),
            None => (!links.is_detail(node)).then_some(node),
        };
        let affected = links.reach(&links.forward, below.iter().filter(|&&node| node != focus).filter_map(whole));
        Some(links.part(&(&below | &links.reach(&links.backward, [focus])), affected))
    }
}
