//! Parsing and settling on a cluster, as one job: files are parsed where there is room, a shuffle brings the rows of
//! each key together, and they are settled where they land.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use icebrew_core::{Day, Slot, describe};
use icebrew_table::remote::{Packet, Remote, Shuffle, Task, TaskResult, Work, Worker, packets_in};
use icebrew_table::{FileDescription, SortedWriter, StoredFile, TableError, WriteTarget, bytes_in};
use serde::{Deserialize, Serialize};

use crate::store::RowStore;
use crate::{ActionError, FileCounts, ParseStage, Parsed, RawFile, Registry, Result, SettleStage, Settled};

/// Each partition of the shuffle writes files of its own, so a small day takes few.
const RAW_BYTES_PER_PARTITION: u64 = 128 << 20;
/// Starts a failure that is the fault of a raw file. Its name, line and cause follow as JSON.
const UNREADABLE: &str = "unreadable: ";

#[derive(Serialize, Deserialize)]
struct Parse {
    stage: ParseStage,
    rejects: WriteTarget,
    /// The first file of each partition, and the number of files.
    starts: Vec<usize>,
    shuffle: Shuffle,
}

/// By the action's position.
#[derive(Serialize, Deserialize)]
struct Settle(BTreeMap<usize, SettleStage>);

#[derive(Serialize, Deserialize)]
struct SettleAgain {
    stage: SettleStage,
    published: Vec<StoredFile>,
    shadowed: Vec<StoredFile>,
}

impl Task for Parse {
    const NAME: &str = "parse";
}

impl Task for Settle {
    const NAME: &str = "settle";
}

impl Task for SettleAgain {
    const NAME: &str = "settle again";
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// It comes with rows. `key` has the positions of the columns that duplicates share.
    Rows {
        shelf: (usize, Slot),
        key: Vec<usize>,
        event_days: BTreeSet<Day>,
    },
    Counts {
        first_file: usize,
        counts: Vec<FileCounts>,
        event_types: BTreeMap<String, u64>,
        rejects: Vec<FileDescription>,
    },
    Settled {
        shelf: (usize, Slot),
        rows: u64,
        event_days: BTreeSet<Day>,
        settled: Settled,
    },
}

/// Lets an executor parse and settle. `registry` must have the parsers and actions that are written in Rust.
pub fn add_tasks(worker: Worker, registry: Registry) -> Worker {
    worker.on(move |task: Parse, work| task.run(work, registry.clone())).on(Settle::run).on(SettleAgain::run)
}

impl ParseStage {
    /// Like [`ParseStage::run`], on a cluster. The rows stay there, and are settled by the action's entry in `settling`,
    /// so [`SettleStage::run`] finds its work done.
    pub async fn run_on(
        self,
        remote: &Remote,
        rejects: WriteTarget,
        settling: BTreeMap<usize, SettleStage>,
    ) -> Result<Parsed> {
        let (slots, bytes) = (remote.slots().await?, self.files.iter().map(|file| file.size).sum::<u64>());
        let shuffle = Shuffle::new(bytes.div_ceil(RAW_BYTES_PER_PARTITION).clamp(1, slots as u64) as usize)?;
        let mut parsed = Parsed { counts: vec![FileCounts::default(); self.files.len()], ..Parsed::default() };
        let met_earlier = settling.iter().filter(|(_, stage)| !stage.earlier.is_empty()).map(|(&action, _)| action);
        let met_earlier: BTreeSet<_> = met_earlier.collect();
        let parse = Parse { starts: starts(&self.files, slots), stage: self, rejects, shuffle };
        let shuffled = parse.shuffle.of(remote.spread(&parse, parse.starts.len() - 1)?)?;
        for Packet { head, .. } in
            remote.replies(remote.over(&Settle(settling), vec![shuffled])?).await.map_err(typed)?
        {
            match head {
                Reply::Counts { first_file, counts, event_types, rejects } => {
                    parsed.counts.iter_mut().skip(first_file).zip(counts).for_each(|(file, counts)| *file = counts);
                    event_types
                        .into_iter()
                        .for_each(|(name, count)| *parsed.event_types.entry(name).or_default() += count);
                    parsed.rejects.extend(rejects);
                }
                Reply::Settled { shelf, rows, event_days, settled } => {
                    parsed.rows.entry(shelf).or_default().add_settled(
                        rows,
                        event_days,
                        settled,
                        met_earlier.contains(&shelf.0),
                    );
                }
                Reply::Rows { .. } => {}
            }
        }
        Ok(parsed)
    }
}

