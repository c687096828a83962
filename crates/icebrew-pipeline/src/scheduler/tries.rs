//! Takes one task through its tries. Each step is stored before it is taken.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::TimeDelta;
use futures::FutureExt;

use super::waiting::wait;
use super::{ActiveRun, Event};
use crate::log::KEPT_BYTES;
use crate::operators::operate;
use crate::{Context, Kind, Length, Outcome, Result, SensorMode, Task, TaskError, TaskInstance, TaskState, Xcom};

const LOG_DELAY: Duration = Duration::from_millis(500);
const LONGEST_PROBLEM: usize = 2000;

pub(super) struct Tries {
    pub(super) run: Arc<ActiveRun>,
    pub(super) position: usize,
    pub(super) instance: TaskInstance,
}

impl Tries {
    /// `verdict` is its trigger rule's. The task has not ended if its run was told to start nothing more.
    pub(super) async fn work(mut self, verdict: TaskState) -> Result<TaskInstance> {
        let run = Arc::clone(&self.run);
        let task = &run.dag().tasks[self.position];
        let kind = task.kind().expect("the pipeline is checked");
        if verdict.has_ended() && !self.instance.state.has_ended() {
            self.save(verdict).await?;
        } else if self.instance.state == TaskState::Running && !kind.is_repeatable() {
            let cut_off =
                TaskError::Error("its scheduler stopped while it ran, so it may have done some of its work".into());
            self.end(task, &self.context(), Err(cut_off)).await?;
        }
        while !self.instance.state.has_ended() && self.attempt(&run, task, kind).await? {}
        Ok(self.instance)
    }

    /// Starts a try or goes on with one. Returns whether it came to its end.
    async fn attempt(&mut self, run: &ActiveRun, task: &Task, kind: Kind<'_>) -> Result<bool> {
        let clock = &run.shared.clock;
        let state = match task.mode.unwrap_or_default() {
            SensorMode::Deferred if kind.is_sensor() => TaskState::Deferred,
            SensorMode::Reschedule => TaskState::UpForReschedule,
            _ => TaskState::Running,
        };
        let retry_at = self.instance.due_at.filter(|_| self.instance.state == TaskState::UpForRetry);
        let turn = async {
            clock.sleep_until(retry_at.unwrap_or_default()).await;
            if state == TaskState::Running { run.shared.slots.acquire().await.ok() } else { None }
        };
        let Some(_slot) = run.unless_drained(turn).await else { return Ok(false) };
        if matches!(self.instance.state, TaskState::None | TaskState::UpForRetry) {
            let timeout = task.timeout.map_or(TimeDelta::days(7), |timeout| timeout.0);
            (self.instance.tries, self.instance.problem) = (self.instance.tries + 1, None);
            (self.instance.started_at, self.instance.ended_at) = (Some(clock.now()), None);
            self.instance.due_at = kind.is_sensor().then(|| clock.now() + timeout);
        } else if !kind.is_sensor() {
            self.instance.started_at = Some(clock.now());
        }
        self.save(state).await?;

        let context = self.context();
        // Boxed, so that a waiting sensor is not as large as the largest operator.
        let work = match self.instance.due_at.filter(|_| kind.is_sensor()) {
            Some(deadline) => run.unless_drained(wait(kind, &context, deadline)).boxed(),
            None => operate(kind, &context).map(Some).boxed(),
        };
        let limit = self.instance.started_at.zip(task.execution_timeout).map(|(start, limit)| start + limit.0);
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = clock.sleep_until(limit.unwrap_or_default()), if limit.is_some() => {
                let why = "it ran past its `execution_timeout`".to_owned();
                Some(Err(if task.soft_fail == Some(true) { TaskError::Skip(why) } else { TaskError::Error(why) }))
            }
            Err(error) = self.keep_log(&context) => return Err(error),
        };
        let groups = std::mem::take(&mut *context.ending_groups());
        for mut guard in groups {
            let _ = guard.wait().await;
        }
        match outcome {
            Some(outcome) => self.end(task, &context, outcome).await.map(|()| true),
            None => self.save_log(&context).await.map(|_| false),
        }
    }

    async fn end(&mut self, task: &Task, context: &Context, outcome: Outcome) -> Result<()> {
        let (now, failures) = (context.clock().now(), self.instance.tries - self.instance.earlier_tries);
        let state = match &outcome {
            Ok(_) => TaskState::Success,
            Err(TaskError::Skip(_)) => TaskState::Skipped,
            Err(TaskError::Fail(_)) if task.soft_fail == Some(true) => TaskState::Skipped,
            Err(TaskError::Error(_)) if i64::from(failures) <= task.retries.unwrap_or(0).into() => {
                TaskState::UpForRetry
            }
            Err(_) => TaskState::Failed,
        };
        let mut delay = task.retry_delay.map_or(TimeDelta::minutes(5), |delay| delay.0);
        if task.retry_exponential_backoff == Some(true) {
            delay = backoff(delay, failures, context).min(TimeDelta::days(1));
        }
        let retry_at = now + task.max_retry_delay.map_or(delay, |Length(most)| delay.min(most));
        (self.instance.ended_at, self.instance.due_at) =
            (Some(now), (state == TaskState::UpForRetry).then_some(retry_at));
        match outcome {
            Ok(value) => self.instance.xcom = (!value.is_null()).then(|| Xcom::of(value)),
            Err(error) => {
                context.log().line(&format!("{state}: {error}"));
                let problem = self.run.shared.masker.mask(&error.to_string());
                self.instance.problem = Some(problem[..problem.floor_char_boundary(LONGEST_PROBLEM)].to_owned());
            }
        }
        self.save_log(context).await?;
        self.save(state).await
    }

    async fn save(&mut self, state: TaskState) -> Result<()> {
        self.instance.state = state;
        let (ActiveRun { shared, claim, .. }, context) = (&*self.run, self.context());
        shared.store.save(claim, context.task_id(), &self.instance).await?;
        let detail = self.instance.problem.as_deref();
        (shared.listener)(Event::Task {
            dag: &claim.dag,
            interval: claim.interval,
            task: context.task_id(),
            state,
            detail,
        });
        Ok(())
    }

    /// Stores the start of a log as it grows.
    async fn keep_log(&self, context: &Context) -> Result<()> {
        let mut stored = 0;
        while stored < KEPT_BYTES {
            context.log().written().await;
            tokio::time::sleep(LOG_DELAY).await;
            stored += self.save_log(context).await?;
        }
        Ok(())
    }

    /// Returns the number of bytes.
    async fn save_log(&self, context: &Context) -> Result<usize> {
        let (text, part) = (context.log().take(), self.run.log_parts.fetch_add(1, Ordering::Relaxed));
        let bytes = text.len();
        if bytes > 0 {
            self.run.shared.store.add_log(&self.run.claim, context.task_id(), self.instance.tries, part, text).await?;
        }
        Ok(bytes)
    }

    fn context(&self) -> Context {
        Context::new(Arc::clone(&self.run), self.position, self.instance.tries)
    }
}

/// Between `first` × 2^(`count` − 1) and twice that, at a point that differs from task to task.
pub(super) fn backoff(first: TimeDelta, count: u32, context: &Context) -> TimeDelta {
    let least = (first.num_seconds().max(1).cast_unsigned() << count.clamp(1, 25) >> 1).min(1 << 32);
    let mut hasher = DefaultHasher::new();
    (&context.run.claim.dag, context.task_id(), context.interval(), count).hash(&mut hasher);
    TimeDelta::seconds((least + hasher.finish() % least).cast_signed())
}
