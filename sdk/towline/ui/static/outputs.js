// What went into a run and came out of it: parameters, results, files and child runs.

import { h, show } from "./dom.js";
import { button, card, facts, mark, more, problem, runLink } from "./parts.js";
import { poll } from "./polling.js";
import { hasEnded, jobName } from "./words.js";

export function value({ text, isWhole }, command) {
  const hint = !isWhole && h("p.note", "The page opens no pickle or large value. For all of it: ", h("code", command));
  return [h("pre.value", { tabindex: 0 }, text || '""'), hint];
}

/** `named` says whether each file is shown with its task. */
export function fileList({ files, fileCount }, source, longer, named) {
  async function save(file, { currentTarget }) {
    currentTarget.disabled = true;
    await source.download(file);
    currentTarget.disabled = false;
  }
  const row = (file) => {
    const key = `${jobName(file)}/${file.name}`;
    const name = file.isTooLarge ? h("span", file.name) : button(file.name, (event) => save(file, event), { class: "link", "data-key": key, title: `Download ${file.savedAs}` });
    const remarks = [named(file) && jobName(file), file.isTooLarge && "too large for the page; use `towline download`"];
    return h("li.named", name, h("span.remark", remarks.filter(Boolean).join(", ")), h("span.last.dim", file.size));
  };
  return [h("ul.entries", files.map(row)), more(files.length, fileCount, longer)];
}

export function outputCards(source, signal, dispatchOf) {
  let [limit, isLast] = [10, false];
  const element = h("div.outputs");
  const longer = () => refresh((limit += 100));

  function use(answer) {
    const { parameters, result, children, childCount } = answer;
    const shown = Object.entries(parameters).map(([name, text]) => [name, h("pre", text || '""')]);
    const child = (each) => h("li.named", mark(each.phase), runLink(each.name, source.link), h("span.remark", `from ${jobName(each)}`));
    show(
      element,
      shown.length > 0 && card("Parameters", null, h("div.body", facts(Object.fromEntries(shown)))),
      result && card("Result", null, h("div.body", value(result, source.command("result", dispatchOf().name)))),
      answer.fileCount > 0 && card("Files", null, h("div.body", fileList(answer, source, longer, () => true))),
      childCount > 0 && card("Child runs", null, h("div.body", h("ul.entries", children.map(child)), more(children.length, childCount, longer))),
    );
    return !isLast;
  }

  const ask = () => ((isLast = hasEnded(dispatchOf().phase)), source.outputs({ limit }));
  const refresh = poll(signal, ask, use, (error) => show(element, problem(error)), 2);
  return { element };
}
