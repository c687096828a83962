#![cfg(test)]

use icebrew_core::{Day, Every, Fingerprint, Slot, Span, Zone, check_versioned_name};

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
    let slot: Slot = "2026-03-01T05:30/30m".parse().unwrap();
    assert_eq!(slot.fill("{{ds}}/{{  hour }}{{ minute }}/{{ week }}/{a,b}"), "2026-03-01/0530/{{ week }}/{a,b}");
}

#[test]
fn slots_cover_every_instant_once_while_clocks_change() {
    for (zone, day) in
        [("Europe/Berlin", "2026-03-29"), ("Europe/Berlin", "2026-10-25"), ("Australia/Lord_Howe", "2026-04-05")]
    {
        let (zone, day): (Zone, Day) = (zone.parse().unwrap(), day.parse().unwrap());
        for every in ["15m", "1h", "90m", "6h", "1d"].map(|text| text.parse::<Every>().unwrap()) {
            for instant in zone.instants(day, day).step_by(299_000_000) {
                let slot = zone.slot_of(every, instant);
                assert!((zone.start_of(slot)..zone.end_of(slot)).contains(&instant), "{slot}");
                assert_eq!((slot.day(), slot.to_string().parse::<Slot>().unwrap()), (day, slot));
            }
        }
    }
    assert!(["7h", "2d", "30s", "0m"].iter().all(|text| text.parse::<Every>().is_err()));
}

#[test]
fn fingerprints_are_those_that_stored_ledgers_hold() {
    assert_eq!(Fingerprint::of(&("a", 1)).to_string(), "94ad0553c454cedc313eeb4e5f9b35c6");
}
