// The page of `towline ui`: finds the view for the address.

import { call, query, takeKey } from "./api.js";
import { decide } from "./approval.js";
import { confirm } from "./confirm.js";
import { h, show } from "./dom.js";
import { frame } from "./frame.js";
import { empty, loading } from "./parts.js";
import { poolsView } from "./pools.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";

const [nav, place] = [h("nav"), h("span.place")];
const main = frame(nav, place);
let about, current;

const runLink = (name) => `#/runs/${encodeURIComponent(name)}`;

/** All that the view of a run needs of the server. */
function source(name) {
  const path = (run) => `runs/${encodeURIComponent(run)}`;
  return {
    traceUrl: about.traceUrl,
    link: runLink,
    run: (unfold) => call(path(name), { unfold }),
    task: (job) => call(`${path(name)}/task`, job),
    logs: ({ task, index, child }) => call(`${path(child ?? name)}/logs`, { task, index }),
    selected: (job) => history.replaceState(null, "", runLink(name) + query(job ?? {})),
    cancel: (run, task) =>
      confirm(
        task == null ? `Cancel ${run.name}?` : `Cancel the task ${task}?`,
        task == null ? "Its tasks are stopped. Records and logs stay." : "It is stopped, and cannot be resumed.",
        task == null ? "Cancel run" : "Cancel task",
        () => call(`${path(run.name)}/cancel`, { uid: run.uid, task }, "POST"),
      ),
    decide: (run, task, message, approves) =>
      decide(task, message, approves, (verb, answer) => call(`${path(run.name)}/${verb}`, { uid: run.uid, task, ...answer }, "POST")),
    retry: (run) =>
      confirm(
        `Retry ${run.name}?`,
        "A new run reuses what has succeeded, and runs the rest." +
          (about.local ? " It is cancelled if you stop `towline ui` before it ends." : ""),
        "Start retry",
        async () => {
          location.hash = runLink((await call(`${path(run.name)}/retry`, { uid: run.uid }, "POST")).name);
        },
      ),
  };
}

async function route() {
  takeKey();
  const isFirst = !current;
  current?.abort();
  const { signal } = (current = new AbortController());
  const address = new URL(location.hash.replace(/^#\/*/, "/"), location.origin);
  const [, section, name] = address.pathname.split("/");
  const tab = (label, href, here) => h("a", { href, "data-key": label, "aria-current": here && "page" }, label);
  show(nav, tab("Runs", "#/", section !== "pools"), tab("Pools", "#/pools", section === "pools"));
  main.replaceChildren(loading());
  try {
    about ??= await call("about");
  } catch (error) {
    return main.replaceChildren(empty(error.status === 401 ? "This page needs its key" : "No answer", error.message));
  }
  if (signal.aborted) return;
  show(place, about.local ? "This machine" : `Namespace ${about.namespace}`);
  if (section === "runs" && name) {
    const { task, index, child } = Object.fromEntries(address.searchParams);
    const run = decodeURIComponent(name);
    document.title = `${run} · Towline`;
    main.replaceChildren(runView(source(run), signal, task == null ? null : { task, index, child }));
  } else {
    document.title = `${section === "pools" ? "Pools" : "Runs"} · Towline`;
    main.replaceChildren((section === "pools" ? poolsView : runsView)(about, runLink, signal));
  }
  scrollTo(0, 0);
  if (!isFirst) main.focus({ preventScroll: true });
}

addEventListener("hashchange", route);
route();
