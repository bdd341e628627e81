// The small pieces that every view is made of.

import { h, svg } from "./dom.js";
import { PARTS, clipped, duration, number } from "./words.js";

// A phase has a shape as well as a colour.
const SHAPES = {
  Succeeded: "M5 8.3l2.1 2.1L11 6",
  Failed: "M5.7 5.7l4.6 4.6m0-4.6l-4.6 4.6",
  Cancelled: "M5.2 10.8l5.6-5.6",
  Suspended: "M6.3 5.5v5m3.4-5v5",
  Skipped: "M5.3 8h5.4",
  Pending: "M8 4.8V8l2 1.4",
  Running: "M8 1.75A6.25 6.25 0 0 1 14.25 8",
  Waiting: "",
  Active: "M8 4.8V8l2 1.4",
  Invalid: "M8 5v3.5m0 2.2v.1",
  Ended: "M5.3 8h5.4",
};

export const mark = (phase, more = {}) =>
  svg(
    `svg.mark.${phase}`,
    { viewBox: "0 0 16 16", width: 16, height: 16, role: "img", "aria-label": phase, ...more },
    svg("circle", { cx: 8, cy: 8, r: 6.25 }),
    svg("path", { d: SHAPES[phase] }),
  );

export const badge = (phase) => h(`span.badge.${phase}`, mark(phase, { "aria-hidden": "true" }), phase);

export const PHASES = ["Succeeded", "Failed", "Cancelled", "Skipped", "Running", "Pending", "Waiting"];

function stack(selector, shares) {
  const shown = shares.filter(([, size]) => size > 0);
  const label = shown.map(([, , text]) => text).join(", ");
  const pieces = shown.map(([name, size]) => h(`span.${name}`, { style: { "flex-grow": size * 1e6 } }));
  return h(selector, { role: "img", "aria-label": label, title: label }, pieces);
}

/** `counts` is by phase, in either case. */
export function progress(counts) {
  const sizes = PHASES.map((phase) => [phase, counts[phase] ?? counts[phase.toLowerCase()] ?? 0]);
  return stack("span.stack", sizes.map(([phase, size]) => [phase, size, `${number(size)} ${phase.toLowerCase()}`]));
}

export function timeBar(time) {
  const order = ["scheduling", "podStart", "queueing", "retries", "transfer", "setup", "running", "waiting"];
  return stack("span.stack.time", order.map((part) => [part, time[part], `${PARTS[part][0]} ${duration(time[part])}`]));
}

export const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);

export const section = (title, ...content) => h("section", { "aria-label": title }, h("h3", title), content);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), hint.length && h("p", hint));

export const loading = () => h("div.empty", { role: "status" }, mark("Running", { "aria-hidden": "true" }), "Loading…");

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

export const button = (label, onclick, more = {}) =>
  h("button", { type: "button", "data-key": label, onclick, ...more }, label);

export const zoomButtons = (zoom, fit) =>
  h(
    "div.joined",
    button("−", () => zoom(1 / 1.5), { "aria-label": "Zoom out" }),
    button("Fit", fit),
    button("+", () => zoom(1.5), { "aria-label": "Zoom in" }),
  );

/** A heading that starts with # is that of a column of figures. On a phone, cells wrap and carry their headings. */
export function table(headings, rows) {
  const cells = headings.map((text) => h(text[0] === "#" ? "th.figure" : "th", text.replace("#", "")));
  for (const row of rows) cells.forEach((cell, at) => cell.textContent && row.cells[at].setAttribute("data-label", cell.textContent));
  return h("table", cells.length > 0 && h("thead", h("tr", cells)), h("tbody", rows));
}

export const nameButton = (key, name, onclick) =>
  h("button.link", { "data-key": key, "aria-label": name, title: name, onclick }, clipped(name));

/** The value that an item was given. */
export const argument = (item) => item && h("code.argument", { title: "Its argument" }, item);

/** `to` makes the address of the runs that share a label. */
export const labelLinks = (labels, to) =>
  Object.entries(labels).map((pair) => pair.join("=")).map((label) => (to ? h("a.tag", { href: to("runs", null, { label }) }, label) : h("span.tag", label)));

/** Ends a list that has been cut. Without `longer`, there is no way to the rest. */
export const more = (shown, total, longer) =>
  total > shown && h("footer.more", `${number(shown)} of ${number(total)}`, longer && button("Show more", longer));

export const facts = (shown) =>
  h("dl.facts", Object.entries(shown).filter(([, value]) => value).map(([label, value]) => [h("dt", label), h("dd", value)]));

/** A run's name, which is a link if `to` can make its address. */
export const runLink = (name, to) => (to ? h("a", { href: to("runs", name), "data-key": name }, name) : name);
