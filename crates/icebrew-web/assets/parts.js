// What several pages are made of.

import { download, quick } from "./api.js";
import { fill, html, page } from "./dom.js";
import { count, tone, words } from "./format.js";

export const link = (label, parts, options) => html("a", { href: page(parts, options) }, label);
export const button = (label, parts, options) => html("a.button", { href: page(parts, options) }, label);
export const tableLink = (name) => link(name, ["tables", name]);
export const code = (text) => html("code", text);
export const muted = (text) => html("span.muted", text);
export const chip = (state, label) => state && html(`span.chip.${tone(state)}`, label ?? words(state));
export const joined = (nodes) => nodes.flatMap((node, at) => (at ? [", ", node] : [node]));

/** Messages put names in backticks. */
export const message = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));
export const notice = (kind, text, ...more) => html(`p.notice.${kind}`, message(text), more);
export const empty = (title, hint = "") => html("p.empty", html("strong", title), message(hint));
export const legend = (entries) => html("div.row.legend", Object.entries(entries).map(([label, kind]) => html(`span.${kind}`, label)));

export const heading = (title, { badge, about, actions } = {}) =>
  html("div.row.spread",
    html("div.heading", html("div.row", html("h1", title), badge), about && html("p.muted", about)),
    html("div.row", actions));

/** `title` may be a list: the title, then what stands at its right. */
export function card(title, ...content) {
  const [name, ...tools] = [title].flat();
  return html("section.card", name && html("div.row.spread", html("h2", name), html("div.row", tools)), content);
}

export const facts = (entries) =>
  html("dl.facts", Object.entries(entries).map(([name, value]) => value !== undefined && html("div", html("dt", name), html("dd", value))));

export const tabs = (entries, current) =>
  html("nav", entries.map(([label, href]) => html("a", { href, "aria-current": label === current && "page" }, label)));

/** Draws `rows` a hundred at a time into `body`, and returns the button that adds more. */
export function paged(body, rows, draw) {
  const more = html("button", { onclick: () => add() });
  const add = () => {
    body.append(...rows.slice(body.children.length, body.children.length + 100).map(draw));
    fill(more, `Show more (${count(rows.length - body.children.length)} left)`).hidden = body.children.length === rows.length;
  };
  add();
  return more;
}

/** Each column is a title, what draws a row's cell, and an optional class. */
export function list(rows, columns, isChosen = () => false) {
  const body = html("tbody");
  const cells = (row) => columns.map(([, draw, kind = ""]) => html(`td.${kind}`, draw(row)));
  const more = paged(body, rows, (row) => html(isChosen(row) ? "tr.chosen" : "tr", cells(row)));
  const head = html("thead", html("tr", columns.map(([title, , kind = ""]) => html(`th.${kind}`, title))));
  return [html("div.scroll", html("table", head, body)), more];
}

export function dataRows({ columns, rows }) {
  if (!rows.length) return empty("No rows");
  const cell = (value) => (value === null ? muted("null") : html("span", { title: value }, value));
  const [table, more] = list(rows, columns.map(({ name, numeric }, at) => [name, (row) => cell(row[at]), numeric ? "number" : ""]));
  table.classList.add("data");
  return [table, more];
}

/** A part that does not hold up its page. */
export function later(draw) {
  const place = html("div.stack", { "aria-busy": "true" }, html("p.empty", "Loading…"));
  draw().catch((error) => notice("bad", error.message)).then((content) => (fill(place, content).ariaBusy = "false"));
  return place;
}

export function sampleCard(title, table, day) {
  const [parts, problem] = [["tables", table, "rows"], html("div", { hidden: true })];
  const onclick = () => download(parts, { day, limit: 10_000, format: "csv" }, `${table}.csv`)
    .catch((error) => (fill(problem, notice("bad", error.message)).hidden = false));
  const save = html("button", { onclick, title: "The first 10,000 rows" }, "Download CSV");
  return card([title, save], problem, later(async () => dataRows(await quick(parts, { day }))));
}

/** Buttons that each show their own content below them. `memory` keeps the choice for the next drawing. */
export function switcher(entries, memory = {}) {
  const place = html("div.stack");
  const buttons = Object.entries(entries).map(([label, draw], at) => html("button", {
    onclick({ target }) {
      for (const other of buttons) other.ariaPressed = String(other === target);
      memory.chosen = at;
      fill(place, draw());
    },
  }, label));
  buttons[memory.chosen ?? 0].click();
  return [html("div.row", buttons), place];
}
