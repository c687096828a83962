//! Builds the stale days of all actions of one source, from one parse.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;
use icebrew_actions::{ActionCounts, ActionError, FileCounts, LineCounts, ParseStage, Parsed, RawFile, StagedAction};
use icebrew_core::{Day, MICROS_PER_DAY, Slot};

use super::action::{ActionDraft, ParsedDay};
use super::memory::Memory;
use super::rejects::Rejects;
use super::{MAX_DAYS, Run};
use crate::state::{LineRecord, World, dated_token, undated_token};
use crate::{Result, SourceReport};

pub(super) struct SourceBuild<'run, 'a> {
    pub(super) run: &'run Run<'a>,
    pub(super) name: &'a str,
    pub(super) actions: Vec<ActionDraft<'a>>,
    pub(super) rejects: Rejects,
    pub(super) lines: LineCounts,
    /// Each type's count, and the first arrival day that had it.
    pub(super) event_types: BTreeMap<String, (u64, Option<Slot>)>,
    pub(super) memory: Memory,
}

impl<'a> Run<'a> {
    pub(super) async fn build_source(&mut self, name: &'a str, tables: &[&icebrew_table::TableName]) -> Result<()> {
        let graph = self.world.graph;
        let mut opening = Vec::new();
        for (position, (node, action)) in
            graph.actions_of(name).enumerate().filter(|(_, (node, _))| tables.contains(&&node.name))
        {
            let ledger = &self.world.ledgers[&node.name];
            let to_parse: BTreeSet<_> = self
                .stale_days(&node.name)
                .filter(|status| World::needs_parsing(status))
                .map(|status| status.day)
                .collect();
            let is_unsettled = ledger.days.keys().any(|&day| ledger.is_unsettled(day, action.duplicate_reach()));
            let is_redefined = ledger.definition.as_ref().is_some_and(|built| *built != node.definition);
            if !to_parse.is_empty() || is_unsettled || is_redefined {
                opening.push(ActionDraft::open(&self.world, node, action, position, to_parse));
            }
        }
        if opening.is_empty() {
            return Ok(());
        }
        let (actions, rejects) = futures::try_join!(
            try_join_all(opening),
            Rejects::open(&self.world.project.warehouse, name, self.world.source(name).every)
        )?;
        let memory = Memory::new(self.world.project.engine());
        let mut build = SourceBuild {
            run: self,
            name,
            actions,
            rejects,
            lines: LineCounts::default(),
            event_types: BTreeMap::new(),
            memory,
        };
        if self.world.source(name).is_dated() {
            build.build_dated().await?
        } else {
            build.build_undated().await?
        }

        let notes = build.notes();
        let SourceBuild { actions, rejects, lines, .. } = build;
        rejects.commit(&self.world.project.warehouse).await?;
        let drafts = actions.into_iter().map(|action| action.draft).collect();
        self.report.notes.extend(notes);
        self.report.sources.push(SourceReport { source: name.to_owned(), lines });
        self.publish(drafts).await
    }
}

impl SourceBuild<'_, '_> {
    /// Starts parsing one arrival day, or an undated source whole.
    ///
    /// A cluster settles the rows in the same job, so there the earlier days must be settled first.
    pub(super) async fn start_parse(&self, day: Option<Slot>) -> Result<SpawnedTask<Result<Parsed, ActionError>>> {
        let (world, progress) = (&self.run.world, std::sync::Arc::clone(&self.run.progress));
        let is_built =
            |position| self.actions.iter().any(|action| action.position == position && action.to_parse.contains(&day));
        let actions = world.graph.actions_of(self.name).enumerate().map(|(position, (node, definition))| {
            StagedAction { name: node.name.table.clone(), definition: definition.clone(), build: is_built(position) }
        });
        let stage = ParseStage {
            files: world.raw_files(self.name, day).to_vec(),
            arrival_day: day,
            max_lateness: world.source(self.name).max_lateness,
            actions: actions.collect(),
            erased: self.run.erased.of_source(world.project, self.name),
        };
        let (engine, registry, rejects) =
            (world.project.engine().clone(), world.project.registry.clone(), self.rejects.target());
        let Some(remote) = engine.remote().cloned() else {
            let parse =
                async move { stage.run(&engine, &registry, &rejects, move |bytes| progress.advance(bytes)).await };
            return Ok(SpawnedTask::spawn(parse));
        };
        let lateness = stage.max_lateness.micros() / MICROS_PER_DAY;
        // With room for days that are shorter than others.
        let possible = day
            .iter()
            .map(|slot| slot.day())
            .flat_map(|day| (day - lateness.min(MAX_DAYS.into()) as i32 - 2).through(day + 2));
        let (possible, mut settling) = (possible.collect(), BTreeMap::new());
        for action in self.actions.iter().filter(|action| action.to_parse.contains(&day)) {
            settling.insert(action.position, action.stage(world, day.unwrap_or(Day::MIN.into()), &possible).await?);
        }
        let bytes = stage.files.iter().map(|file| file.size).sum();
        Ok(SpawnedTask::spawn(async move {
            stage.run_on(&remote, rejects, settling).await.inspect(|_| progress.advance(bytes))
        }))
    }

