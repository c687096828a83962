//! What a user asks of a scheduler: to run intervals, and to clear tasks.

use futures::Stream;
use icebrew_core::Day;
use itertools::Itertools;

use crate::{DagRun, Instant, Interval, PipelineError, Result, RunState, Scheduler};

const MAX_BACKFILL: usize = 100_000;

/// Which tasks of a run start again, with all that come after them.
#[derive(Clone, Debug, Default)]
pub struct Clearing {
    /// With none, all.
    pub tasks: Vec<String>,
    pub only_failed: bool,
}

impl Scheduler {
    /// The intervals that start on these days. With no `to`, up to the last that has ended, and with no `from`,
    /// those of `to` or else that last one alone.
    pub fn intervals(&self, dag: &str, from: Option<Day>, to: Option<Day>) -> Result<Vec<Interval>> {
        let (timetable, now) = (self.pipeline.dag(dag)?.timetable(), self.clock.now());
        let Some(from) = from.or(to) else { return Ok(timetable.last_ended(now).into_iter().collect()) };
        let all =
            timetable.on_days(from, to.unwrap_or(Day::MAX)).take_while(|interval| to.is_some() || interval.end <= now);
        let all = all.take(MAX_BACKFILL + 1).collect_vec();
        let shown = |time: Instant| timetable.zone.local(time).to_rfc3339();
        let problem = match all.iter().find(|interval| interval.end > now) {
            _ if to.is_some_and(|to| from > to) => "--from is after --to".to_owned(),
            Some(open) => format!("the interval from {} does not end until {}", shown(open.start), shown(open.end)),
            None if all.is_empty() => format!("no interval of `{dag}` that has ended starts on those days"),
            None if all.len() > MAX_BACKFILL => format!("those days have over {MAX_BACKFILL} intervals"),
            None => return Ok(all),
        };
        Err(PipelineError::InvalidRequest(problem))
    }

    /// Runs `intervals`, which are in order, sharing them with any other scheduler. A run that failed starts again at its
    /// failed tasks, and one that succeeded stays unless `rerun`. `stops` is as for [`Scheduler::serve`].
    pub async fn backfill(
        &self,
        dag: &str,
        intervals: &[Interval],
        rerun: bool,
        stops: impl Stream<Item = ()>,
    ) -> Result<Vec<DagRun>> {
        self.pipeline.dag(dag)?;
        let Some((first, last)) = intervals.first().zip(intervals.last()) else { return Ok(Vec::new()) };
        let starts = first.start..=last.start;
        let is_asked = |run: &DagRun| intervals.binary_search_by_key(&run.interval.start, |asked| asked.start).is_ok();
        for run in self.store.runs(dag, starts.clone(), u32::MAX).await?.into_iter().filter(is_asked) {
            if rerun || run.state == RunState::Failed {
                self.clear(dag, run.interval.start, &Clearing { only_failed: !rerun, ..Clearing::default() }).await?;
            }
        }
        self.store.add_runs(dag, intervals, true).await?;
        self.work(Some((dag, &starts)), stops).await?;
        Ok(self.store.runs(dag, starts, u32::MAX).await?.into_iter().filter(is_asked).collect())
    }

    /// Queues the run again, unless no task is chosen. Returns the tasks that will start again.
    pub async fn clear(&self, name: &str, start: Instant, clearing: &Clearing) -> Result<Vec<String>> {
        let dag = self.pipeline.dag(name)?;
        let mut is_chosen = vec![clearing.tasks.is_empty(); dag.tasks.len()];
        for id in &clearing.tasks {
            is_chosen[dag.position(id).map_err(PipelineError::InvalidRequest)?] = true;
        }
        let (stored, downstream) = (self.store.tasks(name, start).await?, dag.downstream());
        for (id, is_chosen) in dag.tasks.keys().zip(&mut is_chosen).filter(|_| clearing.only_failed) {
            *is_chosen &= stored.get(id).is_some_and(|task| task.state.is_failure());
        }
        for position in dag.order().unwrap_or_default() {
            downstream[position].iter().for_each(|&next| is_chosen[next] |= is_chosen[position]);
        }
        let tasks =
            dag.tasks.keys().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(id, _)| id.clone()).collect_vec();
        if !tasks.is_empty() {
            self.store.clear(name, start, &tasks).await?;
        }
        Ok(tasks)
    }
}
