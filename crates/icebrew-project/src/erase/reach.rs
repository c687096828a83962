//! Which columns of which tables hold people's ids.

use std::collections::{BTreeMap, BTreeSet};

use icebrew_features::Op;
use icebrew_table::{Table, TableName};

use super::cleaner::IdColumns;
use super::{Cleaner, Erased};
use crate::graph::{ACTIONS, Graph, REJECTS};
use crate::quality::results_table;
use crate::state::Holds;
use crate::{Project, Result};

/// The columns that hold ids under other names: those that say whose a row is, and those that only mention people.
#[derive(Default)]
pub(super) struct Reach(BTreeMap<TableName, (IdColumns, IdColumns)>);

impl Reach {
    pub(super) async fn of(project: &Project, graph: &Graph, erased: &Erased) -> Result<Self> {
        let mut reach = Self::default();
        let actions = project.registry.action_names().filter_map(|name| project.registry.action(name).ok());
        // A retired action may name a source that is gone.
        for source in actions.map(|action| action.pre_transform().source).collect::<BTreeSet<_>>() {
            let identifiers = erased.of_source(project, &source);
            for (name, action) in project.actions_of(&source) {
                let own = &mut reach.0.entry(TableName::new(ACTIONS, name)).or_default().0;
                for identifier in &identifiers {
                    let names =
                        identifier.columns_in(&action).filter_map(|position| action.columns.get_index(position));
                    own.extend(names.map(|(name, _)| (name.to_lowercase(), identifier.ids.clone())));
                }
            }
        }
        for (node, set) in graph.nodes.values().filter_map(|node| Some((node, node.set()?))) {
            let (mut removing, mut blanking) = (Vec::new(), Vec::new());
            for (column, origins) in
                set.lineage(project.engine(), &graph.empty_inputs(project, &node.name, set).await?).await?.columns
            {
                let aggregate = column.rsplit_once('_').and_then(|(name, _)| set.aggregate.get(name));
                // Any other number that comes from ids counts them, and equals one only by chance.
                let is_picked = aggregate.is_some_and(|it| matches!(it.op, Op::First | Op::Last | Op::Min | Op::Max));
                let stored = node.layout.schema.field_by_name_case_insensitive(&column).map(|field| &*field.field_type);
                let is_number = stored
                    .and_then(|stored| stored.as_primitive_type())
                    .is_some_and(|it| *it != iceberg::spec::PrimitiveType::String);
                let columns = match set.key.iter().any(|key| key.eq_ignore_ascii_case(&column)) {
                    true => &mut removing,
                    false if is_picked || !is_number => &mut blanking,
                    false => continue,
                };
                for (table, origin) in &origins {
                    let (own, mentions) = reach.columns_of(table, erased);
                    let ids = own.into_iter().chain(mentions).filter(|(name, _)| name.eq_ignore_ascii_case(origin));
                    columns.extend(ids.map(|(_, ids)| (column.to_lowercase(), ids)));
                }
            }
            reach.0.insert(node.name.clone(), (removing, blanking));
        }
        Ok(reach)
    }

    fn columns_of(&self, table: &TableName, erased: &Erased) -> (IdColumns, IdColumns) {
        let (mut removing, blanking) = self.0.get(table).cloned().unwrap_or_default();
        removing.extend(erased.0.clone());
        (removing, blanking)
    }

    pub(super) fn cleaner(&self, project: &Project, erased: &Erased, table: &Table) -> Result<Cleaner> {
        let name = table.name();
        Ok(if let Some((source, ..)) = project.topics().find(|(.., landed)| *landed == name) {
            Cleaner::Messages(erased.probe(project, source)?)
        } else if name.namespace == REJECTS && table.schema().field_by_name("raw").is_some() {
            Cleaner::Rejects(erased.probe(project, &name.table)?)
        } else if *name == results_table() {
            Cleaner::CheckResults(erased.clone())
        } else {
            let (removing, blanking) = self.columns_of(&Holds::owner_of(name), erased);
            Cleaner::Rows { removing, blanking }
        })
    }
}
