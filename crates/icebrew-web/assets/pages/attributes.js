// The editor's list of attributes. Each is a `pick`: a parser, known or new, and the column that it would give.

import { html } from "../dom.js";
import { percent } from "../format.js";
import { code, muted } from "../parts.js";

const TYPES = ["string", "int", "long", "double", "boolean", "date", "timestamp", "json"];
const EPOCHS = ["s", "ms", "us", "ns"];

/** The draft's own columns, then the project's other parsers, then the attributes that have none. */
export function picksOf(draft, choices) {
  const offers = [
    ...choices.parsers.map((known) => ({ ...known, isNew: false })),
    ...choices.attributes.map(([name, found]) => ({ ...found, name, isNew: true })),
  ];
  const taken = Object.entries(draft.columns).map(([column, name]) => {
    const [offer, own] = [offers.find((offer) => offer.name === name), draft.parsers[name]];
    const isKey = draft.dedup?.key.includes(column);
    return { examples: [], ...offer, parser: own ?? offer?.parser ?? {}, name, column, isNew: Boolean(own), isOn: true, isKey };
  });
  return [...taken, ...offers.filter((offer) => !taken.some(({ name }) => name === offer.name))];
}

export function picker(picks, changed) {
  const checkbox = (pick, key, label) => html("input", {
    type: "checkbox",
    checked: Boolean(pick[key]),
    "aria-label": `${label} ${pick.parser.path ?? pick.name}`,
    onchange: ({ target }) => changed((pick[key] = target.checked)),
  });
  const row = (pick) => html("tr",
    html("td", checkbox(pick, "isOn", "Take")),
    html("td", code(pick.parser.path ?? pick.name), html("small", { title: pick.examples.join("\n") }, pick.examples.join("  "))),
    html("td", html("input", {
      value: pick.column,
      "aria-label": `Column for ${pick.parser.path ?? pick.name}`,
      oninput: ({ target }) => changed((pick.column = target.value.trim())),
    })),
    html("td.nowrap", pick.isNew ? typeChoice(pick, changed) : [pick.parser.type, html("small", pick.name)]),
    html("td.number", muted(pick.share ? percent(pick.share) : "–")),
    html("td.number", checkbox(pick, "isKey", "Key has")));
  const group = (title, rows) => rows.length > 0 && html("tbody",
    html("tr", html("th", { colspan: 2 }, title), html("th", "Column"), html("th", "Type"), html("th.number", "Present"), html("th.number", "Key")),
    rows.map(row));
  return html("div.scroll.picker", html("table",
    group("Parsers that the project has", picks.filter(({ isNew }) => !isNew)),
    group("New attributes", picks.filter(({ isNew }) => isNew))));
}

function typeChoice(pick, changed) {
  const current = [pick.parser.type, pick.parser.unit].filter(Boolean).join(" in ");
  const onchange = ({ target }) => {
    const [type, unit] = target.value.split(" in ");
    changed((pick.parser = { ...pick.parser, type, unit }));
  };
  const all = new Set([current, ...TYPES, ...EPOCHS.map((unit) => `timestamp in ${unit}`)]);
  return html("select", { onchange, "aria-label": `Type of ${pick.parser.path}` }, [...all].map((type) => html("option", type)));
}
