// The view of one run. `source` is the server or, in a saved report, the file.

import { h, show } from "./dom.js";
import { graphCard } from "./graph.js";
import { badge, button, card, empty, loading, problem } from "./parts.js";
import { poll } from "./polling.js";
import { adviceCard, failuresCard, nowCard, pathCard, timeCard } from "./profile.js";
import { taskPanel, traceLink } from "./task.js";
import { tasksCard } from "./tasks.js";
import { timelineCard } from "./timeline.js";
import { count, duration, hasEnded, number, percent } from "./words.js";

function figures({ dispatch, seconds, slots, workers, steals }) {
  const { tasks, items } = dispatch;
  const shown = {
    Duration: duration(seconds),
    "Tasks succeeded": `${number(tasks.succeeded)}/${number(tasks.total)}`,
    "Items ended": items && `${number(items.finished)}/${number(items.total)}`,
    "Items failed": items?.failed > 0 && number(items.failed),
    Workers: number(workers.length),
    "Slot use": slots.use != null && percent(slots.use),
    Steals: number(steals),
  };
  const pairs = Object.entries(shown).filter(([, value]) => value);
  return h("dl.figures", pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

function origins({ report: { dispatch }, parent, retryOf, template, schedule, scheduledTime }, source) {
  const named = (name) => (source.link ? h("a", { href: source.link("runs", name), "data-key": name }, name) : name);
  const when = { dateStyle: "medium", timeStyle: "medium" };
  return h(
    "p.origins",
    h("span", new Date(dispatch.startedAt ?? dispatch.createdAt).toLocaleString(undefined, when)),
    parent && h("span", "Child of ", named(parent)),
    retryOf && h("span", "Retry of ", named(retryOf)),
    template && h("span", `Template ${template.name}, generation ${template.generation}`),
    schedule && h("span", `Schedule ${schedule}`),
    scheduledTime && h("span", `Scheduled for ${scheduledTime}`),
    dispatch.tasks.reused > 0 && h("span", `${count(dispatch.tasks.reused, "task")} reused`),
    dispatch.traceId && h("span", traceLink(source.traceUrl, dispatch.traceId, dispatch.spanId)),
  );
}

function approvalsCard({ approvals, tasks }, open) {
  const row = ({ id, message }) => {
    const { task, child } = tasks[id];
    return h("li.named", button(task, () => open({ task, child }), { class: "link" }), h("span.remark", message));
  };
  return approvals.length > 0 && card("Waiting for approval", null, h("div.body.now", h("ul", approvals.map(row))));
}

export function runView(source, signal) {
  let run;
  const unfolded = new Set();
  const [title, facts, trouble, approvals, failures, summary, path] = ["", "", "", "", "", ".pair", ""].map((more) => h(`div${more}`));
  const panel = taskPanel(source, signal, () => run.report.dispatch, () => refresh());
  const tasks = tasksCard(panel.open);
  const timeline = timelineCard(panel.open, signal);
  const graph = graphCard(panel.open, tasks.showOnly, !source.isSaved && unfolded, () => refresh());
  const view = h("div.view", trouble, loading());

  function action(dispatch) {
    if (source.isSaved || dispatch.phase === "Succeeded") return null;
    if (!hasEnded(dispatch.phase)) return button("Cancel", () => source.cancel(dispatch).then(refresh));
    return button("Retry", () => source.retry(dispatch), { class: "primary" });
  }

  function use(answer) {
    const isFirst = !run;
    const { report } = (run = answer);
    const { dispatch } = report;
    run.tasks = run.tasks.map(([task, child, kind, phase, start, seconds, remark], id) => (
      { id, task, child, kind, phase, start, seconds, remark }
    ));
    if (isFirst) {
      const cards = [timeline.element, graph.element, path, tasks.element, panel.element];
      view.replaceChildren(h("div.heading", title, facts), trouble, approvals, failures, summary, ...cards);
    }
    show(trouble);
    show(title, h("div.title", h("h1", dispatch.name), badge(dispatch.phase), action(dispatch)), origins(run, source));
    show(facts, figures(report));
    show(approvals, approvalsCard(run, panel.open));
    show(failures, failuresCard(report, panel.open));
    show(summary, timeCard(report), hasEnded(dispatch.phase) ? adviceCard(report) : nowCard(run, panel.open));
    show(path, pathCard(report, panel.open));
    for (const each of [timeline, graph, tasks]) each.update(run);
    const [task, index, child] = ["task", "index", "child"].map(source.state.get);
    if (isFirst && task != null) panel.open({ task, index, child });
    return !source.isSaved && !hasEnded(dispatch.phase);
  }

  function fail(error) {
    if (run) show(trouble, problem(error));
    else view.replaceChildren(h("div.card", empty("This run cannot be shown", error.message)));
  }

  const refresh = poll(signal, async () => ({ ...(await source.run({ unfold: [...unfolded] })) }), use, fail);
  return view;
}
