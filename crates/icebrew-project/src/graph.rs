//! The tables that a project builds, compiled, each after its inputs.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use icebrew_actions::{ActionDefinition, PostgresSpec};
use icebrew_core::{ARRIVAL_DAY, Every, Suggestion, describe};
use icebrew_features::{Copies, FeatureSetSpec, Input, Inputs, Timeline};
use icebrew_table::{Layout, PartitionField, TableName};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::database::Reading;
use crate::state::Definition;
use crate::{Project, ProjectError, Result};

pub(crate) const ACTIONS: &str = "actions";
pub(crate) const FEATURES: &str = icebrew_features::NAMESPACE;
pub(crate) const RAW: &str = "raw";
pub(crate) const REJECTS: &str = "rejects";
pub(crate) const QUALITY: &str = "quality";

pub(crate) struct Graph {
    pub(crate) nodes: IndexMap<TableName, Node>,
    pub(crate) retired: Vec<TableName>,
}

pub(crate) struct Node {
    pub(crate) name: TableName,
    pub(crate) kind: Kind,
    pub(crate) definition: Definition,
    pub(crate) layout: Layout,
}

pub(crate) enum Kind {
    Action(Box<ActionDefinition>),
    Features(Box<FeatureSetSpec>),
    Copy(Box<PostgresSpec>),
}

impl Node {
    pub(crate) fn action(&self) -> Option<&ActionDefinition> {
        if let Kind::Action(action) = &self.kind { Some(action) } else { None }
    }

    pub(crate) fn set(&self) -> Option<&FeatureSetSpec> {
        if let Kind::Features(set) = &self.kind { Some(set) } else { None }
    }

    pub(crate) fn copy(&self) -> Option<&PostgresSpec> {
        if let Kind::Copy(copy) = &self.kind { Some(copy) } else { None }
    }

    pub(crate) fn every(&self) -> Every {
        self.definition.every()
    }

    pub(crate) fn inputs(&self) -> Vec<(TableName, icebrew_features::Window)> {
        self.set().map(FeatureSetSpec::windows).unwrap_or_default()
    }
}

