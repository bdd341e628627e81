// The report of a run: what failed, where the time went, and what would have helped.

import { h } from "./dom.js";
import { PHASES, argument, card, mark, more, nameButton, progress, table, timeBar } from "./parts.js";
import { PARTS, clipped, count, duration, jobName, number, percent, size } from "./words.js";

const LONGEST = 4; // of the tasks that run

function jobButton(report, { task, index, dispatch }, open) {
  const job = { task, index, child: dispatch === report.dispatch.name ? null : dispatch };
  const name = jobName(job);
  return nameButton(name, name, () => open(job));
}

/** `longer` asks for more of them. */
export function failuresCard({ report, failures }, open, longer) {
  const { failureCount, dispatch } = report;
  const message = dispatch.message && h(dispatch.phase === "Failed" ? "p.problem" : "p.notice", dispatch.message);
  if (!failures.length) return message;
  const rows = failures.map((each) =>
    h("li", h("span.named", mark("Failed"), jobButton(report, each, open), each.tolerated && h("span.tag", "tolerated")), argument(each.item), h("code.brief", each.message)),
  );
  const element = card("What failed", null, h("ul.failures", rows), more(failures.length, failureCount, longer));
  element.classList.toggle("alarming", !failures[0].tolerated);
  return dispatch.phase === "Failed" && failures[0].tolerated ? h("div.rows", message, element) : element;
}

export function timeCard({ time, seconds }) {
  const always = ["running", "queueing", "podStart", "transfer"];
  const shown = Object.keys(PARTS).filter((part) => always.includes(part) || time.criticalPath[part] + time.allTasks[part] > 0.0005);
  const rows = shown.map((part) =>
    h(
      "tr",
      h("td", { title: PARTS[part][1] }, h(`i.swatch.${part}`), PARTS[part][0]),
      h("td.figure", duration(time.criticalPath[part])),
      h("td.figure", percent(time.criticalPath[part] / (seconds || 1))),
      h("td.figure.dim", part !== "scheduling" && duration(time.allTasks[part])),
    ),
  );
  const figures = table(["", "#Critical path", "#Share", "#All tasks"], rows);
  return card("Where the time went", null, h("div.body.spent", timeBar(time.criticalPath), figures));
}

export function adviceCard(report, open) {
  const { advice, notes, seconds } = report;
  const linked = (each) => (each.task == null ? each.detail : [jobButton(report, each, open), each.detail.slice(each.detail.lastIndexOf(" ran for "))]);
  const rows = advice.map((each) =>
    h("li", h("div.saving", `−${duration(each.saves)}`, h("small", percent(each.saves / seconds))), h("div", h("strong", each.title), h("p", linked(each)))),
  );
  const nothing = !advice.length && !notes.length && h("p", "Nothing stands out.");
  const body = h("div.body", h("ul.advice", rows), nothing, notes.map((note) => h("p.note", note)));
  return card("What would have made it shorter", advice.length > 0 && h("span.dim", "Estimates"), body);
}

/** In place of advice, while the run goes on. */
export function nowCard({ report, tasks, running, runningCount }, open) {
  const counts = report.dispatch.tasks;
  const phases = PHASES.filter((phase) => counts[phase.toLowerCase()]);
  const keys = phases.map((phase) => h("span.key", h(`i.swatch.${phase}`), `${number(counts[phase.toLowerCase()])} ${phase.toLowerCase()}`));
  const rows = running.slice(0, LONGEST).map(({ id, index, item, worker, seconds }) => {
    const { task, child, remark } = tasks[id];
    const name = jobButton(report, { task, index, dispatch: child ?? report.dispatch.name }, open);
    return h("li.named", mark("Running"), name, h("span.remark", argument(item), [worker && `on ${worker}`, remark].filter(Boolean).join(" · ")), h("span.last", duration(seconds)));
  });
  const others = runningCount > LONGEST && h("p.note", `These have run longest, of ${number(runningCount)} that run now.`);
  const hint = h("span.dim", "Advice comes at the end");
  return card("Now", hint, h("div.body.spent.now", progress(counts), h("div.tools", keys), h("ul", rows), others, report.notes.slice(1).map((note) => h("p.note", note))));
}

/** What each kind of task used, and the `resources` that would suit it. */
export function resourcesCard({ resources }, most, longer) {
  const row = ({ tasks, cpuSeconds, cores, peakMemory, requested, advice }) =>
    h(
      "tr",
      h("td.name", tasks),
      h("td.figure", duration(cpuSeconds)),
      h("td.figure.dim", cores?.toFixed(1)),
      h("td.figure", size(peakMemory)),
      h("td.figure.dim", [requested.cpu && `${requested.cpu} CPU`, size(requested.memory)].filter(Boolean).join(", ")),
      h("td.remark.advises", advice.map((each) => h("p", each.detail))),
    );
  const headings = ["Tasks", "#CPU time", "#Cores", "#Peak memory", "#Reserved", ""];
  return resources.length > 0 && card("CPU and memory", null, table(headings, resources.slice(0, most).map(row)), more(most, resources.length, longer));
}

export function pathCard(report, open) {
  const total = report.seconds || 1;
  const rows = report.criticalPath.map((leg) => {
    const name = leg.count ? h("span.dim", count(leg.count, "shorter step")) : [mark(leg.phase), jobButton(report, leg, open)];
    const place = { "margin-left": `${(100 * leg.start) / total}%`, width: `${(100 * leg.seconds) / total}%` };
    const behind = leg.behind && `Queued ${duration(leg.time.queueing)} behind ${number(leg.behind.count)} of ${clipped(leg.behind.tasks, 20)}`;
    const remark = behind || (leg.attempts > 1 && count(leg.attempts, "attempt")) || leg.worker;
    return h(
      "tr",
      h("td.name", h("div.named", name)),
      h("td.figure", duration(leg.seconds)),
      h("td.track", h("div", { style: place }, timeBar(leg.time))),
      h("td.remark", remark),
    );
  });
  const hint = h("span.dim", "Each had to wait for the one above");
  return rows.length > 0 && card("Critical path", rows.length > 1 && hint, table(["Task", "#Time", "", ""], rows));
}
