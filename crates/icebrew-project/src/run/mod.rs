//! Builds what is stale, upstream first: stage, inspect, commit.

mod action;
mod copy;
mod dated;
mod features;
mod held;
pub(crate) mod lock;
mod memory;
mod notes;
mod publish;
mod rejects;
mod scope;
mod source;
mod undated;

use std::sync::Arc;

use futures::future::BoxFuture;
use icebrew_core::Slot;
use icebrew_table::TableName;
use itertools::Itertools;

pub use self::held::held_table;
pub use self::scope::Days;
use self::scope::Scope;
pub(crate) use self::scope::{MAX_DAYS, due_slots};
use crate::erase::Erased;
use crate::graph::{FEATURES, Graph, Kind, Node};
use crate::quality::{Inspector, Waiver};
use crate::state::World;
use crate::{Accounting, DayState, DayStatus, Project, Result, RunReport, TableReport};

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct RunOptions {
    /// Namespaces or tables. With none, everything.
    pub targets: Vec<String>,
    pub days: Days,
    /// Builds the targets' days even if they are up to date, and accepts a changed definition.
    pub rebuild: bool,
    /// Replaces the targets' frozen days with what their remaining raw files give.
    pub allow_loss: bool,
    /// Reports what is stale, and builds nothing.
    pub dry_run: bool,
}

/// Hears how a run is getting on.
pub trait Progress: Send + Sync {
    fn start(&self, _task: &str, _work: Work) {}

    /// In the unit of the current task's [`Work`].
    fn advance(&self, _amount: u64) {}

    fn message(&self, _text: &str) {}
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Bytes(u64),
    Days(u64),
}

/// Shows no progress.
pub struct Silent;

impl Progress for Silent {}

impl Project {
    /// An error means that the run could not go on. Days that failed are in the report: see [`RunReport::succeeded`].
    pub async fn run(&self, options: &RunOptions, progress: Arc<dyn Progress>) -> Result<RunReport> {
        self.run_with(options, progress, None).await
    }

    /// A run on another machine may commit first. Then this one looks again at what is stale.
    async fn run_with(
        &self,
        options: &RunOptions,
        progress: Arc<dyn Progress>,
        waiver: Option<Waiver>,
    ) -> Result<RunReport> {
        const ATTEMPTS: u32 = 20;
        let (started, mut attempt) = (chrono::Utc::now(), 0);
        loop {
            attempt += 1;
            match self.attempt(options, Arc::clone(&progress), waiver.clone()).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {
                    progress.message("Another run came first. Looking again at what is stale.");
                    // At random, so that two runs fall out of step.
                    tokio::time::sleep(std::time::Duration::from_millis(rand::random_range(100..1000)) * attempt).await;
                }
                Ok(mut report) if !options.dry_run => {
                    let undelivered = self.emit_lineage(started, &report.tables, &report.checks, None).await;
                    report.notes.extend(undelivered);
                    return Ok(report);
                }
                Err(error) if !options.dry_run && !error.is_usage() => {
                    let undelivered = self.emit_lineage(started, &[], &[], Some(error.to_string())).await;
                    undelivered.inspect(|problem| progress.message(problem));
                    return Err(error);
                }
                outcome => return outcome,
            }
        }
    }

    /// Boxed, since each crate that awaits an `async fn` compiles it anew, with all that it awaits.
    fn attempt<'a>(
        &'a self,
        options: &'a RunOptions,
        progress: Arc<dyn Progress>,
        waiver: Option<Waiver>,
    ) -> BoxFuture<'a, Result<RunReport>> {
        Box::pin(self.build_stale(options, progress, waiver))
    }

    async fn build_stale(
        &self,
        options: &RunOptions,
        progress: Arc<dyn Progress>,
        waiver: Option<Waiver>,
    ) -> Result<RunReport> {
        let graph = Graph::compile(self).await?;
        let mut scope = Scope::new(&graph, options)?;
        let _lock = if options.dry_run { None } else { Some(lock::acquire(self, lock::RUN, progress.as_ref()).await?) };
        let world = World::load(self, &graph, |node| scope.includes(&node.name)).await?;
        scope.accept_definitions(&world)?;
        let mut run = Run {
            erased: Erased::load(self).await?,
            inspector: Inspector::new(self, waiver),
            world,
            scope,
            progress,
            report: RunReport::default(),
        };
        let nodes: Vec<_> = graph.nodes.values().filter(|node| run.scope.includes(&node.name)).collect();

        for node in nodes.iter().filter(|node| options.dry_run || node.set().is_none()) {
            run.survey(node, false).await?;
        }
        if !options.dry_run {
            self.check_cluster_for_run(&run.world.listings).await?;
            let built = run.build(nodes.clone()).await;
            // What failed its checks is told of even if the run cannot go on.
            let alerts = run.inspector.store().await.and(self.send_alerts().await);
            run.report.undelivered_alerts = built.and(alerts)?;
            run.hand_out_features(
                options.targets.is_empty() || options.targets.iter().any(|target| target == FEATURES),
            )
            .await?;
        }
        Ok(run.finish(&nodes))
    }

    /// Every day of every table: what is built, stale or failing, and why.
    pub async fn status(&self) -> Result<Vec<TableReport>> {
        let graph = Graph::compile(self).await?;
        World::load(self, &graph, |_| true).await?.reports().await
    }
}

