// The pools and their workers.

import { link } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { liveView } from "./live.js";
import { empty } from "./parts.js";
import { count, number } from "./words.js";

const PODS = 200;

function pool({ name, run, image, slots, minWorkers, maxWorkers, status }) {
  const { workers = 0, ready = 0, busy = 0, queued = 0, message } = status;
  const state = (at) => (at < busy ? "running" : at < ready ? "idle" : at < workers ? "podStart" : "absent");
  const pods = Array.from({ length: Math.min(PODS, Math.max(workers, maxWorkers ?? 0)) }, (_, at) => h(`i.${state(at)}`));
  const figures = { Busy: busy, Idle: Math.max(0, ready - busy), Starting: Math.max(0, workers - ready), Queued: queued };
  const facts = [maxWorkers != null && `${minWorkers ?? 0} to ${count(maxWorkers, "worker")}`, slots && `${count(slots, "slot")} each`, image];
  return h(
    "section.card.pool",
    { "aria-label": name },
    h("header", h("h2", name), run && h("a", { href: link("runs", run), "data-key": `${run}/${name}` }, run)),
    h("dl.figures", Object.entries(figures).map(([label, value]) => h("div", h("dt", label), h("dd", number(value))))),
    h("div.pods", { "aria-hidden": "true" }, pods),
    message && h("p.problem", message),
    h("p.dim", facts.filter(Boolean).join(" · ")),
  );
}

export function poolsView(about, signal) {
  const hint = about.local
    ? "A local run has pools of its own, which last as long as it does."
    : "The pool named default appears with the first run that needs it.";
  const draw = (pools) => (pools.length ? h("div.pools", pools.map(pool)) : h("div.card", empty("No pools", hint)));
  return liveView(signal, () => call("pools"), draw, "Pools");
}
