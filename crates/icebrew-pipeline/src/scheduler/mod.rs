//! Creates the runs that are due, claims runs, and keeps its lease on them.

mod run;
mod tries;
mod waiting;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::sync::{Semaphore, watch};
use tokio::task::{Id, JoinSet};

pub(crate) use self::run::ActiveRun;
use crate::log::Masker;
use crate::store::{Claim, Starts};
use crate::{Clock, Dag, Instant, Interval, Pipeline, PipelineError, Result, RunState, Store, TaskState};

const POLL: Duration = Duration::from_secs(1);
const POKES_AT_ONCE: usize = 32;
const ALL_TIME: Starts = Instant::MIN_UTC..=Instant::MAX_UTC;

#[derive(Clone, Debug)]
pub enum Event<'a> {
    Task {
        dag: &'a str,
        interval: Interval,
        task: &'a str,
        state: TaskState,
        detail: Option<&'a str>,
    },
    Run {
        dag: &'a str,
        interval: Interval,
        state: RunState,
    },
    /// A sensor waits, for a new reason.
    Waiting {
        dag: &'a str,
        interval: Interval,
        task: &'a str,
        why: &'a str,
    },
    /// About the scheduler itself.
    Notice(&'a str),
}

/// Any number of schedulers may share a [`Store`].
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) masker: Masker,
    slots: Arc<Semaphore>,
    pokes: Arc<Semaphore>,
    lease: Duration,
    listener: Arc<dyn Fn(Event) + Send + Sync>,
}

/// The runs of one DAG that were asked for.
type Backfill<'a> = Option<(&'a str, &'a Starts)>;

impl Scheduler {
    /// It has 16 slots and a lease of 30 seconds. It fails on anything in `pipeline` that cannot run.
    pub fn new(pipeline: Pipeline, store: Store) -> Result<Self> {
        let pipeline = Arc::new(pipeline.checked()?);
        let secrets = pipeline.connections.values().flat_map(|connection| connection.secrets());
        let masker = Masker::of(secrets.chain(pipeline.secrets.iter().cloned()));
        let (slots, pokes) = (Semaphore::new(16).into(), Semaphore::new(POKES_AT_ONCE).into());
        let (clock, lease) = (Clock::default(), Duration::from_secs(30));
        Ok(Self { pipeline, store, clock, masker, slots, pokes, lease, listener: Arc::new(|_| {}) })
    }

    /// How many tasks run at once.
    pub fn with_slots(self, slots: std::num::NonZeroU16) -> Self {
        Self { slots: Semaphore::new(slots.get().into()).into(), ..self }
    }

    /// How long after its death others take its runs over. It is at least a second.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease: lease.max(POLL), ..self }
    }

    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub fn with_listener(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Works until `stops` gives an item, and then lets running tasks end. A second item ends those too.
    pub async fn serve(&self, stops: impl Stream<Item = ()>) -> Result<()> {
        self.work(None, stops).await
    }

    pub(crate) async fn work(&self, backfill: Backfill<'_>, stops: impl Stream<Item = ()>) -> Result<()> {
        let (mut stops, mut is_stopping) = (pin!(stops.chain(futures::stream::pending())), false);
        loop {
            let mut term = Term {
                scheduler: self,
                id: uuid::Uuid::new_v4().to_string(),
                runs: JoinSet::new(),
                claims: HashMap::new(),
            };
            let id = term.id.clone();
            let ended = tokio::select! {
                // So that it asks for its lease before it claims a run.
                biased;
                lost = self.keep_lease(&id) => Err(lost),
                ended = term.work(backfill, &mut stops, &mut is_stopping) => ended,
            };
            // Its tasks end before any other scheduler may start them again.
            term.runs.shutdown().await;
            let left = self.store.end_lease(&id).await;
            match ended {
                Err(error) if backfill.is_none() && !is_stopping => self.notice(&format!("Starting over, as {error}.")),
                ended => return ended.and(left),
            }
            tokio::select! { _ = stops.next() => return Ok(()), () = tokio::time::sleep(POLL) => {} }
        }
    }

    /// Returns once the lease may be about to run out.
    async fn keep_lease(&self, id: &str) -> PipelineError {
        let mut renewed = tokio::time::Instant::now();
        if let Err(error) = self.store.take_lease(id, self.lease).await {
            return error;
        }
        loop {
            let asked = tokio::time::Instant::now();
            match tokio::time::timeout_at(renewed + self.lease * 5 / 6, self.store.renew_lease(id, self.lease)).await {
                Ok(Ok(true)) => renewed = asked,
                Ok(Err(error)) => self.notice(&format!("The lease is not renewed, as {error}.")),
                Ok(Ok(false)) | Err(_) => return PipelineError::LeaseLost,
            }
            tokio::time::sleep(self.lease / 10).await;
        }
    }

    async fn add_due_runs(&self, name: &str, dag: &Dag, last: Option<Instant>) -> Result<()> {
        let (timetable, now, most) = (dag.timetable(), self.clock.now(), dag.max_active_runs.get());
        let end = dag.end.map_or(Instant::MAX_UTC, |day| timetable.start_of(day + 1));
        let first = dag.start.map(|day| timetable.start_of(day)).max(last.map(|last| last + POLL));
        let first = first.max(timetable.last_ended(now).filter(|_| !dag.catchup).map(|interval| interval.start));
        let mut due =
            timetable.starting_at(first.unwrap_or(now)).take_while(|run| run.end <= now && run.start < end).peekable();
        if due.peek().is_some() {
            let room = most as usize - self.store.open_runs(name, &ALL_TIME, false, most).await?;
            let due: Vec<_> = due.take(room.min(1000)).collect();
            self.store.add_runs(name, &due, false).await?;
        }
        Ok(())
    }

    fn notice(&self, text: &str) {
        (self.listener)(Event::Notice(text));
    }
}

