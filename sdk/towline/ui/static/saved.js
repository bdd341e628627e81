// The file of `towline report --html`: the view of one run, from data in the file.

import { h } from "./dom.js";
import { frame } from "./frame.js";
import { runView } from "./run.js";

const { run, details, traceUrl } = JSON.parse(document.getElementById("saved").textContent);

async function task({ task, index, child }) {
  const found = details[`${child ?? ""}/${index ?? ""}/${task}`];
  if (found) return found;
  const row = run.tasks.find((each) => each[0] === task && each[1] === (child ?? null));
  const message = "This file has no more about it. `towline ui` shows every task and item.";
  return { phase: index == null ? row?.[3] : null, message, attempts: [], story: [], parents: [] };
}

const source = { traceUrl, isSaved: true, state: { get: () => null, set() {} }, run: async () => run, task };
frame(h("span.place", "Report")).append(runView(source, new AbortController().signal));
