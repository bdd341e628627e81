// The list of runs, and its filters.

import { link, state } from "./address.js";
import { call } from "./api.js";
import { h, show } from "./dom.js";
import { badge, empty, labelLinks, loading, more, problem, progress, table } from "./parts.js";
import { poll } from "./polling.js";
import { ago, count, duration, hasEnded, number, size, tally } from "./words.js";

const PAGE = 100;
const TYPING_MS = 200;
const PHASES = ["Pending", "Running", "Suspended", "Succeeded", "Failed", "Cancelled"];
const COLUMNS = { parameters: "Show parameters", size: "Show sizes" };
const FILTERS = {
  name: ["Name", "nightly-*"],
  label: ["Labels", "team=risk,env!=test"],
  template: ["Template", ""],
  schedule: ["Schedule", ""],
  newerThan: ["Newer than", "7d, or 2026-03-04"],
  olderThan: ["Older than", "12h, or 2026-03-05"],
};

function row(run) {
  const { tasks, startedAt, finishedAt, parameters } = run;
  const end = hasEnded(run.phase) ? Date.parse(finishedAt) : Date.now();
  const seconds = (end - Date.parse(startedAt)) / 1000;
  return h(
    "tr",
    h("td.name", h("div.tags", h("a", { href: link("runs", run.name), "data-key": run.uid }, run.name), labelLinks(run.labels, link))),
    h("td", badge(run.phase)),
    h("td", h("div.meter", progress(tasks), h("span", tally(run)))),
    h("td.figure", !Number.isNaN(seconds) && duration(seconds)),
    h("td.figure.dim", { title: new Date(run.createdAt).toLocaleString() }, ago(run.createdAt)),
    "storedBytes" in run && h("td.figure", size(run.storedBytes)),
    parameters && h("td.remark", Object.entries(parameters).map((pair) => h("code.parameter", pair.join("=")))),
    h("td.remark", { title: run.message }, h("span.brief", run.message)),
  );
}

/** `filters` gives the request's values, and `limit` keeps the number of rows. */
export function runsList(signal, filters, nothing, limit = { get: () => null }) {
  let most = Number(limit.get()) || PAGE;
  const element = h("div.card", loading());

  function use({ runs, matching, total }) {
    if (!runs.length) return show(element, total ? empty("No run matches", `None of ${count(total, "run")} does.`) : nothing.cloneNode(true));
    const headings = ["Name", "Phase", "Tasks succeeded", "#Duration", "#Started", "storedBytes" in runs[0] && "#Stored", runs[0].parameters && "Parameters", "Message"];
    const longer = () => [(most += PAGE), limit.set?.(most), refresh()];
    const all = matching < total && h("footer", `${number(matching)} of ${count(total, "run")} match`);
    show(element, table(headings.filter(Boolean), runs.map(row)), more(runs.length, matching, longer) || all);
  }

  const refresh = poll(signal, () => call("search", { ...filters(), limit: most }), use, (error) => show(element, problem(error)), 2);
  return { element, refresh };
}

export function runsView(about, signal) {
  let timer;
  function change(name, value) {
    state.set({ [name]: value });
    clearTimeout(timer);
    timer = setTimeout(list.refresh, TYPING_MS);
  }
  const bound = (name) => ({ value: state.get(name), oninput: ({ target }) => change(name, target.value.trim()), autocapitalize: "off" });
  const search = h("input", { type: "search", placeholder: "Search names and messages", "aria-label": "Search runs", ...bound("q") });
  const phases = [...new Set([...PHASES, state.get("phase") ?? PHASES[0]])];
  const options = phases.map((each) => h("option", { selected: each === state.get("phase") }, each));
  const phase = h("select", { "aria-label": "Phase", oninput: bound("phase").oninput }, h("option", { value: "" }, "Any phase"), options);
  const toggle = (name) => ({ checked: Boolean(state.get(name)), onchange: ({ target }) => change(name, target.checked ? "true" : null) });
  const columns = Object.entries(COLUMNS).map(([name, label]) => h("label.check", h("input", { type: "checkbox", ...toggle(name) }), label));
  const fields = Object.entries(FILTERS).map(([name, [label, placeholder]]) => h("label.field", label, h("input", { placeholder, ...bound(name) })));
  const isOpen = Object.keys(FILTERS).some(state.get) || innerWidth > 900;

  const filters = () => Object.fromEntries(["q", "phase", ...Object.keys({ ...COLUMNS, ...FILTERS })].map((name) => [name, state.get(name) || null]));
  const nothing = empty("No runs yet", "Start one with ", h("code", `towline ${about.local ? "run" : "submit"} FILE`), ", and it appears here.");
  const list = runsList(signal, filters, nothing, { get: () => state.get("rows"), set: (rows) => state.set({ rows }) });
  return h(
    "div.view",
    h("div.heading", h("h1", "Runs"), h("div.tools", columns, phase, search)),
    h("details.filters", { open: isOpen }, h("summary", "Filters"), h("div", fields)),
    list.element,
  );
}
