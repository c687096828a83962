//! Pokes a sensor until it is done or its deadline has come.

use std::pin::pin;
use std::time::Duration;

use chrono::TimeDelta;

use super::Event;
use super::tries::backoff;
use crate::operators::call;
use crate::sensors::{Poke, poke};
use crate::{Context, Instant, Kind, Outcome, SensorMode, TaskError};

/// A poke gets this long even past the deadline, and a deferred one keeps others waiting no longer.
const POKE_GRACE: Duration = Duration::from_secs(10);

pub(super) async fn wait(kind: Kind<'_>, context: &Context, deadline: Instant) -> Outcome {
    let (task, clock) = (context.task(), context.clock());
    let timed_out = |why: &str| TaskError::Fail(format!("it timed out at {}{why}", deadline.format("%F %TZ")));
    if let Kind::Trigger(code) = kind {
        return tokio::select! { biased; outcome = call(code, context) => outcome, () = clock.sleep_until(deadline) => Err(timed_out("")) };
    }
    let (interval, mut told, mut pokes) =
        (task.poke_interval.map_or(TimeDelta::minutes(1), |every| every.0), String::new(), 0);
    loop {
        let began = clock.now();
        let (why, ready_at) = match poke_in_turn(kind, context, deadline).await {
            Ok(Poke::Done(value)) => return Ok(value),
            Ok(Poke::NotYet(why, ready_at)) => (why, ready_at),
            Err(TaskError::Error(why)) if task.silent_fail == Some(true) => (why, None),
            Err(error) => return Err(error),
        };
        if began >= deadline {
            return Err(timed_out(&format!(": {why}")));
        } else if why != told {
            tell(context, &why);
            told = why;
        }
        pokes += 1;
        let pause =
            if task.exponential_backoff == Some(true) { backoff(interval / 2, pokes, context) } else { interval };
        let pause = task.max_wait.map_or(pause, |most| pause.min(most.0)).max(TimeDelta::milliseconds(10));
        clock.sleep_until(ready_at.unwrap_or(began + pause).min(deadline)).await;
    }
}

async fn poke_in_turn(kind: Kind<'_>, context: &Context, deadline: Instant) -> Outcome<Poke> {
    let (shared, mode) = (&context.run.shared, context.task().mode.unwrap_or_default());
    let mut turn = match mode {
        SensorMode::Poke => None,
        SensorMode::Reschedule => shared.slots.acquire().await.ok(),
        SensorMode::Deferred => shared.pokes.acquire().await.ok(),
    };
    let overdue = async {
        tokio::time::sleep(POKE_GRACE).await;
        turn.take_if(|_| mode == SensorMode::Deferred);
        shared.clock.sleep_until(deadline).await;
    };
    tokio::select! {
        poked = Box::pin(poke(kind, context)) => poked,
        () = pin!(overdue) => Ok(Poke::NotYet("its poke gives no answer".to_owned(), None)),
    }
}

fn tell(context: &Context, why: &str) {
    let (run, text) = (&context.run, format!("waiting, as {why}"));
    context.log().line(&text);
    (run.shared.listener)(Event::Waiting {
        dag: &run.claim.dag,
        interval: context.interval(),
        task: context.task_id(),
        why: &run.shared.masker.mask(why),
    });
}