struct Run<'a> {
    world: World<'a>,
    scope: Scope,
    inspector: Inspector<'a>,
    erased: Erased,
    progress: Arc<dyn Progress>,
    report: RunReport,
}

impl<'a> Run<'a> {
    /// Builds each table after its inputs and, unless that makes a cycle, after those that its checks read.
    async fn build(&mut self, mut waiting: Vec<&'a Node>) -> Result<()> {
        while let Some(&first) = waiting.first() {
            let is_ready = |node: &&Node| {
                let inputs = node.inputs().into_iter().map(|(input, _)| input);
                let mut needed = inputs.chain(self.world.project.tables_checked_against(&node.name));
                needed.all(|table| waiting.iter().all(|other| other.name != table))
            };
            let mut wave = waiting.iter().copied().filter(is_ready).collect_vec();
            wave.extend(wave.is_empty().then_some(first));
            let names = wave.iter().map(|node| &node.name).collect_vec();
            for source in
                wave.iter().filter_map(|node| node.action()).map(|action| &action.source).unique().collect_vec()
            {
                self.build_source(source, &names).await?;
            }
            for node in &wave {
                match &node.kind {
                    Kind::Features(set) => {
                        self.survey(node, true).await?;
                        self.build_features(node, set).await?;
                    }
                    Kind::Copy(spec) => self.build_copy(node, spec).await?,
                    Kind::Action(_) => {}
                }
            }
            waiting.retain(|node| !names.contains(&&node.name));
        }
        Ok(())
    }

    async fn survey(&mut self, node: &Node, inputs_are_final: bool) -> Result<()> {
        let permits = self.scope.permits(&node.name);
        let last = self.scope.last_requested();
        let mut statuses = self.world.survey(node, permits, last, inputs_are_final).await?;
        if permits.rebuild || permits.allow_loss {
            // These flags speak only of the days that were asked for.
            let plain = crate::state::Permits { copy_again: permits.copy_again, ..Default::default() };
            let mut plain = self.world.survey(node, plain, last, inputs_are_final).await?;
            plain.retain(|&day, _| !self.scope.is_asked(&node.name, day) || self.inspector.waives_another(day));
            statuses.extend(plain);
        }
        statuses.extend(
            self.scope.absent_days(&self.world, node, &statuses).into_iter().map(|status| (status.day, status)),
        );
        self.world.statuses.insert(node.name.clone(), statuses);
        Ok(())
    }

    /// The days within the run's scope that are stale.
    fn stale_days(&self, table: &TableName) -> impl Iterator<Item = &DayStatus> {
        let statuses = self.world.statuses[table].values();
        statuses
            .filter(|status| status.state == DayState::Stale && self.scope.covers(table, status.day))
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// Records the outcome of the days that were attempted.
    fn record(&mut self, table: &TableName, days: Vec<DayStatus>, accounting: Accounting) {
        let statuses = self.world.statuses.entry(table.clone()).or_default();
        statuses.retain(|day, _| day.is_some());
        statuses.extend(days.iter().map(|status| (status.day, status.clone())));
        self.report.tables.push(TableReport { table: table.clone(), days, accounting: Some(accounting) });
    }

    fn finish(mut self, nodes: &[&Node]) -> RunReport {
        let mut attempted = std::mem::take(&mut self.report.tables);
        for node in nodes {
            let mut report = match attempted.iter().position(|report| report.table == node.name) {
                Some(position) => attempted.swap_remove(position),
                None => TableReport { table: node.name.clone(), days: Vec::new(), accounting: None },
            };
            let mut days: std::collections::BTreeMap<Option<Slot>, _> =
                report.days.drain(..).map(|status| (status.day, status)).collect();
            for status in self.world.statuses[&node.name].values() {
                let is_news = status.state != DayState::Built
                    && (status.state != DayState::Dropped || self.scope.names_its_start());
                if is_news && self.scope.covers(&node.name, status.day) {
                    days.insert(status.day, status.clone());
                }
            }
            report.days.extend(days.into_values());
            if !report.days.is_empty() || report.accounting.is_some() {
                self.report.tables.push(report);
            }
        }
        RunReport { checks: self.inspector.into_results(), ..self.report }
    }
}