impl Graph {
    /// Fails on anything in the project that cannot run. It reads no rows.
    pub(crate) fn compile(project: &Project) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            match Self::compile_with(project, false).await {
                // A set may use a column that its database has gained since the last copy.
                Err(error) if !project.file.databases.is_empty() => {
                    Self::compile_with(project, true).await.or(Err(error))
                }
                graph => graph,
            }
        })
    }

    async fn compile_with(project: &Project, asks_databases: bool) -> Result<Self> {
        let file = &project.file;
        let retired_actions =
            file.actions.iter().filter(|(_, action)| action.retired).map(|(name, _)| TableName::new(ACTIONS, name));
        let retired_sets =
            file.features.iter().filter(|(_, set)| set.retired).map(|(name, _)| TableName::new(FEATURES, name));
        let mut graph = Self { nodes: IndexMap::new(), retired: retired_actions.chain(retired_sets).collect() };
        for (name, spec) in file.databases.iter().filter_map(|(name, source)| Some((name, source.postgres.as_ref()?))) {
            graph.nodes.insert(TableName::new(RAW, name), compile_copy(project, name, spec, asks_databases).await?);
        }
        for name in project.registry.action_names().map(|name| TableName::new(ACTIONS, name)) {
            if !graph.retired.contains(&name) {
                graph.nodes.insert(name.clone(), compile_action(project, name)?);
            }
        }
        let sets = file.features.iter().filter(|(_, set)| !set.retired && !set.is_written());
        let mut unplaced: IndexMap<_, _> = sets.map(|(name, set)| (TableName::new(FEATURES, name), set)).collect();
        while let Some(first) = unplaced.keys().next() {
            let is_ready = |set: &&FeatureSetSpec| set.windows().iter().all(|(input, _)| !unplaced.contains_key(input));
            let cycle = || {
                project.invalid(&first.to_string(), format!("inputs form a cycle among {}", unplaced.keys().join(", ")))
            };
            let position = unplaced.values().position(is_ready).ok_or_else(cycle)?;
            if let Some((name, set)) = unplaced.shift_remove_index(position) {
                graph.nodes.insert(name.clone(), graph.compile_features(project, name, set).await?);
            }
        }
        graph.check_suites(project).await?;
        project.check_retention(&graph).await?;
        Ok(graph)
    }

    pub(crate) fn timeline(&self, table: &TableName) -> Timeline {
        match self.nodes.get(table).map(|node| &node.kind) {
            Some(Kind::Action(action)) => Timeline::Events { time: action.time.clone() },
            Some(Kind::Features(_)) => Timeline::Features,
            Some(Kind::Copy(copy)) => {
                let changes = copy.updated_at.clone().map(|updated_at| (copy.key.clone(), updated_at));
                Timeline::Copies(Copies { days: Vec::new(), changes })
            }
            None if table.namespace == FEATURES => Timeline::Features,
            None => Timeline::Untimed,
        }
    }

    pub(crate) fn actions_of<'a>(&'a self, source: &'a str) -> impl Iterator<Item = (&'a Node, &'a ActionDefinition)> {
        self.nodes
            .values()
            .filter_map(|node| Some((node, node.action()?)))
            .filter(move |(_, action)| action.source == source)
    }

    /// The tables that are built from `table`, at any distance.
    pub(crate) fn downstream(&self, table: &TableName) -> Vec<&TableName> {
        let mut found = Vec::new();
        for node in self.nodes.values() {
            if node.inputs().iter().any(|(input, _)| input == table || found.contains(&input)) {
                found.push(&node.name);
            }
        }
        found
    }

    /// The tables that `targets` name: namespaces, or tables with or without theirs. With none, all.
    pub(crate) fn select(&self, targets: &[String]) -> Result<BTreeSet<TableName>> {
        let mut selected = BTreeSet::from_iter(self.nodes.keys().filter(|_| targets.is_empty()).cloned());
        for target in targets {
            let is_named = |name: &&TableName| [&name.namespace, &name.table, &name.to_string()].contains(&target);
            selected.extend(self.nodes.keys().filter(is_named).cloned());
            if [ACTIONS, FEATURES].contains(&target.as_str()) || self.nodes.keys().any(|name| is_named(&name)) {
                continue;
            }
            return Err(ProjectError::InvalidRequest(match self.retired.iter().find(is_named) {
                Some(name) => format!("`{name}` is retired"),
                None => format!("the project builds no `{target}`{}", self.nearest(target)),
            }));
        }
        Ok(selected)
    }

    fn nearest(&self, name: &str) -> Suggestion {
        Suggestion::nearest(name, self.nodes.keys().map(ToString::to_string))
    }

    /// The inputs of the set `name`, with their columns and no rows.
    pub(crate) async fn empty_inputs(
        &self,
        project: &Project,
        name: &TableName,
        set: &FeatureSetSpec,
    ) -> Result<Inputs> {
        let invalid = |problem: String| project.invalid(&name.to_string(), problem);
        let mut inputs = Inputs::new();
        for (input, _) in set.windows() {
            let is_ours =
                self.nodes.contains_key(&input) || self.retired.contains(&input) || input.namespace == ACTIONS;
            let foreign = if is_ours { None } else { project.warehouse.find(&input).await? };
            let schema = match (self.nodes.get(&input), &foreign) {
                (Some(node), _) => &node.layout.schema,
                (None, Some(table)) => table.schema().as_ref(),
                _ if self.retired.contains(&input) => {
                    return Err(invalid(format!("its input `{input}` is retired; retire this set too")));
                }
                _ => return Err(invalid(format!("there is no table `{input}`{}", self.nearest(&input.to_string())))),
            };
            let rows = project.engine().read_files(schema, Vec::new())?;
            inputs.insert(input.clone(), Input::new(rows, self.timeline(&input)));
        }
        Ok(inputs)
    }

    async fn compile_features(&self, project: &Project, name: TableName, set: &FeatureSetSpec) -> Result<Node> {
        self.check_intervals(set).map_err(|problem| project.invalid(&name.to_string(), problem))?;
        let layout = set.layout(project.engine(), &self.empty_inputs(project, &name, set).await?).await;
        let layout = layout.map_err(|error| project.invalid(&name.to_string(), describe(&error)))?;
        Ok(Node {
            name,
            kind: Kind::Features(set.clone().into()),
            definition: Definition::of(set, project.file.timezone),
            layout,
        })
    }

    fn check_intervals(&self, set: &FeatureSetSpec) -> Result<(), String> {
        let (windows, mut is_paced) = (set.windows(), set.every.is_daily());
        for (input, window) in windows.iter().filter_map(|(input, window)| Some((self.nodes.get(input)?, window))) {
            let (name, every) = (&input.name, input.every());
            let divides = set.every.minutes() % every.minutes() == 0;
            is_paced |= divides;
            if input.action().is_some() && !divides || !window.fits(every) {
                return Err(format!(
                    "`{name}` is built every {every}, so it has no window of {window} every {}",
                    set.every
                ));
            }
        }
        is_paced.ok_or_else(|| format!("none of its inputs is built every {}", set.every))
    }

    /// A suite on a mistyped table would guard nothing.
    async fn check_suites(&self, project: &Project) -> Result<()> {
        for (name, suite) in &project.file.checks {
            let Some(table) = &suite.table else { continue };
            if let Some(problem) = self.unknown_table(project, table).await? {
                return Err(project.invalid(&format!("checks.{name}.table"), problem));
            }
        }
        Ok(())
    }

    /// The complaint about a table that neither exists nor is the project's to make.
    pub(crate) async fn unknown_table(&self, project: &Project, table: &TableName) -> Result<Option<String>> {
        let is_known = self.nodes.contains_key(table)
            || self.retired.contains(table)
            || table.namespace == FEATURES && project.file.features.contains_key(&table.table)
            || *table == crate::quality::results_table()
            || project.topics().any(|(.., raw)| raw == table)
            || table.namespace == REJECTS && project.file.sources.contains_key(&table.table)
            || project.warehouse.find(table).await?.is_some();
        Ok((!is_known).then(|| format!("there is no table `{table}`{}", self.nearest(&table.to_string()))))
    }
}

