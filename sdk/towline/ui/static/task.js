// The panel of one task or item: its attempts, error, result, files, output and trace.

import { byKey, h, show } from "./dom.js";
import { logSection } from "./log.js";
import { fileList, value } from "./outputs.js";
import { argument, badge, button, facts, loading, mark, more, problem, progress, runLink, section } from "./parts.js";
import { poll } from "./polling.js";
import { count, duration, hasEnded, jobName, number, used } from "./words.js";

export function traceLink(template, traceId, spanId) {
  if (template) {
    const href = template.replaceAll("{trace_id}", encodeURIComponent(traceId)).replaceAll("{span_id}", spanId);
    return h("a", { href, target: "_blank", rel: "noopener noreferrer", "data-key": "trace" }, "Open trace ↗");
  }
  async function copy({ currentTarget }) {
    getSelection().selectAllChildren(currentTarget.previousSibling); // for a browser that refuses the clipboard
    await navigator.clipboard?.writeText(traceId).then(() => (currentTarget.textContent = "Copied"), () => {});
  }
  return h("span.trace", "Trace", h("code", traceId), button("Copy", copy, { class: "link", "aria-label": "Copy the trace id" }));
}

/** An exception's message names its own kind. */
const cause = ({ reason, message, index, item }) =>
  [index != null && `Item ${index}${item ? ` (${item})` : ""}`, (reason !== "Exception" || !message) && reason, message].filter(Boolean).join(": ");

function attempt({ number: nth, phase, worker, start, seconds, reason, message, time, usage }) {
  const stages = Object.entries(time).filter(([, spent]) => spent > 0).map(([part, spent]) => `${duration(spent)} ${part}`);
  return h(
    "li",
    h("div.named", mark(phase), h("strong", `Attempt ${nth}`), h("span.dim", `at ${duration(start)}`), h("span.last", duration(seconds))),
    h("p.dim", [worker, ...used(usage), ...stages].filter(Boolean).join(" · ")),
    reason && h("p.reason", cause({ reason, message })),
  );
}

function items({ total, counts, median, reused, usage, running, failed, slowest }, job, open, longer) {
  const row = ({ index, item, phase, seconds, message }) =>
    h("li.named", mark(phase), button(`Item ${index}`, () => open({ ...job, index }), { class: "link" }), h("span.remark", argument(item), message), h("span.last", duration(seconds)));
  const list = (title, { rows, count: all }) => all > 0 && section(title, h("ul", rows.map(row)), more(rows.length, all, longer));
  const summary = [`${number(counts.Succeeded)} of ${count(total, "item")} succeeded`, reused > 0 && `${number(reused)} reused`, median != null && `median ${duration(median)}`, ...used(usage ?? {})];
  const jump = (event) => (event.preventDefault(), open({ ...job, index: event.target.elements[0].valueAsNumber }));
  const index = h("input", { type: "number", min: 0, required: true, placeholder: "Index", "aria-label": "Index of an item" });
  return [
    section("Items", progress(counts), h("p.dim", summary.filter(Boolean).join(", ")), longer && h("form.tools", { onsubmit: jump }, index, h("button", "Open item"))),
    h("div", list("Running items", running)),
    h("div", list("Failed items", failed)),
    h("div", list("Slowest items", slowest)),
  ];
}

function details(task, source, dispatch) {
  const others = task.parentCount - task.parents.length;
  const shown = {
    Ready: task.queued != null && `at ${duration(task.queued)}`,
    Approvers: task.approval?.approvers?.join(", "),
    Expires: task.approval?.expiresAt && new Date(task.approval.expiresAt).toLocaleString(),
    Pool: task.pool,
    Host: task.host,
    After: task.parents.join(", ") + (others > 0 ? ` and ${number(others)} more` : ""),
    "Reused from": task.reusedFrom?.length > 0 && task.reusedFrom.map((name, at) => [at > 0 && ", ", runLink(name, source.link)]),
    Reuse: task.reuse,
    "Child run": task.child && runLink(task.child, source.link),
  };
  const trace = dispatch.traceId && h("p", traceLink(source.traceUrl, dispatch.traceId, task.spanId ?? dispatch.spanId));
  return h("div", facts(shown), trace);
}

