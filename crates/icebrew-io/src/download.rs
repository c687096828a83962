//! Whole files, for readers and writers that block.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::glob::version_of;
use crate::storage::{PART_BYTES, PARTS_AT_ONCE};
use crate::{FoundFile, Glob, Result, Storage, failed, local_path, plain, refused};

/// Small, so that the first bytes come soon.
const RANGE_BYTES: u64 = 4 << 20;

/// A file's bytes, fetched ahead of the reader. Read it on a thread that may block.
#[derive(Debug)]
pub struct Download {
    /// An empty part marks the end, so that a task that is cancelled cannot pass for one.
    parts: mpsc::Receiver<io::Result<Vec<Bytes>>>,
    ready: std::collections::VecDeque<Bytes>,
    has_ended: bool,
    task: JoinHandle<()>,
}

impl Download {
    /// The most that one holds in memory.
    pub const BUFFER_BYTES: u64 = (PARTS_AT_ONCE as u64 + 2) * RANGE_BYTES;
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended {
            if let Some(bytes) = self.ready.front_mut().filter(|bytes| !bytes.is_empty()) {
                return bytes.reader().read(buffer);
            }
            if self.ready.pop_front().is_none() {
                self.ready =
                    self.parts.blocking_recv().ok_or_else(|| io::Error::other("the download stopped"))??.into();
                self.has_ended = self.ready.is_empty();
            }
        }
        Ok(0)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Storage {
    /// Starts to fetch a file at once. If the file is replaced half-way, reading fails.
    pub fn download(&self, file: FoundFile) -> Download {
        let (storage, (sender, parts)) = (self.clone(), mpsc::channel(2));
        let task = tokio::spawn(async move {
            let end = storage.send_parts(&file, &sender).await.map(|()| Vec::new());
            let _ = sender.send(end).await;
        });
        Download { parts, ready: Default::default(), has_ended: false, task }
    }

    async fn send_parts(&self, file: &FoundFile, sender: &mpsc::Sender<io::Result<Vec<Bytes>>>) -> io::Result<()> {
        let (operator, key) = self.reach(&file.location).await.map_err(io::Error::other)?;
        let is_split = file.size > RANGE_BYTES;
        let fetch = |start: u64| {
            let (operator, key) = (operator.clone(), key.to_owned());
            let range: opendal::BytesRange =
                if is_split { (start..file.size.min(start + RANGE_BYTES)).into() } else { (..).into() };
            // A task of its own goes on while the reader is busy, and so does not time out.
            tokio::spawn(async move { operator.read_with(&key).range(range).await })
        };
        let mut parts = stream::iter((0..file.size).step_by(RANGE_BYTES as usize)).map(fetch).buffered(PARTS_AT_ONCE);
        while let Some(part) = parts.try_next().await? {
            let pieces: Vec<Bytes> = Vec::from_iter(part.map_err(|error| plain(&error))?);
            if !pieces.is_empty() && sender.send(Ok(pieces)).await.is_err() {
                return Ok(());
            }
        }
        if is_split
            && local_path(&file.location).is_none()
            && version_of(&operator.stat(key).await.map_err(|error| plain(&error))?) != file.version
        {
            return Err(io::Error::other("it was replaced while it was being read"));
        }
        Ok(())
    }

    /// The file itself if it is on the local disk, or else a temporary copy.
    pub async fn on_disk(&self, location: &str) -> Result<File> {
        if let Some(path) = local_path(location).or((!crate::is_url(location)).then_some(location)) {
            return File::open(path).map_err(failed("open", location));
        }
        let found = self.find(&Glob::exact(location)).await?.into_iter().find(|file| file.location == location);
        let mut download = self.download(found.ok_or(io::ErrorKind::NotFound).map_err(failed("open", location))?);
        let copy = tokio::task::spawn_blocking(move || {
            let mut copy = io::BufWriter::with_capacity(1 << 20, tempfile::tempfile()?);
            io::copy(&mut download, &mut copy).and_then(|_| copy.flush())?;
            let mut copy = copy.into_inner()?;
            copy.rewind().map(|()| copy)
        });
        copy.await.map_err(failed("read", location))?.map_err(failed("read", location))
    }

    /// Stores a file of any size, in parts.
    pub async fn upload(&self, location: &str, file: File) -> Result<()> {
        match self.upload_once(location, &file).await {
            // If the reply to the last request is lost, trying that again finds the parts gone.
            Err(error) if error.is_not_found() => self.upload_once(location, &file).await,
            outcome => outcome,
        }
    }

    async fn upload_once(&self, location: &str, file: &File) -> Result<()> {
        let mut file = file.try_clone().map_err(failed("write", location))?;
        let (operator, key) = self.reach(location).await?;
        let mut writer = operator
            .writer_with(key)
            .chunk(PART_BYTES)
            .concurrent(PARTS_AT_ONCE)
            .await
            .map_err(refused("write", location))?;
        file.rewind().map_err(failed("write", location))?;
        let mut file = tokio::fs::File::from_std(file);
        loop {
            let mut part = Vec::with_capacity(PART_BYTES);
            match (&mut file).take(PART_BYTES as u64).read_to_end(&mut part).await.map_err(failed("write", location))? {
                0 => return writer.close().await.map(drop).map_err(refused("write", location)),
                _ => writer.write(part).await.map_err(refused("write", location))?,
            }
        }
    }
}
