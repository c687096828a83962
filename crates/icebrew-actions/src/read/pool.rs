use std::sync::{Condvar, Mutex, PoisonError};

use icebrew_table::Engine;

use super::{Chunk, FileReader, WantedColumns};
use crate::{RawFile, Result, locked};

/// Files that several workers read together.
///
/// A worker holds a file only while it reads one chunk, and parses after handing it back. So one large file keeps
/// every core busy, and several compressed files are unpacked side by side.
pub(crate) struct ReaderPool {
    engine: Engine,
    files: Vec<RawFile>,
    columns: WantedColumns,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    opened: usize,
    idle: Vec<(usize, FileReader)>,
    in_use: usize,
    stopped: bool,
}

/// Hands the file back when dropped, so that nobody waits for a worker that has failed.
struct Turn<'a> {
    pool: &'a ReaderPool,
    file: usize,
    reader: Option<FileReader>,
}

impl ReaderPool {
    pub(crate) fn new(engine: Engine, files: Vec<RawFile>, columns: WantedColumns) -> Self {
        Self { engine, files, columns, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Puts the next lines of some file in `chunk`. Returns false when none are left.
    pub(crate) fn read(&self, chunk: &mut Chunk) -> Result<bool> {
        let Some(mut turn) = self.take_turn() else { return Ok(false) };
        let mut reader = match turn.reader.take() {
            Some(reader) => reader,
            None => FileReader::open(&self.engine, &self.files[turn.file], &self.columns)?,
        };
        chunk.file = turn.file;
        turn.reader = reader.read(chunk)?.then_some(reader);
        Ok(true)
    }

    pub(crate) fn stop(&self) {
        locked(&self.state).stopped = true;
        self.changed.notify_all();
    }

    fn take_turn(&self) -> Option<Turn<'_>> {
        let must_wait = |state: &mut State| {
            !state.stopped && state.idle.is_empty() && state.opened == self.files.len() && state.in_use > 0
        };
        let mut state = self.changed.wait_while(locked(&self.state), must_wait).unwrap_or_else(PoisonError::into_inner);
        let (file, reader) = match state.idle.pop() {
            _ if state.stopped => return None,
            Some((file, reader)) => (file, Some(reader)),
            None if state.opened == self.files.len() => return None,
            None => {
                state.opened += 1;
                (state.opened - 1, None)
            }
        };
        state.in_use += 1;
        Some(Turn { pool: self, file, reader })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.pool.state);
        state.in_use -= 1;
        state.idle.extend(self.reader.take().map(|reader| (self.file, reader)));
        self.pool.changed.notify_all();
    }
}
