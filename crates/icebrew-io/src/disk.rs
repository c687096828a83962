//! Local files: reading parts of them, making new ones, and making those outlast a power cut.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Result, failed};

/// A disk takes several syncs at once for little more than the time of one.
const SYNCS_AT_ONCE: usize = 8;
const LEAST_SYNCS_PER_THREAD: usize = 8;

pub(crate) fn read_ranges(path: &Path, ranges: Vec<Range<u64>>) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let read_range = |Range { start, end }| {
        if start > end || end > size {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file is cut short"));
        }
        let mut bytes = Vec::with_capacity((end - start) as usize);
        file.seek(SeekFrom::Start(start))?;
        (&mut file).take(end - start).read_to_end(&mut bytes).map(|_| bytes.into())
    };
    ranges.into_iter().map(read_range).collect()
}

/// Makes the folders above it too. It never overwrites.
pub(crate) fn create(path: &Path, content: &[u8]) -> io::Result<File> {
    let mut file = match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            path.parent().map(fs::create_dir_all).transpose()?;
            File::create_new(path)
        }
        opened => opened,
    }?;
    file.write_all(content).map(|()| file)
}

/// What one caller needs synced.
pub(crate) struct Unsynced {
    files: Vec<PathBuf>,
    folders: BTreeSet<PathBuf>,
}

impl Unsynced {
    pub(crate) fn names(files: &[PathBuf]) -> Self {
        // A write may have made the file's folder, its table's, its namespace's and the warehouse's.
        let folders: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1).take(5)).collect();
        Self { folders: folders.into_iter().map(PathBuf::from).collect(), files: Vec::new() }
    }

    pub(crate) fn whole(files: Vec<PathBuf>) -> Self {
        let names = Self::names(&files);
        Self { files, ..names }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }
}

/// Syncs each file and folder once, however many requests name it.
pub(crate) fn sync(requests: Vec<Unsynced>) -> Vec<Result<()>> {
    let mut failures = sync_each(requests.iter().flat_map(|request| &request.files).collect());
    let mut of_folders = sync_each(requests.iter().flat_map(|request| &request.folders).collect());
    // A folder that this user cannot open was not made by this user.
    of_folders.retain(|_, cause| cause.kind() != ErrorKind::PermissionDenied);
    failures.extend(of_folders);
    let outcome = |request: &Unsynced| {
        let failure = request.files.iter().chain(&request.folders).find_map(|path| failures.get_key_value(path));
        failure.map_or(Ok(()), |(path, cause)| {
            Err(failed("sync", &path.to_string_lossy())(io::Error::new(cause.kind(), cause.to_string())))
        })
    };
    requests.iter().map(outcome).collect()
}

/// Returns the failures.
fn sync_each(paths: BTreeSet<&PathBuf>) -> HashMap<PathBuf, io::Error> {
    let in_turn = |paths: &[&PathBuf]| -> Vec<_> {
        let failure = |path: &&PathBuf| Some(((*path).clone(), File::open(path).and_then(|it| it.sync_all()).err()?));
        paths.iter().filter_map(failure).collect()
    };
    let paths = Vec::from_iter(paths);
    let mut shares = paths.chunks(paths.len().div_ceil(SYNCS_AT_ONCE).max(LEAST_SYNCS_PER_THREAD));
    let own = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || in_turn(share))).collect();
        let others = threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
        in_turn(own).into_iter().chain(others).collect()
    })
}
