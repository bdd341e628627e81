// What can be done to a run or a schedule. Each asks first.

import { go, link } from "./address.js";
import { call } from "./api.js";
import { confirm, tell } from "./confirm.js";
import { h } from "./dom.js";

export const LOCAL_START = "It gets the directory and the environment variables of this page's server, and is cancelled if that stops first.";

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

const started = async (request) => go(link("runs", (await request).name));

export const setRunSuspended = (run, suspends) =>
  suspends
    ? confirm(`Suspend ${run.name}?`, "No task starts until it is resumed. Those that run go on.", "Suspend run", () => post(run, "suspend"))
    : confirm(`Resume ${run.name}?`, "Its tasks start again.", "Resume run", () => post(run, "resume"));

/** How a local retry compares with its run. */
function comparison({ isUnknown, workers, slots, directory, differences, command }) {
  const sizing = [workers && `--workers ${workers}`, slots && `--slots ${slots}`].filter(Boolean).join(" ");
  const kept = !isUnknown && h("p", "It starts as the run did, in ", h("code", directory), sizing && [" with ", h("code", sizing)], differences.length ? "." : ", with the same environment variables.");
  const unknown = "How the run was started is not on record. The retry gets the directory and the environment variables of this page's server, and the default workers and slots.";
  const found = isUnknown ? [unknown] : differences;
  const warning = h("div.notice", { role: "alert" }, h("strong", "This will differ from the run"), h("ul", found.map((each) => h("li", each))), h("p", "To avoid that, use the run's own shell: ", h("code", command)));
  return [kept, found.length > 0 && warning, h("p.dim", "It is cancelled if this page's server stops first.")];
}

export async function retry(about, run, command) {
  const address = location.pathname;
  let plan;
  try {
    plan = await call(`${pathOf("runs", run.name)}/retry-plan`, { uid: run.uid });
  } catch (error) {
    return tell(`${run.name} cannot be retried`, error);
  }
  if (address !== location.pathname || document.querySelector("dialog")) return;
  return confirm(
    `Retry ${run.name}?`,
    ["A new run reuses what has succeeded, and runs the rest with this run's code and parameters. Later edits are not in it; for those, use ", h("code", command("retry", run.name, "FILE")), "."],
    plan.isUnknown || plan.differences?.length ? "Retry anyway" : "Start retry",
    () => started(post(run, "retry")),
    about.local ? comparison(plan) : h("p.dim", "It uses the pools, and their images and Secrets, as they are now."),
  );
}

export const trigger = (about, name) =>
  confirm(`Trigger ${name}?`, ["A run starts now, and takes no instant's place. ", about.local && LOCAL_START], "Start run", () =>
    started(call(`${pathOf("schedules", name)}/trigger`, {}, "POST")),
  );

export function setScheduleSuspended(name, suspends) {
  const [verb, consequence] = suspends
    ? ["Suspend", "It starts no run until it is resumed. Those that have started go on."]
    : ["Resume", "It goes on with its next instant. None from the suspension is caught up."];
  return confirm(`${verb} ${name}?`, consequence, `${verb} schedule`, () => call(`${pathOf("schedules", name)}/${verb.toLowerCase()}`, {}, "POST"));
}
