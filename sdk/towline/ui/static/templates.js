// The templates, and the form that starts a run of one.

import { LOCAL_START, pathOf } from "./actions.js";
import { go, link } from "./address.js";
import { call } from "./api.js";
import { h, show } from "./dom.js";
import { liveView } from "./live.js";
import { card, empty, loading, problem, table } from "./parts.js";
import { runsList } from "./runs.js";

const KINDS = { str: "text", int: "an integer", float: "a number", bool: "true or false", list: "a JSON list", dict: "a JSON object" };

export function templatesView(about, signal) {
  const row = ({ name, generation, parameters, message }) =>
    h(
      "tr",
      h("td.name", h("a", { href: link("templates", name), "data-key": name }, name)),
      h("td.figure.dim", String(generation ?? "")),
      h("td.remark", parameters.map((each) => each.name).join(", ")),
      h("td.remark", message),
    );
  const nothing = () => empty("No templates", "Store one with ", h("code", `towline deploy ${about.local ? "--local " : ""}FILE`), ".");
  const draw = (templates) => h("div.card", templates.length ? table(["Name", "#Generation", "Parameters", "Message"], templates.map(row)) : nothing());
  return liveView(signal, () => call("templates"), draw, "Templates");
}

function control({ default: text, type, required }) {
  const value = required ? "" : text;
  if (type === "bool") return h("select", { required }, required && h("option"), ["true", "false"].map((each) => h("option", { selected: each === value }, each)));
  const common = { required, spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  return type === "list" || type === "dict" || /[\r\n]/.test(value) ? h("textarea", { rows: 3, ...common }, value) : h("input", { value, ...common });
}

function startForm(about, { name, parameters }) {
  const fields = parameters.map((each) => ({ ...each, input: control(each) }));
  const initial = fields.map(({ input }) => input.value);
  const [failure, start] = [h("div"), h("button.primary", "Start run")];

  async function onsubmit(event) {
    event.preventDefault();
    // A default that is left alone is not sent, since the form may show only a note for it.
    const changed = fields.filter(({ input, required }, at) => required || input.value !== initial[at]);
    start.disabled = true;
    try {
      const values = Object.fromEntries(changed.map((each) => [each.name, each.input.value]));
      go(link("runs", (await call(`${pathOf("templates", name)}/run`, {}, "POST", values)).name));
    } catch (error) {
      show(failure, problem(error));
      start.disabled = false;
    }
  }

  const hint = ({ type, required }) => `${KINDS[type] ?? "JSON, or else text"}${required ? ", required" : ""}`;
  const labelled = fields.map((each) => h("label.field", h("span", h("strong", each.name), " ", h("span.dim", hint(each))), each.input));
  const note = about.local && h("p.note", LOCAL_START);
  return h("form.body.start", { onsubmit }, fields.length ? h("div.fields", labelled) : h("p.dim", "It has no parameters."), failure, h("div", start, note));
}

export function templateView(about, signal, name) {
  const view = h("div.view", loading());
  call(pathOf("templates", name)).then(
    (template) =>
      view.replaceChildren(
        h("div", h("h1", name), h("p.origins", h("span", `Template, generation ${template.generation}`))),
        h("div", template.message && h("p.notice", template.message)),
        card("Start a run", null, startForm(about, template)),
        h("div.heading", h("h2", "Its runs"), h("a", { href: link("runs", null, { template: name }) }, "Filter them")),
        runsList(signal, () => ({ template: name, parameters: true }), empty("No runs yet")).element,
      ),
    (error) => view.replaceChildren(h("div.card", empty("This template cannot be shown", error.message))),
  );
  return view;
}
