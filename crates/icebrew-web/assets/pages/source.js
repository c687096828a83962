// Where a source's lines went, day by day.

import { quick } from "../api.js";
import { html } from "../dom.js";
import { addDays, count, percent } from "../format.js";
import { button, card, code, empty, heading, later, legend, link, list, message, muted, sampleCard, tableLink } from "../parts.js";

const FATES = { matched: "good", unmatched: "idle", malformed: "bad" };

export async function source({ get, project, path: [name], query: { day, to } }) {
  const { days } = await get(["sources", name, "days"], { to, days: 14 });
  const chosen = days.find((found) => found.day === day) ?? days.at(-1);
  const title = heading(name, {
    about: project.sources.find((source) => source.name === name)?.place,
    actions: [to && button("Newest", ["sources", name]), days.length >= 14 && button("Earlier", ["sources", name], { to: addDays(days[0].day, -1) })],
  });
  if (!chosen) return [title, card(null, empty("No run has read these days", "`icebrew run` counts every line that it reads."))];
  const number = (key) => [key[0].toUpperCase() + key.slice(1), (row) => count(row[key]), "number"];
  const of = chosen.day ? ` on ${chosen.day}` : "";
  return [
    title,
    card(["Lines by arrival day", legend(FATES)], list(days.toReversed(), [
      ["Day", (row) => link(row.day ?? "all files", ["sources", name], { day: row.day, to }), "nowrap"],
      ["", shares],
      ...["lines", ...Object.keys(FATES)].map(number),
    ], (row) => row === chosen)),
    card(`Rows by action${of}`, list(chosen.actions, [
      ["Table", (row) => tableLink(row.table)],
      ...["rows", "filtered", "rejected", "erased", "duplicates"].map(number),
      ["Written", (row) => (row.written === null ? muted("not published") : count(row.written)), "number"],
    ])),
    html("div.columns",
      card(`Top reject reasons${of}`, later(async () => reasons(await quick(["sources", name, "rejects"], { day: chosen.day })))),
      card(`Event types with no action${of}`, unknownTypes(name, chosen, project))),
    (chosen.malformed > 0 || chosen.actions.some(({ rejected }) => rejected)) && sampleCard(`Rejected lines${of}`, `rejects.${name}`, chosen.day),
  ];
}

const shares = (row) => html("div.shares", Object.entries(FATES).filter(([fate]) => row[fate]).map(([fate, tone]) => {
  const part = html(`i.${tone}`, { title: `${percent(row[fate] / row.lines)} ${fate}` });
  part.style.flexGrow = row[fate];
  return part;
}));

const reasons = ({ reasons }) => (reasons.length ? list(reasons, [
  ["Reason, with one example's values", ({ action, reason }) => [html("p", message(reason)), muted(action ?? "malformed line")], "prose"],
  ["Times", (reason) => count(reason.count), "number"],
]) : empty("Nothing was rejected"));

function unknownTypes(source, { day, unknown_types }, project) {
  const types = Object.entries(unknown_types).sort((a, b) => b[1] - a[1]);
  return types.length ? list(types, [
    ["Type", ([type]) => code(type), "prose"],
    ["Events", ([, times]) => count(times), "number"],
    ["", ([type]) => !project.read_only && link("Define", ["editor"], { source, type, day }), "number"],
  ]) : empty("Every type has an action");
}
