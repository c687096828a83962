//! All that a catalog shows of a project, read at one time, as plain data.

mod lineage;
mod search;
mod sources;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use icebrew_quality::Series;
use icebrew_table::TableName;
use itertools::Itertools;

pub use self::lineage::{Lineage, LineageNode, NodeKind};
pub use self::search::Hit;
pub use self::sources::{ActionLines, RejectReason, SourceDay, SourceInfo};
pub use self::table::{ColumnEntry, DefinitionChange, TableInfo, TableKind};
use crate::graph::{FEATURES, Graph};
use crate::quality::results_table;
use crate::state::World;
use crate::{ParserUse, Project, Result};

pub struct Overview {
    /// Those that are defined, and all others in the catalog.
    pub tables: BTreeMap<TableName, TableInfo>,
    pub parsers: Vec<ParserUse>,
    pub dags: indexmap::IndexMap<String, icebrew_pipeline::Dag>,
    pub sources: Vec<SourceInfo>,
    /// Of the constraints that the project has now.
    pub checks: Vec<Arc<Series>>,
    graph: lineage::Links,
    /// Every stored series, and the version of `quality.results` that they are from.
    results: (String, Vec<Arc<Series>>),
    published: BTreeMap<TableName, sources::Published>,
}

impl Project {
    /// It writes nothing. An `earlier` one spares reading check results that have not changed.
    pub async fn overview(&self, earlier: Option<&Overview>) -> Result<Overview> {
        let graph = Graph::compile(self).await?;
        let mut world = World::load(self, &graph, |_| true).await?;
        let mut days: BTreeMap<_, _> =
            world.reports().await?.into_iter().map(|report| (report.table, report.days)).collect();
        let declared = self.file.features.keys().map(|name| TableName::new(FEATURES, name));
        let names: BTreeSet<_> =
            itertools::chain!(days.keys().cloned(), declared, self.warehouse.tables().await?).collect();
        let describe = async |name: &TableName| {
            // A table of another engine that does not open must not hide the rest.
            let found = match world.tables.get(name) {
                Some(table) => Ok(Some(table.clone())),
                None => self.warehouse.find(name).await,
            };
            let problem = found.as_ref().err().map(|error| icebrew_core::describe(error));
            let info = self.table_info(&graph, name, found.ok().flatten()).await;
            info.map(|info| TableInfo { problem, ..info })
        };
        let tables: Vec<_> = stream::iter(names.iter().map(describe)).buffered(16).try_collect().await?;
        let dated = tables.into_iter().map(|table| {
            let days = days.remove(&table.name).unwrap_or_default();
            let last_day =
                world.ledgers.get(&table.name).and_then(|ledger| Some(ledger.days.keys().next_back()?.day()));
            (table.name.clone(), table.with_days(days, last_day))
        });
        let tables: BTreeMap<_, _> = dated.collect();

        let version = tables.get(&results_table()).and_then(|results| results.table.as_ref());
        let version = version.map_or("", |table| table.metadata_file()).to_owned();
        let all = match earlier.map(|earlier| &earlier.results) {
            Some((known, all)) if *known == version => all.clone(),
            _ if let Some(rows) = self.results().await? => Series::all(rows).await?.into_iter().map(Arc::new).collect(),
            _ => Vec::new(),
        };
        let place = |series: &Series| {
            let (position, _, suite) = self.file.checks.get_full(&series.suite)?;
            let constraint = suite.constraints.iter().position(|constraint| constraint.measure() == series.measure)?;
            (suite.subject() == series.subject).then_some((position, constraint))
        };
        let checks = all.iter().filter_map(|series| Some((place(series)?, Arc::clone(series))));
        Ok(Overview {
            graph: lineage::Links::of(self, &tables),
            sources: self.file.sources.keys().map(|name| SourceInfo::of(&world, name)).collect(),
            checks: checks.sorted_by_key(|(place, _)| *place).map(|(_, series)| series).collect(),
            published: world.ledgers.iter().map(|(name, ledger)| (name.clone(), ledger.into())).collect(),
            results: (version, all),
            parsers: self.parsers()?,
            dags: self.checked_dags()?.dags,
            tables,
        })
    }
}
