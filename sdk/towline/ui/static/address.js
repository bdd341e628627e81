// The page's addresses: /SECTION[/NAME][?STATE], which on the shared page follows /namespaces/NAMESPACE.

import { offerKey, query } from "./api.js";

/** Takes the key out of the address, so that it is not copied with it, and turns #/runs/NAME into a path. */
export function tidyAddress() {
  const { hash, pathname, search } = location;
  if (hash.startsWith("#key=")) offerKey(hash.slice(5));
  const path = hash.startsWith("#/") ? hash.slice(1) : pathname + search;
  history.replaceState(null, "", path.replace(/^[/\\]+/, "/")); // two slashes would begin a host's name
}

/** Null for an address that can be no view's. */
export function currentAddress() {
  try {
    const parts = location.pathname.split("/").filter(Boolean).map(decodeURIComponent);
    const namespace = parts[0] === "namespaces" ? parts.splice(0, 2)[1] : undefined;
    return parts.length > 2 ? null : { namespace, section: parts[0] ?? "runs", name: parts[1] };
  } catch {
    return null;
  }
}

export function link(section, name, values = {}, namespace = currentAddress()?.namespace) {
  const parts = [namespace && "namespaces", namespace, section, name].filter(Boolean);
  return `/${parts.map(encodeURIComponent).join("/")}${query(values)}`;
}

/** The state of the view, such as its filters. It is in the address, so links and Back keep it. */
export const state = {
  get: (name) => new URLSearchParams(location.search).get(name),
  set(values) {
    const changed = Object.entries(values).map(([name, value]) => [name, value === "" ? null : value]);
    history.replaceState(null, "", location.pathname + query(Object.fromEntries([...new URLSearchParams(location.search), ...changed])));
  },
};

export function go(href) {
  history.pushState(null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Follows the page's own links without loading it again. */
export function followLink(event) {
  const anchor = event.target.closest("a[href^='/']");
  if (!anchor || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"));
}
