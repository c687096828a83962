// All suites, and one suite's metrics over time.

import { chart, when } from "../chart.js";
import { html, page } from "../dom.js";
import { count, measured, plural, text } from "../format.js";
import { button, card, chip, code, dataRows, empty, heading, legend, link, list, message, notice, tabs } from "../parts.js";

const SHOWN_FAILURES = 5;

export async function suites({ get, project }) {
  const all = (await get(["checks"])).suites.toSorted((a, b) => b.failing - a.failing);
  const status = ({ failing, recent, level }) =>
    !recent.length ? chip("none", "not run") : failing ? chip(level === "error" ? "failed" : "stale", `${failing} failing`) : chip("passed");
  const tick = ([day, passed]) => html(passed ? "i.good" : "i.bad", { title: `${day ?? "check"}: ${passed ? "passed" : "did not pass"}` });
  return [
    heading("Quality", { about: "What the checks measured, and where every raw line went." }),
    card("Checks", all.length ? list(all, [
      ["Suite", ({ name }) => link(name, ["checks", name])],
      ["Newest result", status],
      ["On", ({ subject }) => subject],
      ["Constraints", ({ constraints }) => count(constraints)],
      ["Recent days", ({ recent }) => html("div.ticks", recent.map(tick))],
    ]) : empty("No checks yet", "`icebrew suggest TABLE` drafts a suite.")),
    card("Sources", project.sources.length ? list(project.sources, [
      ["Source", ({ name }) => link(name, ["sources", name])],
      ["Reads", ({ place }) => code(place), "prose"],
      ["Newest day", ({ last_day }) => text(last_day), "nowrap"],
      ["Actions", ({ actions }) => count(actions.length), "number"],
    ]) : empty("No sources yet", "`icebrew infer FILE` drafts one from raw events.")),
  ];
}

export async function suite({ get, path: [name], query: { days = "30" } }) {
  const found = await get(["checks", name], { days });
  const about = found.description ?? `Checks on ${found.subject}. ${found.level === "error" ? "A day that fails is held back." : "A failure only warns."}`;
  return [
    heading(name, { about, actions: found.table && button("Open the table", ["tables", found.table]) }),
    tabs([30, 90, 365].map((days) => [`${days} days`, page(["checks", name], { days })]), `${days} days`),
    drawSuite(found),
  ];
}

export function drawSuite({ series }) {
  if (!series.length) return card(null, empty("No results yet", "A run checks what it builds, and `icebrew check` what is published."));
  const failures = series.flatMap(({ measure, points }) => points.filter(({ status }) => status !== "passed").map((point) => ({ measure, ...point })));
  failures.sort((a, b) => when(b).localeCompare(when(a)));
  const plot = ({ measure, points }) =>
    card([code(measure), html("strong", measured(points.at(-1).value)), chip(points.at(-1).status)], chart(points, measure));
  return [
    html("div.columns", series.filter(({ points }) => points.length).map(plot)),
    legend({ value: "busy", "allowed range": "good", "did not pass": "bad" }),
    failures.length > 0 && card(plural(failures.length, "failure"), failures.map(failure)),
  ];
}

function failure(point, position) {
  const names = Object.keys(point.samples[0] ?? {});
  const cell = (value) => (value === null || typeof value === "string" ? value : JSON.stringify(value));
  const rows = { columns: names.map((name) => ({ name })), rows: point.samples.map((row) => names.map((name) => cell(row[name] ?? null))) };
  return html("div.stack",
    html("div.row", html("h3", when(point)), chip(point.status), html("p", message(point.message ?? point.measure))),
    point.accepted && notice("warn", `Published all the same: ${point.accepted}`),
    names.length > 0 && html("details", { open: position < SHOWN_FAILURES }, html("summary", "Sample failing rows"), dataRows(rows)));
}
