// What the page asks for before it can show a view: a key, a token or a namespace.

import { go, link } from "./address.js";
import { hasKey, setKey } from "./api.js";
import { h } from "./dom.js";
import { button, empty, problem } from "./parts.js";

function form(title, onsubmit, ...content) {
  const submit = (event) => (event.preventDefault(), onsubmit());
  return h("div.view", h("form.card.narrow", { onsubmit: submit }, h("h1", title), content));
}

/** Loading the page again drops all that it has read with the earlier token. */
export function useToken(token) {
  setKey(token);
  location.reload();
}

export function signInView(error) {
  if (error.needs === "key") return empty("This page needs its key", error.message);
  if (error.needs === "login") return form("Sign in", () => location.reload(), h("p", error.message), h("button.primary", "Sign in again"));
  const input = h("input", { type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*", title: "A bearer token" });
  return form(
    "Sign in",
    () => useToken(input.value.trim()),
    h("p.dim", "Paste a bearer token of this cluster, such as one from ", h("code", "kubectl create token ACCOUNT"), ". You can then see and do what its RBAC roles allow. This browser keeps it until you sign out."),
    (hasKey() || !/has no token/.test(error.message)) && problem(error),
    h("label.field", "Token", input),
    h("button.primary", "Sign in"),
  );
}

export function namespacesView({ namespaces }) {
  const input = h("input", { required: true, pattern: "[a-z0-9]([\\-a-z0-9]*[a-z0-9])?", title: "Lower-case letters, digits and hyphens", autocapitalize: "off" });
  return form(
    "Choose a namespace",
    () => go(link("runs", null, {}, input.value)),
    h("ul.choices", namespaces.map((each) => h("li", h("a", { href: link("runs", null, {}, each) }, each)))),
    h("label.field", "Namespace", input),
    h("button.primary", "Open"),
  );
}

export const signOutButton = () => hasKey() && button("Sign out", () => useToken(null), { class: "link" });
