import { post } from "../api.js";
import { fill, html, page } from "../dom.js";
import * as format from "../format.js";
import { button, card, chip, code, empty, facts, heading, joined, link, list, muted, notice, sampleCard, switcher, tableLink, tabs } from "../parts.js";
import { drawLineage } from "./lineage.js";
import { drawSuite } from "./quality.js";
import { storage } from "./storage.js";

const TABS = { Overview: overview, Definition: definition, Lineage: lineage, Quality: quality, Storage: storage };

export async function table(context) {
  const { get, project, query, path: [name] } = context;
  const info = await get(["tables", name]);
  const tab = Object.hasOwn(TABS, query.tab) ? query.tab : "Overview";
  const outcome = html("div", { hidden: true });
  const { trouble } = info;
  return [
    heading(name, {
      badge: chip(info.state),
      about: info.description,
      actions: info.kind === "action" && !project.read_only && actionButtons(info, outcome),
    }),
    outcome,
    query.saved && notice("good", `Saved as \`${query.saved}\`, ready for review. \`icebrew run ${name}\` builds it.`),
    info.problem && notice("bad", info.problem),
    trouble && notice("bad", `${trouble.day ?? "It"} is ${format.words(trouble.state)}: ${trouble.reason}`),
    tabs(Object.keys(TABS).map((label) => [label, page(["tables", name], { tab: label })]), tab),
    await TABS[tab](info, context),
  ];
}

function actionButtons(info, outcome) {
  const name = info.name.slice("actions.".length);
  const retire = async () => {
    if (!confirm(`Retire ${name}? Its table stays, and is no longer built.`)) return;
    await post(["actions", name, "retire"], {}).then(
      ({ file }) => location.assign(page(["tables", info.name], { retired: file })),
      (error) => (fill(outcome, notice("bad", error.message)).hidden = false));
  };
  return [
    !info.last_day && info.state !== "retired" && button("Edit", ["editor"], { edit: name }),
    button("New version", ["editor"], { succeed: name }),
    info.state !== "retired" && html("button", { onclick: retire }, "Retire"),
  ];
}

function overview(info, { query }) {
  const origin = ({ parser, paths }) => parser && [link(parser, ["parsers", parser]), " ", muted(joined(paths.map(code)))];
  const snippets = Object.entries(info.snippets).map(([label, text]) => [label, () => html("pre", text)]);
  return [
    card(null, facts({
      Owner: format.text(info.owner),
      Key: format.text(info.key.join(", ")),
      Source: info.source ? link(info.source, ["sources", info.source]) : undefined,
      Online: info.kind === "feature_set" ? `${info.online ? "yes" : "no"}${info.ttl ? `, ttl ${info.ttl}` : ""}` : undefined,
      Rows: format.count(info.rows),
      Size: format.bytes(info.bytes),
      "Newest day": format.text(info.last_day),
      Updated: html("span", { title: format.instant(info.updated_at) }, format.ago(info.updated_at)),
    })),
    card("Schema", info.columns.length ? list(info.columns, [
      ["Column", ({ name }) => [code(name), " ", info.key.includes(name) && chip("key")], "nowrap"],
      ["Type", ({ type }) => muted(code(type))],
      ["About", (column) => [column.doc && html("p", column.doc), origin(column)], "prose"],
      ["", ({ name }) => link("Lineage", ["lineage"], { focus: `column:${info.name}:${name}` }), "number"],
    ], ({ name }) => name === query.column) : empty("No columns yet", "It gets them with its first write.")),
    info.exists ? sampleCard(`Sample rows${info.last_day ? ` of ${info.last_day}` : ""}`, info.name)
      : card("Sample rows", empty("No rows yet", info.state ? `Build it with \`icebrew run ${info.name}\`.` : "")),
    card("Read it", switcher(Object.fromEntries(snippets))),
  ];
}

function definition(info) {
  const written = (given) => (typeof given === "string" ? given : JSON.stringify(given.parser && !given.inputs ? given.parser : given));
  const value = (tag, given) => (given === null ? muted("–") : html(tag, code(written(given))));
  const version = ({ name, state, changes }) => html("div.stack",
    html("div.row", html("h3", tableLink(name)), chip(state), !changes && muted("the first version")),
    changes && (changes.length ? list(changes, [
      ["Changed", ({ key }) => code(key)],
      ["Before", ({ before }) => value("del", before), "prose"],
      ["After", ({ after }) => value("ins", after), "prose"],
    ]) : muted("It means the same as the version before.")));
  return [
    card("Definition", info.definition ? html("pre", info.definition) : empty("The project file does not define it")),
    info.versions.length > 0 && card("Versions", info.versions.toReversed().map(version)),
  ];
}

async function lineage(info, { get }) {
  const focus = `table:${info.name}`;
  return drawLineage(await get(["lineage"], { focus }), focus);
}

async function quality(info, { get }) {
  if (!info.suites.length) return card(null, empty("No check results", `\`icebrew suggest ${info.name}\` drafts a suite of checks.`));
  const suites = await Promise.all(info.suites.map((name) => get(["checks", name])));
  return suites.map((suite) => [html("h2", link(suite.name, ["checks", suite.name])), drawSuite(suite)]);
}
