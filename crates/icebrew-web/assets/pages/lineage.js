import { html, page } from "../dom.js";
import { tone, words } from "../format.js";
import { graph } from "../graph.js";
import { button, card, chip, empty, heading, legend, link, list } from "../parts.js";

export async function lineage({ get, query: { focus } }) {
  const found = await get(["lineage"], { focus });
  const node = found.nodes.find(({ id }) => id === focus);
  const about = node ? `Where this ${words(node.kind)} comes from, and where it goes.` : "From raw events to training sets. Pick a node to follow it.";
  const actions = node && [ownPage(node) && button("Open", ...ownPage(node)), button("Whole project", ["lineage"])];
  const title = node ? [node.table, node.name].filter(Boolean).join(".") : "Lineage";
  const columns = focus?.startsWith("table:") ? (await get(["tables", node.name])).columns : [];
  const follow = ({ name }) => button(name, ["lineage"], { focus: `column:${node.name}:${name}` });
  const [drawing, affected] = drawLineage(found, focus);
  return [heading(title, { about, actions }), drawing, columns.length > 0 && card("Follow a column", html("div.row", columns.map(follow))), affected];
}

function ownPage({ id, name, table }) {
  if (table) return [["tables", table], { column: name }];
  const section = { table: "tables", parser: "parsers", source: "sources" }[id.split(":")[0]];
  return section && [[section, name]];
}

export function drawLineage({ nodes, edges, affected }, focus) {
  if (!nodes.length) return [card(null, empty("Nothing to draw yet", "Lineage starts with a source and an action."))];
  const touched = new Set(affected.map(({ id }) => id));
  const drawn = ({ id, kind, name, table, state }) => ({
    id,
    name: name.replace(/^(actions|features)\./, (prefix) => (id.startsWith("table:") ? "" : prefix)),
    caption: table ?? [kind === "path" ? "JSON path" : kind, state].filter(Boolean).map(words).join(" · "),
    classes: [tone(state), id === focus && "focus", touched.has(table ? `table:${table}` : id) && "affected"].filter(Boolean),
    href: page(["lineage"], { focus: id }),
  });
  return [
    card(null, graph(nodes.map(drawn), edges), legend({ built: "good", "stale or blocked": "warn", failing: "bad" })),
    focus && card("A change here would affect", affected.length ? list(affected, [
      ["Name", (node) => (ownPage(node) ? link(node.name, ...ownPage(node)) : node.name)],
      ["Kind", ({ kind }) => words(kind)],
      ["Status", ({ state }) => chip(state)],
    ]) : empty("Nothing else in this project")),
  ];
}