fn compile_action(project: &Project, name: TableName) -> Result<Node> {
    let invalid = |error| project.invalid(&name.to_string(), describe(&error));
    let mut action = project.registry.definition(&name.table, project.file.timezone).map_err(invalid)?;
    if project.file.databases.contains_key(&action.source) {
        let problem =
            format!("`{0}` is a database, which has no events to parse; sets read it as `{RAW}.{0}`", action.source);
        return Err(project.invalid(&format!("{name}.source"), problem));
    } else if !project.file.sources.contains_key(&action.source) {
        let nearest = Suggestion::nearest(&action.source, project.file.sources.keys());
        return Err(
            project.invalid(&format!("{name}.source"), format!("there is no source `{}`{nearest}", action.source))
        );
    }
    action.every = project.file.sources[&action.source].every;
    let layout = action.layout(project.engine(), &project.registry).map_err(invalid)?;
    Ok(Node {
        name,
        definition: Definition::of(&action, project.file.timezone),
        kind: Kind::Action(action.into()),
        layout,
    })
}

/// Its columns are those of the last copy, so that only copying needs the database.
async fn compile_copy(project: &Project, source: &str, spec: &PostgresSpec, asks_database: bool) -> Result<Node> {
    let name = TableName::new(RAW, source);
    let layout = match project.warehouse.find(&name).await?.filter(|table| table.snapshot().is_some() && !asks_database)
    {
        Some(table) => by_arrival_day(table.schema().as_ref().clone()),
        None => {
            let reading = Reading::begin(project, spec).await;
            copy_layout(
                &reading.map_err(|error| project.invalid(&format!("sources.{source}.postgres"), describe(&error)))?,
            )?
        }
    };
    let definition =
        Definition::of(&serde_json::json!({ "key": spec.key, "updated_at": spec.updated_at }), project.file.timezone);
    Ok(Node { name, kind: Kind::Copy(spec.clone().into()), definition, layout })
}

pub(crate) fn copy_layout(reading: &Reading) -> Result<Layout> {
    let mut columns = arrow::datatypes::SchemaBuilder::from(reading.schema().fields());
    columns.push(arrow::datatypes::Field::new(ARRIVAL_DAY, arrow::datatypes::DataType::Date32, true));
    Ok(by_arrival_day(icebrew_table::iceberg_schema(&columns.finish())?))
}

fn by_arrival_day(schema: iceberg::spec::Schema) -> Layout {
    Layout { schema, partitioning: vec![PartitionField::identity(ARRIVAL_DAY)], sort: Vec::new() }
}
