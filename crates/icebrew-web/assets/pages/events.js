// The event types in raw data, and which of them have an action.

import { quick } from "../api.js";
import { html, page } from "../dom.js";
import { count, text } from "../format.js";
import { button, card, chip, code, empty, heading, joined, later, link, list, tabs } from "../parts.js";

export function events({ project, query }) {
  const title = heading("Events", { about: "Turn a kind of raw event into a table, without writing code." });
  const source = query.source ?? project.sources[0]?.name;
  if (!source) return [title, card(null, empty("No sources yet", "`icebrew infer FILE` drafts one from raw events."))];
  const define = (label, options) => !project.read_only && button(label, ["editor"], { source, ...options });
  const draw = async () => {
    const { path, types } = await quick(["sources", source, "events"]);
    if (!types.length) return [empty("These events have no type", "An action can take all of them."), html("div", define("Define an action"))];
    return list(types, [
      [["Type, from ", code(path)], ({ name }) => code(name), "prose"],
      ["Actions", ({ actions }) => (actions.length ? joined(actions.map((name) => link(name, ["tables", `actions.${name}`]))) : chip("stale", "none"))],
      ["Last seen", ({ day }) => text(day), "nowrap"],
      ["Events that day", (type) => count(type.count), "number"],
      ["", ({ name, day }) => define("Define", { type: name, day }), "number"],
    ]);
  };
  return [title, tabs(project.sources.map(({ name }) => [name, page(["events"], { source: name })]), source), card(null, later(draw))];
}
