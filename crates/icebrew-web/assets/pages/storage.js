// A table's health, its layers of metadata, and its snapshots.

import { quick } from "../api.js";
import { html } from "../dom.js";
import { bytes, count, fileName, instant, plural } from "../format.js";
import { graph } from "../graph.js";
import { card, chip, code, empty, facts, later, list, notice } from "../parts.js";

const SHOWN_MANIFESTS = 4;

export async function storage(info, { get }) {
  if (!info.exists) return card(null, empty("Nothing is stored yet"));
  const { tree, snapshots } = await get(["tables", info.name, "storage"]);
  return [
    card("Health", later(async () => health(await quick(["tables", info.name, "health"])))),
    card("Metadata file, manifest list, manifests and data files", layers(tree), html("p.muted", code(tree.location))),
    card(snapshots.length < tree.snapshots ? `The newest ${snapshots.length} of ${count(tree.snapshots)} snapshots` : "Snapshots",
      snapshots.length ? list(snapshots, [
        ["Committed", (snapshot) => instant(snapshot.committed_at), "nowrap"],
        ["Snapshot", (snapshot) => [code(snapshot.snapshot_id), snapshot.refs.map((name) => [" ", chip("tag", name)])], "nowrap"],
        ["Operation", (snapshot) => snapshot.operation],
        ["Added", (snapshot) => count(snapshot.added_rows), "number"],
        ["Removed", (snapshot) => count(snapshot.removed_rows), "number"],
        ["Rows after", (snapshot) => count(snapshot.rows), "number"],
      ], (snapshot) => snapshot.current) : empty("No commit yet")),
  ];
}

const health = (found) => [
  facts({
    "Data files": count(found.data_files),
    Size: bytes(found.data_bytes),
    Partitions: count(found.partitions),
    "Delete files": count(found.delete_files),
    Manifests: count(found.manifests),
    Snapshots: count(found.snapshots),
  }),
  found.findings.map(({ detail, command }) => notice("warn", `${detail}. Run \`${command}\`.`)),
  !found.findings.length && notice("good", "No upkeep is due."),
];

function layers({ metadata_file, format_version, snapshot }) {
  const [nodes, edges] = [[], []];
  const add = (parent, caption, name, tone = "busy") => {
    const id = nodes.push({ id: nodes.length, caption, name, classes: [tone] }) - 1;
    if (parent !== null) edges.push([parent, id]);
    return id;
  };
  const addRest = (parent, left, noun) => left > 0 && add(parent, "and", plural(left, `more ${noun}`), "idle");
  const metadata = add(null, `metadata file · format v${format_version}`, fileName(metadata_file));
  if (snapshot) {
    const manifestList = add(metadata, `manifest list · ${snapshot.operation}`, fileName(snapshot.manifest_list));
    for (const { path, reused, file_count, files, holds_deletes } of snapshot.manifests.slice(0, SHOWN_MANIFESTS)) {
      const manifest = add(manifestList, `manifest · ${reused ? "reused" : "new"} · ${plural(file_count, "file")}`, fileName(path));
      for (const file of files) {
        add(manifest, `${file.content} · ${plural(file.records, "row")} · ${bytes(file.bytes)}`, fileName(file.path), holds_deletes ? "warn" : "good");
      }
      addRest(manifest, file_count - files.length, "file");
    }
    addRest(manifestList, snapshot.manifests.length - SHOWN_MANIFESTS, "manifest");
  }
  return graph(nodes, edges);
}
