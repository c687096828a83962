// Grids of days: by table, by DAG, and by one DAG's tasks with their logs.

import { quick } from "../api.js";
import { fill, html } from "../dom.js";
import { addDays, instant, tone, words } from "../format.js";
import { button, card, chip, empty, facts, heading, later, legend, link, notice, paged, tableLink } from "../parts.js";

const DAYS = 30;
/** So that colour is not the only sign. */
const MARKS = { bad: "!", warn: "~", busy: "…" };

function cell(state, label, onclick) {
  if (!state) return html("span.cell");
  const title = `${label}: ${words(state)}`;
  return html(`button.cell.${tone(state)}`, { title, "aria-label": title, onclick }, MARKS[tone(state)]);
}

/** A row is its label, and what draws its cells. */
function grid(days, rows) {
  const month = (day) => new Date(day).toLocaleString("en", { month: "short", timeZone: "UTC" });
  const title = (day, at) => html("th", { title: day }, html("div", day.slice(0, 7) !== days[at - 1]?.slice(0, 7) && month(day)), Number(day.slice(8)));
  const body = html("tbody");
  const more = paged(body, rows, ([label, cells]) => html("tr", html("th", label), cells().map((cell) => html("td", cell))));
  const scroller = html("div.scroll.grid", html("table", html("thead", html("tr", html("th"), days.map(title))), body));
  requestAnimationFrame(() => (scroller.scrollLeft = scroller.scrollWidth));
  return [scroller, more];
}

const paging = (path, to, firstShown, hasEarlier) =>
  [hasEarlier && button("Earlier", path, { to: addDays(firstShown, -1) }), to && button("Newest", path)];

export async function runs({ get, query: { to } }) {
  const [{ days, first_day, tables }, { dags }] = await Promise.all([get(["days"], { to, days: DAYS }), get(["dags"], { to, days: DAYS })]);
  const detail = html("div", { hidden: true });
  const tableRow = ({ name, state, states, reason, reasons }) => [
    [tableLink(name), " ", reason && html("span", { title: reason }, chip(state))],
    () => states.map((state, at) => cell(state, `${name} on ${days[at]}`, () => {
      const why = reasons[days[at]] ? `: ${reasons[days[at]]}` : ".";
      fill(detail, notice(tone(state), `${days[at]} of \`${name}\` is ${words(state)}${why}`)).hidden = false;
      detail.scrollIntoView({ block: "nearest" });
    })),
  ];
  const severity = ({ state }) => ["warn", "bad"].indexOf(tone(state));
  const tableKey = legend({ built: "good", "stale or blocked": "warn", "held back or missing": "bad", "waiting or retired": "idle" });
  return [
    heading("Runs", { about: "Each day of each table and DAG. Pick a square to see why.", actions: paging(["runs"], to, days[0], days[0] > first_day) }),
    card(["Tables", tableKey], tables.length ? [grid(days, tables.toSorted((a, b) => severity(b) - severity(a)).map(tableRow)), detail]
      : empty("No days yet", "`icebrew run` builds every day that has raw events.")),
    card("DAGs", dags.length ? dagGrid(dags, to) : empty("No DAGs yet", "Each source and computed feature set gets one.")),
  ];
}

function dagGrid(dags, to) {
  const days = [...new Set(dags.flatMap(({ runs }) => runs.map(({ day }) => day)))].sort().slice(-DAYS);
  const worst = (runs) => ["failed", "running", "queued", "success"].find((state) => runs.some((run) => run.state === state));
  const row = ({ name, paused, runs }) => {
    const label = link(name, ["dags", name], { to });
    const cellOf = (day) => cell(worst(runs.filter((run) => run.day === day)), `${name} on ${day}`, () => label.click());
    return [[label, " ", paused && chip("paused")], () => days.map(cellOf)];
  };
  return [grid(days, dags.map(row)), !days.length && empty("No DAG has run", "Start `icebrew scheduler`, or backfill with `icebrew dag run`.")];
}

export async function dag({ get, path: [name], query: { to } }) {
  const { description, schedule, tasks, runs } = await get(["dags", name], { to, days: DAYS });
  const detail = html("div", { hidden: true });
  const open = (run, task) => (fill(detail, attempt(name, run, task)).hidden = false);
  const row = (task) => [task, () => runs.map((run) => cell(run.tasks[task]?.state ?? "none", `${task} at ${instant(run.start)}`, () => open(run, task)))];
  const failed = tasks.find((task) => runs.at(-1)?.tasks[task]?.state === "failed");
  if (failed) open(runs.at(-1), failed);
  const key = legend({ success: "good", "under way": "busy", "retry or upstream failed": "warn", failed: "bad", "skipped or not started": "idle" });
  return [
    heading(name, {
      badge: schedule && chip("schedule", schedule),
      about: description,
      actions: paging(["dags", name], to, runs[0]?.day, runs.length === DAYS),
    }),
    card(["Tasks", key], runs.length ? grid(runs.map(({ day }) => day), tasks.map(row))
      : empty("No runs", `Its tasks are ${tasks.join(", ")}. Run them with \`icebrew dag run ${name}\`.`)),
    detail,
  ];
}

function attempt(dag, { start, day, tasks }, task) {
  const { state = "none", tries = 0, started_at, ended_at, problem } = tasks[task] ?? {};
  return card([`${task} on ${day}`, chip(state)],
    facts({ "Interval from": instant(start), Started: instant(started_at), Ended: instant(ended_at), Tries: tries }),
    problem && notice(tone(state), problem),
    later(async () => {
      const { logs } = await quick(["dags", dag, "logs"], { start, task });
      return logs.length ? logs.map(({ try_number, text }) => [html("h3", `Try ${try_number}`), html("pre", text)]) : empty("No log");
    }));
}
