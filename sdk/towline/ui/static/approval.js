// The dialogs that decide on an approval.

import { confirm } from "./confirm.js";
import { h } from "./dom.js";

/** `send` takes the verb and the text of the dialog's field. */
export function decide(task, message, approves, send) {
  const input = h("input", { type: "text", autocomplete: "off" });
  const [verb, label] = approves ? ["Approve", "Value, as JSON (optional)"] : ["Reject", "Reason (optional)"];
  return confirm(
    `${verb} ${task}?`,
    [message && h("span.question", message), approves ? "The run goes on." : "The task fails.", " This is recorded in your name, and is final."],
    verb,
    () => send(verb.toLowerCase(), { [approves ? "value" : "reason"]: input.value.trim() || null }),
    h("label.field", label, input),
  );
}
