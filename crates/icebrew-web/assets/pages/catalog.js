// All tables and parsers, search, and a parser's own page.

import { html, page } from "../dom.js";
import * as format from "../format.js";
import { button, card, chip, code, empty, facts, heading, joined, link, list, muted, tableLink, tabs } from "../parts.js";

const KINDS = { Actions: "action", "Feature sets": "feature_set", Other: "table" };

export async function catalog({ get, query: { show = "All" } }) {
  const { tables } = await get(["tables"]);
  const among = (...tones) => format.count(tables.filter(({ state }) => tones.includes(format.tone(state))).length);
  const ofKind = (kind) => tables.filter((table) => table.kind === kind);
  const shown = Object.hasOwn(KINDS, show) ? ofKind(KINDS[show]) : Object.values(KINDS).flatMap(ofKind);
  return [
    heading("Catalog", { about: "Event tables, feature sets and the parsers that they are made of." }),
    card(null, facts({
      Actions: format.count(ofKind("action").length),
      "Feature sets": format.count(ofKind("feature_set").length),
      "Up to date": among("good"),
      "Need attention": link(among("warn", "bad"), ["runs"]),
      Stored: format.bytes(tables.reduce((sum, table) => sum + table.bytes, 0)),
    })),
    tabs(["All", ...Object.keys(KINDS), "Parsers"].map((label) => [label, page([], { show: label })]), show),
    card(null, show === "Parsers" ? parserList((await get(["parsers"])).parsers) : tableList(shown)),
  ];
}

function tableList(tables) {
  if (!tables.length) return empty("No tables here yet", "Define an action under Events, then build it with `icebrew run`.");
  return list(tables, [
    ["Table", (table) => [tableLink(table.name), table.description && html("p.muted", table.description)], "prose"],
    ["Status", (table) => chip(table.state)],
    ["Owner", (table) => format.text(table.owner), "nowrap"],
    ["Newest day", (table) => format.text(table.last_day), "nowrap"],
    ["Rows", (table) => format.count(table.rows), "number"],
    ["Size", (table) => format.bytes(table.bytes), "number"],
    ["Updated", (table) => format.ago(table.updated_at), "number"],
  ]);
}

function parserList(parsers) {
  if (!parsers.length) return empty("No parsers yet", "They are made along with an action, under Events.");
  return list(parsers, [
    ["Parser", ({ name }) => link(name, ["parsers", name])],
    ["Reads", ({ paths }) => joined(paths.map(code))],
    ["Type", ({ type }) => format.text(type)],
    ["Used by", ({ used_by }) => format.plural(used_by.length, "column"), "number"],
  ]);
}

export async function search({ get, query: { q } }) {
  const { total, hits } = await get(["search"], { q, limit: 500 });
  const target = ({ kind, name, table }) => (kind === "parser" ? [["parsers", name]] : [["tables", table ?? name], { column: table && name }]);
  const about = `${format.plural(total, "result")} for “${q}”${total > hits.length ? `. These are the first ${hits.length}.` : ""}`;
  return [
    heading("Search", { about }),
    card(null, total ? list(hits, [
      ["Name", (hit) => link(hit.name, ...target(hit))],
      ["Kind", (hit) => chip(hit.kind)],
      ["In", (hit) => hit.table],
      ["About", (hit) => muted(hit.detail), "prose"],
    ]) : empty("Nothing found", "Search covers names, descriptions, owners and JSON paths.")),
  ];
}

export async function parser({ get, path: [name] }) {
  const found = (await get(["parsers"])).parsers.find((parser) => parser.name === name);
  if (!found) throw Object.assign(new Error(`there is no parser \`${name}\``), { status: 404 });
  const users = found.used_by.map((user) => user.split(/\.(.*)/s)).map(([action, column]) => [`actions.${action}`, column]);
  return [
    heading(name, { badge: chip("parser"), actions: button("Lineage", ["lineage"], { focus: `parser:${name}` }) }),
    card("Definition", found.definition ? html("pre", found.definition) : empty("Written in Rust", `It reads ${found.paths.join(", ")}.`)),
    card("Used by", users.length ? list(users, [
      ["Table", ([table]) => tableLink(table)],
      ["Column", ([table, column]) => link(column, ["tables", table], { column })],
    ]) : empty("Nobody uses it")),
  ];
}
