// The schedules, and the next and past instants of one.

import { pathOf, setScheduleSuspended, trigger } from "./actions.js";
import { link } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { liveView } from "./live.js";
import { badge, button, card, empty, mark, runLink, table } from "./parts.js";

const PAGE = 20;
const ORIGINS = { trigger: "triggered", backfill: "backfill" };

const instant = (text) => text && h("time", { datetime: text, title: new Date(text).toLocaleString() }, text.replace("T", " ").replace(/(?=[-+]\d\d:\d\d$)/, " "));

export function schedulesView(about, signal) {
  const row = ({ name, cron, timezone, phase, upcoming, lastFinished, message }) =>
    h(
      "tr",
      h("td.name", h("a", { href: link("schedules", name), "data-key": name }, name)),
      h("td", badge(phase)),
      h("td.wraps", h("code", cron.join("; ")), " ", h("span.dim", timezone)),
      h("td.labelled", instant(upcoming[0])),
      h("td.labelled.wraps", lastFinished && h("span.named", mark(lastFinished.phase), runLink(lastFinished.name, link))),
      h("td.remark", message),
    );
  const nothing = () => empty("No schedules", "Store one with ", h("code", `towline deploy ${about.local ? "--local " : ""}FILE --cron EXPRESSION`), ".");
  const draw = (found) => h("div.card", found.length ? table(["Name", "Phase", "Cron", "Next", "Last finished", "Message"], found.map(row)) : nothing());
  return liveView(signal, () => call("schedules"), draw, "Schedules");
}

function pastRow({ time, runs }) {
  const run = ({ name, phase, origin, message }) =>
    h("div.tags", mark(phase), runLink(name, link), ORIGINS[origin] && h("span.tag", ORIGINS[origin]), h("span.remark", message ?? phase));
  return h("tr", h("td", instant(time)), h("td.remark.fills", runs.length ? runs.map(run) : "No run: passed over, or deleted since"));
}

export function scheduleView(about, signal, name) {
  let limit = PAGE;

  function draw({ cron, timezone, template, suspend, phase, message, lastPassedOver, upcoming, past, hasEarlier }, refresh) {
    const pause = button(suspend ? "Resume" : "Suspend", () => setScheduleSuspended(name, !suspend).then(refresh));
    const earlier = hasEarlier && h("footer", button("Show earlier", () => refresh((limit += PAGE))));
    return [
      h(
        "div",
        h("div.title", h("h1", name), badge(phase), button("Trigger", () => trigger(about, name), { class: "primary" }), pause),
        h("p.origins", h("code", cron.join("; ")), h("span", timezone), template && h("span", "Template ", h("a", { href: link("templates", template) }, template))),
      ),
      h("div.rows", message && h(phase === "Invalid" ? "p.problem" : "p.notice", message), lastPassedOver && h("p.notice", `Passed over: ${lastPassedOver}`)),
      h(
        "div.pair.lopsided",
        card("Next instants", null, upcoming.length ? table([], upcoming.map((each) => h("tr", h("td", instant(each))))) : empty(`None: it is ${phase.toLowerCase()}`)),
        card("Past instants", h("a", { href: link("runs", null, { schedule: name }) }, "All its runs"), past.length ? table([], past.map(pastRow)) : empty("None yet"), earlier),
      ),
    ];
  }

  return liveView(signal, () => call(pathOf("schedules", name), { limit }), draw);
}
