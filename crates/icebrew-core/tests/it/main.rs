#![cfg(test)]

use icebrew_core::{Day, Fingerprint, Span, Zone, check_versioned_name, fill_day};

fn hours(zone: &str, day: &str) -> i64 {
    let (zone, day): (Zone, Day) = (zone.parse().unwrap(), day.parse().unwrap());
    let instants = zone.instants(day, day);
    assert_eq!([instants.start - 1, instants.start, instants.end].map(zone.day_finder()), [day - 1, day, day + 1]);
    (instants.end - instants.start) / 3_600_000_000
}

#[test]
fn days_have_23_24_or_25_hours_even_where_midnight_is_skipped() {
    assert_eq!(hours("UTC", "1969-12-31"), 24);
    assert_eq!(hours("America/New_York", "2026-03-08"), 23);
    assert_eq!(hours("america/new_york", "2026-11-01"), 25);
    assert_eq!(hours("America/Santiago", "2026-09-06"), 23);
}

#[test]
fn unclear_days_spans_and_names_are_refused() {
    for day in ["26-03-01", "01/03/2026", "2026-02-30", ""] {
        assert!(day.parse::<Day>().is_err(), "{day}");
    }
    assert_eq!("7 days".parse::<Span>().unwrap().whole_days(), Some(7));
    assert!("7".parse::<Span>().is_err());
    assert!(check_versioned_name("view_v12").is_ok());
    assert!(["view", "View_v1", "view_v", "../view_v1"].iter().all(|name| check_versioned_name(name).is_err()));
}

#[test]
fn the_day_template_is_filled_however_it_is_spaced() {
    assert_eq!(fill_day("{{ds}}/{{  ds }}/{{ hour }}/{a,b}", "D"), "D/D/{{ hour }}/{a,b}");
}

#[test]
fn fingerprints_are_those_that_stored_ledgers_hold() {
    assert_eq!(Fingerprint::of(&("a", 1)).to_string(), "94ad0553c454cedc313eeb4e5f9b35c6");
}
