use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use icebrew_io::Download;
use icebrew_table::Engine;

use super::{Chunk, FileReader, WantedColumns};
use crate::{RawFile, Result, locked};

/// Remote files are fetched before their turn, so that no worker waits for a round trip.
const MOST_FILES_AHEAD: usize = 64;
const MOST_BYTES_AHEAD: u64 = 64 << 20;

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
    /// Of the files from `opened` on.
    ahead: VecDeque<Option<Download>>,
    idle: Vec<(usize, FileReader)>,
    in_use: usize,
    stopped: bool,
}

/// Hands the file back when dropped, so that nobody waits for a worker that has failed.
struct Turn<'a> {
    pool: &'a ReaderPool,
    file: usize,
    reader: Option<FileReader>,
    download: Option<Download>,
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
            None => FileReader::open_with(&self.engine, &self.files[turn.file], turn.download.take(), &self.columns)?,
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
        let (file, reader, download) = match state.idle.pop() {
            _ if state.stopped => return None,
            Some((file, reader)) => (file, Some(reader), None),
            None if state.opened == self.files.len() => return None,
            None => {
                self.fetch_ahead(&mut state);
                state.opened += 1;
                (state.opened - 1, None, state.ahead.pop_front().flatten())
            }
        };
        state.in_use += 1;
        Some(Turn { pool: self, file, reader, download })
    }

    fn fetch_ahead(&self, state: &mut State) {
        let (mut bytes, most_bytes) = (0, MOST_BYTES_AHEAD.min(self.engine.settings().memory_limit as u64 / 16));
        for (number, file) in self.files[state.opened..].iter().take(MOST_FILES_AHEAD).enumerate() {
            if number == state.ahead.len() {
                state.ahead.push_back(file.start_download(self.engine.storage()));
            }
            bytes += file.size.min(Download::BUFFER_BYTES);
            if bytes >= most_bytes {
                break;
            }
        }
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