/// Cuts `files` into at most `parts` runs of about equal size.
fn starts(files: &[RawFile], parts: usize) -> Vec<usize> {
    let weight = |file: &RawFile| u128::from(file.size) + 1;
    let (total, mut before, mut starts) = (files.iter().map(weight).sum::<u128>(), 0, BTreeMap::from([(0, 0)]));
    for (position, file) in files.iter().enumerate().skip(1) {
        before += weight(&files[position - 1]);
        starts.entry((before + weight(file) / 2) * parts as u128 / total).or_insert(position);
    }
    starts.into_values().chain([files.len()]).collect()
}

fn typed(error: TableError) -> ActionError {
    let text = if let TableError::Cluster(text) = &error { text.strip_prefix(UNREADABLE) } else { None };
    match text.and_then(|json| serde_json::from_str::<(String, u64, String)>(json).ok()) {
        Some((file, line, cause)) => ActionError::Unreadable { file, line, cause: std::io::Error::other(cause) },
        None => error.into(),
    }
}

impl Parse {
    async fn run(mut self, work: Work, registry: Registry) -> TaskResult {
        let (first_file, addresses) = (self.starts[work.partition], self.shuffle.addresses);
        self.stage.files = self.stage.files[first_file..self.starts[work.partition + 1]].to_vec();
        let parsed = match self.stage.run_from(first_file, &work.engine, &registry, &self.rejects, drop).await {
            Err(ActionError::Unreadable { file, line, cause }) => {
                return Err(format!("{UNREADABLE}{}", serde_json::json!((file, line, describe(&cause)))).into());
            }
            parsed => parsed?,
        };
        let Parsed { rows, counts, event_types, rejects } = parsed;
        for (shelf, mut rows) in rows {
            let head = Reply::Rows { shelf, key: rows.key().to_vec(), event_days: rows.event_days().clone() };
            for shares in rows.deal(addresses.len())? {
                for (&address, rows) in addresses.iter().zip(shares?).filter(|(_, rows)| rows.num_rows() > 0) {
                    work.reply_to(address, &head, Some(&rows)).await?;
                }
            }
        }
        work.reply_to(addresses[0], &Reply::Counts { first_file, counts, event_types, rejects }, None).await
    }
}

impl Settle {
    async fn run(self, work: Work) -> TaskResult {
        let store = RowStore::new(&work.engine);
        let mut packets = pin!(stream::iter(work.inputs()).flat_map(packets_in));
        while let Some(Packet { head, rows }) = packets.try_next().await? {
            match (head, rows) {
                (Reply::Rows { shelf, key, event_days }, Some(rows)) => {
                    // Its columns share one buffer, which each of them would count whole.
                    store.put_sized(shelf, bytes_in(&rows), rows, &key, event_days)?;
                }
                (counts, _) => work.reply(&counts, None).await?,
            }
        }
        let (shelves, work) = (store.take(), &work);
        // Small days mostly wait for the storage.
        let all_fit = shelves.values().map(|rows| rows.bytes()).sum::<usize>() < SortedWriter::capacity(&work.engine);
        let settle = |(shelf, rows): ((usize, Slot), crate::DayRows)| {
            let stage = self.0.get(&shelf.0).cloned().ok_or("rows came for an action that is not being built");
            async move {
                let (count, event_days) = (rows.count(), rows.event_days().clone());
                let settled = stage?.near(&event_days).run(&work.engine, rows).await?;
                work.reply(&Reply::Settled { shelf, rows: count, event_days, settled }, None).await
            }
        };
        let jobs: Vec<_> = shelves.into_iter().map(settle).collect();
        stream::iter(jobs).buffer_unordered(if all_fit { 8 } else { 1 }).try_collect().await
    }
}

impl SettleAgain {
    async fn run(self, work: Work) -> TaskResult {
        work.reply(&self.stage.run_again(&work.engine, &self.published, &self.shadowed).await?, None).await
    }
}

impl SettleStage {
    pub(crate) async fn run_again_on(
        &self,
        remote: &Remote,
        published: &[StoredFile],
        shadowed: &[StoredFile],
    ) -> Result<Settled> {
        let task = SettleAgain { stage: self.clone(), published: published.to_vec(), shadowed: shadowed.to_vec() };
        let mut all = Settled::default();
        remote.replies(remote.spread(&task, 1)?).await?.into_iter().for_each(|reply| all.add(reply.head));
        Ok(all)
    }
}
