use std::fmt;
use std::ops::{Add, Range, RangeInclusive, Sub};
use std::str::FromStr;

use chrono::{NaiveDateTime, NaiveTime, Timelike};

use crate::{Day, Span};

pub const MINUTES_PER_DAY: i64 = 1440;

/// How often a table is built: a whole number of minutes that divides a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Every(u16);

/// The unit in which tables are built: a day, or one of its equal parts, as clocks show it.
///
/// It is written `2026-03-01`, or `2026-03-01T13:00/1h`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    /// Minutes on the clock since 1970-01-01.
    start: i64,
    every: Every,
}

/// A first and a last slot, of any length.
pub type SlotSpan = RangeInclusive<Slot>;

#[derive(Debug, thiserror::Error)]
#[error("`{0}` does not divide a day into whole minutes, as 15m, 1h and 6h do")]
pub struct InvalidEvery(String);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a day; write it as YYYY-MM-DD, or a part of one as YYYY-MM-DDTHH:MM")]
pub struct InvalidSlot(String);

impl Every {
    pub const DAY: Self = Self(MINUTES_PER_DAY as u16);
    pub const MINUTE: Self = Self(1);

    pub fn is_daily(&self) -> bool {
        *self == Self::DAY
    }

    pub fn minutes(self) -> i64 {
        self.0.into()
    }

    /// The slot that holds this minute on the clock since 1970-01-01.
    pub fn at_minute(self, minute: i64) -> Slot {
        let minute = minute.clamp(Slot::from(Day::MIN).start, Slot::from(Day::MAX).minutes().end - 1);
        Slot { start: minute - minute.rem_euclid(self.minutes()), every: self }
    }

    pub fn at(self, clock: NaiveDateTime) -> Slot {
        self.at_minute(clock.and_utc().timestamp().div_euclid(60))
    }

    /// The slot in which `other` begins.
    pub fn first_in(self, other: impl Into<Slot>) -> Slot {
        self.at_minute(other.into().start)
    }

    /// The slot in which `other` ends.
    pub fn last_in(self, other: impl Into<Slot>) -> Slot {
        self.at_minute(other.into().minutes().end - 1)
    }

    /// The last slot that has ended when `other` does.
    pub fn last_by(self, other: Slot) -> Slot {
        self.at_minute(other.minutes().end - self.minutes())
    }

    /// The slot in which `span` begins, and the further ones that it covers to their end.
    pub fn covering(self, span: &SlotSpan) -> SlotSpan {
        let first = self.first_in(*span.start());
        first..=first.max(self.last_by(*span.end()))
    }
}

impl Default for Every {
    fn default() -> Self {
        Self::DAY
    }
}

impl Slot {
    pub fn every(self) -> Every {
        self.every
    }

    pub fn day(self) -> Day {
        Day::from_epoch_days(self.start.div_euclid(MINUTES_PER_DAY) as i32)
    }

    /// On the clock, since 1970-01-01.
    pub fn minutes(self) -> Range<i64> {
        self.start..self.start + self.every.minutes()
    }

    /// Its position among all slots of its length. A day's is that of [`Day::epoch_days`].
    pub fn number(self) -> i32 {
        i32::try_from(self.start / self.every.minutes()).unwrap_or(i32::MAX)
    }

    /// What clocks show as it begins.
    pub fn clock(self) -> NaiveDateTime {
        self.day().date().and_time(NaiveTime::MIN) + chrono::TimeDelta::minutes(self.start.rem_euclid(MINUTES_PER_DAY))
    }

    /// The same part of another day.
    pub fn on(self, day: Day) -> Self {
        self.every.at(day.date().and_time(self.clock().time()))
    }

    /// Every slot from this one to the one in which `last` ends.
    pub fn through(self, last: Self) -> impl DoubleEndedIterator<Item = Self> + Clone {
        let length = self.every.minutes();
        (self.start / length..=self.every.last_in(last).start / length)
            .map(move |number| Self { start: number * length, ..self })
    }

    /// Puts its start in place of each `{{ ds }}`, `{{ hour }}` and `{{ minute }}`.
    pub fn fill(self, template: &str) -> String {
        let clock = self.clock();
        let [hour, minute] = [clock.hour(), clock.minute()].map(|number| format!("{number:02}"));
        fill_template(template, &[("ds", &self.day().to_string()), ("hour", &hour), ("minute", &minute)])
    }
}

/// Puts each value in place of its `{{ name }}`, however that is spaced.
pub fn fill_template(template: &str, values: &[(&str, &str)]) -> String {
    let mut parts = template.split("{{");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| match part.split_once("}}") {
        Some((name, rest)) if let Some((_, value)) = values.iter().find(|(known, _)| *known == name.trim()) => {
            text + value + rest
        }
        _ => text + "{{" + part,
    })
}

impl From<Day> for Slot {
    fn from(day: Day) -> Self {
        Self { start: i64::from(day.epoch_days()) * MINUTES_PER_DAY, every: Every::DAY }
    }
}

impl Add<i32> for Slot {
    type Output = Self;

    fn add(self, slots: i32) -> Self {
        self.every.at_minute(self.start + i64::from(slots) * self.every.minutes())
    }
}

impl Sub<i32> for Slot {
    type Output = Self;

    fn sub(self, slots: i32) -> Self {
        self.every.at_minute(self.start - i64::from(slots) * self.every.minutes())
    }
}

impl FromStr for Every {
    type Err = InvalidEvery;

    fn from_str(text: &str) -> Result<Self, InvalidEvery> {
        let minutes = text.parse().ok().and_then(Span::whole_minutes);
        let minutes = minutes.filter(|&minutes| minutes > 0 && MINUTES_PER_DAY % i64::from(minutes) == 0);
        minutes.map(|minutes| Self(minutes as u16)).ok_or_else(|| InvalidEvery(text.to_owned()))
    }
}

impl fmt::Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            _ if self.is_daily() => f.write_str("1d"),
            minutes if minutes % 60 == 0 => write!(f, "{}h", minutes / 60),
            minutes => write!(f, "{minutes}m"),
        }
    }
}

impl FromStr for Slot {
    type Err = InvalidSlot;

    /// A time with no length is that minute.
    fn from_str(text: &str) -> Result<Self, InvalidSlot> {
        let parse = || {
            let Some((day, time)) = text.split_once(['T', ' ']) else {
                return text.parse::<Day>().ok().map(Self::from);
            };
            let (time, every) = time.split_once('/').unwrap_or((time, "1m"));
            Some(every.parse::<Every>().ok()?.at(day.parse::<Day>().ok()?.date().and_time(time.parse().ok()?)))
        };
        parse().ok_or_else(|| InvalidSlot(text.to_owned()))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let minute = self.start.rem_euclid(MINUTES_PER_DAY);
        match self.every.is_daily() {
            true => self.day().fmt(f),
            false => write!(f, "{}T{:02}:{:02}/{}", self.day(), minute / 60, minute % 60, self.every),
        }
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

crate::serde_as_text!(Every);
crate::serde_as_text!(Slot);
