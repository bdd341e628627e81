// The list of runs.

import { link } from "./address.js";
import { call } from "./api.js";
import { h, show } from "./dom.js";
import { badge, button, empty, loading, problem, progress, table } from "./parts.js";
import { poll } from "./polling.js";
import { ago, duration, hasEnded, number } from "./words.js";

const PAGE = 100;

function row(run) {
  const { tasks, startedAt, finishedAt } = run;
  const end = hasEnded(run.phase) ? Date.parse(finishedAt) : Date.now();
  const seconds = (end - Date.parse(startedAt)) / 1000;
  const done = tasks.succeeded + tasks.failed + tasks.skipped + tasks.cancelled;
  return h(
    "tr",
    h("td.name", h("a", { href: link("runs", run.name), "data-key": run.uid }, run.name)),
    h("td", badge(run.phase)),
    h("td", h("div.meter", progress(tasks), `${number(done)}/${number(tasks.total)}`)),
    h("td.figure", !Number.isNaN(seconds) && duration(seconds)),
    h("td.figure.dim", { title: new Date(run.createdAt).toLocaleString() }, ago(run.createdAt)),
    h("td.remark", { title: run.message }, run.message),
  );
}

export function runsView(about, signal) {
  let [runs, most] = [null, PAGE];
  const filter = h("input", { type: "search", placeholder: "Filter by name or phase", "aria-label": "Filter runs", oninput: draw });
  const [trouble, list] = [h("div"), h("div.card.scrolls", loading())];

  function draw() {
    if (!runs) return;
    const words = filter.value.toLowerCase().split(" ");
    const found = runs.filter((run) => words.every((word) => `${run.name} ${run.phase}`.toLowerCase().includes(word)));
    const command = h("code", `towline ${about.local ? "run" : "submit"} FILE`);
    if (!runs.length) return show(list, empty("No runs yet", "Start one with ", command, ", and it appears here."));
    if (!found.length) return show(list, empty("No run matches"));
    const rows = found.slice(0, most).map((run) => row(run));
    const more = found.length > most && h("footer", button("Show more", () => draw((most += PAGE))));
    show(list, table(["Name", "Phase", "Tasks", "#Duration", "#Started", "Message"], rows), more);
  }

  function use(answer) {
    runs = answer;
    show(trouble);
    draw();
  }

  function fail(error) {
    show(trouble, problem(error));
    if (!runs) show(list, empty("The runs cannot be listed"));
  }

  poll(signal, () => call("runs"), use, fail, 2);
  return h("div.view", h("div.heading", h("h1", "Runs"), filter), trouble, list);
}
