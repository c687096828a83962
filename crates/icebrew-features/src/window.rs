use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use icebrew_core::{Day, Every, MINUTES_PER_DAY, Slot, Span};

/// A time on the clock that ends with the day or interval being built. It keeps its unit, which names columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Window {
    Minutes(i32),
    Hours(i32),
    Days(i32),
    All,
}

impl Window {
    pub fn minutes(self) -> i64 {
        match self {
            Self::Minutes(minutes) => minutes.into(),
            Self::Hours(hours) => i64::from(hours) * 60,
            Self::Days(days) => i64::from(days) * MINUTES_PER_DAY,
            Self::All => i64::from(i32::MAX) * MINUTES_PER_DAY,
        }
    }

    /// Whether it is made of whole intervals.
    pub fn fits(self, every: Every) -> bool {
        self.minutes() % every.minutes() == 0
    }

    /// The first interval of the window that ends with `last`.
    pub fn first(self, last: Slot) -> Slot {
        last.every().at_minute(last.minutes().end - self.minutes())
    }

    /// The intervals of an input that end within the window that ends with `last`.
    pub fn over(self, input: Every, last: Slot) -> RangeInclusive<Slot> {
        let end = input.last_by(last);
        if self == Self::All { input.first_in(Day::MIN)..=end } else { input.first_in(self.first(last)).min(end)..=end }
    }

    /// Longer by at least `span`, in whole intervals.
    pub(crate) fn and(self, span: Span, every: Every) -> Self {
        // Clocks may skip an hour.
        let more = (span.duration().as_secs().div_ceil(60) + 60).next_multiple_of(every.minutes() as u64);
        match i32::try_from(self.minutes() + more as i64) {
            Ok(minutes) if every.is_daily() => Self::Days(minutes / MINUTES_PER_DAY as i32),
            Ok(minutes) => Self::Minutes(minutes),
            Err(_) => Self::All,
        }
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit = text.trim_start_matches(|char: char| !char.is_alphabetic());
        match text.parse().ok().and_then(Span::whole_minutes) {
            Some(minutes @ 1..) if minutes % 1440 == 0 && !unit.starts_with(['h', 'm']) => {
                Ok(Self::Days(minutes / 1440))
            }
            Some(minutes @ 1..) if minutes % 60 == 0 && !unit.starts_with('m') => Ok(Self::Hours(minutes / 60)),
            Some(minutes @ 1..) => Ok(Self::Minutes(minutes)),
            _ if text == "all" => Ok(Self::All),
            _ => {
                Err(format!("`{text}` is not a window: write whole days, hours or minutes, such as 7d or 6h, or `all`"))
            }
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minutes(minutes) => write!(f, "{minutes}m"),
            Self::Hours(hours) => write!(f, "{hours}h"),
            Self::Days(days) => write!(f, "{days}d"),
            Self::All => f.write_str("all"),
        }
    }
}

icebrew_core::serde_as_text!(Window);
