//! Timestamps and dates, in the spellings that a parser can declare.

use chrono::format::{Fixed, Item, Parsed, StrftimeItems, parse, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate};
use icebrew_core::{Day, MICROS_PER_DAY, Zone};

use super::number::Number;
use crate::{Result, TimeUnit, invalid};

#[derive(Clone, Debug)]
pub(crate) enum TimeFormat {
    Iso,
    Epoch(TimeUnit),
    Pattern(String, Vec<Item<'static>>),
}

impl TimeFormat {
    pub(crate) fn new(unit: Option<TimeUnit>, pattern: Option<&str>) -> Result<Self> {
        let Some(pattern) = pattern else { return Ok(unit.map_or(Self::Iso, Self::Epoch)) };
        match StrftimeItems::new(pattern).parse_to_owned() {
            Ok(items) if items.contains(&Item::Fixed(Fixed::TimezoneName)) => {
                invalid("`%Z` cannot be read, since zone abbreviations are ambiguous; use `%z`, or set `timezone`")
            }
            Ok(items) if pattern.contains('%') => Ok(Self::Pattern(pattern.to_owned(), items)),
            _ => invalid(format!("`{pattern}` is not a strftime pattern such as \"%d.%m.%Y %H:%M\"")),
        }
    }

    /// Microseconds since the epoch, in the years 1 to 9999. Finer digits are dropped.
    #[inline]
    pub(crate) fn instant(&self, text: &str, zone: Zone) -> Option<i64> {
        let instant = match self {
            Self::Epoch(unit) => epoch(text, *unit),
            Self::Iso => match DateTime::parse_from_rfc3339(text) {
                Ok(time) => Some(time.timestamp_micros()),
                Err(_) => resolve(iso_fields(text)?, zone),
            },
            Self::Pattern(_, items) => resolve(pattern_fields(text, items)?, zone),
        }?;
        let days = i64::from(Day::MIN.epoch_days())..=i64::from(Day::MAX.epoch_days());
        days.contains(&instant.div_euclid(MICROS_PER_DAY)).then_some(instant)
    }

    pub(crate) fn date(&self, text: &str) -> Option<NaiveDate> {
        match self {
            Self::Pattern(_, items) => pattern_fields(text, items)?.to_naive_date().ok(),
            _ => iso_fields(text).filter(|fields| fields.minute().is_none())?.to_naive_date().ok(),
        }
    }

    /// What a value must look like, for a message.
    pub(crate) fn expectation(&self) -> String {
        match self {
            Self::Iso => "in ISO 8601 (for other spellings, set `unit` or `format`)".to_owned(),
            Self::Epoch(unit) => format!("in {}", format!("{unit:?}").to_lowercase()),
            Self::Pattern(pattern, _) => format!("in the format {pattern}"),
        }
    }
}

#[inline]
fn epoch(text: &str, unit: TimeUnit) -> Option<i64> {
    let scale = match unit {
        TimeUnit::S => 6,
        TimeUnit::Ms => 3,
        TimeUnit::Us => 0,
        TimeUnit::Ns => -3,
    };
    match text.parse::<i64>() {
        Ok(whole) if scale >= 0 => whole.checked_mul(10_i64.pow(scale as u32)),
        _ => Number::parse(text)?.scaled_down(scale)?.try_into().ok(),
    }
}

fn pattern_fields(text: &str, items: &[Item<'static>]) -> Option<Parsed> {
    let mut fields = Parsed::new();
    parse(&mut fields, text, items.iter()).ok()?;
    // `%Y` would read `26` as the year 26.
    fields.to_naive_date().ok().is_none_or(|date| date.year() >= 1000).then_some(fields)
}

/// A date, then optionally a time with or without seconds, then optionally an offset.
fn iso_fields(text: &str) -> Option<Parsed> {
    let mut fields = Parsed::new();
    let mut read = |text, pattern| parse_and_remainder(&mut fields, text, StrftimeItems::new(pattern)).ok();
    let mut rest = read(Some(text).filter(|text| text.find('-') == Some(4))?, "%Y-%m-%d")?;
    if let Some(time) = rest.strip_prefix(['T', 't', ' ']) {
        rest = read(time, "%H:%M")?;
        if rest.starts_with(':') {
            rest = read(rest, ":%S%.f")?;
        }
        rest = match rest.trim_start() {
            "" => "",
            "UTC" => read("Z", "%#z")?,
            offset => read(offset, "%#z")?,
        };
    }
    rest.is_empty().then_some(fields)
}

fn resolve(mut fields: Parsed, zone: Zone) -> Option<i64> {
    if fields.timestamp().is_none() && fields.minute().is_none() {
        if fields.hour_mod_12().is_none() && fields.offset().is_none() {
            return Some(zone.start_of(fields.to_naive_date().ok().map(icebrew_core::Day::from)?));
        }
        fields.set_minute(0).ok()?;
    }
    if fields.offset().is_some() || fields.timestamp().is_some() {
        return fields.to_datetime().ok().map(|time| time.timestamp_micros());
    }
    zone.instant(fields.to_naive_datetime_with_offset(0).ok()?)
}
