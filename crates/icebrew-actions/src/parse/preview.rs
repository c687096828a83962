use arrow::array::RecordBatch;
use icebrew_table::{Engine, concat_rows};

use super::chunk::{ChunkParser, Plan};
use super::{ActionCounts, FileCounts, LineCounts, ParseStage, Reject};
use crate::read::{Chunk, ReaderPool};
use crate::{Registry, Result, invalid};

/// What an action makes of some files, before de-duplication. The counts cover the files whole.
#[derive(Debug)]
pub struct Preview {
    /// The first rows, in the files' order.
    pub rows: RecordBatch,
    /// The first rejects, each with its file's name.
    pub rejects: Vec<(String, Reject)>,
    pub lines: LineCounts,
    pub counts: ActionCounts,
    /// Event types that nearly match.
    pub notes: Vec<String>,
}

/// What all actions make of some files, before de-duplication.
#[derive(Debug)]
pub struct Glance {
    /// For each action, its first rows, with their arrival day.
    pub rows: Vec<RecordBatch>,
    /// The first rejects, each with its file's name.
    pub rejects: Vec<(String, Reject)>,
    pub counts: FileCounts,
    /// Event types that nearly match.
    pub notes: Vec<String>,
}

impl ParseStage {
    /// Parses the files for the stage's one action, and writes nothing. Keeps at most `limit` rows and rejects.
    pub async fn preview(self, engine: &Engine, registry: &Registry, limit: usize) -> Result<Preview> {
        self.preview_start(engine, registry, limit, usize::MAX).await
    }

    /// Like [`ParseStage::preview`], for about the first `bytes` of text.
    pub async fn preview_start(
        self,
        engine: &Engine,
        registry: &Registry,
        limit: usize,
        bytes: usize,
    ) -> Result<Preview> {
        let Glance { rows, rejects, mut counts, notes } = self.glance(engine, registry, limit, limit, bytes).await?;
        let [rows] = &rows[..] else { return invalid("a preview takes one action") };
        let rows = rows.project(&Vec::from_iter(0..rows.num_columns() - 1))?;
        Ok(Preview { rows, rejects, notes, lines: counts.lines, counts: counts.actions.remove(&0).unwrap_or_default() })
    }

    /// Parses the files, or about their first `bytes_left`, in memory, on one core.
    pub async fn glance(
        self,
        engine: &Engine,
        registry: &Registry,
        most_rows: usize,
        most_rejects: usize,
        mut bytes_left: usize,
    ) -> Result<Glance> {
        let plan = Plan::new(self, engine, registry)?;
        let readers = ReaderPool::new(engine.clone(), plan.stage.files.clone(), plan.wanted_columns());
        tokio::task::spawn_blocking(move || {
            let (mut parser, mut chunk, mut counts) =
                (ChunkParser::new(&plan), Chunk::default(), FileCounts::default());
            let (mut kept, mut rejects) = (vec![(Vec::new(), most_rows); plan.actions.len()], Vec::new());
            while bytes_left > 0 && readers.read(&mut chunk)? {
                bytes_left = bytes_left.saturating_sub(chunk.text.len());
                let mut parsed = parser.parse(&chunk)?;
                counts.merge(parsed.counts);
                for (action, batch) in parsed.batches {
                    let (batches, room) = &mut kept[action];
                    let taken = batch.num_rows().min(*room);
                    batches.extend((taken > 0).then(|| batch.slice(0, taken)));
                    *room -= taken;
                }
                parsed.rejects.sort_by_key(|reject| reject.line);
                let first = parsed.rejects.into_iter().take(most_rejects - rejects.len());
                rejects.extend(first.map(|reject| (chunk.file_name(&plan.stage.files), reject)));
            }
            let mut types = Default::default();
            parser.event_types.add_counts_to(&mut types);
            let definitions = plan.stage.actions.iter().map(|action| &action.definition);
            let notes = super::near_misses(definitions, types.iter().map(|(name, &count)| (name, count)));
            let rows = plan.actions.iter().zip(kept).map(|(action, (batches, _))| {
                Ok(concat_rows(&action.parsed_schema, batches)?.project(&Vec::from_iter(0..=action.columns.len()))?)
            });
            Ok(Glance { rows: rows.collect::<Result<_>>()?, rejects, counts, notes })
        })
        .await?
    }
}
