// Defines an action: from an event type, as the next version of another, or over one that is not built.

import { post, quick } from "../api.js";
import { fill, html, page } from "../dom.js";
import { count } from "../format.js";
import { card, code, dataRows, empty, facts, heading, list, message, muted, notice, switcher } from "../parts.js";
import { picker, picksOf } from "./attributes.js";

async function load({ source, type, day, edit, succeed }) {
  if (source) {
    const choices = await quick(["sources", source, "attributes"], { type, day });
    return { start: choices.draft, choices, day };
  }
  const start = await quick(["actions", edit ?? succeed, edit ? "draft" : "successor"]);
  const { path, types } = await quick(["sources", start.source, "events"]);
  const seen = types.find(({ name }) => start.match[path]?.includes(name));
  return { start, day: seen?.day, choices: await quick(["sources", start.source, "attributes"], { type: seen?.name, day: seen?.day }) };
}

export async function editor({ query, project }) {
  const { start, choices, day } = await load(query);
  const picks = picksOf(start, choices);
  const [name, description, owner, where] = ["name", "description", "owner", "where"].map((key) =>
    html("input", { value: start[key], readonly: key === "name" && Boolean(query.edit), oninput: () => changed() }));
  where.placeholder = "price > 0";
  const time = html("select", { onchange: () => changed() }, html("option", start.time));
  const conditions = Object.entries(start.match).map(([path, values]) =>
    ({ path, values, box: html("input", { type: "checkbox", checked: true, "aria-label": `Match ${path}`, onchange: () => changed() }) }));

  function draft() {
    const taken = picks.filter(({ isOn }) => isOn);
    const twice = taken.find((pick, at) => taken.findIndex(({ column }) => column === pick.column) < at);
    if (twice) throw new Error(`two columns are named \`${twice.column}\``);
    const key = taken.filter(({ isKey }) => isKey).map(({ column }) => column);
    const isTaken = (term) => taken.some(({ column }) => column === term.split(" ")[0]);
    const chosen = time.value;
    const times = taken.filter(({ column, parser }) => column === chosen || (parser.type ?? "timestamp") === "timestamp");
    fill(time, times.map(({ column }) => html("option", { selected: column === chosen }, column)));
    return {
      name: name.value.trim(),
      description: description.value.trim() || null,
      owner: owner.value.trim() || null,
      source: start.source,
      match: Object.fromEntries(conditions.filter(({ box }) => box.checked).map(({ path, values }) => [path, values])),
      time: time.value,
      columns: Object.fromEntries(taken.map((pick) => [pick.column, pick.name])),
      parsers: Object.fromEntries(taken.filter(({ isNew }) => isNew).map((pick) => [pick.name, pick.parser])),
      where: where.value.trim() || null,
      dedup: key.length ? { ...start.dedup, key, order: start.dedup?.order?.filter(isTaken) } : null,
      sort: start.sort.filter(isTaken),
    };
  }

  const result = html("div.stack", html("p.empty", "Loading…"));
  const save = html("button.primary", { disabled: true, onclick: submit }, "Save for review");
  const fail = (error) => fill(result, notice("bad", error.message));
  const tab = {};
  let timer;

  function changed(pause = 200) {
    clearTimeout(timer);
    [save.disabled, result.ariaBusy] = [true, "true"];
    const own = (timer = setTimeout(async () => {
      const shown = await Promise.try(() => post(["preview"], draft(), { day })).catch((error) => error);
      if (own !== timer) return;
      [save.disabled, result.ariaBusy] = [shown instanceof Error || project.read_only, "false"];
      if (shown instanceof Error) fail(shown);
      else fill(result, preview(shown, tab));
    }, pause));
  }

  async function submit() {
    const saved = draft();
    await post(["actions"], saved, { replace: Boolean(query.edit) })
      .then(({ file }) => location.assign(page(["tables", `actions.${saved.name}`], { saved: file })), fail);
  }

  changed(0);
  const title = query.edit ? `Edit ${query.edit}` : query.succeed ? `A new version of ${query.succeed}` : "Define an event";
  const condition = ({ path, values, box }) => html("span.nowrap", box, " ", code(`${path} = ${values.map(String).join(" or ")}`));
  return [
    heading(title, { about: `From ${count(choices.events)} sample events of the source ${start.source}.`, actions: save }),
    card(null,
      html("div.fields", Object.entries({ Name: name, Description: description, Owner: owner, "Time of the event": time, "Keep rows where (SQL)": where })
        .map(([label, input]) => html("label", label, input))),
      html("div.row", muted(conditions.length ? "Events with" : "All events"), conditions.map(condition))),
    html("div.columns",
      card("Attributes", picker(picks, () => changed()), muted("Rows of one day with the same key are duplicates, and the first is kept.")),
      card("Preview", result)),
  ];
}

function preview({ lines, counts, sample, rejects, notes, text }, tab) {
  const rejected = () => (rejects.length ? list(rejects, [
    ["Reason", ({ reason, file, line }) => [html("p", message(reason)), muted(`${file}:${line}`)], "prose"],
    ["", ({ raw }) => raw && html("details", html("summary", "Line"), html("p.prose", code(raw)))],
  ]) : empty("Nothing is rejected"));
  return [
    facts({
      "Lines read": count(lines.lines),
      "Before dedup": count(counts.rows - counts.filtered - counts.rejected),
      Filtered: count(counts.filtered),
      Rejected: count(counts.rejected),
    }),
    notes.map((note) => notice("warn", note)),
    switcher({ Rows: () => dataRows(sample), Rejects: rejected, File: () => html("pre", text) }, tab),
  ];
}