/// A scheduler's work under one lease.
struct Term<'a> {
    scheduler: &'a Scheduler,
    id: String,
    runs: JoinSet<Result<()>>,
    /// Each with the switch that tells its run to start nothing more.
    claims: HashMap<Id, (Claim, watch::Sender<bool>)>,
}

impl Term<'_> {
    async fn work(
        &mut self,
        backfill: Backfill<'_>,
        stops: &mut (impl Stream<Item = ()> + Unpin),
        is_stopping: &mut bool,
    ) -> Result<()> {
        let Scheduler { store, clock, .. } = self.scheduler;
        loop {
            let now = clock.now();
            let mut pause = POLL;
            if !*is_stopping {
                match self.poll(backfill).await {
                    Ok(claimed) if claimed > 0 => pause /= 50,
                    Ok(_) => {}
                    // Running tasks go on for as long as the lease holds.
                    Err(error) => self.scheduler.notice(&format!("No run is started, as {error}.")),
                }
            }
            if self.runs.is_empty() {
                match backfill {
                    _ if *is_stopping => return Ok(()),
                    Some((dag, starts)) if store.open_runs(dag, starts, true, 1).await? == 0 => return Ok(()),
                    _ => {}
                }
            }
            tokio::select! {
                _ = stops.next() => {
                    if std::mem::replace(is_stopping, true) {
                        return Ok(());
                    }
                    self.scheduler.notice("Stopping once the running tasks have ended. Ask again to end them now.");
                    self.claims.values().for_each(|(_, drain)| _ = drain.send_replace(true));
                }
                Some(ended) = self.runs.join_next_with_id() => {
                    let (id, ended) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    if let Some(((claim, _), error)) = self.claims.remove(&id).zip(ended.err()) {
                        self.scheduler.notice(&format!("A run of `{}` is given up here, as {error}.", claim.dag));
                    }
                }
                () = clock.sleep_until(now + POLL) => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Returns how many runs it has claimed.
    async fn poll(&mut self, backfill: Backfill<'_>) -> Result<usize> {
        let Scheduler { store, pipeline, slots, .. } = self.scheduler;
        let (schedules, owned) = tokio::try_join!(store.schedules(), store.claims(&self.id))?;
        let schedule = |dag: &str| schedules.get(dag).copied().unwrap_or_default();
        let active: HashMap<_, _> =
            self.claims.values().map(|held| ((&held.0.dag, held.0.interval, held.0.number), held)).collect();
        for stored in &owned {
            match active.get(&(&stored.dag, stored.interval, stored.number)) {
                Some((claim, drain))
                    if claim.clears != stored.clears || schedule(&claim.dag).0 && !stored.is_manual =>
                {
                    drain.send_replace(true);
                }
                Some(_) => {}
                // The reply to its claim was lost, or it was given up.
                None => store.release(stored, RunState::Queued).await?,
            }
        }
        let mut claimed = 0;
        for (name, dag) in pipeline.dags.iter().filter(|(name, _)| backfill.is_none_or(|(wanted, _)| wanted == *name)) {
            let (is_paused, last) = schedule(name);
            if backfill.is_none() && !is_paused && dag.schedule.is_some() {
                self.scheduler.add_due_runs(name, dag, last).await?;
            }
            // What it has no slot for is left to other schedulers.
            let wanted = slots.available_permits().saturating_sub(claimed);
            let runs = (name.as_str(), backfill.map_or(&ALL_TIME, |(_, starts)| starts), is_paused);
            for claim in store.claim(&self.id, runs, wanted, dag.max_active_runs.get()).await? {
                let drain = watch::Sender::new(false);
                let run = ActiveRun::new(self.scheduler.clone(), claim.clone(), drain.subscribe());
                self.claims.insert(self.runs.spawn(run.drive()).id(), (claim, drain));
                claimed += 1;
            }
        }
        Ok(claimed)
    }
}
