// Routes the address to a page. A page is drawn at once from what the server has, and again if that was out of date.

import { fresh, quick } from "./api.js";
import { fill, html, page } from "./dom.js";
import { card, notice } from "./parts.js";
import { catalog, parser, search } from "./pages/catalog.js";
import { editor } from "./pages/editor.js";
import { events } from "./pages/events.js";
import { lineage } from "./pages/lineage.js";
import { suite, suites } from "./pages/quality.js";
import { dag, runs } from "./pages/runs.js";
import { source } from "./pages/source.js";
import { table } from "./pages/table.js";

/** By the first part of the path: the section, and the page. */
const ROUTES = new Map(Object.entries({
  "": ["catalog", catalog],
  search: ["catalog", search],
  tables: ["catalog", table],
  parsers: ["catalog", parser],
  lineage: ["lineage", lineage],
  quality: ["quality", suites],
  checks: ["quality", suite],
  sources: ["quality", source],
  runs: ["runs", runs],
  dags: ["runs", dag],
  events: ["events", events],
  editor: ["events", editor],
}));

const [main, banner, searchBox] = ["main", "#banner", "#search"].map((selector) => document.querySelector(selector));
let latestVisit;

async function show(isSecondLook = false) {
  const visit = (latestVisit = {});
  const url = new URL(location.hash.slice(1) || "/", location.origin);
  const [first, ...rest] = url.pathname.slice(1).split("/");
  const [section, draw] = ROUTES.get(first) ?? ["", () => notice("bad", "There is no such page.")];
  const [query, seen] = [Object.fromEntries(url.searchParams), []];
  const get = async (...asked) => {
    const answer = await (isSecondLook ? fresh : quick)(...asked);
    seen.push([asked, JSON.stringify(answer)]);
    return answer;
  };
  main.ariaBusy = "true";
  let content;
  try {
    const project = await (draw === editor ? quick : get)(["project"]);
    document.querySelector("#project").textContent = project.name;
    content = await draw({ get, project, query, path: rest.map(decodeURIComponent) });
  } catch (error) {
    if (error.status === 404 && !isSecondLook && visit === latestVisit) return show(true);
    content = error.status === 401 ? signIn() : notice("bad", error.message);
    seen.length = 0;
  }
  if (visit !== latestVisit) return;
  fill(main, content).ariaBusy = "false";
  document.title = [main.querySelector("h1")?.textContent, "icebrew"].filter(Boolean).join(" · ");
  for (const link of document.querySelectorAll("header nav a")) link.ariaCurrent = link.dataset.section === section ? "page" : null;
  if (document.activeElement !== searchBox) searchBox.value = query.q ?? "";
  if (!isSecondLook) await lookAgain(visit, seen);
}

async function lookAgain(visit, seen) {
  try {
    const changes = await Promise.all(seen.map(async ([asked, text]) => JSON.stringify(await fresh(...asked)) !== text));
    fill(banner);
    if (changes.includes(true) && visit === latestVisit) await show(true);
  } catch (error) {
    fill(banner, notice("warn", `This page may be out of date: ${error.message}`));
  }
}

function signIn() {
  const input = html("input", { type: "password", autocomplete: "current-password", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    show();
  };
  const wasWrong = sessionStorage.getItem("token") !== null;
  const form = html("form.stack", { onsubmit }, html("label", "Token", input), html("button.primary", "Sign in"));
  const box = card("This catalog needs a token", wasWrong && notice("bad", "That token is wrong."), form);
  box.classList.add("narrow");
  return box;
}

searchBox.addEventListener("input", () => {
  const target = searchBox.value.trim() ? page(["search"], { q: searchBox.value }) : page([]);
  if (location.hash.startsWith("#/search")) location.replace(target);
  else location.assign(target);
});
addEventListener("hashchange", async ({ oldURL, newURL }) => {
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) scrollTo(0, 0);
  await show();
});
show();
