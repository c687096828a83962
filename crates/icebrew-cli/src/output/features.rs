//! Feature sets, joins and pushes, for people.

use icebrew::Span;
use icebrew::features::{MatchReport, OnlineRow, OnlineStatus, PushReport, SetInfo, Verification};
use itertools::Itertools;

use super::table;

pub fn sets(sets: &[SetInfo]) -> String {
    const FEATURES_SHOWN: usize = 8;
    let line = |set: &SetInfo| {
        let days = set.first_day.zip(set.last_day).map(|(first, last)| format!("{first} to {last}"));
        let more =
            set.features.len().checked_sub(FEATURES_SHOWN).filter(|&more| more > 0).map(|more| format!("{more} more"));
        let features =
            set.features.iter().take(FEATURES_SHOWN).map(|column| column.name.clone()).chain(more).join(", ");
        let optional = [days, set.owner.clone(), set.description.clone()].map(Option::unwrap_or_default);
        [set.name.clone(), set.kind.to_owned(), set.key.join(", "), features].into_iter().chain(optional).collect()
    };
    table(["set", "kind", "key", "features", "days", "owner", "description"], sets.iter().map(line).collect())
}

pub(crate) fn matches(reports: &[MatchReport]) -> String {
    let age = |seconds: Option<f64>| {
        seconds.map(|seconds| Span::seconds(seconds.round() as u64).to_string()).unwrap_or_default()
    };
    let line = |report: &MatchReport| {
        let counts = [report.labels, report.matched, report.expired].map(|count| count.to_string());
        let rate = report.match_rate.map(|rate| format!("{:.1}%", (1000.0 * rate).floor() / 10.0)).unwrap_or_default();
        [report.set.clone()]
            .into_iter()
            .chain(counts)
            .chain([rate, age(report.mean_age_seconds), age(report.max_age_seconds)])
            .collect()
    };
    table(
        ["set", "labels", "matched", "expired", "match rate", "mean age", "oldest"],
        reports.iter().map(line).collect(),
    )
}

pub fn pushed(report: &PushReport) -> String {
    match report {
        PushReport { set, full: true, written, .. } => format!("{set}: pushed all {written} keys"),
        PushReport { set, written: 0, deleted: 0, .. } => format!("{set}: the online store is up to date"),
        PushReport { set, written, deleted, .. } => {
            format!("{set}: pushed {written} changed keys, and deleted {deleted}")
        }
    }
}

/// Why a row's features are null.
pub(crate) fn absence(row: &OnlineRow) -> Option<String> {
    let time = row.timestamp.and_then(chrono::DateTime::from_timestamp_micros).unwrap_or_default();
    match row.status {
        OnlineStatus::Found => None,
        OnlineStatus::Missing => Some("missing: this key has no value".to_owned()),
        OnlineStatus::Expired => {
            Some(format!("expired: its value is from {time}, which is longer ago than the set's `ttl`"))
        }
    }
}

pub(crate) fn verification(result: &Verification) -> String {
    let Verification { set, keys, missing, different, extra, examples } = result;
    if result.agrees() {
        return format!("{set}: all {keys} keys agree\n");
    }
    let examples = examples.iter().map(|key| format!("  key {key}\n")).join("");
    let counts =
        format!("of {keys} keys, {missing} are missing online and {different} differ; {extra} more are online only");
    format!("{set}: {counts}\n{examples}  mend with: icebrew features push {set} --full\n")
}
