// The page: finds the view for the address.

import { currentAddress, followLink, link, tidyAddress } from "./address.js";
import { call, setNamespace } from "./api.js";
import { approvalsView } from "./approvals.js";
import { h, show } from "./dom.js";
import { frame, remembered } from "./frame.js";
import { button, empty, loading } from "./parts.js";
import { poolsView } from "./pools.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { scheduleView, schedulesView } from "./schedules.js";
import { namespacesView, signInView, signOutButton } from "./signin.js";
import { sourceOf } from "./source.js";
import { templateView, templatesView } from "./templates.js";

// Each section's label, the view of its list, and that of one member.
const SECTIONS = new Map([
  ["runs", ["Runs", runsView, (about, signal, name) => runView(sourceOf(about, name), signal)]],
  ["approvals", ["Approvals", approvalsView]],
  ["templates", ["Templates", templatesView, templateView]],
  ["schedules", ["Schedules", schedulesView, scheduleView]],
  ["pools", ["Pools", poolsView]],
]);

const [nav, place] = [h("nav"), h("div.place")];
const main = frame(nav, place);
let about, current;

function leaveView() {
  current?.abort();
  document.querySelectorAll("dialog").forEach((each) => each.close());
  return (current = new AbortController()).signal;
}

function showBar(address) {
  const namespace = address?.namespace;
  const tab = ([section, [label]]) => h("a", { href: link(section), "data-key": label, "aria-current": section === address?.section && "page" }, label);
  show(nav, (namespace || !about.shared) && [...SECTIONS].map(tab));
  if (!about.shared) return show(place, h("span", about.local ? "This machine" : `Namespace ${about.namespace}`));
  const chosen = namespace && h("a", { href: "/namespaces", title: "Choose another namespace" }, `Namespace ${namespace}`);
  show(place, chosen, h("span", { title: about.user }, about.user), signOutButton());
}

function viewFor(address, signal) {
  const [label, list, one] = SECTIONS.get(address?.section) ?? [];
  const view = address?.name ? one : list;
  const isElsewhere = !about.shared && address?.namespace && address.namespace !== about.namespace;
  document.title = `${view ? (address.name ?? label) : "Not found"} · Towline`;
  if (!view || isElsewhere) return empty("There is no page at this address", h("a", { href: "/" }, "Go to the runs"));
  if (about.shared && !address.namespace) return namespacesView(about);
  setNamespace(about.shared ? remembered("namespace", address.namespace) : undefined);
  return view(about, signal, address.name);
}

async function route() {
  tidyAddress();
  const isFirst = !current;
  const signal = leaveView();
  main.replaceChildren(loading());
  try {
    about ??= await call("about");
  } catch (error) {
    if (!signal.aborted) main.replaceChildren(empty("No answer", error.message, " ", button("Try again", route, { class: "link" })));
    return;
  }
  if (signal.aborted) return;
  const last = about.shared && location.pathname === "/" && remembered("namespace");
  if (last) history.replaceState(null, "", link("runs", null, {}, last));
  showBar(currentAddress());
  main.replaceChildren(viewFor(currentAddress(), signal));
  scrollTo(0, 0);
  if (!isFirst) main.focus({ preventScroll: true });
}

addEventListener("signedout", ({ detail }) => {
  leaveView();
  about = null;
  [nav, place].forEach((each) => show(each));
  main.replaceChildren(signInView(detail));
});
addEventListener("click", followLink);
addEventListener("popstate", route);
route();
