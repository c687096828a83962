//! A table's layers, health and upkeep, for people.

use bytesize::ByteSize;
use icebrew::metadata::{Expiry, ManifestNode, ManifestRewrite, Removal, Tree};
use icebrew::project::TableUpkeep;
use icebrew::table::{Compacted, Explanation, Health, TableName};
use itertools::Itertools;

use super::{printable, table};

/// A line of a drawing, and what hangs below it.
struct Node(String, Vec<Node>);

impl Node {
    fn draw(&self, indent: &str, out: &mut String) {
        *out += &format!("{}\n", self.0);
        for (position, child) in self.1.iter().enumerate() {
            let (branch, below) = if position + 1 == self.1.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            *out += &format!("{indent}{branch}");
            child.draw(&format!("{indent}{below}"), out);
        }
    }
}

fn counted(count: impl Into<u128>, what: &str) -> String {
    let count = count.into();
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn tree(tree: &Tree) -> String {
    let short =
        |path: &str| path.strip_prefix(&tree.location).map_or(path, |rest| rest.trim_start_matches('/')).to_owned();
    let manifest = |manifest: &ManifestNode| {
        let files = manifest.files.iter().map(|file| {
            let facts = [file.partition.clone(), counted(file.records, "row"), ByteSize(file.bytes).to_string()];
            Node(
                format!(
                    "{}: {} ({})",
                    file.content,
                    short(&file.path),
                    facts.iter().filter(|fact| !fact.is_empty()).join(", ")
                ),
                Vec::new(),
            )
        });
        let hidden = manifest.file_count.saturating_sub(manifest.files.len());
        let more = (hidden > 0).then(|| Node(format!("{hidden} more"), Vec::new()));
        let origin = if manifest.reused {
            format!("reused from snapshot {}", manifest.added_snapshot_id)
        } else {
            "new".to_owned()
        };
        let count =
            counted(manifest.file_count as u64, if manifest.holds_deletes { "delete file" } else { "data file" });
        Node(format!("manifest: {} ({count}, {origin})", short(&manifest.path)), files.chain(more).collect())
    };
    let list = tree.snapshot.iter().map(|snapshot| {
        let line = format!(
            "manifest list: {} (snapshot {}, {})",
            short(&snapshot.manifest_list),
            snapshot.snapshot_id,
            snapshot.operation
        );
        Node(line, snapshot.manifests.iter().map(manifest).collect())
    });
    let (file, snapshots) = (short(&tree.metadata_file), counted(tree.snapshots as u64, "snapshot"));
    let metadata = Node(format!("metadata file: {file} (format {}, {snapshots})", tree.format_version), list.collect());
    let mut drawing = String::new();
    Node(format!("catalog: {} (at {})", tree.table, tree.location), vec![metadata]).draw("", &mut drawing);
    drawing
}

pub(crate) fn explanation(explanation: &Explanation) -> String {
    let counts = &explanation.pruning;
    let layer = |layer: &str, by: &str, unit: &str, before: usize, after: usize| {
        [layer, by, unit]
            .map(str::to_owned)
            .into_iter()
            .chain([before, before - after, after].map(|count| count.to_string()))
            .collect()
    };
    let layers = vec![
        layer("manifest list", "partition ranges", "manifests", counts.manifests_total, counts.manifests_read),
        layer("manifest list", "partition ranges", "files", counts.files_total, counts.files_in_manifests_read),
        layer(
            "manifests",
            "partition values",
            "files",
            counts.files_in_manifests_read,
            counts.files_in_matching_partitions,
        ),
        layer("manifests", "column bounds", "files", counts.files_in_matching_partitions, counts.files_read),
    ];
    format!(
        "{}A scan opens {} of {} ({}, {}) and {}.\n",
        table(["layer", "prunes by", "unit", "before", "pruned", "left"], layers),
        counts.files_read,
        counted(counts.files_total as u64, "data file"),
        counted(explanation.rows_read, "row"),
        ByteSize(explanation.bytes_read),
        counted(explanation.delete_files_read as u64, "delete file"),
    )
}

pub(crate) fn health(health: &Health) -> String {
    let counts = [
        (health.partitions, "partition"),
        (health.delete_files, "delete file"),
        (health.manifests, "manifest"),
        (health.snapshots, "snapshot"),
    ];
    let counts = counts.map(|(count, what)| counted(count as u64, what)).join(", ");
    let findings = health
        .findings
        .iter()
        .map(|finding| format!("  {}\n    mend with: {}\n", finding.detail, finding.command))
        .join("");
    let findings = if findings.is_empty() { "  nothing to mend\n" } else { &findings };
    format!(
        "{}: {} of {}, {counts}\n{findings}",
        health.table,
        counted(health.data_files as u64, "data file"),
        ByteSize(health.data_bytes)
    )
}

pub(crate) fn compaction(done: &Compacted) -> Option<String> {
    let mut text = format!(
        "rewrite {} ({}) and {} in {}",
        counted(done.files_removed as u64, "data file"),
        ByteSize(done.bytes_removed),
        counted(done.delete_files_removed as u64, "delete file"),
        counted(done.partitions as u64, "partition"),
    );
    text.extend(
        (done.files_added > 0)
            .then(|| format!(" as {} ({})", counted(done.files_added as u64, "file"), ByteSize(done.bytes_added))),
    );
    text.extend(
        (done.partitions_skipped > 0)
            .then(|| format!("; {} more changed meanwhile, so run it again", done.partitions_skipped)),
    );
    (done.partitions + done.partitions_skipped > 0).then_some(text)
}

pub(crate) fn expiry(done: &Expiry) -> Option<String> {
    let refs = done.refs.iter().map(|name| format!(" and the outlived `{name}`")).join("");
    let deletion = deletion(&done.removal, "file").map(|text| format!(", and {text}")).unwrap_or_default();
    (done.snapshots.len() + done.refs.len() > 0)
        .then(|| format!("expire {}{refs}{deletion}", counted(done.snapshots.len() as u64, "snapshot")))
}

pub(crate) fn manifests(done: &ManifestRewrite) -> Option<String> {
    (done.manifests_after < done.manifests_before)
        .then(|| format!("rewrite {} manifests as {}", done.manifests_before, done.manifests_after))
}

/// With the name of each file.
pub(crate) fn removal(done: &Removal) -> Option<String> {
    Some(format!("{}:\n    {}", deletion(done, "file")?, done.files.join("\n    ")))
}

fn deletion(done: &Removal, what: &str) -> Option<String> {
    (!done.files.is_empty())
        .then(|| format!("delete {} ({})", counted(done.files.len() as u64, what), ByteSize(done.bytes)))
}

pub(crate) fn steps(table: &TableName, steps: impl IntoIterator<Item = String>, dry_run: bool) -> String {
    let steps =
        steps.into_iter().map(|step| format!("  {}: {step}\n", if dry_run { "to do" } else { "done" })).join("");
    if steps.is_empty() { format!("{table}: nothing to do\n") } else { format!("{table}:\n{steps}") }
}

pub(crate) fn upkeep_text(tables: &[TableUpkeep], dry_run: bool) -> String {
    let one = |TableUpkeep { table, dropped, done, error }: &TableUpkeep| {
        let all = [
            dropped.map(|dropped| format!("dropped {} from before {}", counted(dropped.rows, "row"), dropped.before)),
            compaction(&done.compacted),
            done.manifests.as_ref().and_then(manifests),
            expiry(&done.expired),
            deletion(&done.old_metadata, "old metadata file"),
            deletion(&done.orphans, "orphan file"),
        ];
        let notes = done.notes.iter().map(|note| format!("  note: {note}\n")).join("");
        error.as_ref().map_or_else(
            || steps(table, all.into_iter().flatten(), dry_run) + &notes,
            |error| format!("{table}: failed: {error}\n"),
        )
    };
    printable(&tables.iter().map(one).join(""))
}
