// The list of a run's tasks, those that need attention first.

import { h, show } from "./dom.js";
import { button, card, empty, mark, more, nameButton, runLink, table } from "./parts.js";
import { duration, jobName } from "./words.js";

const PAGE = 15;
const INTEREST = ["Failed", "Running", "Pending", "Succeeded", "Cancelled", "Waiting", "Skipped"];
const ORDERS = {
  "": ["Failed and running first", (a, b) => INTEREST.indexOf(a.phase) - INTEREST.indexOf(b.phase)],
  longest: ["Longest first", (a, b) => b.seconds - a.seconds],
  start: ["By start", (a, b) => (a.start ?? Number.MAX_VALUE) - (b.start ?? Number.MAX_VALUE)],
};

export function tasksCard(open, source) {
  let [tasks, only, most] = [[], null, PAGE];
  const options = Object.entries(ORDERS).map(([value, [label]]) => h("option", { value, selected: value === source.state.get("order") }, label));
  const filter = h("input", { type: "search", placeholder: "Search names and messages", "aria-label": "Filter tasks", value: source.state.get("tasks"), oninput: change });
  const order = h("select", { "aria-label": "Order of tasks", onchange: change }, options);
  const [chip, list] = [h("span"), h("div")];
  const element = card("Tasks", h("div.tools", chip, order, filter), list);

  function row({ id, task, child, phase, start, seconds, remark, reusedFrom }) {
    const name = jobName({ task, child });
    const link = nameButton(id, name, () => open({ task, child }));
    return h(
      "tr",
      h("td.name", h("div.named", mark(phase, { "aria-hidden": "true" }), link)),
      h("td.dim", phase),
      h("td.figure.dim", duration(start)),
      h("td.figure", duration(seconds)),
      h("td.remark", remark, reusedFrom && [remark && ", ", "reused from ", runLink(reusedFrom, source.link)]),
    );
  }

  function change() {
    source.state.set({ tasks: filter.value, order: order.value });
    draw();
  }

  function draw() {
    const words = filter.value.toLowerCase().split(" ");
    const matches = (each) => words.every((word) => `${jobName(each)} ${each.phase} ${each.remark ?? ""} ${each.reusedFrom ? "reused" : ""}`.toLowerCase().includes(word));
    const found = (only ? only.tasks.map((id) => tasks[id]) : tasks).filter(matches).sort(ORDERS[order.value][1]);
    const all = () => [(only = null), draw(), filter.focus()];
    show(chip, only && button(`${only.label} ×`, all, { class: "chip", "aria-label": `Only ${only.label}; show all tasks` }));
    if (!found.length) return show(list, empty(tasks.length ? "No task matches" : "No tasks"));
    show(list, table(["Name", "Phase", "#Start", "#Duration", ""], found.slice(0, most).map(row)), more(most, found.length, () => draw((most += 100))));
  }

  return {
    element,
    update(run) {
      tasks = run.tasks;
      draw();
    },
    /** The members of a fold. */
    showOnly(box) {
      [only, filter.value] = [box, ""];
      change();
      element.scrollIntoView({ block: "nearest" });
      filter.focus({ preventScroll: true });
    },
  };
}
