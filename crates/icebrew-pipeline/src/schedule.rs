//! Cron ticks in a time zone, and the data intervals between them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use chrono::{NaiveDateTime, TimeDelta};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use icebrew_core::{Day, Every, SlotSpan, Zone};
use itertools::Itertools;
use serde::Serialize;

use crate::{DaySpan, Instant};

/// Five cron fields, or a preset such as `@daily`.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Cron,
}

/// The data that one run is about. The run starts after `end`, which is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Interval {
    pub start: Instant,
    pub end: Instant,
}

#[derive(Clone, Debug)]
pub struct Timetable {
    pub schedule: Schedule,
    pub zone: Zone,
}

const DAY: TimeDelta = TimeDelta::days(1);

impl Schedule {
    pub fn daily() -> Self {
        "@daily".parse().expect("it is a preset")
    }

    /// It ticks whenever such an interval ends. Where cron cannot say just that, as for 90m, it ticks more often.
    pub fn every(every: Every) -> Self {
        let minutes = every.minutes();
        let text = match (1..=60).rfind(|step| 60 % step == 0 && minutes % step == 0) {
            _ if every.is_daily() => return Self::daily(),
            Some(step @ ..60) => format!("*/{step} * * * *"),
            _ if minutes == 60 => "@hourly".to_owned(),
            _ => format!("0 */{} * * *", minutes / 60),
        };
        text.parse().expect("these are valid schedules")
    }

    fn is_hourly(&self) -> bool {
        self.text == "@hourly" || self.text.split_whitespace().nth(1) == Some("*")
    }
}

impl Interval {
    /// The day on which it starts, and the further days that it covers to their end.
    pub fn days(self, zone: Zone) -> DaySpan {
        let day = |time: Instant| zone.day_of(time.timestamp_micros());
        day(self.start)..=day(self.start).max(day(self.end) - 1)
    }

    /// Its days or, if it is shorter than one, its minutes.
    pub fn slots(self, zone: Zone) -> SlotSpan {
        const SHORTEST_DAY: TimeDelta = TimeDelta::hours(23);
        let (days, minute) = (self.days(zone), |time| Every::MINUTE.at(zone.local(time).naive_local()));
        match self.end - self.start < SHORTEST_DAY {
            true => minute(self.start)..=minute(self.end) - 1,
            false => (*days.start()).into()..=(*days.end()).into(),
        }
    }
}

impl Timetable {
    /// The intervals that start at `time` or later, in order.
    pub(crate) fn starting_at(&self, time: Instant) -> impl Iterator<Item = Interval> {
        let ticks = std::iter::successors(self.tick(time, 1), |&tick| self.tick(tick + TimeDelta::seconds(1), 1));
        ticks.tuple_windows().map(|(start, end)| Interval { start, end })
    }

    /// The intervals that start on these days.
    pub fn on_days(&self, first: Day, last: Day) -> impl Iterator<Item = Interval> {
        self.starting_at(self.start_of(first)).take_while(move |interval| interval.start < self.start_of(last + 1))
    }

    /// The instants at which intervals of these days can start. A side with no day is open.
    pub fn starts(&self, first: Option<Day>, last: Option<Day>) -> RangeInclusive<Instant> {
        let end = last.map_or(Instant::MAX_UTC, |day| self.start_of(day + 1) - TimeDelta::seconds(1));
        first.map_or(Instant::MIN_UTC, |day| self.start_of(day))..=end
    }

    /// The last interval that has ended by `time`.
    pub fn last_ended(&self, time: Instant) -> Option<Interval> {
        let end = self.tick(time, -1)?;
        Some(Interval { start: self.tick(end - TimeDelta::seconds(1), -1)?, end })
    }

    pub fn start_of(&self, day: Day) -> Instant {
        Instant::from_timestamp_micros(self.zone.start_of(day)).unwrap_or_default()
    }

    /// The nearest tick at `time` or in the direction of `sign`.
    fn tick(&self, time: Instant, sign: i32) -> Option<Instant> {
        // Around a change of clocks, the order of local times is not that of instants.
        let slack = |time: Instant| (self.offset(time + DAY) - self.offset(time - DAY)).abs() * sign;
        let is_past = |distance: TimeDelta| distance * sign > TimeDelta::zero();
        let local = |time: Instant| time.naive_utc() + self.offset(time);
        let step = |from: NaiveDateTime| match sign {
            1 => self.schedule.cron.find_next_occurrence(&from, false).ok(),
            _ => self.schedule.cron.find_previous_occurrence(&from, false).ok(),
        };
        let whole = Instant::from_timestamp(time.timestamp(), 0)?;
        let mut nearest: Option<Instant> = None;
        let first = step(local(whole) - slack(time) - TimeDelta::seconds(sign.into()));
        for shown in std::iter::successors(first, |&shown| step(shown)) {
            let ticks = self.instants(shown).into_iter().filter(|&tick| !is_past(time - tick));
            nearest = ticks.chain(nearest).min_by_key(|&tick| (tick - time).abs());
            if nearest.is_some_and(|tick| !is_past(local(tick) + slack(tick) - shown)) {
                break;
            }
        }
        nearest
    }

    /// When a tick at the local time `shown` falls. An hourly schedule follows the clock through its changes. Any other
    /// takes the second of a repeated hour, and moves a skipped time forward, as Airflow does.
    pub(crate) fn instants(&self, shown: NaiveDateTime) -> Vec<Instant> {
        let guesses = [-DAY, DAY].map(|around| shown.and_utc() - self.offset(shown.and_utc() + around));
        let real = guesses.into_iter().filter(|&time| time.naive_utc() + self.offset(time) == shown);
        if self.schedule.is_hourly() { real.collect() } else { vec![real.max().unwrap_or(guesses[0])] }
    }

    fn offset(&self, time: Instant) -> TimeDelta {
        self.zone.local(time).naive_local() - time.naive_utc()
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let wrong = |why: String| format!("`{text}` is no schedule such as \"30 2 * * *\" or \"@daily\": {why}");
        let cron = parser.build().parse(text).map_err(|error| wrong(error.to_string()))?;
        cron.find_next_occurrence(&NaiveDateTime::default(), true).map_err(|_| wrong("it never ticks".to_owned()))?;
        Ok(Self { text: text.trim().to_lowercase(), cron })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

icebrew_core::serde_as_text!(Schedule);
