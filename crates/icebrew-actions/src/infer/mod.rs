//! Drafts a project file from a sample of raw events.

mod discover;
mod draft;
mod roles;
mod survey;

use icebrew_table::Engine;
use serde_json::Value;

pub use self::discover::{Discovery, FoundAttribute};
pub use self::draft::identifier;
use crate::read::{Chunk, FileReader, WantedColumns};
use crate::{ActionError, RawFile, Result};

const SAMPLE_BYTES: usize = 64 << 20;
const SAMPLE_FILES: usize = 32;

/// A project file with one action per event type found in `files`, whose names must be absolute paths.
pub async fn infer(engine: &Engine, files: Vec<RawFile>) -> Result<String> {
    let engine = engine.clone();
    tokio::task::spawn_blocking(move || {
        let mut survey = survey::Survey::default();
        let sampled: Vec<_> = files.iter().enumerate().step_by(files.len().div_ceil(SAMPLE_FILES).max(1)).collect();
        for &(number, file) in &sampled {
            read_lines(&engine, file, SAMPLE_BYTES / sampled.len(), |line| {
                as_event(line).inspect(|event| survey.add(number, event));
                true
            })?;
        }
        if survey.records.is_empty() {
            return Err(ActionError::CannotInfer("no line of the files is a JSON object".to_owned()));
        }
        let roles = roles::Roles::find(&survey)?;
        Ok(draft::project_file(&files, &survey, &roles))
    })
    .await?
}

/// Reads about `bytes` of lines, or until `take` returns false. Returns how many bytes that was.
fn read_lines(engine: &Engine, file: &RawFile, bytes: usize, mut take: impl FnMut(&[u8]) -> bool) -> Result<usize> {
    let (mut reader, mut chunk) = (FileReader::open(engine, file, &WantedColumns::default())?, Chunk::default());
    let (mut more, mut read) = (true, 0);
    while more && read < bytes {
        more = reader.read(&mut chunk)? & chunk.lines().all(|(_, line)| take(line));
        read += chunk.text.len();
    }
    Ok(read)
}

fn as_event(line: &[u8]) -> Option<Value> {
    serde_json::from_slice(line).ok().filter(Value::is_object)
}
