//! Takes one run through its tasks.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::tries::Tries;
use super::{Event, Scheduler};
use crate::rules::Tally;
use crate::store::Claim;
use crate::{Dag, Result, RunState, TaskState, Xcom};

pub(crate) struct ActiveRun {
    pub(crate) shared: Scheduler,
    pub(crate) claim: Claim,
    /// By position, of the tasks that have succeeded.
    pub(crate) xcoms: Vec<OnceLock<Xcom>>,
    pub(super) log_parts: AtomicU64,
    drain: watch::Receiver<bool>,
}

impl ActiveRun {
    pub(super) fn new(shared: Scheduler, claim: Claim, drain: watch::Receiver<bool>) -> Arc<Self> {
        let xcoms = vec![OnceLock::new(); shared.pipeline.dags[&claim.dag].tasks.len()];
        Arc::new(Self { shared, claim, xcoms, log_parts: AtomicU64::new(0), drain })
    }

    pub(crate) fn dag(&self) -> &Dag {
        &self.shared.pipeline.dags[&self.claim.dag]
    }

    /// `None` if the run is told to start nothing more before `waiting` ends.
    pub(super) async fn unless_drained<T>(&self, waiting: impl Future<Output = T>) -> Option<T> {
        let mut drain = self.drain.clone();
        tokio::select! { biased; _ = drain.wait_for(|&is_drained| is_drained) => None, value = waiting => Some(value) }
    }

    pub(super) async fn drive(self: Arc<Self>) -> Result<()> {
        let (dag, Claim { dag: name, interval, .. }) = (self.dag(), &self.claim);
        (self.shared.listener)(Event::Run { dag: name, interval: *interval, state: RunState::Running });
        let mut stored = self.shared.store.tasks(name, interval.start).await?;
        let mut unstarted: Vec<_> = dag.tasks.keys().map(|id| Some(stored.remove(id).unwrap_or_default())).collect();
        let (downstream, mut tallies) = (dag.downstream(), vec![Tally::default(); dag.tasks.len()]);
        tallies.iter_mut().zip(dag.tasks.values()).for_each(|(tally, task)| tally.all = task.upstream().len());
        let (mut working, mut states) = (JoinSet::new(), vec![TaskState::None; dag.tasks.len()]);
        let mut candidates: Vec<_> = (0..dag.tasks.len()).collect();
        loop {
            for position in candidates {
                let rule = dag.tasks[position].trigger_rule.unwrap_or_default();
                let Some(verdict) = rule.decide(tallies[position]) else { continue };
                let Some(instance) = unstarted[position].take() else { continue };
                let tries = Tries { run: Arc::clone(&self), position, instance };
                working.spawn(async move { Ok((position, tries.work(verdict).await?)) });
            }
            let Some(ended) = working.join_next().await else { break };
            let ended: Result<_> = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            let (position, instance) = ended?;
            states[position] = instance.state;
            instance.xcom.map(|xcom| self.xcoms[position].set(xcom));
            candidates = downstream[position].clone();
            candidates.iter().for_each(|&next| tallies[next].add(instance.state));
        }
        let mut leaves = states.iter().zip(&downstream).filter(|(_, next)| next.is_empty());
        let state = match leaves.any(|(state, _)| state.is_failure()) {
            _ if !states.iter().all(|state| state.has_ended()) => RunState::Queued,
            true => RunState::Failed,
            false => RunState::Success,
        };
        self.shared.store.release(&self.claim, state).await?;
        (self.shared.listener)(Event::Run { dag: name, interval: *interval, state });
        Ok(())
    }
}
