// The approvals that the runs of a namespace wait for.

import { decide } from "./actions.js";
import { link } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { liveView } from "./live.js";
import { button, empty, table } from "./parts.js";
import { ago } from "./words.js";

function row({ run, task, message, approvers, since, expiresAt }, refresh) {
  const choice = (label, approves, more) =>
    button(label, () => decide(run, task, message, approves).then(refresh), { "data-key": `${label}/${run.uid}/${task}`, ...more });
  const terms = [approvers && `For ${approvers.join(", ")}`, expiresAt && `Expires ${new Date(expiresAt).toLocaleString()}`];
  return h(
    "tr",
    h("td.name", h("a", { href: link("runs", run.name, { task }), "data-key": `${run.uid}/${task}` }, `${run.name} / ${task}`)),
    h("td.remark", h("p.asked", message), terms.filter(Boolean).join(" · ")),
    h("td.figure.dim", since && ago(since)),
    h("td", h("div.tools.choice", choice("Approve", true, { class: "primary" }), choice("Reject", false))),
  );
}

export function approvalsView(about, signal) {
  const draw = (approvals, refresh) =>
    h("div.card", approvals.length ? table(["Run and task", "Question", "#Asked", ""], approvals.map((each) => row(each, refresh))) : empty("Nothing waits for approval"));
  return liveView(signal, () => call("approvals"), draw, "Approvals");
}
