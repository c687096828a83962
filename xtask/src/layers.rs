//! A crate uses only crates in rows above its own.

use anyhow::{Result, ensure};
use serde_json::Value;

const ROWS: [&[&str]; 13] = [
    &["icebrew-core"],
    &["icebrew-io"],
    &["icebrew-catalog"],
    &["icebrew-metadata"],
    &["icebrew-table"],
    &["icebrew-actions", "icebrew-features", "icebrew-hooks", "icebrew-quality"],
    &["icebrew-pipeline"],
    &["icebrew-project"],
    &["icebrew-cluster", "icebrew-stream", "icebrew-web"],
    &["icebrew"],
    &["icebrew-cli"],
    &["icebrew-python"],
    &["icebrew-benches", "icebrew-simulation", "xtask"],
];

/// Libraries, and the highest row that may use them. Metadata knows no rows, and libraries know no terminal.
const FIRST_USERS: [(&str, &str); 6] = [
    ("arrow", "icebrew-metadata"),
    ("parquet", "icebrew-table"),
    ("datafusion", "icebrew-table"),
    ("anyhow", "icebrew-cli"),
    ("clap", "icebrew-cli"),
    ("indicatif", "icebrew-cli"),
];

/// `metadata` is the output of `cargo metadata`.
pub(crate) fn check(metadata: &Value) -> Result<()> {
    let faults = faults(metadata);
    ensure!(faults.is_empty(), "the layers in docs/architecture.md are broken:\n  {}", faults.join("\n  "));
    println!("Every dependency points the right way.");
    Ok(())
}

fn faults(metadata: &Value) -> Vec<String> {
    let row = |name: &str| ROWS.iter().position(|row| row.contains(&name));
    let mut faults = Vec::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let name = package["name"].as_str().unwrap_or_default();
        let Some(own) = row(name) else {
            faults.push(format!("{name} has no row in xtask/src/layers.rs"));
            continue;
        };
        for used in package["dependencies"].as_array().into_iter().flatten().filter_map(|used| used["name"].as_str()) {
            let first_user = FIRST_USERS.iter().find(|(library, _)| *library == used).and_then(|(_, user)| row(user));
            if row(used).is_some_and(|row| row >= own) || first_user.is_some_and(|first| own < first) {
                faults.push(format!("{name} must not use {used}"));
            }
        }
    }
    faults
}

#[test]
fn uses_of_a_lower_row_a_sibling_or_a_misplaced_library_are_faults() {
    let package = |name: &str, used: &str| serde_json::json!({ "name": name, "dependencies": [{ "name": used }] });
    let packages = [
        package("icebrew-table", "icebrew-io"),
        package("icebrew-io", "icebrew-table"),
        package("icebrew-features", "icebrew-quality"),
        package("icebrew-metadata", "datafusion"),
        package("icebrew-new", "serde"),
    ];
    assert_eq!(
        faults(&serde_json::json!({ "packages": packages })),
        [
            "icebrew-io must not use icebrew-table",
            "icebrew-features must not use icebrew-quality",
            "icebrew-metadata must not use datafusion",
            "icebrew-new has no row in xtask/src/layers.rs",
        ]
    );
}
