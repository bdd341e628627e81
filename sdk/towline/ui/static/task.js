// The panel of one task or item: its attempts, error, output and trace.

import { byKey, h, show } from "./dom.js";
import { badge, button, loading, mark, problem, progress } from "./parts.js";
import { poll } from "./polling.js";
import { count, duration, hasEnded, jobName, number } from "./words.js";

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

const section = (title, ...content) => h("section", { "aria-label": title }, h("h3", title), content);

/** An exception's message names its own kind. */
const cause = ({ reason, message, index }) =>
  [index != null && `Item ${index}`, (reason !== "Exception" || !message) && reason, message].filter(Boolean).join(": ");

function attempt({ number: nth, phase, worker, start, seconds, reason, message, time }) {
  const stages = Object.entries(time).filter(([, spent]) => spent > 0).map(([part, spent]) => `${duration(spent)} ${part}`);
  return h(
    "li",
    h("div.named", mark(phase), h("strong", `Attempt ${nth}`), h("span.dim", `at ${duration(start)}`), h("span.last", duration(seconds))),
    h("p.dim", [worker, ...stages].filter(Boolean).join(" · ")),
    reason && h("p.reason", cause({ reason, message })),
  );
}

function items({ total, counts, median, failed, slowest }, job, open) {
  const row = ({ index, phase, seconds, message }) =>
    h("li.named", mark(phase), button(`Item ${index}`, () => open({ ...job, index }), { class: "link" }), h("span.remark", message), h("span.last", duration(seconds)));
  const typical = median == null ? "" : `, median ${duration(median)}`;
  return [
    section("Items", progress(counts), h("p.dim", `${number(counts.Succeeded)} of ${count(total, "item")} succeeded${typical}`)),
    failed.length > 0 && section("Failed items", h("ul", failed.map(row))),
    slowest.length > 0 && section("Slowest items", h("ul", slowest.map(row))),
  ];
}

function facts(task, source, dispatch) {
  const others = task.parentCount - task.parents.length;
  const shown = {
    Ready: task.queued != null && `at ${duration(task.queued)}`,
    Approvers: task.approval?.approvers?.join(", "),
    Expires: task.approval?.expiresAt && new Date(task.approval.expiresAt).toLocaleString(),
    Pool: task.pool,
    Host: task.host,
    After: task.parents.join(", ") + (others > 0 ? ` and ${number(others)} more` : ""),
    "Reused from": task.reusedFrom,
    Reuse: task.reuse,
    "Child run": task.child && (source.link ? h("a", { href: source.link("runs", task.child), "data-key": "child" }, task.child) : task.child),
  };
  const pairs = Object.entries(shown).filter(([, value]) => value);
  const trace = dispatch.traceId && h("p", traceLink(source.traceUrl, dispatch.traceId, task.spanId ?? dispatch.spanId));
  return h("div", h("dl.facts", pairs.map(([label, value]) => [h("dt", label), h("dd", value)])), trace);
}

function story(entries) {
  const row = ({ at, event, detail, index }) =>
    h("li", h("span.figure.dim", duration(at)), h("span", h("strong", event), index != null && ` item ${index}`, detail && ` ${detail}`));
  return entries.length > 0 && section("Story", h("ol.story", entries.map(row)));
}

function output(holder, { lines, omitted }, job) {
  const prefix = (source) => (source.startsWith(job.task) ? source.slice(job.task.length).trim() : source);
  const isMixed = lines.some(([source]) => source !== lines[0][0]);
  const text = lines.map(([source, line]) => (isMixed && prefix(source) ? `${prefix(source)} | ${line}` : line)).join("\n");
  if (!lines.length) return show(holder, section("Output", h("p.dim", "No output.")));
  if (!holder.querySelector("pre")) show(holder, section("Output", h("p.dim"), h("pre", { tabindex: 0 })));
  const [note, pre] = holder.querySelectorAll("p, pre");
  const follows = pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 4;
  show(note, omitted > 0 && `${count(omitted, "earlier line")} left out; \`towline logs\` prints all.`);
  show(pre, text);
  if (follows) pre.scrollTop = pre.scrollHeight;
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
    const [state, before, logs, after] = [h("div.title"), h("div", loading()), h("div"), h("div")];
    const heading = h("header", h("h2", jobName(job)), button("×", close, { class: "plain", "aria-label": "Close" }));
    element.replaceChildren(heading, state, before, logs, after);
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
        task.message && h("p.notice", task.message),
        error && section("Error", h("p.problem", cause(error)), error.traceback && h("pre", { tabindex: 0 }, error.traceback.trimEnd())),
        task.attempts.length > 0 && section("Attempts", h("ol.attempts", task.attempts.map(attempt))),
        task.items && items(task.items, job, open),
      );
      show(after, story(task.story), facts(task, source, dispatchOf()));
      return !source.isSaved && !hasEnded(phase);
    }

    poll(until, () => source.task(job), use, (error) => show(before, problem(error)));
    if (!source.logs) return;
    let isLast; // output may still be on its way when a task has ended, but not when its run has
    const ask = () => ((isLast = hasEnded(dispatchOf().phase)), source.logs(job));
    poll(until, ask, (answer) => (output(logs, answer, job), !isLast), (error) => show(logs, section("Output", problem(error))));
  }

  return { element, open };
}
