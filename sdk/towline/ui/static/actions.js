// What can be done to a run. Each asks first.

import { go, link } from "./address.js";
import { call } from "./api.js";
import { confirm } from "./confirm.js";
import { h } from "./dom.js";

export const pathOf = (section, name) => `${section}/${encodeURIComponent(name)}`;

const post = (run, verb, values) => call(`${pathOf("runs", run.name)}/${verb}`, { uid: run.uid, ...values }, "POST");

export const cancel = (run, task) =>
  confirm(
    task == null ? `Cancel ${run.name}?` : `Cancel the task ${task}?`,
    task == null ? "Its tasks are stopped. Records and logs stay." : "It is stopped, and cannot be resumed.",
    task == null ? "Cancel run" : "Cancel task",
    () => post(run, "cancel", { task }),
  );

export function decide(run, task, message, approves) {
  const input = h("input", { type: "text", autocomplete: "off" });
  const [verb, label] = approves ? ["Approve", "Value, as JSON (optional)"] : ["Reject", "Reason (optional)"];
  return confirm(
    `${verb} ${task}?`,
    [message && h("span.question", message), approves ? "The run goes on." : "The task fails.", " This is recorded in your name, and is final."],
    verb,
    () => post(run, verb.toLowerCase(), { task, [approves ? "value" : "reason"]: input.value.trim() || null }),
    h("label.field", label, input),
  );
}

export const retry = (run) =>
  confirm(`Retry ${run.name}?`, "A new run reuses what has succeeded, and runs the rest.", "Start retry", async () =>
    go(link("runs", (await post(run, "retry")).name)),
  );
