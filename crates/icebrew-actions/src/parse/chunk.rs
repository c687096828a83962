//! A chunk of lines to batches of rows, rejects and counts.

use arrow::array::RecordBatch;
use icebrew_core::{Slot, Zone};
use icebrew_table::Engine;

use super::compile::CompiledAction;
use super::event_types::EventTypes;
use super::extract::{RowBuilder, Scratch};
use super::finish::Arrival;
use super::{ERASED_REASON, LineProbe};
use super::{FileCounts, ParseStage, Reject};
use crate::ActionDefinition;
use crate::json::{self, Cell, Event, Lists, Literal, Step, Texts, Trie, Value, parse_path};
use crate::read::{Chunk, WantedColumns};
use crate::{Registry, Result};

/// Arrow addresses a batch's text with 32 bits, so a batch ends well before that.
const BATCH_BYTES: usize = 32 << 20;

/// What all workers share.
pub(super) struct Plan {
    pub(super) stage: ParseStage,
    pub(super) actions: Vec<CompiledAction>,
    pub(super) zone: Zone,
    trie: Trie,
    arrival: Arrival,
    event_types: EventTypes,
    probe: LineProbe,
}

impl Plan {
    pub(super) fn new(stage: ParseStage, engine: &Engine, registry: &Registry) -> Result<Self> {
        let mut trie = Trie::default();
        let compile = |action: &super::StagedAction| {
            let every = stage.arrival_day.map(Slot::every).unwrap_or_default();
            let definition = ActionDefinition { every, ..action.definition.clone() };
            let erased = stage.erased.iter().flat_map(|id| id.columns_in(&definition).map(|at| (at, id.ids.clone())));
            Ok(CompiledAction {
                erased: erased.collect(),
                ..CompiledAction::new(&definition, engine, registry, &mut trie)?
            })
        };
        let actions = stage.actions.iter().map(compile).collect::<Result<_>>()?;
        let probe = LineProbe::new(&stage.erased, engine, registry)?;
        let event_types = EventTypes::new(&stage.actions, &mut trie)?;
        let arrival = Arrival::new(stage.arrival_day, stage.max_lateness, engine.zone());
        Ok(Self { stage, actions, zone: engine.zone(), trie, arrival, event_types, probe })
    }

    pub(super) fn wanted_columns(&self) -> WantedColumns {
        let conditions = self.stage.actions.iter().flat_map(|action| &action.definition.matches);
        let column = |(path, _): (&String, _)| match parse_path(path).ok()?.into_iter().next()? {
            Step::Member(name) => Some(name),
            _ => None,
        };
        let matched = conditions.filter(|(_, values)| !values.contains(&Literal::NULL)).filter_map(column).collect();
        WantedColumns { read: self.trie.top_members().map(str::to_owned).collect(), matched }
    }
}

#[derive(Default)]
pub(super) struct ParsedChunk {
    /// With the action's position.
    pub(super) batches: Vec<(usize, RecordBatch)>,
    pub(super) rejects: Vec<Reject>,
    pub(super) counts: FileCounts,
}

pub(super) struct ChunkParser<'a> {
    plan: &'a Plan,
    builders: Vec<RowBuilder>,
    pub(super) event_types: EventTypes,
}