    /// Takes in what a parse found besides rows. A file that cannot be read holds back `day`, and gives `None`.
    pub(super) fn absorb(&mut self, day: Option<Slot>, parsed: Result<Parsed, ActionError>) -> Result<Option<Parsed>> {
        let actions = self.actions.iter_mut().filter(|action| action.to_parse.contains(&day));
        let parsed = match parsed {
            Err(error @ (ActionError::Unreadable { .. } | ActionError::Table(icebrew_table::TableError::Io(_)))) => {
                actions.for_each(|action| action.draft.hold_back(day, icebrew_core::describe(&error)));
                return Ok(None);
            }
            parsed => parsed?,
        };
        let (source, files) = (self.run.world.source(self.name), self.run.world.raw_files(self.name, day));
        let input = if day.is_some() { dated_token(source, files) } else { undated_token(files) };
        let mut record = LineRecord { input, event_types: parsed.event_types.clone(), ..LineRecord::default() };
        for action in actions {
            let (node, mut counts) = (action.draft.node, ActionCounts::default());
            parsed.counts.iter().filter_map(|file| file.actions.get(&action.position)).for_each(|own| counts += *own);
            action.count(&counts);
            action.draft.ledger.event_types.extend(parsed.event_types.keys().cloned());
            record.actions.insert(node.name.table.clone(), (node.definition.fingerprint(), counts));
        }
        parsed.counts.iter().for_each(|file| record.lines += file.lines);
        self.lines += record.lines;
        self.rejects.replace(day, record.actions.keys().cloned().collect(), &parsed.rejects)?;
        self.rejects.lines.push((day, record));
        for (name, count) in &parsed.event_types {
            self.event_types.entry(name.clone()).or_insert((0, day)).0 += count;
        }
        Ok(Some(parsed))
    }

    /// Settles one arrival day in every action: from `parsed` rows where there are some, or else from stored ones.
    pub(super) async fn settle_day(&mut self, day: Slot, mut parsed: BTreeMap<usize, ParsedDay>) -> Result<()> {
        let (run, memory) = (self.run, &self.memory);
        let mut work: Vec<_> =
            self.actions.iter_mut().map(|action| (parsed.remove(&action.position), action)).collect();
        // The largest first, so that the small ones fill the cores while it ends.
        work.sort_by_key(|(parsed, _)| std::cmp::Reverse(parsed.as_ref().map(|parsed| parsed.rows.bytes())));
        try_join_all(
            work.into_iter().map(|(parsed, action)| action.settle(run, memory, day, parsed)).collect::<Vec<_>>(),
        )
        .await
        .map(drop)
    }

    /// Why these files hold too much bad input for an action to be published, if they do.
    pub(super) fn too_much_bad_input(&self, action: usize, files: &[RawFile], counts: &[FileCounts]) -> Option<String> {
        let limit = self.run.world.source(self.name).max_rejected;
        let sum = |of: &dyn Fn(&FileCounts) -> Option<u64>| counts.iter().filter_map(of).sum::<u64>();
        let shares = [
            (None, "lines are malformed", sum(&|file| Some(file.lines.malformed)), sum(&|file| Some(file.lines.lines))),
            (
                Some(action),
                "rows are rejected",
                sum(&|file| Some(file.actions.get(&action)?.rejected)),
                sum(&|file| Some(file.actions.get(&action)?.rows)),
            ),
        ];
        let (whose, what, bad, all) = shares.into_iter().find(|&(.., bad, all)| bad as f64 / all as f64 > limit)?;
        let first = files.iter().zip(counts).find_map(|(file, counts)| {
            let (_, line, reason) = counts.first_problems.iter().find(|(action, ..)| *action == whose)?;
            Some(format!("{}:{line}: {reason}", file.name))
        })?;
        Some(format!(
            "{bad} of {all} {what}, over `max_rejected` = {limit}. The first is {first}. See rejects.{}",
            self.name
        ))
    }
}
