// The output of a task, which grows without taking away what is selected in it.

import { h, show } from "./dom.js";
import { problem, section } from "./parts.js";
import { count } from "./words.js";

export function logSection(job, signal) {
  let latest;
  const [note, pre] = [h("div"), h("pre", { tabindex: 0, hidden: true })];
  const prefix = (source) => (source.startsWith(job.task) ? source.slice(job.task.length).trim() : source);

  function draw() {
    const { text, omitted } = latest;
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(pre, true);
    if (isSelected && !text.startsWith(pre.textContent)) return; // lines would leave at the top, so it waits
    const follows = !isSelected && pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 4;
    pre.hidden = latest.isEmpty;
    show(note, h("p.dim", latest.isEmpty ? "No output." : omitted > 0 && `${count(omitted, "earlier line")} left out; \`towline logs\` prints all.`));
    show(pre, text);
    if (follows) pre.scrollTop = pre.scrollHeight;
  }

  function update({ lines, omitted }) {
    const isMixed = lines.some(([source]) => source !== lines[0][0]);
    const text = lines.map(([source, line]) => (isMixed && prefix(source) ? `${prefix(source)} | ${line}` : line)).join("\n");
    latest = { text, omitted, isEmpty: !lines.length };
    draw();
  }

  document.addEventListener("selectionchange", () => latest && latest.text !== pre.textContent && draw(), { signal });
  return { element: section("Output", note, pre), update, fail: (error) => show(note, problem(error)) };
}
