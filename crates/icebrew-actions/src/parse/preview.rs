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

impl ParseStage {
    /// Parses the files for the stage's one action, and writes nothing. Keeps at most `limit` rows and rejects.
    pub async fn preview(self, engine: &Engine, registry: &Registry, limit: usize) -> Result<Preview> {
        if self.actions.len() != 1 {
            return invalid("a preview takes one action");
        }
        let plan = Plan::new(self, engine, registry)?;
        let readers = ReaderPool::new(engine.clone(), plan.stage.files.clone(), plan.wanted_columns());
        tokio::task::spawn_blocking(move || {
            let (mut parser, mut chunk, mut counts) =
                (ChunkParser::new(&plan), Chunk::default(), FileCounts::default());
            let (mut batches, mut rejects, mut room) = (Vec::new(), Vec::new(), limit);
            while readers.read(&mut chunk)? {
                let mut parsed = parser.parse(&chunk)?;
                counts.merge(parsed.counts);
                for (_, batch) in parsed.batches {
                    let taken = room.min(batch.num_rows());
                    batches.extend((taken > 0).then(|| batch.slice(0, taken)));
                    room -= taken;
                }
                parsed.rejects.sort_by_key(|reject| reject.line);
                let file = &plan.stage.files[chunk.file].name;
                rejects.extend(
                    parsed.rejects.into_iter().take(limit - rejects.len()).map(|reject| (file.clone(), reject)),
                );
            }
            let mut types = Default::default();
            parser.event_types.add_counts_to(&mut types);
            let definitions = plan.stage.actions.iter().map(|action| &action.definition);
            let notes = super::near_misses(definitions, types.iter().map(|(name, &count)| (name, count)));
            let action = &plan.actions[0];
            let rows =
                concat_rows(&action.parsed_schema, batches)?.project(&Vec::from_iter(0..action.columns.len()))?;
            Ok(Preview {
                rows,
                rejects,
                notes,
                lines: counts.lines,
                counts: counts.actions.remove(&0).unwrap_or_default(),
            })
        })
        .await?
    }
}