impl<'a> ChunkParser<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let builders = plan.actions.iter().map(|action| RowBuilder::new(action, plan.zone)).collect();
        Self { plan, builders, event_types: plan.event_types.clone() }
    }

    pub(super) fn parse(&mut self, chunk: &Chunk) -> Result<ParsedChunk> {
        let mut parsed = ParsedChunk::default();
        let lines: Vec<_> = chunk.lines().collect();
        let (texts, lists) = (Texts::new(), Lists::new());
        let cells = vec![Cell::Null; self.plan.actions.iter().map(|action| action.leaves.len()).max().unwrap_or(0)];
        let mut scratch = Scratch { event: Event::new(&self.plan.trie, &texts), cells, lists: &lists };
        let whole = simdutf8::basic::from_utf8(&chunk.text).ok();
        for &(line, text) in &lines {
            let start = text.as_ptr().addr() - chunk.text.as_ptr().addr();
            let onwards = whole.map(|whole| &whole[start..]).or_else(|| simdutf8::basic::from_utf8(text).ok());
            let Some(onwards) = onwards else {
                parsed.rejects.push(Reject::malformed(line, "the line is not UTF-8".to_owned(), text));
                continue;
            };
            match self.parse_line(&mut scratch, line, (onwards, text.len()), chunk.rank(), &mut parsed.batches)? {
                Ok(true) => parsed.counts.lines.matched += 1,
                Ok(false) => parsed.counts.lines.unmatched += 1,
                Err(reason) => parsed.rejects.push(Reject::malformed(line, reason, text)),
            }
        }
        parsed
            .rejects
            .extend(chunk.malformed.iter().map(|bad| Reject::malformed(bad.line, bad.reason.clone(), &bad.raw)));
        parsed.counts.lines.lines = (lines.len() + chunk.malformed.len()) as u64;
        parsed.counts.lines.malformed = parsed.rejects.len() as u64;
        parsed
            .counts
            .first_problems
            .extend(parsed.rejects.first().map(|first| (None, first.line, first.reason.clone())));

        for (action, builder) in self.builders.iter_mut().enumerate().filter(|(_, builder)| builder.counts.rows > 0) {
            if !builder.lines.is_empty() {
                parsed
                    .batches
                    .push((action, self.plan.actions[action].finish(builder, &self.plan.arrival, chunk.rank())?));
            }
            builder.counts.rejected = builder.rejects.len() as u64;
            parsed.counts.actions.insert(action, std::mem::take(&mut builder.counts));
            builder.rejects.sort_by_key(|(line, _)| *line);
            parsed
                .counts
                .first_problems
                .extend(builder.rejects.first().map(|(line, reason)| (Some(action), *line, reason.clone())));
            let text_of = |line| lines[lines.partition_point(|&(number, _)| number < line)].1;
            parsed.rejects.extend(Reject::rows(
                &self.plan.stage.actions[action].name,
                builder.rejects.drain(..),
                text_of,
            ));
        }
        let erased = self.plan.probe.blank(&mut parsed.rejects)?;
        for (.., reason) in parsed.counts.first_problems.iter_mut().filter(|(_, line, _)| erased.contains(line)) {
            ERASED_REASON.clone_into(reason);
        }
        if let Some(partition) = chunk.partition {
            parsed
                .counts
                .first_problems
                .iter_mut()
                .for_each(|(.., reason)| reason.insert_str(0, &format!("in partition {partition}, ")));
        }
        Ok(parsed)
    }

    /// The line is the first `length` bytes of `onwards`. The inner result is whether any action matched, or why the line is malformed.
    #[inline]
    fn parse_line<'json>(
        &mut self,
        scratch: &mut Scratch<'json>,
        line: u64,
        (onwards, length): (&'json str, usize),
        file: usize,
        batches: &mut Vec<(usize, RecordBatch)>,
    ) -> Result<Result<bool, String>> {
        if let Err(problem) = scratch.event.scan(onwards, length) {
            return Ok(Err(problem));
        }
        let document = std::cell::LazyCell::new(|| json::parse(&onwards[..length]).unwrap_or_default());
        let mut matched = false;
        for &number in self.event_types.observe(&mut scratch.event) {
            let (action, builder) = (&self.plan.actions[number], &mut self.builders[number]);
            if !action.holds(0, &mut scratch.event) || action.code.as_ref().is_some_and(|code| !code.accepts(&document))
            {
                continue;
            }
            matched = true;
            if self.plan.stage.actions[number].build {
                action.extract(scratch, line, builder);
                if builder.bytes > BATCH_BYTES {
                    batches.push((number, action.finish(builder, &self.plan.arrival, file)?));
                }
            }
        }
        Ok(match scratch.event.value(0) {
            _ if matched => Ok(true),
            _ if scratch.event.has_broken_json() => Err("a path leads into a string that is not valid JSON".to_owned()),
            Value::Nested(text) | Value::Text(text) if text.starts_with('{') => Ok(false),
            _ => Err("the line is not a JSON object".to_owned()),
        })
    }
}