function story(entries) {
  const row = ({ at, event, detail, index }) =>
    h("li", h("span.figure.dim", duration(at)), h("span", h("strong", event), index != null && ` item ${index}`, detail && ` ${detail}`));
  return entries.length > 0 && section("Story", h("ol.story", entries.map(row)));
}

export function taskPanel(source, signal, dispatchOf, changed) {
  let current, opener, openerKey;
  const element = h("aside.panel", { hidden: true, tabindex: -1, "aria-label": "Task" });
  const onkeydown = (event) => event.key === "Escape" && !element.hidden && !document.querySelector("dialog") && close();
  addEventListener("keydown", onkeydown, { signal });

  function close() {
    current.abort();
    element.hidden = true;
    source.state.set({ task: null, index: null, child: null });
    const { card, control } = opener;
    (control.isConnected ? control : openerKey && byKey(card.isConnected ? card : document, openerKey))?.focus({ preventScroll: true });
  }

  function open(job) {
    current?.abort();
    const until = AbortSignal.any([signal, (current = new AbortController()).signal]);
    const control = document.activeElement;
    if (!element.contains(control)) [opener, openerKey] = [{ control, card: control.closest(".card") ?? document }, control.dataset.key];
    opener ??= { control };
    const [state, before, after] = [h("div.title"), h("div", loading()), h("div")];
    const log = source.logs && logSection(job, until);
    let limit = 10;
    const longer = !source.isSaved && (() => refresh((limit += 100)));
    const heading = h("header", h("h2", jobName(job)), button("×", close, { class: "plain", "aria-label": "Close" }));
    element.replaceChildren(heading, state, before, log?.element ?? "", after);
    element.hidden = false;
    element.focus();
    source.state.set({ task: job.task, index: job.index, child: job.child });

    function use(task) {
      const { error, phase } = task;
      const mayCancel = source.cancel && !hasEnded(phase) && job.index == null && !job.child;
      const cancel = mayCancel && button("Cancel task", () => source.cancel(dispatchOf(), job.task).then(changed));
      const whole = job.index != null && button("All items", () => open({ ...job, index: null }));
      const decide = (approves) => () => source.decide(task.run, job.task, task.approval.message, approves).then(changed);
      const mayDecide = source.decide && task.approval && !hasEnded(phase);
      const decisions = mayDecide && [button("Approve", decide(true), { class: "primary" }), button("Reject", decide(false))];
      show(state, phase && badge(phase), decisions, cancel, whole);
      show(
        before,
        h("div", task.message && h("p.notice", task.message)),
        h("div", task.item && section("Argument", h("pre.value", { tabindex: 0 }, task.item))),
        h("div", error && section("Error", h("p.problem", cause(job.index == null ? error : { ...error, index: null })), error.traceback && h("pre", { tabindex: 0 }, error.traceback.trimEnd()))),
        h("div", task.result && section("Result", value(task.result, source.command("result", task.run.name, jobName({ ...job, child: null }))))),
        h("div", task.fileCount > 0 && section("Files", fileList(task, source, longer, (file) => file.index != null && job.index == null))),
        h("div", task.attempts.length > 0 && section("Attempts", h("ol.attempts", task.attempts.map(attempt)))),
        task.items && items(task.items, job, open, longer),
      );
      show(after, story(task.story), details(task, source, dispatchOf()));
      return !source.isSaved && !hasEnded(phase);
    }

    const refresh = poll(until, () => source.task({ ...job, limit }), use, (error) => show(before, problem(error)));
    if (!log) return;
    let isLast; // output may still be on its way when a task has ended, but not when its run has
    const ask = () => ((isLast = hasEnded(dispatchOf().phase)), source.logs(job));
    poll(until, ask, (answer) => (log.update(answer), !isLast), log.fail);
  }

  return { element, open };
}
