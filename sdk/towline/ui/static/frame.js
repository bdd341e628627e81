// What is around every view: the bar at the top, and the choice of light or dark.

import { h, svg } from "./dom.js";

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

/** Null forgets the value. A browser may refuse storage, and the page works without it. */
export function remembered(name, value) {
  try {
    if (value) localStorage.setItem(name, value);
    else if (value === null) localStorage.removeItem(name);
    return localStorage.getItem(name);
  } catch {
    return value;
  }
}

function setTheme(theme) {
  root.dataset.theme = theme ?? (system.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

/** Gives the element for the view. */
export function frame(...middle) {
  setTheme(remembered("theme"));
  system.addEventListener("change", () => setTheme(remembered("theme")));
  const toggle = () => setTheme(remembered("theme", root.dataset.theme === "dark" ? "light" : "dark"));
  const logo = svg(
    "svg.logo",
    { viewBox: "0 0 32 32", "aria-hidden": "true" },
    svg("rect", { width: 32, height: 32, rx: 8 }),
    svg("path", { d: "M9 22c9 0 5-12 14-12" }),
    svg("circle", { cx: 8.5, cy: 22, r: 3.5 }),
    svg("circle", { cx: 23.5, cy: 10, r: 3.5 }),
  );
  const half = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.25, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" }),
  );
  const label = "Switch between light and dark";
  const theme = h("button.plain", { onclick: toggle, "aria-label": label, title: label }, half);
  const main = h("main", { tabindex: -1 });
  document.body.replaceChildren(h("header.top", h("span.brand", logo, "Towline"), middle, theme), main);
  return main;
}
