use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::watch;

pub type Instant = DateTime<Utc>;

/// The time that schedules, waits and time-outs follow. By default, the system's.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<watch::Sender<Instant>>);

/// Timers stand still while a machine is suspended, and clocks do not.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Clock {
    /// A clock that moves only through [`Clock::set`].
    pub fn manual(now: Instant) -> Self {
        Self(Some(watch::Sender::new(now)))
    }

    /// It has no effect on the system's clock.
    pub fn set(&self, now: Instant) {
        self.0.iter().for_each(|time| _ = time.send_replace(now));
    }

    pub fn now(&self) -> Instant {
        self.0.as_ref().map_or_else(Utc::now, |time| *time.borrow())
    }

    pub async fn sleep_until(&self, end: Instant) {
        if let Some(time) = &self.0 {
            return drop(time.subscribe().wait_for(|now| *now >= end).await);
        }
        while let Ok(left) = (end - Utc::now()).to_std() {
            tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
        }
    }
}
