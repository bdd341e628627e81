// The view of one run. `source` is the server or, in a saved report, the file.

import { h, show } from "./dom.js";
import { graphCard } from "./graph.js";
import { outputCards } from "./outputs.js";
import { badge, button, card, empty, labelLinks, loading, problem, runLink } from "./parts.js";
import { poll } from "./polling.js";
import { adviceCard, failuresCard, nowCard, pathCard, resourcesCard, timeCard } from "./profile.js";
import { taskPanel, traceLink } from "./task.js";
import { tasksCard } from "./tasks.js";
import { timelineCard } from "./timeline.js";
import { duration, hasEnded, number, percent, reuse, size } from "./words.js";

function figures({ dispatch, seconds, slots, workers, steals }, storedBytes) {
  const { tasks, items } = dispatch;
  const shown = {
    Duration: duration(seconds),
    "Tasks succeeded": `${number(tasks.succeeded)}/${number(tasks.total)}`,
    "Tasks failed": tasks.failed > 0 && number(tasks.failed),
    [items?.failed == null ? "Items ended" : "Items succeeded"]:
      items && `${number(items.finished - (items.failed ?? 0) - items.skipped)}/${number(items.total)}`,
    "Items failed": items?.failed > 0 && number(items.failed),
    Workers: number(workers.length),
    "Slot use": slots.use != null && percent(slots.use),
    Steals: number(steals),
    Stored: size(storedBytes),
  };
  const pairs = Object.entries(shown).filter(([, value]) => value);
  return h("dl.figures", pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

function origins({ report: { dispatch }, parent, retryOf, template, schedule, scheduledTime, labels }, retries, { link, traceUrl }) {
  const named = (section, name) => (link ? h("a", { href: link(section, name), "data-key": `${section}/${name}` }, name) : name);
  const when = { dateStyle: "medium", timeStyle: "medium" };
  return h(
    "p.origins",
    h("span", new Date(dispatch.startedAt ?? dispatch.createdAt).toLocaleString(undefined, when)),
    parent && h("span", "Child of ", runLink(parent, link)),
    retryOf && h("span", "Retry of ", runLink(retryOf, link)),
    retries.map(({ name, phase }) => h("span", "Retried as ", runLink(name, link), ` (${phase.toLowerCase()})`)),
    template && h("span", "Template ", named("templates", template.name), `, generation ${template.generation}`),
    schedule && h("span", "Schedule ", named("schedules", schedule)),
    scheduledTime && h("span", `Scheduled for ${scheduledTime}`),
    reuse(dispatch) && h("span", reuse(dispatch)),
    labelLinks(labels, link),
    dispatch.traceId && h("span", traceLink(traceUrl, dispatch.traceId, dispatch.spanId)),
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
  let [run, retries, limit, kinds, outputs, storedBytes, askForSize] = [null, [], 10, 10];
  const unfolded = new Set();
  const [title, facts, trouble, approvals, failures, summary, path, resources] = ["", "", "", "", "", ".pair", "", ""].map((more) => h(`div${more}`));
  const panel = taskPanel(source, signal, () => run.report.dispatch, () => refresh());
  const tasks = tasksCard(panel.open, source);
  const timeline = timelineCard(panel.open, signal);
  const graph = graphCard(panel.open, tasks.showOnly, !source.isSaved && unfolded, () => refresh());
  const view = h("div.view", trouble, loading());

  function action(dispatch) {
    if (source.isSaved || dispatch.phase === "Succeeded") return null;
    if (hasEnded(dispatch.phase)) return button("Retry", () => source.retry(dispatch), { class: "primary" });
    const isSuspended = dispatch.phase === "Suspended";
    return [
      button(isSuspended ? "Resume" : "Suspend", () => source.setSuspended(dispatch, !isSuspended).then(refresh), { class: isSuspended && "primary" }),
      button("Cancel", () => source.cancel(dispatch).then(refresh)),
    ];
  }

  function showTitle() {
    const { dispatch } = run.report;
    show(title, h("div.title", h("h1", dispatch.name), badge(dispatch.phase), action(dispatch)), origins(run, retries, source));
  }

  /** Finding them takes the list of all runs, so the view does not wait for it. */
  function watchRetries() {
    poll(signal, source.retries, (found) => showTitle((retries = found)), ({ status }) => status !== 403, 10);
  }

  /** The view is whole without it, so a failure shows nothing. */
  function watchSize() {
    const use = (answer) => (show(facts, figures(run.report, (storedBytes = answer.storedBytes))), !hasEnded(run.report.dispatch.phase));
    askForSize ? askForSize() : (askForSize = poll(signal, source.size, use, ({ status }) => status !== 403, 10));
  }

  const showResources = () => show(resources, resourcesCard(run.report, kinds, () => showResources((kinds += 100))));

  function use(answer) {
    const [isFirst, hadEnded] = [!run, hasEnded(run?.report.dispatch.phase)];
    const { report } = (run = answer);
    const { dispatch } = report;
    run.tasks = run.tasks.map(([task, child, kind, phase, start, seconds, remark, reusedFrom], id) => (
      { id, task, child, kind, phase, start, seconds, remark, reusedFrom }
    ));
    if (isFirst) {
      const cards = [timeline.element, graph.element, path, resources, tasks.element, panel.element];
      outputs = source.outputs && outputCards(source, signal, () => run.report.dispatch);
      view.replaceChildren(h("div.heading", title, facts), trouble, approvals, failures, outputs?.element ?? "", summary, ...cards);
    }
    if (!source.isSaved && hasEnded(dispatch.phase) && !hadEnded) watchRetries();
    if (!source.isSaved && (isFirst || hasEnded(dispatch.phase) !== hadEnded)) watchSize();
    show(trouble);
    showTitle();
    show(facts, figures(report, storedBytes));
    show(approvals, approvalsCard(run, panel.open));
    show(failures, failuresCard(run, panel.open, !source.isSaved && (() => refresh((limit += 100)))));
    show(summary, timeCard(report), hasEnded(dispatch.phase) ? adviceCard(report, panel.open) : nowCard(run, panel.open));
    show(path, pathCard(report, panel.open));
    showResources();
    for (const each of [timeline, graph, tasks]) each.update(run);
    const [task, index, child] = ["task", "index", "child"].map(source.state.get);
    if (isFirst && task != null) panel.open({ task, index, child });
    return !source.isSaved && !hasEnded(dispatch.phase);
  }

  function fail(error) {
    if (run) show(trouble, problem(error));
    else view.replaceChildren(h("div.card", empty("This run cannot be shown", error.message)));
  }

  const refresh = poll(signal, async () => ({ ...(await source.run({ unfold: [...unfolded], limit })) }), use, fail);
  return view;
}
